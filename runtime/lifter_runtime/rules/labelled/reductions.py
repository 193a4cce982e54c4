"""Reductions of traced arrays that skip NaNs, as both libraries' do."""

from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.tracing.values.array import asarray, decided
from lifter_runtime.tracing.values.dispatch import call, real
from lifter_runtime.tracing.values.primitives import sum_into

MOMENTS = ("sum", "mean", "var", "std", "sem", "skew", "kurt")
_NEUTRAL = {"sum": 0.0, "prod": 1.0, "min": np.inf, "max": -np.inf}
_RUNNING = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def _filled(array: Any, missing: Array, value: float) -> Any:
    if missing.any():
        array = asarray(array).copy()
        array[missing] = value
    return array


def _missing(array: Any, skipna: Any) -> Array:
    skips = skipna or skipna is None
    return np.asarray(decided(call(np.isnan, array))) if skips else np.zeros(array.shape, bool)


def reduced(
    name: str,
    array: Any,
    axis: Any = None,
    skipna: Any = True,
    min_count: Any = 0,
    ddof: Any = 0,
    q: Any = 0.5,
) -> Any:
    """The reduction `name` over some axes, or over all."""
    array = asarray(array)
    axes = list(range(array.ndim)) if axis is None else np.atleast_1d(real(axis)).tolist()
    lanes = call(np.moveaxis, array, axes, list(range(-len(axes), 0)))
    shape = lanes.shape[: array.ndim - len(axes)]
    lanes = asarray(lanes).reshape(int(np.prod(shape)), -1)
    missing = _missing(lanes, skipna)
    counts = (~missing).sum(1)
    if name in _NEUTRAL:
        result = call(getattr(np, name), _filled(lanes, missing, _NEUTRAL[name]), axis=1)
        result = _filled(result, counts < (name in ("min", "max") or min_count or 0), np.nan)
    elif name in MOMENTS:
        result = by_group(name, lanes[~missing], np.nonzero(~missing)[0], len(lanes), 0, ddof)
    elif missing.any():
        kept = [lane[~gaps] for lane, gaps in zip(lanes, missing, strict=True)]
        result = asarray([call(np.quantile, lane, q) if lane.size else np.nan for lane in kept])
    else:
        result = call(np.quantile, lanes, q, axis=1)
    return asarray(result).reshape(shape)[()]


def by_group(name: str, values: Any, groups: Array, size: int, min_count: Any, ddof: Any) -> Any:
    """One of the moments for each of `size` groups, given the group of each value."""
    counts = np.bincount(groups, minlength=size)
    sums = _sums(values, groups, size)
    if name == "sum":
        return _filled(sums, counts < (min_count or 0), np.nan)
    means = sums / np.maximum(counts, 1)
    if name == "mean":
        return _filled(means, counts == 0, np.nan)
    deviations = values - means[groups]
    if name in ("skew", "kurt"):
        return _shape(name, deviations, groups, counts)
    squares = deviations.real**2 + deviations.imag**2 if _is_complex(values) else deviations**2
    variances = _sums(squares, groups, size) / np.maximum(counts - ddof, 1)
    variances = _filled(variances, counts <= ddof, np.nan)
    if name == "var":
        return variances
    return call(np.sqrt, variances if name == "std" else variances / np.maximum(counts, 1))


def _shape(name: str, deviations: Any, groups: Array, counts: Array) -> Any:
    """The skewness or the excess kurtosis, each corrected for the size of the sample."""
    order = 3 if name == "skew" else 4
    n = np.maximum(counts, order)
    second, higher = (_sums(deviations**k, groups, len(counts)) / n for k in (2, order))
    ratio = higher / _filled(second, counts < order, 1.0) ** (order / 2)
    if name == "skew":
        result = ratio * np.sqrt(n * (n - 1)) / (n - 2)
    else:
        result = ((n + 1) * (ratio - 3) + 6) * (n - 1) / ((n - 2) * (n - 3))
    return _filled(result, counts < order, np.nan)


def _is_complex(values: Any) -> bool:
    return bool(values.dtype.kind == "c")


def _sums(values: Any, groups: Array, size: int) -> Any:
    if _is_complex(values):
        return sum_into(values.real, groups, size) + 1j * sum_into(values.imag, groups, size)
    return sum_into(values, groups, size)


def accumulated(name: str, array: Any, axis: int, skipna: Any, keeps_nans: bool) -> Any:
    """`cumsum` or one of its like."""
    name, missing = name.removeprefix("cum"), _missing(array, skipna)
    result = call(
        np.ufunc.accumulate, _RUNNING[name], _filled(array, missing, _NEUTRAL[name]), axis
    )
    return _filled(result, missing, np.nan) if keeps_nans else result


def ranks(array: Any) -> Array:
    """Constants in the same order as the values, on condition that this order stays."""
    array = asarray(array)
    present = ~_missing(array, True)
    result = np.full(array.shape, np.nan)
    values = array[present]
    result[present] = decided(call(np.searchsorted, call(np.sort, values), values))
    return result


def correlation(a: Any, b: Any, name: str, ddof: int, *dim: Any) -> Any:
    """`cov` or `corr` of two aligned labelled objects, over the places where both have a number."""
    both = a.notnull() & b.notnull()
    a, b = (each.where(both) - each.where(both).mean(*dim) for each in (a, b))
    if name == "cov":
        return (a * b).sum(*dim) / (both.sum(*dim) - ddof)
    return (a * b).sum(*dim) / ((a**2).sum(*dim) * (b**2).sum(*dim)) ** 0.5


def interpolated(values: Any, places: Array) -> Any:
    """A flat array with straight lines across its NaNs, and level beyond the outermost numbers."""
    known = np.flatnonzero(~_missing(values, True))
    order = known[np.argsort(places[known])]
    return call(np.interp, places, places[order], values[order]) if known.size else values
