"""From blocks of entries to a CSR pattern, and the place of each entry in it."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.graph.index import ABSENT, Array, Index


def number_entries(blocks: Sequence[tuple[Index, Index]]) -> tuple[Array, Array, list[Index]]:
    """The distinct entries' rows and columns in CSR order, and each block's places among them."""
    if not blocks:
        return np.empty(0, np.intp), np.empty(0, np.intp), []
    shift = max(columns.bounds[1] for _, columns in blocks).bit_length()
    ends = np.cumsum([columns.size for _, columns in blocks])
    keys = np.empty(ends[-1], np.int64)
    for (rows, columns), part in zip(blocks, np.split(keys, ends[:-1]), strict=True):
        np.left_shift(rows.array, shift, out=part)
        part |= columns.array  # an absent column has every bit set, so its key is ABSENT too
    order = np.argsort(keys, kind="stable")  # which merges the sorted runs that blocks mostly are
    ordered = keys[order]
    is_new = np.empty(keys.size, dtype=bool)
    is_new[0] = ordered[0] != ABSENT
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    distinct = ordered[is_new]
    numbers = np.cumsum(is_new, out=ordered)
    numbers -= 1
    keys[order] = numbers
    del order, ordered, numbers
    places = [Index.of(part) for part in np.split(keys, ends[:-1])]
    rows_found = distinct >> shift
    distinct &= (1 << shift) - 1
    return rows_found, distinct, places


def csr_pattern(row_counts: Array, columns: Array, shape: tuple[int, int]) -> csr_array:
    """A matrix of ones, given sorted and distinct entries."""
    kind = np.int32 if max(columns.size, *shape) < 2**31 else np.int64
    indptr = np.zeros(shape[0] + 1, kind)
    np.cumsum(row_counts, out=indptr[1:])
    ones = np.broadcast_to(1.0, columns.shape)
    pattern = csr_array((ones, columns.astype(kind, copy=False), indptr), shape)
    pattern.has_canonical_format = True
    return pattern
