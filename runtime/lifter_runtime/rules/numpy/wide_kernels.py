"""Correlation with a kernel that is too wide to store as a matrix."""

from typing import Any

import numpy as np

from lifter_runtime import costs
from lifter_runtime.graph.operators import Correlation
from lifter_runtime.rules.numpy.contraction import in_parts
from lifter_runtime.rules.numpy.linear_maps import applied, stays_an_operator
from lifter_runtime.rules.operands import convert, nonzeros
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import call


def is_wide(samples: TracedArray, weights: TracedArray) -> bool:
    # A grid is smoothed one axis at a time, so the widths multiply. Differences are added instead.
    is_line = samples.ndim > 1 and weights.size == max(weights.shape)
    power = (
        2 if is_line and np.isrealobj(values := weights.__values__) and (values >= 0).all() else 1
    )
    if weights.size**power <= costs.WIDE_KERNEL:
        return False
    taps = int(np.count_nonzero(nonzeros(weights)))
    width, entries = taps**power, taps * samples.size
    return (
        width > costs.WIDE_KERNEL
        and width * samples.size > costs.WIDE_ENTRIES
        and stays_an_operator(width, entries)
    )


def window_sums(samples: TracedArray, weights: TracedArray) -> Any:
    """The weighted sum of each window that fits, term by term."""
    shape = [n - k + 1 for n, k in zip(samples.shape, weights.shape, strict=True)]
    kind = Correlation(samples.shape, weights.shape)

    def of_real(*pair: Any) -> Any:
        return applied(kind, *[convert(asarray(part), float) for part in pair]).reshape(shape)

    return in_parts(of_real, samples, weights)


def convolved_by_transform(a: TracedArray, b: TracedArray, window: list[slice]) -> Any:
    """Part of the full convolution. Axes along which either has one value are broadcast."""
    from scipy.fft import next_fast_len

    axes = [i for i in range(a.ndim) if a.shape[i] > 1 and b.shape[i] > 1]
    full = [a.shape[i] + b.shape[i] - 1 for i in axes]
    # What wraps round may spoil the start of the result, where that isn't wanted.
    least = [max(window[i].stop, n - window[i].start) for i, n in zip(axes, full, strict=True)]
    least = [max(n, a.shape[i], b.shape[i]) for i, n in zip(axes, least, strict=True)]
    is_real = "c" not in (a.dtype.kind, b.dtype.kind)
    sizes = [next_fast_len(n, is_real) for n in least]
    there, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    spectrum = call(there, a, sizes, axes) * call(there, b, sizes, axes)
    return call(back, spectrum, sizes, axes)[tuple(window)].copy()
