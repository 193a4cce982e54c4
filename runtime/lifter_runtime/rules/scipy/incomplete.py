"""The derivatives of the incomplete gamma and beta functions in their shape parameters.

SciPy has none, and there is no closed form. Each function is the integral of a density, so each
derivative is the integral of the density's. In the variable s, which is log x for gamma and logit x
for beta, the density is smooth and has one peak. The trapezoidal rule on nodes that spread out
exponentially then integrates the tail on the far side of s from the peak, to rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy import special as sp

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.operations import Operation, scale

_STEP = 1 / 10
_LEVELS = np.arange(-3.7, 20, _STEP)
_NODES = np.exp(_LEVELS - np.exp(-_LEVELS))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_LEVELS))
_POINTS_AT_ONCE = 512

polygamma: Operation = Operation(
    "polygamma", sp.polygamma, (None, lambda y, n, a: polygamma(n + 1, a))
)


@dataclass(frozen=True)
class Family:
    """A density in s. Each function takes the shape parameters and then s."""

    name: str
    shapes: int
    log_density: Callable[..., Any]
    log_partial: Callable[..., Any]  # first takes the places of the shapes to differentiate in
    peak: Callable[..., Any]  # near enough, and from the shapes alone
    steepness: Callable[..., Any]  # one over the distance in which the density changes by e


def _psi(order: int, a: Any) -> Any:
    return polygamma(float(order), a) if order else sp.psi(a)


def _beta_partial(places: tuple[int, ...], a: Any, b: Any, s: Any) -> Any:
    order = len(places) - 1
    own = _psi(order, (a, b)[places[0]]) if len(set(places)) == 1 else 0.0
    return _psi(order, a + b) - own + (0.0 if order else sp.log_expit(-s if places[0] else s))


def _beta_steepness(a: Array, b: Array, s: Array) -> Array:
    x, rest = sp.expit(s), sp.expit(-s)
    return abs(a * rest - b * x) + np.sqrt((a + b) * x * rest)


GAMMA = Family(
    "gammainc",
    1,
    lambda a, s: a * s - np.exp(s) - sp.gammaln(a),
    lambda places, a, s: (s if len(places) == 1 else 0.0) - _psi(len(places) - 1, a),
    lambda a: np.log(np.maximum(a, 1)),
    lambda a, s: abs(a - np.exp(s)) + np.exp(s / 2),
)
BETA = Family(
    "betainc",
    2,
    lambda a, b, s: a * sp.log_expit(s) + b * sp.log_expit(-s) - sp.betaln(a, b),
    _beta_partial,
    lambda a, b: np.log(np.maximum(a, 1) / np.maximum(b, 1)),
    _beta_steepness,
)


def _relative_partial(family: Family, places: tuple[int, ...], *operands: Any) -> Any:
    """A derivative of the density over the density, by Leibniz's rule."""
    total: Any = 0.0 if places else 1.0
    others = range(1, len(places))
    for count in range(len(places)):
        for chosen in combinations(others, count):
            factor = family.log_partial(tuple(places[i] for i in (0, *chosen)), *operands)
            rest = tuple(places[i] for i in others if i not in chosen)
            total = total + factor * _relative_partial(family, rest, *operands)
    return total


def _density_partial(family: Family, places: tuple[int, ...], *operands: Any) -> Any:
    density = np.exp(family.log_density(*operands))
    return scale(density, _relative_partial(family, places, *operands))


def _integral(family: Family, places: tuple[int, ...], *operands: Array) -> Array:
    arrays = np.broadcast_arrays(*operands)
    result = np.zeros(arrays[0].size)
    columns = [array.reshape(-1, 1) for array in arrays]
    with np.errstate(all="ignore"):
        for start in range(0, result.size, _POINTS_AT_ONCE):
            *shapes, s = (column[start : start + _POINTS_AT_ONCE] for column in columns)
            # The whole integral is always 1, so the derivatives of the two tails are opposite.
            away = np.where(s < family.peak(*shapes), -1, 1) / (1 + family.steepness(*shapes, s))
            terms = _density_partial(family, places, *shapes, s + away * _NODES)
            tails = np.where(np.isinf(s), 0.0, -away * (terms @ _WEIGHTS)[:, None])
            result[start : start + _POINTS_AT_ONCE] = tails[:, 0]
    return result.reshape(arrays[0].shape)


@cache
def by_shapes(family: Family, *places: int) -> Operation:
    """The derivative of the distribution function in the shapes at these places."""

    def further(place: int, y: Any, *operands: Any) -> Any:
        return by_shapes(family, *sorted((*places, place)))(*operands)

    return Operation(
        f"{family.name} by shapes {places}",
        partial(_integral, family, places),
        (
            *[partial(further, place) for place in range(family.shapes)],
            lambda y, *operands: _density_partial(family, places, *operands),
        ),
    )
