"""The normal equations of a fit in which most unknowns form small groups that never share a row.

Such *local* groups are the points of a bundle adjustment, or each subject's own parameters. The
other unknowns are *shared*. With J = [E, S] split so, EᵀE + μ = L Lᵀ is block diagonal, and with
Y = L⁻¹ Eᵀ S only the Schur complement SᵀS + μ - YᵀY is left to factor. See Triggs, McLauchlan,
Hartley and Fitzgibbon (2000), "Bundle adjustment: a modern synthesis", section 6.1.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import bsr_array, csr_array
from scipy.sparse.csgraph import connected_components

from lifter_runtime.linalg.factoring import Factorizer, SingularMatrix
from lifter_runtime.linalg.patterns import (
    Gather,
    column_counts,
    compact_indices,
    entry_keys,
    entry_rows,
    ones_like,
    select_entries,
    with_data,
)
from lifter_runtime.linalg.squares.block_products import (
    BlockProducts,
    adder,
    pairs_within,
    starts,
)

_LARGEST_GROUP = 16
_RARE = 2  # a local unknown is in at most this many times the rows of any that it meets
_MOST_PAIRS = 4  # of blocks to multiply, for each entry of J, so that listing them is cheap


class ColumnGroups(NamedTuple):
    """Some columns, in groups that are padded to one width."""

    columns: np.ndarray
    places: np.ndarray  # for every column of J: its group times the width, plus its rank there
    count_and_width: tuple[int, int]

    @classmethod
    def of(cls, chosen: np.ndarray, labels: np.ndarray, width: int) -> ColumnGroups:
        """Those with one label are together, as far as the width allows."""
        columns = np.flatnonzero(chosen)[np.argsort(labels, kind="stable")]
        sizes = np.bincount(labels)  # some may be zero
        room, places = -(-sizes // width) * width, np.zeros(chosen.size, np.intp)
        places[columns] = np.arange(columns.size) + np.repeat(starts(room) - starts(sizes), sizes)
        return cls(columns, places, (int(room.sum()) // width, width))

    def spread(self, values: np.ndarray) -> np.ndarray:
        grouped = np.zeros(self.count_and_width)
        grouped.ravel()[self.places[self.columns]] = values[self.columns]
        return grouped


def local_elimination(
    pattern: csr_array, analyse: Callable[[csr_array], Factorizer]
) -> LocalElimination | None:
    """The method for a J of this pattern, if it suits."""
    rows, columns = pattern.shape
    counts, lengths = column_counts(pattern), np.diff(pattern.indptr)
    own, firsts = counts[pattern.indices], pattern.indptr[:-1][lengths > 0]
    if not firsts.size:
        return None
    is_local = np.ones(columns, bool)
    rarest = np.repeat(np.minimum.reduceat(own, firsts), lengths[lengths > 0])
    is_local[pattern.indices[own > _RARE * rarest]] = False
    if not columns / 2 <= np.count_nonzero(is_local) < columns:
        return None
    ones = ones_like(pattern, bool)
    E = select_entries(ones, is_local[pattern.indices])
    leaders = E.indices[E.indptr[entry_rows(E)]]
    meetings = csr_array((E.data, (leaders, E.indices)), shape=(columns, columns))
    labels = connected_components(meetings, directed=False)[1]
    sizes = np.bincount(labels)[labels]
    width = int(min(np.quantile(sizes[is_local], 0.99, method="higher"), _LARGEST_GROUP))
    is_local &= sizes <= width
    if np.count_nonzero(is_local) < columns / 2:
        return None
    local = ColumnGroups.of(is_local, labels[is_local], width)

    # Shared unknowns go together if they meet the same local groups, which a random sum tells.
    E, S = (select_entries(ones, mask[pattern.indices]) for mask in (is_local, ~is_local))
    owners = np.full(rows, -1)
    owners[entry_rows(E)] = local.places[E.indices] // width
    owned = np.flatnonzero(owners >= 0)
    shape = local.count_and_width[0], rows
    met = csr_array((np.ones(owned.size, bool), (owners[owned], owned)), shape=shape) @ S
    labels = (np.random.default_rng(0).random(shape[0]) @ met)[~is_local]
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    usual = int(np.bincount(sizes[labels], counts[~is_local]).argmax())
    shared = ColumnGroups.of(~is_local, labels, min(max(usual, 1), _LARGEST_GROUP))
    blocks = np.r_[np.diff(met.indptr), np.diff(S.indptr)] / shared.count_and_width[1]
    if blocks @ blocks / 2 > _MOST_PAIRS * pattern.nnz:
        return None
    return LocalElimination(pattern, is_local, owners, local, shared, analyse)


class LocalElimination:
    """Multiplies by (JᵀJ + μ / units²)⁻¹. `owners` gives each row's local group, or -1."""

    def __init__(
        self,
        pattern: csr_array,
        is_local: np.ndarray,
        owners: np.ndarray,
        local: ColumnGroups,
        shared: ColumnGroups,
        analyse: Callable[[csr_array], Factorizer],
    ) -> None:
        self._local, self._shared = local, shared
        (num_local, depth), (num_shared, width) = local.count_and_width, shared.count_and_width
        rows, in_local = entry_rows(pattern).astype(np.intp), is_local[pattern.indices]

        # E has one block in each row, and S one for each shared group that the row reads.
        entries = np.flatnonzero(in_local)
        places = rows[entries] * depth + local.places[pattern.indices[entries]] % depth
        self._E = Gather(entries, places, (owners.size + 1) * depth)
        entries = np.flatnonzero(~in_local)
        groups, ranks = (part[pattern.indices[entries]] for part in divmod(shared.places, width))
        row, group, blocks = _distinct(rows[entries], groups, (owners.size, num_shared))
        self._S = Gather(entries, blocks * width + ranks, (row.size + 1) * width)

        owned = np.flatnonzero(owners >= 0)
        self._EtE = BlockProducts(owned, owned, owners[owned], num_local)
        owned = np.flatnonzero(owners[row] >= 0)
        links = _distinct(owners[row[owned]], group[owned], (num_local, num_shared))
        self._owner, self._partner = links[:2]  # the groups of each block of Y
        self._EtS = BlockProducts(row[owned], owned, links[2], self._owner.size + 1)
        self._to_local = adder(self._owner, num_local)
        # The blocks of Y in one tall matrix, each in its shared group's columns.
        columns = np.repeat(self._partner * width, depth)[:, None] + np.arange(width)
        parts = (
            np.broadcast_to(0.0, columns.size),
            columns.ravel(),
            np.arange(len(columns) + 1) * width,
        )
        self._stack = compact_indices(csr_array(parts, shape=(len(columns), num_shared * width)))

        # Only the lower triangle of the Schur complement is computed.
        a, b = pairs_within(np.bincount(row))
        c, d = pairs_within(np.bincount(self._owner))
        each = np.arange(num_shared)
        i, j = np.r_[group[a], self._partner[c], each], np.r_[group[b], self._partner[d], each]
        i, j, targets = _distinct(i, j, (num_shared, num_shared))
        self._StS = BlockProducts(a, b, targets[: a.size], i.size)
        self._YtY = BlockProducts(c, d, targets[a.size : -num_shared], i.size)
        self._diagonal = targets[-num_shared:]
        whole = _mirrored(i, j, num_shared, width)
        self._sources, self._solver = whole.data, analyse(whole)

    def factor(
        self, matrix: csr_array, units: np.ndarray, row_units: np.ndarray, mu: float
    ) -> Callable[[np.ndarray], np.ndarray]:
        """The arguments are those of `DampedLeastSquares.factor`."""
        local, shared, values = self._local, self._shared, matrix.data * units[matrix.indices]
        depth, width = local.count_and_width[1], shared.count_and_width[1]
        E, S = self._E(values).reshape(-1, 1, depth), self._S(values).reshape(-1, 1, width)
        try:
            L_inverse = np.linalg.inv(np.linalg.cholesky(self._EtE(E, E) + mu * np.eye(depth)))
        except np.linalg.LinAlgError:
            raise SingularMatrix from None
        Y = self._EtS(E, S)
        Y[:-1] = L_inverse.take(self._owner, axis=0) @ Y[:-1]
        complement = self._StS(S, S) - self._YtY(Y, Y)
        complement[self._diagonal] += mu * np.eye(width)
        factors = self._solver.factor(complement.ravel()[self._sources])
        stack = with_data(self._stack, Y[:-1].ravel())

        def inverse(g: np.ndarray) -> np.ndarray:
            own = np.einsum("pij,pj->pi", L_inverse, local.spread(units * g))
            right = shared.spread(units * g).ravel() - own.take(self._owner, axis=0).ravel() @ stack
            common = factors.solve(right, refine=False)
            own -= self._to_local @ (stack @ common).reshape(-1, depth)
            own, found = np.einsum("pji,pj->pi", L_inverse, own), np.empty(g.size)
            for groups, part in (local, own), (shared, common):
                found[groups.columns] = part.ravel()[groups.places[groups.columns]]
            return units * found

        return inverse


def _distinct(
    i: np.ndarray, j: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct pairs (i, j) in order, and which of them each given pair is."""
    keys = i * np.int64(shape[1]) + j
    distinct = entry_keys(csr_array((np.ones(i.size, bool), (i, j)), shape=shape))
    return *divmod(distinct, shape[1]), distinct.searchsorted(keys)


def _mirrored(i: np.ndarray, j: np.ndarray, count: int, width: int) -> csr_array:
    """A symmetric matrix whose entries are positions in the stack of its blocks with i ≥ j."""
    blocks, below = np.arange(i.size * width * width).reshape(-1, width, width), i > j
    blocks = np.concatenate([blocks, blocks[below].mT])
    places = np.r_[i, j[below]], np.r_[j, i[below]]
    order = csr_array((np.arange(len(blocks)), places), shape=(count, count))
    parts = blocks[order.data], order.indices, order.indptr
    return compact_indices(bsr_array(parts, shape=(count * width,) * 2).tocsr())
