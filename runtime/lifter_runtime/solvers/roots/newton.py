"""The Newton loop, which joins the step, its damping, the fallback and the test of a root.

Iterating on the lifted values too is the method of Albersmeyer and Diehl (2010), "The lifted Newton
method and its application in optimization".
"""

from typing import NamedTuple

import numpy as np

from lifter_runtime.linalg.factoring import NotConverged
from lifter_runtime.linalg.memory import FactorsTooLarge
from lifter_runtime.solvers.linear import LinearSolver
from lifter_runtime.solvers.points import EPSILON, LocalModel, Point, largest
from lifter_runtime.solvers.problem import Problem
from lifter_runtime.solvers.progress import Outcome, Progress, Status
from lifter_runtime.solvers.roots.fallback import Fallback
from lifter_runtime.solvers.roots.line_search import CRAWL, damp
from lifter_runtime.solvers.roots.past_kinks import is_piecewise, past_kinks
from lifter_runtime.solvers.roots.step import NewtonStep, Trail
from lifter_runtime.solvers.roots.stopping import RootTest

ROOT = Outcome(Status.CONVERGED, "A root was found.")
_ROUNDED_ROOT = Outcome(Status.CONVERGED, "A root was found, as accurately as rounding allows.")
_SMALL = 1e-3  # a relative step over which the Jacobian hardly changes
_TINY = 1e-5  # one after which the next is likely the last, so that iterating for it is no waste
_CRAWLS = 4  # heavily damped steps, after which full ones get one trial
_STEADY = 5  # steps that each halve at best, which only a multiple root explains


class Ending(NamedTuple):
    """Why the loop ended. Its last point is in the `Progress`."""

    outcome: Outcome
    step: NewtonStep | None = None  # one from right beside that point
    is_multiple: bool = False


class Newton:
    """Without `takes_newton_steps`, it uses only the fallback, which never strays far."""

    def __init__(
        self,
        problem: Problem,
        progress: Progress,
        linear: LinearSolver,
        tol: float,
        lifted: bool,
        takes_newton_steps: bool = True,
    ) -> None:
        self._problem, self._progress, self._linear, self._tol = problem, progress, linear, tol
        self._lifted, self._takes_newton_steps = lifted, takes_newton_steps
        self._test = RootTest(problem, tol, linear.is_direct)
        self._fallback = Fallback(problem, linear)
        self._last_consistent = progress.point
        self._trail: Trail | None = None
        self._slow_steps = self._crawls = 0

    def run(self) -> Ending:
        while (ending := self._iterate()) is None:
            pass
        self._make_consistent()
        return ending._replace(is_multiple=ending.is_multiple or self._slow_steps >= _STEADY)

    def _iterate(self) -> Ending | None:
        progress, here = self._progress, self._progress.point
        self._test.passing(here)
        if here.consistent:
            self._last_consistent = here
            if not here.norm:
                return Ending(ROOT)
        local = self._problem.linearize(here)
        if local.fault:
            if progress.retreat(self._problem):
                return None
            return Ending(Outcome(Status.NOT_FINITE, self._problem.why_not_finite(local)))
        if not self._takes_newton_steps:
            return self._interruption() or self._fall_back(local, "the matrix is singular")
        try:
            step = NewtonStep(local, self._linear, self._trail)
        except (NotConverged, FactorsTooLarge) as error:
            # At a singular root, no step can remove F's rounding errors.
            if self._linear.is_direct and (root := self._test.at_rest(local, progress.steps > 0)):
                progress.point = root
                return Ending(_ROUNDED_ROOT)
            if isinstance(error, FactorsTooLarge):
                raise
            message = f"The Newton step can't be computed: {error}."
            return Ending(Outcome(Status.LINEAR_SOLVER, message))
        except np.linalg.LinAlgError as error:
            return self._interruption() or self._fall_back(local, str(error))
        self._trail = Trail(step.dx, (step.rows, step.columns))
        return self._root_near(step) or self._interruption() or self._take(step)

    def _root_near(self, step: NewtonStep) -> Ending | None:
        test, local, progress = self._test, step.local, self._progress
        if progress.steps == 0 and step.size <= 1e3 * EPSILON and test.at_rest(local, False):
            return Ending(ROOT, step)
        if root := test.at_end_of(step, local.point, step.dx):
            return self._arrive(root, Ending(ROOT, step))
        if root := test.at_limit_of(step):
            return self._arrive(root, Ending(ROOT, step, is_multiple=True))
        if not step.is_shrinking:
            is_settling = 2 * np.count_nonzero(abs(step.relative(step.dx)) < _SMALL) >= step.dx.size
            if root := test.at_rest(local, allows_noise=is_settling):
                progress.point = root
                return Ending(_ROUNDED_ROOT, step)
        return None

    def _take(self, step: NewtonStep) -> Ending | None:
        here = step.local.point
        lifted = self._lifted and here.z.size > here.x.size
        found = None
        if lifted and (step.is_shrinking or step.size > _SMALL**2):
            found = damp(self._problem, step, lifted=True)
        if found is None and here.consistent:
            found = damp(self._problem, step, lifted=False)
        if (found is None or found[1] < CRAWL) and self._has_leapt(step):
            return None
        if found is None:
            return self._fall_back(step.local, None)
        point, share = found
        # A step within the tolerance that has to be damped is probably following rounding errors.
        if share < 1 and step.size <= self._tol and (root := self._test.at_rest(step.local)):
            self._progress.point = root
            return Ending(_ROUNDED_ROOT, step)
        self._progress.advance(point, step.described(share))
        self._fallback.forget_weights()
        is_slow = share == 1 and step.is_slow and step.size > 1e3 * EPSILON
        self._slow_steps = self._slow_steps + 1 if is_slow else 0
        return self._close(step, point) if share == 1 else None

    def _has_leapt(self, step: NewtonStep) -> bool:
        progress, here = self._progress, step.local.point
        self._crawls += step.size > _SMALL and here.consistent
        if self._crawls != _CRAWLS or not is_piecewise(here):
            return False
        self._crawls += 1
        if point := past_kinks(self._problem, self._linear, step, progress.maxiter):
            progress.advance(point, "full Newton steps past kinks")
            self._trail = None
        return point is not None

    def _close(self, step: NewtonStep, point: Point) -> Ending | None:
        """The last step needs no new Jacobian if the old one's error in it is below rounding."""
        if step.size > (_TINY if step.is_iterated else _SMALL) or not self._linear.is_direct:
            return None
        if point.consistent and not point.norm:
            return Ending(ROOT, step)
        try:
            dx = step.from_another(point)[: point.x.size]
        except np.linalg.LinAlgError:
            return None
        if largest(step.relative(dx)) * step.size > max(10 * EPSILON, self._tol**2):
            return None
        root = self._test.at_end_of(step, point, dx)
        return self._arrive(root, Ending(ROOT, step)) if root else None

    def _arrive(self, root: Point, ending: Ending) -> Ending:
        """A step within the tolerance is taken even when no more are allowed."""
        if self._progress.interruption():
            self._progress.point = root
        else:
            self._progress.advance(root, ending.step.described() if ending.step else "Newton")
        return ending

    def _fall_back(self, local: LocalModel, failure: str | None) -> Ending | None:
        """Newton's step is missing, for the reason `failure`, or doesn't help."""
        progress = self._progress
        if not local.point.consistent:
            self._make_consistent()
            self._lifted = False
            return None
        # If Newton's step exists, it would have told an error from rounding.
        root = self._test.at_rest(local) if failure is None else None
        outcome = None
        if root is None:
            try:
                if point := self._fallback.step(local):
                    progress.advance(point, "Levenberg-Marquardt")
                    return None
            except (FactorsTooLarge, NotConverged) as error:
                outcome = _no_fallback(failure, error)
            root = None if failure is None else self._test.at_rest(local)
        progress.point = root or progress.point
        return Ending(_ROUNDED_ROOT if root else outcome or _stalled(local, failure))

    def _interruption(self) -> Ending | None:
        outcome = self._progress.interruption()
        return Ending(outcome) if outcome else None

    def _make_consistent(self) -> None:
        here = self._progress.point
        if not here.consistent:
            self._progress.point = self._problem.at(here.x, here) or self._last_consistent


def _no_fallback(failure: str | None, error: Exception) -> Outcome:
    cause = "doesn't reduce |F|" if failure is None else f"can't be computed ({failure})"
    limit = "its factors don't fit in memory" if isinstance(error, MemoryError) else error
    return Outcome(
        Status.LINEAR_SOLVER,
        f"The Newton step {cause}, and there is no Levenberg-Marquardt step: {limit}. "
        "Try a start nearer to a root.",
    )


def _stalled(local: LocalModel, failure: str | None) -> Outcome:
    ending = f"no step reduces |F| below {local.point.norm:.3g}"
    advice = "There may be no root, or none near this start."
    if failure is not None:
        message = f"The Newton step can't be computed ({failure}), and {ending}. {advice}"
        return Outcome(Status.SINGULAR, message)
    message = f"The iteration stalled: {ending}. The Jacobian is nearly singular here"
    return Outcome(Status.STALLED, f"{message}, or F is not smooth. {advice}")
