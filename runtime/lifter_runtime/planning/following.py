"""Following the answers of inner solves from one x to the next, by Newton's method.

An outer solver moves x a little at a time. A few steps from the last answer then cost much less
than the user's solver from its own start, and fail much sooner. But they may find another root
than that would, so whoever follows must confirm the last point by a plain call.
"""

import numpy as np

from lifter_runtime.errors import InnerSolveFailed
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedMatrix, LiftedPattern
from lifter_runtime.planning.bound_plan import BoundPlan
from lifter_runtime.planning.plan import Plan

_EPSILON = float(np.finfo(float).eps)
_MOST_STEPS = 30
_EXACT = 1e-13  # the share of an unknown that may be left of its error
_STALE = 0.02  # if a step is more than this share of the last, the Jacobian is evaluated again


class RootFollower:
    def __init__(self) -> None:
        self.has_moved = False
        self._patterns: dict[Plan, LiftedPattern] = {}
        self._kept: tuple[BoundPlan, LiftedMatrix] | None = None

    def move(self, bound: BoundPlan, near: Array, x: Array) -> None:
        """Let a branch know its solved unknowns at x, from those at a point that it has seen."""
        plan = bound.plan
        follows = plan.num_traced == x.size + plan.listing.num_solved  # so nothing else is replayed
        slow = [solver for solver in bound.solvers if hasattr(solver.solve, "fails_slowly")]
        is_nonlinear = slow or any(solver.tolerance for solver in bound.solvers)
        if not (follows and is_nonlinear) or bound.is_volatile or plan.has_operators:
            return
        z = bound.with_carried(near).copy()
        z[: x.size] = x
        try:
            has_converged = self._converge(bound, z, z[x.size :])
        except np.linalg.LinAlgError:
            has_converged = False
        if has_converged:
            self.has_moved = True
            return bound.remember(z)
        self._kept = None
        if slow and not plan.structure.guards.size:  # so no other path could have a root
            self.has_moved = True
            raise InnerSolveFailed.of(slow[0].name, "it has no root near its last", slow[0].place)

    def _converge(self, bound: BoundPlan, z: Array, y: Array) -> bool:
        """The chord method, on the part y of z. A Jacobian is kept for as long as it serves."""
        matrix = self._kept[1] if self._kept and self._kept[0] is bound else None
        last, is_fresh = None, False
        for _ in range(_MOST_STEPS):
            residual = bound.run(bound.plan.inner_residual, z)
            if not np.isfinite(residual).all():
                return False
            step = None if matrix is None else _step(matrix, residual)
            ratio = _ratio(step, last, y)
            if matrix is not None and ratio > _STALE and _is_rounding(bound, matrix, z, residual):
                return True
            if ratio >= 1 and is_fresh:
                return False
            if is_fresh := step is None or ratio > _STALE:
                matrix = self._jacobian(bound, z)
                step, ratio = _step(matrix, residual), 1.0
            assert step is not None
            y -= (last := step)
            if (min(ratio or 1.0, 1.0) * np.abs(step) <= _EXACT * np.abs(y)).all():
                return True
        return False

    def _jacobian(self, bound: BoundPlan, z: Array) -> LiftedMatrix:
        plan, matrix = bound.plan, bound.plan.whole_jacobian
        if plan not in self._patterns:
            self._patterns[plan] = LiftedPattern(matrix.whole, (plan.num_outputs, plan.num_inputs))
        values = matrix.whole_values(
            bound.run, bound.with_cuts(z), None, np.empty(matrix.whole.nnz)
        )
        self._kept = bound, LiftedMatrix(self._patterns[plan], values)
        return self._kept[1]


def _step(matrix: LiftedMatrix, residual: Array) -> Array:
    padded = np.zeros(matrix.pattern.num_lifted)  # the cuts' equations hold already
    padded[: residual.size] = residual
    return matrix.solve_lifts(padded)[: residual.size]


def _ratio(step: Array | None, last: Array | None, y: Array) -> float:
    """A step's size over the last one's, with each entry measured by its own size."""
    if step is None or last is None:
        return 0.0
    weights = 1 / (np.abs(y) + np.abs(last) + np.finfo(float).tiny)
    return float(
        np.nan_to_num(np.linalg.norm(step * weights) / np.linalg.norm(last * weights), nan=1)
    )


def _is_rounding(bound: BoundPlan, matrix: LiftedMatrix, z: Array, residual: Array) -> bool:
    terms = (matrix.sizes @ np.abs(bound.with_cuts(z)))[matrix.shape[0] :][: residual.size]
    return bool((np.abs(residual) <= 10 * _EPSILON * terms).all())
