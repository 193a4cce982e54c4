"""What NumPy's rules share: settings, axes, data types and the parts of complex values."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.integers import conversion
from lifter_runtime.graph.operations import OPERATIONS
from lifter_runtime.tracing.values.array import (
    ComplexScalar,
    TracedArray,
    as_text,
    asarray,
    assemble,
    decided,
)
from lifter_runtime.tracing.values.dispatch import (
    ATOMS,
    RULES,
    adopt,
    any_depends,
    depends,
    real,
    refuse,
)
from lifter_runtime.tracing.values.primitives import apply, move
from lifter_runtime.tracing.values.selection import Selection, is_lazy, on_selections
from lifter_runtime.tracing.values.storage import Storage


def setting(value: Any) -> Any:
    """The real value of a shape, an axis, an index or an option. One that varies is guarded."""
    if type(value) in ATOMS:
        return value
    if type(value) is tuple:
        return tuple(map(setting, value))
    if type(value) is dict:
        return {name: setting(item) for name, item in value.items()}
    if depends(value) and asarray(value).dtype.kind in "fc":
        refuse(
            "an option of this NumPy call depends on x, and has no derivative rule",
            "Pass a constant for it, or write the formula out",
        )
    return decided(value)


def as_array(value: Any) -> TracedArray:
    """Like `asarray`, but a complex scalar too becomes an array."""
    array = asarray(value)
    return array.copy() if type(array) is ComplexScalar else array


def unboxed(value: Any) -> Any:
    """A scalar in place of an array of no dimensions."""
    return value[()] if type(value) is TracedArray and value.ndim == 0 else value


def axes_of(array: TracedArray, axis: Any) -> tuple[int, ...]:
    """The axes that a reduction's `axis` names, counted from zero."""
    if axis is None or (array.ndim == 0 and axis in (0, -1)):
        return tuple(range(array.ndim))
    return normalize_axis_tuple(setting(axis), array.ndim)


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The index that applies `key` to one axis, counted from zero."""
    return (*[slice(None)] * axis, key)


def spread(value: Any, shape: tuple[int, ...]) -> TracedArray:
    """The value broadcast to a shape."""
    array = asarray(value)
    if array.shape == shape:
        return array
    return TracedArray(np.broadcast_to(array.__values__, shape), array.__storage__)


def transposed(array: TracedArray, axes: Any) -> TracedArray:
    return TracedArray(array.__values__.transpose(axes), array.__storage__)


def moved_axis(value: Any, source: Any, destination: Any) -> Any:
    array = asarray(value)
    return TracedArray(np.moveaxis(array.__values__, source, destination), array.__storage__)


def concatenated(parts: list[Any], axis: int = 0) -> TracedArray:
    return move(lambda *arrays: np.concatenate(arrays, axis), *parts)


def convert(value: Any, dtype: Any) -> Any:
    """The value in another data type, and the value itself if that is its own or None."""
    if dtype is None:
        return value
    if is_lazy(value):
        full = convert(value.__full__, dtype)
        return value if full is value.__full__ else Selection(full, value.__mask__)
    array, dtype = asarray(value), np.dtype(real(dtype))
    # Numbers in an array of objects behave as they would in an array of their own type.
    if dtype == array.dtype or dtype.kind == "O":
        return value
    converted = _converted(array, dtype)
    return as_array(converted) if type(value) in (TracedArray, Selection) else unboxed(converted)


def _converted(array: TracedArray, dtype: np.dtype[Any]) -> Any:
    kind = array.dtype.kind
    if not depends(array) or dtype.kind in "SU":
        return as_text(array, adopt(array.__values__.astype(dtype)))
    if dtype.kind not in "biufc":
        refuse(f"a value that depends on x was converted to {dtype}", "Keep it as a float")
    if dtype.kind == "b":
        return array != 0
    if kind == "c" and dtype.kind != "c":
        return convert(array.real.copy(), dtype)
    if dtype.kind in "iu" and not np.can_cast(array.dtype, dtype):
        is_plain = kind == "f" and dtype == np.int64
        operation = OPERATIONS[np.trunc] if is_plain else conversion(array.dtype, dtype)
        # No float holds what a negative number becomes in 64 unsigned bits.
        if dtype == np.uint64 and decided(np.any(array < 0)):
            decided(np.trunc(array) if kind == "f" else array)
            return adopt(array.__values__.astype(dtype))
        return apply(operation, array, compute=lambda a: a.astype(dtype))
    values = array.__values__.astype(dtype)
    if dtype.kind != "c" and (first := array.__first_address__):
        return TracedArray(values, Storage(values, array.__tape__, first))
    return assemble(values, array.__addresses__.copy(), array.__tape__)


def narrowed(value: Any, dtype: np.dtype[Any]) -> Any:
    """A sum of products that was found in floats, in the type that the library gives it."""
    return convert(convert(value, np.int64), dtype) if dtype.kind in "biu" else value


def inexact(value: Any) -> TracedArray:
    """The value as an array of floating-point numbers, real or complex."""
    array = asarray(value)
    return array if array.dtype.kind in "fc" else convert(array, float)


def squared_magnitude(array: Any) -> Any:
    if array.dtype.kind == "c":
        return array.real * array.real + array.imag * array.imag
    return array * array


def conjugated(array: TracedArray) -> TracedArray:
    return asarray(np.conjugate(array)) if array.dtype.kind == "c" else array


def nonzeros(array: TracedArray) -> Array:
    """Where an array is anything but a constant zero."""
    present = array.__values__ != 0
    return present | (array.__addresses__ != 0) if any_depends((array,)) else present


def lazily(function: Callable[..., Any], *operands: Any) -> Any:
    """An elementwise function, under which selections by a mask stay whole."""
    selected = on_selections(function, operands)
    return function(*operands) if selected is None else selected


def name_rule(names: str, traced: Callable[..., Any]) -> None:
    """Register a rule for NumPy's functions and methods of these names, where they exist."""
    for name in names.split():
        for owner in (np, np.ndarray):
            if callable(function := vars(owner).get(name)):
                RULES[function] = traced
