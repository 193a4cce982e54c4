"""Solvers that work on lifted systems."""
