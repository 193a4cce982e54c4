"""Discrete integral equation with the Green's function of -u'' and a cubic source, by one running
sum from each end.

Idioms: scalar loops, accumulators updated with += (lifted on every pass), x.copy(), element +=,
pow().
"""

import numpy as np

LIFT = ("left", "right")
SQUARE = True
LOOPS = True


def problem(n):
    t = np.arange(1, n + 1) / (n + 1)
    return t * (t - 1), (t,)


def residual(x, t):
    n = x.size
    h = 1.0 / (n + 1)
    f = x.copy()

    left = 0.0
    for i in range(n):
        left += t[i] * pow(x[i] + t[i] + 1, 3)
        f[i] += 0.5 * h * (1 - t[i]) * left

    right = 0
    for i in reversed(range(n)):
        f[i] += 0.5 * h * t[i] * right
        right += (1 - t[i]) * (x[i] + t[i] + 1) ** 3
    return f
