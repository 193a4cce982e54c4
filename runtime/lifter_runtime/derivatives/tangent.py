"""The sparse Jacobian of one node, and how the constant linear maps act on it.

The *tangent* of a node is its Jacobian in z, kept as a sum of *blocks*. Entry i of a block is
`value[i]`, at `(rows[i], columns[i])`, and is left out where the column is absent. The tangent of
`y = x[:-1] * x[1:]` has two blocks:

    rows 0, 1, 2, …    columns 0, 1, 2, …    value x[1:]
    rows 0, 1, 2, …    columns 1, 2, 3, …    value x[:-1]

Slices, gathers and sums move a block's indices and leave its values alone, so they cost nothing
when the Jacobian is evaluated. An elementwise operation multiplies each block by its partial.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lifter_runtime import costs
from lifter_runtime.derivatives.pattern import number_entries
from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import ABSENT, Array, Index
from lifter_runtime.graph.kinds import Presence
from lifter_runtime.graph.nodes import Node
from lifter_runtime.linalg.memory import require_memory

Block = tuple[Index, Index, Node]


@dataclass
class Tangent:
    size: int
    blocks: dict[tuple[Index, Index], Node] = field(default_factory=dict)
    steep: bool = False  # whether an entry can be infinite where the node is finite
    overflows: bool = False  # whether an entry can be infinite because `exp` was
    widenings: int = 0  # how many operations on the way here added entries, as time steps do
    halvings: int = 0  # how many slices on the way here took half the rows, as a reduction's do

    def __iter__(self) -> Iterator[Block]:
        return ((rows, columns, value) for (rows, columns), value in self.blocks.items())

    def add(self, blocks: Iterable[Block]) -> Tangent:
        for rows, columns, value in blocks:
            if columns.present:
                known = self.blocks.get((rows, columns))
                self.blocks[rows, columns] = value if known is None else known + value
        return self

    def like(self, size: int, blocks: Iterable[Block]) -> Tangent:
        return replace(self, size=size, blocks={}).add(blocks)

    @property
    def entries(self) -> int:
        return sum(columns.present for _, columns in self.blocks)

    @cached_property
    def widths(self) -> Array:
        """The entries in each row, repeats included."""
        total = np.zeros(self.size, np.intp)
        for rows, columns in self.blocks:
            total += rows.at(_present(columns)).counts(self.size)
        return total

    def is_wide(self, width: int) -> bool:
        """Whether any row has this many entries."""
        if len(self.blocks) < width and all(rows.is_injective for rows, _ in self.blocks):
            return False
        return bool(self.widths.max() >= width)

    def by_rows(self) -> dict[Index, list[tuple[Index, Node]]]:
        groups: dict[Index, list[tuple[Index, Node]]] = {}
        for rows, columns, value in self:
            groups.setdefault(rows, []).append((columns, value))
        return groups

    def take(self, index: Index) -> Tangent:
        """The tangent of `node[index]`."""
        if index.is_identity(self.size):
            return self
        taken = self.like(index.size, self._taken(index))
        least, most = (factor * index.size for factor in costs.HALVING)
        taken.halvings += len(self.blocks) > 1 and least < self.size < most
        return taken

    def _taken(self, index: Index) -> Iterator[Block]:
        for rows, group in self.by_rows().items():
            if rows.is_injective:
                sources, new_rows = rows.inverse(self.size).at(index), Index.range(index.size)
            else:
                sources, new_rows = _expand(rows, index, self.size)
            for columns, value in group:
                yield _compact(new_rows, columns.at(sources), value, sources)

    def scatter(self, index: Index) -> Iterator[Block]:
        """The blocks of this tangent once its node is added into an array at `index`."""
        for rows, group in self.by_rows().items():
            targets = index.at(rows)
            kept = _present(targets)
            for columns, value in group:
                yield targets.at(kept), columns.at(kept), value.graph.take(value, kept)

    def aligned(self) -> Tangent:
        """The same, with each block that reaches most rows padded to all of them, in order."""
        blocks: list[Block] = []
        everything, least = Index.range(self.size), costs.FULL_BLOCK_SHARE * self.size
        for rows, group in self.by_rows().items():
            if rows != everything and rows.size > least and rows.is_injective:
                sources = rows.inverse(self.size)
                blocks += [_compact(everything, c.at(sources), v, sources) for c, v in group]
            else:
                blocks += [(rows, columns, value) for columns, value in group]
        return self.like(self.size, blocks)

    def tidied(self) -> Tangent:
        """The same in fewer blocks, where it has many."""
        if len(self.blocks) <= costs.MANY_BLOCKS:
            return self
        tidy, few = self.aligned(), costs.SMALL_BLOCK_SHARE * self.size
        small = [block for block in tidy if block[0].size <= few]
        large = _merge_alike([block for block in tidy if block[0].size > few])
        is_reduction = self.halvings >= costs.TREE_LEVELS
        if len(large) > (costs.MANY_BLOCKS if is_reduction else costs.MAX_BLOCKS):
            return self.like(self.size, [_coalesce(large + small, self.size)])
        return self.like(
            self.size,
            large + ([_coalesce(small, self.size)] if len(small) > costs.MANY_BLOCKS else small),
        )

    def deduplicated(self) -> Tangent:
        """The same, without the repeats that sums leave and that a gather would multiply."""
        ragged = [block for block in self if not block[0].is_injective]
        if not ragged or (len(ragged) == 1 and ragged[0][1].is_injective):
            return self
        return self.like(
            self.size, [*(b for b in self if b[0].is_injective), _coalesce(ragged, self.size)]
        )


def _present(index: Index) -> Index:
    """The places in `index` that are not absent."""
    return (
        Index.of(np.flatnonzero(index.array >= 0)) if index.has_absent else Index.range(index.size)
    )


def _compact(rows: Index, columns: Index, value: Node, sources: Index) -> Block:
    """The block of `value[sources]`, without its absent entries if those are many."""
    if columns.present <= costs.FULL_BLOCK_SHARE * columns.size:
        kept = _present(columns)
        rows, columns, sources = rows.at(kept), columns.at(kept), sources.at(kept)
    return rows, columns, value.graph.take(value, sources) if columns.size else value


def _expand(rows: Index, index: Index, size: int) -> tuple[Index, Index]:
    """For a block with several entries in a row: each entry that `index` reads, and its reader."""
    counts = np.append(rows.counts(size), 0)
    lengths = counts[index.array]
    total = int(lengths.sum())
    require_memory(total)
    firsts = (np.cumsum(counts) - counts)[index.array]
    sources = np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths) + np.arange(total)
    order = Index.of(np.argsort(rows.array, kind="stable"))
    return order.at(Index.of(sources)), Index.of(np.repeat(np.arange(index.size), lengths))


def _coalesce(blocks: list[Block], size: int) -> Block:
    """One block for their sum, with each entry once, in the order of a CSR matrix."""
    counts, columns, places = number_entries([(r, c) for r, c, _ in blocks], size)
    rows = np.repeat(np.arange(size), counts)
    values = [value for _, _, value in blocks]
    return (
        Index.of(rows),
        Index.of(columns),
        values[0].graph.scatter(rows.size, zip(places, values, strict=True)),
    )


def _merge_alike(blocks: list[Block]) -> list[Block]:
    """Join blocks that differ only in where they are absent, as at the edges of a grid."""
    merged: list[Block] = []
    for rows, columns, value in blocks:
        for place, (other_rows, other_columns, other_value) in enumerate(merged):
            if rows == other_rows and _agree(columns, other_columns):
                joined = Index.of(np.maximum(columns.array, other_columns.array))
                total = _masked(value, columns, joined) + _masked(
                    other_value, other_columns, joined
                )
                merged[place] = rows, joined, total
                break
        else:
            merged.append((rows, columns, value))
    return merged


def _agree(a: Index, b: Index) -> bool:
    if not (a.has_absent or b.has_absent):
        return False
    first, second = a.array, b.array
    for step in (first.size // 29 + 1, 1):  # a sample settles most pairs
        one, other = first[::step], second[::step]
        if not ((one == other) | (one == ABSENT) | (other == ABSENT)).all():
            return False
    return bool((first == second).any())


def _masked(value: Node, columns: Index, joined: Index) -> Node:
    if columns.present == joined.present:
        return value
    return ops.scale(value.graph.node(Presence(columns), (), columns.size), value)
