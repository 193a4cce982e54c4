"""A Cholesky factor L, as the unknown of the equations L Lᴴ = A."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.memory import require_memory
from lifter_runtime.rules.operands import conjugated
from lifter_runtime.rules.solves.kept import Routine
from lifter_runtime.rules.solves.linear import found_by
from lifter_runtime.rules.solves.matrices import Matrices, ragged_ranges
from lifter_runtime.tracing.values.array import TracedArray
from lifter_runtime.tracing.values.dispatch import adopt


def cholesky_factor(
    name: str, a: TracedArray, routine: Routine, lower: bool, banded: bool = False
) -> TracedArray:
    """`routine(a)`, which has the factor where `a` has the triangle that is read.

    L has entries only from the first one in each row of A on, which is A's *envelope*.
    """
    value = routine(a.__values__)
    above = 0 if lower else a.shape[-2] - 1
    half = (Matrices.banded(a, above) if banded else Matrices.dense(a)).triangle(lower)
    pattern = (half if lower else half.transposed()).pattern
    firsts = pattern.indices[pattern.indptr[:-1]]
    rows, columns = ragged_ranges(np.arange(half.order) + 1 - firsts)
    columns += firsts[rows]
    # An upper factor is the transpose of the lower factor of the transpose.
    i, j = (rows, columns) if lower else (columns, rows)
    places = (..., above + i - j if banded else i, j)
    origins = np.flatnonzero(rows == columns) - np.arange(half.order)  # of each row, at column 0

    starts = np.maximum(firsts[rows], firsts[columns])
    counts = columns + 1 - starts
    require_memory(int(counts.sum()) * (a.size // (a.shape[-1] * a.shape[-2])))
    which, inner = ragged_ranges(counts)
    inner += starts[which]
    parts = np.ones(inner.size), origins[columns][which] + inner, np.append(0, np.cumsum(counts))
    terms = csr_array(parts, shape=(rows.size, rows.size))
    left = origins[rows][which] + inner

    def residual(L: TracedArray) -> Any:
        left_over = (
            Matrices(terms, L[..., left]).times(conjugated(L)[..., None])[..., 0] - a[places]
        )
        if L.dtype.kind == "c":  # the diagonal is real
            left_over.imag[..., rows == columns] = L.imag[..., rows == columns]
        return left_over

    factor = a.copy() if banded else adopt(np.zeros_like(value))  # a band keeps its unused corner
    factor[places] = found_by(name, residual, _Picked(routine, places), a, value=value[places])
    return factor


class _Picked:
    def __init__(self, routine: Routine, places: Any) -> None:
        self._routine, self._places = routine, places

    def __call__(self, a: Any) -> Any:
        return self._routine(a)[self._places]
