"""Diffusion and a 1.5-order exothermic reaction in a spherical pellet, coursework style.

Idioms: module-level constants, np.zeros(N) filled in a loop, if/elif on the index, math.exp,
math.sqrt, builtin max, float(...).
"""

import math

import numpy as np

LIFT = ()
SQUARE = True
LOOPS = True

thiele = 2.0
gamma = 8.0
beta = 0.1
Bi = 20


def problem(n):
    return np.linspace(0.6, 0.9, n), ()


def rate(c):
    c = max(c, 1e-12)
    T = 1 + beta * (1 - c)
    return c * math.sqrt(c) * math.exp(gamma * (1 - 1 / T))


def residual(c):
    N = len(c)
    dr = 1 / float(N - 1)
    F = np.zeros(N)
    for i in range(N):
        if i == 0:
            F[i] = -3 * c[0] + 4 * c[1] - c[2]
        elif i == N - 1:
            F[i] = (c[i] - c[i - 1]) / dr - Bi * (1 - float(c[-1]))
        else:
            r = i * dr
            F[i] = (c[i + 1] - 2 * c[i] + c[i - 1]) / dr**2 + (c[i + 1] - c[i - 1]) / (r * dr)
            F[i] -= thiele**2 * rate(c[i])
    return F
