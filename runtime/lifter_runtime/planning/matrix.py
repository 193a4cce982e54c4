"""A derivative matrix: its pattern, and the program for its values."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.concurrency import Lock
from lifter_runtime.derivatives.matrix import stored_values
from lifter_runtime.derivatives.tangent import Tangent
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import Inputs
from lifter_runtime.graph.nodes import Graph, Node
from lifter_runtime.kernels.program import Program
from lifter_runtime.linalg.lifted import LiftedPattern

if TYPE_CHECKING:
    from lifter_runtime.linalg.elimination import Elimination
    from lifter_runtime.planning.colored import ColoredJacobian

Run = Callable[..., Array]  # `Branch.run`


class SparseMatrix:
    """A Jacobian whose trailing rows and columns, if any, belong to hidden cuts.

    Its values come from `colored` if that is set, and otherwise from the blocks of its tangents.
    """

    def __init__(self, whole: csr_array, blocks: Callable[[], Node]) -> None:
        self.whole = self.pattern = whole
        self.blocks = blocks
        self.colored: ColoredJacobian | None = None
        self._elimination: Elimination | None = None
        self._kept: Any = slice(None)  # the entries of `whole` that the elimination needs
        self._lifted: dict[tuple[int, int], LiftedPattern] = {}
        self._lock = Lock()

    @classmethod
    def of(cls, graph: Graph, tangents: list[Tangent], num_columns: int) -> SparseMatrix:
        pattern, values = stored_values(graph, tangents, num_columns)
        return cls(pattern, lambda: values)

    @cached_property
    def program(self) -> Program:
        return Program(self.blocks(), self.whole.nnz, watches=True)

    def lifted(self, shape: tuple[int, int]) -> LiftedPattern:
        """`whole` as the lifted pattern of a J of this shape, whose analyses are then kept."""
        return self._lifted.get(shape) or self._lifted.setdefault(
            shape, LiftedPattern(self.whole, shape)
        )

    def hide(self, count: int) -> SparseMatrix:
        with self._lock:
            if count and self._elimination is None:
                rows, columns = (size - count for size in self.whole.shape)
                lifted = self.lifted((rows, columns))
                if count > costs.FEW_HIDDEN:
                    lifted, self._kept = lifted.without_idle_lifts()
                self.pattern = lifted.elimination.pattern
                self._elimination = lifted.elimination
        return self

    def whole_values(self, run: Run, z: Array, others: Inputs | None, out: Array) -> Array:
        """Write the values of `whole`."""
        if self.colored is None:
            return run(self.program, z, others, out)
        self.colored.fill(run, z, out)
        # A seed's zeros spread an infinite or NaN partial along its row. Blocks have no such zeros.
        if not (finite := np.isfinite(out)).all():
            np.copyto(out, run(self.program, z), where=~finite)
        return out

    def fill(self, run: Run, z: Array, others: Inputs | None, out: Array) -> None:
        """Write the values of `pattern`."""
        if self._elimination is None:
            self.whole_values(run, z, others, out)
        else:
            self.eliminated(self.whole_values(run, z, others, np.empty(self.whole.nnz)), out)

    def eliminated(self, values: Array, out: Array) -> Array:
        """Write the values of `pattern`, given those of a `whole` that has hidden cuts."""
        assert self._elimination is not None
        self._elimination.values(values[self._kept], out)
        return out
