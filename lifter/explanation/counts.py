"""Entries and colours of a lifted pattern, and of what eliminating its lifts would leave."""

import numpy as np
from scipy.sparse import csr_array

from lifter.explanation.findings import Summary
from lifter_runtime.derivatives.coloring import Coloring, color_columns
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
        return Summary(shape, entries, int(color_columns(formed).max(initial=-1)) + 1), formed
    return Summary(shape, entries, longest, formed is not None, longest == shape[1]), formed


def summarize_lifted(pattern: csr_array, coloring: Coloring) -> Summary:
    wide = coloring.wide_rows.size
    return Summary(pattern.shape, pattern.nnz, coloring.num_colors, wide_rows=wide)
