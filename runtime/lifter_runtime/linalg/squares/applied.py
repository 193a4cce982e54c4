"""Damped least squares by products alone, for a Jacobian that has operators in it."""

from functools import cached_property

import numpy as np
from scipy.sparse import diags_array

from lifter_runtime.linalg.factoring import NotConverged, SingularMatrix
from lifter_runtime.linalg.iterative.inverse import Experience, OperatorInverse
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.operator_matrix import MatrixAction, OperatorMatrix
from lifter_runtime.linalg.squares.solver import Damped, SolveLog


class OperatorSquares:
    """Iteration on the normal equations. If it fails, more damping makes them easier."""

    def __init__(self, matrix: OperatorMatrix, log: SolveLog) -> None:
        self._matrix, self._log = matrix, log
        self.times, self.transposed_times = matrix.times, matrix.transposed_times

    def column_norms(self) -> np.ndarray:
        return self._norms

    @cached_property
    def _norms(self) -> np.ndarray:
        return self._matrix.column_norms()

    def damped(self, units: np.ndarray, mu: float, accuracy: float) -> Damped:
        is_free = units > 0
        damping = np.where(is_free, mu / np.where(is_free, units, 1.0) ** 2, 0.0)
        diagonal = self._norms**2 + damping
        diagonal[diagonal == 0] = 1.0
        damping[~is_free] = diagonal[~is_free]
        shape = units.size, units.size

        def normal(v: np.ndarray, transposed: bool) -> np.ndarray:
            return is_free * self.transposed_times(self.times(is_free * v)) + damping * v

        def jacobi() -> LiftedMatrix:
            return LiftedMatrix.of(diags_array(diagonal, format="csr"), shape)

        matrix = OperatorMatrix(
            MatrixAction(normal), shape, 0, jacobi, self._matrix.transforms, is_definite=True
        )
        solver = OperatorInverse(matrix, experience=(experience := Experience()))

        def inverse(g: np.ndarray) -> np.ndarray:
            try:
                return solver.solve(is_free * g, accuracy / 10) * is_free
            except NotConverged as error:
                raise SingularMatrix(str(error)) from None

        def step(F: np.ndarray) -> np.ndarray:
            before, found = experience.steps, -inverse(self.transposed_times(F))
            self._log.append(
                (f"normal equations by {experience.method}", experience.steps - before)
            )
            return found

        return Damped(step, inverse)
