"""Chooses the cheapest way to solve least squares with a Jacobian, from its shape."""

import numpy as np

from lifter_runtime.linalg.lifted import LiftedMatrix, LiftedPattern
from lifter_runtime.linalg.squares.applied import OperatorSquares
from lifter_runtime.linalg.squares.dense import DenseSolver
from lifter_runtime.linalg.squares.refined import Kept, RefinedSolver
from lifter_runtime.linalg.squares.solver import AugmentedSolver, SolveLog, SquaresSolver

_FEW_COLUMNS = 32  # each costs a product with J, and so many cost less than a sparse factorisation
_SMALL_PRODUCT = 4e6  # multiplications for JᵀJ that take less time than setting up sparse ones
_FEW_ENTRIES = 2000  # the augmented system is then factored sooner than JᵀJ is formed
_DENSE_SHARE = 0.15  # of J's entries, past which BLAS beats a sparse product


class SquaresMethods:
    """Gives a solver for each Jacobian of one fit. `log` says what they have done."""

    def __init__(self) -> None:
        self.log: SolveLog = []
        self._pattern: LiftedPattern | None = None
        self._kept = Kept()

    def __call__(self, jacobian: LiftedMatrix) -> SquaresSolver:
        if not isinstance(jacobian, LiftedMatrix):  # it has operators
            return OperatorSquares(jacobian, self.log)
        if _is_dense(jacobian) and (J := _dense(jacobian)) is not None:
            return DenseSolver(J, self.log)
        if jacobian.data.size < _FEW_ENTRIES:
            return AugmentedSolver(jacobian, self.log)
        if jacobian.pattern is not self._pattern:
            self._pattern, self._kept = jacobian.pattern, Kept()
        return RefinedSolver(jacobian, self.log, self._kept)


def _is_dense(jacobian: LiftedMatrix) -> bool:
    (rows, columns), whole = jacobian.shape, jacobian.pattern.whole
    height = whole.shape[0]
    return (
        columns <= _FEW_COLUMNS
        or height * columns * columns <= _SMALL_PRODUCT
        or whole.indptr[rows] >= _DENSE_SHARE * height * columns
    )


def _dense(jacobian: LiftedMatrix) -> np.ndarray | None:
    """J as an array, unless that overflows."""
    rows, columns = jacobian.shape
    if not jacobian.pattern.num_lifted:
        is_full = jacobian.data.size == rows * columns
        return jacobian.data.reshape(rows, columns) if is_full else jacobian.whole.toarray()
    if columns <= _FEW_COLUMNS:
        J = jacobian.times(np.eye(columns))
    else:
        left, B = jacobian.whole[:, :columns].toarray(), jacobian.whole[:rows, columns:]
        J = left[:rows] - B @ jacobian.solve_lifts(left[rows:])
    return J if np.isfinite(J).all() else None
