"""Means, variances and norms."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from lifter_runtime.graph.operations import root
from lifter_runtime.rules.numpy.contraction import is_small_product, small_product
from lifter_runtime.rules.numpy.reductions import reduce, summed, unmasked, with_axes
from lifter_runtime.rules.numpy.spectra import singular_values
from lifter_runtime.rules.numpy.ufuncs import choose
from lifter_runtime.rules.operands import (
    axes_of,
    concatenated,
    conjugated,
    convert,
    inexact,
    moved_axis,
    name_rule,
    setting,
    spread,
    squared_magnitude,
)
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import (
    RULES,
    adopt,
    call,
    depends,
    real,
    refuse,
    rule,
    store,
)
from lifter_runtime.tracing.values.primitives import apply, move
from lifter_runtime.tracing.values.selection import is_lazy


def _counted(
    a: Any, axis: Any, keepdims: bool, where: Any, skips_nan: bool
) -> tuple[TracedArray, tuple[int, ...], Any, Any]:
    """The array and axes of a statistic, which of its entries count, and how many they are."""
    array, axis, where = unmasked(a, axis, keepdims, where)
    array, axes = inexact(array), axes_of(array, axis)
    if skips_nan:
        where = ~np.isnan(array) & where
    if where is True:
        return array, axes, where, prod([array.shape[i] for i in axes])
    return array, axes, where, convert(summed(spread(where, array.shape), axes), array.real.dtype)


def _mean_rule(skips_nan: bool) -> Callable[..., Any]:
    def traced(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        *,
        where: Any = True,
    ) -> Any:
        array, axes, where, count = _counted(a, axis, keepdims, where, skips_nan)
        result = convert(reduce(np.add, array, axes, dtype, where=where) / count, dtype)
        return store(out, with_axes(result, axes, keepdims))

    return traced


def _spread_rule(skips_nan: bool, takes_root: bool) -> Callable[..., Any]:
    def traced(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Any:
        array, axes, where, count = _counted(a, axis, keepdims, where, skips_nan)
        if dtype is not None and np.dtype(real(dtype)).kind not in "fc":
            refuse("a variance in integers has no derivative rule", "Leave dtype out")
        if mean is None:
            mean = with_axes(reduce(np.add, array, axes, where=where) / count, axes)
        deviations = array - mean if where is True else choose(where, array - mean, 0.0)
        freedom = count - (ddof if correction is None else correction)
        result = summed(squared_magnitude(deviations), axes) / (freedom * (freedom > 0))
        result = convert(apply(root, result) if takes_root else result, dtype)
        return store(out, with_axes(result, axes, keepdims))

    return traced


for _prefix, _skips_nan in (("", False), ("nan", True)):
    name_rule(_prefix + "mean", _mean_rule(_skips_nan))
    name_rule(_prefix + "var", _spread_rule(_skips_nan, False))
    name_rule(_prefix + "std", _spread_rule(_skips_nan, True))


@rule(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    if weights is None and not returned:
        return RULES[np.mean](a, axis, keepdims=keepdims)
    array = inexact(a)
    axes = axes_of(array, axis)
    weights = inexact(np.ones(array.shape) if weights is None else weights)
    np.average(array.__values__, axis and axes, weights.__values__)
    if weights.shape != array.shape:
        others = tuple(i for i in range(array.ndim) if i not in axes)
        weights = move(lambda w: np.expand_dims(w.transpose(np.argsort(axes)), others), weights)
    scale = reduce(np.add, weights, axes, keepdims=keepdims)
    result = reduce(np.add, array * weights, axes, keepdims=keepdims) / scale
    if not returned:
        return result
    return result, spread(scale, result.shape).copy() if result.ndim else scale


@rule(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    def as_rows(data: Any) -> Any:
        array = inexact(data)
        return array.reshape(1, -1) if array.ndim < 2 else array if rowvar else array.T

    samples = concatenated([as_rows(data) for data in (m, y) if data is not None])
    ddof = int(not bias) if ddof is None else setting(ddof)
    ones = adopt(np.ones(samples.shape[1]))
    reliability = ones if aweights is None else asarray(aweights)
    weights = reliability if fweights is None else reliability * fweights
    mean, count = _average(samples, 1, weights, keepdims=True), summed(weights)
    freedom = count - ddof * summed(weights * reliability) / count
    centred = samples - mean
    return convert((centred @ conjugated(centred * weights).T / freedom).squeeze(), dtype)


@rule(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if covariance.ndim == 0:
        return covariance / covariance
    deviations = np.sqrt(covariance.diagonal().real)
    return covariance / deviations[:, None] / deviations


@rule(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    array = inexact(x)
    if ord is None and axis is None and not keepdims:
        if not is_lazy(array) and array.ndim == 1 and is_small_product(array, array):
            return apply(root, small_product(array, array))
        return apply(root, reduce(np.add, squared_magnitude(array), None))
    count = len(axes_of(array, axis))
    if (ord is None and axis is None) or count == 1:
        return _vector_norm(array, axis=axis, keepdims=keepdims, ord=2 if ord is None else ord)
    if count != 2:
        raise ValueError("Improper number of dimensions to norm.")
    rows, columns = axes = axes_of(array, axis)
    if ord in (None, "fro", "f"):
        return _vector_norm(array, axis=axes, keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        wanted = {2: [0], -2: [-1], "nuc": slice(None)}[ord]
        norm = singular_values(moved_axis(array, axes, (-2, -1)), wanted).sum(-1)
        return call(np.expand_dims, norm, axes) if keepdims else norm
    if ord not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    sums = reduce(np.add, abs(array), rows if abs(ord) == 1 else columns, keepdims=True)
    return reduce(np.maximum if ord > 0 else np.minimum, sums, axes, keepdims=keepdims)


@rule(np.linalg.vector_norm)
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    def over_axes(ufunc: Any, values: Any) -> Any:
        return reduce(ufunc, values, axis, keepdims=keepdims)

    array = inexact(x)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if not depends(ord):
        if ord == 2:
            return apply(root, over_axes(np.add, squared_magnitude(array)))
        if ord == 0:
            return convert(over_axes(np.add, array != 0), array.real.dtype)
        if ord in (1, np.inf, -np.inf):
            return over_axes(
                np.add if ord == 1 else np.maximum if ord > 0 else np.minimum, abs(array)
            )
    powers = over_axes(np.add, abs(array) ** ord)
    return choose(powers == 0, 0.0 if ord > 0 else np.inf, powers ** (1 / ord))
