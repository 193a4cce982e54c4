"""Calibration of a smile and a yield curve to option prices, one quote at a time."""

import cmath
from math import erf, exp, log, sqrt

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.interpolate import PchipInterpolator

QUOTES = np.array(
    [(90.0, 0.5, 12.9), (100.0, 1.5, 11.2), (115.0, 3.0, 10.4)],
    dtype=[("strike", float), ("expiry", float), ("price", float)],
)


def N(d):
    return 0.5 * (1 + erf(d / sqrt(2)))


@np.vectorize
def black(forward, strike, variance):
    if variance <= 0:
        return max(forward - strike, 0.0)
    d = log(forward / strike) / sqrt(variance) + sqrt(variance) / 2
    return forward * N(d) - strike * N(d - sqrt(variance))


def by_transform(forward, strike, variance, jump):
    total = 0j
    for node, weight in zip(*leggauss(6), strict=True):
        u = 10 * (node + 1) - 0.5j
        phi = cmath.exp(-variance / 2 * (u * u + 1j * u) + 0.1 * (cmath.exp(1j * u * jump) - 1))
        total += 10 * weight * phi * (forward / strike) ** (1j * u.real) / (u.real**2 + 0.25)
    return forward - sqrt(forward * strike) * total.real / np.pi


def errors(x):
    (a, b, rho, jump), rates = x[:4], x[4:]
    curve = PchipInterpolator([0, 1, 2, 4], rates).antiderivative()
    discount = np.exp(-curve(QUOTES["expiry"]))
    forward = 100 / discount
    k = np.log(QUOTES["strike"] / forward)
    variance = (a + b * (rho * k + np.sqrt(k**2 + 0.01))) * QUOTES["expiry"]
    exotic = by_transform(forward[0], 100, variance[0], jump) * exp(-rates[0])
    return [*(discount * black(forward, QUOTES["strike"], variance) - QUOTES["price"]), exotic]


def problem():
    return errors, np.array([0.03, 0.1, -0.4, -0.1, 0.01, 0.02, 0.026, 0.022])
