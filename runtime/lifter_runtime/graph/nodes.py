"""Nodes, and the graph that makes each distinct one once."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from lifter_runtime import costs
from lifter_runtime.errors import TraceError
from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Index, c_strides
from lifter_runtime.graph.kinds import POINT, Input, Kind, Literal, Scatter, Take
from lifter_runtime.graph.operations import OPERATIONS, Operation

# The size of an input: automatic lifts append unknowns while the graph is being read.
UNBOUNDED = 1 << 60


def _operator(function: np.ufunc, reflected: bool = False) -> Callable[..., Node]:
    operation = OPERATIONS[function]

    def method(self: Node, *other: Any) -> Node:
        return self.graph.apply(operation, *((*other, self) if reflected else (self, *other)))

    return method


class Node:
    """A flat array. It takes NumPy's operators and ufuncs, so that rules read as formulas."""

    __slots__ = ("graph", "kind", "number", "operands", "site", "size", "varies")

    def __init__(self, graph: Graph, kind: Kind, operands: tuple[Node, ...], size: int) -> None:
        self.graph, self.kind, self.operands, self.size = graph, kind, operands, size
        self.number: int = next(graph.numbers)  # operands have lower numbers
        self.varies: bool = type(kind) is Input or any(operand.varies for operand in operands)
        self.site: int | None = None  # where the user's program computes it, if that is known

    @property
    def literal(self) -> float | None:
        return self.kind.value if type(self.kind) is Literal else None

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any) -> Node:
        if function not in OPERATIONS:
            raise TraceError(f"the derivative needs {function.__name__}, which has no rule")
        return self.graph.apply(OPERATIONS[function], *operands)

    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __neg__, __abs__ = _operator(np.negative), _operator(np.absolute)

    # Against a number these are formulas too. Between nodes they test identity, as keys need.
    def __eq__(self, other: object) -> Any:
        return np.equal(self, other) if isinstance(other, (int, float)) else self is other  # type: ignore[call-overload]

    def __ne__(self, other: object) -> Any:
        return 1 - (self == other) if isinstance(other, (int, float)) else self is not other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return " ".join([f"%{self.number} = {self.kind}", *[f"%{o.number}" for o in self.operands]])


class Graph:
    """Makes nodes, sharing equal ones and applying the simplifications that are exact."""

    def __init__(self) -> None:
        self.numbers = count()
        self._nodes: dict[tuple[Kind, tuple[Node, ...]], Node] = {}

    def forget(self) -> None:
        """Let go of the nodes that nothing else holds. Later nodes won't be shared with them."""
        self._nodes = {}

    def node(self, kind: Kind, operands: tuple[Node, ...], size: int) -> Node:
        node = self._nodes.get((kind, operands))
        if node is None:
            node = self._nodes[kind, operands] = Node(self, kind, operands, size)
        return node

    def literal(self, value: float) -> Node:
        return self.node(Literal(float(value)), (), 1)

    def input(self, index: Index, source: Input = POINT) -> Node:
        return self.take(self.node(source, (), UNBOUNDED), index)

    def take(self, source: Node, index: Index) -> Node:
        """`source[index]`, which has size 1 if that is one number throughout."""
        if source.size == 1 or index.is_identity(source.size):
            return source
        if type(source.kind) is Take:
            return self.take(source.operands[0], source.kind.index.at(index))
        if source.kind is ops.negative and not source.site:
            return -self.take(source.operands[0], index)
        if index.is_uniform:
            index = Index.range(1, index.offset)
        return self.node(Take(index), (source,), index.size)

    def full(self, source: Node, size: int) -> Node:
        """`source` at exactly this size."""
        if source.size == size:
            return source
        return self.node(Take(Index.strided(0, (size,), (0,))), (source,), size)

    def scatter(self, size: int, parts: Iterable[tuple[Index, Node]]) -> Node:
        """The sum of the parts, each placed at its index."""
        aligned: Node | None = None
        placed = []
        for index, part in (self._summed(*pair) for pair in parts):
            if index.is_identity(size):
                aligned = part if aligned is None else aligned + part
            elif index.present:
                placed.append((index, part))
        if not placed:
            return self.literal(0) if aligned is None else aligned
        if aligned is not None:
            placed.insert(0, (Index.range(size), aligned))
        indices, operands = zip(*placed, strict=True)
        return self.node(Scatter(size, indices), operands, size)

    def _summed(self, index: Index, part: Node) -> tuple[Index, Node]:
        """Add up the axes along which an index repeats, in a node of their own.

        Short ones are added as slices, which kernels fuse, and whose tangents keep their blocks.
        """
        if 0 not in index.strides:
            return index, part
        steps = c_strides(index.shape)
        axes = list(zip(index.shape, steps, index.strides, strict=True))
        summed = [(length, step) for length, step, stride in axes if stride == 0]
        kept = [axis for axis in axes if axis[2]]
        shape, own_steps, strides = zip(*kept, strict=True) if kept else ((), (), ())
        targets = Index.strided(index.offset, shape, strides)
        if not kept or prod(length for length, _ in summed) > costs.SHORT_SUM:
            places = iter(c_strides(shape))
            packed = Index.strided(0, index.shape, [s and next(places) for s in index.strides])
            return targets, self.node(Scatter(targets.size, (packed,)), (part,), targets.size)
        starts = Index.strided(0, *zip(*summed, strict=True)).array.tolist()
        slices = [self.take(part, Index.strided(start, shape, own_steps)) for start in starts]
        return targets, sum(slices[1:], slices[0])

    def concatenate(self, parts: Iterable[tuple[int, Node]]) -> Node:
        """The parts, each with its size, end to end."""
        placed, end = [], 0
        for size, part in parts:
            placed.append((Index.range(size, end), part))
            end += size
        return self.scatter(end, placed)

    def total(self, parts: Iterable[tuple[int, Node]]) -> Node:
        """The sum of all elements of the parts, each with its size."""
        return self.scatter(1, [(Index.strided(0, (n,), (0,)), part) for n, part in parts])

    def apply(self, operation: Operation, *operands: Node | float) -> Node:
        nodes = tuple(o if isinstance(o, Node) else self.literal(o) for o in operands)
        if operation.expansion is not None:
            return operation.expansion(*nodes)
        if all(node.literal is not None for node in nodes):
            with np.errstate(all="ignore"):
                return self.literal(operation.evaluate(*(n.kind.evaluate() for n in nodes))[0])
        simpler = self._simplify(operation, *nodes) if len(nodes) <= 2 else None
        if simpler is not None:
            return simpler
        return self.node(operation, nodes, max(node.size for node in nodes))

    def _simplify(self, operation: Operation, a: Node, b: Node | None = None) -> Node | None:
        if b is None:
            undone = (operation, a.kind) in ((ops.negative, ops.negative), (ops.square, ops.root))
            return a.operands[0] if undone else None
        if operation is ops.add and b.kind is ops.negative:
            return a - b.operands[0]
        if operation is ops.scale and (a.literal or b.literal in (1, -1)):
            return a * b
        if operation is ops.multiply:
            if a is b:
                return self.apply(ops.square, a)
            for factor, other in ((a, b), (b, a)):
                if factor.literal in (1, -1):
                    return other if factor.literal == 1 else -other
        if operation is ops.power and b.literal in ops.FIXED_POWERS:
            return self.apply(ops.FIXED_POWERS[b.literal], a)
        return None

    def rebuild(self, node: Node, operands: Sequence[Node]) -> Node:
        """A node of the same kind and size on other operands."""
        same = all(new is old for new, old in zip(operands, node.operands, strict=True))
        return node if same else self.node(node.kind, tuple(operands), node.size)


Rows = list[tuple[int, Node]]  # the parts of a vector, each with its size


def ancestry(
    outputs: Iterable[Node], operands: Callable[[Node], Iterable[Node]] = attrgetter("operands")
) -> list[Node]:
    """The outputs and all that they read, operands first."""
    seen = set(outputs)
    pending = list(seen)
    while pending:
        for operand in operands(pending.pop()):
            if operand not in seen:
                seen.add(operand)
                pending.append(operand)
    return sorted(seen, key=lambda node: node.number)
