"""From blocks of entries to a CSR pattern, and the place of each entry in it."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.graph.index import ABSENT, Array, Index
from lifter_runtime.linalg.patterns import index_type

# Entries are sorted a few rows at a time, as fresh memory for all would cost more than the sort.
CHUNK = 1 << 14


def number_entries(
    blocks: Sequence[tuple[Index, Index]], num_rows: int, first: int = 0
) -> tuple[Array, Array, list[Index]]:
    """Merge blocks of (rows, columns) into CSR order.

    Gives each row's number of distinct entries, their columns, and for each block the places of
    its entries among them, counted from `first`.
    """
    counts = np.zeros(num_rows, np.int32)
    if not blocks:
        return counts, np.empty(0, np.int32), []
    if (regular := _in_step(blocks, num_rows, first)) is not None:
        return regular
    shift = max(columns.bounds[1] for _, columns in blocks).bit_length()
    total = sum(columns.size for _, columns in blocks)
    edges = np.linspace(0, num_rows, min(total // CHUNK + 1, num_rows) + 1).astype(np.intp)
    by_row = {rows: _ByRow(rows, edges) for rows, _ in blocks}
    sorters = [by_row[rows] for rows, _ in blocks]
    is_ordered = all(sorter.order is None for sorter in sorters)
    bounds = np.array([sorter.bounds for sorter in sorters])
    readers = [_reader(columns) for _, columns in blocks]
    places = [np.empty(columns.size, np.intp) for _, columns in blocks]
    found, done = np.empty(total, np.int32 if shift < 32 else np.int64), 0

    for chunk, (low, high) in enumerate(pairwise(edges.tolist())):
        members = np.flatnonzero(bounds[:, chunk + 1] > bounds[:, chunk]).tolist()
        if not members:
            continue
        picks = [sorters[k].pick(chunk) for k in members]
        lines = [readers[k](p) for k, p in zip(members, picks, strict=True)]
        in_every_row = all(blocks[k][0].strides == (1,) for k in members) and all(
            line.size == high - low for line in lines
        )
        if in_every_row and (ranks := _ranks(lines)):
            width = max(ranks) + 1
            end = done + (high - low) * width
            for k, pick, line, rank in zip(members, picks, lines, ranks, strict=True):
                places[k][pick] = np.arange(first + done + rank, first + end, width)
                found[done + rank : end : width] = line
            counts[low:high], done = width, end
            continue
        # An absent column has every bit set, so its key is ABSENT too.
        parts = [
            sorters[k].read(pick) << shift | line
            for k, pick, line in zip(members, picks, lines, strict=True)
        ]
        keys = np.concatenate(parts)
        ordered, order = _sorted(keys, (high << shift).bit_length(), is_ordered)
        is_new = np.empty(keys.size, dtype=bool)
        is_new[0] = ordered[0] != ABSENT
        np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
        distinct = ordered[is_new]
        numbers = is_new.cumsum() + (first + done - 1)
        numbers[: ordered.searchsorted(0)] = ABSENT
        keys[order] = numbers
        start = 0
        for k, pick, part in zip(members, picks, parts, strict=True):
            places[k][pick] = keys[start : (start := start + part.size)]
        counts[low:high] = np.bincount((distinct >> shift) - low, minlength=high - low)
        found[done : (done := done + distinct.size)] = distinct & ((1 << shift) - 1)
    return counts, found[:done], [Index.of(array) for array in places]


def _in_step(
    blocks: Sequence[tuple[Index, Index]], num_rows: int, first: int
) -> tuple[Array, Array, list[Index]] | None:
    """The same with no sorting, if each block has an entry in every row, and a constant step.

    Columns that are in one order in the first row and in the last are then so in all.
    """
    if not all(rows.is_identity(num_rows) and len(c.strides) == 1 for rows, c in blocks):
        return None
    ends = [np.array([c.offset, c.offset + (num_rows - 1) * c.strides[0]]) for _, c in blocks]
    if (ranks := _ranks(ends)) is None:
        return None
    width = max(ranks) + 1
    found = np.empty((num_rows, width), index_type(max(end.max() for end in ends) + 1))
    for rank, (_, columns) in zip(ranks, blocks, strict=True):
        found[:, rank] = columns.support
    places = [Index.strided(first + rank, (num_rows,), (width,)) for rank in ranks]
    return np.full(num_rows, width, np.int32), found.ravel(), places


def _ranks(lines: list[Array]) -> list[int] | None:
    """Each line's place within a row, if that is the same in all rows, as inside a stencil."""
    order = sorted(range(len(lines)), key=lambda k: lines[k].item(0))
    ranks = [0] * len(lines)
    if lines[order[0]].min() == ABSENT:
        return None
    for a, b in pairwise(order):
        is_apart = lines[a].item(0) < lines[b].item(0)
        if not (lines[a] < lines[b] if is_apart else lines[a] == lines[b]).all():
            return None
        ranks[b] = ranks[a] + is_apart
    return ranks


def _sorted(keys: Array, bits: int, in_runs: bool) -> tuple[Array, Array]:
    """Keys of at most this many bits, in order, and where each came from."""
    spare = keys.size.bit_length()
    if in_runs or bits + spare > 62:
        order = keys.argsort(kind="stable")  # which merges sorted runs
        return keys.take(order), order
    packed = keys << spare | np.arange(keys.size)  # NumPy's `sort` is far quicker than `argsort`
    packed.sort()
    return packed >> spare, packed & ((1 << spare) - 1)


def _reader(index: Index) -> Callable[[Any], Array]:
    """Reads a slice or a list of an index's positions, without listing them all if it can."""
    if len(index.strides) != 1:
        return index.array.__getitem__
    (step,) = index.strides
    return lambda p: index.offset + step * (np.arange(p.start, p.stop) if type(p) is slice else p)


class _ByRow:
    """Picks out the entries of a block that lie in each chunk of rows."""

    def __init__(self, rows: Index, edges: Array) -> None:
        self.read, self.order = _reader(rows), None
        if len(rows.strides) == 1 and rows.strides[0] > 0:
            self.bounds = (-((rows.offset - edges) // rows.strides[0])).clip(0, rows.size)
        elif edges.size == 2:
            self.bounds = np.array([0, rows.size])
        else:
            listed = self.read(slice(0, rows.size))
            if (listed[1:] < listed[:-1]).any():
                listed, self.order = _sorted(listed, rows.bounds[1].bit_length(), False)
            self.bounds = listed.searchsorted(edges)

    def pick(self, chunk: int) -> Any:
        span = slice(self.bounds.item(chunk), self.bounds.item(chunk + 1))
        return span if self.order is None else self.order[span]


def csr_pattern(row_counts: Array, columns: Array, shape: tuple[int, int]) -> csr_array:
    """A matrix of ones, given sorted and distinct entries."""
    kind = index_type(max(columns.size, *shape))
    indptr = np.zeros(shape[0] + 1, kind)
    np.cumsum(row_counts, out=indptr[1:])
    ones = np.broadcast_to(1.0, columns.shape)
    pattern = csr_array((ones, columns.astype(kind, copy=False), indptr), shape)
    pattern.has_canonical_format = True
    return pattern
