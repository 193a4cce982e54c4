"""Backward-Euler step for sinking algae that shade each other (Beer-Lambert) in a water column.

Idioms: np.cumsum (vector lift), attribute-bag parameters, np.zeros(n + 1) flux array, calls an
rhs(t, y)-style function.
"""

import numpy as np

LIFT = ("depth",)
SQUARE = True
LOOPS = False


class Params:
    pass


def problem(n):
    p = Params()
    p.n, p.dz = n, 40.0 / n
    p.D, p.sink = 8.0, 0.5
    p.k_water, p.k_algae = 0.08, 0.05
    p.I0, p.half, p.gmax, p.loss = 300.0, 30.0, 0.9, 0.2
    z = (np.arange(n) + 0.5) * p.dz
    old = 0.2 + 2.0 * np.exp(-(((z - 10) / 6) ** 2))
    return 1.05 * old, (old, 0.5, p)


def transport(t, P, p):
    J = np.zeros(p.n + 1)
    J[1:-1] = p.sink * P[:-1] - p.D * (P[1:] - P[:-1]) / p.dz
    J[0] = J[-1] = 0
    return -(J[1:] - J[:-1]) / p.dz


def residual(P, P_old, dt, p):
    absorb = (p.k_water + p.k_algae * P) * p.dz
    depth = np.cumsum(absorb)
    light = p.I0 * np.exp(-(depth - absorb / 2))
    dPdt = transport(0.0, P, p)
    dPdt += (p.gmax * light / (p.half + light) - p.loss) * P
    return P - P_old - dt * dPdt
