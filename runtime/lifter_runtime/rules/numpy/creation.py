"""Making and converting arrays."""

from collections.abc import Callable, Iterable
from enum import Enum
from itertools import islice
from typing import Any

import numpy as np

from lifter_runtime.rules.operands import (
    as_array,
    concatenated,
    convert,
    inexact,
    moved_axis,
    setting,
    unboxed,
)
from lifter_runtime.tracing.values.array import TracedArray, asarray, decided
from lifter_runtime.tracing.values.dispatch import (
    REPLACEMENTS,
    RULES,
    adopt,
    any_depends,
    call,
    real,
    refuse,
    rule,
)
from lifter_runtime.tracing.values.primitives import move
from lifter_runtime.tracing.values.selection import Selection, is_lazy


@rule(np.array)
def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Any:
    if isinstance(copy, Enum):  # NumPy's own names for the three, which the array API layer passes
        copy = {"ALWAYS": True, "NEVER": False}.get(copy.name)
    array = convert(as_array(object), dtype)
    if is_lazy(array) and ndmin <= 1:
        return Selection(array.__full__, array.__mask__) if copy else array
    if (copy and array is object) or (order in ("C", "F") and not array.flags[order]):
        array = array.copy(order or "K")
    return array[(None,) * (ndmin - array.ndim)] if ndmin > array.ndim else array


@rule(np.asarray, np.asanyarray)
def _asarray(
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
) -> Any:
    return _array(a, dtype, copy=copy, order=order)


@rule(np.asarray_chkfinite)
def _finite_array(a: Any, dtype: Any = None, order: Any = None) -> Any:
    np.asarray_chkfinite(real(a))
    return _asarray(a, dtype, order)


@rule(np.require)
def _require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    array = _asarray(a, dtype)
    return move(lambda b: np.require(b, None, real(requirements)), array)


@rule(np.ndarray.astype)
def _astype(
    a: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    dtype = np.dtype(real(dtype))
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(f"Cannot cast {a.dtype} to {dtype} by the rule {casting!r}")
    return _array(a, dtype, copy=copy, order=order)


@rule(np.ndarray.view)
def _view(a: TracedArray, dtype: Any = None, type: Any = None) -> Any:
    wanted = real(dtype)
    values = a.__values__.view(a.dtype if wanted in (None, np.ndarray) else wanted)
    if a.dtype == bool and values.dtype in (np.int8, np.uint8):
        numbers = convert(a, values.dtype)
        numbers.flags.writeable = False  # since a write wouldn't reach the mask
        return numbers
    if values.real.dtype != a.__values__.real.dtype or real(type) not in (None, np.ndarray):
        refuse("the bytes of a value that depends on x were seen as another type", "Use .astype")
    return TracedArray(values, a.__storage__)


RULES.update(
    {
        np.copy: lambda a, order="K", subok=False: _array(a, order=order),
        np.ndarray.copy: lambda a, order="C": _array(a, order=order),
        np.ascontiguousarray: lambda a, dtype=None: _array(a, dtype, copy=None, order="C", ndmin=1),
        np.asfortranarray: lambda a, dtype=None: _array(a, dtype, copy=None, order="F", ndmin=1),
        np.astype: lambda x, dtype, copy=True, device=None: _array(x, dtype, copy=copy),
        np.ndarray.conj: lambda a: call(np.conjugate, a) if a.dtype.kind == "c" else a,
    }
)
RULES[np.ndarray.conjugate] = RULES[np.ndarray.conj]


@rule(np.fromiter)
def _fromiter(iter: Iterable[Any], dtype: Any, count: int = -1) -> Any:
    count = setting(count)
    items = list(iter if count < 0 else islice(iter, count))
    plain = np.fromiter(real(items), real(dtype), count)
    return convert(asarray(items), plain.dtype) if any_depends(items) else adopt(plain)


REPLACEMENTS[np.fromiter] = _fromiter


def _from_settings(function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: adopt(function(*setting(args), **setting(kwargs)))


_OF_SETTINGS = np.zeros, np.ones, np.empty, np.eye, np.identity, np.tri, np.indices, np.ix_
RULES.update(
    {f: _from_settings(f) for f in (*_OF_SETTINGS, np.unravel_index, np.ravel_multi_index)}
)


def _from_layout(function: Any) -> Callable[..., Any]:
    def traced(a: Any, *args: Any, **kwargs: Any) -> Any:
        if is_lazy(a) and not args and kwargs.keys() <= {"dtype"}:
            return Selection(traced(a.__full__, **kwargs), a.__mask__)
        return adopt(function(asarray(a).__values__, *setting(args), **setting(kwargs)))

    return traced


_INDICES_FROM = np.tril_indices_from, np.triu_indices_from, np.diag_indices_from
RULES.update({f: _from_layout(f) for f in (np.zeros_like, np.ones_like, *_INDICES_FROM)})
# Zeros, so that what is left unwritten is the same in every trace.
RULES[np.empty_like] = RULES[np.zeros_like]


@rule(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    fill = convert(asarray(fill_value), dtype)
    return move(lambda value: np.full(setting(shape), value, order=order), fill)


@rule(np.full_like)
def _full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    array = RULES[np.zeros_like](a, *args, **kwargs)
    whole = array.__full__ if is_lazy(array) and asarray(fill_value).ndim == 0 else array
    whole[...] = convert(fill_value, array.dtype)
    return array


@rule(np.arange)
def _arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    count = decided(call(np.ceil, (stop - start) / step))
    return convert(start + step * adopt(np.arange(int(count))) + 0 * real(stop), dtype)


@rule(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    num, (start, stop) = setting(num), move(np.broadcast_arrays, inexact(start), inexact(stop))
    intervals = num - 1 if endpoint else num
    step = (stop - start) / intervals if intervals > 0 else stop - start
    counts = np.arange(num, dtype=start.__values__.real.dtype).reshape(-1, *[1] * start.ndim)
    points = start + adopt(counts[1 : intervals if intervals > 0 else 1]) * step
    ends = [stop[None]] if endpoint and num > 1 else []
    points = moved_axis(concatenated([start[None][:num], points, *ends]), 0, axis)
    if dtype is not None and np.dtype(real(dtype)).kind in "iu":
        points = np.floor(points)
    points = convert(points, dtype)
    return (points, unboxed(step) if intervals > 0 else np.nan) if retstep else points


@rule(np.geomspace)
def _geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    start, stop = move(np.broadcast_arrays, inexact(start), inexact(stop))
    points = start * np.exp(_linspace(0.0, np.log(stop / start), num, endpoint))
    if len(points):
        points[0] = start
    if endpoint and len(points) > 1:
        points[-1] = stop
    return convert(moved_axis(points, 0, axis), dtype)


@rule(np.vander)
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = asarray(x)
    np.vander(x.__values__, 0)
    count = len(x) if N is None else setting(N)
    powers = adopt(np.ones((len(x), count), np.promote_types(x.dtype, int)))
    columns = powers if increasing else powers[:, ::-1]
    for k in range(1, count):
        columns[:, k] = x if k == 1 else columns[:, k - 1] * x
    return powers
