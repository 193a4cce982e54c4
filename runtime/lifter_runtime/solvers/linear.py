"""The replaceable linear solver of the Newton loop."""

from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy.optimize import OptimizeResult

from lifter_runtime.linalg.automatic import MatrixSequence
from lifter_runtime.linalg.damped import DampedLeastSquares
from lifter_runtime.linalg.direct.lapack import reciprocal_sizes
from lifter_runtime.linalg.factoring import Factorization, TwoWayFactorization
from lifter_runtime.linalg.iterative.factors import DIRECT, Log
from lifter_runtime.linalg.iterative.krylov import Map
from lifter_runtime.solvers.inexact import Forcing, InexactFactors
from lifter_runtime.solvers.points import LocalModel, Point
from lifter_runtime.solvers.preconditioner import checked_preconditioner, with_lifts

type Weights = tuple[np.ndarray, np.ndarray]  # see `LocalModel.weights`


class LinearSolver(Protocol):
    """One is made for each call of `solve`, in each process that takes part."""

    prints: bool  # whether this process is the one that writes progress
    # Whether it does as factors do: solves again cheaply, and resolves the smallest entry too.
    is_direct: bool
    log: Log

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

    def __init__(self) -> None:
        self.log: Log = []

    def begin(self, start: Point) -> None:
        pass

    def factor(self, local: LocalModel, weights: Weights | None) -> Factorization:
        factors = _factored(local, weights)
        self.log.append(DIRECT)
        return factors

    def damped(self, local: LocalModel) -> DampedLeastSquares:
        return local.jacobian.pattern.damped

    def anywhere(self, happened: bool) -> bool:
        return happened

    def finish(self, result: OptimizeResult) -> OptimizeResult:
        return result


class IterativeSolver(DirectSolver):
    """With `may_factor`, it iterates only while that is quicker than factoring."""

    def __init__(self, may_factor: bool, preconditioner: Any = None) -> None:
        super().__init__()
        self._may_factor, self._given = may_factor, preconditioner
        self._preconditioner: Map | None = None
        self._sequence: MatrixSequence | None = None
        self._forcing = Forcing()

    def begin(self, start: Point) -> None:
        self._preconditioner = checked_preconditioner(self._given, start)

    def factor(self, local: LocalModel, weights: Weights | None) -> Factorization:
        jacobian, given = local.jacobian, self._preconditioner
        solver = jacobian.pattern.solver
        if self._may_factor and not (given or solver.may_iterate):
            return super().factor(local, weights)
        if self._sequence is None or self._sequence.solver is not solver:
            self._sequence = MatrixSequence(solver, self.log)
        factor = partial(_factored, local, weights) if self._may_factor else None
        factors = self._sequence.factor(
            jacobian.data, factor, given and with_lifts(given, jacobian)
        )
        return InexactFactors(local, factors, self._forcing)


def _factored(local: LocalModel, weights: Weights | None) -> TwoWayFactorization:
    jacobian = local.jacobian
    if weights is None or jacobian.pattern.solver.direct.gains_by_symmetry(jacobian.data):
        return jacobian.factor()
    return _Equilibrated(local, *weights)


class _Equilibrated:
    """Factors of the matrix without its units, which would mislead the choice of pivots."""

    def __init__(self, local: LocalModel, rows: np.ndarray, columns: np.ndarray) -> None:
        self._rows, self._columns = 1 / reciprocal_sizes(rows), reciprocal_sizes(columns)
        self._factors = local.jacobian.scaled(self._rows, self._columns).factor()

    def solve(self, b: np.ndarray, transposed: bool = False, refine: bool = True) -> np.ndarray:
        first, last = (self._columns, self._rows) if transposed else (self._rows, self._columns)
        return (last * self._factors.solve((first * b.T).T, transposed, refine).T).T
