"""Runs of the Newton loop, and the verdict on where each ends."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from lifter_runtime.diagnosis.naming import entries
from lifter_runtime.diagnosis.rank import seems_singular
from lifter_runtime.diagnosis.rank import singularity as find_singularity
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.iterative.factors import DIRECT
from lifter_runtime.linalg.memory import FactorsTooLarge
from lifter_runtime.linalg.vectors import all_true
from lifter_runtime.solvers.linear import LinearSolver
from lifter_runtime.solvers.operators import InexactInverse, OperatorModel
from lifter_runtime.solvers.points import LocalModel, Point
from lifter_runtime.solvers.problem import Problem
from lifter_runtime.solvers.progress import CHANGING, MOST_FREEZES, Outcome, Progress, Status
from lifter_runtime.solvers.roots.newton import ROOT, Ending, Newton
from lifter_runtime.solvers.roots.undamped import undamped_root

_STUCK = (Status.STALLED, Status.SINGULAR, Status.NOT_FINITE)
_RESTARTS = 4
# Rounding is suspect once it has grown so much, and could hide this share of a row's first value.
_GROWN, _HIDDEN = 1e4, 1e-8
_MULTIPLE = "Newton's steps shrank only slowly, as they do at a multiple root."
_UNSOLVABLE = (
    "A trial solve with it fails, and it is too large to find out which rows are at fault."
)
_UNDERFLOW = Outcome(Status.STALLED, "No root was found: F underflows as x moves away.")


class Conclusion(NamedTuple):
    outcome: Outcome
    plain: Array  # F by the user's function
    singularity: str | None = None  # at a root, how its Jacobian is singular


class RootSearch:
    def __init__(
        self, problem: Problem, progress: Progress, linear: LinearSolver, tol: float, lifted: bool
    ) -> None:
        self._problem, self._progress, self._linear = problem, progress, linear
        self._tol = tol
        self._newton = partial(Newton, problem, progress, linear, tol, lifted)

    def short_cut(self) -> Conclusion | None:
        """The root of a small system, if full steps lead straight to it."""
        problem, progress = self._problem, self._progress
        if (found := undamped_root(problem.start, self._tol, progress.maxiter)) is None:
            return None
        root, steps, floor = found
        plain = problem.plain(root)
        if plain.size != floor.size or not all_true(np.abs(plain - root.F) <= 2 * floor):
            return None
        progress.point, progress.steps = root, steps
        self._linear.log += [DIRECT] * steps
        return Conclusion(ROOT, plain)

    def run(self) -> Conclusion:
        problem, progress = self._problem, self._progress
        for _ in range(MOST_FREEZES):
            start, ending = progress.point, self._within_bounds()
            if ending.outcome.status is not Status.CONVERGED:
                return self._failure(ending.outcome)
            local = ending.step.local if ending.step else problem.linearize(progress.point)
            singularity = self._singularity(ending, local, start)
            if singularity and not ending.is_multiple and self._may_have_run_away(start, local):
                progress.point = start
                ending = self._newton(takes_newton_steps=False).run()
                if ending.outcome.status is not Status.CONVERGED:
                    return self._failure(ending.outcome)
                local = problem.linearize(progress.point)
            if singularity and problem.has_underflowed(progress.point):
                return self._failure(_UNDERFLOW)
            plain = problem.plain(progress.point)
            fresh = problem.contradiction(progress.point, plain, local)
            if not self._linear.anywhere(fresh is not None):
                return Conclusion(ending.outcome, plain, singularity)
            progress.point = fresh or progress.point
        return Conclusion(CHANGING, plain)

    def _within_bounds(self) -> Ending:
        """A run that ends on a bound was heading for a root outside, so others are tried."""
        progress, box = self._progress, self._problem.box
        start, ending = progress.point, self._newton().run()
        end = progress.point
        if ending.outcome.status not in _STUCK or box is None or not self._on_a_bound(end).any():
            return ending
        for x in self._other_starts(start, end):
            if point := self._problem.at(x, start):
                progress.point = point
                if (other := self._newton().run()).outcome.status in (
                    Status.CONVERGED,
                    Status.STOPPED,
                ):
                    return other
        progress.point = end
        held = entries("x", np.flatnonzero(self._on_a_bound(end)), self._problem.form)
        message = f"No root was found inside the bounds, which stop {held}. |F| is {end.norm:.3g}."
        return Ending(Outcome(Status.STALLED, message))

    def _on_a_bound(self, point: Point) -> Array:
        box, start = self._problem.box, self._problem.start
        assert box is not None
        gaps = np.minimum(point.x - box.lower, box.upper - point.x)
        return gaps <= 1e-6 * np.abs(point.x - start.x)

    def _other_starts(self, start: Point, end: Point) -> Iterator[Array]:
        """Ever further the other way, for the unknowns that a bound stopped."""
        box, held = self._problem.box, self._on_a_bound(end)
        assert box is not None
        is_low = end.x - box.lower <= box.upper - end.x
        far, away = np.where(is_low, box.upper, box.lower), np.where(is_low, 1.0, -1.0)
        sizes = np.maximum(np.abs(start.x - end.x), np.abs(start.x))
        sizes[sizes == 0] = 1.0
        for k in range(1, _RESTARTS + 1):
            bounded = start.x + (far - start.x) * (1 - 0.4**k)
            outward = np.where(np.isfinite(far), bounded, start.x + away * sizes * 6.0**k)
            yield np.where(held, outward, start.x)

    def _may_have_run_away(self, start: Point, local: LocalModel) -> bool:
        """A singular system with no root sends x so far that rounding hides the residual."""
        hides = (local.floor > _HIDDEN * np.abs(start.F)) & (start.F != 0)
        return bool(hides.any() and (hides & (local.floor > _GROWN * local.floor_at(start))).any())

    def _singularity(self, ending: Ending, local: LocalModel, start: Point) -> str | None:
        linear, point = self._linear, self._progress.point
        if isinstance(local, OperatorModel) and not local.fault:
            inverse = ending.step.factors if ending.step else linear.factor(local, None)
            assert isinstance(inverse, InexactInverse)
            is_singular = inverse.inverse.has_null_vector(inverse.weights)
            return (
                _MULTIPLE
                if ending.is_multiple
                else "It has a null vector."
                if is_singular
                else None
            )
        if local.fault or not (linear.is_direct or self._may_have_run_away(start, local)):
            return None
        if ending.is_multiple:
            found = self._problem.singularity(self._problem.linearize(point))
            return str(found or _MULTIPLE)
        try:
            factors = ending.step.factors if ending.step else linear.factor(local, None)
            if not seems_singular(local.jacobian, factors):
                return None
        except np.linalg.LinAlgError:
            pass
        except FactorsTooLarge:
            return _UNSOLVABLE
        if not linear.is_direct:
            return "Its rows are dependent."
        try:
            found = find_singularity(local.jacobian, self._problem.form, point.system.output_form)
        except MemoryError:
            return _UNSOLVABLE
        return str(found) if found else None

    def _failure(self, outcome: Outcome) -> Conclusion:
        problem, point = self._problem, self._progress.point
        if outcome.status is not Status.STOPPED:
            outcome = outcome.with_cause(problem.singularity(problem.linearize(point)))
        return Conclusion(outcome, problem.plain(point))
