"""`solve` on nonlocal heating, against Newton's method written by hand."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import lifter
from suite.counts import counting
from suite.isolation import Result, megabytes
from suite.jobs.roots import heating_3d
from suite.models import dense_step, heating, lifted_step, newton
from suite.session import Report, Session
from suite.tables import (
    comparison,
    cost_row,
    duration,
    memory,
    size_label,
    speedup_row,
    times,
    value_row,
)
from suite.timing import load_lifter, timed

TIME_STEP = 1e-3
REPEATS = 2


def with_lifter(f: Callable[..., Any], x: np.ndarray, *args: Any) -> np.ndarray:
    result = lifter.solve(f, x, args)
    if not result.success:
        raise ArithmeticError(result.message)
    return result.x


def march(advance: Callable[[np.ndarray], np.ndarray], n: int, steps: int) -> np.ndarray:
    x = np.zeros(n)
    for _ in range(steps):
        x = advance(x)
    return x


def implicit_euler(f: Callable[..., Any], x: np.ndarray, old: np.ndarray) -> np.ndarray:
    return f(x) - (x - old) / TIME_STEP


def march_with_lifter(n: int, steps: int) -> np.ndarray:
    residual = partial(implicit_euler, lifter.lift("s")(heating))
    return march(lambda old: with_lifter(residual, old, old), n, steps)


def march_by_hand(n: int, steps: int) -> np.ndarray:
    step = lifted_step(n, 1 / TIME_STEP)
    return march(lambda old: newton(partial(implicit_euler, heating, old=old), old, step), n, steps)


# By name, the whole computation.
WITH_LIFTER: dict[str, Callable[..., np.ndarray]] = {
    "decorated": lambda n: with_lifter(lifter.lift("s")(heating), np.zeros(n)),
    "undecorated": lambda n: with_lifter(heating, np.zeros(n)),
    "steps": march_with_lifter,
    "cube": lambda side: with_lifter(*heating_3d(side)[:2]).ravel(),
}
BY_HAND: dict[str, Callable[..., np.ndarray]] = {
    "splu": lambda n: newton(heating, np.zeros(n), lifted_step(n)),
    "dense": lambda n: newton(heating, np.zeros(n), dense_step),
    "splu-steps": march_by_hand,
}
WAYS = WITH_LIFTER | BY_HAND


def measure(way: str, *sizes: int) -> Result:
    load_lifter()
    with counting() as counts:
        seconds, x = timed(lambda: WAYS[way](*sizes))
    sample = x[:: len(x) // 20].tolist()
    return {"seconds": seconds, "memory": megabytes(), "sample": sample, **counts}


def run(session: Session) -> Report:
    def best(way: str, n: int, *more: int, like: Result | None = None) -> Result:
        """Each repeat has a process of its own, so that none finds a plan or a kernel ready."""
        repeats = 1 if session.quick else REPEATS
        key = "solving", way, "lifter" if way in WITH_LIFTER else "by-hand", size_label(n)
        runs = [session.measure((*key, f"#{k}"), measure, way, n, *more) for k in range(repeats)]
        result = min(runs, key=lambda run: run.get("seconds", 0))
        samples = [r["sample"] for r in (result, like or {}) if "sample" in r]
        if samples and np.ptp(samples, axis=0).max() > 1e-6:
            return session.reject(key, "its solution differs from lifter's")
        return result

    large, dense, steps = (100_000, 1000, 20) if session.quick else (1_000_000, 4000, 200)
    ours, smaller = best("decorated", large), best("decorated", large // 10)
    small, marching = best("decorated", dense), best("steps", 10_000, steps)
    what = f"`solve(heating)`, n = {size_label(large)}"
    stepping = f"{steps} implicit time steps, n = 1e4"
    sides = (30, 14) if session.quick else (100, 46)
    cube, smaller_cube = (best("cube", side) for side in sides)
    by_hand = best("splu", large, like=ours)
    rows = [
        speedup_row(f"{what}, against `splu`", ours, by_hand),
        cost_row(f"the same, against n = {size_label(large // 10)}", ours, smaller),
        value_row("its peak memory", ours.get("failed") or memory(ours["memory"])),
        cost_row("undecorated, against decorated", best("undecorated", large, like=ours), ours),
        speedup_row(f"n = {dense}, against dense Newton", small, best("dense", dense, like=small)),
        speedup_row(
            f"{stepping}, against `splu`",
            marching,
            best("splu-steps", 10_000, steps, like=marching),
        ),
        value_row(
            "built for all those steps",
            marching.get("failed") or f"plans: {marching['plans']}, kernels: {marching['kernels']}",
        ),
        cost_row("3-D heating on {}³ points, against {}³".format(*sides), cube, smaller_cube),
        value_row("its peak memory", cube.get("failed") or memory(cube["memory"])),
    ]
    return Report(comparison(rows), headline=_headline(what, ours, by_hand))


def _headline(what: str, ours: Result, by_hand: Result) -> dict[str, str]:
    if "failed" in ours or "failed" in by_hand:
        return {}
    taken, speed = duration(ours["seconds"]), times(by_hand["seconds"] / ours["seconds"])
    return {what: f"{taken}; {speed} a hand-written Jacobian with SciPy's `splu`"}
