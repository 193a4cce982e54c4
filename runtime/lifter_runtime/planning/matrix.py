"""A derivative matrix: its pattern, and the program for its values."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.derivatives.matrix import stored_values
from lifter_runtime.derivatives.tangent import Tangent
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.nodes import Graph
from lifter_runtime.kernels.program import Program
from lifter_runtime.linalg.elimination import Elimination
from lifter_runtime.linalg.patterns import numbered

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
                pattern = self.whole
                if count > FEW_HIDDEN and (live := _live(pattern, rows, columns)).size < count:
                    pattern = numbered(pattern)[np.r_[:rows, rows + live]]
                    pattern = csr_array(pattern[:, np.r_[:columns, columns + live]])
                    self._kept = pattern.data
                self._elimination = Elimination(pattern, rows, columns)
                self.pattern = self._elimination.pattern
        return self

    def fill(self, run: Callable[..., Array], out: Array) -> None:
        """Write the values of `pattern`, given a function that runs `program`."""
        if self._elimination is None:
            run(out=out)
        else:
            self._elimination.values(run()[self._kept], out)


def _live(pattern: csr_array, rows: int, columns: int) -> Array:
    """The hidden unknowns that both depend on the visible ones and matter to the visible rows."""
    from scipy.sparse.csgraph import dijkstra

    reads = csr_array(pattern[rows:, columns:])
    matter = np.unique(pattern[:rows, columns:].indices)
    depend = np.flatnonzero(np.diff(pattern[rows:, :columns].indptr))
    live = np.ones(reads.shape[0], dtype=bool)
    for links, starts in ((reads, matter), (csr_array(reads.T), depend)):
        live &= bool(starts.size) and np.isfinite(dijkstra(links, indices=starts, min_only=True))
    live[0] = True  # an empty block would be a case of its own
    return np.flatnonzero(live)
