"""Making the 1-D interpolants of `scipy.interpolate` from values that depend on x."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import interpolate

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.numpy.linear_maps import require_constant
from lifter_runtime.rules.numpy.ufuncs import choose
from lifter_runtime.rules.operands import concatenated, inexact, moved_axis, spread
from lifter_runtime.rules.scipy import grids  # noqa: F401 (it registers its rules)
from lifter_runtime.rules.scipy.piecewise_polynomials import Pieces
from lifter_runtime.rules.scipy.splines import (
    Spline,
    fitpack_outside,
    from_basis,
    from_table,
    linear_in,
    outside_of,
)
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import RULES, adopt, real, refuse, rule


def _sites(x: Any) -> Array:
    require_constant(
        "the position of an interpolant's data",
        x,
        remedy="Use np.interp, or interpolate on a fixed grid and rescale the points",
    )
    return np.asarray(real(x), float)


def _spline(pieces: Pieces, like: Any) -> Spline:
    return Spline(replace(pieces, outside=outside_of(like.extrapolate), axis=like.axis), like)


def _chords(x: Array, y: Any) -> tuple[Array, Any]:
    widths = np.diff(x).reshape(-1, *[1] * (y.ndim - 1))
    return widths, (y[1:] - y[:-1]) / widths


def _hermite(like: Any, y: Any, slopes: Any) -> Spline:
    widths, chords = _chords(like.x, y)
    bend = (slopes[:-1] + slopes[1:] - 2 * chords) / widths
    rows = [bend / widths, (chords - slopes[:-1]) / widths - bend, slopes[:-1], y[:-1]]
    return _spline(Pieces(like.x, asarray(rows)), like)


@rule(interpolate.CubicHermiteSpline)
def _cubic_hermite(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> Spline:
    like = interpolate.CubicHermiteSpline(_sites(x), real(y), real(dydx), axis, extrapolate)
    return _hermite(like, moved_axis(y, axis, 0), moved_axis(dydx, axis, 0))


@rule(interpolate.CubicSpline)
def _cubic(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Spline:
    like = interpolate.CubicSpline(_sites(x), real(y), axis, real(bc_type), extrapolate)
    y, n = moved_axis(y, axis, 0), len(like.x)
    ends = [] if isinstance(bc_type, str) else list(bc_type)
    given = [spread(end[1], (1, *y.shape[1:])) for end in ends if not isinstance(end, str)]

    def slopes(data: Array) -> Array:
        values, rest = data[:n].copy(), iter(data[n:])
        if bc_type == "periodic":
            values[-1] = values[0]
        conditions = [end if isinstance(end, str) else (end[0], next(rest)) for end in ends]
        return interpolate.CubicSpline(like.x, values, 0, conditions or bc_type)(like.x, 1)

    return _hermite(like, y, linear_in(concatenated([y, *given]), slopes))


def _monotone_end(widths: Any, chords: Any) -> Any:
    slope = chords[0] + (chords[0] - chords[1]) * (widths[0] / (widths[0] + widths[1]))
    overshoots = (np.sign(chords[0]) != np.sign(chords[1])) & (abs(slope) > 3 * abs(chords[0]))
    limited = choose(overshoots, 3 * chords[0], slope)
    return asarray(choose(np.sign(slope) != np.sign(chords[0]), 0.0, limited))[None]


@rule(interpolate.PchipInterpolator)
def _pchip(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> Spline:
    like = interpolate.PchipInterpolator(_sites(x), real(y), axis, extrapolate)
    y = moved_axis(inexact(y), axis, 0)
    widths, chords = _chords(like.x, y)
    if len(chords) == 1:
        return _hermite(like, y, chords[[0, 0]])
    before, after = chords[:-1], chords[1:]
    left, right = 2 * widths[1:] + widths[:-1], widths[1:] + 2 * widths[:-1]
    monotone = before * after > 0
    harmonic = (
        (left + right) * before * after / choose(monotone, left * after + right * before, 1.0)
    )
    ends = _monotone_end(widths, chords), _monotone_end(widths[::-1], chords[::-1])
    return _hermite(like, y, concatenated([ends[0], choose(monotone, harmonic, 0.0), ends[1]]))


@rule(interpolate.PPoly)
def _ppoly(c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> Spline:
    like = interpolate.PPoly(np.array(real(c)), _sites(x), extrapolate, axis)
    return _spline(Pieces(like.x, moved_axis(c, (axis, axis + 1), (0, 1)).copy()), like)


@rule(interpolate.BSpline)
def _bspline(t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> Spline:
    like = interpolate.BSpline(_sites(t), np.array(real(c)), k, extrapolate, axis)
    return _spline(from_basis(like.t, moved_axis(c, axis, 0), k), like)


@rule(interpolate.make_interp_spline)
def _interpolating(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Spline:
    if not isinstance(bc_type, str | None):
        refuse("make_interp_spline has no derivative rule for given end slopes", "Use CubicSpline")
    build = partial(interpolate.make_interp_spline, _sites(x), k=k, t=real(t), bc_type=bc_type)
    like = build(np.array(real(y)), axis=axis)

    def weights(values: Array) -> Array:
        return build(np.r_[values[:-1], values[:1]] if bc_type == "periodic" else values).c

    return _spline(from_basis(like.t, linear_in(moved_axis(y, axis, 0), weights), k), like)


@rule(interpolate.interp1d)
def _table(x: Any, y: Any, *args: Any, **kwargs: Any) -> Spline:
    fills = kwargs.get("fill_value")
    require_constant("a setting of interp1d", args, {**kwargs, "fill_value": None})
    sites = _sites(x)
    like = interpolate.interp1d(sites, np.array(real(y)), *real(args), **real(kwargs))
    values = moved_axis(inexact(y), like.axis, 0)[np.argsort(sites, kind="stable")]
    pieces = from_table(like, values)
    if isinstance(pieces.outside, tuple) and fills is not None:
        if isinstance(fills, str):  # the steps of "previous" and "next" run on to one side
            fills = (np.nan, values[-1]) if like._kind == "previous" else (values[0], np.nan)
        pieces = replace(pieces, outside=fills if isinstance(fills, tuple) else (fills, fills))
    return Spline(pieces, like)


def _through_points(x: Any, y: Any, t: Array, k: int, smoothing: Any) -> Any:
    """The weights of the B-splines on FITPACK's knots."""
    if smoothing != 0:
        refuse("a smoothing spline picks its knots by the values, which depend on x", "Pass s=0")
    return linear_in(asarray(y), lambda v: interpolate.make_interp_spline(_sites(x), v, k, t).c)


@rule(interpolate.splrep)
def _splrep(x: Any, y: Any, *, k: int = 3, s: Any = 0) -> Any:
    t, c, k = interpolate.splrep(_sites(x), real(y), k=k, s=s)
    weights = _through_points(x, y, t, k, s or 0)
    return adopt(t), concatenated([weights, np.zeros(len(c) - len(weights))]), k


def _univariate(
    default: Any, x: Any, y: Any, *, k: int = 3, ext: Any = 0, **options: Any
) -> Spline:
    like = interpolate.InterpolatedUnivariateSpline(_sites(x), real(y), k=k, ext=ext)
    smoothing, t = options.pop("s", default), like._eval_args[0]
    if options:
        refuse(f"this spline can't be differentiated with {', '.join(options)}", "Leave it out")
    pieces = from_basis(t, _through_points(x, y, t, k, smoothing), k)
    return Spline(replace(pieces, outside=fitpack_outside(ext)), like)


RULES[interpolate.UnivariateSpline] = partial(_univariate, None)
RULES[interpolate.InterpolatedUnivariateSpline] = partial(_univariate, 0)
