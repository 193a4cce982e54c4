"""Solves by iteration: a Krylov method, and the preconditioners that it is given."""
