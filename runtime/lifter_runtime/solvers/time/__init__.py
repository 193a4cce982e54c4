"""Differential and differential-algebraic equations in time."""
