"""Cutting a graph: finding the nodes that make its derivative dense, and making them unknowns.

A value that reads w unknowns and is read r times puts w × r entries into the Jacobian: its *fill*.
To *cut* it is to give it a column of z and an equation, which takes w + r + 1 entries instead.
That is lifting, done on the graph and not on the source.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lifter_runtime import costs
from lifter_runtime.derivatives.forward import Forward, differentiable_operands
from lifter_runtime.derivatives.tangent import Tangent
from lifter_runtime.graph.index import Index
from lifter_runtime.graph.kinds import Scan
from lifter_runtime.graph.nodes import Node, Rows, ancestry
from lifter_runtime.graph.operations import OPERATIONS, Operation
from lifter_runtime.graph.sites import Site


def substitute(
    nodes: Sequence[Node], cuts: Sequence[Node], first_column: int
) -> tuple[dict[Node, Node], Rows]:
    """Each node with the cuts read from z, from `first_column` on, and the cuts' equations."""
    if not cuts:
        return {node: node for node in nodes}, []
    graph = cuts[0].graph
    starts = np.cumsum([first_column] + [cut.size for cut in cuts]).tolist()
    columns = dict(zip(cuts, starts, strict=False))
    image: dict[Node, Node] = {}
    equations: dict[Node, Node] = {}
    for node in ancestry([*nodes, *cuts]):
        image[node] = graph.rebuild(node, [image[operand] for operand in node.operands])
        if node in columns:
            unknown = graph.input(Index.range(node.size, columns[node]))
            equations[node] = unknown - _definition(image[node], unknown)
            image[node] = unknown
    return image, [(cut.size, equations[cut]) for cut in cuts]


def with_cuts(rows: Rows, cuts: Sequence[Node], first_column: int) -> tuple[dict[Node, Node], Rows]:
    """What `substitute` makes of each node, and the rows followed by the cuts' equations."""
    image, equations = substitute([node for _, node in rows], cuts, first_column)
    return image, [(size, image[node]) for size, node in rows] + equations


def running_sums(nodes: Sequence[Node]) -> list[Node]:
    """Those that are always cut, as only their recurrences are sparse."""
    return [node for node in nodes if node.varies and isinstance(node.kind, Scan)]


def _definition(node: Node, unknown: Node) -> Node:
    """What a cut node equals. A running sum is written as its recurrence, which is sparse."""
    if not isinstance(node.kind, Scan):
        return node
    graph, (outer, length, inner) = node.graph, node.kind.shape

    def layers(start: int, count: int) -> Index:
        return Index.strided(start * inner, (outer, count * inner), (length * inner, 1))

    terms, first, rest = node.operands[0], layers(0, 1), layers(1, length - 1)
    steps = OPERATIONS[node.kind.function](
        graph.take(unknown, layers(0, length - 1)), graph.take(terms, rest)
    )
    return graph.scatter(node.size, [(first, graph.take(terms, first)), (rest, steps)])


@dataclass
class Differentiated:
    cuts: list[Node]  # in the order of their columns
    rows: Rows  # the given rows, then the cuts' equations
    tangents: list[Tangent]


def differentiate(
    rows: Rows,
    num_columns: int,
    policy: costs.CutPolicy,
    sites: Sequence[Site] = (),
    cuts: Sequence[Node] = (),
) -> Differentiated:
    """Differentiate with the given cuts, followed by those that the policy calls for."""
    reached = ancestry([node for _, node in rows], differentiable_operands)
    found = set(running_sums(reached))
    while True:
        every = [*cuts, *sorted(found.difference(cuts), key=lambda node: node.number)]
        image, cut_rows = with_cuts(rows, every, num_columns)
        origins = {new: old for old, new in image.items()} if every else {n: n for n in reached}
        sweep = _CutFinder(policy, sites, origins, num_columns + sum(cut.size for cut in every))
        tangents = sweep.run(cut_rows)
        if not sweep.found:
            return Differentiated(every, cut_rows, tangents)
        found |= sweep.found


class _CutFinder(Forward):
    """A sweep that notes where fill would start, and goes on as if an unknown stood there.

    `origins` gives the uncut graph's node for each one here, and `spare` is the next free column.
    """

    def __init__(
        self, policy: costs.CutPolicy, sites: Sequence[Site], origins: dict[Node, Node], spare: int
    ) -> None:
        super().__init__()
        self.policy, self.sites, self.origins, self.spare = policy, sites, origins, spare
        self.found: set[Node] = set()
        self._stand_ins: dict[Node, Tangent] = {}

    def gathered(self, node: Node, index: Index) -> Tangent:
        if node in self._stand_ins:
            return self._stand_ins[node].take(index)
        tangent, policy = self.tangents[node], self.policy
        if node in self.origins and tangent.blocks:
            if (
                tangent.widenings >= costs.LONG_RECURRENCE
                and tangent.entries >= costs.RECURRENCE_WIDTH * node.size
            ):
                return self._cut(node, [node]).take(index)
            if not index.is_injective and tangent.is_wide(policy.width):
                reads = index.counts(node.size)
                wide = (tangent.widths >= policy.width) & (reads > 1)
                widths, reads = tangent.widths[wide].astype(float), reads[wide]
                lifted = widths.sum() + reads.sum() + 2 * node.size
                if widths @ reads > max(policy.entries, costs.CUT_GAIN * lifted):
                    return self._cut(node, self._sources(node)).take(index)
        return super().gathered(node, index)

    def through(self, node: Node, operand: Node, partial: Node) -> Tangent:
        tangent, policy = self.tangents[operand], self.policy
        if policy.curvature and partial.varies and operand in self.origins:
            is_wide = operand not in self._stand_ins and tangent.is_wide(policy.width)
            widths = tangent.widths[tangent.widths >= policy.width] if is_wide else np.zeros(1)
            if np.square(widths, dtype=float).sum() > max(
                policy.entries, costs.CURVATURE_CUT_GAIN * operand.size
            ):
                self._cut(operand, self._sources(operand))
        if operand in self._stand_ins and operand.size == node.size:
            return self._stand_ins[operand]
        return super().through(node, operand, partial)

    def _cut(self, node: Node, sources: list[Node]) -> Tangent:
        self.found.update(self.origins[source] for source in sources)
        seed = Index.range(node.size), Index.range(node.size, self.spare), node.graph.literal(1)
        self.spare += node.size
        self._stand_ins[node] = Tangent(node.size).add([seed])
        return self._stand_ins[node]

    def _sources(self, node: Node) -> list[Node]:
        """Where to cut so that `node` is narrow: at the author's first variable, if any."""
        chain = [node]
        while len(wide := self._wide_operands(chain[-1])) == 1:
            chain.append(wide[0])
        chain.reverse()
        for place, link in enumerate(chain):
            if self._name(link):
                # One call, such as `mean`, is several nodes, of which the last is the variable.
                site = self.origins[link].site
                return [[n for n in chain[place:] if self.origins[n].site == site][-1]]
        named = [n for operand in wide for n in self._first_named(operand)]
        return named if named and len(named) == len(wide) else chain[:1]

    def _first_named(self, node: Node) -> list[Node]:
        while not self._name(node) and len(wide := self._wide_operands(node)) == 1:
            node = wide[0]
        return [node] if self._name(node) else []

    def _wide_operands(self, node: Node) -> list[Node]:
        if not isinstance(node.kind, Operation):
            return []
        return [
            operand
            for operand in dict.fromkeys(differentiable_operands(node))
            if operand.size == node.size
            and operand in self.origins
            and self.tangents[operand].is_wide(self.policy.width)
        ]

    def _name(self, node: Node) -> str | None:
        site = self.origins[node].site
        return self.sites[site].name if site and self.sites else None
