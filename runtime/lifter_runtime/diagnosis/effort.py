"""Whether a matrix can be factored in a second or two, judged in far less time."""

import numpy as np
from scipy.sparse import block_array, csr_array

from lifter_runtime.linalg.direct.border import find_border, take
from lifter_runtime.linalg.patterns import compact_indices, entry_rows, ones_like

_QUICK_FILL = 10**7
_PASSES = 8  # scaling and solving cost as much for an entry as this much fill does
# Minimum degree fills about this much on grids: for the square of a separator, and for a node.
_PER_SEPARATOR, _PER_NODE = 20, 30


def is_quick_to_factor(matrix: csr_array) -> bool:
    allowed = _QUICK_FILL - _PASSES * matrix.nnz
    if allowed < 0 or not matrix.nnz:
        return allowed > 0
    # A square matrix is factored as it is, with one node for a row and its column.
    share = 0.5 if matrix.shape[0] == matrix.shape[1] else 1.0
    size, width, long = (share * count for count in (sum(matrix.shape), *separators(matrix)))
    fill = min(size * width, _PER_SEPARATOR * width**2 + _PER_NODE * size)
    return fill + size * long <= allowed


def separators(matrix: csr_array) -> tuple[int, int]:
    """About how many rows and columns cut the matrix in two, and how many more are very long.

    The first is a bandwidth in reverse Cuthill-McKee order. It is that of the graph which joins
    rows to columns, so their order doesn't matter.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    ones = ones_like(matrix, bool)
    graph = block_array([[None, ones], [ones.T, None]], format="csr")
    border = find_border(graph)
    core = compact_indices(take(graph, ~border.rows, ~border.rows))
    if not core.nnz:
        return 0, border.size
    places = np.argsort(reverse_cuthill_mckee(core, symmetric_mode=True))
    return int((places[entry_rows(core)] - places[core.indices]).max()), border.size
