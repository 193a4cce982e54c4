"""The block sweep: forward mode on sparse tangents, graph to graph.

It pushes the identity through the graph and stores only the entries that can be nonzero, so one
sweep finds the pattern and the nodes that compute the values, and needs no colours. Griewank and
Walther (2008), "Evaluating Derivatives", chapter 7, call this the sparse forward mode.
"""

from collections.abc import Callable, Iterable, Iterator

from lifter_runtime.derivatives.tangent import Block, Tangent
from lifter_runtime.derivatives.zeros import chain_rule
from lifter_runtime.errors import TraceError
from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Index
from lifter_runtime.graph.kinds import POINT, Input, Product, Scatter, Stepwise, Supplied, Take
from lifter_runtime.graph.nodes import Node, ancestry
from lifter_runtime.graph.operations import Operation
from lifter_runtime.graph.operators import Operator

NOT_FORMED = (
    "this needs the matrix of a Fourier transform or a wide convolution that is too large to form. "
    "Use lifter.linearize, lifter.gradient or a solver, which only apply it."
)


class Forward:
    """The tangents of nodes with respect to z. Running sums must have been cut."""

    def __init__(self) -> None:
        self.tangents: dict[Node, Tangent] = {}

    def run(self, rows: Iterable[tuple[int, Node]]) -> list[Tangent]:
        rows = list(rows)
        for node in ancestry([node for _, node in rows], differentiable_operands):
            if node not in self.tangents:
                self.tangents[node] = self._rule(node) if node.varies else Tangent(node.size)
        return [self.spread(node, size) if size else Tangent(0) for size, node in rows]

    def gathered(self, node: Node, index: Index) -> Tangent:
        """The tangent of `node[index]`."""
        tangent = self.tangents[node]
        if not index.is_injective:
            tangent = self.tangents[node] = tangent.deduplicated()
        return tangent.take(index)

    def spread(self, node: Node, size: int) -> Tangent:
        """The tangent of a node at the size it is broadcast to."""
        if node.size == size:
            return self.tangents[node]
        return self.gathered(node, Index.strided(0, (size,), (0,)))

    def through(self, node: Node, operand: Node, partial: Node) -> Tangent:
        """The tangent of an elementwise node's operand."""
        return self.spread(operand, node.size)

    def _rule(self, node: Node) -> Tangent:
        kind, graph = node.kind, node.graph
        if type(kind) is Take:
            if node.operands[0].kind is POINT:
                return Tangent(node.size).add(
                    [(Index.range(node.size), kind.index, graph.literal(1))]
                )
            return self.gathered(node.operands[0], kind.index)
        if type(kind) in (Input, Stepwise):
            return Tangent(node.size)
        if type(kind) is Product:
            entries, vector = node.operands
            if kind.diagonals:
                # Where a diagonal has no entry its term is garbage, but the tangent is absent.
                products = [
                    graph.node(Take(a), (entries,), a.size) * graph.node(Take(b), (vector,), b.size)
                    for a, b in kind.diagonals
                ]
                return self.run([(node.size, sum(products[1:], products[0]))])[0]
            terms = graph.full(entries * graph.take(vector, kind.columns), kind.columns.size)
            return self.run([(node.size, graph.scatter(node.size, [(kind.rows, terms)]))])[0]
        if isinstance(kind, Supplied):
            if not (kind.columns.size and self.tangents[node.operands[0]].blocks):
                return Tangent(node.size)
            slopes = graph.node(kind.slopes, node.operands, kind.columns.size)
            terms = ops.linear_term(graph.take(node.operands[0], kind.columns), slopes)
            return self.run([(node.size, graph.scatter(node.size, [(kind.rows, terms)]))])[0]
        if type(kind) is Scatter:
            pairs = zip(kind.indices, node.operands, strict=True)
            parts = [(index, self.spread(operand, index.size)) for index, operand in pairs]
            blocks = [b for index, part in parts for b in part.scatter(index)]
            return _sum(node.size, [part for _, part in parts], blocks)
        if isinstance(kind, Operator):
            raise TraceError(NOT_FORMED)
        assert isinstance(kind, Operation)
        return self._elementwise(node, kind)

    def _elementwise(self, node: Node, operation: Operation) -> Tangent:
        graph = node.graph
        parts: list[Tangent] = []
        blocks: list[Block] = []
        for place, operand, partial in partials_of(node, lambda o: self.tangents[o].blocks):
            tangent = self.through(node, operand, partial)
            chain = chain_rule(operation, place, tangent.steep, tangent.overflows)
            parts.append(tangent)
            blocks += [(r, c, chain(value, graph.take(partial, r))) for r, c, value in tangent]
        result = _sum(node.size, parts, blocks)
        result.steep |= bool(operation.singular) and operation is not ops.scale
        result.overflows |= operation is ops.exp
        return result


def partials_of(node: Node, moves: Callable[[Node], object]) -> Iterator[tuple[int, Node, Node]]:
    """For each operand of an elementwise node that moves with z: its place, it, and the partial."""
    assert isinstance(node.kind, Operation)
    for place, (operand, rule) in enumerate(zip(node.operands, node.kind.partials, strict=True)):
        if rule is not None and moves(operand):
            partial = rule(node, *node.operands)
            yield (
                place,
                operand,
                partial if isinstance(partial, Node) else node.graph.literal(partial),
            )


def differentiable_operands(node: Node) -> Iterable[Node]:
    """The operands whose tangents a node's own needs."""
    if not node.varies or type(node.kind) is Stepwise:
        return ()
    if isinstance(node.kind, Operation):
        return [o for o, rule in zip(node.operands, node.kind.partials, strict=True) if rule]
    return node.operands


def _sum(size: int, parts: list[Tangent], blocks: list[Block]) -> Tangent:
    result = Tangent(
        size,
        steep=any(part.steep for part in parts),
        overflows=any(part.overflows for part in parts),
        halvings=max((part.halvings for part in parts), default=0),
    )
    result = result.add(blocks).tidied()
    if parts:
        grew = result.entries > max(part.entries for part in parts) and size > 1
        result.widenings = max(part.widenings for part in parts) + grew
    return result
