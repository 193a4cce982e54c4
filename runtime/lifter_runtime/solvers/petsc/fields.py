"""Splits the unknowns into the local block, which suits multigrid, and the wide ones."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.direct.border import ALWAYS_SHORT, find_border
from lifter_runtime.linalg.patterns import column_counts


class Fields(NamedTuple):
    wide: np.ndarray  # a mask of the unknowns
    equations: np.ndarray | None  # the row that goes with each unknown, if it is not its own


def find_fields(pattern: csr_array, num_inputs: int) -> Fields:
    """An unknown is wide if its row or column is long. A recurrence's are short."""
    border = find_border(pattern)
    rows, columns = border.rows.copy(), border.columns.copy()
    if pattern.shape[0] - num_inputs > columns[num_inputs:].sum():
        # A sum along one axis is short beside the matrix, yet no part of a stencil.
        sums = np.maximum(np.diff(pattern.indptr), column_counts(pattern)) > ALWAYS_SHORT
        sums[:num_inputs] = False
        sums &= rows == columns
        rows, columns = rows | sums, columns | sums
    if np.array_equal(rows, columns):
        return Fields(columns, None)
    equations = np.empty(rows.size, np.intp)
    equations[columns], equations[~columns] = np.flatnonzero(rows), np.flatnonzero(~rows)
    return Fields(columns, equations)
