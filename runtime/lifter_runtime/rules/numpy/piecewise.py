"""Functions given piece by piece: clipping, choosing, rounding and linear interpolation."""

from functools import partial
from typing import Any

import numpy as np

from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array
from lifter_runtime.rules.numpy.complex_numbers import by_parts
from lifter_runtime.rules.numpy.ufuncs import choose
from lifter_runtime.rules.operands import (
    concatenated,
    convert,
    inexact,
    lazily,
    name_rule,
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
    current_tape,
    depends,
    real,
    rule,
    store,
)
from lifter_runtime.tracing.values.primitives import apply, stepwise
from lifter_runtime.tracing.values.scalar import Scalar
from lifter_runtime.tracing.values.selection import is_lazy


@rule(np.clip, np.ndarray.clip)
def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: Any = None,
) -> Any:
    result = a = convert(a, dtype)
    for ufunc, bounds in ((np.maximum, (a_min, min)), (np.minimum, (a_max, max))):
        for bound in bounds:
            if bound is not None:
                result = call(ufunc, result, bound)
    return store(out, convert(call(np.positive, a) if result is a else result, dtype))


@rule(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    result = default
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = choose(condition, choice, result)
    return asarray(result)


@rule(np.choose, np.ndarray.choose)
def _choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    np.choose(real(a), real(choices), mode=mode)
    index, result = convert(asarray(a), int), choices[0]
    if mode == "raise":
        decided(np.all((index >= 0) & (index < len(choices))))
    else:
        index = index % len(choices) if mode == "wrap" else _clip(index, 0, len(choices) - 1)
    if not depends(index):
        index, *arrays = np.broadcast_arrays(index, *map(asarray, choices))
        return store(out, unboxed(np.take_along_axis(np.stack(arrays), index[None], 0)[0]))
    for k, choice in enumerate(choices):
        result = choose(index == k, choice, result)
    return store(out, result)


@rule(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x, conditions = asarray(x), convert(asarray(condlist), bool)
    masks = list(conditions if conditions.ndim > x.ndim else conditions[None])
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(asarray(masks), axis=0))
    if len(funclist) != len(masks):
        raise ValueError(f"{len(masks)} conditions need as many functions, or one more")
    result = adopt(np.zeros(x.shape or 1, x.dtype))
    for mask, piece in zip(masks, funclist, strict=True):
        mask = asarray(mask).reshape(result.shape)
        if callable(piece):
            picked = x.reshape(result.shape)[mask]
            if not is_lazy(picked) and not picked.size:
                continue
            piece = piece(picked, *args, **kw)
        result[mask] = convert(piece, x.dtype)
    return result.reshape(x.shape)


# Its functions may read x when none of its arguments does.
REPLACEMENTS[np.piecewise] = _piecewise


def _round(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    def rounded(part: Any) -> Any:
        if decimals < 0:
            return np.rint(part / 10.0**-decimals) * 10.0**-decimals
        return np.rint(part * 10.0**decimals) / 10.0**decimals if decimals else np.rint(part)

    array, decimals = asarray(a), setting(decimals)
    return store(out, convert(by_parts(rounded, array), array.dtype))


name_rule("round around", _round)
RULES[np.fix] = lambda x, out=None: store(out, call(np.trunc, x))


@rule(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    def finite(part: Any) -> Any:
        largest = np.finfo(part.dtype).max
        result = choose(part == np.inf, largest if posinf is None else posinf, part)
        result = choose(part == -np.inf, -largest if neginf is None else neginf, result)
        return choose(np.isnan(part), nan, result)

    array = asarray(x)
    result = by_parts(finite, array) if array.dtype.kind in "fc" else array.copy()
    return result if copy or array is not x else store(x, result)


@rule(np.sinc)
def _sinc(x: Any) -> Any:
    angle = np.pi * inexact(x)
    # The slope of sin(t) / t loses its digits near zero, where the series is exact to rounding.
    near, square, series = abs(angle) < 0.25, angle * angle, 1.0
    for k in range(12, 0, -2):
        series = 1 - square * series / (k * (k + 1))
    safe = choose(near, 1.0, angle)
    return choose(near, series, np.sin(safe) / safe)


@rule(np.interp)
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    xp, fp = inexact(xp), inexact(fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("xp and fp must be vectors of the same length, and not empty")
    if period is not None:
        period = abs(period)
        x, xp, left, right = asarray(x) % period, xp % period, None, None
        order = decided(np.argsort(xp))
        xp, fp = xp[order], fp[order]
        xp = concatenated([xp[-1:] - period, xp, xp[:1] + period])
        fp = concatenated([fp[-1:], fp, fp[:1]])
    ends = [fp[0] if left is None else left], [fp[-1] if right is None else right]
    if len(xp) == 1:
        xp, fp = xp[[0, 0]], fp[[0, 0]]
    heights = concatenated([ends[0], fp, ends[1]])
    if is_lazy(x) and not any_depends((xp, heights)):
        return lazily(lambda whole: by_parts(partial(_on_segments, whole, xp), heights), x)
    return by_parts(partial(_on_segments, x, xp), heights)


def _segment(x: Array, knots: Array) -> Array:
    """0 left of the knots, k between knots k - 1 and k, then one for the right and one for NaN."""
    return np.searchsorted(knots, x, "right") - (x == knots[-1]) + np.isnan(x)


def _look_up(segment: Array, table: Array) -> Array:
    return table.take(segment.astype(np.intp))


def _on_segments(x: Any, knots: TracedArray, heights: TracedArray) -> Any:
    """Linear interpolation, where `heights` starts and ends with the values outside the knots."""
    constant = not any_depends((knots, heights))
    k, h = (knots.__values__, heights.__values__) if constant else (knots, heights)
    widths = k[1:] - k[:-1]
    wide = widths != 0
    slopes = np.where(wide, h[2:-1] - h[1:-2], 0.0) / np.where(wide, widths, 1.0)
    tables = [
        np.concatenate(parts)
        for parts in (
            (h[:1], np.where(wide, h[1:-2], h[2:-1]), h[-1:], [np.nan]),
            ([0.0], slopes, [0.0, 0.0]),
            ([0.0], k[:-1], [0.0, 0.0]),
        )
    ]
    is_alone = isinstance(x, Scalar) and not current_tape().in_integrand
    if constant and is_alone and np.isfinite(x.__value__):
        # A loop of these can be regrouped if each is scalar arithmetic, with its segment a guard.
        segment = int(_segment(x.__value__, knots.__values__))
        bounds = np.concatenate(([-np.inf], k[:-1], [np.nextafter(k[-1], np.inf), np.inf]))
        decided(x >= bounds[segment]), decided(x < bounds[segment + 1])
        height, slope, start = (table[segment] for table in tables)
        return (x - start) * slope + height
    x = inexact(x)
    segment = stepwise(_segment, x, knots)
    if constant:
        height, slope, start = (stepwise(_look_up, segment, table) for table in tables)
    else:
        segment = decided(segment)
        height, slope, start = (asarray(table)[segment] for table in tables)
    return height + apply(ops.scale, slope, x - start)
