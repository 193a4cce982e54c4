"""Integrals and trajectories that a model computes.

The value is the library's own. The derivatives come from a second integration, of the
differentiated function, with its own error control.
"""
