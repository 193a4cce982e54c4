"""The part of a program that doesn't depend on z, computed once for each set of parameters."""

from collections.abc import Sequence

import numpy as np

from lifter_runtime import costs
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import PARAMETERS, Numbers, Parameter
from lifter_runtime.graph.nodes import Node, ancestry
from lifter_runtime.kernels.interpreter import Interpreter


class Folding:
    def __init__(self, results: Sequence[Node]) -> None:
        self._results, self._nodes = results, ancestry(results)
        parameters = {n: n.kind for n in self._nodes if type(n.kind) is Parameter}
        computed = [node for node in self._nodes if node not in parameters]
        self._parameters = parameters
        self._afresh = Interpreter(list(parameters), computed, results)
        self._is_large = any(node.size >= costs.REMEMBERED_SIZE for node in computed)
        self._last: dict[Node, Array] | None = None

    def run(self, numbers: Numbers) -> list[Array]:
        with np.errstate(all="ignore"):
            if self._last is None:
                # Most programs get one set of parameters, so the first keeps no intermediates.
                values = self._afresh.run([numbers[kind] for kind in self._parameters.values()])
                self._last = {} if self._is_large else None
            else:
                values = self._updated(self._last, numbers)
        return [np.ascontiguousarray(array) for array in values]

    def _updated(self, last: dict[Node, Array], numbers: Numbers) -> list[Array]:
        """Compute only what follows from a changed parameter: not a mesh, when a rate changes."""
        now: dict[Node, Array] = {}
        for node in self._nodes:
            if node in self._parameters:
                given = numbers[self._parameters[node]]
                same = node in last and np.array_equal(
                    given.view(np.int64), last[node].view(np.int64)
                )
                now[node] = last[node] if same else given
            elif node in last and all(now[operand] is last[operand] for operand in node.operands):
                now[node] = last[node]
            else:
                values = node.kind.evaluate(*[now[operand] for operand in node.operands])
                now[node] = np.ascontiguousarray(values)
        self._last = now
        return [now[node] for node in self._results]


class Refolding:
    """The same in two stages, of which only the second reads a system's own parameters."""

    def __init__(self, results: Sequence[Node]) -> None:
        nodes = ancestry(results)
        sources = [node for node in nodes if node.kind == PARAMETERS]
        moving = set(sources)
        for node in nodes:
            if not moving.isdisjoint(node.operands):
                moving.add(node)
        computed = [node for node in nodes if node in moving and node.operands]
        read = [*results, *[operand for node in computed for operand in node.operands]]
        held = [node for node in dict.fromkeys(read) if node not in moving]
        self.first_stage = Folding(held)
        self._second = Interpreter([*held, *sources], computed, results)
        self.reads_parameters = bool(sources)

    @np.errstate(all="ignore")
    def run(self, held: list[Array], parameters: Array) -> list[Array]:
        """`held` is from the first stage."""
        values = self._second.run([*held, parameters] if self.reads_parameters else held)
        return list(map(np.ascontiguousarray, values))
