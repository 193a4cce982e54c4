"""Evaluating the 1-D splines and interpolants of `scipy.interpolate`."""

from collections.abc import Callable
from dataclasses import replace
from math import factorial
from typing import Any

import numpy as np
from scipy import interpolate

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.numpy.linear_maps import along_dense, require_constant
from lifter_runtime.rules.operands import concatenated, moved_axis
from lifter_runtime.rules.scipy.piecewise_polynomials import Pieces
from lifter_runtime.rules.substitutes import Substitute
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import depends, method_rule, real, rule

_FITPACK_MODES = [
    ("extrapolate", "extrapolate"),
    ("zeros", (0.0, 0.0)),
    ("raise", "raise"),
    ("const", "clip"),
]


def outside_of(extrapolate: Any) -> Any:
    if extrapolate == "periodic":
        return "periodic"
    return "extrapolate" if extrapolate else (np.nan, np.nan)


def fitpack_outside(ext: Any) -> Any:
    return dict(_FITPACK_MODES)[ext] if isinstance(ext, str) else _FITPACK_MODES[ext][1]


def linear_in(values: Any, linear: Callable[[Array], Array], leading: int = 1) -> Any:
    """A linear function of the first axis, whose result has `leading` axes in its place."""
    if not depends(values):
        return linear(real(values))
    shapes = []

    def matrix(identity: Array) -> Array:
        result = linear(identity)
        shapes.append(result.shape[:leading])
        return result.reshape(-1, len(identity))

    flat = along_dense("a spline through values that depend on x", matrix, values)
    return flat.reshape(shapes[0] + flat.shape[1:])


def from_basis(t: Array, c: Any, k: int) -> Pieces:
    """A sum of B-splines, by its Taylor coefficients at each knot."""
    count = len(t) - k - 1
    if k == 0:
        return Pieces(t, asarray(c)[None, :count])
    breaks = np.unique(t[k : count + 1])

    def taylor(weights: Array) -> Array:
        spline = interpolate.BSpline(t, weights, k)
        return np.array([spline(breaks[:-1], nu) / factorial(nu) for nu in range(k, -1, -1)])

    return Pieces(breaks, linear_in(asarray(c)[:count], taylor, 2))


def from_table(table: Any, values: Any) -> Pieces:
    """An `interp1d`, with these values in place of its own along their first axis."""
    x, kind = np.asarray(table.x, float), table._kind
    if kind == "linear":
        widths = np.diff(x).reshape(-1, *[1] * (values.ndim - 1))
        slopes = (values[1:] - values[:-1]) / np.where(widths == 0, 1.0, widths)
        pieces = Pieces(x, concatenated([slopes[None], values[None, :-1]]))
    elif kind in ("nearest", "nearest-up", "previous", "next"):
        steps = {"previous": x[1:], "next": x[:-1]}.get(kind, x[1:] / 2 + x[:-1] / 2)
        side = "left" if kind in ("nearest", "next") else "right"
        pieces = Pieces(np.r_[x[0], steps, x[-1]], values[None], side=side)
    else:
        t, k = table._spline.t, table._spline.k
        if depends(values):
            weights = linear_in(values, lambda y: interpolate.make_interp_spline(x, y, k).c)
        else:
            weights = table._spline.c.reshape(-1, *values.shape[1:])
        pieces = from_basis(t, weights, k)
    if table._extrapolate or table.bounds_error:
        return replace(
            pieces, outside="extrapolate" if table._extrapolate else "raise", axis=table.axis
        )
    fills = (table._fill_value_below, table._fill_value_above)
    outside = tuple(np.resize(fill, values.shape[1:])[()] for fill in fills)
    return replace(pieces, outside=outside, axis=table.axis)


def pieces_of(spline: Any) -> Pieces:
    target = real(spline)
    if isinstance(target, interpolate.UnivariateSpline):
        return replace(from_basis(*target._eval_args), outside=fitpack_outside(target.ext))
    if isinstance(target, interpolate.interp1d):
        return from_table(target, moved_axis(target.y, target.axis, 0))
    if isinstance(target, interpolate.BSpline):
        pieces = from_basis(target.t, target.c, target.k)
    else:
        is_bernstein = isinstance(target, interpolate.BPoly)
        powers = interpolate.PPoly.from_bernstein_basis(target) if is_bernstein else target
        pieces = Pieces(target.x, powers.c)
    return replace(pieces, outside=outside_of(target.extrapolate), axis=target.axis)


class Spline(Substitute):
    """The methods that the spline classes share. `like` is the real one."""

    def __init__(self, pieces: Pieces, like: Any) -> None:
        super().__init__(lambda: like)
        self._pieces = pieces

    def _under(self, extrapolate: Any, ext: Any = None) -> Pieces:
        if isinstance(self.__real__(), interpolate.UnivariateSpline):
            ext, extrapolate = extrapolate if ext is None else ext, None
        if ext is not None:
            return replace(self._pieces, outside=fitpack_outside(ext))
        return (
            self._pieces
            if extrapolate is None
            else replace(self._pieces, outside=outside_of(extrapolate))
        )

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None, *, ext: Any = None) -> Any:
        return _evaluate(self._under(extrapolate, ext), x, nu)

    def derivative(self, nu: int = 1, *, n: int | None = None) -> Spline:
        order = nu if n is None else n
        pieces = self._pieces.derivative(order)
        outside = (0.0, 0.0) if pieces.outside == "clip" else pieces.outside
        return Spline(replace(pieces, outside=outside), self.__real__().derivative(order))

    def antiderivative(self, nu: int = 1, *, n: int | None = None) -> Spline:
        order = nu if n is None else n
        pieces, like = self._pieces.antiderivative(order), self.__real__().antiderivative(order)
        if isinstance(like, interpolate.BSpline) and like.t[0] < like.t[like.k]:
            self.__refuse__("an antiderivative that starts before its first piece")
        outside = outside_of(False) if pieces.outside == "periodic" else pieces.outside
        return Spline(replace(pieces, outside=outside), like)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        pieces = self._under(extrapolate)
        if isinstance(self.__real__(), interpolate.BSpline) and isinstance(pieces.outside, tuple):
            return self.integral(a, b)
        return pieces.integral(a, b)

    def integral(self, a: Any, b: Any) -> Any:
        return replace(self._pieces, outside="clip").integral(a, b)


def _evaluate(pieces: Pieces, x: Any, order: int) -> Any:
    if order and pieces.outside == "clip":
        pieces = replace(pieces, outside="extrapolate")  # as FITPACK does
    return pieces.derivative(order)(x)


def _method(name: str) -> Callable[..., Any]:
    return lambda spline, *args, **kwargs: getattr(Spline(pieces_of(spline), real(spline)), name)(
        *args, **kwargs
    )


for _class in (
    *(interpolate.PPoly, interpolate.BPoly, interpolate.BSpline),
    *(interpolate.UnivariateSpline, interpolate.interp1d),
):
    for _name in ("__call__", "derivative", "antiderivative", "integrate", "integral"):
        method_rule(_class, _name)(_method(_name))


@rule(interpolate.PPoly.__call__)
def _call_entered(spline: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    """For a subclass without a rule, such as Akima's, whose coefficients are found by entering."""
    require_constant("a spline's knots", spline.x)
    outside = outside_of(spline.extrapolate if extrapolate is None else extrapolate)
    return _evaluate(Pieces(real(spline.x), asarray(spline.c), outside, spline.axis), x, nu)


def _of_tck(tck: Any) -> list[Pieces]:
    """The curve, or each coordinate of a parametric one."""
    t, c, k = tck
    require_constant("a spline's knots", t)
    weights = asarray(c)
    return [
        from_basis(np.asarray(real(t)), row, k)
        for row in (weights if weights.ndim > 1 else [weights])
    ]


@rule(interpolate.splev)
def _splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if not isinstance(tck, list | tuple):
        return tck(x, der, extrapolate=True)
    curves = [_evaluate(replace(p, outside=fitpack_outside(ext)), x, der) for p in _of_tck(tck)]
    return curves if asarray(tck[1]).ndim > 1 else curves[0]


@rule(interpolate.splint)
def _splint(a: Any, b: Any, tck: Any) -> Any:
    if not isinstance(tck, list | tuple):
        return tck.integrate(a, b, extrapolate=False)
    areas = [replace(pieces, outside="clip").integral(a, b) for pieces in _of_tck(tck)]
    return areas if asarray(tck[1]).ndim > 1 else areas[0]
