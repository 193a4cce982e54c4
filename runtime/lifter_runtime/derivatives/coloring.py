"""Colours columns so that no two of one colour share a row.

A stencil gets a colouring that is periodic on its grid, which is usually optimal and needs no loop
over the columns. Anything else, and the seams of a periodic grid, is coloured first-fit: each
column in turn takes the lowest colour that its rows don't have yet. That is the greedy algorithm of
Coleman and Moré (1983), "Estimation of sparse Jacobian matrices and graph coloring problems".
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.linalg.patterns import (
    as_pattern,
    column_counts,
    entry_keys,
    ones_like,
    select_entries,
    transposed,
)

_UNCOLORED = -1
_QUICK_ENTRIES = 100_000  # first-fit is always worth trying on this few
_WIDEST_STENCIL = 64
_WIDEST_BITMASK = 4096  # longer rows would make a bitmask per row quadratic
_SAMPLED_ROWS = 256
_SEAM_COLORS = 2  # what mending the seams usually adds
_SEARCH_BUDGET = 10_000_000  # pairs of a candidate colouring and a stencil offset


@dataclass(frozen=True, eq=False)
class Coloring:
    """A colour for each column, such that two of one colour share no row but a wide one."""

    colors: np.ndarray
    wide_rows: np.ndarray  # far longer than most, as a lifted sum's is

    @classmethod
    def of(cls, pattern: csr_array) -> Coloring:
        wide = find_wide_rows(pattern)
        narrow = ones_like(pattern, bool)[~wide] if wide.any() else pattern
        return cls(color_columns(narrow), np.flatnonzero(wide))

    @property
    def num_colors(self) -> int:
        return int(self.colors.max(initial=-1)) + 1


def find_wide_rows(pattern: csr_array) -> np.ndarray:
    """A mask of the rows to set aside before colouring."""
    lengths = np.diff(pattern.indptr)
    median = float(np.median(lengths)) if lengths.size else 0.0
    return lengths > costs.wide_row_length(median, pattern.shape)


def color_columns(pattern: Any) -> np.ndarray:
    """One colour per column, from 0, such that columns that share a row differ.

    `pattern` is a sparse or dense matrix. The stored zeros of a sparse one count as entries.
    """
    pattern = as_pattern(pattern)
    size = pattern.shape[1]
    fewest = int(np.diff(pattern.indptr).max(initial=0))
    if fewest <= 1:
        return np.zeros(size, np.intp)
    colors = np.arange(size) % fewest
    if not _clashing_rows(pattern, colors).size:
        return colors
    candidates = []
    if fewest <= _WIDEST_STENCIL and (periodic := _color_stencil(pattern)) is not None:
        candidates.append(periodic)
    if not candidates or (pattern.nnz <= _QUICK_ENTRIES and candidates[0].max() >= fewest):
        candidates.append(_first_fit(pattern, np.full(size, _UNCOLORED)))
    colors = min(candidates, key=np.max)
    return (np.cumsum(np.bincount(colors) > 0) - 1)[colors]


def _recolored(pattern: csr_array, colors: np.ndarray) -> csr_array:
    """The pattern with each column replaced by its colour, duplicates and all."""
    indices = colors.astype(pattern.indices.dtype)[pattern.indices]
    return csr_array((pattern.data.copy(), indices, pattern.indptr.copy()), shape=pattern.shape)


def _clashing_rows(pattern: csr_array, colors: np.ndarray) -> np.ndarray:
    merged = _recolored(pattern, colors)
    merged.sum_duplicates()
    return np.flatnonzero(np.diff(merged.indptr) < np.diff(pattern.indptr))


def _color_stencil(pattern: csr_array) -> np.ndarray | None:
    """A periodic colouring with its clashes mended, or None if this is no stencil."""
    counts = column_counts(pattern)
    long = counts > 4 * _WIDEST_STENCIL  # parameters and lifted sums are not on the grid
    local = select_entries(pattern, ~long[pattern.indices]) if long.any() else pattern
    colors = _periodic_colors(local, grid_size=int(np.count_nonzero(~long)))
    if colors is None:
        return None
    clashing = local[_clashing_rows(local, colors)]
    repeated = np.ones(clashing.nnz, bool)
    repeated[np.unique(entry_keys(_recolored(clashing, colors)), return_index=True)[1]] = False
    colors[clashing.indices[repeated]] = _UNCOLORED
    colors = _first_fit(local, colors)
    if long.any():
        colors[long] = colors.max() + 1 + color_columns(pattern[:, np.flatnonzero(long)])
    return colors


def _periodic_colors(pattern: csr_array, grid_size: int) -> np.ndarray | None:
    """The best (j + a·(j // s) + b·(j // t)) % p on sampled rows, for grid strides s and t."""
    rows, size = pattern.shape
    fewest = int(np.diff(pattern.indptr).max())
    chosen = np.r_[0, rows - 1, np.random.default_rng(0).integers(rows, size=_SAMPLED_ROWS)]
    sample = pattern[chosen]
    lower, upper = (sample.T @ sample).nonzero()
    lower, upper = lower[lower < upper], upper[lower < upper]
    gaps, counts = np.unique(upper - lower, return_counts=True)
    if not lower.size or 4 * gaps.size > min(lower.size, size):
        return None
    is_stride = (gaps > 1) & (grid_size % gaps == 0)
    strides = gaps[is_stride][np.argsort(-counts[is_stride], kind="stable")[:5]].tolist()
    best, best_cost, budget = None, 2.0 * fewest + 2, _SEARCH_BUDGET
    for s, t in combinations([*strides, size, size], 2):
        moves = np.stack([upper // stride - lower // stride for stride in (1, s, t)], axis=1)
        moves, weights = np.unique(moves, axis=0, return_counts=True)
        for period in range(fewest, int(np.ceil(best_cost))):
            budget -= period**2 * len(moves)
            if budget < 0 or period >= best_cost:
                break
            a, b = np.divmod(np.arange(period**2), period)
            shifts = moves[:, :1] + moves[:, 1:2] * a + moves[:, 2:] * b
            clashes = weights @ (shifts % period == 0) / chosen.size
            pick = clashes.argmin()
            cost = period + (_SEAM_COLORS + clashes[pick] if clashes[pick] else 0)
            if clashes[pick] < 0.2 and cost < best_cost:
                best, best_cost = (s, t, a[pick], b[pick], period), cost
        if best_cost == fewest or budget < 0:
            break
    if best is None:
        return None
    s, t, per_s, per_t, period = best
    column = np.arange(size)
    return (column + per_s * (column // s) + per_t * (column // t)) % period


def _first_fit(pattern: csr_array, colors: np.ndarray) -> np.ndarray:
    """Give each uncoloured column, in order, the lowest colour that its rows don't have."""
    todo = colors == _UNCOLORED
    if not todo.any():
        return colors
    pattern = pattern[np.flatnonzero(pattern @ todo)]
    if np.diff(pattern.indptr).max(initial=0) > _WIDEST_BITMASK:
        return _first_fit_wide(pattern, colors)
    used = [0] * pattern.shape[0]
    colored = select_entries(pattern, ~todo[pattern.indices]).tocoo()
    for row, color in zip(colored.row.tolist(), colors[colored.col].tolist(), strict=True):
        used[row] |= 1 << color
    found = []
    for rows in _rows_of(pattern, todo):
        taken = 0
        for row in rows:
            taken |= used[row]
        lowest_free = ~taken & (taken + 1)
        for row in rows:
            used[row] |= lowest_free
        found.append(lowest_free.bit_length() - 1)
    colors[todo] = found
    return colors


def _first_fit_wide(pattern: csr_array, colors: np.ndarray) -> np.ndarray:
    """First-fit in which a long row keeps its set of colours, and the lowest that it lacks."""
    lengths = np.diff(pattern.indptr)
    if (colors == _UNCOLORED).all():
        colors[pattern[[lengths.argmax()]].indices] = np.arange(lengths.max())
    todo = colors == _UNCOLORED
    found, starts, indices = colors.tolist(), pattern.indptr.tolist(), pattern.indices.tolist()

    def colors_in(row: int) -> set[int]:
        return {found[column] for column in indices[starts[row] : starts[row + 1]]}

    kept = {row: colors_in(row) for row in np.flatnonzero(lengths > _WIDEST_STENCIL).tolist()}
    floors = dict.fromkeys(kept, 0)
    for column, rows in zip(np.flatnonzero(todo).tolist(), _rows_of(pattern, todo), strict=True):
        color, long = 0, kept.keys() & rows
        for row in long:
            while floors[row] in kept[row]:
                floors[row] += 1
            color = max(color, floors[row])
        nearby = {used for row in rows if row not in kept for used in colors_in(row)}
        taken = [nearby, *(kept[row] for row in long)]
        while any(color in used for used in taken):
            color += 1
        found[column] = color
        for used in taken:
            used.add(color)
    return np.array(found, np.intp)


def _rows_of(pattern: csr_array, columns: np.ndarray) -> Iterator[list[int]]:
    """The rows of each chosen column."""
    by_column = transposed(pattern)[np.flatnonzero(columns)]
    rows = by_column.indices.tolist()
    return (rows[start:end] for start, end in pairwise(by_column.indptr.tolist()))
