"""Which vertices of a directed graph can be reached from which."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.patterns import compact_indices


def reached_from_each(graph: csr_array, starts: csr_array) -> list[np.ndarray]:
    """For each row of `starts`, the vertices that can be reached from its columns, those included.

    Each stored entry of `graph` is an edge from its row to its column.
    """
    from scipy.sparse.csgraph import breadth_first_order

    # A search has one root, so each row of `starts` becomes a further vertex.
    count, size = starts.shape
    indices = np.concatenate([graph.indices, starts.indices])
    indptr = np.concatenate([graph.indptr, graph.nnz + starts.indptr[1:].astype(np.int64)])
    joined = csr_array((np.ones(indices.size), indices, indptr), shape=(size + count,) * 2)
    joined = compact_indices(joined)
    roots = range(size, size + count)
    return [breadth_first_order(joined, root, return_predecessors=False)[1:] for root in roots]


class Edges(NamedTuple):
    """A directed graph on `size` vertices, with an edge from each source to its target."""

    sources: np.ndarray
    targets: np.ndarray
    size: int

    def only(self, kept: np.ndarray) -> Edges:
        return Edges(self.sources[kept], self.targets[kept], self.size)

    def reversed(self) -> Edges:
        return Edges(self.targets, self.sources, self.size)

    def reached(self, starts: np.ndarray) -> np.ndarray:
        """A mask of the vertices that can be reached from `starts`, those included."""
        size, ones = self.size, np.ones(self.sources.size, bool)
        graph = csr_array((ones, (self.sources, self.targets)), shape=(size, size))
        row = csr_array((np.ones(starts.size, bool), starts, [0, starts.size]), shape=(1, size))
        mask = np.zeros(size, bool)
        mask[reached_from_each(graph, row)[0]] = True
        return mask
