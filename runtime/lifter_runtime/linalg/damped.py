"""Damped least squares with J = A - B D⁻¹ C, as one sparse system in the parts of J."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.factoring import Factorizer
from lifter_runtime.linalg.patterns import compact_indices, entry_rows


class DampedLeastSquares:
    """Minimises |F + J p|² + μ |p / units|² for matrices [[A, B], [C, D]] of one pattern.

    With α = √μ and the columns of A and C multiplied by `units`, the optimum satisfies

        [ -αI  0   A   B ] [r]   [-F]      r = (F + J p) / α
        [  Bᵀ  Dᵀ  0   0 ] [v] = [ 0]      v: the multipliers of the last row
        [  Aᵀ  Cᵀ  αI  0 ] [p]   [ 0]
        [  0   0   C   D ] [q]   [ 0]      q: the step in the lifted unknowns

    This is the *augmented system* of least squares (Björck, 1967). It has a full diagonal if D
    has, and unlike JᵀJ it is sparse and doesn't square J's condition number.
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

    def factor(
        self, matrix: csr_array, units: np.ndarray, row_units: np.ndarray, mu: float
    ) -> tuple[Callable[[np.ndarray], np.ndarray], Callable[[np.ndarray], np.ndarray]]:
        """Two functions: p given F, and (JᵀJ + μ / units²)⁻¹ g given g.

        `units` has a size for each unknown, the lifted ones too. An entry of x with none is held.
        `row_units` are those of the lifted rows.
        This or they may raise `SingularMatrix` if μ is tiny.
        """
        rows, columns, step = self._rows, self._columns, self._step
        values = np.append(matrix.data * units[matrix.indices], [-(mu**0.5), mu**0.5])
        lifted = matrix.indptr[rows:]
        values[lifted[0] : -2] /= np.repeat(row_units, np.diff(lifted))
        factors = self._solver.factor(values[self._sources])

        def solve(place: slice, given: np.ndarray) -> np.ndarray:
            right = np.zeros(self._size)
            right[place] = given
            return factors.solve(right)[step] * units[:columns]

        return (
            lambda F: solve(slice(rows), -F),
            lambda g: solve(step, g * units[:columns] / mu**0.5),
        )
