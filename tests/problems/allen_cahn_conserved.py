"""Steady mass-conserving Allen-Cahn front with no-flux ends; the local block is nearly singular
(the front can slide).

Idioms: scipy.ndimage.laplace, np.mean and .mean(), a small module-level function, np.asarray(x,
dtype=float).
"""

import numpy as np
from scipy import ndimage

LIFT = ("lam", "mass")
SQUARE = True
LOOPS = False


def dW(u):
    return u**3 - u


def problem(n):
    z = (np.arange(n) + 0.5) / n
    eps = 0.04
    rng = np.random.default_rng(2)
    u0 = np.tanh((z - 0.44) / (1.6 * eps)) + 0.005 * rng.standard_normal(n)
    return u0, (eps, 1.0 / n, 0.1)


def residual(u, eps, dx, target):
    u = np.asarray(u, dtype=float)
    lam = np.mean(dW(u))
    mass = u.mean()
    res = eps**2 * ndimage.laplace(u, mode="nearest") / dx**2 - dW(u) + lam
    # the rows above add up to zero, so the mass defect can ride on all of them
    return res - (mass - target)
