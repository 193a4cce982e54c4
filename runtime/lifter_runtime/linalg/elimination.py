"""Eliminates the lifted unknowns of [[A, B], [C, D]], which leaves A - B D⁻¹ C."""

import numpy as np
from scipy.sparse import csr_array, eye_array

from lifter_runtime.linalg.block_triangular import BlockTriangular
from lifter_runtime.linalg.diagonal_blocks import Inverse, SmallBlocks
from lifter_runtime.linalg.memory import require_memory
from lifter_runtime.linalg.partition import Partition
from lifter_runtime.linalg.patterns import (
    Gather,
    column_counts,
    compact_indices,
    entry_keys,
    index_type,
    nonzeros,
    numbered,
    ones_like,
    transposed,
    with_data,
)

_DENSE_GAIN = 8  # dense arithmetic wins while it does at most this many times the work
_TINY = 4096  # elements of a dense array that cost less than making one sparse matrix
_FROM_PRODUCT, _FROM_A = 1, 2


class Elimination:
    """The Schur complement of D, for all matrices with one pattern.

    `pattern` is that of [[A, B], [C, D]] in CSR form, with sorted indices. A has shape
    (rows, columns), and `lifts` solves with D.
    The attribute `pattern` is the structural pattern of A - B D⁻¹ C.
    """

    def __init__(self, pattern: csr_array, rows: int, columns: int, lifts: BlockTriangular) -> None:
        parts = Partition.split(numbered(pattern), rows, columns)
        entries = parts.estimate_entries()
        require_memory(entries)
        self._product = _ThroughLifts(parts, entries)
        self._lifts = lifts
        product = ones_like(self._product.pattern(parts, lifts.labels is None), np.int8)
        self._A_sources = parts.A.data
        self._product_places: np.ndarray | None = None  # None if the product has every entry
        if product.nnz == rows * columns:
            union, self._A_places = product, entry_keys(parts.A)
        else:
            union = product + with_data(parts.A, np.full(parts.A.nnz, _FROM_A, np.int8))
            self._A_places = np.flatnonzero(union.data & _FROM_A)
            if product.nnz < union.nnz:
                self._product_places = (union.data & _FROM_PRODUCT).astype(bool)
        self.pattern = compact_indices(ones_like(union))
        self._layout: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def values(self, data: np.ndarray, out: np.ndarray) -> None:
        """Write the complement's values into `out`, given the values of the whole matrix.

        An exact zero times an infinity counts as zero. Raises `SingularBlock` if D is singular.
        """
        with np.errstate(all="ignore"):
            inverse = self._lifts.factor(data)
            if not (self._product.is_dense and self._write_dense(data, inverse, out)):
                product = self._product.sparse(data, inverse)
                out[:] = 0.0
                out[self._places(product)] = product.data
            if self._A_places.size == out.size:
                out += data[self._A_sources]
            else:
                out[self._A_places] += data[self._A_sources]

    def _write_dense(self, data: np.ndarray, inverse: Inverse, out: np.ndarray) -> bool:
        if self._product_places is None:
            return self._product.dense(data, inverse, out)
        values = np.empty(self._product.entries)
        finite = self._product.dense(data, inverse, values)
        out[:] = 0.0
        out[self._product_places] = values
        return finite

    def _places(self, product: csr_array) -> np.ndarray:
        """Where a product's entries belong. It omits zeros, but seldom others than last time."""
        layout = self._layout
        if not (
            layout
            and np.array_equal(layout[0], product.indptr)
            and np.array_equal(layout[1], product.indices)
        ):
            places = np.searchsorted(entry_keys(self.pattern), entry_keys(product))
            layout = self._layout = (product.indptr, product.indices, places)
        return layout[2]


class _ThroughLifts:
    """-B D⁻¹ C, from whichever side is cheaper. Its parts hold positions in the data."""

    def __init__(self, parts: Partition, entries: int) -> None:
        self._B, self._C = parts.B, parts.C
        self._rows = np.flatnonzero(np.diff(parts.B.indptr))
        self._columns = np.flatnonzero(column_counts(parts.C))
        height, inner, width = self._rows.size, parts.C.shape[0], self._columns.size
        self._from_left, solved = _cheaper_side(parts, height, width)
        require_memory(max(entries, solved))
        dense_size = max(height * width, inner * (height if self._from_left else width))
        self.is_dense = 0 < dense_size <= max(_TINY, _DENSE_GAIN * max(entries, solved))
        if self.is_dense:
            self._left = _Operand(parts.B[self._rows], self._from_left)
            self._right = _Operand(parts.C[:, self._columns], not self._from_left)
        self._mask: np.ndarray | None = None  # the entries of a dense product, unless all
        self.entries = 0

    def pattern(self, parts: Partition, is_triangular: bool) -> csr_array:
        """The structural pattern, sorted."""
        pattern = self._dense_pattern(parts.links) if self.is_dense and is_triangular else None
        if pattern is None:
            parts = Partition(csr_array(parts.A.shape), parts.B, parts.C, parts.links)
            side = parts if self._from_left else parts.T
            pattern = side.sample(np.arange(side.A.shape[0]))
            pattern = pattern if self._from_left else transposed(pattern)
            pattern.sort_indices()
            if self.is_dense:
                self._set_mask(ones_like(pattern, bool)[self._rows][:, self._columns].toarray())
        self.entries = pattern.nnz
        return pattern

    def _dense_pattern(self, links: csr_array) -> csr_array | None:
        """With these signs every path adds a positive term."""
        signs = np.full(1 + max(block.data.max(initial=0) for block in (self._B, self._C)), -1.0)
        signs[self._C.data] = 1.0
        D = eye_array(links.shape[0], format="csr") - ones_like(links)
        with np.errstate(all="ignore"):
            factors = self._dense_factors(signs, SmallBlocks(numbered(D), None).factor(D.data))
        if factors is None:  # the number of paths overflowed
            return None
        mask = (factors[0] @ factors[1]) != 0
        self._set_mask(mask)
        shape = (self._B.shape[0], self._C.shape[1])
        dtype = index_type(max(mask.size, *shape))
        indices = np.broadcast_to(self._columns.astype(dtype), mask.shape)[mask]
        counts = np.zeros(shape[0] + 1, dtype)
        counts[self._rows + 1] = np.count_nonzero(mask, axis=1)
        indptr = np.cumsum(counts, dtype=dtype)
        return csr_array((np.ones(indices.size, bool), indices, indptr), shape=shape)

    def _set_mask(self, mask: np.ndarray) -> None:
        self._mask = None if mask.all() else mask

    def sparse(self, data: np.ndarray, inverse: Inverse) -> csr_array:
        """The nonzero entries, unsorted."""
        B, C = with_data(self._B, -data[self._B.data]), with_data(self._C, data[self._C.data])
        if self._from_left:
            return transposed(inverse.sparse(transposed(B), True)) @ nonzeros(C)
        return nonzeros(B) @ inverse.sparse(C, False)

    def dense(self, data: np.ndarray, inverse: Inverse, out: np.ndarray) -> bool:
        """Write the entries of `pattern` in order. False if that could multiply 0 by infinity."""
        factors = self._dense_factors(data, inverse)
        if factors is None:
            return False
        left, right = factors
        if self._mask is not None:
            out[:] = (left @ right)[self._mask]
        elif all(isinstance(factor, np.ndarray) for factor in factors) and out.flags.c_contiguous:
            multiply = np.multiply if left.shape[1] == 1 else np.matmul
            multiply(left, right, out=out.reshape(left.shape[0], right.shape[1]))
        else:
            out[:] = (left @ right).ravel()
        return True

    def _dense_factors(
        self, data: np.ndarray, inverse: Inverse
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Two finite factors of the product, of which the one not solved with may be sparse."""
        left, right = -self._left.gather(data), self._right.gather(data)
        if self._from_left:
            left = inverse.dense(left.T, True).T
        else:
            right = inverse.dense(right, False)
        return (left, right) if _is_finite(left) and _is_finite(right) else None


class _Operand:
    """A block of positions, gathered as a dense array if it must be one or is nearly full."""

    def __init__(self, block: csr_array, must_be_dense: bool) -> None:
        self._block, size = block, block.shape[0] * block.shape[1]
        is_dense = must_be_dense or size <= max(_TINY, 2 * _DENSE_GAIN * block.nnz)
        self._dense = Gather.dense(block) if is_dense else None

    def gather(self, data: np.ndarray) -> np.ndarray:
        if self._dense is None:
            return with_data(self._block, data[self._block.data])
        return self._dense(data).reshape(self._block.shape)


def _cheaper_side(parts: Partition, height: int, width: int) -> tuple[bool, int]:
    """Whether B D⁻¹ has fewer entries than D⁻¹ C, and about how many the smaller has."""
    inner = parts.C.shape[0]
    if not parts.links.nnz:
        return height < width, parts.B.nnz if height < width else parts.C.nnz
    if min(height, width) <= _DENSE_GAIN or inner * min(height, width) <= _TINY:
        return height < width, inner * min(height, width)
    identity = eye_array(inner, format="csr")
    left = Partition(parts.B, parts.B, identity, parts.links).estimate_entries()
    right = Partition(parts.C, identity, parts.C, parts.links).estimate_entries()
    return left < right, min(left, right)


def _is_finite(matrix: np.ndarray | csr_array) -> bool:
    return bool(np.isfinite(matrix if isinstance(matrix, np.ndarray) else matrix.data).all())
