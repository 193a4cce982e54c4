"""The pattern of a system's matrix: the union of those of the branches seen so far."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.concurrency import cached_property
from lifter_runtime.derivatives.coloring import Coloring
from lifter_runtime.derivatives.pattern import csr_pattern
from lifter_runtime.errors import PatternChanged
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.patterns import entry_keys, with_values
from lifter_runtime.planning.matrix import SparseMatrix


class Union:
    """One pattern, which never changes. `including` gives a larger one when a branch needs it."""

    def __init__(self, pattern: csr_array, identity: Any = None) -> None:
        self.pattern, self.nnz = pattern, pattern.nnz
        self.identity = self if identity is None else identity
        self._places: WeakKeyDictionary[SparseMatrix, Array] = WeakKeyDictionary()
        self._checked: Callable[[], Array | None] = lambda: None

    @cached_property
    def coloring(self) -> Coloring:
        return Coloring.of(self.pattern)

    def including(self, matrix: SparseMatrix) -> "Union":
        if matrix.pattern is self.pattern or matrix in self._places:
            return self
        mine, its = entry_keys(self.pattern), entry_keys(matrix.pattern)
        places = np.searchsorted(mine, its)
        if (np.append(mine, -1)[places] == its).all():
            self._places[matrix] = places
            return self
        rows, columns = np.divmod(np.union1d(mine, its), self.pattern.shape[1])
        counts = np.bincount(rows, minlength=self.pattern.shape[0])
        return Union(csr_pattern(counts, columns, self.pattern.shape)).including(matrix)

    def evaluate(
        self, matrix: SparseMatrix, out: csr_array | None, fill: Callable[[Array], None]
    ) -> csr_array:
        """A matrix of this pattern, given how to fill the values of a branch's own."""
        if out is None:
            out = with_values(self.pattern, np.empty(self.nnz))
        elif getattr(out, "indices", None) is not self._checked() or not self._fits(out):
            self._check(out)
        if matrix.pattern is self.pattern or self._places[matrix].size == self.nnz:
            fill(out.data)
        else:
            values = np.empty(matrix.pattern.nnz)
            fill(values)
            out.data[:] = 0.0
            out.data[self._places[matrix]] = values
        return out

    def _fits(self, out: Any) -> bool:
        """Whether a kernel can write the values. It has no bounds checks of its own."""
        data = getattr(out, "data", None)
        return (
            type(data) is np.ndarray
            and data.size == self.nnz
            and data.dtype == float
            and data.flags.carray
        )

    def _check(self, out: Any) -> None:
        pattern = self.pattern
        if getattr(out, "format", None) != "csr":
            raise TypeError("out must be a csr_array, such as system.sparsity")
        if not (
            out.shape == pattern.shape
            and np.array_equal(out.indptr, pattern.indptr)
            and np.array_equal(out.indices, pattern.indices)
        ):
            raise PatternChanged(
                f"out, with {out.nnz:,} entries, doesn't have the system's pattern, which now has "
                f"{self.nnz:,}. A new branch can add entries: take a fresh system.sparsity"
            )
        if not self._fits(out):
            raise TypeError("out must hold writeable, contiguous float64 values")
        self._checked = ref(out.indices)
