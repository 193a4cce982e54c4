"""Weighted residuals of a two-compartment model with repeated oral doses and censored samples."""

from types import SimpleNamespace

import numpy as np
from scipy.linalg import expm
from scipy.special import log_ndtr

EVENTS = [
    (0, "dose", 100),
    (1, "sample", 3.1),
    (4, "sample", 2.0),
    (6, "dose", 50),
    (24, "sample", None),
]
LIMIT = 0.5


def residuals(theta):
    names = ["ka", "cl", "v", "q", "vp", "sigma"]
    p = SimpleNamespace(**{name: np.exp(value) for name, value in zip(names, theta, strict=True)})
    K = np.array(
        [[-p.ka, 0, 0], [p.ka, -(p.cl + p.q) / p.v, p.q / p.vp], [0, p.q / p.v, -p.q / p.vp]]
    )
    amounts, now = np.zeros(3), 0
    for time, kind, value in EVENTS:
        amounts, now = expm(K * (time - now)) @ amounts, time
        if kind == "dose":
            amounts[0] += value
            continue
        predicted = np.log(amounts[1] / p.v)
        if value is None:
            yield np.sqrt(-2 * log_ndtr((np.log(LIMIT) - predicted) / p.sigma))
        else:
            yield (np.log(value) - predicted) / p.sigma


def problem():
    return lambda theta: np.fromiter(residuals(theta), float), np.log([1.2, 3, 20, 2, 30, 0.3])
