"""Finds the few long rows and columns of a square pattern, which would ruin its factorisation."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.patterns import column_counts, ones_like

ALWAYS_SHORT = 24
_GROWTH_ROUNDS = 3


@dataclass(frozen=True)
class Border:
    """Masks of equally many rows and columns. What remains of the matrix is its core."""

    rows: np.ndarray
    columns: np.ndarray

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.rows))


def find_border(pattern: csr_array) -> Border:
    """The long rows and columns, wherever they are. A recurrence is short and stays in the core."""
    rows, columns = _long(np.diff(pattern.indptr)), _long(column_counts(pattern))
    if not (rows.any() or columns.any()):
        return Border(rows, columns)
    ones = ones_like(pattern, bool)
    if rows.sum() == columns.sum() and not np.array_equal(rows, columns):
        core = take(ones, ~rows, ~columns)
        if core.diagonal().all():
            return Border(rows, columns)
    both = rows | columns
    for _ in range(_GROWTH_ROUNDS):
        # A row or column that touches only the border would be empty in the core.
        stranded = ~both & ~((ones @ ~both) & (ones.T @ ~both))
        if not 0 < stranded.sum() <= both.sum():
            break
        both = both | stranded
    return Border(both, both)


def _long(counts: np.ndarray) -> np.ndarray:
    typical = counts.mean()
    return counts > max(ALWAYS_SHORT, min(6 * typical, counts.size / 4), counts.size**0.5 / 4)


def selector(mask: np.ndarray) -> np.ndarray | slice:
    """An index for the true places of `mask`: a slice, which is faster, if they are adjacent."""
    places = np.flatnonzero(mask)
    if places.size and places[-1] - places[0] + 1 == places.size:
        return slice(int(places[0]), int(places[-1]) + 1)
    return places


def take(matrix: csr_array, rows: np.ndarray, columns: np.ndarray) -> csr_array:
    """The block of the rows and columns where these masks are true."""
    by_row, by_column = selector(rows), selector(columns)
    if isinstance(by_row, slice) and isinstance(by_column, slice):
        return matrix[by_row, by_column]
    return matrix[by_row][:, by_column]
