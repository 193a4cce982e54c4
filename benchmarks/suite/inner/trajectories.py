"""Fitting ten rates through `solve_ivp`: lifter's sensitivities against SciPy's differences."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import optimize
from scipy.integrate import solve_ivp
from suite.isolation import Result
from suite.session import Session
from suite.tables import Row, speedup_row
from suite.timing import load_lifter, timed

import lifter

AGREEMENT = 1e-3
TOLERANCES = {"rtol": 1e-8, "atol": 1e-10}


def food_chain(t: float, y: Any, k: Any) -> list[Any]:
    a, b, c, d = y
    return [
        k[0] * a - k[1] * a * b - k[2] * a * a,
        k[3] * a * b - k[4] * b - k[5] * b * c,
        k[6] * b * c - k[7] * c - k[8] * c * d,
        k[9] * c * d - 0.1 * d,
    ]


def hires(t: float, y: Any, k: Any) -> list[Any]:
    """A stiff model of a plant's response to light: Hairer and Wanner (1996), section IV.10."""
    binding = k[6] * y[5] * y[7] - (k[1] + k[7] + k[8]) * y[6]
    return [
        -k[0] * y[0] + k[1] * y[1] + k[5] * y[2] + k[9],
        k[0] * y[0] - (k[1] + k[2]) * y[1],
        -(k[0] + k[5]) * y[2] + k[1] * y[3] + k[4] * y[4],
        k[2] * y[1] + k[0] * y[2] - (k[1] + k[3]) * y[3],
        -(k[0] + k[4]) * y[4] + k[1] * (y[5] + y[6]),
        -k[6] * y[5] * y[7] + k[3] * y[3] + k[0] * y[4] - k[1] * y[5] + k[7] * y[6],
        binding,
        -binding,
    ]


CHAIN = food_chain, [2, 1, 0.5, 0.3], 30, [1.0, 0.6, 0.05, 0.4, 0.5, 0.4, 0.3, 0.3, 0.3, 0.2]
HIRES_RATES = [1.71, 0.43, 8.32, 0.69, 0.035, 8.32, 280, 0.69, 0.69, 0.0007]
STIFF = hires, [1, 0, 0, 0, 0, 0, 0, 0.0057], 321, HIRES_RATES
CASES = {"RK45": CHAIN, "DOP853": CHAIN, "LSODA": STIFF, "BDF": STIFF, "Radau": STIFF}
FITTERS = {"lifter": lifter.least_squares, "SciPy": optimize.least_squares}


def fit(method: str, fitter: str) -> Result:
    load_lifter()
    rate, start, end, rates = CASES[method]
    times = np.geomspace(1e-2, end, 60) if rate is hires else np.linspace(0, end, 60)

    def model(k: Any) -> np.ndarray:
        return solve_ivp(rate, (0, end), start, method, times, args=(k,), **TOLERANCES).y.ravel()

    data = model(rates)
    data *= np.random.default_rng(0).normal(1, 0.01, data.size)
    guess = np.log(rates) + 0.2 * np.cos(np.arange(10))
    seconds, result = timed(lambda: FITTERS[fitter](lambda k: model(np.exp(k)) - data, guess))
    return {"seconds": seconds, "cost": result.cost} if result.success else {"failed": "no fit"}


def rows(session: Session) -> Iterator[Row]:
    for method in list(CASES)[: 1 if session.quick else None]:
        key = "inner_solves", "rates", method
        ours, theirs = (session.measure((*key, name), fit, method, name) for name in FITTERS)
        if ours.get("cost", 0) > (1 + AGREEMENT) * theirs.get("cost", np.inf):
            ours = session.reject(key, "its cost is above SciPy's")
        yield speedup_row(f"fitting 10 rates through {method}, against SciPy", ours, theirs)
