"""The trigonometric test system, n - sum(cos x_j) + i*(1 - cos x_i) - sin x_i = 0.

Idioms: math.cos and math.sin, generator expression in builtin sum, enumerate, returns a Python
list.
"""

import math

import numpy as np

LIFT = ("c",)
SQUARE = True
LOOPS = True


def problem(n):
    rng = np.random.default_rng(5)
    return rng.uniform(0.05, 0.25, n) / n, ()


def residual(x):
    n = len(x)
    c = sum(math.cos(v) for v in x)
    return [n - c + i * (1 - math.cos(v)) - math.sin(v) for i, v in enumerate(x, start=1)]
