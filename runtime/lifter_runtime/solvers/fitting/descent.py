"""The Levenberg-Marquardt loop of `least_squares`, and the verdict on where it ends."""

import numpy as np

from lifter_runtime.diagnosis.naming import entries
from lifter_runtime.graph.index import Array
from lifter_runtime.kernels.rounding import underflows
from lifter_runtime.linalg.lifted import LiftedPattern
from lifter_runtime.linalg.patterns import column_counts
from lifter_runtime.solvers.fitting.escapes import downhill, off_plateau
from lifter_runtime.solvers.fitting.models import CostModels
from lifter_runtime.solvers.fitting.stationarity import is_drowned, running_away, sloping
from lifter_runtime.solvers.marquardt import Marquardt, Squares
from lifter_runtime.solvers.operators import OperatorModel
from lifter_runtime.solvers.points import TINY, Point
from lifter_runtime.solvers.progress import Outcome, Progress, Status
from lifter_runtime.solvers.roots.stopping import RootTest
from lifter_runtime.tracing.nesting import Form

_ZERO = Outcome(Status.CONVERGED, "The residual is zero.")
_MINIMUM = Outcome(Status.CONVERGED, "The cost is at a minimum, to within the tolerance.")
_UNDERFLOW = Outcome(Status.STALLED, "The fit is on a plateau: F underflows as x moves away.")
_DROWNED = Outcome(
    Status.STALLED,
    "Some rows of F are weighted so heavily that their rounding hides a way down. Weight them "
    "less, or give them to minimize as constraints.",
)
_STEEP = 0.1  # a step that removes this share of the cost counts, however short it is
_IDLE = 1e-6  # the share of |F| below which a change of an unknown by its own size isn't felt


class _BeyondRounding(Squares):
    """Rows that are all rounding count as zero, so that they can't drown much smaller ones."""

    def residuals(self, F: Array) -> Array:
        return np.where(np.abs(F) <= self.local.floor, 0.0, F)


class Descent:
    def __init__(self, models: CostModels, progress: Progress, tol: float, stride: float) -> None:
        self._models, self._progress, self._tol = models, progress, tol
        self._problem = problem = models.problem
        self._marquardt = Marquardt(problem, tol, stride)
        self._zero_test = RootTest(problem, tol, is_direct=True)
        self._origin = progress.point  # the first point at which the unknowns have sizes

    def run(self) -> Outcome:
        outcome, end = self._iterate(), self._progress.point
        # One far row of a peak underflows in any fit, but not the whole residual.
        is_lost = outcome.status is Status.CONVERGED and end.norm < 1e10 * TINY
        return _UNDERFLOW if is_lost and self._problem.has_underflowed(end) else outcome

    def _iterate(self) -> Outcome:
        problem, progress = self._problem, self._progress
        while progress.point.norm:
            self._zero_test.passing(progress.point)
            if np.count_nonzero(progress.point.x) > np.count_nonzero(self._origin.x):
                self._origin = progress.point
            squares = self._models.at(progress.point)
            if (local := squares.local).fault:
                if progress.retreat(problem):
                    continue
                return Outcome(Status.NOT_FINITE, problem.why_not_finite(local))
            found = self._marquardt.step(squares) or self._at_a_halt(squares)
            if isinstance(found, Outcome):
                return found
            if interruption := progress.interruption():
                return interruption
            self._advance(found)
        return _ZERO

    def _at_a_halt(self, squares: Squares) -> Point | Outcome:
        """No step of any size worth taking helps. Gives another way on, or else the verdict."""
        problem, local, marquardt = self._problem, squares.local, self._marquardt
        last = None if marquardt.unused is None else problem.at(marquardt.unused, local.point)
        fall = squares.fall(last) if last else 0.0
        if fall > _STEEP or squares.is_rounding(local.point):
            if root := self._zero_test.at_rest(
                local, allows_noise=local.point.system.has_inner_solves
            ):
                return self._finish(last if last and root is local.point and fall > 0 else root)
            if last and fall > _STEEP:
                return last
        # What is left of an unknown that has gone to zero says nothing of its size.
        sizes = np.where(marquardt.reach > 0, marquardt.reach, 1.0)
        idle = squares.column_norms * sizes <= _IDLE * squares.size
        unsettled = sloping(problem, squares, sizes, self._tol)
        way_on = (
            (
                unsettled.any()
                and self._models.loss.is_linear
                and marquardt.step(_BeyondRounding(local, self._models.methods))
            )
            or downhill(problem, squares, marquardt.units(squares))
            or (idle.any() and off_plateau(problem, squares, idle, sizes))
        )
        if way_on:
            return way_on
        if (
            idle.any()
            and not isinstance(local, OperatorModel)
            and local.point.system.examine(local.point.z, underflows)
        ):
            unsettled |= idle & (squares.column_norms == 0) & _is_read(local.jacobian.pattern)
        idle |= (lost := running_away(problem, squares, self._origin))
        unsettled |= lost
        if not (unsettled.any() or is_drowned(problem, squares, sizes)):
            return self._finish(last if last and fall > 0 else local.point)
        if root := self._zero_test.at_rest(local):
            return self._finish(root)
        return _stalled(unsettled, idle, problem.form) if unsettled.any() else _DROWNED

    def _advance(self, point: Point) -> None:
        method = "".join(f", {name}" for name, _ in self._models.methods.log[-1:])
        self._progress.advance(point, f"Levenberg-Marquardt{method}")

    def _finish(self, point: Point) -> Outcome:
        if point is not self._progress.point and not self._progress.interruption():
            self._advance(point)
        return _MINIMUM


def _is_read(pattern: LiftedPattern) -> Array:
    return column_counts(pattern.whole)[: pattern.shape[1]] > 0


def _stalled(unsettled: Array, idle: Array, form: Form) -> Outcome:
    if (flat := np.flatnonzero(unsettled & idle)).size:
        message = (
            f"The fit is on a plateau: F hardly changes with {entries('x', flat, form)} here. "
            "Start nearer to the answer, or give bounds."
        )
    else:
        message = (
            f"No step reduces the cost, though it has a slope in "
            f"{entries('x', np.flatnonzero(unsettled), form)}. "
            "x may be at a kink of f, or at the edge of its domain."
        )
    return Outcome(Status.STALLED, message)
