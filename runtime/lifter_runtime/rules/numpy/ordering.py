"""Sorting, order statistics, and the functions whose results are positions or counts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.numpy.reductions import merged, summed, with_axes
from lifter_runtime.rules.numpy.ufunc_methods import bincount
from lifter_runtime.rules.numpy.ufuncs import choose
from lifter_runtime.rules.operands import (
    axes_of,
    convert,
    inexact,
    moved_axis,
    name_rule,
    setting,
    unboxed,
)
from lifter_runtime.tracing.values.array import TracedArray, asarray, decided
from lifter_runtime.tracing.values.dispatch import RULES, adopt, depends, refuse, rule, store
from lifter_runtime.tracing.values.primitives import move, stepwise

# Up to this length a sort is a network of exchanges. A longer one has its order as a guard.
MAX_NETWORK = 5


def _ordered(value: Any) -> TracedArray:
    array = asarray(value)
    if array.dtype.kind == "c":
        refuse("complex values that depend on x can't be ordered", "Order their abs or real part")
    return array


def _position_rule(function: Any) -> Callable[..., Any]:
    def traced(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        return store(
            out,
            stepwise(function, _ordered(a), axis=setting(axis), keepdims=keepdims, reorders=True),
        )

    return traced


for _name in ("argmax", "argmin", "nanargmax", "nanargmin"):
    name_rule(_name, _position_rule(getattr(np, _name)))


@rule(np.argsort, np.ndarray.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, order: None = None, **options: Any) -> Any:
    return stepwise(np.argsort, _ordered(a), axis=axis, kind=kind, reorders=True, **options)


@rule(np.argpartition, np.ndarray.argpartition)
def _argpartition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = None, order: None = None, **options: Any
) -> Any:
    kth = tuple(np.ravel(setting(kth)).tolist())
    return stepwise(np.argpartition, _ordered(a), kth=kth, axis=axis, reorders=True, **options)


@rule(np.lexsort)
def _lexsort(keys: Any, axis: int = -1) -> Any:
    return stepwise(np.lexsort, _ordered(keys), axis=axis, reorders=True)


@rule(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    a = _ordered(a) if sorter is None else _ordered(a)[setting(sorter)]
    return stepwise(np.searchsorted, a, _ordered(v), side=side)


@rule(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    return stepwise(np.digitize, _ordered(x), _ordered(bins), right=right)


@rule(np.isin)
def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    return stepwise(np.isin, _ordered(element), _ordered(test_elements), invert=invert)


def _of_nonzeros(function: Any) -> Callable[..., Any]:
    return lambda a: adopt(function(decided(convert(asarray(a), bool))))


for _name in ("nonzero", "flatnonzero", "argwhere"):
    name_rule(_name, _of_nonzeros(getattr(np, _name)))


def _by_exchanges(layers: TracedArray) -> Any:
    """Sort the first axis by odd and even exchanges, stably and with NaN last."""
    rows = list(layers)
    for sweep in range(len(rows)):
        for i in range(sweep % 2, len(rows) - 1, 2):
            a, b = rows[i : i + 2]
            swap = (a > b) | np.isnan(a)
            rows[i : i + 2] = choose(swap, b, a), choose(swap, a, b)
    return move(lambda *parts: np.stack(parts), *rows)


def _holders(layers: Array, ranks: Array) -> Array:
    ranks = ranks.astype(np.intp)
    order = np.argpartition(layers, ranks.ravel(), 0) if ranks.size <= 4 else np.argsort(layers, 0)
    return np.take_along_axis(order, ranks, 0)


def _at_ranks(layers: Any, ranks: Array) -> Any:
    """The entries of some ranks along the first axis. Only their positions are guarded."""
    if 0 < len(layers) <= MAX_NETWORK:
        return np.take_along_axis(_by_exchanges(layers), ranks, 0)
    return np.take_along_axis(layers, decided(stepwise(_holders, layers, ranks, reorders=True)), 0)


@rule(np.sort)
def _sort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: None = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> Any:
    array = _ordered(a) if axis is not None else _ordered(a).ravel()
    if descending:  # in which NaN comes last too
        reverse = np.negative if array.dtype.kind == "f" else np.invert
        return reverse(_sort(reverse(array), axis))
    axis = normalize_axis_index(axis or 0, array.ndim)
    ranks = np.arange(array.shape[axis]).reshape(-1, *[1] * (array.ndim - 1))
    return moved_axis(_at_ranks(merged(array, (axis,)), ranks), 0, axis).copy()


@rule(np.partition)
def _partition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = None, order: None = None, **options: Any
) -> Any:
    array, kth = _ordered(a), tuple(np.ravel(kth).tolist())
    positions = decided(stepwise(_partitioned, array, kth=kth, axis=axis, reorders=True, **options))
    return np.take_along_axis(array, positions, axis)


def _partitioned(array: Array, kth: tuple[int, ...], axis: Any, **options: Any) -> Array:
    """The positions that give the very order of `np.partition`, which `argpartition` may not."""
    ranks = np.argsort(np.argsort(np.partition(array, kth, axis, **options), axis, "stable"), axis)
    return np.take_along_axis(np.argsort(array, axis, "stable"), ranks, axis)


def _in_place(function: Callable[..., Any]) -> Callable[..., None]:
    return lambda a, *args, **kwargs: a.__setitem__(..., function(a, *args, **kwargs))


RULES.update({np.ndarray.sort: _in_place(_sort), np.ndarray.partition: _in_place(_partition)})


def _quantiles(a: Any, q: Any, axis: Any, keepdims: bool, method: Any, skips_nan: bool) -> Any:
    array, q = inexact(_ordered(a)), asarray(q)
    axes = axes_of(array, axis)
    layers = merged(array, axes)
    if depends(q):
        refuse("a quantile's q depends on x, and has no rule", "Use np.interp on the sorted values")
    missing = summed(np.isnan(layers), 0)
    counts = np.broadcast_to(len(layers) - (decided(missing) if skips_nan else 0), layers.shape[1:])
    # Each method's quantile of the ranks themselves says which two it mixes, and how.
    places = np.zeros((q.size, *counts.shape))
    for count in np.unique(counts[counts > 0]):
        found = np.quantile(np.arange(float(count)), q.__values__.ravel(), method=method)
        places[:, counts == count] = found[:, None]
    below, above = np.floor(places).astype(np.intp), np.ceil(places).astype(np.intp)
    low, high = np.split(_at_ranks(layers, np.concatenate([below, above])), 2)
    result = low if (below == above).all() else low + (high - low) * (places - below)
    if not skips_nan:
        result = choose(missing > 0, np.nan, result)
    result = result.reshape(q.shape + counts.shape)
    return unboxed(with_axes(result, tuple(q.ndim + i for i in axes), keepdims))


def _quantile_rule(whole: float, skips_nan: bool) -> Callable[..., Any]:
    def traced(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: Any = "linear",
        keepdims: bool = False,
    ) -> Any:
        return store(out, _quantiles(a, asarray(q) / whole, axis, keepdims, method, skips_nan))

    return traced


def _median_rule(skips_nan: bool) -> Callable[..., Any]:
    return lambda a, axis=None, out=None, overwrite_input=False, keepdims=False: store(
        out, _quantiles(a, 0.5, axis, keepdims, "linear", skips_nan)
    )


for _prefix, _skips_nan in (("", False), ("nan", True)):
    name_rule(_prefix + "quantile", _quantile_rule(1.0, _skips_nan))
    name_rule(_prefix + "percentile", _quantile_rule(100.0, _skips_nan))
    name_rule(_prefix + "median", _median_rule(_skips_nan))


def _labels(array: Array) -> Array:
    return np.unique(array, return_inverse=True)[1].reshape(array.shape)


@rule(np.unique)
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    array = _ordered(ar)
    if not equal_nan and decided(np.sum(np.isnan(array)) > 1):
        refuse("np.unique can't keep several NaNs that depend on x", "Select the numbers first")
    _, first, *others = np.unique(
        decided(stepwise(_labels, array, reorders=True)), True, True, True, axis
    )
    wanted = (return_index, return_inverse, return_counts)
    extras = [adopt(extra) for extra, on in zip((first, *others), wanted, strict=True) if on]
    return (array.take(first, axis), *extras) if extras else array.take(first, axis)


@rule(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    values = _ordered(a).ravel()
    if isinstance(bins, str):
        refuse("np.histogram can't choose bins for values that depend on x", "Give their number")
    edges = asarray(bins)
    if edges.ndim == 0:
        low, high = (values.min(), values.max()) if range is None else range
        margin = 0.5 * (low == high)
        edges = asarray(RULES[np.linspace](low - margin, high + margin, setting(bins) + 1))
    if weights is None:
        counts = stepwise(_counts, values, edges)
    else:
        slots = _searchsorted(edges, values, "right") - (values == edges[-1])
        counts = bincount(slots, asarray(weights).ravel(), len(edges) + 1)[1:-1]
    return (counts / np.diff(edges) / counts.sum() if density else counts), edges


def _counts(values: Array, edges: Array) -> Array:
    return np.histogram(values, np.sort(edges))[0]
