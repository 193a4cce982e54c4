"""Decides whether a point is a root.

No fixed bound on F will do: its rounding error grows like 1/h², and its rows may have any scale.
Nor will a small step, which an infinite slope gives anywhere. So the step must be small, and each
row of F must agree that it is zero.
"""

from enum import IntEnum

import numpy as np

from lifter_runtime.solvers.points import EPSILON, LocalModel, Point, Problem, largest

_FALLEN = 1e-8  # F has fallen this far from its start: it is not merely at a huge x or a pole
_NOISY_STEP = 1e-6  # the largest step that noise inside f may explain
_ROUNDED_STEP = 1e-3  # the largest that an ill-conditioned Jacobian may make of rounding
_PROBE = 1e-7


class Stage(IntEnum):
    """How the iteration is going. The less that more steps can gain, the more evidence counts."""

    CONVERGING = 0
    STAGNANT = 1  # the steps have stopped shrinking
    STALLED = 2  # no step reduces F


class RootTest:
    def __init__(self, problem: Problem, tol: float) -> None:
        self._problem, self._tol = problem, tol
        self._start_size, self._start_residual = largest(problem.start.x), largest(problem.start.F)

    def step_size(self, x: np.ndarray, step: np.ndarray) -> float:
        """The largest change relative to its unknown's scale.

        That is |x[i]|, but for an unknown near zero, the size of the others up to one.
        """
        scales = np.abs(x)
        size = scales.max(initial=0.0)
        np.maximum(
            scales, max(min(1.0, size), self._zero(size) / max(self._tol, EPSILON)), out=scales
        )
        return largest(np.divide(step[: x.size], scales, out=scales))

    def contraction(self, x: np.ndarray, step: np.ndarray, previous: np.ndarray) -> float:
        """The ratio of two steps, with each unknown on its own scale however small."""
        scales = np.abs(x)
        scales += self._zero(scales.max())
        before = largest(previous[: x.size] / scales)
        return largest(step[: x.size] / scales) / before if before else np.inf

    def _zero(self, size: float) -> float:
        """What can't be told from zero, beside x and x0."""
        return max(10 * EPSILON * min(1.0, max(size, self._start_size)), 1e-300)

    def accepts(
        self, point: Point, local: LocalModel, step: np.ndarray | None, stage: Stage
    ) -> bool:
        """Whether `point` is a root. `step` leads to it or from it, and `local` is from nearby.

        While converging, the caller has found the step's size to be within the tolerance.
        """
        residuals = np.abs(point.F)
        worst = residuals.max(initial=0.0)
        fallen = worst <= _FALLEN * self._start_residual
        rounded = residuals <= local.floor
        if rounded.all() and fallen and worst <= _FALLEN:
            return True
        x = np.abs(point.x)
        change = np.full_like(x, np.inf) if step is None else np.abs(step[: x.size])
        if stage is Stage.CONVERGING:
            vanishing = (change <= self._zero(x.max())) & (change >= 0.01 * x)
            settled = bool(((change <= self._tol * x) | vanishing).all())
        else:
            settled = bool((change <= max(self._tol, _NOISY_STEP) * np.maximum(x, 1.0)).all())
            began_here = point is self._problem.start and worst <= _FALLEN
            if not (change.max() <= _ROUNDED_STEP * max(x.max(), 1.0) or fallen or began_here):
                return False
        unproven = residuals > 0
        if stage is Stage.STALLED or (settled and stage is Stage.CONVERGING):
            # At a multiple root the floor sinks with the Jacobian, so F never reaches it.
            unproven &= residuals > 10 * EPSILON * min(1.0, self._start_residual)
        if not settled and (unproven & ~rounded).any():
            return False
        return self._probe(point, local, unproven, rounded, 16 * change if settled else 0 * x)

    def _probe(
        self,
        point: Point,
        local: LocalModel,
        unproven: np.ndarray,
        rounded: np.ndarray,
        least: np.ndarray,
    ) -> bool:
        """Whether each unproven row is dwarfed by its own change over a short distance.

        That fails at a pole, and at an x so large that rounding explains any residual. A row above
        the floor, as when f adds and subtracts a constant, must also pass through zero, as its
        slope predicts.
        """
        random, x = np.random.default_rng(0), np.abs(point.x)
        for scales in (np.maximum(x, 1.0), x):
            if not unproven.any():
                return True
            signs = random.random(x.size) - 0.5
            offset = (2 * signs + np.copysign(1.0, signs)) * np.maximum(_PROBE * scales, least)
            for move in (offset, -offset):
                nearby = self._problem.at(point.x + move, point, refreeze=False)
                if nearby is None:
                    continue
                response, trusted = nearby.F - point.F, rounded
                if (unproven & ~rounded).any():
                    ratio = response / local.jacobian.times(move)
                    crosses = np.sign(nearby.F) != np.sign(point.F)
                    trusted = rounded | ((ratio > 0.5) & (ratio < 2.0) & crosses)
                unproven = unproven & ~(trusted & (np.abs(response) >= 4 * np.abs(point.F)))
                if not unproven.any():
                    return True
        return False
