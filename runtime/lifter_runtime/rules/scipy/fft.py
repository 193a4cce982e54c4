"""`scipy.fft`, with its sine and cosine transforms."""

from functools import partial
from math import prod
from types import FunctionType
from typing import Any

import numpy as np
from scipy import fft, fftpack

from lifter_runtime.graph.operators import Transform, single_ends
from lifter_runtime.rules.numpy.complex_numbers import by_parts
from lifter_runtime.rules.numpy.fourier import (
    TRANSFORM,
    Lengths,
    is_large,
    register_transforms,
    resized,
    scale_of,
    sizes_and_axes,
)
from lifter_runtime.rules.numpy.linear_maps import along_dense, applied
from lifter_runtime.rules.operands import convert
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import RULES, call, method_rule

register_transforms(fft)
# Its functions are objects that choose a backend.
if not isinstance(fft.fft, FunctionType):
    method_rule(type(fft.fft), "__call__")(call)


def _real_transforms(
    module: Any,
    name: str,
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    **options: Any,
) -> Any:
    lengths = sizes_and_axes(x, s, axes)
    if is_large(array := asarray(x), lengths) and type in (1, 2, 3, 4):
        if module is fftpack and name.startswith("i"):  # its inverses aren't scaled by default
            norm = norm or "forward"
        # SciPy ignores this option for complex values.
        orthogonal = None if array.dtype.kind == "c" else options.get("orthogonalize")
        orthogonal = norm == "ortho" if orthogonal is None else orthogonal
        return by_parts(lambda a: _as_operator(name, a, type, lengths, norm, orthogonal), array)
    for n, axis in lengths:
        linear = partial(getattr(module, name), type=type, n=n, axis=0, norm=norm, **options)
        x = along_dense(TRANSFORM, linear, x, axis)
    return x


def _as_operator(
    name: str, x: Any, number: int, lengths: Lengths, norm: Any, orthogonal: bool
) -> Any:
    (array, axes), family = resized(convert(x, float), lengths), name.removeprefix("i")
    partner = {2: 3, 3: 2}.get(number, number)
    number, partner = (partner, number) if name != family else (number, partner)
    extra = {"dct1": -1, "dst1": 1}.get(f"{family}{number}", 0)
    scale: Any = scale_of(norm, prod(2 * (array.shape[i] + extra) for i in axes), name != family)
    if orthogonal:
        array = array / np.sqrt(single_ends(family, number, array.shape, axes))
        scale = scale * np.sqrt(single_ends(family, partner, array.shape, axes))
    kind = Transform(f"{family}{number}", array.shape, axes)
    return applied(kind, array).reshape(array.shape) * scale


def _real_transform(
    module: Any,
    name: str,
    x: Any,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    **options: Any,
) -> Any:
    return _real_transforms(
        module, name, x, type, None if n is None else [n], [axis], norm, **options
    )


for _module in (fft, fftpack):
    for _name in ("dct", "idct", "dst", "idst"):
        RULES[getattr(_module, _name)] = partial(_real_transform, _module, _name)
        RULES[getattr(_module, _name + "n")] = partial(_real_transforms, _module, _name)
for _name in ("fft", "ifft", "fft2", "ifft2", "fftn", "ifftn"):
    RULES[getattr(fftpack, _name)] = RULES[getattr(np.fft, _name)]
