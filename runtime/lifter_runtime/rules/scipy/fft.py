"""`scipy.fft`, with its sine and cosine transforms."""

from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
from scipy import fft, fftpack

from lifter_runtime.rules.numpy.fourier import TRANSFORM, register_transforms, sizes_and_axes
from lifter_runtime.rules.numpy.linear_maps import along_dense
from lifter_runtime.rules.operands import setting
from lifter_runtime.tracing.values.dispatch import RULES, call, method_rule

register_transforms(fft)
# Its functions are objects that choose a backend.
if not isinstance(fft.fft, FunctionType):
    method_rule(type(fft.fft), "__call__")(call)


def _real_transform(
    function: Any,
    x: Any,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    **options: Any,
) -> Any:
    linear = partial(function, type=type, n=setting(n), axis=0, norm=norm, **options)
    return along_dense(TRANSFORM, linear, x, axis)


def _real_transforms(
    function: Any,
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    **options: Any,
) -> Any:
    for n, axis in sizes_and_axes(x, s, axes):
        x = _real_transform(function, x, type, n, axis, norm, **options)
    return x


for _module in (fft, fftpack):
    for _name in ("dct", "idct", "dst", "idst"):
        _function = getattr(_module, _name)
        RULES[_function] = partial(_real_transform, _function)
        RULES[getattr(_module, _name + "n")] = partial(_real_transforms, _function)
for _name in ("fft", "ifft", "fft2", "ifft2", "fftn", "ifftn"):
    RULES[getattr(fftpack, _name)] = RULES[getattr(np.fft, _name)]
