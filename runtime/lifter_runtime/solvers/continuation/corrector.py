"""Newton's method within a hyperplane, which takes a guess to the branch (Keller, 1977)."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.continuation.equations import (
    BorderedJacobian,
    NoSlope,
    ProblemFamily,
    StepFailed,
    refusing_the_step,
)
from lifter_runtime.solvers.continuation.metric import Metric
from lifter_runtime.solvers.points import EPSILON, Point

_MOST_STEPS = 15
_CONTRACTING = 0.5  # the ratio of steps up to which they head for the nearest root
_STALE = 0.1  # the ratio past which new factors repay
_NOISY = 1e-4  # steps that stop shrinking below this size may be following rounding errors
_OF_PACE = 1e-3  # of what the parameter moves by over a unit of length
# How far from a singular Jacobian others are tried. On a fine grid, rounding hides a short move.
_NUDGES = 1e-10, 1e-8, 1e-6
_SCATTER = 3  # the ratio by which rounding errors differ from one point to the next


@dataclass(eq=False)
class Station:
    """A point of the branch."""

    y: Array
    tangent: Array  # of any length, but pointing onwards
    derivative: BorderedJacobian
    noise: float = 0.0  # the size of Newton's last step, which bounds what rounding does to y
    eigenvalues: Array | None = None


class Corrector:
    def __init__(self, family: ProblemFamily, metric: Metric, tol: float) -> None:
        self.family, self.metric, self.tol = family, metric, tol
        self._noise = 0.0  # that of the last point

    def __call__(self, y: Array, normal: Array, heading: Array) -> Station:
        """The root in the hyperplane through y, or `StepFailed`. `heading` is about its tangent."""
        with refusing_the_step():
            y, derivative, self._noise = self._root(y, normal, heading)
        velocity = derivative.velocity / self.metric.size(derivative.velocity)
        is_onwards = self.metric.normal(heading).dot(velocity) > 0
        return Station(y, velocity if is_onwards else -velocity, derivative, self._noise)

    def derivative(self, y: Array, point: Point, heading: Array) -> BorderedJacobian:
        """At y or, where that is singular or not finite, from just before it."""
        at, tilt = y, self._tilt(heading) if point.system.has_operators else None
        for nudge in _NUDGES:
            with suppress(np.linalg.LinAlgError, NoSlope):
                return self.family.derivative(at, point, tilt).factored()
            at = y - heading * (nudge / self.metric.length(heading))
            point = self.family.evaluate(at)
        return self.family.derivative(at, point, tilt).factored()

    def allow_for_rounding(self, near: Station, y: Array) -> None:
        """Tell the metric how far the rounding inside F moves a root near y. It is slow."""
        with suppress(StepFailed), refusing_the_step():
            local, point = near.derivative.local, self.family.evaluate(y)
            errors = local.noise_at(point)
            # Only rows that hold at y count, and only rounding that doesn't come from x itself.
            errors[~(np.abs(point.F) <= errors) | (errors <= 100 * local.floor_at(point))] = 0.0
            errors *= np.random.default_rng(0).normal(size=errors.size)
            normal = self.metric.normal(near.tangent)
            self.metric.ignore(near.derivative.solve(errors, normal))

    def _tilt(self, heading: Array) -> Array:
        """Along this heading, tilt·x changes as p does, but by about one unit of p at a fold."""
        metric = self.metric
        gain = np.copysign(metric.units[-1] * metric.length(heading), heading[-1])
        return gain * metric.normal(heading)[:-1]

    def _root(
        self, y: Array, normal: Array, heading: Array
    ) -> tuple[Array, BorderedJacobian, float]:
        """Factors are kept while they serve, but the last step has its own."""
        point, last, is_fresh = self.family.evaluate(y), np.inf, True
        for _ in range(_MOST_STEPS):
            if is_fresh:
                derivative = self.derivative(y, point, heading)
                if not point.norm:
                    return y, derivative, 0.0
            step = derivative.solve(-point.F, normal)
            size = self.metric.size(step)
            ratio = size / last
            has_stalled = not ratio < _CONTRACTING
            if has_stalled and not size <= _NOISY:
                break
            y = y + step
            point = self.family.evaluate(y)
            may_be_last = is_fresh and (has_stalled or self._is_small(step, size, y, derivative))
            if may_be_last and derivative.shows_zero(point, y, step if size <= self.tol else None):
                return y, derivative, size
            is_fresh = ratio > _STALE or size * (ratio or 1.0) <= self.tol
            last = size or np.inf
        raise StepFailed("No root is found beyond it: F may jump there, or be too noisy.")

    def _is_small(self, step: Array, size: float, y: Array, derivative: BorderedJacobian) -> bool:
        """Where the parameter nearly stops, the sign of its slope needs more of its digits."""
        if size > self.tol:
            return self.tol < self._noise and size <= min(_SCATTER * self._noise, _NOISY)
        pace = abs(derivative.velocity[-1]) / self.metric.size(derivative.velocity)
        return abs(step[-1]) <= _OF_PACE * pace + 4 * EPSILON * abs(y[-1])
