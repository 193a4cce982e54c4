"""The clock, the ways to repeat a timing, and what has to happen before it starts."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


def timed[T](work: Callable[[], T]) -> tuple[float, T]:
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
        # Not through `timed`, whose extra call would show in a Jacobian of a microsecond.
        start = time.perf_counter()
        call(point)
        taken = time.perf_counter() - start
        best, worst, total = min(best, taken), max(worst, taken), total + taken
    return best


def in_turn(
    works: Mapping[str, Callable[[], Any]], rounds: int, before: Callable[[], Any] = lambda: None
) -> dict[str, float]:
    """The least time of each. They take turns, so that all see the same state of the machine."""
    best = dict.fromkeys(works, np.inf)
    for _ in range(rounds):
        for name, work in works.items():
            before()
            # The value is dropped on the clock, so that freeing it counts as well.
            seconds, _ = timed(lambda work=work: work() is None)
            best[name] = min(best[name], seconds)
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
