"""What the check against plain calls costs, and programs whose set-up could grow too fast."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import lifter
from lifter_runtime.checking.check import Check
from lifter_runtime.planning.cache import plans
from suite import models
from suite.isolation import Result
from suite.session import Report, Session
from suite.tables import comparison, cost_row, figure, size_label
from suite.timing import in_turn, load_lifter


def _unchecked(work: Callable[[], Any]) -> Callable[[], Any]:
    def run() -> Any:
        # Set directly, as `mock.patch` takes longer than a small problem's check.
        checked, Check.run = Check.run, lambda check: check._record(check.x, check.care)
        try:
            return work()
        finally:
            Check.run = checked

    return run


def measure_check(n: int) -> Result:
    load_lifter(solvers=False)
    x, rounds = np.linspace(0.1, 0.2, n), max(30, 100_000 // n)
    plain, again = partial(models.bratu, x), partial(lifter.jacobian(models.bratu), x)

    def set_up() -> Any:
        return lifter.freeze(models.bratu, x).jacobian(x)

    first = in_turn({"with": set_up, "without": _unchecked(set_up)}, rounds // 5, plans.clear)
    later = in_turn({"with": again, "without": _unchecked(again), "plain": plain}, rounds)
    return {
        "plain": later["plain"],
        "setup": first["with"] - first["without"],
        "again": later["with"] - later["without"],
    }


def time_steps(p: np.ndarray, steps: int) -> np.ndarray:
    u = np.sin(np.linspace(0, 3, 200))
    for _ in range(steps):
        u = u + 0.1 * p[0] * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) + 0.001 * p[1] * u * (1 - u)
    return u


def recurrence(x: np.ndarray, matrix: np.ndarray) -> Any:
    y, total = np.ones(len(matrix)), 0.0
    for u in x:
        y = np.tanh(matrix @ y + u)
        total += y[0]
    return total


def decay(x: np.ndarray) -> Any:
    return sum(np.exp(-k * x[0]) * x[1] for k in range(500))


def guarded_decay(x: np.ndarray) -> Any:
    try:
        return decay(x)
    except TypeError:
        return None


def measure_growth(steps: int) -> Result:
    load_lifter(solvers=False)
    random, p, x = np.random.default_rng(0), np.array([0.5, 0.5]), np.linspace(0.1, 1, 50)
    first = {f"{k} steps": partial(lifter.jacobian(time_steps), p, k) for k in (steps, steps // 10)}
    for k in (12, 20):
        matrix = random.uniform(-1, 1, (k, k)) / k**0.5
        first[f"order {k}"] = partial(lifter.gradient(recurrence), x, matrix)

    def evaluate(system: Any) -> Any:
        return system.jacobian(p + random.random() / 10)

    systems = {f.__name__: lifter.freeze(f, p, compile=False) for f in (decay, guarded_decay)}
    warm = {name: partial(evaluate, system) for name, system in systems.items()}
    return in_turn(first, 2, plans.clear) | in_turn(warm, 40)


def run(session: Session) -> Report:
    rows = []
    for n in (100, 10_000) if session.quick else (100, 100_000, 1_000_000):
        result = session.measure(("checking", "bratu", "lifter", size_label(n)), measure_check, n)
        for name, what in (("setup", "set-up"), ("again", "a repeated `jacobian(f)`")):
            label = f"bratu, n = {size_label(n)}: the check in {what}, against a plain call"
            rows.append(cost_row(label, figure(result, name), figure(result, "plain")))
    steps = 400 if session.quick else 4000
    result = session.measure(("checking", "growth", "lifter"), measure_growth, steps)
    for label, ours, unit in (
        (
            f"set-up of {steps:,} array steps, against {steps // 10}",
            f"{steps} steps",
            f"{steps // 10} steps",
        ),
        ("set-up of a 12 x 12 recurrence, against 20 x 20", "order 12", "order 20"),
        ("`System.jacobian` with an `except` clause, against none", "guarded_decay", "decay"),
    ):
        rows.append(cost_row(label, figure(result, ours), figure(result, unit)))
    return Report(comparison(rows))
