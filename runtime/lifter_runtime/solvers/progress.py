"""Counts and reports a solver's steps, and builds its result."""

from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult

from lifter_runtime.signatures import signature
from lifter_runtime.solvers.points import Point, largest
from lifter_runtime.solvers.problem import Astray, Problem
from lifter_runtime.tracing.nesting import laid_out, shaped

DEFAULT_TOLERANCE = 1e-8


class Status(IntEnum):
    CONVERGED = 0
    ITERATION_LIMIT = 1
    STALLED = 2
    SINGULAR = 3
    NOT_FINITE = 4
    STOPPED = 5
    LINEAR_SOLVER = 6


class Outcome(NamedTuple):
    status: Status
    message: str

    def with_cause(self, cause: object) -> Outcome:
        return self._replace(message=f"{self.message} {cause}") if cause else self


# A result that the function itself contradicts is sought again, for the function as it is by then.
MOST_FREEZES = 3
CHANGING = Outcome(
    Status.STALLED,
    "The function gives other values each time that it is called. Fix its random numbers, and "
    "whatever else it changes as it runs.",
)


class Result(OptimizeResult):
    """SciPy's result, which can be printed whatever its dictionaries hold."""

    def __repr__(self) -> str:
        return repr(OptimizeResult({key: _printable(value) for key, value in self.items()}))


def _printable(value: Any) -> Any:
    """SciPy lays out a nested dictionary itself, and fails unless it has keys that are strings."""
    if not isinstance(value, dict):
        return value
    return {str(key): _printable(item) for key, item in value.items()} or "{}"


def checked_tolerance(tol: float | None) -> float:
    if tol is None:
        return DEFAULT_TOLERANCE
    if not 0 <= tol < np.inf:
        raise ValueError(f"tol must be finite and not negative, but is {tol!r}")
    return tol


def checked_count(option: str, count: int) -> int:
    if not (isinstance(count, Integral) or float(count).is_integer()) or count < 0:
        raise ValueError(f"{option} must be a whole number from 0 up, but is {count!r}")
    return int(count)


class Progress:
    """Holds the current point. `anywhere` tells whether any process wants to stop."""

    def __init__(
        self,
        start: Point,
        maxiter: int,
        callback: Callable[..., Any] | None,
        verbose: bool,
        anywhere: Callable[[bool], bool] = bool,
    ) -> None:
        maxiter = checked_count("maxiter", maxiter)
        self.point, self.steps, self.maxiter, self._verbose = start, 0, maxiter, verbose
        self._notify = (
            None
            if callback is None
            else adapted_callback(callback, self._x, self._fun, self._state)
        )
        self._stopped, self._anywhere = False, anywhere
        self._origin: np.ndarray | None = None

    def advance(self, point: Point, kind: str) -> None:
        """Count a step to `point`. `kind` says how it was found."""
        previous, self.point = self.point, point
        self.steps += 1
        self._origin = previous.x
        if self._verbose:
            moved = largest(point.x - previous.x)
            print(f"step {self.steps:3d}  |F| {point.norm:.3e}  max|dx| {moved:.3e}  {kind}")
        if self._notify is not None:
            try:
                self._notify()
            except StopIteration:
                self._stopped = True
        self._stopped = self._anywhere(self._stopped)

    def retreat(self, problem: Problem) -> bool:
        """Get away from a Jacobian that isn't finite, if there is a way.

        A lifted value may have overflowed. Or the last step, which is then shortened, may have
        landed exactly where a slope is infinite, as sqrt's is at 0.
        """
        here = self.point
        if not (point := problem.without_overflowing_lifts(here)) and self._origin is not None:
            point, self._origin = problem.at(0.9 * here.x + 0.1 * self._origin, here), None
        self.point = point or here
        return point is not None

    def interruption(self) -> Outcome | None:
        """Why no further step may be taken, if that is so."""
        if self._stopped:
            return Outcome(Status.STOPPED, "The callback raised StopIteration.")
        if self.steps < self.maxiter:
            return None
        return Outcome(
            Status.ITERATION_LIMIT,
            f"The iteration limit was reached (maxiter={self.maxiter}) without convergence; "
            f"|F| is {self.point.norm:.3g}.",
        )

    def fields(self, problem: Problem, outcome: Outcome, plain: np.ndarray) -> dict[str, Any]:
        """Those of a result. `plain` is what the function itself gives at the last point."""
        return {
            "x": self._x(),
            "fun": laid_out(plain, self.point.system.output_form),
            "nit": self.steps,
            "success": outcome.status is Status.CONVERGED,
            "status": int(outcome.status),
            "message": outcome.message,
            "lifted": problem.lifted(self.point),
        }

    def _x(self) -> Any:
        return shaped(self.point.x.copy(), self.point.system.input_form)

    def _fun(self) -> Any:
        return laid_out(self.point.F.copy(), self.point.system.output_form)

    def _state(self) -> OptimizeResult:
        return Result(x=self._x(), fun=self._fun(), nit=self.steps)


def adapted_callback(
    callback: Callable[..., Any],
    x: Callable[[], Any],
    second: Callable[[], Any],
    state: Callable[[], OptimizeResult],
) -> Callable[[], Any]:
    """SciPy has three forms of callback, which their signatures tell apart."""
    if not callable(callback):
        raise TypeError(f"callback must be callable, but is {callback!r}")
    try:
        parameters = signature(callback).parameters
    except ValueError:  # a built-in
        return lambda: callback(x())
    if list(parameters) == ["intermediate_result"]:
        return lambda: callback(intermediate_result=state())
    required = [
        p
        for p in parameters.values()
        if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    if len(required) == 2 or any(p.kind is p.VAR_POSITIONAL for p in parameters.values()):
        return lambda: callback(x(), second())
    return lambda: callback(x())


def confirmed[T: tuple[Any, ...]](
    problem: Problem, progress: Progress, search: Callable[[], T]
) -> T:
    """A search's outcome, and the rest. If it followed inner roots and failed, it runs again."""
    with suppress(Astray):
        outcome, *_ = result = search()
        is_final = outcome.status in (Status.CONVERGED, Status.STOPPED, Status.ITERATION_LIMIT)
        if is_final or not problem.has_followed:
            return result
    problem.stop_following(progress.point)
    progress.point = problem.start
    return search()
