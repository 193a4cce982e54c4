"""The methods of ufuncs, and `np.bincount`, which is `np.add.at` into zeros."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.numpy.complex_numbers import by_parts
from lifter_runtime.rules.numpy.reductions import accumulate, reduce
from lifter_runtime.rules.operands import along, convert, narrowed, setting, spread
from lifter_runtime.tracing.values.array import TracedArray, asarray, plain_key
from lifter_runtime.tracing.values.dispatch import RULES, adopt, call, real, rule, store
from lifter_runtime.tracing.values.primitives import sum_into

RULES[np.ufunc.reduce] = reduce
RULES[np.ufunc.accumulate] = accumulate


@rule(np.ufunc.outer)
def _outer(ufunc: np.ufunc, a: Any, b: Any, /, **kwargs: Any) -> Any:
    a, b = asarray(a), asarray(b)
    return call(ufunc, a[(..., *[None] * b.ndim)], b, **kwargs)


def _sums(terms: TracedArray, targets: Array, size: int) -> TracedArray:
    return by_parts(lambda part: sum_into(part, targets.ravel(), size), terms)


@rule(np.ufunc.reduceat)
def _reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Any:
    array, starts = convert(asarray(array), dtype), np.asarray(setting(indices), np.intp)
    axis = normalize_axis_index(axis, array.ndim)
    plain = ufunc.reduceat(array.__values__, starts, axis, real(dtype))
    if plain.size == 0:
        return store(out, adopt(plain))
    lengths = np.maximum(np.diff(starts, append=array.shape[axis]), 1)
    if ufunc is np.add:
        segments = np.repeat(np.arange(starts.size), lengths)
        sources = np.arange(segments.size) + (starts + lengths - np.cumsum(lengths))[segments]
        targets = np.arange(plain.size).reshape(plain.shape).take(segments, axis)
        result = _sums(array.take(sources, axis), targets, plain.size).reshape(plain.shape)
        return store(out, convert(narrowed(result, plain.dtype), plain.dtype))
    result = adopt(np.zeros_like(plain))
    for length in np.unique(lengths):
        chosen = np.flatnonzero(lengths == length)
        windows = array.take(starts[chosen, None] + np.arange(length), axis)
        result[along(axis, chosen)] = reduce(ufunc, windows, axis + 1)
    return store(out, result)


def _flat_positions(shape: tuple[int, ...], key: Any) -> Array:
    """The positions in C order that an index picks, without listing those of a long vector."""
    if len(shape) == 1 and not isinstance(key, (tuple, slice)):
        positions = np.asarray(key)
        if positions.dtype.kind in "iu" and positions.size:
            low, high = positions.min(), positions.max()
            if low < -shape[0] or high >= shape[0]:
                raise IndexError(f"an index is out of bounds for an axis with size {shape[0]}")
            return positions % shape[0] if low < 0 else positions.astype(np.intp, copy=False)
    grids = np.indices(shape, sparse=True)
    return np.asarray(np.ravel_multi_index([np.broadcast_to(g, shape)[key] for g in grids], shape))


@rule(np.ufunc.at)
def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    positions = _flat_positions(a.shape, plain_key(indices))
    operands = [] if b is None else [spread(b, positions.shape)]
    if positions.size == 0:
        return
    positions = positions.ravel()
    if ufunc not in (np.add, np.subtract):
        _apply_in_rounds(ufunc, a, positions, [operand.ravel() for operand in operands])
    elif positions.size * (4 if a.ndim == 1 else 1) < a.size:
        # The other entries stay as they are, which keeps the zeros of a matrix constant.
        touched, targets = np.unique(positions, return_inverse=True)
        key = np.unravel_index(touched, a.shape)
        a[key] = _updated(ufunc, a[key], _sums(operands[0], targets, touched.size), b)
    else:
        a[...] = _updated(ufunc, a, _sums(operands[0], positions, a.size).reshape(a.shape), b)


def _updated(ufunc: np.ufunc, old: Any, sums: TracedArray, terms: Any) -> Any:
    whole = old.dtype.kind in "biu" and asarray(terms).dtype.kind in "biu"
    updated = call(ufunc, old, sums)
    return narrowed(updated, old.dtype) if whole else updated


def _apply_in_rounds(ufunc: np.ufunc, a: Any, positions: Array, operands: list[Any]) -> None:
    """Round k updates each position with its k-th operand."""
    order = np.argsort(positions, kind="stable")
    rounds = np.arange(order.size) - np.searchsorted(positions[order], positions[order])
    by_round = order[np.argsort(rounds, kind="stable")]
    for chosen in np.split(by_round, np.cumsum(np.bincount(rounds))[:-1]):
        key = np.unravel_index(positions[chosen], a.shape)
        a[key] = call(ufunc, a[key], *[operand[chosen] for operand in operands])


@rule(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    bins, minlength = np.asarray(setting(x)), setting(minlength)
    if weights is None:
        return adopt(np.bincount(bins, minlength=minlength))
    size = max(minlength, int(bins.max(initial=-1)) + 1)
    return sum_into(weights, bins.astype(np.intp, casting="safe", copy=False), size)
