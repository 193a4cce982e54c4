"""Pairing the rows of a pattern with columns in which they have entries."""

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.patterns import compact_indices, entry_rows
from lifter_runtime.linalg.reachability import Edges

UNMATCHED = -1


def matched_rows(matrix: csr_array) -> np.ndarray:
    """For each column, its row in a largest matching, or `UNMATCHED`.

    This is a maximum flow, because SciPy's bipartite matching can fail to finish on a small grid.
    """
    from scipy.sparse.csgraph import maximum_flow

    height, width = matrix.shape
    matched = np.full(width, UNMATCHED)
    if matrix.diagonal().all():
        matched[:height] = np.arange(min(height, width))
        return matched
    source, sink = height + width, height + width + 1
    heads = np.concatenate([matrix.indices + height, np.full(width, sink), np.arange(height)])
    starts = np.concatenate([matrix.indptr, matrix.nnz + 1 + np.arange(width), [heads.size] * 2])
    network = csr_array((np.ones(heads.size, np.int32), heads, starts), shape=(sink + 1,) * 2)
    flow = maximum_flow(compact_indices(network), source, sink).flow
    rows, columns = (flow[:height, height:source] > 0).nonzero()
    matched[columns] = rows
    return matched


def underdetermined(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the columns that too few rows read, and of those rows.

    The columns are all that an alternating path reaches from an unmatched column: the horizontal
    block of Dulmage and Mendelsohn (1958). No other row reads these columns.
    """
    height, width = matrix.shape
    matched, rows = matched_rows(matrix), np.zeros(height, bool)
    is_matched = matched != UNMATCHED
    if is_matched.all():
        return ~is_matched, rows
    partners = np.full(height, UNMATCHED)
    partners[matched[is_matched]] = np.flatnonzero(is_matched)
    edges = Edges(matrix.indices, partners[entry_rows(matrix)], width)
    columns = edges.only(edges.targets != UNMATCHED).reached(np.flatnonzero(~is_matched))
    rows[matched[columns & is_matched]] = True
    return columns, rows
