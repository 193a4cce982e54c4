"""Damped least squares with J = A - B D⁻¹ C, as one sparse system in the parts of J."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.factoring import Factorizer
from lifter_runtime.linalg.patterns import compact_indices, entry_rows


class DampedLeastSquares:
    """Minimises |F + J p|² + μ |scales * p|² for matrices [[A, B], [C, D]] of one pattern.

    With α = √μ and the columns of A and C divided by `scales`, the optimum satisfies

        [ -αI  0   A   B ] [r]   [-F]      r = (F + J p) / α
        [  Bᵀ  Dᵀ  0   0 ] [v] = [ 0]      v: the multipliers of the last row
        [  Aᵀ  Cᵀ  αI  0 ] [p]   [ 0]
        [  0   0   C   D ] [q]   [ 0]      q: the step in the lifted unknowns

    This is the *augmented system* of least squares (Björck, 1967). It has a full diagonal, and
    unlike JᵀJ it is sparse and doesn't square J's condition number.
    """

    def __init__(
        self,
        pattern: csr_array,
        rows: int,
        columns: int,
        analyse: Callable[[csr_array], Factorizer],
    ) -> None:
        height, width = pattern.shape
        self._rows, self._columns, self._size = rows, columns, height + width
        self._step = slice(height, height + columns)
        i, j = entry_rows(pattern).astype(np.intp), pattern.indices.astype(np.intp)
        forward = np.where(i < rows, i, i - rows + height + columns)
        backward = np.where(j < columns, j + height, j - columns + rows)
        diagonal = np.r_[:rows, self._step]
        # The values are gathered from the matrix's data followed by -α and α.
        entries = np.arange(pattern.nnz)
        sources = np.r_[entries, entries, pattern.nnz + (diagonal >= rows)]
        places = np.r_[forward, backward, diagonal], np.r_[j + height, i, diagonal]
        whole = compact_indices(csr_array((sources, places), shape=(self._size,) * 2))
        self._sources, self._solver = whole.data, analyse(whole)

    def step(self, matrix: csr_array, F: np.ndarray, scales: np.ndarray, mu: float) -> np.ndarray:
        """The step in all the unknowns, (p, q). May raise `SingularMatrix` if μ is tiny."""
        divisors = np.ones(matrix.shape[1])
        divisors[: self._columns] = scales
        values = np.append(matrix.data / divisors[matrix.indices], [-(mu**0.5), mu**0.5])
        right = np.zeros(self._size)
        right[: self._rows] = -F
        return (
            self._solver.factor(values[self._sources]).solve(right)[self._step.start :] / divisors
        )
