"""The zeros that SciPy drops.

SciPy stores no zero of a dense array, a sum or a product. A trace keeps every entry that depends on
x, since one that is zero here still has a slope. Such a matrix is *padded*. That shows only to code
that reads its storage, as by `.data` or `.nnz`. Then the zeros are dropped, under a guard.
"""

from collections.abc import Callable
from typing import Any

from lifter_runtime.rules.scipy.sparse_entries import (
    BY_POSITION,
    is_sparse,
    overwrite,
    read,
    summed,
    write,
)
from lifter_runtime.tracing.values.array import decided
from lifter_runtime.tracing.values.dispatch import depends, real

_MARK = "_lifter_padded"  # an attribute of the trace's own real matrix


def mark_padded(matrix: Any) -> Any:
    if is_sparse(matrix) and real(matrix).format != "dia":
        vars(real(matrix))[_MARK] = True
    return matrix


def _passes_padding_on(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_passes_padding_on, value))
    if not (is_sparse(value) and depends(value)):
        return False
    return _MARK in vars(real(value)) or real(value).format in ("dia", *BY_POSITION)


def tracking_zeros(traced: Callable[..., Any]) -> Callable[..., Any]:
    """A rule whose result, and the matrix that it changes, are padded if an operand is."""

    def tracking(*args: Any, **kwargs: Any) -> Any:
        was_padded = _passes_padding_on(args[:1])
        result = traced(*args, **kwargs)
        if result is None and was_padded:
            mark_padded(args[0])
        elif is_sparse(result) and _passes_padding_on((*args, *kwargs.values())):
            mark_padded(result)
        return result

    return tracking


def drop_zeros(matrix: Any) -> None:
    """Give a padded matrix the storage that it has in a plain call."""
    target = real(matrix)
    if depends(matrix) and (vars(target).pop(_MARK, False) or target.format in BY_POSITION):
        entries = read(matrix)
        kept = decided(entries.data != 0)
        if kept.sum() < max(kept.size, target.nnz):
            places = entries.rows[kept], entries.columns[kept]
            overwrite(matrix, write(summed(*places, entries.data[kept], entries.shape), target))
