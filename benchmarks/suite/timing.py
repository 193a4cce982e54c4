"""Clocks, and what has to happen before one starts."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    value = work()
    return time.perf_counter() - start, value


def least(call: Callable[[int], Any], seconds: float = 0.25, calls: int = 3) -> float:
    """The least time of call(1), call(0), call(1), ...: two points, so that no cache can answer."""
    best, worst, total, count = np.inf, 0.0, 0.0, 0
    # The longest call may have compiled, and mustn't use up the time for those that follow.
    while count < calls or (total - worst < seconds and best < seconds):
        count += 1
        point = count % 2
        start = time.perf_counter()
        call(point)
        taken = time.perf_counter() - start
        best, worst, total = min(best, taken), max(worst, taken), total + taken
    return best


def load_lifter(solvers: bool = True) -> None:
    """Load what lifter imports on first use, by way of a problem that nothing measures."""
    import lifter

    def tiny(x: np.ndarray) -> np.ndarray:
        total = np.sum(x * x)
        return x + 0.01 * total - 1

    x, lifted = np.ones(7), lifter.lift("total")(tiny)
    system = lifter.freeze(lifted, x, compile=True)
    system.jacobian(system.expand(x))
    if solvers:
        lifter.solve(lifted, x)
