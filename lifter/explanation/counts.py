"""Entries and colours of a lifted pattern, and of what eliminating its lifts would leave."""

import numpy as np
from scipy.sparse import csr_array

from lifter.explanation.findings import Summary
from lifter_runtime.derivatives.coloring import color_columns
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedPattern

_COUNTABLE = 4_200_000  # a pattern is formed if it has this few entries, or as few as the lifted
_LONG_ROW = 256  # colouring many longer rows is slow, and says no more than their length does
_SAMPLED_ROWS = 5


def eliminated(lifted: LiftedPattern) -> tuple[int, csr_array | None]:
    """The entries left in the leading block, and its pattern unless they were only estimated."""
    pattern = lifted.whole
    if not lifted.num_lifted:
        return pattern.nnz, pattern
    entries = lifted.estimate_entries()
    if entries > max(_COUNTABLE, pattern.nnz):
        return entries, None
    formed = lifted.elimination.pattern
    return formed.nnz, formed


def summarize_plain(pattern: csr_array, shape: tuple[int, int]) -> tuple[Summary, csr_array | None]:
    """The Jacobian as called, given the lifted one. Its pattern comes too if it was formed."""
    lifted = LiftedPattern(pattern, shape)
    entries, formed = eliminated(lifted)
    rows = formed
    if rows is None:
        rows = lifted.sample(np.linspace(0, shape[0] - 1, _SAMPLED_ROWS))
    longest = int(np.diff(rows.indptr).max(initial=0))
    if formed is not None and longest <= _LONG_ROW:
        return Summary(shape, entries, _count(color_columns(formed))), formed
    return Summary(shape, entries, longest, formed is not None, longest == shape[1]), formed


def wide_rows(pattern: csr_array) -> Array:
    """A mask of the rows that are far longer than most, as a lifted sum's is."""
    lengths = np.diff(pattern.indptr)
    typical = np.median(lengths) if lengths.size else 0
    return lengths > max(6, 2 * typical, min(24, pattern.shape[1] ** 0.5 / 2))


def summarize_lifted(pattern: csr_array) -> tuple[Summary, Array]:
    """The lifted Jacobian, and its columns' colours once the wide rows are set aside."""
    wide = wide_rows(pattern)
    colors = color_columns(pattern[~wide] if wide.any() else pattern)
    return Summary(pattern.shape, pattern.nnz, _count(colors), wide_rows=int(wide.sum())), colors


def _count(colors: Array) -> int:
    return int(colors.max(initial=-1)) + 1
