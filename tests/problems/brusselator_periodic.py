"""Backward-Euler step of the two-species Brusselator on a periodic square.

Idioms: np.roll Laplacian, np.split and reshape, parameter tuple unpacking, ravel and
np.concatenate.
"""

import numpy as np

LIFT = ()
SQUARE = True
LOOPS = False


def problem(n):
    N = max(3, int(round((n / 2) ** 0.5)))
    rng = np.random.default_rng(8)
    old = np.concatenate([1.0 + 0.2 * rng.random(N * N), 3.0 + 0.2 * rng.random(N * N)])
    return old.copy(), (old, 0.1, N, (1.0, 3.4, 0.002, 0.01))


def laplacian(Z, dx):
    out = -4 * Z
    for axis in (0, 1):
        out += np.roll(Z, 1, axis) + np.roll(Z, -1, axis=axis)
    return out / dx**2


def residual(y, y_old, dt, N, params):
    A, B, Du, Dv = params
    u, v = np.split(y, 2)
    u = u.reshape(N, N)
    v = v.reshape(N, N)
    uuv = u * u * v
    du = Du * laplacian(u, 1 / N) + A - (B + 1) * u + uuv
    dv = Dv * laplacian(v, 1 / N) + B * u - uuv
    return y - y_old - dt * np.concatenate([du.ravel(), dv.ravel()])
