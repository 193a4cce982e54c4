"""Levenberg-Marquardt steps for where Newton's is missing or doesn't help."""

from functools import partial

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.squares.choice import SquaresMethods
from lifter_runtime.linalg.squares.solver import AugmentedSolver
from lifter_runtime.solvers.linear import LinearSolver
from lifter_runtime.solvers.marquardt import Marquardt, Squares
from lifter_runtime.solvers.operators import OperatorModel
from lifter_runtime.solvers.points import EPSILON, LocalModel, Point, reciprocal
from lifter_runtime.solvers.problem import Problem


class Fallback:
    """Rows are weighted by their sizes. A run of steps keeps one set, so its cost only falls."""

    def __init__(self, problem: Problem, linear: LinearSolver) -> None:
        self._marquardt, self._start = Marquardt(problem, EPSILON), problem.start
        self._linear = linear
        self._weights: Array | None = None

    def forget_weights(self) -> None:
        self._weights = None

    def step(self, local: LocalModel) -> Point | None:
        if self._weights is None:
            self._weights = self._row_weights(local)
        if isinstance(local, OperatorModel):
            return self._marquardt.step(Squares(local, SquaresMethods(), self._weights))
        augmented = partial(AugmentedSolver, log=[], system=self._linear.damped(local))
        return self._marquardt.step(Squares(local, augmented, self._weights))

    def _row_weights(self, local: LocalModel) -> Array:
        sizes = np.abs(local.point.z)
        sizes[: local.columns] = np.maximum(sizes[: local.columns], np.abs(self._start.x))
        sizes = reciprocal(local.weights(sizes)[1])
        # An unknown at zero, far from any row that isn't, has nothing to go by but the others.
        sizes[sizes == 0] = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
        return local.weights(sizes)[0][: local.rows]
