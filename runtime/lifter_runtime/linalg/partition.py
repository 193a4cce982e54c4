"""The pattern and size of a Schur complement, found without forming all of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.patterns import (
    column_counts,
    compact_indices,
    off_diagonal,
    ones_like,
    transposed,
)
from lifter_runtime.linalg.reachability import cyclic_blocks, merged, reached_from_each
from lifter_runtime.linalg.triangular import Substitution, shallow_depth

_FEW_ROWS = 16  # the smallest sample
_CHEAP = 4_000_000  # entries that can be formed in a small fraction of a second


@dataclass
class Partition:
    """The parts of [[A, B], [C, D]], with `links` for D's entries off the diagonal."""

    A: csr_array
    B: csr_array
    C: csr_array
    links: csr_array

    @classmethod
    def split(cls, matrix: csr_array, rows: int, columns: int) -> Partition:
        top, bottom = matrix[:rows], matrix[rows:]
        links = off_diagonal(bottom[:, columns:])
        return cls(top[:, :columns], top[:, columns:], bottom[:, :columns], links)

    @cached_property
    def T(self) -> Partition:
        return Partition(*map(transposed, (self.A, self.C, self.B, self.links)))

    @cached_property
    def _depth(self) -> int | None:
        return shallow_depth(self.links)

    @cached_property
    def _merged(self) -> Partition | None:
        """With each block of D as one unknown, or None if D is triangular.

        A block's inverse is taken to be full, so the complement keeps its pattern.
        """
        labels = cyclic_blocks(self.links)
        if labels is None:
            return None
        links = off_diagonal(merged(self.links, labels, labels))
        return Partition(self.A, merged(self.B, None, labels), merged(self.C, labels, None), links)

    def sample(self, which_rows: np.ndarray) -> csr_array:
        """Rows of the complement's pattern, unsorted."""
        return (self._merged or self)._sample(which_rows)[0]

    def estimate_entries(self) -> int:
        rows, columns = self.A.shape
        if not (self.B.nnz and self.C.nnz):
            return self.A.nnz
        if self._merged is not None:
            return self._merged.estimate_entries()
        if min(rows * (self.C.nnz + self.links.nnz), self._count_paths()) <= _CHEAP:
            return self.sample(np.arange(rows)).nnz
        by_rows, row_weight, _ = self._sample_added()
        if row_weight == 1:
            return self.A.nnz + by_rows.nnz
        by_columns, column_weight, sampled_columns = self.T._sample_added()
        if column_weight == 1:
            return self.A.nnz + by_columns.nnz
        # Every sampled column sees a full row, which a sample of rows would miss or over-weight,
        # and the reverse. So rows count the long columns, and columns count all the rest.
        hits = column_counts(by_rows)
        long = hits >= 3
        added = row_weight * hits[long].sum()
        added += column_weight * np.diff(by_columns.indptr)[~long[sampled_columns]].sum()
        return min(self.A.nnz + int(added), rows * columns)

    def _count_paths(self) -> float:
        """A bound on the work of forming the complement, if D is shallow."""
        if self._depth is None:
            return np.inf
        links = ones_like(self.links)
        paths = ends = np.diff(self.C.indptr) + 1.0
        for _ in range(self._depth):
            paths = ends + links @ paths
        return paths @ column_counts(self.B)

    def _sample_added(self) -> tuple[csr_array, float, np.ndarray]:
        """What B D⁻¹ C adds to A in evenly spread rows, the weight of each, and which rows."""
        readers = np.flatnonzero(np.diff(self.B.indptr))
        random, count = np.random.default_rng(0), _FEW_ROWS
        while True:
            count = min(count, readers.size)
            edges = np.arange(count + 1) * readers.size // count
            which = readers[random.integers(edges[:-1], edges[1:])]
            sample, work = self._sample(which)
            if count == readers.size or 8 * work > _CHEAP:
                return sample > ones_like(self.A[which], bool), readers.size / count, which
            count *= min(64, _CHEAP // (2 * work))

    def _sample(self, which_rows: np.ndarray) -> tuple[csr_array, int]:
        """Rows of the pattern, and the work that they took."""
        B = self.B[which_rows]
        if self._depth is None and 0 < which_rows.size <= _FEW_ROWS:
            reached = self._search(B)
        else:
            links = ones_like(transposed(self.links))
            reached = transposed(Substitution(links).sparse(links, ones_like(transposed(B))))
        work = reached.nnz + int(np.diff(self.C.indptr)[reached.indices].sum())
        added = ones_like(reached, bool) @ ones_like(self.C, bool)
        return added + ones_like(self.A[which_rows], bool), work

    def _search(self, B: csr_array) -> csr_array:
        """The pattern of B D⁻¹, by one graph search for each row."""
        found = reached_from_each(self.links, B)
        indptr = np.cumsum([0, *map(len, found)])
        parts = (np.ones(indptr[-1], bool), np.concatenate(found), indptr)
        return compact_indices(csr_array(parts, shape=B.shape))
