"""Entropic transport plan with soft marginals: log P + cost/eps + rho*(log(rowsum/a) +
log(colsum/b)) = 0, unknown log P.

Idioms: 2-D unknown, axis reductions, keepdims, [None, :] broadcasting, .T.
"""

import numpy as np

LIFT = ("rows", "cols")
SQUARE = True
LOOPS = False


def problem(n):
    m = max(2, int(round(n**0.5)))
    k = m + 1
    rng = np.random.default_rng(6)
    a = rng.uniform(0.5, 1.5, m)
    b = rng.uniform(0.5, 1.5, k)
    cost = (rng.random(k)[:, None] - rng.random(m)) ** 2
    a, b = a / a.sum(), b / b.sum()
    return np.log(np.outer(a, b)), (cost, a, b, 0.2, 5.0)


def residual(logP, cost, a, b, eps, rho):
    P = np.exp(logP)
    rows = P.sum(axis=1, keepdims=True)
    cols = np.sum(P, 0)
    R = logP - np.log(np.outer(a, b)) + cost.T / eps
    R = R + rho * np.log(rows / a.reshape(-1, 1)) + rho * np.log(cols / b)[None, :]
    return R
