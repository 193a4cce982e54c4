"""A Newton step, measured without units."""

from typing import NamedTuple

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.vectors import highest
from lifter_runtime.solvers.inexact import InexactFactors
from lifter_runtime.solvers.linear import LinearSolver, Weights
from lifter_runtime.solvers.points import LocalModel, Point, largest, norm

_SHRINKING = 0.9  # the ratio of steps at a root of multiplicity ten
_MULTIPLE = 0.4  # the ratio of steps is 1/2 at a double root, and more at any higher one
_UNEVEN = 1e8  # the range of weights past which a matrix is equilibrated


class Trail(NamedTuple):
    """What the next step needs of one, without its factors."""

    dx: Array
    weights: Weights


class NewtonStep:
    """The step from `local.point`. Making one may raise `numpy.linalg.LinAlgError`."""

    def __init__(self, local: LocalModel, linear: LinearSolver, last: Trail | None) -> None:
        self.local, here = local, local.point
        fits = last is not None and last.weights[1].size == here.z.size
        weights = last.weights if last and fits else local.weights(np.abs(here.z))
        self.factors = linear.factor(local, weights if _are_uneven(weights, local) else None)
        self._inexact = self.factors if isinstance(self.factors, InexactFactors) else None
        self.dz = self._inexact.step(-here.G) if self._inexact else self.factors.solve(-here.G)
        self._solved_by = linear.log[-1] if linear.log else None
        self.dx = self.dz[: local.columns]
        ends = np.abs(here.z + self.dz)
        self.rows, self.columns = local.weights(np.maximum(ends, np.abs(here.z), out=ends))
        relative = self.relative(self.dx)
        self.size = largest(relative)
        before = norm(self.relative(last.dx)) if last else np.inf
        self.contraction = norm(relative) / before if before else np.inf
        self.is_shrinking = self.contraction < _SHRINKING
        self.is_slow = _MULTIPLE < self.contraction < 1

    @property
    def is_iterated(self) -> bool:
        return self._inexact is not None and not self._inexact.is_exact

    def described(self, share: float = 1.0) -> str:
        """For the line that `verbose` prints when this share of the step is taken."""
        kind = "Newton" if share == 1 else f"Newton, damped to {share:.3g}"
        if self._solved_by is None:
            return kind
        method, count = self._solved_by
        return (
            f"{kind} ({method}, {count} iteration{'s' * (count > 1)})"
            if count
            else f"{kind} ({method})"
        )

    def relative(self, step: Array) -> Array:
        """A step in x or in z, as a share of each unknown's size."""
        return step * self.columns[: step.size]

    def from_another(self, point: Point) -> Array:
        """The step in z from another point, by the same Jacobian."""
        G = point.G
        if point.system is not self.local.point.system:
            G = np.pad(point.F, (0, self.dz.size - point.F.size))
        if self._inexact and self.is_iterated:
            return self._inexact.step(-G)
        return self.factors.solve(-G, refine=False)


def _are_uneven(weights: Weights, local: LocalModel) -> bool:
    for side in weights:
        part = side[: local.columns]
        least = part.item(part.argmin()) or part.min(initial=np.inf, where=part > 0)
        if highest(part) > _UNEVEN * least:
            return True
    return False
