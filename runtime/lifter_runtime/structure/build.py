"""The graph of a tape: addresses become `Take`s and `Scatter`s, and scalars become arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import GUARD_OUTCOMES, POINT, SCALAR_CONSTANTS, Scatter, Supplied
from lifter_runtime.graph.nodes import UNBOUNDED, Graph, Node, Rows
from lifter_runtime.graph.operations import OPERATIONS, Operation
from lifter_runtime.graph.record import Trace
from lifter_runtime.graph.tape import Instruction
from lifter_runtime.structure.chains import Sums
from lifter_runtime.structure.listing import Listing
from lifter_runtime.structure.regroup import SUM, Groups

_TOTAL = (
    *(ops.add, ops.subtract, ops.multiply, ops.negative, ops.absolute),
    *(ops.maximum, ops.minimum, ops.first_or_greater, ops.first_or_less),
)


@dataclass
class Equations:
    """A traced function as a graph on z: x, the named and the solved unknowns, and the carried."""

    graph: Graph
    rows: Rows  # F, and the equations of each lifted name
    carried_rows: Rows  # the equations of the inner solves, and then of the carried scalars
    definitions: Rows  # what each named unknown is when its equation holds
    failures: Rows  # for each guard, one if it fails and otherwise zero
    # Scalar constants that the graph takes to be equal: the two rows of this index into them.
    shared_constants: Array

    @property
    def all_rows(self) -> Rows:
        return self.rows + self.carried_rows


def build(
    listing: Listing, sums: Sums, groups: Groups, columns: Array, trace: Trace, samples: Array
) -> Equations:
    """`columns` places each scalar unknown in z. `samples` has a row per known set of constants."""
    builder = _Builder(listing, sums, groups, columns, samples)
    order = [(depth, 0, number) for number, depth in enumerate(groups.instruction_depths)]
    order += [(depth, 1, number) for number, depth in enumerate(groups.depths)]
    for _, is_group, number in sorted(order):
        if is_group:
            node, members = builder.group(number), groups.members[number]
            site = trace.scalar_sites[members[-1]] if trace.sites else None
        elif listing.instructions[number].operands and not listing.reads[number]:
            continue
        else:
            node = builder.instruction(listing.instructions[number])
            site = trace.instruction_sites[number] if trace.sites and node.varies else None
        builder.sources[number + is_group * len(listing.instructions)] = node
        node.site = node.site or site

    graph, read = builder.graph, builder.read
    rows = [(index.size, read(index)) for index in (listing.outputs, *listing.equations)]
    carried = np.flatnonzero(columns >= listing.num_named + listing.num_solved)
    carried_rows = [(index.size, read(index)) for index in listing.inner_equations]
    if carried.size:
        carried = carried[np.argsort(columns[carried])]
        computed = builder.gather(builder.group_of[carried], builder.rank[carried])
        carried_rows.append((carried.size, graph.input(Index.of(columns[carried])) - computed))
    failures: Rows = []
    if size := listing.guards.size:
        outcomes = graph.node(GUARD_OUTCOMES, (), size)
        failures.append(
            (size, graph.apply(OPERATIONS[np.not_equal], read(listing.guards), outcomes))
        )
    if listing.structure.catches:
        # Where Python raises, the graph has an infinity or a NaN.
        watched = [node for node in builder.sources if node and _may_raise(node)]
        faults = [
            (n.size, 1 - graph.apply(OPERATIONS[np.isfinite], n)) for n in dict.fromkeys(watched)
        ]
        failures.append((1, graph.total(faults)))
    definitions = [(index.size, read(listing.definitions(index))) for index in listing.unknowns]
    return Equations(graph, rows, carried_rows, definitions, failures, np.hstack(builder.shared))


def _may_raise(node: Node) -> bool:
    kind = node.kind
    if isinstance(kind, Supplied):
        return True
    return isinstance(kind, Operation) and any(kind.partials) and kind not in _TOTAL


class _Builder:
    """Holds a node for each *source* of values: the instructions, the groups, and last z."""

    def __init__(
        self, listing: Listing, sums: Sums, groups: Groups, columns: Array, samples: Array
    ) -> None:
        self.listing, self.sums, self.groups, self.samples = listing, sums, groups, samples
        self.graph = Graph()
        self.shared = [np.empty((2, 0), np.intp)]
        num_arrays = len(listing.instructions)
        self.sources: list[Any] = [None] * (num_arrays + len(groups.members))
        self.sources.append(self.graph.node(POINT, (), UNBOUNDED))
        self.group_of = np.zeros(listing.num_scalars, np.intp)
        self.rank = np.zeros(listing.num_scalars, np.intp)
        for number, members in enumerate(groups.members):
            self.group_of[members] = num_arrays + number
            self.rank[members] = np.arange(members.size)
        # For each unit: its source as readers see it, and what to add to an address to index that.
        is_unknown = columns >= 0
        scalars = np.arange(listing.num_scalars) + listing.first_scalar
        self.source_of = np.concatenate(
            [np.arange(num_arrays), np.where(is_unknown, len(self.sources) - 1, self.group_of)]
        )
        self.shift_of = np.concatenate(
            [np.negative(listing.starts), np.where(is_unknown, columns, self.rank) - scalars]
        )

    def instruction(self, instruction: Instruction) -> Node:
        kind, indices, start, size, _ = instruction
        graph = self.graph
        if kind is POINT or start in self.listing.array_columns:
            return graph.input(Index.range(size, self.listing.array_columns.get(start, 0)))
        operands = [self.read(index) for index in indices]
        if isinstance(kind, Operation):
            return graph.apply(kind, *operands)
        if isinstance(kind, Scatter):
            return graph.scatter(size, zip(kind.indices, operands, strict=True))
        whole = [
            graph.full(node, index.size) for node, index in zip(operands, indices, strict=True)
        ]
        return graph.node(kind, tuple(whole), size)

    def group(self, number: int) -> Node:
        members, code = self.groups.members[number], self.groups.codes[number]
        if code != SUM:
            operation = self.listing.operations[code]
            operands = self.listing.operands[: len(operation.partials), members]
            return self.graph.apply(operation, *[self.read(Index.of(row)) for row in operands])
        sums, parts = self.sums, []
        own = self.group_of[sums.roots] == self.group_of[members[0]]
        for negated in (False, True):
            terms = np.flatnonzero(own & (sums.negated == negated))
            targets = Index.of(self.rank[sums.roots[terms]])
            for places, node in self._parts(*self._resolve(sums.addresses[terms])):
                parts.append((targets.at(places), -node if negated else node))
        return self.graph.scatter(members.size, parts)

    def read(self, index: Index) -> Node:
        """The values at these addresses."""
        if index.size == 0:
            return self.graph.literal(0)
        single = self.listing.single_instruction(index)
        if single is not None:
            return self._take(single, index.shifted(-self.listing.starts[single]))
        return self.gather(*self._resolve(index.support))

    def _resolve(self, addresses: Array) -> tuple[Array, Array]:
        units = self.listing.units(addresses)
        return self.source_of[units], addresses + self.shift_of[units]

    def gather(self, sources: Array, positions: Array) -> Node:
        return self.graph.scatter(sources.size, self._parts(sources, positions))

    def _parts(self, sources: Array, positions: Array) -> list[tuple[Index, Node]]:
        """Split a list of values by source: where each part goes in it, and the part."""
        if sources.size == 0:
            return []
        first = sources.min()  # counting from zero would make a long program quadratic
        present = first + np.flatnonzero(np.bincount(sources - first))
        if present.size <= 4:
            places = [np.flatnonzero(sources == source) for source in present]
        else:
            order = np.argsort(sources, kind="stable")
            places = np.split(order, np.searchsorted(sources[order], present[1:]))
        indices = [Index.of(place) for place in places]
        return [
            (index, self._take(source, Index.of(index.take(positions))))
            for source, index in zip(present.tolist(), indices, strict=True)
        ]

    def _take(self, source: int, index: Index) -> Node:
        if self.sources[source].kind is SCALAR_CONSTANTS and index.size > 1:
            # A loop reads `h**2` anew on each pass. Keep it once, for as long as that is right.
            slots = index.array
            values = self.samples[:, slots]
            if (values == values[:, :1]).all():
                self.shared.append(np.stack([slots, np.full(slots.size, slots[0])]))
                index = Index.range(1, int(slots[0]))
        return self.graph.take(self.sources[source], index)
