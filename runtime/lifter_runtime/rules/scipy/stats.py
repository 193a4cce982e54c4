"""The compiled leaves of `scipy.stats`. Its distributions themselves are entered.

These leaves have no public names, and move between versions of SciPy. One that isn't found gets no
rule, and its use is refused.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special as sp
from scipy import stats

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.operations import scale
from lifter_runtime.rules.numpy.ufuncs import choose, register
from lifter_runtime.rules.scipy import special  # noqa: F401 (its rules are used here)
from lifter_runtime.rules.scipy.distribution_functions import (
    NONCENTRAL_SLOPES,
    binomial_tail,
    define_complement,
    define_inverse,
)
from lifter_runtime.rules.scipy.noncentral import fisher
from lifter_runtime.rules.scipy.special_operations import define
from lifter_runtime.tracing.values.array import asarray, decided
from lifter_runtime.tracing.values.dispatch import (
    RULES,
    StandIn,
    adopt,
    any_depends,
    call,
    real,
    refuse,
    scope,
)
from lifter_runtime.tracing.values.primitives import stepwise

_HOMES = ("special._ufuncs", "stats._boost", "stats._stats", "stats._multivariate")


def _leaf(name: str) -> Any:
    homes = (sys.modules.get(f"scipy.{home}") for home in _HOMES)
    return next((getattr(home, name) for home in homes if hasattr(home, name)), None)


def _compose(name: str, composition: Callable[..., Any]) -> None:
    if isinstance(leaf := _leaf(name), np.ufunc):
        register(leaf, composition)
    elif leaf is not None:
        RULES[leaf] = composition


def _define(name: str, definition: Callable[..., None], *args: Any) -> None:
    if (leaf := _leaf(name)) is not None:
        definition(leaf, *args)


def _beta_pdf(x: Any, a: Any, b: Any) -> Any:
    """By logarithms where it may, as the powers underflow."""
    is_inside = x * (1 - x) > 0
    logarithm = sp.xlogy(a - 1, x) + sp.xlog1py(b - 1, -x) - sp.betaln(a, b)
    return choose(is_inside, np.exp(logarithm), x ** (a - 1) * (1 - x) ** (b - 1) / sp.beta(a, b))


def _binomial_by_chance(y: Any, k: Any, n: Any, p: Any) -> Any:
    mass = _leaf("_binom_pmf")
    return n * (scale(k > 0, mass(k - 1, n - 1, p)) - scale(k < n, mass(k, n - 1, p)))


def _inverse_gaussian(x: Any, mean: Any, shape: Any) -> Any:
    root = np.sqrt(shape / x)
    mirrored = np.exp(2 * shape / mean + sp.log_ndtr(-root * (x / mean + 1)))
    return sp.ndtr(root * (x / mean - 1)) + mirrored


def _inverse_gaussian_pdf(x: Any, mean: Any, shape: Any) -> Any:
    return np.sqrt(shape / (2 * np.pi * x**3)) * np.exp(-shape * (x / mean - 1) ** 2 / (2 * x))


def _skew_normal(x: Any, at: Any, width: Any, a: Any) -> Any:
    return sp.ndtr((x - at) / width) - 2 * sp.owens_t((x - at) / width, a)


def _skew_normal_pdf(x: Any, at: Any, width: Any, a: Any) -> Any:
    z = (x - at) / width
    return np.sqrt(2 / np.pi) * np.exp(-z * z / 2) * sp.ndtr(a * z) / width


def _polished(root: Any, residual: Callable[[Any], Any], slope: Callable[[Any], Any]) -> Any:
    """A root that was found as a constant. Two steps of Newton's method give it its derivatives."""
    point = root
    for _ in range(2):
        error = residual(point)
        # What is left of the residual is rounding, which mustn't move the root.
        point = point - (error - stepwise(np.positive, error)) / slope(point)
    return point


def _quantile(leaf: Any, cdf: Any, pdf: Any, is_upper: bool, q: Any, *shapes: Any) -> Any:
    root, level = stepwise(leaf, q, *shapes), 1 - q if is_upper else q
    return _polished(root, lambda x: cdf(x, *shapes) - level, lambda x: pdf(x, *shapes))


def _generalized_inverse_gaussian(x: Any, p: Any, b: Any) -> Any:
    inside = (p - 1) * np.log(x) - b * (x + 1 / x) / 2 - np.log(2 * sp.kve(p, b)) + b
    return choose(x > 0, inside, -np.inf)


def _generalized_hyperbolic(x: Any, p: Any, a: Any, b: Any) -> Any:
    gamma, distance = np.sqrt(a * a - b * b), np.sqrt(1 + x * x)
    constant = p * np.log(gamma) - np.log(np.sqrt(2 * np.pi) * sp.kve(p, gamma)) + gamma
    bessel = np.log(sp.kve(p - 0.5, a * distance)) - a * distance
    return constant + bessel + (p - 0.5) * np.log(distance / a) + b * x


def _von_mises_cdf(kappa: Any, x: Any) -> Any:
    """Its Fourier series. SciPy turns to an approximation from a concentration of 50."""
    if np.any(asarray(kappa) >= 50):
        refuse("vonmises.cdf has no derivative rule for kappa >= 50", "Use norm.cdf there")
    orders, wide = np.arange(1.0, 70), (..., None)
    terms = sp.ive(orders, asarray(kappa)[wide]) * np.sin(orders * asarray(x)[wide]) / orders
    return 0.5 + x / (2 * np.pi) + terms.sum(-1) / (np.pi * sp.i0e(kappa))


_COMPOSITIONS: dict[str, Callable[..., Any]] = {
    "_beta_pdf": _beta_pdf,
    "_beta_cdf": lambda x, a, b: sp.betainc(a, b, x),
    "_beta_sf": lambda x, a, b: sp.betaincc(a, b, x),
    "_beta_ppf": lambda q, a, b: sp.betaincinv(a, b, q),
    "_beta_isf": lambda q, a, b: sp.betainccinv(a, b, q),
    "_binom_cdf": partial(binomial_tail, False),
    "_binom_sf": partial(binomial_tail, True),
    "_nbinom_pmf": lambda k, n, p: p / (n + k) * _beta_pdf(p, n, k + 1),
    "_nbinom_cdf": lambda k, n, p: sp.betainc(n, k + 1, p),
    "_nbinom_sf": lambda k, n, p: sp.betaincc(n, k + 1, p),
    "_cauchy_ppf": lambda q, at, width: at - width / np.tan(np.pi * q),
    "_cauchy_isf": lambda q, at, width: at + width / np.tan(np.pi * q),
    "_skewnorm_cdf": _skew_normal,
    "_log1mexp": lambda x: choose(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    "geninvgauss_logpdf": _generalized_inverse_gaussian,
    "genhyperbolic_logpdf": _generalized_hyperbolic,
    "genhyperbolic_pdf": lambda *args: np.exp(_generalized_hyperbolic(*args)),
    "von_mises_cdf": _von_mises_cdf,
}
for _name, _composition in _COMPOSITIONS.items():
    _compose(_name, _composition)


def _fisher_quantile(q: Array, *shapes: Array) -> Array:
    return np.asarray(sp.ncfdtri(*shapes, q))


_FORMS: dict[str, Any] = {
    "_invgauss": (_inverse_gaussian, _inverse_gaussian_pdf),
    "_ncf": (partial(fisher, "cdf"), partial(fisher, "pdf")),
    "_skewnorm": (_skew_normal, _skew_normal_pdf),
}
for _name in ("pdf", "cdf", "sf"):
    _compose(f"_ncf_{_name}", partial(fisher, _name))
register(sp.ncfdtr, lambda m, n, shift, x: fisher("cdf", x, m, n, shift))
register(
    sp.ncfdtri,
    lambda *args: _quantile(_fisher_quantile, *_FORMS["_ncf"], False, args[3], *args[:3]),
)
for _family, _forms in _FORMS.items():
    for _name in (f"{_family}_ppf", f"{_family}_isf"):
        _compose(_name, partial(_quantile, _leaf(_name), *_forms, _name.endswith("isf")))

_define("_binom_pmf", define, None, None, _binomial_by_chance)
_define("_cosine_cdf", define, lambda y, x: np.square(np.cos(x / 2)) / np.pi)
_define("_cosine_invcdf", define_inverse, _leaf("_cosine_cdf"))
_define("_ncx2_pdf", define, *NONCENTRAL_SLOPES)
_define("_ncx2_sf", define_complement, sp.chndtr)
_define("_ncx2_isf", define_inverse, _leaf("_ncx2_sf"), 0)
_compose("_ncx2_cdf", sp.chndtr)
_compose("_ncx2_ppf", sp.chndtrix)
for _name in ("_binom_ppf", "_binom_isf", "_nbinom_ppf", "_nbinom_isf"):
    _compose(_name, partial(stepwise, _leaf(_name)))


def _tukey_lambda(x: Any, power: Any) -> Any:
    return _polished(
        stepwise(sp.tklmbda, x, power),
        lambda q: sp.boxcox(q, power) - sp.boxcox1p(-q, power) - x,
        lambda q: q ** (power - 1) + (1 - q) ** (power - 1),
    )


def _harmonic_ratio(low: Any, high: Any, n: Any, a: Any) -> Any:
    """The share that the terms from low to high have in the sum of k**-a up to n."""
    k = np.arange(1.0, int(call(np.max, n)) + 1)
    low, high, n, a = (asarray(operand)[..., None] for operand in (low, high, n, a))
    return (k**-a * ((low <= k) & (k <= high))).sum(-1) / (k**-a * (k <= n)).sum(-1)


register(sp.tklmbda, _tukey_lambda)
_compose("_normalized_gen_harmonic", _harmonic_ratio)


def _standard_quantile(q: Array, *shapes: Array, name: str) -> Array:
    return np.asarray(getattr(stats, name).ppf(q, *shapes))


def _searched_quantile(family: Any, q: Any, *shapes: Any) -> Any:
    """The quantile of a distribution that has no formula for it, which SciPy finds by a search."""
    if not any_depends((q, *shapes)):
        return family._ppfvec(q, *shapes)
    if type(getattr(stats, str(family.name), None)) is not real(type(family)):
        refuse(
            f"the quantiles of {type(family).__name__} are found by a search, which has no rule",
            "Give the class a _ppf method, or make the quantile an unknown",
        )
    root = stepwise(_standard_quantile, q, *shapes, name=family.name)
    if not hasattr(family, "pdf"):
        return root
    return _polished(root, lambda x: family.cdf(x, *shapes) - q, lambda x: family.pdf(x, *shapes))


def _poisson_quantile(family: Any, q: Any, mean: Any) -> Any:
    return stepwise(_standard_quantile, q, mean, name="poisson")


RULES[type(stats.poisson)._ppf] = _poisson_quantile
# `_ppf` is the documented hook that a subclass overrides.
RULES[stats.rv_continuous._ppf] = RULES[stats.rv_discrete._ppf] = _searched_quantile


def _is_definite(matrix: Array, lower: bool) -> bool:
    """By SciPy's own threshold."""
    values = np.linalg.eigvalsh(np.nan_to_num(matrix), "L" if lower else "U")
    return bool(values[0] > 1e6 * np.finfo(float).eps * values[-1])


class _Whitening(StandIn):
    """A covariance by its Cholesky factor. SciPy's eigenvectors have no derivative at a tie."""

    def __init__(self, matrix: Any, lower: bool) -> None:
        factor = call(np.linalg.cholesky, matrix if lower else matrix.T)
        self._M, self._lower, self.rank = matrix, lower, len(factor)
        self.U = call(np.linalg.solve, factor, np.eye(self.rank)).T
        self.log_pdet = 2 * np.log(factor.diagonal()).sum()

    def __depends__(self) -> bool:
        return True

    def __real__(self) -> Any:
        return _leaf("_PSD")(real(self._M), lower=self._lower)

    @property
    def pinv(self) -> Any:
        return self.U @ self.U.T

    def _support_mask(self, x: Any) -> Any:
        return adopt(np.ones(np.shape(real(x))[:-1], bool))


def _whitening(M: Any, *, lower: bool = True, **options: Any) -> Any:
    matrix, running = asarray(M), scope.get()
    if running and not decided(stepwise(_is_definite, matrix, lower=lower)):
        return running.enter(_leaf("_PSD"))(M, lower=lower, **options)
    return _Whitening(matrix, lower)


def _kernel_estimate(kde: Any, logarithm: bool, points: Any) -> Any:
    points = call(np.atleast_2d, points)
    points = points.T if points.shape == (1, kde.d) != (kde.d, 1) else points
    whiten = call(np.linalg.inv, kde.cho_cov)
    gaps = (whiten @ points)[:, :, None] - (whiten @ asarray(kde.dataset))[:, None]
    height = np.log(whiten.diagonal() / np.sqrt(2 * np.pi)).sum()
    estimate = call(sp.logsumexp, -0.5 * (gaps * gaps).sum(0), 1, kde.weights) + height
    return estimate if logarithm else np.exp(estimate)


_compose("_PSD", _whitening)
RULES[stats.gaussian_kde.evaluate] = lambda kde, points: _kernel_estimate(kde, False, points)
RULES[stats.gaussian_kde.logpdf] = lambda kde, x: _kernel_estimate(kde, True, x)
