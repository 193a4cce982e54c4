"""Solid-fuel ignition, lap(u) + lam*exp(u) = 0 on the unit square with u = 0 on the edge.

Idioms: flat unknown reshaped into a zero-bordered np.zeros grid, five-point slices, .flatten().
"""

import numpy as np

LIFT = ()
SQUARE = True
LOOPS = False


def problem(n):
    N = max(3, int(round(np.sqrt(n))))
    return np.zeros(N * N), (N, 5.0)


def residual(x, N, lam):
    h = 1.0 / (N + 1)
    u = np.zeros((N + 2, N + 2))
    u[1:-1, 1:-1] = x.reshape((N, N))
    uxx = (u[2:, 1:-1] - 2 * u[1:-1, 1:-1] + u[:-2, 1:-1]) / h / h
    uyy = (u[1:-1, 2:] - 2 * u[1:-1, 1:-1] + u[1:-1, :-2]) / h / h
    F = uxx + uyy + lam * np.exp(u[1:-1, 1:-1])
    return F.flatten()
