"""Sums, and other reductions and running sums along axes."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lifter_runtime.graph.integers import SHORT
from lifter_runtime.graph.operations import OPERATIONS
from lifter_runtime.rules.numpy.complex_numbers import by_parts
from lifter_runtime.rules.numpy.ufuncs import choose
from lifter_runtime.rules.operands import (
    as_array,
    axes_of,
    concatenated,
    convert,
    name_rule,
    setting,
    transposed,
)
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import RULES, adopt, call, real, store
from lifter_runtime.tracing.values.primitives import move, scan, total
from lifter_runtime.tracing.values.selection import is_lazy

_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor)
# What each ufunc whose operands may be regrouped leaves unchanged.
_NEUTRAL: dict[Any, Any] = {
    **{f: f.identity for f in (np.add, np.multiply, np.hypot, np.logaddexp, np.logaddexp2)},
    **{f: f.identity for f in _LOGICAL},
    **{np.maximum: -np.inf, np.fmax: -np.inf, np.minimum: np.inf, np.fmin: np.inf},
}


def unmasked(a: Any, axis: Any, keepdims: bool, where: Any) -> tuple[TracedArray, Any, Any]:
    """The array, axis and `where` of a reduction, in which a lazy selection stays whole."""
    if is_lazy(a) and where is True and not keepdims and axis in (None, 0, -1):
        return a.__full__, None, a.__mask__
    return asarray(a), axis, where


def with_axes(result: Any, axes: tuple[int, ...], keepdims: bool = True) -> Any:
    """A reduction's result, with the reduced axes kept if so asked."""
    return move(lambda a: np.expand_dims(a, axes), result) if keepdims else result


def merged(array: TracedArray, axes: tuple[int, ...]) -> TracedArray:
    """The array with some axes merged into its first."""
    others = [axis for axis in range(array.ndim) if axis not in axes]
    moved = transposed(array, (*axes, *others))
    if len(axes) == 1:
        return moved
    return moved.reshape(prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])


def summed(a: Any, axis: Any = None) -> Any:
    array = asarray(a)
    axes = axes_of(array, axis)
    return by_parts(lambda part: total(part, axes), array)


def reduce(
    ufunc: Any,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """`ufunc.reduce`."""
    if is_lazy(a) and ufunc.identity is None and (ufunc not in _NEUTRAL or not a.__mask__.any()):
        a = a[:]  # the order of its entries counts, or it is an error that there are none
    array, axis, where = unmasked(a, axis, keepdims, where)
    axes = axes_of(array, axis)
    array = convert(array, bool if ufunc in _LOGICAL else dtype)
    if where is not True:
        array = asarray(choose(where, array, _neutral(ufunc, array.dtype)))
    if ufunc is np.add:
        result = summed(array, axes)
    elif array.size == 0:
        start = {} if initial is None else {"initial": _neutral(ufunc, array.dtype)}
        result = adopt(ufunc.reduce(array.__values__, axes, **start))
    elif ufunc in _LOGICAL:
        count = summed(~array if ufunc is np.logical_and else array, axes)
        result = (count % 2 if ufunc is np.logical_xor else count) != 0
        result = call(np.logical_not, result) if ufunc is np.logical_and else result
    elif ufunc in _NEUTRAL:
        layers = convert(merged(array, axes), _result_type(ufunc, array, dtype))
        result = _by_halves(ufunc, abs(layers) if ufunc is np.hypot else layers)
    else:
        ufunc.reduce(np.ones((1,) * array.ndim, array.dtype), axes)
        layers = merged(array, axes)
        result, initial = _in_order(ufunc, layers, initial)[-1], None
    if initial is not None:
        result = call(ufunc, convert(initial, asarray(result).dtype), result)
    result = with_axes(convert(result, dtype), axes, keepdims)
    return result if out is None else store(out, result)


def _neutral(ufunc: Any, dtype: np.dtype[Any]) -> Any:
    value = _NEUTRAL[ufunc]
    if dtype.kind in "biu" and value in (np.inf, -np.inf):
        limits = (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        value = limits[value > 0]
    return dtype.type(value)


def _result_type(ufunc: Any, array: TracedArray, dtype: Any) -> np.dtype[Any]:
    if dtype is None and array.dtype.kind in "fc" and ufunc not in _LOGICAL:
        return array.dtype
    return ufunc.accumulate(np.ones(1, array.dtype), dtype=real(dtype)).dtype


def _by_halves(ufunc: Any, layers: TracedArray) -> Any:
    """A balanced tree of operations over the first axis. It never divides, so zeros are exact."""
    result = None
    while (count := len(layers)) > 0:
        if count % 2:
            result = layers[-1] if result is None else call(ufunc, layers[-1], result)
        if count == 1:
            break
        layers = call(ufunc, layers[: count // 2], layers[count // 2 : count // 2 * 2])
    return result.copy() if type(result) is TracedArray else result


def _in_order(ufunc: Any, layers: TracedArray, initial: Any = None) -> list[Any]:
    results = [layers[0].copy() if initial is None else call(ufunc, initial, layers[0])]
    for layer in layers[1:]:
        results.append(call(ufunc, results[-1], layer))
    return results


def accumulate(ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    """`ufunc.accumulate`."""
    array = asarray(array)
    axis = normalize_axis_index(setting(axis), array.ndim)
    dtype = _result_type(ufunc, array, dtype)
    array = convert(array, dtype)
    may_wrap = ufunc is np.multiply and dtype.type in SHORT
    if array.size == 0:
        result = array.copy()
    elif ufunc is np.add:
        array = convert(array, np.int64) if dtype.kind in "biu" else array  # which wraps at the end
        result = by_parts(lambda part: scan(np.add, part, axis), array)
    elif ufunc in _LOGICAL:
        count = accumulate(np.add, ~array if ufunc is np.logical_and else array, axis)
        result = count % 2 == 1 if ufunc is np.logical_xor else count != 0
        result = ~result if ufunc is np.logical_and else result
    elif ufunc in _NEUTRAL and ufunc in OPERATIONS and dtype.kind != "c" and not may_wrap:
        result = scan(ufunc, array, axis)
    else:
        results = _in_order(ufunc, merged(array, (axis,)))
        result = move(lambda *layers: np.stack(layers, axis), *results)
    return store(out, convert(result, dtype))


def _without_nan(a: Any, ufunc: Any) -> Any:
    array = asarray(a)
    return choose(np.isnan(array), ufunc.identity, array) if array.dtype.kind in "fc" else array


def _arithmetic(ufunc: Any, skips_nan: bool = False) -> Callable[..., Any]:
    def traced(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = _without_nan(a, ufunc) if skips_nan else a
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)

    return traced


def _comparing(ufunc: Any) -> Callable[..., Any]:
    def traced(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    return traced


def _running(ufunc: Any, skips_nan: bool = False) -> Callable[..., Any]:
    def traced(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        array = as_array(_without_nan(a, ufunc) if skips_nan else a)
        if array.ndim != 1 and (axis is None or array.ndim == 0):
            array = array.ravel()
        return accumulate(ufunc, array, 0 if axis is None else axis, dtype, out)

    return traced


def _cumulative(ufunc: Any) -> Callable[..., Any]:
    def traced(
        x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        if axis is None and asarray(x).ndim > 1:
            raise ValueError("For arrays which have more than one dimension, axis is required")
        result = _running(ufunc)(x, axis, dtype)
        if not include_initial:
            return result
        axis = (axis or 0) % result.ndim
        shape = [1 if i == axis else n for i, n in enumerate(result.shape)]
        return concatenated([np.full(shape, ufunc.identity, result.dtype), result], axis)

    return traced


def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(np.add, convert(asarray(a), bool), axis, keepdims=keepdims)


def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    high, low = (reduce(f, a, axis, keepdims=keepdims) for f in (np.maximum, np.minimum))
    return store(out, high - low)


def _minmax(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    starts = initial if isinstance(initial, tuple) else (initial, initial)
    ends = zip((np.minimum, np.maximum), starts, strict=True)
    return store(out, tuple(reduce(f, a, axis, None, None, keepdims, i, where) for f, i in ends))


def _trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return reduce(np.add, asarray(a).diagonal(offset, axis1, axis2), -1, dtype, out)


_BY_NAME: dict[str, Callable[..., Any]] = {
    "sum": _arithmetic(np.add),
    "prod": _arithmetic(np.multiply),
    "nansum": _arithmetic(np.add, True),
    "nanprod": _arithmetic(np.multiply, True),
    "max amax": _comparing(np.maximum),
    "min amin": _comparing(np.minimum),
    "nanmax": _comparing(np.fmax),
    "nanmin": _comparing(np.fmin),
    "any": _comparing(np.logical_or),
    "all": _comparing(np.logical_and),
    "cumsum": _running(np.add),
    "cumprod": _running(np.multiply),
    "nancumsum": _running(np.add, True),
    "nancumprod": _running(np.multiply, True),
    "cumulative_sum": _cumulative(np.add),
    "cumulative_prod": _cumulative(np.multiply),
    "count_nonzero": _count_nonzero,
    "ptp": _ptp,
    "minmax": _minmax,
    "trace": _trace,
}
for _names, _traced in _BY_NAME.items():
    name_rule(_names, _traced)
RULES[np.linalg.trace] = lambda x, /, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype)
