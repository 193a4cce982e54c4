"""Bessel functions, elliptic integrals, orthogonal polynomials, and ufuncs of several results."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special as sp

from lifter_runtime.graph.operations import Operation, scale, where
from lifter_runtime.rules.numpy.ufuncs import register
from lifter_runtime.rules.scipy.special_operations import (
    apply_checked,
    define,
    operation,
    with_whole_order,
)


def _neighbours(function: Any, below: float, above: float) -> Callable[..., Any]:
    """A Bessel function's slope from those of the next orders. It doesn't divide by x."""
    return lambda y, v, x: 0.5 * (below * function(v - 1, x) + above * function(v + 1, x))


define(sp.jv, None, _neighbours(sp.jv, 1, -1), steep=True)
define(sp.yv, None, _neighbours(sp.yv, 1, -1))
define(sp.iv, None, _neighbours(sp.iv, 1, 1), steep=True)
define(sp.kv, None, _neighbours(sp.kv, -1, -1))
define(sp.yn, None, _neighbours(sp.yv, 1, -1), function=with_whole_order(sp.yn))
define(sp.kn, None, _neighbours(sp.kv, -1, -1), function=with_whole_order(sp.kn))
define(sp.jve, None, _neighbours(sp.jv, 1, -1), steep=True)
define(sp.yve, None, _neighbours(sp.yv, 1, -1))
define(
    sp.ive, None, lambda y, v, x: _neighbours(sp.ive, 1, 1)(y, v, x) - np.sign(x) * y, steep=True
)
define(sp.kve, None, lambda y, v, x: _neighbours(sp.kve, -1, -1)(y, v, x) + y)
define(sp.j0, lambda y, x: -sp.j1(x))
define(sp.j1, lambda y, x: 0.5 * (sp.j0(x) - sp.jv(2.0, x)))
define(sp.y0, lambda y, x: -sp.y1(x))
define(sp.y1, lambda y, x: sp.y0(x) - y / x)
define(sp.i0, lambda y, x: sp.i1(x))
define(sp.i1, lambda y, x: 0.5 * (sp.i0(x) + sp.iv(2.0, x)))
define(sp.k0, lambda y, x: -sp.k1(x))
define(sp.k1, lambda y, x: -sp.k0(x) - y / x)
define(sp.i0e, lambda y, x: sp.i1e(x) - np.sign(x) * y)
define(sp.i1e, lambda y, x: 0.5 * (sp.i0e(x) + sp.ive(2.0, x)) - np.sign(x) * y)
define(sp.k0e, lambda y, x: y - sp.k1e(x))
define(sp.k1e, lambda y, x: y - sp.k0e(x) - y / x)
define(
    sp.struve,
    None,
    lambda y, v, x: (
        _neighbours(sp.struve, 1, -1)(y, v, x)
        + (0.5 * x) ** v * sp.rgamma(v + 1.5) / (2 * np.sqrt(np.pi))
    ),
    steep=True,
)


def _spherical(function: Any, below: float, above: float) -> Operation:
    def slope(y: Any, n: Any, x: Any) -> Any:
        lower = scale(n, result(np.maximum(n - 1, 0.0), x))
        return (below * lower + above * (n + 1) * result(n + 1, x)) / (2 * n + 1)

    result = operation(function.__name__, with_whole_order(function), None, slope)
    return result


SPHERICAL = {
    function: _spherical(function, *signs)
    for function, signs in {
        sp.spherical_jn: (1, -1),
        sp.spherical_yn: (1, -1),
        sp.spherical_in: (1, 1),
        sp.spherical_kn: (-1, -1),
    }.items()
}


def _define_results(ufunc: Any, *slopes: Callable[..., Any], fixed: int = 0) -> None:
    """A ufunc with several results. `slope(results, *operands)` is in the first operand."""

    def part(k: int) -> Operation:
        return operation(
            ufunc.__name__,
            lambda *operands: ufunc(*operands)[k],
            lambda y, *operands: slopes[k]([p(*operands) for p in parts], *operands),
            *[None] * fixed,
        )

    parts = [part(k) for k in range(len(slopes))]
    register(ufunc, lambda *operands: tuple(apply_checked(p, *operands) for p in parts))


_define_results(
    sp.airy, lambda r, x: r[1], lambda r, x: x * r[0], lambda r, x: r[3], lambda r, x: x * r[2]
)
_define_results(
    sp.fresnel, lambda r, x: np.sin(0.5 * np.pi * x * x), lambda r, x: np.cos(0.5 * np.pi * x * x)
)
_define_results(
    sp.sici, lambda r, x: SPHERICAL[sp.spherical_jn](0.0, abs(x)), lambda r, x: np.cos(x) / x
)
_define_results(
    sp.shichi, lambda r, x: SPHERICAL[sp.spherical_in](0.0, abs(x)), lambda r, x: np.cosh(x) / x
)
_define_results(
    sp.ellipj,
    lambda r, u, m: r[1] * r[2],
    lambda r, u, m: -r[0] * r[2],
    lambda r, u, m: -m * r[0] * r[1],
    lambda r, u, m: r[2],
    fixed=1,
)


def _by_parameter(phi: Any, m: Any, power: float, closed: Any) -> Any:
    """The slope in m of the integral of (1 - m sin²)**power. Its closed form cancels near m = 0."""
    sine, cosine = np.sin(phi), np.cos(phi)
    moment, weight, series = phi, 1.0, 0.0
    for k in range(1, 6):
        moment = ((2 * k - 1) * moment - sine ** (2 * k - 1) * cosine) / (2 * k)
        weight *= (k - 1 - power) / k
        series = series + k * weight * moment * (m ** (k - 1) if k > 1 else 1.0)
    return where(abs(m) < 1e-3, series, closed)


def _delta(phi: Any, m: Any) -> Any:
    return np.sqrt(1 - m * np.square(np.sin(phi)))


def _first_kind_by_parameter(y: Any, phi: Any, m: Any) -> Any:
    closed = (sp.ellipeinc(phi, m) - (1 - m) * y) / m - np.sin(phi) * np.cos(phi) / _delta(phi, m)
    return _by_parameter(phi, m, -0.5, closed / (2 * (1 - m)))


def _complete_slope(k: Any, m: Any, rest: Any) -> Any:
    """The slope in m of K, given 1 - m too."""
    near_zero = (np.pi / 8) * sp.hyp2f1(1.5, 1.5, 2.0, m)
    return where(abs(m) < 0.5, near_zero, (sp.ellipe(m) - scale(rest, k)) / (2 * m * rest))


define(sp.ellipk, lambda y, m: _complete_slope(y, m, 1 - m))
define(sp.ellipkm1, lambda y, p: -_complete_slope(y, 1 - p, p))
define(
    sp.ellipe,
    lambda y, m: where(
        abs(m) < 0.5, (-np.pi / 8) * sp.hyp2f1(0.5, 1.5, 2.0, m), (y - sp.ellipk(m)) / (2 * m)
    ),
    steep=True,
)
define(sp.ellipkinc, lambda y, phi, m: 1 / _delta(phi, m), _first_kind_by_parameter, steep=True)
define(
    sp.ellipeinc,
    lambda y, phi, m: _delta(phi, m),
    lambda y, phi, m: _by_parameter(phi, m, 0.5, (y - sp.ellipkinc(phi, m)) / (2 * m)),
    steep=True,
)


def _polynomial(ufunc: Any, slope: Callable[..., Any]) -> None:
    """`slope(lower, n, *parameters, x)`, where `lower` is the degree n - 1."""

    def by_argument(y: Any, n: Any, *rest: Any) -> Any:
        return scale(n != 0, slope(where(n != 0, n - 1, 0.0), n, *rest))

    define(ufunc, *[None] * (ufunc.nin - 1), by_argument, function=with_whole_order(ufunc))


_SLOPES: dict[Any, Callable[..., Any]] = {
    sp.eval_legendre: lambda k, n, x: sp.eval_gegenbauer(k, 1.5, x),
    sp.eval_chebyt: lambda k, n, x: n * sp.eval_chebyu(k, x),
    sp.eval_chebyu: lambda k, n, x: 2 * sp.eval_gegenbauer(k, 2.0, x),
    sp.eval_gegenbauer: lambda k, n, a, x: 2 * a * sp.eval_gegenbauer(k, a + 1, x),
    sp.eval_jacobi: lambda k, n, a, b, x: (n + a + b + 1) / 2 * sp.eval_jacobi(k, a + 1, b + 1, x),
    sp.eval_laguerre: lambda k, n, x: -sp.eval_genlaguerre(k, 1.0, x),
    sp.eval_genlaguerre: lambda k, n, a, x: -sp.eval_genlaguerre(k, a + 1, x),
    sp.eval_hermite: lambda k, n, x: 2 * n * sp.eval_hermite(k, x),
    sp.eval_hermitenorm: lambda k, n, x: n * sp.eval_hermitenorm(k, x),
}
for _ufunc, _slope in _SLOPES.items():
    _polynomial(_ufunc, _slope)
for _shifted, _plain in {
    sp.eval_sh_legendre: sp.eval_legendre,
    sp.eval_sh_chebyt: sp.eval_chebyt,
    sp.eval_sh_chebyu: sp.eval_chebyu,
}.items():
    register(_shifted, partial(lambda plain, n, x: plain(n, 2 * x - 1), _plain))
