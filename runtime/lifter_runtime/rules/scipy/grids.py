"""Interpolants on grids of several dimensions. Each is a tensor product of B-splines."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import interpolate

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.numpy.complex_numbers import by_parts
from lifter_runtime.rules.numpy.linear_maps import require_constant
from lifter_runtime.rules.numpy.ufuncs import choose
from lifter_runtime.rules.operands import convert, inexact
from lifter_runtime.rules.scipy.splines import linear_in
from lifter_runtime.rules.substitutes import Substitute
from lifter_runtime.tracing.values.array import asarray, decided
from lifter_runtime.tracing.values.dispatch import call, depends, method_rule, real, refuse, rule
from lifter_runtime.tracing.values.primitives import move, stepwise

_FIXED_GRID = "Interpolate on a fixed grid, and rescale the points"


def _first_spline(x: Array, t: Array, k: int, side: Any) -> Array:
    """The first of the k + 1 B-splines that aren't zero at each point."""
    return np.asarray(np.searchsorted(t[k + 1 : len(t) - k - 1], x, side))


def _block(table: Any, *firsts: Array, widths: tuple[int, ...]) -> Any:
    """For each point, the block of a table that starts at these indices."""
    offsets = np.ix_(*map(np.arange, widths))
    starts = [first.astype(np.intp).reshape(-1, *[1] * len(widths)) for first in firsts]
    return table[tuple(start + offset for start, offset in zip(starts, offsets, strict=True))]


def _basis(x: Any, knots: Any, k: int, order: int) -> list[Any]:
    """A derivative of those B-splines, by the recurrence of Cox and de Boor on their 2k knots."""
    values: list[Any] = [1.0 if order <= k else 0.0]
    for degree in range(1, k + 1):
        raised: list[Any] = [0.0]
        for i, value in enumerate(values):
            low, high = knots[:, k - degree + i], knots[:, k + i]
            share = value / (high - low)
            falling, rising = (-degree, degree) if degree > k - order else (high - x, x - low)
            raised[-1:] = raised[-1] + falling * share, rising * share
        values = raised
    return values


def _tensor_spline(
    knots: Sequence[Array],
    degrees: Sequence[int],
    table: Any,
    columns: list[Any],
    orders: Sequence[int] | None = None,
) -> Any:
    """The values at points that are given by one flat array for each dimension."""
    firsts = [
        stepwise(_first_spline, x, t, k=int(k), side="right" if k else "left")
        for x, t, k in zip(columns, knots, degrees, strict=True)
    ]
    widths = tuple(int(k) + 1 for k in degrees)
    if depends(table):
        block = _block(asarray(table), *map(decided, firsts), widths=widths)
    else:
        block = by_parts(lambda part: stepwise(_block, part, *firsts, widths=widths), table)
    orders = [0] * len(knots) if orders is None else orders
    for x, t, k, first, order in zip(columns, knots, degrees, firsts, orders, strict=True):
        near = stepwise(_block, t, first + 1, widths=(2 * int(k),))
        widen = (..., *[None] * (block.ndim - 2))
        terms = [asarray(b)[widen] * block[:, i] for i, b in enumerate(_basis(x, near, k, order))]
        block = sum(terms[1:], terms[0])
    return block


def _columns(points: Any, count: int) -> tuple[list[Any], tuple[int, ...]]:
    """Each coordinate of the points as a flat array, and the shape that the points are in."""
    if isinstance(points, tuple) and len(points) > 1:
        points = call(np.stack, call(np.broadcast_arrays, *points), -1)
    points = convert(asarray(points[0] if isinstance(points, tuple) else points), float)
    points = points.reshape(-1, count) if points.ndim == 1 else points
    return list(points.reshape(-1, count).T), points.shape[:-1]


def _outside(columns: list[Any], ranges: Any) -> Any:
    flags = [(x < ends[0]) | (x > ends[-1]) for x, ends in zip(columns, ranges, strict=True)]
    return call(np.any, flags, axis=0)


def _filled(values: Any, flags: Any, fill: Any) -> Any:
    return choose(flags[(..., *[None] * (values.ndim - 1))], fill, values)


class _GridInterpolator(Substitute):
    """`like` is the real one, in which every axis ascends."""

    def __init__(self, like: Any, values: Any, fill_value: Any) -> None:
        super().__init__(lambda: like)
        self.values, self.fill_value, self.grid = values, fill_value, like.grid

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Any:
        like = self.__real__()
        like(real(xi), method, nu=real(nu))  # for its errors
        method, grid = method or like.method, [np.asarray(axis, float) for axis in like.grid]
        columns, shape = _columns(xi, len(grid))
        if method == "nearest":
            knots = [np.r_[g[0], g[1:] / 2 + g[:-1] / 2, g[-1]] for g in grid]
            spline = knots, [0] * len(grid), self.values
        elif method in ("linear", "slinear"):
            knots = [np.r_[g[0], g, g[-1]] if len(g) > 1 else g.repeat(2) for g in grid]
            spline = knots, [int(len(g) > 1) for g in grid], self.values
        elif method in ("cubic", "quintic") and not depends(self.values):
            # SciPy finds the coefficients by iteration, so only its own give the same values.
            if method != like.method:
                like = interpolate.RegularGridInterpolator(grid, like.values, method)
            spline = like._spline.t, like._spline.k, like._spline.c
        else:
            refuse(
                f"RegularGridInterpolator has no derivative rule for method={method!r} here",
                "Use 'linear', 'cubic' on constant values, or RectBivariateSpline",
            )
        values, like = _tensor_spline(*spline, columns, real(nu)), self.__real__()
        if like.bounds_error and np.any(_outside(columns, grid)):
            raise ValueError("One of the requested xi is out of bounds")
        if not like.bounds_error and self.fill_value is not None:
            values = _filled(values, _outside(columns, grid), self.fill_value)
        return values.reshape(shape + values.shape[1:])


@rule(interpolate.RegularGridInterpolator)
def _regular_grid(
    points: Any,
    values: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
    **options: Any,
) -> _GridInterpolator:
    require_constant("the grid of an interpolant", points, remedy=_FIXED_GRID)
    values, settings = inexact(values), real((method, bounds_error, fill_value))
    like = interpolate.RegularGridInterpolator(real(points), real(values), *settings, **options)
    descending = tuple(i for i, axis in enumerate(real(points)) if axis[0] > axis[-1])
    return _GridInterpolator(like, move(partial(np.flip, axis=descending), values), fill_value)


@rule(interpolate.interpn)
def _interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Any:
    if method != "splinef2d":
        return _regular_grid(points, values, method, bounds_error, fill_value)(xi)
    interpolate.interpn(*real((points, values, xi, method, False, fill_value)))  # for its errors
    linear, (columns, shape) = _regular_grid(points, values), _columns(xi, 2)
    if bounds_error and np.any(_outside(columns, linear.grid)):
        raise ValueError("One of the requested xi is out of bounds")
    inside = _rectangular(*linear.grid, linear.values).ev(*columns)
    return _filled(inside, _outside(columns, linear.grid), fill_value).reshape(shape)


@method_rule(interpolate.RegularGridInterpolator, "__call__")
def _call_regular_grid(like: Any, *args: Any, **kwargs: Any) -> Any:
    require_constant("the grid of an interpolant", like.grid, remedy=_FIXED_GRID)
    return _GridInterpolator(real(like), inexact(like.values), like.fill_value)(*args, **kwargs)


# The function may have stored x in its `values`.
_call_regular_grid.reads_stand_in = True  # type: ignore[attr-defined]


@method_rule(interpolate.NdBSpline, "__call__")
def _call_nd_spline(spline: Any, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Any:
    shape = spline(real(xi), nu=real(nu)).shape
    columns, _ = _columns(asarray(xi), len(spline.t))
    values = _tensor_spline(spline.t, spline.k, spline.c, columns, real(nu))
    if not (spline.extrapolate if extrapolate is None else extrapolate):
        ranges = [t[k : len(t) - k] for t, k in zip(spline.t, spline.k, strict=True)]
        values = _filled(values, _outside(columns, ranges), np.nan)
    return values.reshape(shape)


def _surface(tck: Sequence[Any], x: Any, y: Any, dx: int, dy: int, grid: bool) -> Any:
    """FITPACK's bivariate spline, which moves a point outside to the edge."""
    require_constant("a spline's knots", tck[:2], remedy=_FIXED_GRID)
    knots, degrees = real(list(tck[:2])), tck[3:]
    counts = [len(t) - k - 1 for t, k in zip(knots, degrees, strict=True)]
    x, y = inexact(x), inexact(y)
    points = move(np.broadcast_arrays, *((x.reshape(-1, 1), y.ravel()) if grid else (x, y)))
    columns = [
        call(np.clip, a.ravel(), t[k], t[-k - 1])
        for a, t, k in zip(points, knots, degrees, strict=True)
    ]
    table = asarray(tck[2])[: counts[0] * counts[1]].reshape(counts)
    return _tensor_spline(knots, degrees, table, columns, (dx, dy)).reshape(points[0].shape)


class _Surface(Substitute):
    def __init__(self, like: Any, coefficients: Any) -> None:
        super().__init__(lambda: like)
        self._tck = (*like.get_knots(), coefficients, *like.degrees)

    def __call__(self, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
        self.__real__()(real(x), real(y), dx, dy, grid)  # for its errors
        return _surface(self._tck, x, y, dx, dy, grid)

    def ev(self, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Any:
        return self(xi, yi, dx, dy, grid=False)

    def get_coeffs(self) -> Any:
        return self._tck[2]


def _call_surface(like: Any, *args: Any, **kwargs: Any) -> Any:
    return _Surface(like, like.get_coeffs())(*args, **kwargs)


def _call_sphere(
    like: Any, theta: Any, phi: Any, dtheta: int = 0, dphi: int = 0, **grid: Any
) -> Any:
    return _call_surface(like, theta, phi, dtheta, dphi, **grid)


# The classes of splines on a sphere, and of partial derivatives, share a base with these.
_SPHERE = interpolate.RectSphereBivariateSpline.__base__
for _class, _call in (
    (_SPHERE, _call_sphere),
    (interpolate.BivariateSpline.__base__, _call_surface),
):
    method_rule(_class, "__call__")(_call)
    method_rule(_class, "ev")(partial(_call, grid=False))


@rule(interpolate.RectBivariateSpline)
def _rectangular(x: Any, y: Any, z: Any, *args: Any, **kwargs: Any) -> _Surface:
    require_constant("the grid of an interpolant", x, y, args, kwargs, remedy=_FIXED_GRID)
    like = interpolate.RectBivariateSpline(*real((x, y, z, *args)), **real(kwargs))
    if (args[3] if len(args) > 3 else kwargs.get("s", 0)) != 0:
        refuse("a smoothing spline picks its knots by the values, which depend on x", "Pass s=0")
    table = asarray(z)
    for sites, t, k in zip(real((x, y)), like.get_knots(), like.degrees, strict=True):
        table = linear_in(table, partial(_through, np.ravel(sites), t, k)).T
    return _Surface(like, table.ravel())


def _through(sites: Array, t: Array, k: int, values: Array) -> Array:
    return np.asarray(interpolate.make_interp_spline(sites, values, k, t).c)


@rule(interpolate.bisplev)
def _bisplev(x: Any, y: Any, tck: Any, dx: int = 0, dy: int = 0) -> Any:
    shape = np.shape(interpolate.bisplev(*real((x, y, tck)), dx, dy))
    return _surface(tck, x, y, dx, dy, True).reshape(shape)[()]
