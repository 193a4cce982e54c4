"""Splines, polynomial objects and vectorised functions."""

import functools
import math

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Polynomial
from scipy import interpolate as ip

import lifter
from oracles import assert_close, check_derivatives

SITES = np.array([0.0, 0.7, 1.1, 2.0, 2.6, 3.5, 4.0])
VALUES = np.array([1.0, 1.8, 0.6, -0.5, 0.3, 0.9, 1.2])
INSIDE, BEYOND = np.array([0.3, 1.4, 2.2, 3.8]), np.array([-0.4, 0.85, 2.8, 4.6])
KNOTS = np.arange(10.0) - 2.5


def closed(y):
    return np.append(y[:-1], y[0])


BUILDERS = {
    "cubic": lambda y: ip.CubicSpline(SITES, y),
    "ends": lambda y: ip.CubicSpline(SITES, y, bc_type=((1, y[0] ** 2), "natural")),
    "periodic": lambda y: ip.CubicSpline(SITES, closed(y), bc_type="periodic"),
    "columns": lambda y: ip.CubicSpline(SITES, np.array([y, y**2]), axis=1),
    "hermite": lambda y: ip.CubicHermiteSpline(SITES, y, y[::-1]),
    "pchip": lambda y: ip.PchipInterpolator(SITES, y),
    "descending": lambda y: ip.PPoly(y[:6].reshape(3, 2), [4.0, 2.0, 0.0]),
    "bspline": lambda y: ip.BSpline(KNOTS, y, 2),
    "interpolating": lambda y: ip.make_interp_spline(SITES, y, bc_type="natural"),
    "periodic bspline": lambda y: ip.make_interp_spline(SITES, closed(y), bc_type="periodic"),
    "univariate": lambda y: ip.InterpolatedUnivariateSpline(SITES, y, k=4),
    "zeros": lambda y: ip.UnivariateSpline(SITES, y, s=0, ext="zeros"),
    "const": lambda y: ip.UnivariateSpline(SITES, y, s=0, ext=3),
    "splev": lambda y: lambda x, nu=0: ip.splev(x, ip.splrep(SITES, y), nu),
}
CONSTANT_ONLY = {
    "akima": lambda y: functools.partial(ip.Akima1DInterpolator(SITES, y), extrapolate=True),
    "smoothing": lambda y: ip.UnivariateSpline(SITES, y, s=0.5),
    "bernstein": lambda y: ip.BPoly(y[:6].reshape(3, 2), [0.0, 2.0, 4.0]),
}


def joined(*values):
    return np.concatenate([np.ravel(v) for v in values])


@pytest.mark.parametrize("name", BUILDERS | CONSTANT_ONLY)
def test_at_traced_points(name):
    spline = (BUILDERS | CONSTANT_ONLY)[name](VALUES)

    def f(x):
        return joined(spline(x), spline(x.reshape(2, 2), 1), spline(x[0]), spline(x[1], 2))

    check_derivatives(f, INSIDE, elsewhere=BEYOND)


@pytest.mark.parametrize("name", BUILDERS)
def test_through_traced_values(name):
    def f(y):
        spline = BUILDERS[name](y)
        return joined(spline(BEYOND), spline(INSIDE, 1), spline(y[:3] + 0.45))

    check_derivatives(f, VALUES)


@pytest.mark.parametrize("name", ["cubic", "periodic", "descending", "interpolating", "univariate"])
def test_calculus(name):
    constant = BUILDERS[name](VALUES)
    method = "integral" if name == "univariate" else "integrate"

    def f(y):
        spline, limits = BUILDERS[name](y), (y[3], 4 + y[4])
        areas = [getattr(s, method)(*limits) for s in (spline, constant)]
        return joined(spline.derivative(2)(INSIDE), spline.antiderivative()(INSIDE), *areas)

    check_derivatives(f, VALUES)


@pytest.mark.parametrize("kind", ["linear", "nearest", "previous", "next", "zero", "cubic"])
@pytest.mark.parametrize("fill", ["extrapolate", (2.0, -3.0)])
def test_interp1d(kind, fill):
    options = {"kind": kind, "bounds_error": False, "fill_value": fill}
    table = ip.interp1d(SITES, VALUES, **options)

    def f(x):
        own = ip.interp1d(SITES[::-1], x[4:], **options)
        return np.nan_to_num(joined(table(x[:4]) * x[:4], table(x[0]), own(BEYOND), own(SITES)))

    check_derivatives(f, np.r_[INSIDE, VALUES], elsewhere=np.r_[BEYOND, 2 * VALUES])


def test_a_selection_is_looked_up_under_any_mask():
    spline = ip.CubicSpline(SITES, VALUES)

    def f(x):
        r, mask = x.copy(), x > 1
        r[mask] = spline(x[mask])
        return r

    check_derivatives(f, INSIDE, elsewhere=INSIDE[::-1].copy())


def test_outside_the_range():
    system = lifter.freeze(ip.interp1d(SITES, VALUES), INSIDE)
    with pytest.raises(ValueError, match="range"):
        system.residual(BEYOND)
    undefined = lifter.freeze(ip.CubicSpline(SITES, VALUES, extrapolate=False), INSIDE)
    assert np.isnan(undefined.residual(BEYOND)).tolist() == [True, False, False, True]


def test_slopes_at_the_knots_and_after_a_change():
    spline = ip.CubicSpline(SITES, VALUES)
    slopes = lifter.jacobian(lambda x: joined(spline(x[1:]), spline(x[0])))
    for _ in range(2):
        assert_close(slopes(SITES).sum(0), spline(SITES, 1), 1e-13)
        spline.c[:] *= 3


def test_traced_knots_are_refused():
    with pytest.raises(lifter.TraceError, match="position"):
        lifter.jacobian(lambda x: ip.CubicSpline(x, VALUES)(1.0))(SITES)


def friction(speed, scale=1.0):
    return scale * math.sqrt(speed) if speed > 1 else speed**2


VECTORIZED, UFUNC = np.vectorize(friction), np.frompyfunc(friction, 2, 1)
POLY, SERIES = np.poly1d([1.0, -2, 0, 3]), Chebyshev([1, 2, 3, 4], domain=[0, 5])


class Model:
    def __init__(self):
        self.response = np.vectorize(lambda t: self.gain * t)

    def __call__(self, x):
        self.gain = x[0] ** 2
        return self.response(SITES)


PROGRAMS = {
    "vectorize": lambda x: VECTORIZED(x[:, None], scale=x[:2]),
    "closure": lambda x: np.vectorize(lambda t: (friction(t * x[0]), x[1]))(SITES + 0.1),
    "attribute": Model(),
    "signature": lambda x: np.vectorize(np.dot, signature="(n),(n)->()")(x.reshape(2, 2), x[:2]),
    "excluded": lambda x: np.vectorize(np.polyval, excluded={0}, otypes=[float])(x, x),
    "frompyfunc": lambda x: UFUNC(x, 2.0).astype(float),
    "frompyfunc inside": lambda x: np.frompyfunc(friction, 1, 1)(x).astype(float),
    "poly1d": lambda x: POLY(x) + POLY.deriv()(x[0]) + np.poly1d(x).integ()(x),
    "roots": lambda x: np.poly1d(x, r=True).deriv()(SITES),
    "series": lambda x: (
        SERIES(x) + Polynomial(x)(x) + Chebyshev(x, [0, 5]).deriv().integ(lbnd=1)(x)
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_callable_object(name):
    check_derivatives(PROGRAMS[name], INSIDE)
