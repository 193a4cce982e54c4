"""The NumPy tier: each node in turn, with no set-up."""

from collections.abc import Sequence
from typing import Any

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.nodes import Node


class Interpreter:
    """Computes `results` from `given`, through `nodes`, and drops each value after its last use."""

    def __init__(
        self, given: Sequence[Node], nodes: Sequence[Node], results: Sequence[Node]
    ) -> None:
        slots = {node: slot for slot, node in enumerate([*given, *nodes])}
        last_use = {operand: node for node in nodes for operand in node.operands}
        for result in results:
            last_use.pop(result, None)
        self._steps = [
            (
                node.kind.evaluate,
                [slots[operand] for operand in node.operands],
                [slots[operand] for operand in node.operands if last_use.get(operand) is node],
            )
            for node in nodes
        ]
        self._results = [slots[result] for result in results]

    def run(self, given: Sequence[Array]) -> list[Array]:
        values: list[Any] = list(given)
        for evaluate, operands, finished in self._steps:
            values.append(evaluate(*[values[slot] for slot in operands]))
            for slot in finished:
                values[slot] = None
        return [values[slot] for slot in self._results]
