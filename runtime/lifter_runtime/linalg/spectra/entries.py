"""A Jacobian as J = A + E: stored entries A, and a *coupling* E through lifts and operators."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array, triu
from scipy.sparse.csgraph import connected_components

from lifter_runtime.linalg.lifted import LiftedMatrix, LiftedPattern
from lifter_runtime.linalg.operator_matrix import OperatorMatrix
from lifter_runtime.linalg.patterns import numbered, transposed_view, with_data

type Jacobian = LiftedMatrix | OperatorMatrix


class _Mirrored:
    """Where A's entries are in a pattern's data, counted from 1. An absent one is at 0."""

    def __init__(self, pattern: LiftedPattern) -> None:
        size = pattern.shape[0]
        self.block = numbered(pattern.whole)[:size, :size]
        places = with_data(self.block, self.block.data + 1.0)
        both = (triu(places, 1) + 1j * triu(places.T, 1)).tocoo()
        self.rows, self.columns = both.row.astype(np.intp), both.col.astype(np.intp)
        self.upper, self.lower = both.data.real.astype(np.intp), both.data.imag.astype(np.intp)
        self.diagonal = places.diagonal().astype(np.intp)
        self.is_connected = connected_components(places, directed=False)[0] == 1


_KNOWN: WeakKeyDictionary[LiftedPattern, _Mirrored] = WeakKeyDictionary()


class StoredEntries:
    """A's diagonal, and its other entries in pairs: `upper` at (row, column), and `lower`."""

    def __init__(self, matrix: Jacobian) -> None:
        stored = matrix if isinstance(matrix, LiftedMatrix) else matrix.sparse_part
        if (places := _KNOWN.get(stored.pattern)) is None:
            places = _KNOWN[stored.pattern] = _Mirrored(stored.pattern)
        self.matrix, self.stored, self._places = matrix, stored, places
        self.size, self.rows, self.columns = matrix.shape[0], places.rows, places.columns
        data = np.append(0.0, stored.data)
        self.upper, self.lower = data[places.upper], data[places.lower]
        self.diagonal = data[places.diagonal]
        self.has_coupling = stored is not matrix or stored.pattern.num_lifted > 0

    @cached_property
    def A(self) -> csr_array:
        return with_data(self._places.block, self.stored.data[self._places.block.data])

    @cached_property
    def is_unbroken(self) -> bool:
        """Whether A's pattern is connected, and none of its pairs is zero."""
        return self._places.is_connected and bool(np.logical_or(self.upper, self.lower).all())

    def row_sums(self, upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
        """Of the matrix with these values for the pairs."""
        sums = np.bincount(self.rows, upper, self.size).astype(float, copy=False)
        return sums + np.bincount(self.columns, lower, self.size)

    @cached_property
    def rate(self) -> float:
        """A typical size of A's rows, which doesn't depend on the units of the unknowns."""
        pairs = np.sqrt(np.abs(self.upper)) * np.sqrt(np.abs(self.lower))
        return float(np.median(np.abs(self.diagonal) + self.row_sums(pairs, pairs)))

    def coupling(self, v: np.ndarray, transposed: bool = False) -> np.ndarray:
        """E v or Eᵀ v, if there is a coupling."""
        matrix = self.matrix
        if not isinstance(matrix, LiftedMatrix):
            times = matrix.transposed_times if transposed else matrix.times
            return times(v) - (transposed_view(self.A) if transposed else self.A) @ v
        lifted = matrix.with_multipliers(v) if transposed else matrix.with_response(v)
        lifted[: self.size] = 0.0
        whole = transposed_view(matrix.whole) if transposed else matrix.whole
        return (whole @ lifted)[: self.size]
