"""The graphs of J v and of Jᵀ w, for a program whose operators leave no sparse matrix to store.

The partials are a graph of their own, computed once at each point. A product only reads them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lifter_runtime.derivatives.vector import SEEDS, Dependence, LinearizedGraph, is_matrix_product
from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import POINT, Input, Kind, Scan
from lifter_runtime.graph.nodes import Node, Rows, ancestry
from lifter_runtime.graph.operators import Operator

PARTIALS = Input("partials")


@dataclass(frozen=True)
class _PartialSums(Operator):
    shape: tuple[int, int, int]
    is_backward: bool = False

    def evaluate(self, *operands: Array) -> Array:
        order = slice(None, None, -1 if self.is_backward else 1)
        return np.cumsum(operands[0].reshape(self.shape)[:, order], axis=1)[:, order].ravel()

    def transposed(self, place: int) -> Operator:
        return _PartialSums(self.shape, not self.is_backward)


def as_operator(kind: Kind) -> Operator | None:
    if isinstance(kind, Scan) and kind.function is np.add:
        return _PartialSums(kind.shape)
    return kind if isinstance(kind, Operator) else None


class ProductGraphs(LinearizedGraph):
    """With `stores`, the products read the varying partials from `partials`, as an input."""

    def __init__(self, rows: Rows, num_columns: int, stores: bool = True) -> None:
        super().__init__(rows, num_columns)
        self.graph = rows[0][1].graph
        read = [
            factor
            for node, found in self.dependences.items()
            for d in found
            for factor in (self._others(node, d) if as_operator(node.kind) else [d.partial])
        ]
        self.partials: Rows = [(n.size, n) for n in dict.fromkeys(read) if n.varies and stores]
        starts = np.cumsum([0, *[size for size, _ in self.partials]]).tolist()
        self._stored = {
            node: self.graph.input(Index.range(size, start), PARTIALS)
            for (size, node), start in zip(self.partials, starts, strict=False)
        }

    def _dependences(self, node: Node) -> Iterator[Dependence]:
        if as_operator(node.kind) is None:
            yield from super()._dependences(node)
            return
        for place, operand in enumerate(node.operands):
            if operand in self.dependences:  # its one "row" says which operand it is
                whole = Index.range(operand.size)
                yield Dependence(operand, Index.range(1, place), whole, node.graph.literal(1))

    @staticmethod
    def _others(node: Node, d: Dependence) -> list[Node]:
        return [other for place, other in enumerate(node.operands) if place != d.rows.offset]

    def _applied(self, node: Node, d: Dependence, vector: Node, back: bool) -> Node:
        """An operator's product, or its transposed one, with a vector in one operand's place."""
        operator, place = as_operator(node.kind), d.rows.offset
        assert operator is not None
        operator = operator.transposed(place) if back else operator
        given, found = (node.size, d.operand.size) if back else (d.operand.size, node.size)
        operands = [self._stored.get(other, other) for other in self._others(node, d)]
        operands.insert(place, self.graph.full(vector, given))
        return self.graph.node(operator, (*operands,), found)

    def times(self, seeds: Node | None = None, careful: bool = False) -> Node:
        """J v. If `careful`, zeros cancel infinities."""
        graph, tangents = self.graph, dict[Node, Node]()
        parts = list(self.moving_parts(np.ones(self.num_rows, bool)))
        for node in ancestry([node for _, node in parts], self.moving_operands):
            terms = []
            for d in self.dependences[node]:
                tangent, partial = tangents[d.operand], self._stored.get(d.partial, d.partial)
                if as_operator(node.kind):
                    term = self._applied(node, d, tangent, False)
                elif is_matrix_product(node, d):
                    operands = partial, graph.full(tangent, d.operand.size)
                    term = graph.node(node.kind, operands, node.size)
                else:
                    terms.append(
                        (d.rows, _chained(graph.take(tangent, d.columns), partial, careful))
                    )
                    continue
                terms.append((Index.range(node.size), term))
            is_input = node.kind is POINT
            start = seeds or graph.input(Index.range(self.num_columns), SEEDS)
            tangents[node] = start if is_input else graph.scatter(node.size, terms)
        return graph.scatter(self.num_rows, [(rows, tangents[node]) for rows, node in parts])

    def transposed_times(self, seeds: Node | None = None, careful: bool = False) -> Node:
        """Jᵀ w, likewise."""
        graph = self.graph
        seeds = seeds or graph.input(Index.range(self.num_rows), SEEDS)
        terms: dict[Node, list[tuple[Index, Node]]] = {node: [] for node in self.dependences}
        for rows, node in self.moving_parts(np.ones(self.num_rows, bool)):
            steps = (int(node.size == rows.size),)
            terms[node].append((Index.strided(0, (rows.size,), steps), graph.take(seeds, rows)))
        for node in reversed(self.dependences):
            if node.kind is not POINT and terms[node]:
                adjoint = graph.scatter(node.size, terms[node])
                for d in self.dependences[node]:
                    if as_operator(node.kind):
                        term = self._applied(node, d, adjoint, True)
                    else:
                        partial = self._stored.get(d.partial, d.partial)
                        term = _chained(graph.take(adjoint, d.rows), partial, careful)
                    terms[d.operand].append((d.columns, term))
        found = [term for node in terms if node.kind is POINT for term in terms[node]]
        return graph.scatter(self.num_columns, found)


def _chained(vector: Node, partial: Node, careful: bool) -> Node:
    if not careful or partial.literal is not None:
        return vector * partial
    return ops.scale(partial != 0, ops.scale(vector, partial))
