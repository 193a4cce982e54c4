"""Damped Newton iteration on the lifted system.

Iterating on the lifted values too is the method of Albersmeyer and Diehl (2010), "The lifted Newton
method and its application in optimization".
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from lifter_runtime.api.system import freeze
from lifter_runtime.linalg.factoring import Factorization
from lifter_runtime.linalg.memory import FactorsTooLarge
from lifter_runtime.solvers.fitting.marquardt import Marquardt
from lifter_runtime.solvers.linear import LinearSolver, NotConverged
from lifter_runtime.solvers.points import EPSILON, LocalModel, Problem, largest
from lifter_runtime.solvers.progress import Outcome, Progress, Status, checked_tolerance
from lifter_runtime.solvers.roots.choice import LINEAR_SOLVERS
from lifter_runtime.solvers.roots.line_search import backtrack, backtrack_lifted
from lifter_runtime.solvers.roots.stopping import RootTest, Stage

_ROOT = Outcome(Status.CONVERGED, "A root was found.")
_ROUNDED_ROOT = Outcome(Status.CONVERGED, "A root was found, as accurately as rounding allows.")
_RUNAWAY = Outcome(
    Status.SINGULAR,
    "The Jacobian is singular to working precision: x grew until rounding hid the residual.",
)
_SHRINKING = 0.9  # the ratio of steps at a root of multiplicity ten
_UNDERFLOW = 1e-290


def solve(
    f: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    method: str = "newton",
    *,
    tol: float | None = None,
    maxiter: int = 200,
    callback: Callable[..., Any] | None = None,
    verbose: bool = False,
    linear_solver: str = "direct",
    auto: bool = True,
    kwargs: Mapping[str, Any] | None = None,
    wrt: str | int | None = None,
) -> OptimizeResult:
    """Find x with f(x, *args) = 0, by Newton steps with the exact lifted Jacobian.

    Args:
        f: gives as many values as x has entries.
        x0: the start, of any shape.
        method: "newton" recomputes the lifted values at each x, so that lifting changes only the
            cost. "lifted" iterates on them as well.
        tol: the last step's size relative to each unknown; 1e-8 by default.
        maxiter: the most steps to take.
        callback: called after each step, as `callback(x)`, `callback(x, fun)` or
            `callback(intermediate_result)`. It may raise StopIteration.
        verbose: print a line for each step.
        linear_solver: "direct", or "petsc" for multigrid in one process or under mpiexec.
        auto: also lift whatever else makes the Jacobian dense.
        kwargs: keyword arguments for f.
        wrt: the name or position of the parameter that holds x.

    Returns:
        SciPy's OptimizeResult, with `x`, `fun`, `success`, `status`, `message`, `nit`, and `lifted`
        (name to value). If no root is found, `success` is false and `message` gives the cause.

    Raises:
        ValueError: if the system is not square, or F is not finite at x0.
        MemoryError: if the Jacobian's factors would not fit.
    """
    _require_choice("linear_solver", linear_solver, LINEAR_SOLVERS)
    with LINEAR_SOLVERS[linear_solver]() as linear, np.errstate(all="ignore"):
        _require_choice("method", method, ("newton", "lifted"))
        tol = checked_tolerance(tol)
        problem = Problem(lambda x: freeze(f, x, args, auto, kwargs=kwargs, wrt=wrt), x0)
        unknowns, equations = problem.start.x.size, problem.start.F.size
        if equations != unknowns:
            advice = ". For a best fit, use least_squares" if equations > unknowns else ""
            raise ValueError(
                f"solve needs a square system, but f gives {equations} equations "
                f"for {unknowns} unknowns{advice}"
            )
        progress = Progress(
            problem.start, maxiter, callback, verbose and linear.prints, linear.anywhere
        )
        linear.begin(problem.start)
        outcome = _Newton(problem, progress, linear, tol, method == "lifted").run()
        return linear.finish(progress.result(outcome))


def _require_choice(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{option} must be {' or '.join(map(repr, choices))}, not {value!r}")


class _Newton:
    def __init__(
        self, problem: Problem, progress: Progress, linear: LinearSolver, tol: float, lifted: bool
    ) -> None:
        self._problem, self._progress, self._linear, self._tol = problem, progress, linear, tol
        self._lifted = lifted
        self._test, self._marquardt = RootTest(problem, tol), Marquardt(problem, EPSILON, linear)
        self._last_consistent = problem.start
        self._last_step: np.ndarray | None = None
        self._last_x: np.ndarray | None = None

    def run(self) -> Outcome:
        outcome = None
        while outcome is None:
            outcome = self._iterate()
        self._make_consistent()
        return _RUNAWAY if outcome.status is Status.CONVERGED and self._ran_away() else outcome

    def _iterate(self) -> Outcome | None:
        point = self._progress.point
        if point.consistent:
            self._last_consistent = point
            if not point.norm:
                return _ROOT
        local = self._problem.linearize(point)
        if local.fault:
            return None if self._retreat() else Outcome(Status.NOT_FINITE, local.fault)
        try:
            factors = self._linear.factor(local)
            step = factors.solve(-point.G)
        except NotConverged as error:
            return self._give_up(local, None, f"The Newton step can't be computed: {error}.")
        except np.linalg.LinAlgError as error:
            return self._progress.interruption() or self._fall_back(local, None, str(error))
        size = self._test.step_size(point.x, step)
        if size <= self._tol and self._finish(local, step, size):
            return _ROOT
        last_step, self._last_step, self._last_x = self._last_step, step, point.x
        shrinking = (
            last_step is None or self._test.contraction(point.x, step, last_step) < _SHRINKING
        )
        if not shrinking and self._is_root(local, step, Stage.STAGNANT):
            return _ROUNDED_ROOT
        if interruption := self._progress.interruption():
            return interruption
        if point.norm < _UNDERFLOW < self._problem.start.norm and point.consistent:
            return Outcome(Status.STALLED, "No root was found: F underflows as x moves away.")
        if self._lifted and point.z.size > point.x.size and (shrinking or size > 1e-6):
            found = backtrack_lifted(self._problem, point, step, factors)
        else:
            found = None
        if found is None and not point.consistent:
            self._make_consistent()
            self._lifted = False
            return None
        found = found or backtrack(self._problem, local, step, shrinking and size < 1e-2)
        if found is None:
            return self._fall_back(local, step, None)
        trial, share = found
        self._progress.advance(trial, "Newton" if share == 1 else f"Newton, damped to {share:.3g}")
        reusable = share == 1 and self._linear.solves_quickly
        closing = self._closing_step(factors, local, size) if reusable else None
        del factors  # the test of a root would otherwise set the peak of memory
        return _ROOT if closing and self._finish(local, *closing) else None

    def _finish(self, local: LocalModel, step: np.ndarray, size: float) -> bool:
        """Take a step that is within the tolerance, if F agrees that it ends at a root."""
        progress, here = self._progress, self._progress.point
        needless = progress.steps == 0 and size <= 1e3 * EPSILON
        if needless or progress.interruption():
            if self._is_root(local, step, Stage.CONVERGING):
                return True
            if progress.interruption():
                return False
        end = self._problem.at(here.x + step[: here.x.size], here)
        if end is None or not self._test.accepts(end, local, step, Stage.CONVERGING):
            return False
        progress.advance(end, "Newton")
        return True

    def _closing_step(
        self, factors: Factorization, local: LocalModel, last_size: float
    ) -> tuple[np.ndarray, float] | None:
        """The last step needs no new Jacobian if the old one's error in it is below rounding."""
        point = self._progress.point
        if last_size > 1e-3 or point.system is not local.point.system or not point.norm:
            return None
        try:
            step = factors.solve(-point.G)
        except np.linalg.LinAlgError:
            return None
        size = self._test.step_size(point.x, step)
        accurate = size <= self._tol and size * last_size <= max(10 * EPSILON, self._tol**2)
        return (step, size) if accurate else None

    def _fall_back(
        self, local: LocalModel, step: np.ndarray | None, failure: str | None
    ) -> Outcome | None:
        """Newton's step is missing, for the reason `failure`, or doesn't help."""
        if not local.point.consistent:
            self._make_consistent()
            return None
        if step is not None and self._is_root(local, step, Stage.STAGNANT):
            return _ROUNDED_ROOT
        try:
            found = self._marquardt.step(local)
        except (FactorsTooLarge, NotConverged) as error:
            cause = "doesn't reduce |F|" if failure is None else f"can't be computed ({failure})"
            limit = "its factors don't fit in memory" if isinstance(error, MemoryError) else error
            message = f"The Newton step {cause}, and there is no Levenberg-Marquardt step: {limit}."
            return self._give_up(local, step, f"{message} Try a start nearer to a root.")
        if found:
            self._progress.advance(found, "Levenberg-Marquardt")
            return None
        if self._is_root(local, step, Stage.STALLED):
            return _ROUNDED_ROOT
        ending = f"no step reduces |F| below {local.point.norm:.3g}"
        advice = "There may be no root, or none near this start."
        if failure is not None:
            message = f"The Newton step can't be computed ({failure}), and {ending}. {advice}"
            return Outcome(Status.SINGULAR, message)
        message = f"The iteration stalled: {ending}. The Jacobian is nearly singular here"
        return Outcome(Status.STALLED, f"{message}, or F is not smooth. {advice}")

    def _give_up(self, local: LocalModel, step: np.ndarray | None, message: str) -> Outcome:
        if step is not None and self._is_root(local, step, Stage.STALLED):
            return _ROUNDED_ROOT
        return Outcome(Status.LINEAR_SOLVER, message)

    def _is_root(self, local: LocalModel, step: np.ndarray | None, stage: Stage) -> bool:
        """Judge the current x, by F(x) even if u is not consistent with it."""
        here = self._progress.point
        point = here if here.consistent else self._problem.at(here.x, here)
        return point is not None and self._test.accepts(point, local, step, stage)

    def _ran_away(self) -> bool:
        """Whether x is huge, and rounding in F could move it by as much again."""
        here, start = self._progress.point, self._problem.start
        if largest(here.x) < 1e6 * max(largest(start.x), 1.0):
            return False
        local = self._problem.linearize(here)
        if local.fault or largest(local.floor) <= 1e-10 * largest(start.F):
            return False
        noise = np.zeros_like(here.G)
        noise[: local.rows] = np.random.default_rng(0).normal(0.0, local.floor)
        try:
            drift = self._linear.factor(local).solve(noise)[: local.columns]
        except np.linalg.LinAlgError:
            return True
        return largest(drift) > 0.1 * largest(here.x)

    def _retreat(self) -> bool:
        """A step may land exactly where a slope is infinite, as sqrt's is at 0. Shorten it."""
        here, origin, self._last_x = self._progress.point, self._last_x, None
        point = None if origin is None else self._problem.at(0.9 * here.x + 0.1 * origin, here)
        self._progress.point = point or here
        return point is not None

    def _make_consistent(self) -> None:
        here = self._progress.point
        if not here.consistent:
            self._progress.point = self._problem.at(here.x, here) or self._last_consistent
