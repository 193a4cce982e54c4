"""Whole jobs on models that call a root finder, or `solve` itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, sparse
from suite.isolation import Result
from suite.session import Session
from suite.tables import Row, cost_row, size_label, speedup_row
from suite.timing import load_lifter, timed

import lifter

SMOOTHING = 1e-2


def bratu(u: np.ndarray, rate: float = 1.0, source: float = 0.0, loss: float = 0.0) -> np.ndarray:
    return np.diff(np.pad(u, 1), 2) * (len(u) + 1) ** 2 + rate * np.exp(u) + source - loss * u**2


def with_inner_root(x: np.ndarray) -> np.ndarray:
    shift = optimize.brentq(lambda m: np.mean(np.tanh(x + m)) - 0.3, -9, 9)
    return bratu(x) - np.tanh(x + shift)


def lifted_by_hand(z: np.ndarray) -> np.ndarray:
    load = np.tanh(z[:-1] + z[-1])
    return np.append(bratu(z[:-1]) - load, np.mean(load) - 0.3)


def answer(result: Any) -> np.ndarray:
    if not result.success:
        raise ArithmeticError(result.message)
    return result.x


def three_parameters(n: int) -> Callable[[Any], np.ndarray]:
    def state(p: Any) -> np.ndarray:
        return lifter.solve(bratu, np.zeros(n), tuple(p)).x[:: n // 50]

    data = state([2.0, 3.0, 4.0])
    return lambda p: state(p) - data


class Plate:
    """Conduction with a cubic loss on a square, whose log-conductivity m is to be found."""

    def __init__(self, side: int) -> None:
        step, same = (
            sparse.eye_array(side + 1, side) - sparse.eye_array(side + 1, side, k=-1),
            sparse.eye_array(side),
        )
        self.slopes = sparse.vstack([sparse.kron(step, same), sparse.kron(same, step)]).tocsr()
        self.means = (sparse.diags_array(1 / abs(self.slopes).sum(1)) @ abs(self.slopes)).tocsr()
        self.divergence, self.size = (side + 1) ** 2 * self.slopes.T.tocsr(), side * side
        x, y = np.meshgrid(*[np.linspace(0, 1, side)] * 2)
        self.data = self.state(np.ravel(np.sin(np.pi * x) * np.sin(2 * np.pi * y)) / 2)

    def balance(self, u: np.ndarray, m: np.ndarray) -> np.ndarray:
        return self.divergence @ (np.exp(self.means @ m) * (self.slopes @ u)) + u**3 - 20

    def state(self, m: np.ndarray) -> np.ndarray:
        return lifter.solve(self.balance, np.zeros(self.size), (m,)).x

    def misfit(self, m: np.ndarray) -> np.ndarray:
        return np.concatenate([self.state(m) - self.data, SMOOTHING * (self.slopes @ m)])


def field_by_fit(plate: Plate) -> np.ndarray:
    return answer(lifter.least_squares(plate.misfit, np.zeros(plate.size)))


def field_by_minimum(plate: Plate) -> np.ndarray:
    return answer(lifter.minimize(lambda m: np.sum(plate.misfit(m) ** 2), np.zeros(plate.size)))


def field_by_casadi(plate: Plate) -> np.ndarray:
    import casadi

    slopes, means, divergence = (
        casadi.DM(sparse.csc_matrix(a)) for a in (plate.slopes, plate.means, plate.divergence)
    )
    m, u = casadi.MX.sym("m", plate.size), casadi.MX.sym("u", plate.size)
    problem = {
        "x": casadi.vertcat(m, u),
        "f": casadi.sumsqr(u - plate.data) + casadi.sumsqr(SMOOTHING * (slopes @ m)),
        "g": divergence @ (casadi.exp(means @ m) * (slopes @ u)) + u**3 - 20,
    }
    quiet = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes"}}
    solver = casadi.nlpsol("field", "ipopt", problem, quiet)
    return solver(x0=0, lbg=0, ubg=0)["x"].full().ravel()[: plate.size]


# By name: the timed job, and what makes its argument from a size.
WAYS: dict[str, tuple[Callable[[Any], np.ndarray], Callable[[int], Any]]] = {
    "root": (lambda n: answer(lifter.solve(with_inner_root, np.zeros(n))), int),
    "root-by-hand": (lambda n: answer(lifter.solve(lifted_by_hand, np.zeros(n + 1)))[:-1], int),
    "three": (lambda f: answer(lifter.least_squares(f, [1.0, 0.0, 0.0])), three_parameters),
    "three-scipy": (lambda f: answer(optimize.least_squares(f, [1.0, 0.0, 0.0])), three_parameters),
    "field-fit": (field_by_fit, Plate),
    "field-minimum": (field_by_minimum, Plate),
    "field-casadi": (field_by_casadi, Plate),
}


def measure(way: str, size: int) -> Result:
    load_lifter()
    job, prepare = WAYS[way]
    job(prepare(10 if prepare is Plate else 200))  # loads what it imports on first use
    seconds, x = timed(partial(job, prepare(size)))
    return {"seconds": seconds, "sample": x[:: len(x) // 20 + 1].tolist()}


def rows(session: Session) -> list[Row]:
    def best(way: str, size: int, like: Result | None = None) -> Result:
        key = "inner_solves", way, str(size)
        repeats = range(1 if session.quick else 2)
        runs = [session.measure((*key, f"#{k}"), measure, way, size) for k in repeats]
        result = min(runs, key=lambda run: run.get("seconds", 0))
        samples = [r["sample"] for r in (result, like or {}) if "sample" in r]
        if samples and np.ptp(samples, axis=0).max() > 1e-3:
            return session.reject(key, "its answer differs from lifter's")
        return result

    n, side = (10_000, 15) if session.quick else (100_000, 50)
    root, three, field = best("root", n), best("three", n // 10), best("field-fit", side)
    minimum = best("field-minimum", side, field)
    casadi, fitted = best("field-casadi", side, field), f"a field of {side * side:,} values"
    return [
        cost_row(
            f"`solve` with a `brentq` over a mean, n = {size_label(n)}, against lifting by hand",
            root,
            best("root-by-hand", n, root),
        ),
        cost_row("ten times that size, against it", best("root", 10 * n), root),
        speedup_row(
            f"fitting 3 parameters through `solve`, n = {size_label(n // 10)}, against SciPy",
            three,
            best("three-scipy", n // 10, three),
        ),
        speedup_row(f"`least_squares` of {fitted} through `solve`, against CasADi", field, casadi),
        speedup_row("the same by `minimize`", minimum, casadi),
        cost_row("four times the values, by `least_squares`", best("field-fit", 2 * side), field),
        cost_row("and by `minimize`", best("field-minimum", 2 * side), minimum),
    ]
