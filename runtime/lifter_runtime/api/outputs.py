"""The `out=` matrix of a `System`. Kernels write its values and check nothing themselves."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.errors import PatternChanged
from lifter_runtime.graph.index import Array

_FLOAT = np.dtype(float)


class CheckedOut:
    """A matrix that was found to have a pattern, with a quick test that it still does."""

    def __init__(self, out: Any, pattern: csr_array) -> None:
        if getattr(out, "format", None) != "csr":
            raise TypeError("out must be a csr_array, such as system.sparsity")
        self._pattern, self._nnz = pattern, pattern.nnz
        self._matrix_type, self._indices, self._indptr = type(out), out.indices, out.indptr
        if out.shape != pattern.shape or not self._has_pattern():
            raise PatternChanged(
                f"out, with {out.nnz:,} entries, doesn't have the system's pattern, which now has "
                f"{pattern.nnz:,}. A new branch can add entries, and eliminate_zeros removes "
                "some: take a fresh system.sparsity"
            )
        self._uses = 0
        self._ends = [end.data for array in (out.indices, out.indptr) for end in _ends(array)]
        self._as_checked = list(map(bytearray, self._ends))  # the quickest type to compare
        if not self.covers(out):
            raise TypeError("out must hold writeable, contiguous float64 values")

    def covers(self, out: Any) -> bool:
        """Whether `out` is that matrix still, or shares its indices.

        Comparing all the indices of a large matrix would take as long as computing its values.
        So each use compares their ends, which whatever adds, removes or renumbers entries will
        change, and uses 2, 4, 8 and so on compare them all.
        """
        if not (
            type(out) is self._matrix_type
            and out.indices is self._indices
            and out.indptr is self._indptr
            and type(data := out.data) is np.ndarray
            and data.size == self._nnz
            and (data.dtype is _FLOAT or data.dtype == _FLOAT)
            and data.flags.carray
            and self._as_checked == self._ends
        ):
            return False
        uses = self._uses = self._uses + 1
        return uses & (uses - 1) != 0 or uses == 1 or self._has_pattern()

    def _has_pattern(self) -> bool:
        pairs = (self._indptr, self._pattern.indptr), (self._indices, self._pattern.indices)
        return all(np.array_equal(*pair) for pair in pairs)


def _ends(array: Array) -> list[Array]:
    count = costs.WATCHED_INDICES
    if not array.flags.c_contiguous:
        raise TypeError("out must have contiguous indices, as system.sparsity does")
    return [array] if array.size <= 4 * count else [array[:count], array[-count:]]


def apart_from(data: Array, vector: Array) -> Array:
    """The vector, or a copy of it if writing `data` would change it."""
    # Two arrays with different owners can't overlap, and that is quicker to ask than NumPy is.
    mine: Any = vector if vector.base is None else vector.base
    its: Any = data if data.base is None else data.base
    are_owners = type(mine) is type(its) is np.ndarray and mine.base is its.base is None
    if are_owners and mine is not its:
        return vector
    return vector.copy() if np.may_share_memory(vector, data) else vector
