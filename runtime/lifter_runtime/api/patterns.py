"""The pattern of a system's matrix: the union of those of the branches seen so far."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.api.outputs import CheckedOut, apart_from
from lifter_runtime.derivatives.pattern import csr_pattern
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.patterns import entry_keys, with_values
from lifter_runtime.planning.matrix import SparseMatrix

if TYPE_CHECKING:
    from lifter_runtime.derivatives.coloring import Coloring


class Union:
    """One pattern, which never changes. `including` gives a larger one when a branch needs it."""

    def __init__(self, pattern: csr_array, identity: Any = None) -> None:
        self.pattern, self.nnz = pattern, pattern.nnz
        self.identity = self if identity is None else identity
        self._places: WeakKeyDictionary[SparseMatrix, Array] = WeakKeyDictionary()
        self._grown: WeakKeyDictionary[SparseMatrix, Union] = WeakKeyDictionary()
        self._checked: CheckedOut | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        parts = np.diff(self.pattern.indptr), self.pattern.indices, self.pattern.shape
        return _union_of, parts

    @cached_property
    def coloring(self) -> Coloring:
        from lifter_runtime.derivatives.coloring import Coloring

        return Coloring.of(self.pattern)

    def including(self, matrix: SparseMatrix) -> Union:
        if matrix.pattern is self.pattern or matrix in self._places:
            return self
        if matrix in self._grown:  # systems that meet the same branches share their analyses
            return self._grown[matrix]
        mine, its = entry_keys(self.pattern), entry_keys(matrix.pattern)
        places = np.searchsorted(mine, its)
        if (np.append(mine, -1)[places] == its).all():
            self._places[matrix] = places
            return self
        rows, columns = np.divmod(np.union1d(mine, its), self.pattern.shape[1])
        counts = np.bincount(rows, minlength=self.pattern.shape[0])
        self._grown[matrix] = _union_of(counts, columns, self.pattern.shape).including(matrix)
        return self._grown[matrix]

    def evaluate(
        self,
        matrix: SparseMatrix,
        out: csr_array | None,
        fill: Callable[[Array, Array], None],
        z: Array,
    ) -> csr_array:
        """A matrix of this pattern, given how to fill the values of a branch's own at z."""
        if out is None:
            out = with_values(self.pattern, np.empty(self.nnz))
        elif self._checked is None or not self._checked.covers(out):
            self._checked = CheckedOut(out, self.pattern)
        if matrix.pattern is self.pattern or self._places[matrix].size == self.nnz:
            data = out.data
            is_apart = z.base is data.base is None and z is not data  # the usual case, kept short
            fill(z if is_apart else apart_from(data, z), data)
        else:
            values = np.empty(matrix.pattern.nnz)
            fill(z, values)
            out.data[:] = 0.0
            out.data[self._places[matrix]] = values
        return out


def _union_of(row_counts: Array, columns: Array, shape: tuple[int, int]) -> Union:
    return Union(csr_pattern(row_counts, columns, shape))
