"""Correlation with a kernel, from which all the linear filters are built."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lifter_runtime.rules.numpy.wide_kernels import is_wide, window_sums
from lifter_runtime.rules.operands import nonzeros
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import adopt, call
from lifter_runtime.tracing.values.primitives import move

# Up to this many weights, each is a shifted slice. Beyond, they become an axis that is summed.
MAX_SLICES = 32


def extend(array: TracedArray, widths: list[tuple[int, int]], mode: Any, fill: Any = 0) -> Any:
    """`np.pad` in a mode that only copies values."""
    if mode != "constant":
        return move(lambda a: np.pad(a, widths, mode), array)
    inside = tuple(slice(low, low + n) for (low, _), n in zip(widths, array.shape, strict=True))
    shape = [n + sum(width) for width, n in zip(widths, array.shape, strict=True)]

    def surrounded(values: Any, border: Any) -> Any:
        result = np.full(shape, border, np.result_type(values, border))
        result[inside] = values
        return result

    return move(surrounded, array, fill)


def correlate_valid(array: TracedArray, weights: Any) -> Any:
    """The weighted sum of each window that fits.

    The constant zeros of a matrix of weights leave no entries. Those of a vector are coefficients.
    """
    weights = asarray(weights)
    if is_wide(array, weights):
        return window_sums(array, weights)
    is_vector = weights.size == max(weights.shape)
    taps: Any = np.nonzero(nonzeros(weights) | is_vector)
    shape = tuple(n - k + 1 for n, k in zip(array.shape, weights.shape, strict=True))
    if taps[0].size > MAX_SLICES:
        windows = move(lambda a: sliding_window_view(a, weights.shape)[(..., *taps)], array)
        return call(np.sum, windows * weights[taps], axis=-1)
    total = None
    for tap in zip(*[places.tolist() for places in taps], strict=True):
        window = tuple(slice(first, first + n) for first, n in zip(tap, shape, strict=True))
        term = weights[tap] * array[window]
        total = term if total is None else total + term
    return adopt(np.zeros(shape, np.result_type(array.dtype, float))) if total is None else total
