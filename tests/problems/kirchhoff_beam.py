"""Pinned beam with mid-plane stretching, EI w'''' - (N0 + EA/2L int w'^2) w'' = q, in deflection
and moment.

Idioms: dataclass parameters, np.concatenate with lists, np.gradient, np.trapezoid, np.diff(n=2),
np.hstack.
"""

from dataclasses import dataclass

import numpy as np

LIFT = ("tension",)
SQUARE = True
LOOPS = False


@dataclass
class Beam:
    L: float = 1.0
    EI: float = 1.0
    EA: float = 400.0
    N0: float = 2.0


def problem(n):
    m = max(3, n // 2)
    beam = Beam()
    grid = np.linspace(0, beam.L, m + 2)
    q = 40.0 * (1 + 0.5 * grid[1:-1])
    w = 0.1 * np.sin(np.pi * grid[1:-1] / beam.L)
    return np.concatenate([w, np.pi**2 * w]), (beam, grid, q)


def residual(z, beam, grid, q):
    m = len(z) // 2
    dx = grid[1] - grid[0]
    w = np.concatenate(([0.0], z[:m], [0.0]))
    M = np.concatenate(([0], z[m:], [0]))

    slope = np.gradient(w, dx)
    tension = beam.N0 + beam.EA / (2 * beam.L) * np.trapezoid(slope**2, grid)

    curv = np.diff(w, 2) / dx**2
    r1 = beam.EI * curv + M[1:-1]
    r2 = np.diff(M, n=2) / dx**2 + tension * curv + q
    return np.hstack((r1, r2))
