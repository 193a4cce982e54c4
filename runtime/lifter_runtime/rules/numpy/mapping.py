"""Iterating over arrays, and applying the user's own function along their axes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lifter_runtime.rules.operands import convert, moved_axis
from lifter_runtime.tracing.values.array import TracedArray, Wrapping, asarray
from lifter_runtime.tracing.values.dispatch import REPLACEMENTS, refuse, rule, scope


@rule(np.apply_along_axis)
def _apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Any:
    if isinstance(arr, Wrapping):  # whose class the function must see
        running: Any = scope.get()
        return running.enter(np.apply_along_axis)(func1d, axis, arr, *args, **kwargs)
    array = asarray(arr)
    axis = normalize_axis_index(axis, array.ndim)
    lines = moved_axis(array, axis, -1)
    others = lines.shape[:-1]
    if 0 in others:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    results = [func1d(lines[index], *args, **kwargs) for index in np.ndindex(others)]
    first = asarray(results[0])
    joined = convert(asarray(results), first.dtype).reshape(others + first.shape)
    return moved_axis(joined, range(len(others), joined.ndim), range(axis, axis + first.ndim))


# The function may read x when the array doesn't.
REPLACEMENTS[np.apply_along_axis] = _apply_along_axis


@rule(np.ndenumerate)
def _ndenumerate(arr: Any) -> Iterator[Any]:
    array = asarray(arr)
    return ((index, array[index]) for index in np.ndindex(array.shape))


@rule(np.nditer)
def _nditer(op: Any, flags: Any = None, op_flags: Any = None, *, order: Any = "K") -> Iterator[Any]:
    if type(op) is np.ndarray:  # of objects, which it only hands out
        return np.nditer(op, flags, op_flags, order=order)
    if others := set(flags or ()) - {"refs_ok", "zerosize_ok"}:
        refuse(f"np.nditer can't be traced with {sorted(others)}", "Loop over np.ndindex instead")
    operands = [asarray(array) for array in (op if isinstance(op, (list, tuple)) else [op])]
    views = np.nditer([array.__values__ for array in operands], flags, op_flags, order=order)
    if len(operands) == 1:
        return (TracedArray(view, operands[0].__storage__) for view in views)  # type: ignore[arg-type]
    return (
        tuple(map(TracedArray, row, [a.__storage__ for a in operands], strict=False))
        for row in views
    )
