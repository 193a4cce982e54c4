"""Many small roots in a loop, where fixed costs are all of the time, against MINPACK's `fsolve`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize
from suite.inner.roots import answer

import lifter

type Tools = dict[str, Callable[[], float]]

_SOLVES, _SOLVES_OF_A_SYSTEM = 300, 3000


def circle_and_curve(x: np.ndarray, a: float) -> Any:
    return [x[0] ** 2 + x[1] ** 2 - a, np.exp(x[0]) + x[1] - 1]


def heated_rod(u: np.ndarray, a: float) -> Any:
    walled = np.concatenate([[0.0], u, [0.0]])
    return (walled[:-2] - 2 * u + walled[2:]) * (u.size + 1) ** 2 + (a - 2) * np.exp(u)


def _tools(f: Callable[..., Any], start: np.ndarray, keeps_system: bool) -> Tools:
    values = np.linspace(3, 4, _SOLVES_OF_A_SYSTEM if keeps_system else _SOLVES)

    def from_function() -> float:
        return sum(answer(lifter.solve(f, start, (a,)))[0] for a in values)

    def from_system() -> float:
        system = lifter.freeze(f, start, (values[0],), parameters="a")
        return sum(answer(lifter.solve(system.at(a=a), start))[0] for a in values)

    return {
        "lifter": from_system if keeps_system else from_function,
        "scipy": lambda: sum(optimize.fsolve(f, start, (a,))[0] for a in values),
    }


JOBS: dict[str, Callable[[], Tools]] = {
    "small/roots": partial(_tools, circle_and_curve, np.array([1.0, -1.0]), False),
    "small/system_of_2": partial(_tools, circle_and_curve, np.array([1.0, -1.0]), True),
    "small/system_of_30": partial(_tools, heated_rod, np.zeros(30), True),
}
