"""A derivative matrix: its pattern, and the program for its values."""

from __future__ import annotations

import threading

from lifter_runtime.derivatives.matrix import stored_values
from lifter_runtime.derivatives.tangent import Tangent
from lifter_runtime.graph.nodes import Graph
from lifter_runtime.kernels.program import Program
from lifter_runtime.linalg.elimination import Elimination


class SparseMatrix:
    """A Jacobian whose trailing rows and columns, if any, belong to hidden cuts."""

    def __init__(self, graph: Graph, tangents: list[Tangent], num_columns: int) -> None:
        self.whole, values = stored_values(graph, tangents, num_columns)
        self.program = Program(values, self.whole.nnz)
        self.pattern = self.whole
        self.elimination: Elimination | None = None
        self._lock = threading.Lock()

    def hide(self, count: int) -> SparseMatrix:
        with self._lock:
            if count and self.elimination is None:
                rows, columns = self.whole.shape
                self.elimination = Elimination(self.whole, rows - count, columns - count)
                self.pattern = self.elimination.pattern
        return self
