"""The linear filters of `scipy.ndimage`, and its functions of masks."""

import inspect
from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import ndimage

from lifter_runtime.rules.numpy.linear_maps import require_constant
from lifter_runtime.rules.operands import along, convert
from lifter_runtime.rules.scipy.stencils import correlate_valid, extend
from lifter_runtime.tracing.values.array import TracedArray, asarray, decided
from lifter_runtime.tracing.values.dispatch import (
    RULES,
    adopt,
    any_depends,
    real,
    refuse,
    rule,
    store,
)
from lifter_runtime.tracing.values.primitives import move

_PAD_MODES = {
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("constant", "grid-constant"), "constant"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    "mirror": "reflect",
    "nearest": "edge",
}


def _deliver(output: Any, result: Any) -> Any:
    """`output` is an array to fill, a dtype, or None."""
    if isinstance(output, (TracedArray, np.ndarray)):
        return store(output, result)
    return result if output is None else result.astype(real(output), copy=False)


def _each_axis(array: TracedArray, axes: Any, *settings: Any) -> list[tuple[Any, ...]]:
    """Each axis with its settings, which are given once or for every axis."""
    axes = range(array.ndim) if axes is None else normalize_axis_tuple(real(axes), array.ndim)
    spread = [s if np.ndim(s) else [s] * len(axes) for s in real(settings)]
    if any(len(setting) != len(axes) for setting in spread):
        raise RuntimeError("sequence argument must have length equal to input rank")
    return list(zip(axes, *spread, strict=True))


def _filter(
    flip: bool,
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    array, weights = asarray(input), asarray(weights)
    origins = dict(_each_axis(array, axes, origin))
    if weights.ndim != len(origins):
        raise RuntimeError("filter weights array has incorrect shape")
    if mode not in _PAD_MODES:
        raise RuntimeError("boundary mode not supported")
    others = tuple(axis for axis in range(array.ndim) if axis not in origins)
    weights = move(lambda w: np.expand_dims(np.flip(w) if flip else w, others), weights)
    if weights.dtype.kind == "c" and not flip:
        weights = np.conjugate(weights)
    widths = []
    for axis, size in enumerate(weights.shape):
        before = size // 2 + int(origins.get(axis, 0))
        if not 0 <= before < size:
            raise ValueError("invalid origin")
        widths.append((size - 1 - before, before) if flip else (before, size - 1 - before))
    padded = extend(array, widths, _PAD_MODES[mode], cval)
    return _deliver(output, correlate_valid(padded, weights))


def _filter1d(
    flip: bool,
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    return _filter(flip, input, weights, output, mode, cval, origin, axes=axis)


_correlate1d = partial(_filter1d, False)
RULES.update(
    {
        ndimage.correlate: partial(_filter, False),
        ndimage.convolve: partial(_filter, True),
        ndimage.correlate1d: _correlate1d,
        ndimage.convolve1d: partial(_filter1d, True),
    }
)


@rule(ndimage.uniform_filter1d)
def _uniform1d(input: Any, size: int, *args: Any, **kwargs: Any) -> Any:
    return _correlate1d(input, np.full(size, 1 / size), *args, **kwargs)


@rule(ndimage.uniform_filter)
def _uniform(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    array = asarray(input).copy()
    for axis, length, edge, shift in _each_axis(array, axes, size, mode, origin):
        if length > 1:
            array = _uniform1d(array, length, axis, None, edge, cval, shift)
    return _deliver(output, array)


@rule(ndimage.gaussian_filter1d)
def _gaussian1d(
    input: Any,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Any:
    require_constant("the width of a Gaussian filter", sigma, truncate, remedy=_OWN_KERNEL)
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    impulse = np.eye(1, 2 * radius + 1, radius)[0]
    kernel = ndimage.gaussian_filter1d(impulse, sigma, 0, order, mode="constant", radius=radius)
    return _filter1d(True, input, kernel, axis, output, mode, cval)


_OWN_KERNEL = "Compute the kernel with np.exp and pass it to ndimage.convolve1d"


@rule(ndimage.gaussian_filter)
def _gaussian(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    require_constant("the width of a Gaussian filter", sigma, remedy=_OWN_KERNEL)
    array = asarray(input).copy()
    for axis, width, nu, edge, reach in _each_axis(array, axes, sigma, order, mode, radius):
        if width > 1e-15:
            array = _gaussian1d(array, width, axis, nu, None, edge, cval, truncate, radius=reach)
    return _deliver(output, array)


@rule(ndimage.laplace)
def _laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    array = asarray(input)
    terms = [
        _correlate1d(array, [1.0, -2.0, 1.0], axis, None, edge, cval)
        for axis, edge in _each_axis(array, axes, mode)
    ]
    return _deliver(output, reduce(add, terms))


def _of_gaussian_derivatives(order: int, combine: Callable[[Any, Any], Any]) -> Any:
    def traced(
        input: Any,
        sigma: Any,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        *,
        axes: Any = None,
        **options: Any,
    ) -> Any:
        array, terms = asarray(input), []
        edges = _each_axis(array, axes, mode)
        for axis, edge in edges:
            orders = [order * (other == axis) for other, _ in edges]
            terms.append(_gaussian(array, sigma, orders, None, edge, cval, axes=axes, **options))
        return _deliver(output, reduce(combine, terms, 0.0))

    return traced


RULES[ndimage.gaussian_laplace] = _of_gaussian_derivatives(2, add)
RULES[ndimage.gaussian_gradient_magnitude] = _of_gaussian_derivatives(1, np.hypot)


def _edge_filter(
    smoothing: list[float],
    input: Any,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
) -> Any:
    array = asarray(input)
    edges = dict(_each_axis(array, None, mode))
    axis %= array.ndim
    widths = [(1, 1) if i == axis else (0, 0) for i in range(array.ndim)]
    padded = extend(array, widths, _PAD_MODES[edges.pop(axis)], cval)
    array = padded[along(axis, slice(2, None))] - padded[along(axis, slice(-2))]
    for other, edge in edges.items():
        array = _correlate1d(array, smoothing, other, None, edge, cval)
    return _deliver(output, array)


RULES[ndimage.sobel] = partial(_edge_filter, [1.0, 2.0, 1.0])
RULES[ndimage.prewitt] = partial(_edge_filter, [1.0, 1.0, 1.0])


def _in_type_of_input(function: Any, traced: Callable[..., Any]) -> Callable[..., Any]:
    """A filter gives its input's type by default, and rounds to it after each axis."""
    parameters = inspect.signature(function)

    def typed(*args: Any, **kwargs: Any) -> Any:
        bound = parameters.bind(*args, **kwargs)
        array, output = asarray(bound.arguments["input"]), bound.arguments.get("output")
        is_array = isinstance(output, (TracedArray, np.ndarray))
        dtype = (
            array.dtype if output is None else np.dtype(output.dtype if is_array else real(output))
        )
        if dtype.kind in "fc" or (output is None and _has_complex(bound.arguments.get("weights"))):
            bound.arguments["input"] = convert(array, float) if array.dtype.kind in "biu" else array
            result = traced(*bound.args, **bound.kwargs)
            return result if is_array or result.dtype.kind == "c" else convert(result, dtype)
        others = [v for name, v in bound.arguments.items() if name not in ("input", "output")]
        if any_depends(others) or (array.dtype.kind in "fc" and any_depends([array])):
            refuse(
                f"a filter that rounds to {dtype} has no derivative rule",
                "Pass output=float, and round the result if you mean to",
            )
        bound.arguments.update(input=decided(array), output=dtype)
        result = adopt(function(*real(bound.args), **real(bound.kwargs)))
        return store(output, result) if is_array else result

    return typed


def _has_complex(weights: Any) -> bool:
    return weights is not None and asarray(weights).dtype.kind == "c"


def _of_mask(function: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """A function that only asks where its input is zero, so that a guard on that fixes it."""
    if any_depends((args, kwargs)):
        refuse(
            f"only the first argument of ndimage.{function.__name__} may depend on x",
            "Pass constants for the others, and no output array that held values of x",
        )
    return adopt(function(decided(asarray(input) != 0), *real(args), **real(kwargs)))


for _name in ndimage.__all__:
    _function = getattr(ndimage, _name)
    if _name == "label" or _name.startswith(("binary_", "distance_transform_")):
        RULES[_function] = partial(_of_mask, _function)
    elif _function in RULES:
        RULES[_function] = _in_type_of_input(_function, RULES[_function])
