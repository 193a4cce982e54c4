"""The matrix of a linear solve, read from the ways in which libraries take one."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.memory import require_memory
from lifter_runtime.linalg.patterns import entry_rows, numbered
from lifter_runtime.rules.numpy.linear_maps import along
from lifter_runtime.rules.operands import concatenated, conjugated, nonzeros, spread
from lifter_runtime.rules.scipy.sparse_entries import read
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import adopt
from lifter_runtime.tracing.values.primitives import move


class Matrices(NamedTuple):
    """One matrix, or a stack with one pattern. The last axis of `data` runs over its entries."""

    pattern: csr_array
    data: TracedArray

    @classmethod
    def at(cls, rows: Array, columns: Array, data: TracedArray, order: int) -> Matrices:
        """From entries at distinct places, in any order."""
        places = csr_array((np.arange(rows.size), (rows, columns)), shape=(order, order))
        return cls(places, data[..., places.data])

    @classmethod
    def sparse(cls, matrix: Any) -> Matrices:
        return cls(*read(matrix))

    @classmethod
    def dense(cls, a: TracedArray) -> Matrices:
        pattern = csr_array(_present(a, 2))
        return cls(pattern, a[..., entry_rows(pattern), pattern.indices])

    @classmethod
    def banded(cls, bands: TracedArray, above: int) -> Matrices:
        """From LAPACK's storage, in which entry (i, j) is at `[above + i - j, j]`."""
        order, (band, columns) = bands.shape[-1], np.nonzero(_present(bands, 2))
        rows = band + columns - above
        kept = (rows >= 0) & (rows < order)
        return cls.at(rows[kept], columns[kept], bands[..., band[kept], columns[kept]], order)

    @classmethod
    def toeplitz(cls, diagonals: TracedArray) -> Matrices:
        """From one value for each diagonal, starting at the top right corner."""
        order, present = (diagonals.size + 1) // 2, np.flatnonzero(_present(diagonals, 1))
        offsets = present - (order - 1)
        lengths = order - abs(offsets)
        require_memory(int(lengths.sum()))
        which, steps = ragged_ranges(lengths)
        rows = steps + offsets.clip(0)[which]
        return cls.at(rows, rows - offsets[which], diagonals[present[which]], order)

    @property
    def order(self) -> int:
        return int(self.pattern.shape[0])

    def transposed(self, trans: Any = "T") -> Matrices:
        """As LAPACK's option says: "N" or 0 for no change, "T" or 1, or else the adjoint."""
        if trans in (0, "N"):
            return self
        places = numbered(self.pattern).T.tocsr()
        data = self.data[..., places.data]
        return Matrices(places, data if trans in (1, "T") else conjugated(data))

    def band(self, below: float, above: float) -> Matrices:
        """Only so many diagonals on each side. With -1, not even the main one."""
        rows, columns = entry_rows(self.pattern), self.pattern.indices
        kept = (rows - columns <= below) & (columns - rows <= above)
        if kept.all():
            return self
        return self.at(rows[kept], columns[kept], self.data[..., kept], self.order)

    def triangle(self, lower: bool, unit_diagonal: bool = False) -> Matrices:
        if not unit_diagonal:
            return self._half(lower, 0)
        steps = np.arange(self.order)
        ones = spread(np.ones(1, self.data.dtype), (*self.data.shape[:-1], self.order))
        return self._half(lower, -1).joined(self.at(steps, steps, ones, self.order))

    def mirrored(self, lower: bool, hermitian: bool = True) -> Matrices:
        """The symmetric or Hermitian matrix of which LAPACK reads one triangle."""
        half, diagonal = self._half(lower, -1), self.band(0, 0)
        if hermitian:
            diagonal = diagonal._replace(data=diagonal.data.real)
        return half.joined(diagonal, half.transposed("C" if hermitian else "T"))

    def joined(self, *others: Matrices) -> Matrices:
        """The sum of matrices that have no entry in the same place."""
        parts = self, *others
        rows = np.concatenate([entry_rows(part.pattern) for part in parts])
        columns = np.concatenate([part.pattern.indices for part in parts])
        return self.at(rows, columns, concatenated([part.data for part in parts], -1), self.order)

    def _half(self, lower: bool, beyond: int) -> Matrices:
        return self.band(np.inf, beyond) if lower else self.band(beyond, np.inf)

    def toarray(self) -> TracedArray:
        dense = adopt(np.zeros((*self.data.shape[:-1], *self.pattern.shape), self.data.dtype))
        dense[..., entry_rows(self.pattern), self.pattern.indices] = self.data
        return asarray(dense)

    def times(self, columns: TracedArray) -> TracedArray:
        """`self @ columns`, where that has the whole stack's shape."""
        pattern, data, batch = self.pattern, self.data, columns.shape[:-2]
        require_memory(pattern.nnz * prod(batch) * columns.shape[-1])
        if data.ndim == 1:
            if columns.size == pattern.shape[1]:
                return along(pattern, columns.ravel(), 0, data).reshape(*batch, -1, 1)
            return along(pattern, columns, columns.ndim - 2, data)
        count, (height, width) = prod(batch), pattern.shape
        copies = np.arange(count)[:, None]
        indices = (pattern.indices + width * copies).ravel()
        indptr = np.append(0, pattern.indptr[1:] + pattern.nnz * copies)
        whole = csr_array((np.ones(indices.size), indices, indptr), (count * height, count * width))
        entries = move(np.ravel, spread(data, (*batch, pattern.nnz)))
        product = Matrices(whole, entries).times(columns.reshape(count * width, -1))
        return asarray(product.reshape(*batch, height, -1))


def ragged_ranges(lengths: Array) -> tuple[Array, Array]:
    """For ranges of these lengths, end to end: which range each place is in, and how far."""
    which = np.repeat(np.arange(lengths.size), lengths)
    return which, np.arange(which.size) - (np.cumsum(lengths) - lengths)[which]


def _present(a: TracedArray, axes: int) -> Array:
    """Over the last axes, where any of the stack has more than a constant zero."""
    if a.__values__.all():
        return np.ones(a.shape[-axes:], bool)
    return np.asarray(nonzeros(a).any(axis=tuple(range(a.ndim - axes))))
