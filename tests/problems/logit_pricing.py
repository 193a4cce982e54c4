"""Bertrand prices of single-product firms under logit demand with an outside good, p = c +
1/(alpha*(1 - share)).

Idioms: scipy.special.logsumexp, np.append of a constant, dict parameters, early return of a
penalty.
"""

import numpy as np
from scipy.special import logsumexp

LIFT = ("log_denom",)
SQUARE = True
LOOPS = False


def problem(n):
    rng = np.random.default_rng(3)
    par = {"alpha": 1.5, "quality": rng.normal(2.0, 1.2, n), "cost": rng.uniform(0.5, 1.5, n)}
    return par["cost"] + 0.3, (par,)


def residual(p, par):
    if np.any(p <= 0):
        return 1e6 * np.ones(len(p))
    utility = par["quality"] - par["alpha"] * p
    log_denom = logsumexp(np.append(utility, 0.0))
    share = np.exp(utility - log_denom)
    markup = 1 / (par["alpha"] * (1 - share))
    return p - par["cost"] - markup
