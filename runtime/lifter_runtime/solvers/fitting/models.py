"""The Gauss-Newton models of one fit, which share their linear methods."""

import numpy as np

from lifter_runtime.linalg.squares.choice import SquaresMethods
from lifter_runtime.solvers.fitting.losses import Loss
from lifter_runtime.solvers.marquardt import Squares
from lifter_runtime.solvers.points import Point
from lifter_runtime.solvers.problem import Problem

_BESIDE = 1e-7  # a change of x that leaves J good enough for the covariance and for rounding bounds


class CostModels:
    def __init__(self, problem: Problem, loss: Loss) -> None:
        self.problem, self.loss, self.methods = problem, loss, SquaresMethods()
        self._last: Squares | None = None

    def at(self, point: Point) -> Squares:
        """It overwrites the Jacobian of the last model."""
        self._last = None  # which frees its arrays first
        self._last = self.loss.squares(self.problem.linearize(point), self.methods)
        return self._last

    def near(self, point: Point) -> Squares:
        """The last model, if that is from close enough."""
        if (last := self._last) is None or last.local.point.system is not point.system:
            return self.at(point)
        is_close = np.abs(last.local.point.x - point.x) <= _BESIDE * np.abs(point.x)
        return last if is_close.all() else self.at(point)
