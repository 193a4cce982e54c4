"""Solves with I - N, where N is nilpotent: unit triangular up to a symmetric permutation."""

import numpy as np
from scipy.sparse import csc_array, csr_array, eye_array

from lifter_runtime.linalg.direct.superlu import factor_in_order
from lifter_runtime.linalg.patterns import (
    entry_rows,
    nonzeros,
    ones_like,
    select_entries,
)
from lifter_runtime.linalg.reachability import strong_components

_SHALLOW = 8  # up to this depth, one product per level beats a compiled substitution
_NON_FINITE_PASSES = 4
_BAND_FILL = 8


def shallow_depth(links: csr_array) -> int | None:
    """The number of links on the longest path, or None if that is more than a few."""
    ones, ends_path = ones_like(links, bool), np.ones(links.shape[0], bool)
    for depth in range(_SHALLOW + 1):
        ends_path = ones @ ends_path
        if not ends_path.any():
            return depth
    return None


class Substitution:
    """Solves X = B + N X for any N with the pattern of `links`."""

    def __init__(self, links: csr_array) -> None:
        self.depth = shallow_depth(links)
        self._order = None if self.depth is not None else _topological_order(links)

    def dense(self, links: csr_array, B: np.ndarray) -> np.ndarray:
        """For finite `links`. The result may be B itself."""
        if self.depth is not None:
            X = B
            for _ in range(self.depth):
                X = links @ X
                X += B
            return X
        if self._order is None:
            return _substitute_dense(links, B)
        X = np.empty_like(B)
        X[self._order] = _substitute_dense(self._in_order(links), B[self._order])
        return X

    def sparse(self, links: csr_array, B: csr_array) -> csr_array:
        # SciPy's products store no zeros, so from here on no zero can meet an infinity.
        links, B = nonzeros(links), nonzeros(B)
        if self.depth is not None:
            X = B
            for _ in range(self.depth):
                X = B + links @ X
            return X
        finite = np.isfinite(links.data)
        if finite.all():
            return self._substitute(links, B)
        # An infinite link would win a pivot, so it goes to the right-hand side. One pass makes
        # all that it reaches non-finite, and the others only settle signs.
        ordinary, infinite = select_entries(links, finite), select_entries(links, ~finite)
        X = self._substitute(ordinary, B)
        for _ in range(_NON_FINITE_PASSES):
            X = self._substitute(ordinary, B + infinite @ X)
        return X

    def _in_order(self, links: csr_array) -> csr_array:
        return links if self._order is None else links[self._order][:, self._order]

    def _substitute(self, links: csr_array, B: csr_array) -> csr_array:
        """L⁻¹B with work that follows the entries reached (Gilbert and Peierls, 1988).

        SuperLU does that for each column that it factors, and the upper factor of [[L, B], [0, I]]
        holds L⁻¹B.
        """
        size = B.shape[0]
        lower = _unit_lower(self._in_order(links))
        right = (B if self._order is None else B[self._order]).tocsc()
        used = np.flatnonzero(np.diff(right.indptr))
        if not used.size:
            return B
        ends = right.indptr[used + 1]
        data = np.concatenate([lower.data, np.insert(right.data, ends, 1.0)])
        diagonal = size + np.arange(used.size)
        indices = np.concatenate([lower.indices, np.insert(right.indices, ends, diagonal)])
        indptr = np.concatenate([lower.indptr, lower.nnz + ends + np.arange(1, used.size + 1)])
        whole = csc_array((data, indices, indptr), shape=(size + used.size,) * 2)
        X = factor_in_order(whole).U[:, size:].tocsr()[:size]
        X = csr_array((X.data, used.astype(B.indices.dtype)[X.indices], X.indptr), shape=B.shape)
        return X if self._order is None else X[np.argsort(self._order)]


def _unit_lower(links: csr_array) -> csc_array:
    return (eye_array(links.shape[0], format="csr") - links).tocsc()


def _substitute_dense(links: csr_array, B: np.ndarray) -> np.ndarray:
    """Solve X = B + N X for a strictly lower N. Most recurrences look only a few steps back."""
    from scipy.linalg import get_lapack_funcs

    size, lags = links.shape[0], entry_rows(links) - links.indices
    height = int(lags.max(initial=0)) + 1
    if height * size > _BAND_FILL * (links.nnz + size):
        return factor_in_order(_unit_lower(links)).solve(B)
    band = np.zeros((height, size), order="F")
    band[lags, links.indices] = -links.data
    return get_lapack_funcs("tbtrs", (band, B))(band, B, uplo="L", diag="U")[0]


def _topological_order(links: csr_array) -> np.ndarray | None:
    """An order in which each row reads only earlier ones, or None if they already do."""
    rows = entry_rows(links)
    if (links.indices < rows).all():
        return None
    if (links.indices > rows).all():
        return np.arange(links.shape[0])[::-1]
    _, rank = strong_components(links)
    if not (rank[links.indices] < rank[rows]).all():
        raise ValueError("the matrix is not triangular in any order: its rows form a cycle")
    return np.argsort(rank)
