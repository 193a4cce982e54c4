"""A derivative matrix: its pattern, and the program for its values."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from lifter_runtime.derivatives.matrix import stored_values
from lifter_runtime.derivatives.tangent import Tangent
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.nodes import Graph
from lifter_runtime.kernels.program import Program
from lifter_runtime.linalg.elimination import Elimination
from lifter_runtime.linalg.lifted import LiftedPattern

FEW_HIDDEN = 64


class SparseMatrix:
    """A Jacobian whose trailing rows and columns, if any, belong to hidden cuts."""

    def __init__(self, graph: Graph, tangents: list[Tangent], num_columns: int) -> None:
        self.whole, values = stored_values(graph, tangents, num_columns)
        self.program = Program(values, self.whole.nnz)
        self.pattern = self.whole
        self._elimination: Elimination | None = None
        self._kept: Any = slice(None)  # the entries of `whole` that the elimination needs
        self._lock = threading.Lock()

    def hide(self, count: int) -> SparseMatrix:
        with self._lock:
            if count and self._elimination is None:
                rows, columns = (size - count for size in self.whole.shape)
                lifted = LiftedPattern(self.whole, (rows, columns))
                if count > FEW_HIDDEN:
                    lifted, self._kept = lifted.without_idle_lifts()
                self._elimination = lifted.elimination
                self.pattern = self._elimination.pattern
        return self

    def fill(self, run: Callable[..., Array], out: Array) -> None:
        """Write the values of `pattern`, given a function that runs `program`."""
        if self._elimination is None:
            run(out=out)
        else:
            self._elimination.values(run()[self._kept], out)
