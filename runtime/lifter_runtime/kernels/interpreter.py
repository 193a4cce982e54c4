"""The NumPy tier: each node in turn, with no set-up."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinks import Test
from lifter_runtime.graph.nodes import Node


class Interpreter:
    """Computes `results` from `given`, through `nodes`, and drops each value after its last use."""

    def __init__(
        self,
        given: Sequence[Node],
        nodes: Sequence[Node],
        results: Sequence[Node],
        kinks: Mapping[Node, Test] | None = None,
        evaluator: Callable[[Node], Callable[..., Any]] = lambda node: node.kind.evaluate,
    ) -> None:
        slots = {node: slot for slot, node in enumerate([*given, *nodes])}
        last_use = {operand: node for node in nodes for operand in node.operands}
        for result in results:
            last_use.pop(result, None)
        self._steps = [
            (
                evaluator(node),
                [slots[operand] for operand in node.operands],
                [slots[operand] for operand in node.operands if last_use.get(operand) is node],
                kinks.get(node) if kinks else None,
            )
            for node in nodes
        ]
        self._results = [slots[result] for result in results]

    def run(self, given: Sequence[Array], fired: list[bool] | None = None) -> list[Array]:
        """`fired`, if it is an empty list, gets an item when a node is at its kink."""
        values: list[Any] = list(given)
        for evaluate, operands, finished, test in self._steps:
            values.append(evaluate(*[values[slot] for slot in operands]))
            if test and fired == [] and test(values[-1], *[values[s] for s in operands]).any():
                fired.append(True)
            for slot in finished:
                values[slot] = None
        return [values[slot] for slot in self._results]
