"""The sparse normal equations of a lifted matrix, with a border for what would make them dense."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import block_array, csr_array, eye_array

from lifter_runtime.linalg.factoring import Factorizer
from lifter_runtime.linalg.patterns import (
    compact_indices,
    entry_rows,
    numbered,
    ones_like,
    transposed,
    with_data,
)

# A row puts its length squared into JᵀJ. That is harmless up to this length,
_SHORT_ROW = 32
# or if other long rows fill the same places, so that it has at most this many columns to itself.
_OWN_COLUMNS = 4
# Added to the two zero blocks of the diagonal, so that the factors need no pivoting.
_REGULARISATION = 1e-11
_NOT_ZERO = 1e-40  # keeps an entry in the pattern, which SciPy's arithmetic would drop


class NormalEquations:
    """Multiplies by (JᵀJ + μ / units²)⁻¹, for matrices [[A, B], [C, D]] of one pattern.

    Split the rows of [A, B] into the short ones S and the wide ones W, and call [C, D] L. Then

        [ SᵀS + μE  Wᵀ  Lᵀ ] [p]   [g]      p: the step, in the lifted unknowns too
        [    W      -I  0  ] [r] = [0]      E: the identity on x, and zero on the lifted unknowns
        [    L       0  0  ] [v]   [0]

    This squares J's condition number, so its answers need refining against J.
    """

    def __init__(
        self,
        pattern: csr_array,
        rows: int,
        columns: int,
        analyse: Callable[[csr_array], Factorizer],
    ) -> None:
        height, width = pattern.shape
        self._rows, self._columns = rows, columns
        in_border = _wide_rows(pattern, rows)
        in_border[rows:] = True
        positions, count = numbered(pattern), np.count_nonzero(in_border)
        self._short = positions[~in_border] if count else positions
        self._short_transposed = transposed(self._short)
        product = ones_like(self._short_transposed, bool) @ ones_like(self._short, bool)
        whole = transposed(product)  # which sorts it
        self._size, self._border = width + count, positions[in_border]
        if count or not whole.diagonal().all():
            border = ones_like(self._border, bool)
            whole = block_array([[whole, border.T], [border, None]], format="csr")
            whole = compact_indices(whole + eye_array(self._size, dtype=bool, format="csr"))
            whole.sort_indices()
        self._whole, i, j = whole, entry_rows(whole), whole.indices
        diagonal = np.flatnonzero(i == j)
        self._damped, self._wide = diagonal[:columns], diagonal[width:][: count - (height - rows)]
        self._lifted, self._multipliers = (
            diagonal[columns:width],
            diagonal[self._size - (height - rows) :],
        )
        self._lower = np.flatnonzero((i >= width) & (j < width))
        self._upper = np.flatnonzero((i < width) & (j >= width))
        self._border_transposed = transposed(self._border)
        self._solver = analyse(whole)

    def factor(
        self, matrix: csr_array, units: np.ndarray, row_units: np.ndarray, mu: float
    ) -> Callable[[np.ndarray], np.ndarray]:
        """The arguments are those of `DampedLeastSquares.factor`."""
        values = matrix.data * units[matrix.indices]
        lifted = matrix.indptr[self._rows :]
        values[lifted[0] :] /= np.repeat(row_units, np.diff(lifted))
        data = np.zeros(self._whole.nnz)
        data[self._damped], data[self._wide] = mu, -1.0
        data[self._lifted], data[self._multipliers] = _REGULARISATION, -_REGULARISATION
        data[self._lower] = values[self._border.data]
        data[self._upper] = values[self._border_transposed.data]
        left, right = (with_data(m, values[m.data]) for m in (self._short_transposed, self._short))
        product = transposed(left @ right)
        product.resize(self._whole.shape)
        data = (product + with_data(self._whole, data + _NOT_ZERO)).data
        factors, units = self._solver.factor(data), units[: self._columns]

        def inverse(g: np.ndarray) -> np.ndarray:
            right = np.zeros(self._size)
            right[: units.size] = units * g
            return units * factors.solve(right, refine=False)[: units.size]

        return inverse


def _wide_rows(pattern: csr_array, rows: int) -> np.ndarray:
    """A mask of those among the first rows that are cheaper in the border than in JᵀJ."""
    long = np.diff(pattern.indptr) > _SHORT_ROW
    long[rows:] = False
    if not long.any():
        return long
    ones = ones_like(pattern)
    return long & (ones @ (1 / np.maximum(long @ ones, 1)) > _OWN_COLUMNS)
