"""A quick look at a pattern, which tells what factoring would cost, and what else might work."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.direct.border import Border, take
from lifter_runtime.linalg.patterns import ones_like, with_data

_NARROW = 30  # a graph no wider than this factors in about the time of a few products
_SAMPLE = 1000  # entries
_TREE_LIKE = 4  # entries in a row. A network with fewer has few cycles, and so little fill
_FLAT_WIDTH = 3.2  # a mesh of n nodes in two dimensions is at most so many times √n wide
_MESH_WIDTH = 6  # a mesh of n nodes in three dimensions is at most so many times n^(2/3) wide
_FLAT_CUT = 1.5  # and a plane through it, with three fields, has so many times n^(2/3)
# Measured on grids. Factoring takes this many operations for the cube of the width, and does this
# many in the time that a multigrid iteration spends on an entry of the matrix. Ordering, and the
# solves with the factors, take as long as this many iterations.
_PER_CUBE, _PER_ENTRY, _OVERHEAD = 10, 300, 75
_FEWEST_SOLVES, _WIDTH_PER_SOLVE = 8, 15  # also measured on grids


class PatternSurvey:
    """Of a block whose entries are positions in the data. Its `core` is without the border."""

    def __init__(self, block: csr_array, border: Border) -> None:
        if 2 * border.size > block.shape[0]:
            border = Border(*np.zeros((2, block.shape[0]), bool))
        self.block, self.border = block, border

    @cached_property
    def core(self) -> csr_array:
        border = self.border
        return take(self.block, ~border.rows, ~border.columns) if border.size else self.block

    @cached_property
    def is_narrow(self) -> bool:
        """Whether factors have so little fill that nothing can beat them."""
        if self._looks_banded() or self.width <= _NARROW:
            return True
        return self.is_network and self.core.nnz < _TREE_LIKE * self.core.shape[0]

    @property
    def width(self) -> int:
        return self._search[0]

    @property
    def is_flat(self) -> bool:
        width, reached = self._search
        return width <= _FLAT_WIDTH * reached.size**0.5

    @property
    def local_order(self) -> np.ndarray | None:
        """An order of the core that keeps neighbours together, if its own scatters them."""
        (width, reached), size = self._search, self.core.shape[0]
        rows, columns = _sample(self.core)
        if np.median(np.abs(rows - columns)) <= 2 * width or 2 * reached.size < size:
            return None
        return np.append(reached, np.delete(np.arange(size), reached))

    @property
    def is_network(self) -> bool:
        """Whether the graph spreads faster than any mesh."""
        width, reached = self._search
        return width > _MESH_WIDTH * reached.size ** (2 / 3)

    @property
    def factoring_cost(self) -> float:
        """In multigrid iterations."""
        width, size = self._separator, self.core.shape[0]
        operations = size * width**2 * min(_PER_CUBE * width / self._search[1].size, 1)
        return _OVERHEAD + operations / (_PER_ENTRY * max(self.core.nnz, 1))

    @property
    def solves_per_factoring(self) -> float:
        """How many solves with the factors take as long as computing them again."""
        return _FEWEST_SOLVES + self._separator / _WIDTH_PER_SOLVE

    def dominance(self, data: np.ndarray) -> float:
        """In a typical row, the other entries' sizes over the diagonal's. Infinite if one is 0."""
        sizes = with_data(self.core, np.abs(data[self.core.data]))
        diagonal = sizes.diagonal()
        if not diagonal.all():
            return np.inf
        return float(np.median(sizes @ np.ones(diagonal.size) / diagonal)) - 1

    @property
    def _separator(self) -> float:
        """With a wide stencil, a front wraps round a corner, and a flat cut is smaller."""
        width, reached = self._search
        return width if self.is_network else min(width, _FLAT_CUT * reached.size ** (2 / 3))

    def _looks_banded(self) -> bool:
        """By a sample, which saves searching a long band."""
        rows, columns = _sample(self.block)
        in_core = ~(self.border.rows[rows] | self.border.columns[columns])
        return bool((np.abs(rows - columns)[in_core] <= _NARROW).all())

    @cached_property
    def _search(self) -> tuple[int, np.ndarray]:
        """The widest front of a breadth-first search from a far node, and the nodes reached.

        A front separates the graph, so the factors have a dense block of about its size.
        """
        from scipy.sparse.csgraph import breadth_first_order

        graph = ones_like(self.core)
        order, _ = breadth_first_order(graph, np.diff(graph.indptr).argmax(), directed=False)
        order, parents = breadth_first_order(graph, order[-1], directed=False)
        places = np.empty(graph.shape[0], np.intp)
        places[order] = np.arange(order.size)
        return int((places[order[1:]] - places[parents[order[1:]]]).max(initial=0)), order


def _sample(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns of a few entries."""
    entries = np.random.default_rng(0).choice(matrix.nnz, min(_SAMPLE, matrix.nnz))
    return matrix.indptr.searchsorted(entries, "right") - 1, matrix.indices[entries]
