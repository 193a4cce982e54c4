"""Functions that write into an array that exists."""

from typing import Any

import numpy as np

from lifter_runtime.rules.numpy.ufuncs import choose
from lifter_runtime.rules.operands import convert, setting, spread
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import depends, rule


@rule(np.ndarray.fill)
def _fill(a: Any, value: Any) -> None:
    a[...] = convert(value, a.dtype)


@rule(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = convert(src, dst.dtype) if casting == "unsafe" else src
    mask = asarray(where)
    if where is True:
        dst[...] = src
    elif depends(mask):
        dst[...] = choose(mask, src, dst)
    else:
        mask = spread(mask, dst.shape)
        dst[mask] = spread(src, dst.shape)[mask]


@rule(np.putmask)
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    values = asarray(values)
    cycled = values if values.shape in ((), a.shape) else np.resize(values, a.shape)
    _copyto(a, cycled, where=convert(asarray(mask), bool).reshape(a.shape))


@rule(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    mask, vals = convert(asarray(mask), bool).reshape(arr.shape), asarray(vals)
    if vals.size == 1:
        _copyto(arr, vals.reshape(()), where=mask)
    else:
        _put(arr, np.flatnonzero(setting(mask)), vals)


def _put(a: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
    positions, values = np.ravel(setting(indices)).astype(np.intp), asarray(values)
    if mode == "raise":
        if ((positions < -a.size) | (positions >= a.size)).any():
            raise IndexError(f"an index is out of bounds for an array of size {a.size}")
        mode = "wrap"
    if positions.size and values.size:
        positions = np.ravel_multi_index((positions,), (a.size,), mode)
        a[np.unravel_index(positions, a.shape)] = np.resize(values, positions.size)


rule(np.ndarray.put)(_put)
rule(np.put)(lambda a, ind, v, mode="raise": _put(a, ind, v, mode))


@rule(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    positions = np.take_along_axis(np.arange(arr.size).reshape(arr.shape), setting(indices), axis)
    _put(arr, positions, spread(values, positions.shape))


@rule(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    diagonal = np.zeros(a.shape, bool)
    np.fill_diagonal(diagonal, True, wrap)
    _put(a, np.flatnonzero(diagonal), val)
