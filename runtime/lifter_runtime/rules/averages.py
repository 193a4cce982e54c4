"""Python's `statistics` module, whose own code computes in exact fractions."""

import statistics
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from lifter_runtime.tracing.values.array import TracedArray, asarray, decided
from lifter_runtime.tracing.values.dispatch import REPLACEMENTS, any_depends, call, real, refuse


def _variance(ddof: int) -> Callable[..., Any]:
    def traced(data: Any, xbar: Any = None, mu: Any = None) -> Any:
        return np.var(data, ddof=ddof, **_about(xbar, mu))

    return traced


def _deviation(ddof: int) -> Callable[..., Any]:
    def traced(data: Any, xbar: Any = None, mu: Any = None) -> Any:
        return np.std(data, ddof=ddof, **_about(xbar, mu))

    return traced


def _about(*centres: Any) -> dict[str, Any]:
    return next(({"mean": centre} for centre in centres if centre is not None), {})


def _harmonic_mean(data: Any, weights: Any = None) -> Any:
    if decided(np.any(data == 0)):
        return 0
    return 1 / np.average(1 / data, weights=weights)


def _line(x: Any, y: Any, *, proportional: bool = False) -> Any:
    x, y = asarray(x), asarray(y)
    x_mean, y_mean = (0.0, 0.0) if proportional else (x.mean(), y.mean())
    slope = np.sum((x - x_mean) * (y - y_mean)) / np.sum((x - x_mean) ** 2)
    return slope, 0.0 if proportional else y_mean - slope * x_mean


def _correlation(x: Any, y: Any, *, method: str = "linear") -> Any:
    if method != "linear":
        refuse("a correlation of ranks has no derivative", "Use method='linear'")
    return np.corrcoef(x, y)[0, 1]


def _replace(function: Any, formula: Callable[..., Any], keeps_integers: bool = False) -> None:
    """It must see every call, since it may be given an iterator."""

    def traced(*args: Any, **kwargs: Any) -> Any:
        given = [*map(_listed, args)]
        options = {name: _listed(value) for name, value in kwargs.items()}
        plain = function(*real(given), **real(options))  # which raises what it should
        if not any_depends((given, options)):
            return plain
        items = given.pop(0) if given else options.pop("data")
        data = asarray(items)
        # The mean of NumPy's integers is rounded to one.
        if keeps_integers and data.dtype.kind != "f" and not any_depends((given, options)):
            decided(data)
            return plain
        result = formula(1.0 * data if data.dtype.kind != "f" else data, *given, **options)
        return type(plain)(*result) if isinstance(plain, tuple) else result

    REPLACEMENTS[function] = traced


def _listed(value: Any) -> Any:
    is_iterable = isinstance(value, Iterable) and not isinstance(value, (TracedArray, str))
    return list(value) if is_iterable else value


def _normal_quantile(p: Any, mu: Any, sigma: Any) -> Any:
    from scipy import special

    return mu + sigma * call(float, call(special.ndtri, p))


# The one compiled step of `NormalDist`, which is otherwise entered.
REPLACEMENTS[vars(statistics)["_normal_dist_inv_cdf"]] = _normal_quantile
_replace(statistics.mean, np.mean, keeps_integers=True)
_replace(statistics.fmean, lambda data, weights=None: np.average(data, weights=weights))
_replace(statistics.geometric_mean, lambda data: np.exp(np.mean(np.log(data))))
_replace(statistics.harmonic_mean, _harmonic_mean)
_replace(statistics.variance, _variance(1), keeps_integers=True)
_replace(statistics.pvariance, _variance(0), keeps_integers=True)
_replace(statistics.stdev, _deviation(1))
_replace(statistics.pstdev, _deviation(0))
_replace(statistics.covariance, lambda x, y: np.cov(x, y)[0, 1])
_replace(statistics.correlation, _correlation)
_replace(statistics.linear_regression, _line)
