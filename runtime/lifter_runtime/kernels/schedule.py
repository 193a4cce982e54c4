"""Fusion: which nodes are computed inside which loop, and which get an array of their own.

Nodes are placed from the result backwards. A node that is cheap, or has one reader, is computed
inside its readers' loops and never stored. Any other gets a loop of its own, at an earlier *stage*.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from lifter_runtime import costs
from lifter_runtime.graph.index import Index
from lifter_runtime.graph.kinds import Scatter, Take
from lifter_runtime.graph.nodes import Node
from lifter_runtime.kernels.vector_code import is_native

# A node at these positions: one for each pass of a loop, or a single one for all passes.
Value = tuple[Node, Index]
_ONLY = Index.range(1)


@dataclass(eq=False)
class Loop:
    size: int
    stage: int  # higher stages run first
    target: Node | None = None  # the scatter that it adds to, if it doesn't fill arrays of its own
    stores: list[tuple[Node, Index, Value]] = field(default_factory=list)
    # The values that it computes, operands first, and what each reads. It loads any other.
    body: dict[Value, tuple[Value, ...]] = field(default_factory=dict)


@dataclass
class NumpyStep:
    """A node that NumPy computes between loops, as it has no vector code or is a reduction."""

    node: Node
    stage: int


class Schedule:
    def __init__(self, output: Node, size: int, nodes: Sequence[Node]) -> None:
        self.loops: list[Loop] = []
        self.numpy_steps: list[NumpyStep] = []
        self._readers: dict[Node, dict[tuple[Loop, Index], None]] = defaultdict(dict)
        self._needed_whole: dict[Node, int] = {}  # by a NumPy step, at this stage
        self._shared_loops: dict[tuple[int, int], Loop] = {}
        self._composed: dict[tuple[Index, Index], Index] = {}
        self._operation_counts = _operation_counts(nodes)

        # The result is written in place if it is a scatter, and otherwise by one more loop.
        self.result = output
        if not _is_loopable_scatter(output) or output.size != size:
            self.result = output.graph.node(Scatter(size, (Index.range(size),)), (output,), size)
            self._scatter(self.result, 0)
        for node in reversed(nodes):
            self._place(node)
        for loop in self.loops:
            loop.body = dict(reversed(loop.body.items()))

    def _place(self, node: Node) -> None:
        readers = list(self._readers.pop(node, ()))
        whole = self._needed_whole.get(node)
        after = max([loop.stage for loop, _ in readers] + [-1 if whole is None else whole]) + 1
        if type(node.kind) is Take:
            for loop, at in readers:
                self._compute(node, loop, at)
            if whole is not None:
                self._numpy_step(node, whole + 1)
        elif _is_loopable_scatter(node):
            self._scatter(node, after)
        elif not is_native(node):
            self._numpy_step(node, after)
        elif whole is None and self._is_worth_repeating(node, [at for _, at in readers]):
            for loop, at in readers:
                self._compute(node, loop, at)
        else:
            joins = [
                loop.stage
                - (loop.target is None and at.is_identity(node.size) and loop.size == node.size)
                for loop, at in readers
            ]
            stage = max([*joins, -1 if whole is None else whole]) + 1
            if (node.size, stage) not in self._shared_loops:
                self.loops.append(Loop(node.size, stage))
                self._shared_loops[node.size, stage] = self.loops[-1]
            loop, everywhere = self._shared_loops[node.size, stage], Index.range(node.size)
            loop.stores.append((node, everywhere, (node, everywhere)))
            self._compute(node, loop, everywhere)

    def _is_worth_repeating(self, node: Node, places: list[Index]) -> bool:
        if self._operation_counts[node] <= costs.CHEAP_OPERATIONS:
            return len(places) <= 2 * costs.MAX_COPIES
        work = sum(at.size for at in places)
        return (
            len(places) <= costs.MAX_COPIES
            and work <= costs.REPEATED_WORK * node.size + costs.MAX_COPIES
        )

    def _compute(self, node: Node, loop: Loop, at: Index) -> None:
        inner = at
        if type(node.kind) is Take:
            key = node.kind.index, at
            inner = self._composed.get(key) or self._composed.setdefault(key, key[0].at(at))
        loop.body[node, at] = tuple(self._read(operand, loop, inner) for operand in node.operands)

    def _read(self, node: Node, loop: Loop, at: Index) -> Value:
        if node.size == 1 or at.is_uniform:
            at = _ONLY if node.size == 1 else Index.range(1, at.offset)
        self._readers[node][loop, at] = None
        return node, at

    def _scatter(self, node: Node, stage: int) -> None:
        assert isinstance(node.kind, Scatter)
        loops: dict[int, Loop] = {}
        for index, operand in zip(node.kind.indices, node.operands, strict=True):
            loop = loops.setdefault(index.size, Loop(index.size, stage, node))
            loop.stores.append((node, index, self._read(operand, loop, Index.range(index.size))))
        self.loops += sorted(loops.values(), key=lambda loop: -loop.size * len(loop.stores))

    def _numpy_step(self, node: Node, stage: int) -> None:
        self.numpy_steps.append(NumpyStep(node, stage))
        for operand in node.operands:
            self._needed_whole[operand] = max(stage, self._needed_whole.get(operand, stage))


def _is_loopable_scatter(node: Node) -> bool:
    """Whether it is a scatter, and not a long sum, which is left to NumPy."""
    return type(node.kind) is Scatter and not any(
        index.size > costs.LONG_SUM
        and index.strides[-1:] == (0,)
        and index.shape[-1] > costs.LONG_SUM_AXIS
        for index in node.kind.indices
    )


def _operation_counts(nodes: Sequence[Node]) -> dict[Node, int]:
    """The operations between each node and arrays that exist anyway, counted up to a few."""
    counts: dict[Node, int] = {}
    for node in nodes:
        below = sum(counts.get(operand, 0) for operand in node.operands if operand.size > 1)
        if type(node.kind) is Take:
            counts[node] = below
        elif is_native(node):
            slow = getattr(node.kind, "name", "") in costs.SLOW_OPERATIONS
            counts[node] = min(
                below + (costs.CHEAP_OPERATIONS + 1 if slow else 1), costs.CHEAP_OPERATIONS + 1
            )
    return counts
