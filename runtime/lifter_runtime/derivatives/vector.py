"""Vector forward mode and its transpose, graph to graph.

Forward mode carries a *tangent* beside each value: its derivative along a direction in z, the
*seed*. Vector mode carries several at once. Here a node's tangents lie end to end in one node that
is `width` times as long, so the graph has the same number of nodes for any number of seeds.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lifter_runtime.derivatives.forward import differentiable_operands, partials_of
from lifter_runtime.derivatives.zeros import chain_rule
from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import POINT, Input, Product, Scatter, Stepwise, Supplied, Take
from lifter_runtime.graph.nodes import Node, Rows, ancestry
from lifter_runtime.graph.operations import Operation

SEEDS = Input("seeds")  # one after another, each as long as z or, for the transpose, as the rows


class Dependence(NamedTuple):
    """A node's Jacobian in one operand. Entry k is `partial[k]`, at `(rows[k], columns[k])`."""

    operand: Node
    rows: Index
    columns: Index
    partial: Node
    chain: Callable[[Node, Node], Any] = ops.multiply  # of a tangent and the partial


class LinearizedGraph:
    """The dependences on the way from z to some rows. Running sums must have been cut."""

    def __init__(self, rows: Rows, num_columns: int) -> None:
        self.rows, self.num_columns = rows, num_columns
        self.num_rows = sum(size for size, _ in rows)
        self.dependences: dict[Node, list[Dependence]] = {}  # of the nodes that move with z
        for node in ancestry([node for size, node in rows if size], differentiable_operands):
            found = list(self._dependences(node)) if node.varies else []
            if found or node.kind is POINT:
                self.dependences[node] = found

    def size(self, node: Node) -> int:
        return self.num_columns if node.kind is POINT else node.size

    @property
    def largest(self) -> int:
        """The most elements that one seed puts into one array."""
        sizes = [
            d.rows.size
            for node, found in self.dependences.items()
            for d in found
            if not is_matrix_product(node, d)
        ]
        return max(self.num_columns, self.num_rows, *sizes, *map(self.size, self.dependences))

    def _dependences(self, node: Node) -> Iterator[Dependence]:
        kind, graph, moves = node.kind, node.graph, self.dependences.__contains__
        if isinstance(kind, Operation):
            for place, operand, partial in partials_of(node, moves):
                places = Index.range(node.size), _spread(operand, node.size)
                yield Dependence(operand, *places, partial, chain_rule(kind, place))
        elif type(kind) is Take and moves(node.operands[0]):
            yield Dependence(node.operands[0], Index.range(node.size), kind.index, graph.literal(1))
        elif type(kind) is Scatter:
            for index, operand in zip(kind.indices, node.operands, strict=True):
                if moves(operand):
                    yield Dependence(operand, index, _spread(operand, index.size), graph.literal(1))
        elif type(kind) is Product:
            entries, vector = node.operands
            if moves(vector):
                yield Dependence(vector, kind.rows, kind.columns, entries)
            if moves(entries):
                factors = graph.take(vector, kind.columns)
                yield Dependence(entries, kind.rows, Index.range(entries.size), factors)
        elif isinstance(kind, Supplied):
            if moves(node.operands[0]) and kind.columns.size:
                slopes = graph.node(kind.slopes, node.operands, kind.columns.size)
                chain = chain_rule(ops.linear_term, 0)
                yield Dependence(node.operands[0], kind.rows, kind.columns, slopes, chain)
        else:
            assert type(kind) in (Input, Stepwise, Take), kind

    def moving_parts(self, wanted: Array) -> Iterator[tuple[Index, Node]]:
        """The parts of the result that move and have a wanted row, each with its rows."""
        start = 0
        for size, node in self.rows:
            if node in self.dependences and wanted[start : start + size].any():
                yield Index.range(size, start), node
            start += size

    def product(self, width: int, wanted: Array) -> Node:
        """J s for each of `width` seeds, end to end. Rows that aren't `wanted` may be left zero."""
        graph, repeated = self.rows[0][1].graph, cache(_repeated)
        parts = list(self.moving_parts(wanted))
        tangents: dict[Node, Node] = {}

        def read(node: Node, index: Index) -> Node:
            return graph.take(tangents[node], repeated(index, width, self.size(node)))

        for node in ancestry([node for _, node in parts], self.moving_operands):
            if node.kind is POINT:
                tangents[node] = graph.input(Index.range(width * self.num_columns), SEEDS)
                continue
            terms = []
            for d in self.dependences[node]:
                if is_matrix_product(node, d):
                    seeds = graph.full(tangents[d.operand], width * d.operand.size)
                    kind, size = replace(node.kind, vectors=width), width * node.size  # type: ignore[type-var]
                    terms.append((Index.range(size), graph.node(kind, (d.partial, seeds), size)))
                else:
                    partial = graph.take(d.partial, repeated(Index.range(d.rows.size), width, 0))
                    term = d.chain(read(d.operand, d.columns), partial)
                    terms.append((repeated(d.rows, width, node.size), term))
            tangents[node] = graph.scatter(width * node.size, terms)
        return graph.scatter(
            width * self.num_rows,
            [
                (repeated(rows, width, self.num_rows), read(node, _spread(node, rows.size)))
                for rows, node in parts
            ],
        )

    def transposed_product(self, width: int, wanted: Array) -> Node:
        """Jᵀ s for each of `width` seeds, which must be zero in the rows that aren't `wanted`.

        This is reverse mode: the same dependences, backwards, with rows and columns exchanged.
        """
        graph, repeated = self.rows[0][1].graph, cache(_repeated)
        terms: dict[Node, list[tuple[Index, Node]]] = {node: [] for node in self.dependences}
        for rows, node in self.moving_parts(wanted):
            seeds = graph.input(repeated(rows, width, self.num_rows), SEEDS)
            terms[node].append((repeated(_spread(node, rows.size), width, node.size), seeds))
        result = []
        for node in reversed(self.dependences):
            if node.kind is POINT:
                result += terms[node]
            elif terms[node]:
                adjoint = graph.scatter(width * node.size, terms[node])
                for d in self.dependences[node]:
                    partial = graph.take(d.partial, repeated(Index.range(d.rows.size), width, 0))
                    term = graph.take(adjoint, repeated(d.rows, width, node.size)) * partial
                    terms[d.operand].append(
                        (repeated(d.columns, width, self.size(d.operand)), term)
                    )
        return graph.scatter(width * self.num_columns, result)

    def moving_operands(self, node: Node) -> list[Node]:
        return [d.operand for d in self.dependences[node]]


def is_matrix_product(node: Node, dependence: Dependence) -> bool:
    """Whether it is a matrix times the tangents, which needs no array of all the terms."""
    return type(node.kind) is Product and dependence.columns is node.kind.columns


def _spread(node: Node, size: int) -> Index:
    """The element of a node that each of `size` readers gets. A single one is broadcast."""
    return Index.range(size) if node.size == size else Index.strided(0, (size,), (0,))


def _repeated(index: Index, times: int, step: int) -> Index:
    """The positions several times over, `step` further on each time."""
    if index.listed is None:
        return Index.strided(index.offset, (times, *index.shape), (step, *index.strides))
    return index if times == 1 else Index.of(np.add.outer(step * np.arange(times), index.listed))
