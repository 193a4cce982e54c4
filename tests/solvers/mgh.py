"""The square systems of Moré, Garbow and Hillstrom, written from their formulas."""

import numpy as np


def rosenbrock(x):
    return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def freudenstein_roth(x):
    a, b = x
    return np.array([a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b])


def powell_singular(x):
    a, b, c, d = x
    return np.array([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


def powell_badly_scaled(x):
    return np.array([1e4 * x[0] * x[1] - 1, np.exp(-x[0]) + np.exp(-x[1]) - 1.0001])


def wood(x):
    a, b, c, d = x
    return np.array(
        [
            -200 * a * (b - a**2) - (1 - a),
            200 * (b - a**2) + 20.2 * (b - 1) + 19.8 * (d - 1),
            -180 * c * (d - c**2) - (1 - c),
            180 * (d - c**2) + 20.2 * (d - 1) + 19.8 * (b - 1),
        ]
    )


def helical_valley(x):
    turn = np.arctan(x[1] / x[0]) / (2 * np.pi) + (0.5 if x[0] < 0 else 0.0)
    return np.array([10 * (x[2] - 10 * turn), 10 * (np.sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]])


def watson(x):
    """Half the gradient of Watson's sum of squares."""
    t, j = np.arange(1, 30)[:, None] / 29, np.arange(len(x))
    powers, slopes = t**j, j * t ** (j - 1.0)
    value = powers @ x
    misfit, last = slopes @ x - value**2 - 1, x[1] - x[0] ** 2 - 1
    ends = (j == 0) * x[0] * (1 - 2 * last) + (j == 1) * last
    return slopes.T @ misfit - 2 * powers.T @ (value * misfit) + ends


def chebyquad(x):
    previous, current, rows = 1.0, 2 * x - 1, []
    for degree in range(1, len(x) + 1):
        rows.append(np.mean(current) + (1 / (degree**2 - 1) if degree % 2 == 0 else 0))
        previous, current = current, 2 * (2 * x - 1) * current - previous
    return np.array(rows)


def brown_almost_linear(x):
    return np.append(x[:-1] + np.sum(x) - (len(x) + 1), np.prod(x) - 1)


def nodes(n):
    return np.arange(1, n + 1) / (n + 1)


def boundary_value(x):
    t, u = nodes(len(x)), np.pad(x, 1)
    return 2 * x - u[:-2] - u[2:] + t[0] ** 2 * (x + t + 1) ** 3 / 2


def integral_equation(x):
    t = nodes(len(x))
    green = np.minimum.outer(t, t) * (1 - np.maximum.outer(t, t))
    return x + t[0] / 2 * (green @ (x + t + 1) ** 3)


def trigonometric(x):
    n = len(x)
    return n - np.sum(np.cos(x)) + np.arange(1, n + 1) * (1 - np.cos(x)) - np.sin(x)


def variably_dimensioned(x):
    j = np.arange(1, len(x) + 1)
    total = np.sum(j * (x - 1))
    return x - 1 + j * total * (1 + 2 * total**2)


def broyden_tridiagonal(x):
    u = np.pad(x, 1)
    return (3 - 2 * x) * x - u[:-2] - 2 * u[2:] + 1


def broyden_banded(x):
    band = sum(np.eye(len(x), k=k) for k in (-5, -4, -3, -2, -1, 1))
    return x * (2 + 5 * x**2) + 1 - band @ (x * (1 + x))


STANDARD = [
    (rosenbrock, [-1.2, 1]),
    (freudenstein_roth, [0.5, -2]),
    (powell_singular, [3, -1, 0, 1]),
    (powell_badly_scaled, [0, 1]),
    (wood, [-3, -1, -3, -1]),
    (helical_valley, [-1, 0, 0]),
    *[(watson, np.zeros(n)) for n in (6, 9)],
    *[(chebyquad, nodes(n)) for n in (5, 6, 7, 8, 9)],
    *[(brown_almost_linear, np.full(n, 0.5)) for n in (10, 30, 40)],
    (boundary_value, nodes(10) * (nodes(10) - 1)),
    *[(integral_equation, nodes(n) * (nodes(n) - 1)) for n in (1, 10)],
    (trigonometric, np.full(10, 0.1)),
    (variably_dimensioned, 1 - np.arange(1, 11) / 10),
    (broyden_tridiagonal, -np.ones(10)),
    (broyden_banded, -np.ones(10)),
]


def starts():
    """Each system from its standard start, and from 10 and 100 times that."""
    for f, start in STANDARD:
        x0 = np.array(start, float)
        for factor in (1, 10, 100):
            yield f, factor * x0 if x0.any() or factor == 1 else x0 + factor
