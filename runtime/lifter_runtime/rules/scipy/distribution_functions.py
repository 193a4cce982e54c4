"""The distribution functions and quantiles of `scipy.special`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special as sp

from lifter_runtime.graph.operations import OPERATIONS, Operation, scale, where
from lifter_runtime.rules.numpy.ufuncs import choose, register
from lifter_runtime.rules.scipy.incomplete import BETA, GAMMA, by_shapes
from lifter_runtime.rules.scipy.special_operations import define, operation


def define_complement(ufunc: Any, cdf: Any) -> None:
    """One minus a distribution function. Its partials must not read their result."""

    def opposite(slope: Callable[..., Any], y: Any, *operands: Any) -> Any:
        return -slope(y, *operands)

    slopes = OPERATIONS[cdf].partials
    define(ufunc, *[slope and partial(opposite, slope) for slope in slopes], steep=True)


def define_inverse(ufunc: Any, forward: Any, place: int = -1) -> None:
    """The inverse of a function in one operand, by the implicit function theorem."""
    slopes, place = OPERATIONS[forward].partials, place % forward.nin

    def by(i: int, y: Any, *operands: Any) -> Any:
        at = operands[place], *operands[:place], y, *operands[place + 1 :]
        return (1 if i == place else -slopes[i](*at)) / slopes[place](*at)  # type: ignore[misc]

    define(ufunc, *[slope and partial(by, i) for i, slope in enumerate(slopes)], steep=True)


def _gamma_density(a: Any, x: Any) -> Any:
    near_zero = x ** (a - 1) * np.exp(-x) * sp.rgamma(a)
    return where(x < 1, near_zero, np.exp((a - 1) * np.log(x) - x - sp.gammaln(a)))


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    at_ends = x ** (a - 1) * (1 - x) ** (b - 1) / sp.beta(a, b)
    inside = np.exp((a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - sp.betaln(a, b))
    return where(x * (1 - x) > 0, inside, scale(x ** (a - 1) * (1 - x) ** (b - 1) > 0, at_ends))


def _t_density(v: Any, t: Any) -> Any:
    return np.exp(-0.5 * (v + 1) * np.log1p(t * t / v)) / (np.sqrt(v) * sp.beta(0.5, 0.5 * v))


def _t_by_freedom(y: Any, v: Any, t: Any) -> Any:
    tail = by_shapes(BETA, 0)(0.5 * v, 0.5, np.log(v / np.square(where(t == 0, 1.0, t))))
    at_zero = 0.5 * t * _t_density(v, t) * (sp.psi(0.5 * (v + 1)) - sp.psi(0.5 * v))
    return where(t == 0, at_zero, -0.25 * np.sign(t) * tail) - _t_density(v, t) * t / (2 * v)


define(
    sp.gammainc,
    lambda y, a, x: by_shapes(GAMMA, 0)(a, np.log(x)),
    lambda y, a, x: _gamma_density(a, x),
    steep=True,
)
define(
    sp.betainc,
    lambda y, a, b, x: by_shapes(BETA, 0)(a, b, sp.logit(x)),
    lambda y, a, b, x: by_shapes(BETA, 1)(a, b, sp.logit(x)),
    lambda y, a, b, x: _beta_density(a, b, x),
    steep=True,
)
define(sp.stdtr, _t_by_freedom, lambda y, v, t: _t_density(v, t))
define_complement(sp.gammaincc, sp.gammainc)
define_complement(sp.betaincc, sp.betainc)
for _inverse, _forward in {
    sp.gammaincinv: sp.gammainc,
    sp.gammainccinv: sp.gammaincc,
    sp.betaincinv: sp.betainc,
    sp.betainccinv: sp.betaincc,
    sp.stdtrit: sp.stdtr,
}.items():
    define_inverse(_inverse, _forward)


def _noncentral_density(x: Any, k: Any, shift: Any) -> Any:
    """That of the noncentral chi-squared distribution."""
    root = np.sqrt(shift * x)
    with np.errstate(all="ignore"):
        far = (
            np.exp(root - (x + shift) / 2) * (x / shift) ** (k / 4 - 0.5) * sp.ive(k / 2 - 1, root)
        )
        central = _gamma_density(k / 2, x / 2) * np.exp(-shift / 2)
        return 0.5 * np.where(root < 1, central * sp.hyp0f1(k / 2, root * root / 4), far)


NONCENTRAL_SLOPES = (
    lambda y, x, k, c: y * ((k - 2) / (2 * x) - 0.5) + c / (2 * x) * _noncentral(x, k + 2, c),
    None,
    lambda y, x, k, c: (_noncentral(x, k + 2, c) - y) / 2,
)
_noncentral: Operation = operation("noncentral density", _noncentral_density, *NONCENTRAL_SLOPES)
define(
    sp.chndtr,
    lambda y, x, k, c: _noncentral(x, k, c),
    None,
    lambda y, x, k, c: -_noncentral(x, k + 2, c),
    steep=True,
)
define_inverse(sp.chndtrix, sp.chndtr, 0)


def _fisher_quantile(m: Any, n: Any, p: Any) -> Any:
    return n * sp.betaincinv(m / 2, n / 2, p) / (m * sp.betainccinv(n / 2, m / 2, p))


def binomial_tail(is_upper: bool, k: Any, n: Any, p: Any) -> Any:
    k = np.floor(k)
    tail = (sp.betainc if is_upper else sp.betaincc)(k + 1, choose(k < n, n - k, 1.0), p)
    return choose(k < n, tail, float(not is_upper))


_COMPOSITIONS: dict[Any, Callable[..., Any]] = {
    sp.chdtr: lambda v, x: sp.gammainc(v / 2, x / 2),
    sp.chdtrc: lambda v, x: sp.gammaincc(v / 2, x / 2),
    sp.chdtri: lambda v, p: 2 * sp.gammainccinv(v / 2, p),
    sp.gdtr: lambda rate, a, x: sp.gammainc(a, rate * x),
    sp.gdtrc: lambda rate, a, x: sp.gammaincc(a, rate * x),
    sp.pdtr: lambda k, mean: sp.gammaincc(np.floor(k) + 1, mean),
    sp.pdtrc: lambda k, mean: sp.gammainc(np.floor(k) + 1, mean),
    sp.bdtr: partial(binomial_tail, False),
    sp.bdtrc: partial(binomial_tail, True),
    sp.nbdtr: lambda k, n, p: sp.betainc(np.floor(n), np.floor(k) + 1, p),
    sp.nbdtrc: lambda k, n, p: sp.betaincc(np.floor(n), np.floor(k) + 1, p),
    sp.fdtr: lambda m, n, x: sp.betainc(m / 2, n / 2, m * x / (m * x + n)),
    sp.fdtrc: lambda m, n, x: sp.betainc(n / 2, m / 2, n / (m * x + n)),
    sp.fdtri: _fisher_quantile,
}
for _ufunc, _composition in _COMPOSITIONS.items():
    register(_ufunc, _composition)
