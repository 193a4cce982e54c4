"""Ohmic heating of a plate, lap(T) + lam*exp(-T)/(int exp(-T))**2 = 0, cold edges.

Idioms: 2-D unknown, `from numpy import ...`, zeros_like, slice assignment, += on slices, .sum().
"""

import numpy as np
from numpy import exp, zeros_like

LIFT = ("s",)
SQUARE = True
LOOPS = False

T_edge = 0.0


def problem(n):
    m = max(3, int(round(n**0.5)))
    rng = np.random.default_rng(1)
    return 0.1 * rng.random((m, m)), (3.0, 1.0 / (m + 1))


def residual(T, lam, h):
    lap = zeros_like(T)
    lap[1:, :] += T[:-1, :]
    lap[:-1, :] += T[1:, :]
    lap[:, 1:] += T[:, :-1]
    lap[:, :-1] += T[:, 1:]
    lap[0, :] += T_edge
    lap[-1, :] += T_edge
    lap[:, 0] += T_edge
    lap[:, -1] += T_edge
    lap -= 4 * T

    s = exp(-T).sum() * h * h
    return lap / h**2 + lam * exp(-T) / s**2
