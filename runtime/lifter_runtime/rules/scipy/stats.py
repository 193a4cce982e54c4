"""The densities, distribution functions and quantiles of common distributions in `scipy.stats`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special as sp
from scipy import stats

from lifter_runtime.rules.numpy.ufuncs import choose
from lifter_runtime.rules.operands import inexact, unboxed
from lifter_runtime.rules.substitutes import Substitute
from lifter_runtime.tracing.values.dispatch import adopt, method_rule, real, refuse

METHODS = ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")
_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


def _symmetric(**forms: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    mirrored = {"sf": "cdf", "logsf": "logcdf"}
    for name, other in mirrored.items():
        if other in forms:
            forms[name] = partial(lambda f, z, *shapes: f(-z, *shapes), forms[other])
    if "ppf" in forms:
        forms["isf"] = lambda q, *shapes: -forms["ppf"](q, *shapes)
    return forms


# Each distribution at location 0 and scale 1, as functions of the point and the shapes.
_STANDARD: dict[str, dict[str, Callable[..., Any]]] = {
    "norm": _symmetric(
        logpdf=lambda z: -0.5 * z * z - _LOG_ROOT_TWO_PI,
        cdf=sp.ndtr,
        logcdf=sp.log_ndtr,
        ppf=sp.ndtri,
    ),
    "logistic": _symmetric(
        logpdf=lambda z: sp.log_expit(z) + sp.log_expit(-z),
        cdf=sp.expit,
        logcdf=sp.log_expit,
        ppf=sp.logit,
    ),
    "t": _symmetric(
        logpdf=lambda z, df: (
            -(df + 1) / 2 * np.log1p(z * z / df) - np.log(df) / 2 - sp.betaln(0.5, df / 2)
        ),
        cdf=lambda z, df: sp.stdtr(df, z),
    ),
    "lognorm": {
        "logpdf": lambda z, s: -0.5 * (np.log(z) / s) ** 2 - np.log(s * z) - _LOG_ROOT_TWO_PI,
        "cdf": lambda z, s: sp.ndtr(np.log(z) / s),
        "sf": lambda z, s: sp.ndtr(-np.log(z) / s),
        "ppf": lambda q, s: np.exp(s * sp.ndtri(q)),
        "isf": lambda q, s: np.exp(-s * sp.ndtri(q)),
    },
    "expon": {
        "logpdf": lambda z: -z,
        "cdf": lambda z: -np.expm1(-z),
        "sf": lambda z: np.exp(-z),
        "logsf": lambda z: -z,
        "ppf": lambda q: -np.log1p(-q),
        "isf": lambda q: -np.log(q),
    },
    "gamma": {
        "logpdf": lambda z, a: sp.xlogy(a - 1, z) - z - sp.gammaln(a),
        "cdf": lambda z, a: sp.gammainc(a, z),
        "sf": lambda z, a: sp.gammaincc(a, z),
        "ppf": lambda q, a: sp.gammaincinv(a, q),
        "isf": lambda q, a: sp.gammainccinv(a, q),
    },
}
_FORMS = {type(getattr(stats, name)): forms for name, forms in _STANDARD.items()}
_BELOW_SUPPORT = {"logpdf": -np.inf, "cdf": 0.0, "logcdf": -np.inf, "sf": 1.0, "logsf": 0.0}


def _evaluate(method: str, family: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    if method == "pdf":
        return np.exp(_evaluate("logpdf", family, x, *args, **kwargs))
    forms = _FORMS.get(type(family), {})
    form = forms.get(method) or forms.get(method.removeprefix("log"))
    if form is None:
        refuse(f"scipy.stats.{family.name}.{method} has no derivative rule")
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0.0, "scale": 1.0} | dict(zip(names, args, strict=False)) | kwargs
    x, *shapes, loc, scale = (unboxed(inexact(v)) for v in (x, *map(given.__getitem__, names)))
    if method in ("ppf", "isf"):
        result = loc + scale * form(x, *shapes)
    else:
        z = (x - loc) / scale
        with np.errstate(all="ignore"):
            result = form(z, *shapes) if method in forms else np.log(form(z, *shapes))
            if method == "logpdf":
                result = result - np.log(scale)
        if family.a == 0:
            is_below = z <= 0 if family.name == "lognorm" else z < 0
            result = choose(is_below, _BELOW_SUPPORT[method], result)
    return choose(scale > 0, result, np.nan)


class _Frozen(Substitute):
    """A distribution whose parameters depend on x."""

    def __init__(self, family: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(lambda: family(*real(args), **real(kwargs)))
        for method in METHODS:
            setattr(self, method, partial(_with_parameters, method, family, args, kwargs))


def _with_parameters(method: str, family: Any, args: Any, kwargs: Any, x: Any) -> Any:
    return _evaluate(method, family, x, *args, **kwargs)


def _of_frozen(method: str, frozen: Any, x: Any) -> Any:
    return _with_parameters(method, frozen.dist, adopt(frozen.args), adopt(frozen.kwds), x)


method_rule(stats.rv_continuous, "__call__", "freeze")(_Frozen)
for _method in METHODS:
    method_rule(stats.rv_continuous, _method)(partial(_evaluate, _method))
    method_rule(type(stats.norm()), _method)(partial(_of_frozen, _method))
