"""Discrete Fourier transforms, as the dense matrices that the library makes of the identity."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from lifter_runtime.rules.numpy.complex_numbers import split
from lifter_runtime.rules.numpy.linear_maps import along_dense
from lifter_runtime.rules.operands import setting
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import RULES
from lifter_runtime.tracing.values.primitives import move

TRANSFORM = "a Fourier transform"


def _transform(
    function: Callable[..., Any],
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    linear = partial(function, n=setting(n), axis=0, norm=norm)
    if function not in (np.fft.irfft, np.fft.hfft):
        return along_dense(TRANSFORM, linear, x, axis)
    # These are linear over the reals only.
    z = split(x)
    result = along_dense(TRANSFORM, linear, z.real, axis)
    if z.im is None:
        return result
    return result + along_dense(TRANSFORM, lambda eye: linear(1j * eye), z.im, axis)


def sizes_and_axes(x: Any, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """The length of the transform, or None for the default, along each of its axes."""
    s, axes = setting(s), setting(axes)
    if axes is None:
        axes = range(-(asarray(x).ndim if s is None else np.size(s)), 0)
    axes = np.atleast_1d(axes).tolist()
    sizes = [None] * len(axes) if s is None else np.atleast_1d(s).tolist()
    return [(asarray(x).shape[i] if n == -1 else n, i) for n, i in zip(sizes, axes, strict=True)]


def _over_axes(last: Any, others: Any, default_axes: Any) -> Callable[..., Any]:
    def traced(
        x: Any,
        s: Any = None,
        axes: Any = default_axes,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        *leading, final = sizes_and_axes(x, s, axes)
        steps = [(last, *final), *[(others, *each) for each in leading]]
        for function, n, axis in steps[::-1] if last is np.fft.irfft else steps:
            x = _transform(function, x, n, axis, norm)
        return x

    return traced


def register_transforms(module: ModuleType) -> None:
    """`np.fft` and `scipy.fft` name the same transforms."""
    for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
        function = getattr(np.fft, name)
        RULES[getattr(module, name)] = partial(_transform, function)
        if "h" not in name:
            others = np.fft.ifft if name.startswith("i") else np.fft.fft
            RULES[getattr(module, name + "2")] = _over_axes(function, others, (-2, -1))
            RULES[getattr(module, name + "n")] = _over_axes(function, others, None)
    for name in ("fftshift", "ifftshift"):
        RULES[getattr(module, name)] = partial(_shift, getattr(np.fft, name))


def _shift(function: Callable[..., Any], x: Any, axes: Any = None) -> Any:
    return move(partial(function, axes=setting(axes)), x)


register_transforms(np.fft)
