"""Which vertices of a directed graph can be reached from which."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.patterns import compact_indices, entry_rows, ones_like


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


def strong_components(graph: csr_array) -> tuple[int, np.ndarray]:
    """How many there are, and each vertex's. Each is numbered after all those that it reaches."""
    from scipy.sparse.csgraph import connected_components

    # SciPy's search is depth first, which gives that order.
    return connected_components(compact_indices(ones_like(graph)), connection="strong")


def cyclic_blocks(graph: csr_array) -> np.ndarray | None:
    """Each vertex's strong component, or None if no cycle joins two vertices."""
    rows = entry_rows(graph)
    if (graph.indices <= rows).all() or (graph.indices >= rows).all():
        return None
    count, labels = strong_components(graph)
    return labels if count < graph.shape[0] else None


def merged(matrix: csr_array, rows: np.ndarray | None, columns: np.ndarray | None) -> csr_array:
    """The pattern in which rows with the same label are one row, and the same for columns."""
    matrix = ones_like(matrix, bool)
    if columns is not None:
        matrix = matrix @ _membership(columns)
    return matrix if rows is None else _membership(rows).T.tocsr() @ matrix


def _membership(labels: np.ndarray) -> csr_array:
    starts = np.arange(labels.size + 1, dtype=labels.dtype)
    return csr_array((np.ones(labels.size, bool), labels, starts))


def longest_paths(graph: csr_array, counted: np.ndarray) -> np.ndarray:
    """The most `counted` vertices on any path from each vertex. Edges lead to lower numbers.

    An edge costs twice the numbers that it skips, less one if its start counts. Costs are then
    positive, and the cheapest path to a vertex below all others is the one that counts the most.
    """
    from scipy.sparse.csgraph import dijkstra

    size = graph.shape[0]
    starts = np.append(entry_rows(graph), np.arange(size)) + 1
    ends = np.append(graph.indices + 1, np.zeros(size, np.intp))
    costs = 2.0 * (starts - ends) - counted[starts - 1]
    backwards = compact_indices(csr_array((costs, (ends, starts)), shape=(size + 1, size + 1)))
    return (2 * np.arange(size + 1) - dijkstra(backwards, indices=0))[1:].astype(np.intp)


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
