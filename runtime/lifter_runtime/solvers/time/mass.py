"""A mass matrix, in the form where each algebraic equation is a row of zeros."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csr_array

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.mass import checked_mass
from lifter_runtime.linalg.patterns import compact_indices, entry_rows, ones_like, select_entries

_LARGEST_BLOCK = 500  # whose rank is found by dense methods
_DEPENDENT = 1e-13  # of the largest singular value, once rows and columns have been scaled


class Mass:
    def __init__(self, matrix: csr_array) -> None:
        self.matrix = compact_indices(matrix)
        self.is_algebraic = np.diff(matrix.indptr) == 0  # for each row
        self.is_singular = bool(self.is_algebraic.any())

    def repeated(self, count: int) -> Mass:
        """For so many copies of the unknowns, one after another."""
        return Mass(csr_array(sparse.block_diag([self.matrix] * count, "csr")).sorted_indices())

    def for_slopes(self, jacobian: Any) -> Any:
        """M + E J: the rows of J take the place of the rows of zeros."""
        return jacobian.scaled(self.is_algebraic.astype(float)).shifted(1.0, 1.0, self.matrix)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "factors"}

    @cached_property
    def factors(self) -> LiftedMatrix:
        return LiftedMatrix.of(self.matrix, self.matrix.shape)

    @cached_property
    def is_held(self) -> Array:
        """For each unknown, whether M y alone fixes it. Where that isn't plain, none is held."""
        has_entries = np.bincount(self.matrix.indices, minlength=self.is_algebraic.size) > 0
        return has_entries & (has_entries.sum() == (~self.is_algebraic).sum())


class Separated(NamedTuple):
    """M y′ = f is the same as `mass` y′ = `mixing` f."""

    mass: Mass | None = None
    mixing: csr_array | None = None


def separated(given: Any, size: int, is_complex: bool = False) -> Separated:
    """From the user's `mass`. A row that depends on others becomes zero by subtracting those."""
    matrix = checked_mass(given, size)
    if matrix is None:
        return Separated()
    if is_complex:
        matrix = csr_array(sparse.kron(matrix, sparse.eye_array(2), "csr")).sorted_indices()
    found = list(_dependent_rows(matrix))
    if not found:
        return Separated(Mass(matrix))
    rows = np.concatenate([np.full(others.size, row) for row, others, _ in found])
    others, weights = (np.concatenate([each[k] for each in found]) for k in (1, 2))
    mixing = sparse.eye_array(matrix.shape[0]) - csr_array((weights, (rows, others)), matrix.shape)
    kept = select_entries(matrix, ~np.isin(entry_rows(matrix), rows))
    return Separated(Mass(kept), csr_array(mixing))


def _dependent_rows(matrix: csr_array) -> Iterator[tuple[int, Array, Array]]:
    """Each that isn't zero, with the rows and weights that add up to it."""
    from scipy.sparse.csgraph import connected_components

    sizes, has_entries = abs(matrix), np.diff(matrix.indptr) > 0
    is_dominant = (2 - _DEPENDENT) * sizes.diagonal() > sizes.sum(axis=1)
    if is_dominant[has_entries].all():
        return
    labels = connected_components(ones_like(matrix), directed=False)[1]
    counts = np.bincount(labels)
    members, starts = labels.argsort(kind="stable"), np.cumsum(counts) - counts
    for count in np.unique(counts[counts > 1]):
        groups = members[starts[counts == count][:, np.newaxis] + np.arange(count)]
        if count <= _LARGEST_BLOCK:
            yield from _in_small_blocks(matrix, groups)
            continue
        # The usual large singular block is a network of capacitors with none to the ground.
        for group in groups:
            rows = group[has_entries[group]]
            if (abs(matrix[rows].sum(axis=0)) <= _DEPENDENT * sizes[rows].sum(axis=0)).all():
                yield rows[0], rows[1:], np.full(rows.size - 1, -1.0)


def _in_small_blocks(matrix: csr_array, groups: Array) -> Iterator[tuple[int, Array, Array]]:
    """`groups` has a row for each block on the diagonal, which lists its unknowns."""
    count = groups.shape[1]
    entries = matrix[groups.ravel()][:, groups.ravel()].tocoo()
    blocks = np.zeros((len(groups), count, count))
    blocks.reshape(-1, count)[entries.row, entries.col % count] = entries.data
    has_entries = blocks.any(axis=2)
    scales = np.where(has_entries, abs(blocks).max(axis=2), 1.0)
    blocks /= scales[:, :, np.newaxis]
    blocks /= np.where(blocks.any(axis=1), abs(blocks).max(axis=1), 1.0)[:, np.newaxis]
    ranks = np.linalg.matrix_rank(blocks, rtol=_DEPENDENT)
    for k in np.flatnonzero(ranks < has_entries.sum(axis=1)):
        rank, (triangle, order) = ranks[k], linalg.qr(blocks[k].T, mode="r", pivoting=True)
        weights = linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:])
        for row, column in zip(order[rank:], weights.T, strict=True):
            if has_entries[k, row]:
                is_used = abs(column) > _DEPENDENT
                used = order[:rank][is_used]
                shares = column[is_used] * scales[k, row] / scales[k, used]
                yield groups[k, row], groups[k, used], shares
