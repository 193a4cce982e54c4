"""Functions that only move data: reshaping, selecting, joining and splitting."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from lifter_runtime.rules.operands import convert, setting
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import (
    RULES,
    adopt,
    depends,
    method_rule,
    real,
    rule,
    store,
)
from lifter_runtime.tracing.values.primitives import move

_OF_ONE = """
reshape ravel squeeze expand_dims transpose matrix_transpose swapaxes moveaxis rollaxis flip
fliplr flipud rot90 roll tile repeat resize broadcast_to diag diagflat diagonal tril triu delete
take_along_axis split array_split hsplit vsplit dsplit unstack
"""
_METHODS = ["reshape", "ravel", "flatten", "squeeze", "transpose", "swapaxes", "repeat", "diagonal"]
_OF_A_SEQUENCE = ["hstack", "vstack", "dstack", "column_stack"]
_OF_SEVERAL = ["atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "meshgrid"]
_ARRAY_NAMES = ("a", "A", "arr", "array", "ary", "m", "v", "x")


def _of_one(function: Any) -> Callable[..., Any]:
    def traced(*args: Any, **kwargs: Any) -> Any:
        # Whatever its name, an array given by keyword is the first parameter.
        array = args[0] if args else kwargs.pop(next(k for k in kwargs if k in _ARRAY_NAMES))
        settings, options = setting(args[1:]), kwargs and setting(kwargs)
        return move(lambda a: function(a, *settings, **options), array)

    return traced


def _of_several(function: Any) -> Callable[..., Any]:
    return lambda *arrays, **kwargs: move(lambda *a: function(*a, **setting(kwargs)), *arrays)


def _of_a_sequence(function: Any) -> Callable[..., Any]:
    def traced(tup: Any, *, dtype: Any = None, casting: Any = None) -> Any:
        return convert(move(lambda *arrays: function(arrays), *tup), dtype)

    return traced


def _along_an_axis(function: Any) -> Callable[..., Any]:
    def traced(
        arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = None
    ) -> Any:
        return store(out, convert(move(lambda *a: function(a, axis), *arrays), dtype))

    return traced


for _names, _form in (
    (_OF_ONE.split(), _of_one),
    (_OF_A_SEQUENCE, _of_a_sequence),
    (_OF_SEVERAL, _of_several),
    (("concatenate", "stack"), _along_an_axis),
):
    RULES.update({getattr(np, n): _form(getattr(np, n)) for n in _names})
for _function in (
    *[getattr(np.ndarray, name) for name in _METHODS],
    *(np.linalg.diagonal, np.linalg.matrix_transpose, sliding_window_view),
):
    RULES[_function] = _of_one(_function)


@rule(as_strided)
def _as_strided(x: Any, *args: Any, **kwargs: Any) -> Any:
    x = asarray(x)
    return TracedArray(as_strided(x.__values__, *setting(args), **setting(kwargs)), x.__storage__)


@rule(np.take, np.ndarray.take)
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    indices = setting(indices)
    return store(out, move(lambda b: b.take(indices, axis, mode=mode), a))


@rule(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    kept = setting(convert(asarray(condition), bool))
    return store(out, move(lambda b: b.compress(kept, axis), a))


@rule(np.ndarray.compress)
def _compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return _compress(condition, a, axis, out)


@rule(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    mask, array = convert(asarray(condition), bool), asarray(arr)
    return array[mask] if mask.shape == array.shape else _compress(mask.ravel(), array)


@rule(np.trim_zeros)
def _trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    array = asarray(filt)
    kept = np.trim_zeros(np.arange(1, len(array) + 1) * setting(array != 0), trim)
    if not kept.size:
        return array[:0]
    return array[kept[0] - 1 if "f" in trim.lower() else 0 :][: kept.size]


@rule(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return move(lambda a, b: np.append(a, b, axis), arr, values)


@rule(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    array, places = asarray(arr), setting(obj)
    return move(lambda a, b: np.insert(a, places, b, axis), array, convert(values, array.dtype))


@rule(np.block)
def _block(arrays: Any) -> Any:
    def leaves(nested: Any) -> list[Any]:
        return [a for item in nested for a in leaves(item)] if type(nested) is list else [nested]

    def refilled(nested: Any, blocks: Any) -> Any:
        return [refilled(item, blocks) for item in nested] if type(nested) is list else next(blocks)

    return move(lambda *blocks: np.block(refilled(arrays, iter(blocks))), *leaves(arrays))


@method_rule(type(np.r_), "__getitem__")
@method_rule(type(np.c_), "__getitem__")
def _joined_by_index(joiner: Any, key: Any) -> Any:
    items = key if type(key) is tuple else (key,)
    directive = items[:1] if type(items[0]) is str else ()
    parts = [_range(item) if type(item) is slice else item for item in items[len(directive) :]]
    return move(lambda *arrays: joiner[(*directive, *arrays)], *parts)


def _range(bounds: slice) -> Any:
    start, stop, step = bounds.start, bounds.stop, bounds.step
    if not depends((start, stop, step)):
        return adopt(np.r_[slice(*real((start, stop, step)))])
    start = 0 if start is None else start
    if isinstance(step, complex):
        return RULES[np.linspace](start, stop, int(abs(step)))
    return RULES[np.arange](start, stop, 1 if step is None else step)
