"""Solvers that a model calls. Each rule runs the solver, and states the equation it has solved."""
