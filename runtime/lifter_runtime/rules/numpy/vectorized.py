"""`np.vectorize` and `np.frompyfunc`: the user's own function, traced on each element."""

import gc
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from lifter_runtime.rules.operands import convert, spread, unboxed
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import (
    REPLACEMENTS,
    RULES,
    StandIn,
    adopt,
    method_rule,
    real,
    refuse,
)


def _each(
    function: Callable[..., Any], operands: list[Any], cores: list[int], types: Any = None
) -> Any:
    """Broadcast all but the last `cores` axes of each operand, and stack the results."""
    arrays = [asarray(operand) for operand in operands]
    outer = np.broadcast_shapes(
        *[a.shape[: a.ndim - n] for a, n in zip(arrays, cores, strict=True)]
    )
    inner = [a.shape[a.ndim - n :] for a, n in zip(arrays, cores, strict=True)]
    rows = [spread(a, outer + own).reshape(-1, *own) for a, own in zip(arrays, inner, strict=True)]
    results = [function(*items) for items in zip(*rows, strict=True)]
    several = bool(results) and type(results[0]) is tuple
    stacked = []
    for k, column in enumerate(zip(*results, strict=True) if several else [results]):
        array = asarray(list(column))
        # NumPy takes the type from the first result, even if that truncates the others.
        dtype = types[k] if types else asarray(column[0]).dtype if column else float
        stacked.append(convert(array, dtype).reshape(outer + array.shape[1:]))
    return tuple(stacked) if several else stacked[0]


def _vectorized(vectorized: Any, function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
    given = dict(enumerate(args)) | kwargs
    keys = [key for key in given if key not in vectorized.excluded]

    def on_items(*items: Any) -> Any:
        values = given | dict(zip(keys, items, strict=True))
        return function(*[values[i] for i in range(len(args))], **{k: values[k] for k in kwargs})

    cores = [0] * len(keys)
    if vectorized.signature:
        inputs = re.findall(r"\((.*?)\)", vectorized.signature.partition("->")[0])
        cores = [len(re.findall(r"\w+", names)) for names in inputs]
    return _each(on_items, [given[key] for key in keys], cores, vectorized.otypes)


@method_rule(np.vectorize, "__call__")
def _call_vectorized(vectorized: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _vectorized(vectorized, adopt(vectorized.pyfunc), args, kwargs)


def _call_ufunc(ufunc: np.ufunc, *operands: Any) -> Any:
    # A ufunc doesn't name its Python function, but it must show it to the garbage collector.
    functions = [held for held in gc.get_referents(ufunc) if callable(held)]
    if len(functions) != 1 or len(operands) != ufunc.nin:
        refuse(f"{ufunc.__name__} has no derivative rule")
    result = _each(adopt(functions[0]), list(operands), [0] * ufunc.nin, "O" * ufunc.nout)
    return unboxed(result)


RULES[np.ufunc] = _call_ufunc


class _MadeInTrace(StandIn):
    """Its function may read x when its arguments don't, so every call is traced."""

    def __init__(self, target: Any, traced: Callable[..., Any]) -> None:
        self._target, self._traced = target, traced

    def __depends__(self) -> bool:
        return False

    def __real__(self) -> Any:
        return self._target

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._traced(self._target, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(adopt(self._target), name)


def _vectorize(*args: Any, **kwargs: Any) -> Any:
    if not args and "pyfunc" not in kwargs:
        return lambda function: _vectorize(function, **kwargs)
    return _MadeInTrace(np.vectorize(*real(args), **real(kwargs)), _call_vectorized)


REPLACEMENTS[np.vectorize] = _vectorize
REPLACEMENTS[np.frompyfunc] = lambda *args, **kwargs: _MadeInTrace(
    np.frompyfunc(*real(args), **real(kwargs)), _call_ufunc
)


def shifted(change: Any, function: Callable[..., Any], place: int, args: Any, kwargs: Any) -> Any:
    """An elementwise function at every element, with one argument moved by a number."""
    value = function(*args[:place], args[place] + change, *args[place + 1 :], **kwargs)
    return spread(value, asarray(args[place]).shape)
