"""The compiled parts of `scipy.spatial.distance`: the distances between many points at once."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special
from scipy.spatial import distance

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.numpy.ufuncs import choose
from lifter_runtime.rules.operands import concatenated, convert, setting
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import call, real, refuse, rule
from lifter_runtime.tracing.values.primitives import move, stepwise

# Each metric takes two arrays of points that broadcast, with their coordinates on the last axis.


def _sum(terms: Any, w: Any = None) -> Any:
    return (terms if w is None else terms * asarray(w)).sum(-1)


def _minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    scaled = u - v if w is None else (u - v) * (asarray(w) ** (1 / p) if p < np.inf else w > 0)
    return call(np.linalg.norm, scaled, p, -1)


def _cosine(u: Any, v: Any, w: Any = None) -> Any:
    return 1 - _sum(u * v, w) / (np.sqrt(_sum(u * u, w)) * np.sqrt(_sum(v * v, w)))


def _correlation(u: Any, v: Any, w: Any = None) -> Any:
    u, v = (a - call(np.average, a, -1, w, keepdims=True) for a in (u, v))
    return _cosine(u, v, w)


def _canberra(u: Any, v: Any, w: Any = None) -> Any:
    sizes = abs(u) + abs(v)
    return _sum(abs(u - v) / choose(sizes == 0, 1.0, sizes), w)


def _root(square: Any) -> Any:
    """With the slope zero at zero, as for the distance of a point from itself."""
    return choose(square <= 0, 0.0, np.sqrt(choose(square <= 0, 1.0, square)))


def _jensen_shannon(u: Any, v: Any) -> Any:
    u, v = (a / a.sum(-1, keepdims=True) for a in (u, v))
    middle = (u + v) / 2
    return _root(_sum(special.rel_entr(u, middle) + special.rel_entr(v, middle)) / 2)


_METRICS: dict[str, Any] = {
    name: metric
    for names, metric in {
        "euclidean euclid eu e": lambda u, v, w=None: _minkowski(u, v, 2, w),
        "sqeuclidean sqeuclid sqe": lambda u, v, w=None: _sum((u - v) ** 2, w),
        "seuclidean se s": lambda u, v, V: _minkowski(u, v, 2, 1 / asarray(V)),
        "cityblock cblock cb c": lambda u, v, w=None: _sum(abs(u - v), w),
        "chebyshev chebychev cheby cheb ch": lambda u, v, w=None: _minkowski(u, v, np.inf, w),
        "minkowski pnorm mi m": _minkowski,
        "mahalanobis mahal mah": lambda u, v, VI: _root(_sum((u - v) @ asarray(VI) * (u - v))),
        "cosine cos": _cosine,
        "correlation co": _correlation,
        "canberra": _canberra,
        "braycurtis": lambda u, v, w=None: _sum(abs(u - v), w) / _sum(abs(u + v), w),
        "jensenshannon js": _jensen_shannon,
    }.items()
    for name in names.split()
}
_COUNTING = ("hamming", "matching", "hamm", "ha", "h")


def _counted(*points: Array, routine: Any, metric: str, w: Any) -> Array:
    return np.asarray(routine(*points, metric, w=w))


def _distances(function: Any, sets: list[Any], u: Any, v: Any, metric: Any, **options: Any) -> Any:
    """The metric between u and v, which are drawn from these sets of points."""
    if real(metric) in vars(distance).values():
        metric = real(metric).__name__
    if callable(metric):
        u, v = move(np.broadcast_arrays, u, v)
        pairs = zip(*[a.reshape(-1, a.shape[-1]) for a in (u, v)], strict=True)
        return asarray([metric(a, b, **options) for a, b in pairs]).reshape(u.shape[:-1])
    function(*real(sets), metric, **real(options))  # for its errors
    name, options = metric.lower(), {k: o for k, o in options.items() if o is not None}
    if name in _COUNTING:
        w = tuple(setting(options["w"])) if "w" in options else None
        return stepwise(_counted, *sets, routine=function, metric=name, w=w)
    if name not in _METRICS:
        refuse(f"the metric {metric!r} has no derivative rule", "Pass a function of two points")
    if _METRICS[name] is _METRICS["seuclidean"] and "V" not in options:
        options["V"] = concatenated(sets).var(0, ddof=1)
    if _METRICS[name] is _METRICS["mahalanobis"] and "VI" not in options:
        covariance = call(np.atleast_2d, call(np.cov, concatenated(sets).T))
        options["VI"] = call(np.linalg.inv, covariance)
    if "w" in options:
        options["w"] = asarray(options["w"])
    return _METRICS[name](u, v, **options)


@rule(distance.cdist)
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    a, b = (convert(asarray(points), float) for points in (XA, XB))
    return _distances(distance.cdist, [a, b], a[:, None], b[None], metric, **options)


@rule(distance.pdist)
def _pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    a = convert(asarray(X), float)
    first, second = np.triu_indices(len(a), 1)
    return _distances(distance.pdist, [a], a[first], a[second], metric, **options)


@rule(distance.squareform)
def _squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    a = asarray(X)
    distance.squareform(a.__values__, force, checks)  # for its errors
    return move(partial(distance.squareform, checks=False), a)
