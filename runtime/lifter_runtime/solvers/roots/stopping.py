"""Decides whether a point is a root.

No fixed bound on F will do: its rounding error grows like 1/h², and its rows may have any units.
Nor will a small step, which a steep slope gives anywhere. So each row must show that it is zero:

- it is far less than the last, small step changed its terms by, so that step met no jump; or
- it is within the rounding of x, and changes by far more over a short distance; or
- it is within the rounding inside the function.
"""

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.vectors import any_true
from lifter_runtime.solvers.points import EPSILON, TINY, LocalModel, Point, largest
from lifter_runtime.solvers.problem import Problem
from lifter_runtime.solvers.roots.step import NewtonStep

# What a step may leave of a row. A jump leaves all of it, and a multiple root a quarter or more.
LEFT, _MOST_LEFT = 1e-3, 0.05
_LEFT_OF_VANISHING = 1e-12  # an unknown far below its start, as in a tail, must be linear by then
_PROBE, NEAR, _DWARFED = 1e-7, 1e-3, 100  # two relative distances, and a ratio of changes


class RootTest:
    def __init__(self, problem: Problem, tol: float, is_direct: bool) -> None:
        self._problem, self._tol, self._is_direct = problem, max(tol, 4 * EPSILON), is_direct
        self._reach = np.zeros(problem.start.x.size)  # the largest |x| so far

    def passing(self, point: Point) -> None:
        np.maximum(self._reach, np.abs(point.x), out=self._reach)

    def at_end_of(self, step: NewtonStep, here: Point, dx: Array) -> Point | None:
        """The root that `dx` leads to, if it is within the tolerance. `step` is from nearby."""
        vanishing = self._unsettled(step, here, dx)
        end = None if vanishing is None else self._problem.at(here.x + dx, here)
        if end is None or vanishing is None:
            return None
        shares = np.where(vanishing, _LEFT_OF_VANISHING, min(max(self._tol, LEFT), _MOST_LEFT))
        left = step.local.reach_of(shares * np.abs(end.x - here.x))
        earlier = step.local.point if step.size <= NEAR else None
        return end if self._shows_zero(end, step.local, left, earlier) else None

    def at_limit_of(self, step: NewtonStep) -> Point | None:
        """The multiple root at which steps would end that shrink only by a steady ratio."""
        here = step.local.point
        if not step.is_slow:
            return None
        if (vanishing := self._unsettled(step, here, step.dx)) is None:
            return None
        limit = np.where(vanishing, 0.0, here.x + step.dx / (1 - step.contraction))
        end = self._problem.at(limit, here)
        return end if end and self._shows_zero(end, step.local, 0.0) else None

    def at_rest(self, local: LocalModel, allows_noise: bool = True) -> Point | None:
        """The root at a point from which steps gain nothing more, if it is one."""
        here = local.point
        # Rounding may leave a trace of an unknown that should be zero, and a row of its own too.
        cleared = np.where(np.abs(here.x) <= EPSILON**0.5 * self._reach, 0.0, here.x)
        points = [here if here.consistent else self._problem.at(here.x, here)]
        if not np.array_equal(cleared, here.x):
            points.append(self._problem.at(cleared, here))
        root = next((p for p in points if p and self._shows_zero(p, local, 0.0)), None)
        if root or not allows_noise:
            return root
        return next(
            (p for p in points if p and self._shows_zero(p, local, local.noise_at(p))), None
        )

    def _unsettled(self, step: NewtonStep, here: Point, dx: Array) -> Array | None:
        """None if the step is too large, and else a mask of those that only vanish."""
        moving = np.abs(step.relative(dx)) > self._tol
        zero = 10 * EPSILON * (self._reach if self._is_direct else self._reach.max())
        return None if any_true(moving & ~(np.abs(dx) <= zero)) else moving

    def _shows_zero(
        self, point: Point, local: LocalModel, allowed: Array | float, earlier: Point | None = None
    ) -> bool:
        """`earlier` is an iterate from close by, which may save a probe."""
        residuals = np.abs(point.F)
        if not self._is_direct:  # multigrid leaves errors of the size of the largest unknown's
            errors = np.full(local.columns, LEFT * EPSILON * largest(point.x))
            allowed = allowed + local.reach_of(errors)
        unproven = residuals > allowed + TINY
        if not any_true(unproven):
            return True
        if any_true(unproven & ~(residuals <= allowed + local.floor_at(point))):
            return False
        # Rounding would also explain any residual at a pole, or at a huge x.
        if earlier is not None and earlier.consistent:
            unproven &= np.abs(earlier.F - point.F) < _DWARFED * residuals
            if not any_true(unproven):
                return True
        random = np.random.default_rng(0)
        for _ in range(2):
            signs = random.random(point.x.size) - 0.5
            offset = (2 * signs + np.copysign(1.0, signs)) * _PROBE * point.x
            for move in (offset, -offset):
                if nearby := self._problem.beside(point, move):
                    unproven &= np.abs(nearby.F - point.F) < _DWARFED * residuals
                if not any_true(unproven):
                    return True
        return False
