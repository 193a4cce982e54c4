"""The eigenvalues with the largest real parts, of one Jacobian or of each along a branch."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, eigs

from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.operator_matrix import OperatorMatrix

type Jacobian = LiftedMatrix | OperatorMatrix

_DENSE = 200  # up to this order, LAPACK finds all eigenvalues as soon as ARPACK finds a few


class EigenvaluesNotFound(np.linalg.LinAlgError):
    """The rightmost eigenvalues can't be told from the others."""


class Eigenpairs:
    """Complex `values` by falling real part, each pair's upper one first."""

    def __init__(self, values: np.ndarray, find_vector: Callable[[complex], np.ndarray]) -> None:
        self.values, self._find_vector = values, find_vector

    @cached_property
    def vectors(self) -> np.ndarray:
        """A unit column for each value. Each costs a factorisation, on first use."""
        return np.column_stack([self._find_vector(value) for value in self.values])


def rightmost(matrix: Jacobian, k: int, mass: csr_array | None = None) -> Eigenpairs:
    """Fewer than k if a singular mass leaves fewer that are finite."""
    return SpectrumTracker(mass).rightmost(matrix, k)


class SpectrumTracker:
    """For Jacobians that change gradually: what is found for one starts the search of the next.

    `mass` is from `checked_mass`. Each method may raise `EigenvaluesNotFound`.
    """

    def __init__(self, mass: csr_array | None = None) -> None:
        self._mass = mass

    def rightmost(self, matrix: Jacobian, k: int) -> Eigenpairs:
        values = self._near(matrix, 1e-3, k + 6)[0]
        values = values[np.lexsort((-values.imag, -values.real))][:k]
        return Eigenpairs(values, lambda value: self.nearest(matrix, value)[1])

    def unstable(self, matrix: Jacobian, extra: int = 2) -> Eigenpairs:
        """All with a positive real part, and at least the next `extra`, if there are so many."""
        k = extra + 2
        while True:
            found = self.rightmost(matrix, k)
            if found.values.size < k or np.count_nonzero(found.values.real <= 0) >= extra:
                return found
            k *= 2

    def nearest(self, matrix: Jacobian, guess: complex) -> tuple[complex, np.ndarray]:
        """The eigenvalue nearest to `guess`, and its unit vector."""
        values, vectors = self._near(matrix, guess + 1e-7 * (abs(guess) or 1), 1)
        best = np.abs(values - guess).argmin()
        return complex(values[best]), vectors[:, best]

    def _near(self, matrix: Jacobian, shift: complex, k: int) -> tuple[np.ndarray, np.ndarray]:
        size, mass = matrix.shape[0], self._mass
        if size <= max(_DENSE, 2 * k):
            from scipy.linalg import eig

            values, vectors = eig(
                matrix.times(np.eye(size)), None if mass is None else mass.toarray()
            )
            return values[np.isfinite(values)], vectors[:, np.isfinite(values)]
        shift = shift if shift.imag else shift.real
        solve = matrix.shifted(-shift, 1.0, mass).solve
        inverse = LinearOperator(
            matrix.shape, lambda v: solve(v if mass is None else mass @ v), dtype=type(shift)
        )
        values, vectors = eigs(inverse, k, tol=1e-10, rng=0)
        return shift + 1 / values, vectors
