"""One node of a graph, ready to be evaluated many times."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lifter_runtime import costs
from lifter_runtime.concurrency import Lock, delaying_forks
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import Input, Inputs, Numbers, Scatter
from lifter_runtime.graph.kinks import watched
from lifter_runtime.graph.nodes import Node, ancestry
from lifter_runtime.kernels.folding import Folding, Refolding
from lifter_runtime.kernels.interpreter import Interpreter

if TYPE_CHECKING:
    from lifter_runtime.kernels.compiled import Compiled


class Program:
    """Starts in NumPy, and compiles once it has spent there about what compiling costs.

    However many calls follow, that takes at most about twice as long as the better of the two.
    A program that `watches` reports whether any of its operations was exactly at a kink.
    """

    def __init__(self, output: Node, size: int, watches: bool = False) -> None:
        self.output, self.size = output, size
        nodes = ancestry([output])
        self.inputs = [node for node in nodes if type(node.kind) is Input]
        self.varying = [node for node in nodes if node.varies and node not in self.inputs]
        self.kinks = watched(nodes) if watches else {}
        read = [operand for node in self.varying for operand in node.operands]
        self.constants = [node for node in dict.fromkeys([*read, output]) if not node.varies]
        self._folding = Folding(self.constants)
        # A final scatter, as a Jacobian's is, goes straight into the caller's array.
        is_scatter = type(output.kind) is Scatter and output.varies and output.size == size
        self._fill: Any = output.kind.fill if is_scatter else np.copyto  # type: ignore[attr-defined]
        steps = self.varying[:-1] if is_scatter else self.varying
        results = output.operands if is_scatter else [output]
        self._interpreter = Interpreter([*self.inputs, *self.constants], steps, results, self.kinks)

        self.compiled: Compiled | None = None
        self._lock = Lock()
        scatters = [node.kind for node in self.varying if type(node.kind) is Scatter]
        moved = sum(index.size for kind in scatters for index in kind.indices)
        elements = sum(node.size for node in self.varying) + 2 * moved
        self.numpy_seconds = costs.numpy_seconds(len(self.varying), elements)
        code = len(self.varying) + 2 * sum(len(kind.indices) for kind in scatters)
        self._budget = self.compile_seconds = costs.compile_seconds(code, moved)
        if elements > costs.UNCACHED_SIZE * len(self.varying):
            self._budget /= costs.UNCACHED_SLOWDOWN
        self.is_too_long = code > costs.MAX_COMPILED_NODES
        self._compilable = not self.is_too_long and code > 0 and size > 0 and output.varies

    def bind(self, numbers: Numbers) -> list[Array]:
        """The constants that `run` needs, for these parameters."""
        return self._folding.run(numbers)

    @cached_property
    def refolding(self) -> Refolding:
        """Gives those constants again when only a system's own parameters have changed."""
        return Refolding(self.constants)

    def run(
        self,
        constants: list[Array],
        inputs: Inputs,
        out: Array,
        compile: bool | None = None,
        fired: list[bool] | None = None,
    ) -> Array:
        """Fill `out`. All arrays are flat, contiguous float64. `compile` forces a tier.

        `fired`, if it is an empty list, gets an item when an operation is at its kink.
        """
        if self._compilable and (compile or (compile is None and self._budget <= 0)):
            self._compile()
        if self.compiled is not None and compile is not False:
            if self.compiled.run(constants, inputs, out) and fired is not None:
                fired.append(True)
            return out
        self._budget -= self.numpy_seconds
        with np.errstate(all="ignore"):
            given = [*[inputs[node.kind] for node in self.inputs], *constants]
            self._fill(out, *self._interpreter.run(given, fired))
        return out

    def _compile(self) -> None:
        with self._lock:
            if self._compilable:
                try:
                    with delaying_forks:
                        from lifter_runtime.kernels.compiled import Compiled

                    self.compiled = Compiled(
                        self.output,
                        self.size,
                        self.varying,
                        self.inputs,
                        self.constants,
                        self.kinks,
                    )
                except ImportError, OSError:
                    pass  # no llvmlite, or no executable memory: NumPy gives the same results
                self._compilable = False
