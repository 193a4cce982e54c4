"""The replaceable linear solver of the Newton loop."""

from typing import Protocol

import numpy as np
from scipy.optimize import OptimizeResult

from lifter_runtime.linalg.damped import DampedLeastSquares
from lifter_runtime.linalg.direct.lapack import reciprocal_sizes
from lifter_runtime.linalg.factoring import Factorization
from lifter_runtime.solvers.points import LocalModel, Point

type Weights = tuple[np.ndarray, np.ndarray]  # see `LocalModel.weights`


class LinearSolver(Protocol):
    """One is made for each call of `solve`, in each process that takes part."""

    prints: bool  # whether this process is the one that writes progress
    # Whether it has factors, which solve again cheaply, and resolve the smallest entry too.
    is_direct: bool

    def begin(self, start: Point) -> None:
        """Called once, before any other method."""

    def factor(self, local: LocalModel, weights: Weights | None) -> Factorization:
        """Prepare to solve with `local.matrix`, or raise `numpy.linalg.LinAlgError`."""

    def damped(self, local: LocalModel) -> DampedLeastSquares:
        """What solves for Levenberg-Marquardt steps with `local.matrix`."""

    def anywhere(self, happened: bool) -> bool:
        """Whether it happened in any process."""

    def finish(self, result: OptimizeResult) -> OptimizeResult:
        """The result that every process returns."""


class DirectSolver:
    prints = is_direct = True

    def begin(self, start: Point) -> None:
        pass

    def factor(self, local: LocalModel, weights: Weights | None) -> Factorization:
        return local.jacobian.factor() if weights is None else _Equilibrated(local, *weights)

    def damped(self, local: LocalModel) -> DampedLeastSquares:
        return local.jacobian.pattern.damped

    def anywhere(self, happened: bool) -> bool:
        return happened

    def finish(self, result: OptimizeResult) -> OptimizeResult:
        return result


class _Equilibrated:
    """Factors of the matrix without its units, which would mislead the choice of pivots."""

    def __init__(self, local: LocalModel, rows: np.ndarray, columns: np.ndarray) -> None:
        self._rows, self._columns = 1 / reciprocal_sizes(rows), reciprocal_sizes(columns)
        self._factors = local.jacobian.scaled(self._rows, self._columns).factor()

    def solve(self, b: np.ndarray, *, refine: bool = True) -> np.ndarray:
        return (self._columns * self._factors.solve((self._rows * b.T).T, refine=refine).T).T
