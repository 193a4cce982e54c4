"""Implicit step of periodic Burgers flow with minmod slopes and upwinding by the sign of the face
speed.

Idioms: nested np.where, np.sign, np.minimum, builtin abs on arrays, np.r_ ghost cells, np.diff.
"""

import numpy as np

LIFT = ()
SQUARE = True
LOOPS = False


def problem(n):
    rng = np.random.default_rng(9)
    z = (np.arange(n) + 0.5) / n
    old = 0.3 + np.sin(2 * np.pi * z + 0.37) + 0.05 * rng.standard_normal(n)
    return old.copy(), (old, 0.3)


def minmod(a, b):
    return np.where(a * b > 0, np.sign(a) * np.minimum(abs(a), abs(b)), 0.0)


def residual(u, u_old, dt_dx):
    ug = np.r_[u[-2:], u, u[:2]]
    d = np.diff(ug)
    slope = minmod(d[:-1], d[1:])
    uL = (ug[1:-1] + slope / 2)[:-1]
    uR = (ug[1:-1] - slope / 2)[1:]
    fan = (uL < 0) & (uR > 0)
    flux = np.where(fan, 0, np.where(uL + uR > 0, uL**2 / 2, uR**2 / 2))
    return u - u_old + dt_dx * (flux[1:] - flux[:-1])
