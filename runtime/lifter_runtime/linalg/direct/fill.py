"""Counts the entries of a sparse factorisation without computing it.

The counts come from the elimination tree, as in Gilbert, Ng and Peyton (1994), "An efficient
algorithm to compute row and column counts for sparse Cholesky factorization".
"""

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.patterns import entry_rows, ones_like


def least_fill(ordered: csr_array, last: int) -> int:
    """A lower bound on the entries of L, and of U, with pivots down this pattern's diagonal.

    It counts the `last` columns of the Cholesky factor of the entries that have a mirror image,
    so for all columns of a symmetric pattern it is exact.
    """
    ones = ones_like(ordered, bool)
    lower = _after_eliminating(csr_array(ones.multiply(ones.T)), ordered.shape[0] - last)
    return _cholesky_entries(lower)


def _after_eliminating(graph: csr_array, count: int) -> csr_array:
    """A strict lower triangle that fills as the graph does once its first nodes are gone.

    Each connected group of those nodes joins all its neighbours to each other. It is enough to
    join them to the first of them, whose elimination does the rest.
    """
    from scipy.sparse.csgraph import connected_components

    size, rest = graph.shape[0] - count, graph[count:]
    rows, columns = entry_rows(rest), rest.indices - count
    if count:
        total, groups = connected_components(graph[:count, :count], connection="strong")
        gone = columns < 0
        touched, first = groups[rest.indices[gone]], np.full(total, size, rows.dtype)
        np.minimum.at(first, touched, rows[gone])
        columns[gone] = first[touched]
    below = columns < rows
    return csr_array((np.ones(below.sum(), bool), (rows[below], columns[below])), (size, size))


def _cholesky_entries(lower: csr_array) -> int:
    """Row i of the factor joins the paths from its entries up the elimination tree to i."""
    size = lower.shape[0]
    places, depths = _depth_first(_elimination_tree(lower))
    visits = csr_array((lower.data, places[lower.indices], lower.indptr), shape=(size, size + 1))
    visits.sort_indices()
    # In depth-first order, each path ends where it meets the one before, and the first at i.
    ends, starts = visits.indices, np.roll(visits.indices, 1)
    filled = np.diff(lower.indptr) > 0
    starts[lower.indptr[:-1][filled]] = places[:size][filled]
    meetings = _range_minima(depths, starts + 1, ends + 1) - 1
    return size + int((depths[ends] - meetings).sum())


def _elimination_tree(lower: csr_array) -> list[int]:
    """Each node's parent. The roots get one more node, numbered last, as theirs."""
    size = lower.shape[0]
    parents, ancestors = [size] * size, [size] * size
    for row, node in zip(entry_rows(lower).tolist(), lower.indices.tolist(), strict=True):
        while node < row:
            above, ancestors[node] = ancestors[node], row
            if above == size:
                parents[node] = row
            node = above
    return parents


def _depth_first(parents: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each node's place in a depth-first walk, and the depth at each place."""
    size = len(parents)
    sizes, offsets = [1] * (size + 1), [0] * size
    for node, parent in enumerate(parents):
        offsets[node] = sizes[parent]
        sizes[parent] += sizes[node]
    places, depths = [0] * (size + 1), [0] * (size + 1)
    for node in reversed(range(size)):
        above = places[parents[node]]
        places[node] = above + offsets[node]
        depths[places[node]] = depths[above] + 1
    return np.array(places), np.array(depths)


def _range_minima(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The least of each `values[start:stop]`, from two windows whose width is a power of two."""
    levels, minima = np.frexp(stops - starts)[1] - 1, np.empty(starts.size, values.dtype)
    for level in range(levels.max(initial=-1) + 1):
        width, which = 1 << level, np.flatnonzero(levels == level)
        minima[which] = np.minimum(values[starts[which]], values[stops[which] - width])
        values = np.minimum(values[:-width], values[width:])
    return minima
