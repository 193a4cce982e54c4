"""The `out=` matrix of a `System`. Kernels write its values and check nothing themselves."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.errors import PatternChanged
from lifter_runtime.graph.index import Array

_FLOAT = np.dtype(float)


class CheckedOut:
    """A matrix that was found to have a pattern, with a quick test that it still does."""

    def __init__(self, out: Any, pattern: csr_array) -> None:
        if getattr(out, "format", None) != "csr":
            raise TypeError("out must be a csr_array, such as system.sparsity")
        self._nnz, self._matrix_type = pattern.nnz, type(out)
        self._indices, self._indptr = out.indices, out.indptr
        pairs = (out.indptr, pattern.indptr), (out.indices, pattern.indices)
        if out.shape != pattern.shape or not all(np.array_equal(*pair) for pair in pairs):
            raise PatternChanged(
                f"out, with {out.nnz:,} entries, doesn't have the system's pattern, which now has "
                f"{pattern.nnz:,}. A new branch can add entries, and eliminate_zeros removes "
                "some: take a fresh system.sparsity"
            )
        if not (out.indices.flags.c_contiguous and out.indptr.flags.c_contiguous):
            raise TypeError("out must have contiguous indices, as system.sparsity does")
        self._now = [out.indices.data, out.indptr.data]
        self._as_checked = list(map(bytearray, self._now))  # which Python compares by `memcmp`
        if not self.covers(out):
            raise TypeError("out must hold writeable, contiguous float64 values")

    def covers(self, out: Any) -> bool:
        """Whether `out` is that matrix still, or shares its indices."""
        return (
            type(out) is self._matrix_type
            and out.indices is self._indices
            and out.indptr is self._indptr
            and type(data := out.data) is np.ndarray
            and data.size == self._nnz
            and (data.dtype is _FLOAT or data.dtype == _FLOAT)
            and data.flags.carray
            and self._as_checked == self._now
        )


def apart_from(data: Array, vector: Array) -> Array:
    """The vector, or a copy of it if writing `data` would change it."""
    # Two arrays with different owners can't overlap, and that is quicker to ask than NumPy is.
    mine: Any = vector if vector.base is None else vector.base
    its: Any = data if data.base is None else data.base
    are_owners = type(mine) is type(its) is np.ndarray and mine.base is its.base is None
    if are_owners and mine is not its:
        return vector
    return vector.copy() if np.may_share_memory(vector, data) else vector
