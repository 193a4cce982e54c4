"""Differences, integrals and convolutions of samples."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy.sparse import csr_array

from lifter_runtime.rules.numpy.contraction import in_parts
from lifter_runtime.rules.numpy.reductions import accumulate, merged, summed
from lifter_runtime.rules.numpy.ufuncs import choose
from lifter_runtime.rules.numpy.wide_kernels import is_wide, window_sums
from lifter_runtime.rules.operands import (
    along,
    axes_of,
    concatenated,
    conjugated,
    convert,
    inexact,
    moved_axis,
    name_rule,
    setting,
    spread,
)
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import call, depends, rule
from lifter_runtime.tracing.values.primitives import move, product

# Up to this many constant weights, a convolution is a sum of shifted slices, which kernels fuse.
MAX_STENCIL = 9

_AHEAD, _BEHIND = slice(1, None), slice(-1)


@rule(np.diff)
def _diff(a: Any, n: Any = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    array, n = asarray(a), setting(n)
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    axis = normalize_axis_index(axis, array.ndim)
    if n and (prepend is not None or append is not None):
        layer = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
        parts = [asarray(part) for part in (prepend, array, append) if part is not None]
        array = concatenated([part if part.ndim else spread(part, layer) for part in parts], axis)
    difference = np.not_equal if array.dtype == bool else np.subtract
    for _ in range(n):
        array = call(difference, array[along(axis, _AHEAD)], array[along(axis, _BEHIND)])
    return array


@rule(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    differences = _diff(asarray(ary).ravel())
    parts = [asarray(part).ravel() for part in (to_begin, differences, to_end) if part is not None]
    return convert(concatenated(parts), differences.dtype)


@rule(np.gradient)
def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    array = inexact(f)
    axes = axes_of(array, axis)
    if not spacings or (len(spacings) == 1 and asarray(spacings[0]).ndim == 0):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2 or any(array.shape[i] <= edge_order for i in axes):
        raise ValueError("np.gradient needs an edge_order of 1 or 2, and more samples than that")
    slopes = [
        moved_axis(_slopes(merged(array, (i,)), inexact(spacing), edge_order), 0, i)
        for i, spacing in zip(axes, spacings, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(f: TracedArray, spacing: TracedArray, edge_order: int) -> TracedArray:
    """The slope along the first axis, that of the parabola through each three samples."""
    if spacing.ndim and spacing.shape != f.shape[:1]:
        raise ValueError("distances must be scalars, or match the length of their dimension")
    steps = _diff(spacing).reshape(-1, *[1] * (f.ndim - 1)) if spacing.ndim else spacing[None]
    if not spacing.ndim or (not depends(steps) and (steps.__values__ == steps.__values__[0]).all()):
        inner = (f[2:] - f[:-2]) / (2 * steps[0])
    else:
        chords = _diff(f, axis=0) / steps
        inner = (steps[1:] * chords[:-1] + steps[:-1] * chords[1:]) / (steps[1:] + steps[:-1])
    first, last = (f[1:2] - f[:1]) / steps[0], (f[-1:] - f[-2:-1]) / steps[-1]
    if edge_order == 2:
        # A parabola's chord has the mean of the slopes at its ends.
        first, last = 2 * first - inner[:1], 2 * last - inner[-1:]
    return concatenated([first, inner, last])


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = asarray(y)
    index = normalize_axis_index(axis, y.ndim)
    if x is not None:
        x = asarray(x)
        dx = (
            _diff(x, axis=axis) if x.ndim > 1 else _diff(x).reshape(-1, *[1] * (y.ndim - 1 - index))
        )
    return summed(dx * (y[along(index, _AHEAD)] + y[along(index, _BEHIND)]), axis) / 2.0


name_rule("trapezoid trapz", _trapezoid)


@rule(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    array, half = inexact(p), period / 2
    axis = normalize_axis_index(axis, array.ndim)
    jumps = _diff(array, axis=axis)
    turns = np.sign(jumps) * np.ceil((abs(jumps) - half) / period)
    turns = choose(abs(jumps) < (half if discont is None else discont), 0.0, turns)
    result = array.copy()
    result[along(axis, _AHEAD)] -= period * accumulate(np.add, turns, axis)
    return result


@rule(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = move(np.atleast_1d, a, v)
    if a.ndim > 1 or v.ndim > 1 or not (a.size and v.size):
        raise ValueError("np.convolve needs two vectors that are not empty")
    if len(v) > len(a):
        a, v = v, a
    n, m = len(a), len(v)
    windows = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}
    if mode not in windows:
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    return in_parts(lambda p, q: _convolution(p, q, *windows[mode]), a, v)


def _convolution(a: TracedArray, v: TracedArray, start: int, count: int) -> Any:
    """`count` entries of the full convolution, from `start` on."""
    n, m = len(a), len(v)
    if (is_operator := is_wide(a, v)) or (m <= MAX_STENCIL and not depends(v)):
        before, after = m - 1 - start, start + count - n
        if before or after:
            a = concatenated([np.zeros(before, a.dtype), a, np.zeros(after, a.dtype)])
        if is_operator:
            return window_sums(a, v[::-1])
        terms = [weight * a[m - 1 - k : m - 1 - k + count] for k, weight in enumerate(v)]
        return sum(terms[1:], terms[0])
    outputs = np.arange(start, start + count)
    lowest = np.maximum(outputs - m + 1, 0)
    counts = np.minimum(outputs + 1, n) - lowest
    starts = np.concatenate(([0], np.cumsum(counts)))
    columns = np.arange(starts[-1]) + np.repeat(lowest - starts[:-1], counts)
    entries = convert(v, float)[np.repeat(outputs, counts) - columns]
    matrix = csr_array((entries.__values__, columns, starts), (count, n))
    return product(matrix, a, entries)


@rule(np.correlate)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = asarray(a), conjugated(asarray(v))
    # NumPy centres an even window differently when the second operand is the longer.
    return convolve(a[::-1], v, mode)[::-1] if len(v) > len(a) else convolve(a, v[::-1], mode)
