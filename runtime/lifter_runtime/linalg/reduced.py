"""Products with J = A - B D⁻¹ C, straight from [[A, B], [C, D]]."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.patterns import (
    entry_rows,
    nonzeros,
    off_diagonal,
    ones_like,
    transposed,
)
from lifter_runtime.linalg.triangular import Substitution

_PROBES = 8


class ReducedJacobian:
    """J, never formed. A has shape (rows, columns), and D is unit triangular in some order."""

    def __init__(self, matrix: csr_array, rows: int, columns: int) -> None:
        self._matrix, self._rows, self._columns = matrix, rows, columns

    @cached_property
    def _links(self) -> csr_array:
        return -off_diagonal(self._matrix[self._rows :, self._columns :])

    def times(self, v: np.ndarray) -> np.ndarray:
        whole = np.zeros((self._matrix.shape[1], *v.shape[1:]))
        whole[: self._columns] = v
        driven = (self._matrix @ whole)[self._rows :]
        whole[self._columns :] = -Substitution(self._links).dense(self._links, driven)
        return (self._matrix @ whole)[: self._rows]

    def transposed_times(self, w: np.ndarray) -> np.ndarray:
        whole = np.zeros((self._matrix.shape[0], *w.shape[1:]))
        whole[: self._rows] = w
        driven, links = (self._matrix.T @ whole)[self._columns :], transposed(self._links)
        whole[self._rows :] = -Substitution(links).dense(links, driven)
        return (self._matrix.T @ whole)[: self._columns]

    def column_norms(self) -> np.ndarray:
        """Exact with few rows or no lifts. Otherwise estimated, typically to within a quarter."""
        if self._matrix.shape[0] == self._rows:
            columns, sizes = self._matrix.indices, np.abs(self._matrix.data)
            largest = np.full(self._columns, np.finfo(float).tiny)
            np.maximum.at(largest, columns, sizes)
            squares = np.bincount(columns, (sizes / largest[columns]) ** 2, self._columns)
            return largest * np.sqrt(squares)
        if self._rows <= 4 * _PROBES:
            probes = np.eye(self._rows)
        else:
            probes = np.random.default_rng(0).normal(0, _PROBES**-0.5, (self._rows, _PROBES))
        return np.hypot.reduce(self.transposed_times(probes), axis=1)

    def idle_entries(self) -> np.ndarray:
        """A mask of the entries that reach J only through a product with an exact zero."""
        rows, columns, matrix = self._rows, self._columns, self._matrix
        links = ones_like(nonzeros(self._links))
        moved = _reached(links, np.diff(nonzeros(matrix[rows:, :columns]).indptr))
        read = _reached(
            transposed(links), np.diff(transposed(nonzeros(matrix[:rows, columns:])).indptr)
        )
        row, column = entry_rows(matrix), matrix.indices
        active = (
            np.r_[np.ones(rows, bool), read][row] & np.r_[np.ones(columns, bool), moved][column]
        )
        return ~active & ((row < rows) | (row - rows != column - columns))


def _reached(links: csr_array, sources: np.ndarray) -> np.ndarray:
    paths = Substitution(links).sparse(links, csr_array(sources[:, None], dtype=float))
    return np.diff(paths.indptr) > 0
