"""What goes into one run of a solver, and what comes out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from lifter_runtime.errors import SizeChanged
from lifter_runtime.graph.index import Array
from lifter_runtime.signatures import signature
from lifter_runtime.solvers.progress import Result
from lifter_runtime.tracing.nesting import Form, shaped

# The barrier's first weight in a warm run, and how far that may push x off a bound.
WARM_BARRIER = 1e-6
# From this many unknowns, factorisations take most of a solver's time.
LARGE = 500


class SearchStatus(IntEnum):
    CONVERGED = 0
    LIMIT = 1
    STALLED = 2
    INFEASIBLE = 3
    NOT_FINITE = 4
    STOPPED = 5
    UNBOUNDED = 6
    PLATEAU = 7
    DIFFERENT = 8


MESSAGES = {
    SearchStatus.CONVERGED: "Converged to a local minimum",
    SearchStatus.LIMIT: "Not converged: the iteration limit or time limit was reached",
    SearchStatus.INFEASIBLE: "No feasible point was found: the constraints may be infeasible",
    SearchStatus.UNBOUNDED: "The problem appears unbounded: the objective or x diverges",
    SearchStatus.STALLED: (
        "Not converged: the solver can make no more progress. Look for a kink, such as abs or "
        "max, at the solution"
    ),
    SearchStatus.NOT_FINITE: (
        "Not converged: a function or its derivative is not finite. Start elsewhere, or add "
        "bounds that keep x in the function's domain"
    ),
    SearchStatus.PLATEAU: (
        "Not converged: x is on a plateau, where the objective levels off without a minimum. "
        "Start elsewhere, or add bounds"
    ),
    SearchStatus.DIFFERENT: (
        "Not converged: called at x, the functions give other values than their trace. They must "
        "not be random, or read anything that changes during the search"
    ),
    SearchStatus.STOPPED: "Stopped by the callback",
}


@dataclass(frozen=True)
class Settings:
    tol: float
    maxiter: int
    verbose: bool
    options: Mapping[str, Any]  # the solver's own
    is_warm: bool = False  # whether to stay close to the start, with a weak barrier


@dataclass(frozen=True)
class RunOutcome:
    z: Array
    multipliers: Array  # of the constraints, in the Lagrangian f + multipliers @ c
    status: SearchStatus
    detail: str  # in the solver's own words
    is_paused: bool = False


class Restart(Exception):
    """A branch changed the pattern or the unknowns, which a running solver can't follow."""

    def __init__(self, z: Array, change: Exception) -> None:
        self.z, self.resized = z, isinstance(change, SizeChanged)


class Tally:
    """The counts of all runs together, and the user's callback."""

    def __init__(self, callback: Callable[..., Any] | None, form: Form, maxiter: int) -> None:
        self._maxiter = maxiter
        self.nit = self.nfev = self.njev = 0
        self.stopped = False
        self._notify, self._form = callback and _adapted(callback), form

    @property
    def has_room(self) -> bool:
        return self.nit < self._maxiter

    def step(self, x: Array, objective: float | Callable[[], float]) -> bool:
        """Count an iteration, and say whether to go on."""
        self.nit += 1
        if self._notify and not self.stopped:
            x = shaped(np.array(x), self._form)
            fun = objective() if callable(objective) else objective
            try:
                self._notify(Result(x=x, fun=fun, nit=self.nit))
            except StopIteration:
                self.stopped = True
        return not self.stopped


def _adapted(callback: Callable[..., Any]) -> Callable[[OptimizeResult], Any]:
    """SciPy's `minimize` has three forms of callback, which their signatures tell apart."""
    try:
        parameters = signature(callback).parameters
    except ValueError:  # a builtin that doesn't describe itself
        return lambda state: callback(state.x)

    def with_state(state: OptimizeResult) -> None:
        answer = callback(state.x, state)
        if isinstance(answer, bool | np.bool_) and answer:
            raise StopIteration

    if list(parameters) == ["intermediate_result"]:
        return lambda state: callback(intermediate_result=state)
    if (
        sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters.values())
        == 2
    ):
        return with_state
    return lambda state: callback(state.x)


class Shield:
    """Carries an exception past a compiled solver, which would swallow or reword it."""

    def __init__(self) -> None:
        self.error: BaseException | None = None

    def around(
        self, function: Callable[..., Any], instead: Callable[[], Any]
    ) -> Callable[..., Any]:
        """`function`, until any of the shielded ones raises. From then on, `instead`."""

        def shielded(*args: Any) -> Any:
            if self.error is None:
                try:
                    return function(*args)
                except BaseException as error:
                    self.error = error
            return instead()

        return shielded

    def release(self) -> None:
        if self.error is not None:
            raise self.error


def filling(function: Callable[..., Array]) -> Callable[..., None]:
    """The function in the form that writes its result into a last argument."""

    def fill(*args: Any) -> None:
        args[-1][:] = function(*args[:-1])

    return fill
