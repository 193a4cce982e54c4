"""Fixed point of a firing-rate ring with short-range smoothing and rank-3 feedback, v = k*r + U
(V^T r) + input.

Idioms: U @ (V.T @ r) with tall dense factors (vector lift), scipy.special.expit,
np.convolve(mode='same').
"""

import numpy as np
from scipy.special import expit

LIFT = ("overlap",)
SQUARE = True
LOOPS = False

kernel = np.array([0.05, 0.2, 0.0, 0.2, 0.05])


def problem(n):
    rng = np.random.default_rng(7)
    U = rng.standard_normal((n, 3))
    V = (0.6 * U + rng.standard_normal((n, 3))) / n
    return 0.1 * rng.standard_normal(n), (U, V, rng.normal(0, 0.5, n) + 0.3 * U[:, 0])


def residual(v, U, V, drive, gain=2.0):
    r = expit(gain * v)
    overlap = V.T @ r
    return -v + np.convolve(r, kernel, mode="same") + U @ overlap + drive
