"""LU factorisations by SuperLU, in an order that is found once and puts the border last."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array, eye_array

from lifter_runtime.linalg.direct.border import Border, take
from lifter_runtime.linalg.direct.fill import least_fill
from lifter_runtime.linalg.direct.lapack import (
    Solve,
    reciprocal_sizes,
    reordered,
    with_scaled_rows,
)
from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.matching import UNMATCHED, matched_rows
from lifter_runtime.linalg.memory import FactorsTooLarge, machine_bytes
from lifter_runtime.linalg.patterns import (
    compact_indices,
    entry_rows,
    nonzeros,
    ones_like,
    transposed,
    with_data,
)

_LAST_RESORT = 2.0**-40  # a long row that wins a pivot fills every row after it
_BYTES_PER_FILL = 19  # an entry of L, and one of U with, nearly always, its index
_MOST_FILL = 2**31  # SuperLU counts with 32 bits
_SLOW_FILL = 2 * 10**8  # several minutes
_TRY_PETSC = (
    'For equations, solve(..., linear_solver="petsc") needs no factors: see docs/clusters.md'
)


class DiagonalPivotLU:
    """Minimum degree with pivots on the diagonal: the least fill, but it may be unstable."""

    def __init__(self, block: csr_array, border: Border) -> None:
        # Minimum degree places moderately long rows well, but is quadratic on full ones.
        rows, columns = _border_last(border.rows), _border_last(border.columns)
        ones = ones_like(block, bool)[rows][:, columns]
        ones = ones + ones.T
        full = np.diff(ones.indptr) > 10 * rows.size**0.5
        order = _border_last(full)
        sparse_count = rows.size - np.count_nonzero(full)
        if sparse_count:
            order[:sparse_count] = order[_ordering(take(ones, ~full, ~full), symmetric=True)]
        self._rows, self._columns = rows[order], columns[order]
        self._transpose = transposed(block[self._rows][:, self._columns])
        self._has_pivots = _has_full_structural_rank(ones_like(self._transpose, bool))
        if _may_not_fit(rows.size):
            _require_room(self._transpose)

    def factor(self, data: np.ndarray) -> Solve:
        if not self._has_pivots:
            raise SingularMatrix
        matrix = with_data(self._transpose, data[self._transpose.data]).T
        return reordered(_superlu(matrix, threshold=0.0), self._rows, self._columns)


class RowPivotLU:
    """Partial pivoting in which the border's rows are the last resort. The core may be singular."""

    def __init__(self, block: csr_array, border: Border) -> None:
        self._block, self._border = block, border
        self._columns = _border_last(border.columns)
        if core_size := block.shape[0] - border.size:
            core = take(block, ~border.rows, ~border.columns)
            # The ordering adds a diagonal, which must not be new entries among shuffled rows.
            core = core[_matching(core)[0]]
            self._columns[:core_size] = self._columns[_ordering(core, symmetric=False)]
        self._transpose = transposed(block[:, self._columns])
        self._harmless_zeros: np.ndarray | None = None
        self._known_to_fit = not _may_not_fit(block.shape[0])

    def factor(self, data: np.ndarray) -> Solve:
        # A stored zero would pass on the fill of a border row that had to be a pivot.
        transpose = nonzeros(with_data(self._transpose, data[self._transpose.data]))
        block = with_data(self._block, data[self._block.data])
        self._require_pivots(block)
        scales = self._row_scales(block)
        matrix = with_data(transpose, transpose.data * scales[transpose.indices]).T
        if not self._known_to_fit:
            pivots = _likely_pivots(matrix)
            contested = np.count_nonzero(np.bincount(pivots)) < 0.99 * pivots.size
            _require_room(matrix.tocsr()[pivots], 0.2 if contested else 1.0)
            self._known_to_fit = True
        return with_scaled_rows(reordered(_superlu(matrix, 1.0), None, self._columns), scales)

    def _require_pivots(self, block: csr_array) -> None:
        zeros = np.flatnonzero(block.data == 0)
        if self._harmless_zeros is None or not np.isin(zeros, self._harmless_zeros).all():
            if not _has_full_structural_rank(nonzeros(block)):
                raise SingularMatrix
            self._harmless_zeros = zeros

    def _row_scales(self, block: csr_array) -> np.ndarray:
        """Rows compete for pivots by their part in the core, whatever the border's units."""
        sizes = with_data(block, np.abs(block.data))
        in_core = sizes @ np.where(self._border.columns, 0.0, 1.0)
        totals = np.where(in_core > 0, in_core, sizes @ np.ones(sizes.shape[1]))
        handicap = _LAST_RESORT * np.diff(sizes.indptr)
        return reciprocal_sizes(np.where(self._border.rows, totals / handicap, totals))


def core_diagonal(block: csr_array, border: Border) -> np.ndarray | None:
    """The entries on the core's diagonal, or None if it has gaps."""
    core = take(block, ~border.rows, ~border.columns)
    diagonal = core.data[entry_rows(core) == core.indices]
    return diagonal if diagonal.size == core.shape[0] else None


def _border_last(in_border: np.ndarray) -> np.ndarray:
    return np.concatenate([np.flatnonzero(~in_border), np.flatnonzero(in_border)])


def _ordering(block: csr_array, symmetric: bool) -> np.ndarray:
    """SciPy offers orderings only with a factorisation, so ask for one that drops every entry."""
    from scipy.sparse.linalg import spilu

    stand_in = ones_like(block) * 1e-9 + eye_array(block.shape[0], format="csr")
    method, options = ("MMD_AT_PLUS_A" if symmetric else "COLAMD"), {"SymmetricMode": symmetric}
    matrix = compact_indices(transposed(stand_in)).T
    incomplete = spilu(matrix, 0.5, 1, "basic", method, 0.0, 1, 1, options)
    return np.argsort(incomplete.perm_c)


def _has_full_structural_rank(matrix: csr_array) -> bool:
    """Whether each row can be given a column of its own. If not, SuperLU is not safe to call."""
    return _matching(matrix)[1] == matrix.shape[0]


def _matching(matrix: csr_array) -> tuple[np.ndarray, int]:
    """The order of rows that puts the most entries on the diagonal, and how many that is."""
    order = matched_rows(matrix)
    rows = order[order != UNMATCHED]
    order[order == UNMATCHED] = np.delete(np.arange(order.size), rows)
    return order, rows.size


def _may_not_fit(size: int) -> bool:
    return size * size / 2 > _room()


def _room() -> float:
    return min(machine_bytes() / _BYTES_PER_FILL, _MOST_FILL)


def _require_room(ordered: csr_array, share: float = 1.0) -> None:
    """Refuse now what SuperLU would give up on, or be killed for, after hours.

    `ordered` has the pivots on its diagonal. If they are a guess, only `share` of the fill counts.
    """
    # The last columns are the fullest, and quick to count. Only a close call needs the rest.
    last = ordered.shape[0] // 16
    fill = least_fill(ordered, last) * share
    if min(_room() / 16, share * last * last / 8) < fill <= _room():
        fill = least_fill(ordered, ordered.shape[0]) * share
    needed = fill * _BYTES_PER_FILL
    if fill > _room():
        limit = f"this process may use {machine_bytes() / 1e9:,.3g} GB"
        raise FactorsTooLarge(
            f"the sparse factors of a system with {ordered.shape[0]:,} unknowns need at least "
            f"{needed / 1e9:,.3g} GB of memory, but "
            f"{limit if needed > machine_bytes() else 'SuperLU cannot index so much'}. {_TRY_PETSC}"
        )
    if fill > _SLOW_FILL:
        message = f"Each sparse factorisation needs over {needed / 1e9:.2g} GB, and will be slow."
        warnings.warn(f"{message} {_TRY_PETSC}", RuntimeWarning, stacklevel=1)


def _likely_pivots(matrix: csc_array) -> np.ndarray:
    """The row of each column's largest entry. No column may be empty."""
    sizes, starts = np.abs(matrix.data), matrix.indptr[:-1]
    smaller = sizes < np.repeat(np.maximum.reduceat(sizes, starts), np.diff(matrix.indptr))
    return np.maximum.reduceat(np.where(smaller, 0, matrix.indices), starts)


def factor_in_order(matrix: csc_array) -> Any:
    """SuperLU's factors of a matrix that needs no ordering, scaling or pivoting."""
    from scipy.sparse.linalg import splu

    matrix = compact_indices(matrix.T).T
    options = {"SymmetricMode": True, "Equil": False}
    return splu(matrix, "NATURAL", diag_pivot_thresh=0.0, relax=1, panel_size=1, options=options)


def incomplete_lu(matrix: csr_array) -> Callable[[np.ndarray], np.ndarray]:
    """An approximate inverse, whose factors have at most ten times the matrix's entries."""
    from scipy.sparse.linalg import spilu

    if not _has_full_structural_rank(nonzeros(matrix)):
        raise SingularMatrix
    try:
        return spilu(compact_indices(transposed(matrix)).T, fill_factor=10).solve
    except RuntimeError:
        raise SingularMatrix from None


def _superlu(matrix: csc_array, threshold: float) -> Solve:
    from scipy.sparse.linalg import splu

    options: dict[str, Any] = {"SymmetricMode": True}
    try:
        lu = splu(compact_indices(matrix.T).T, "NATURAL", threshold, 1, 8, options)
    except (RuntimeError, MemoryError, SystemError) as error:
        if "singular" in str(error):
            raise SingularMatrix from None
        raise FactorsTooLarge(
            f"the sparse factors of a system with {matrix.shape[0]:,} unknowns and "
            f"{matrix.nnz:,} entries don't fit in memory. {_TRY_PETSC}"
        ) from error
    return lambda b, transposed: lu.solve(b, "T" if transposed else "N")
