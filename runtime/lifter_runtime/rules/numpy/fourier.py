"""Discrete Fourier transforms: operators if they are large, and else their dense matrices."""

from collections.abc import Callable
from functools import partial
from math import prod
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lifter_runtime.graph.operators import Transform, mirrored_bins
from lifter_runtime.rules.numpy.complex_numbers import split
from lifter_runtime.rules.numpy.linear_maps import along_dense, applied, stays_an_operator
from lifter_runtime.rules.operands import along, convert, setting
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import RULES
from lifter_runtime.tracing.values.primitives import move

TRANSFORM = "a Fourier transform"
Lengths = list[tuple[Any, int]]  # for each axis of a transform: its length or None, and the axis


def sizes_and_axes(x: Any, s: Any, axes: Any) -> Lengths:
    s, axes = setting(s), setting(axes)
    if axes is None:
        axes = range(-(asarray(x).ndim if s is None else np.size(s)), 0)
    axes = np.atleast_1d(axes).tolist()
    sizes = [None] * len(axes) if s is None else np.atleast_1d(s).tolist()
    return [(asarray(x).shape[i] if n == -1 else n, i) for n, i in zip(sizes, axes, strict=True)]


def is_large(array: TracedArray, lengths: Lengths) -> bool:
    """Whether a transform over these axes is to be an operator."""
    sizes = [max(n or 0, array.shape[axis]) for n, axis in lengths]
    is_plain = len({axis % array.ndim for _, axis in lengths}) == len(lengths) > 0
    return is_plain and stays_an_operator(prod(sizes), array.size * max(sizes))


def resized(array: TracedArray, lengths: Lengths) -> tuple[TracedArray, tuple[int, ...]]:
    """Cut short or padded with zeros, and the axes counted from zero."""
    axes = tuple(normalize_axis_index(axis, array.ndim) for _, axis in lengths)
    for (n, _), axis in zip(lengths, axes, strict=True):
        if n is not None and n < 1:
            raise ValueError(f"invalid number of data points ({n}) specified")
        if n is not None and n != array.shape[axis]:
            widths = [(0, max(n - k, 0) * (i == axis)) for i, k in enumerate(array.shape)]
            array = move(partial(np.pad, pad_width=widths), array[along(axis, slice(n))])
    return array, axes


def scale_of(norm: Any, count: float, is_inverse: bool) -> float:
    powers = {None: 1.0 * is_inverse, "backward": 1.0 * is_inverse, "forward": 1.0 - is_inverse}
    if norm not in (*powers, "ortho"):
        raise ValueError(f'Invalid norm value {norm!r}; should be "backward", "ortho" or "forward"')
    return count ** -powers.get(norm, 0.5)


def fourier_operator(name: str, array: TracedArray, lengths: Lengths, norm: Any) -> Any:
    """NumPy's transform of this name, such as "irfft", over several axes."""
    if name in ("hfft", "ihfft"):
        other = {"ortho": "ortho", "forward": "backward"}.get(norm, "forward")
        if name == "hfft":
            return fourier_operator("irfft", array.conj(), lengths, other)
        return fourier_operator("rfft", array, lengths, other).conj()
    is_inverse, (*leading, (n, last)) = name.startswith("i"), lengths
    if name == "irfft":
        n = 2 * (array.shape[last] - 1) if n is None else n
        lengths = [*leading, (n // 2 + 1, last)]
    array, axes = resized(array, lengths)
    shape = tuple(n if name == "irfft" and i == axes[-1] else k for i, k in enumerate(array.shape))
    scale: Any = scale_of(norm, prod(shape[axis] for axis in axes), is_inverse)
    if name == "rfft" and array.dtype.kind == "c":
        raise TypeError("rfft needs real values")
    is_complex = name == "ifft" or (name == "fft" and array.dtype.kind == "c")
    kind = Transform(name.removeprefix("i"), shape, axes, is_complex, is_inverse)
    array = convert(array, complex if is_inverse or is_complex else float)
    if name == "irfft":
        return applied(kind, array * (scale * mirrored_bins(shape, axes[-1]))).reshape(shape)
    flat = applied(kind, array)
    return (flat if scale == 1 else flat * scale).view(complex).reshape(kind.result_shape)


def _dense(function: Callable[..., Any], x: Any, n: Any, axis: int, norm: Any) -> Any:
    linear = partial(function, n=n, axis=0, norm=norm)
    if function not in (np.fft.irfft, np.fft.hfft):
        return along_dense(TRANSFORM, linear, x, axis)
    # These are linear over the reals only.
    z = split(x)
    result = along_dense(TRANSFORM, linear, z.real, axis)
    if z.im is None:
        return result
    return result + along_dense(TRANSFORM, lambda eye: linear(1j * eye), z.im, axis)


def _transform(name: str, x: Any, lengths: Lengths, norm: Any) -> Any:
    array, (*leading, (n, last)) = asarray(x), lengths
    if name in ("irfft", "hfft") and n is None:
        n = 2 * (array.shape[last] - 1)
    if is_large(array, [*leading, (n, last)]):
        return fourier_operator(name, array, lengths, norm)
    others = np.fft.ifft if name.startswith("i") else np.fft.fft
    steps = [(getattr(np.fft, name), n, last), *[(others, *each) for each in leading]]
    for function, n, axis in steps[::-1] if name == "irfft" else steps:
        x = _dense(function, x, n, axis, norm)
    return x


def _along_one_axis(
    name: str,
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return _transform(name, x, [(setting(n), axis)], norm)


def _over_axes(name: str, default_axes: Any) -> Callable[..., Any]:
    def traced(
        x: Any,
        s: Any = None,
        axes: Any = default_axes,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return _transform(name, x, sizes_and_axes(x, s, axes), norm)

    return traced


def register_transforms(module: ModuleType) -> None:
    """`np.fft` and `scipy.fft` name the same transforms."""
    for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
        RULES[getattr(module, name)] = partial(_along_one_axis, name)
        if "h" not in name:
            RULES[getattr(module, name + "2")] = _over_axes(name, (-2, -1))
            RULES[getattr(module, name + "n")] = _over_axes(name, None)
    for name in ("fftshift", "ifftshift"):
        RULES[getattr(module, name)] = partial(_shift, getattr(np.fft, name))


def _shift(function: Callable[..., Any], x: Any, axes: Any = None) -> Any:
    return move(partial(function, axes=setting(axes)), x)


register_transforms(np.fft)
