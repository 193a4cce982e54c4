"""Implicit step for coverages of chains growing on a catalyst; free sites and the gas left over
come from total balances.

Idioms: np.maximum(y, 0) guard, dict of rates, np.sum, np.zeros(len(y)), += and -= on slices and on
a named view, float(...).
"""

import numpy as np

LIFT = ("free", "gas")
SQUARE = True
LOOPS = False


def problem(n):
    length = np.arange(1, n + 1)
    k = dict(ads=4.0, grow=3.0, crack=0.4, des=0.3 + 1.0 / length, feed=1.0, hold=2.0 / n)
    old = 0.5 / n * (1.3 - 0.6 * length / n)
    return 1.1 * old, (old, 0.5, k, length)


def residual(y, y_old, dt, k, length):
    theta = np.maximum(y, 0)  # no negative coverages in the rates
    free = 1.0 - np.sum(theta)
    gas = float(k["feed"] / (1 + k["hold"] * (length * theta).sum()))

    net = k["grow"] * gas * theta[:-1] - k["crack"] * free * theta[1:]
    dydt = np.zeros(len(y))
    dydt[0] = k["ads"] * gas * free**2
    dydt[:-1] -= net
    longer = dydt[1:]
    longer += net
    dydt -= k["des"] * theta
    return y - y_old - dt * dydt
