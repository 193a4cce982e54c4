"""Arithmetic on power series in t, which finds limits as t → 0⁺ with no step size.

Along x = t, `(1 - cos(x)) / x**2` is (t²/2 - t⁴/24 + …) / t² = 1/2 + O(t²). Floating point gives 0
at any small t. Exponents may be negative or fractional, as those of `1 / x` and `cbrt(x)` are.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from lifter_runtime.errors import TraceError
from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.operations import OPERATIONS, Operation

LENGTHS: tuple[int, ...] = (2, 4, 6)  # how many terms are kept, in each attempt at a limit
UNKNOWN = -1e3  # the order of a value of which nothing is known
# A sum this much smaller than its terms has cancelled. The first is for constant terms, which are
# the program's own values, and may well be small differences of large numbers.
_ROUNDING = 2e-14, 1e-11
_SLIGHT = 0.01  # log(t) is O(t^-ε), and a value that merely converges is within O(t^ε)
_FLAT = 50.0  # exp(-1 / t) is O(t^k) for every k
_GRID = 720720  # simple fractions are multiples of 1 / this, so that 1/3 + 2/3 comes out as 1
_MOST_SHIFTS = 16


def _exponent(value: Any) -> Any:
    nearest = np.rint(value * _GRID) / _GRID
    return np.where(abs(nearest - value) < 1e-10, nearest, np.round(value, 12))


class PowerSeries(NDArrayOperatorsMixin):
    """For each element of a flat array, the sum of `terms[e] * t**e`, plus O(t**order).

    An element keeps its first `length` nonzero terms. An infinity or a NaN is a constant term.
    """

    def __init__(self, terms: dict[float, Array], order: Array, length: int) -> None:
        self.terms, self.order, self.length = terms, order, length
        self.results: dict[Any, Any] | None = None  # of operations on it, if those are remembered

    @staticmethod
    def constant(values: Any, length: int = 0) -> PowerSeries:
        values = np.atleast_1d(np.asarray(values, float))
        return PowerSeries({0.0: values}, np.full(values.size, np.inf), length)

    @staticmethod
    def tidied(terms: dict[float, Array], order: Array, length: int) -> PowerSeries:
        """Without the terms that are zero, lost in the remainder, or beyond the length."""
        kept: dict[float, Array] = {}
        count, most = np.zeros(order.size, np.int8), max(length, 1)
        for exponent in sorted(terms):
            counts = (terms[exponent] != 0) & (exponent < order - 1e-9)
            if len(kept) >= most:
                order = np.where(counts & (count >= most), exponent, order)
                counts &= count < most
            if counts.any():
                kept[exponent] = np.where(counts, terms[exponent], 0.0)
                count += counts
        return PowerSeries(kept, order, length)

    @staticmethod
    def summed(terms: Iterable[tuple[float, Array]], order: Array, length: int) -> PowerSeries:
        parts: dict[float, list[Array]] = {}
        for exponent, values in terms:
            parts.setdefault(exponent, []).append(values)
        totals = {
            e: cancelled(sum(p[1:], p[0]), sum(map(abs, p)), e) if len(p) > 1 else p[0]
            for e, p in parts.items()
        }
        return PowerSeries.tidied(totals, order, length)

    @cached_property
    def leading(self) -> tuple[Array, Array]:
        """The exponent and coefficient of the first term. With none, the order and zero."""
        exponents, coefficients = self.order, np.zeros(self.order.size)
        for exponent in sorted(self.terms, reverse=True):
            present = self.terms[exponent] != 0
            exponents = np.where(present, exponent, exponents)
            coefficients = np.where(present, self.terms[exponent], coefficients)
        return exponents, coefficients

    @cached_property
    def limit(self) -> Array:
        """The value at t = 0⁺, where that `is_known`."""
        exponents, coefficients = self.leading
        unbounded = (exponents < 0) & (coefficients != 0)
        return np.where(unbounded, coefficients * np.inf, np.where(exponents > 0, 0, coefficients))

    @property
    def is_known(self) -> Array:
        return (self.order > 0) | (self.leading[1] != 0)

    @cached_property
    def motion(self) -> PowerSeries:
        """The series less its constant term."""
        return PowerSeries({e: c for e, c in self.terms.items() if e}, self.order, self.length)

    @cached_property
    def shorter(self) -> PowerSeries:
        """For partials, which apply the same operations over and over, so results are kept."""
        series = PowerSeries(self.terms, self.order, self.length - 1)
        series.results = {}
        return series

    def beside(self) -> Array:
        """The limit, moved a little towards the side from which it is approached."""
        side = np.sign(self.motion.leading[1])
        moved = self.limit + side * np.maximum(abs(self.limit) * 2.0**-50, 1e-100)
        return np.where(np.isinf(moved) & (side != 0), side * 1e100, moved)

    def at(self, t: float) -> Array:
        return sum((c * np.power(t, e) for e, c in self.terms.items()), np.zeros(self.order.size))

    def moved(self, move: Callable[[Array], Array]) -> PowerSeries:
        terms = {exponent: move(values) for exponent, values in self.terms.items()}
        return PowerSeries(terms, move(self.order), self.length)

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any) -> Any:
        return self.apply(OPERATIONS[function], *operands)

    @property
    def graph(self) -> PowerSeries:
        """An `Operation` that is called on a value asks that value's graph to apply it."""
        return self

    @staticmethod
    def apply(operation: Operation, *operands: Any) -> PowerSeries:
        given = [o if isinstance(o, PowerSeries) else PowerSeries.constant(o) for o in operands]
        if operation.expansion is not None:
            return operation.expansion(*given)
        if operation in _SELECTIONS:
            return _SELECTIONS[operation](*given)
        result = _RULES[operation](*given) if operation in _RULES else _recalled(operation, given)
        faulty = [c for s in (*given, result) for c in s.terms.values() if not np.isfinite(c).all()]
        if not faulty:
            return result
        # Infinities and NaNs follow the rules of floating point.
        plain = PowerSeries.constant(operation.evaluate(*[series.beside() for series in given]))
        return _chosen(np.isfinite(sum(0 * values for values in faulty)), result, plain)


def cancelled(total: Array, size: Any, exponent: float) -> Array:
    """A sum, with zeros where it is only the rounding of terms whose sizes add up to `size`."""
    return np.where(abs(total) < _ROUNDING[exponent != 0] * size, 0.0, total)


def _remainder(order: Array, length: int) -> PowerSeries:
    return PowerSeries({}, order, length)


def _chosen(mask: Array, a: PowerSeries, b: PowerSeries) -> PowerSeries:
    order = np.where(mask, a.order, b.order)
    terms = {
        e: np.broadcast_to(np.where(mask, a.terms.get(e, 0.0), b.terms.get(e, 0.0)), order.shape)
        for e in a.terms.keys() | b.terms.keys()
    }
    return PowerSeries({e: c for e, c in terms.items() if c.any()}, order, max(a.length, b.length))


def _add(a: PowerSeries, b: PowerSeries) -> PowerSeries:
    terms = [*a.terms.items(), *b.terms.items()]
    return PowerSeries.summed(terms, np.minimum(a.order, b.order), max(a.length, b.length))


def _negative(a: PowerSeries) -> PowerSeries:
    return PowerSeries({e: -c for e, c in a.terms.items()}, a.order, a.length)


def _multiply(a: PowerSeries, b: PowerSeries) -> PowerSeries:
    order = np.minimum(a.order + b.leading[0], b.order + a.leading[0])
    last = order.max(initial=UNKNOWN)
    terms = (
        (e + f if e % 1 == f % 1 == 0 else float(_exponent(e + f)), c * d)
        for e, c in a.terms.items()
        for f, d in b.terms.items()
        if e + f < last
    )
    return PowerSeries.summed(terms, order, max(a.length, b.length))


def _monomial(coefficients: Array, exponents: Array, length: int) -> PowerSeries:
    exponents = np.where(coefficients == 0, 0.0, _exponent(exponents))
    distinct = np.unique(exponents)[:_MOST_SHIFTS]
    terms = {float(e): np.where(exponents == e, coefficients, 0.0) for e in distinct}
    return PowerSeries(terms, np.where(exponents > distinct[-1], exponents, np.inf), length)


def _fixed_power(a: PowerSeries, p: Any) -> PowerSeries:
    """With a = c tᵉ (1 + u), the binomial series of (1 + u)ᵖ times cᵖ tᵉᵖ."""
    (exponents, first), length = a.leading, a.length
    is_empty, is_zero = first == 0, np.isinf(exponents)
    e, c = np.where(is_empty, 0.0, exponents), np.where(is_empty, 1.0, first)
    u = _add(_multiply(a, _monomial(1 / c, -e, length)), PowerSeries.constant(-1.0))
    total = _remainder(np.zeros(1), length)
    for k in reversed(range(max(length, 1))):
        step = _multiply(u, PowerSeries.constant((p - k) / (k + 1)))
        total = _add(_multiply(total, step), PowerSeries.constant(1.0))
    result = _multiply(total, _monomial(np.power(c, p), e * p, length))
    if not is_empty.any():
        return result
    vague = _remainder(np.where(p > 0, exponents * p, UNKNOWN), length)
    empty = _chosen(is_zero | (p == 0), PowerSeries.constant(np.power(0.0, p)), vague)
    return _chosen(is_empty, empty, result)


def _power(a: PowerSeries, b: PowerSeries) -> PowerSeries:
    # An exponent with a pole, as in (1 + t)**(1 / t), has a constant term but no limit.
    fixed = np.where(b.leading[0] < 0, b.terms.get(0.0, 0.0), b.limit)
    result, is_fixed = _fixed_power(a, fixed), np.isinf(b.motion.leading[0])
    if is_fixed.all():
        return result
    return _chosen(is_fixed | np.isinf(a.leading[0]), result, result * np.exp(b.motion * np.log(a)))


def _by_sign(a: PowerSeries, decide: Callable[[Array], Array]) -> PowerSeries:
    """A step function of the sign of a. What vanishes to the greatest length is taken for zero."""
    exponents, first = a.leading
    is_known = (first != 0) | (exponents > 0 if a.length == LENGTHS[-1] else np.isinf(exponents))
    values = np.where(is_known, decide(first), 0.0)
    return PowerSeries({0.0: values}, np.where(is_known, np.inf, 0.0), a.length)


def _sign(a: PowerSeries) -> PowerSeries:
    return _by_sign(a, np.sign)


def _where(condition: PowerSeries, a: PowerSeries, b: PowerSeries) -> PowerSeries:
    result = _chosen(condition.limit != 0, a, b)
    if condition.is_known.all():
        return result
    either = _remainder(np.minimum(a.leading[0], b.leading[0]), condition.length)
    return _chosen(condition.is_known, result, either)


def _extreme(sign: float) -> Callable[[PowerSeries, PowerSeries], PowerSeries]:
    def rule(a: PowerSeries, b: PowerSeries) -> PowerSeries:
        gap = a - b
        takes_a = (sign * gap.leading[1] > 0) | np.isnan(a.limit)
        result = _chosen(takes_a, a, b)
        order = np.where(gap.leading[1] == 0, np.minimum(gap.order, result.order), result.order)
        return PowerSeries.tidied(result.terms, order, gap.length)

    return rule


def _recalled(operation: Operation, operands: list[PowerSeries]) -> PowerSeries:
    *others, last = operands
    results, key = {} if last.results is None else last.results, (operation, *map(id, others))
    if key not in results:
        results[key] = _smooth(operation, operands), others  # which keep their ids from reuse
    return results[key][0]


def _smooth(operation: Operation, operands: list[PowerSeries]) -> PowerSeries:
    """Any other operation: its value at t = 0, plus the integral of its partials along the way.

    The partials are series themselves, one term shorter, so the recursion ends.
    """
    length = max(series.length for series in operands)
    beside = operation.evaluate(*[series.beside() for series in operands])
    known = np.all(np.broadcast_arrays(*[series.is_known for series in operands]), axis=0)
    if not any(operation.partials):
        return PowerSeries(
            {0.0: np.where(known, beside, 0.0)}, np.where(known, np.inf, 0.0), length
        )
    start = operation.evaluate(*[series.limit for series in operands])
    pairs = zip(operands, operation.partials, strict=True)
    moving = [(s, rule) for s, rule in pairs if rule and np.isfinite(s.motion.leading[0]).any()]
    gap = np.full(start.size, np.inf)
    for series, _ in moving:
        gap = np.minimum(gap, series.motion.leading[0])
    is_regular = known & np.isfinite(start)
    order = np.where(gap > 0, gap / (3 if operation.singular else 1), _SLIGHT)
    order = np.where(is_regular, order, -_SLIGHT if operation in _LOGARITHMS else UNKNOWN)
    first = PowerSeries.constant(np.where(is_regular, start, 0.0))
    result = PowerSeries(first.terms, np.where(known, order, UNKNOWN), length)
    if operation is ops.exp:
        result = _chosen(is_regular & (gap < 0), _remainder(np.full(1, _FLAT), length), result)
    if length > 0 and moving and is_regular.any():
        shorter = [series.shorter for series in operands]
        value = PowerSeries.apply(operation, *shorter)
        try:
            slopes = [_derivative(series) * rule(value, *shorter) for series, rule in moving]
        except TraceError, TypeError, KeyError, ValueError:  # this partial has no rule of its own
            slopes = []
        if slopes:
            refined = first + _integral(sum(slopes[1:], slopes[0]))
            result = _chosen(is_regular & (refined.order > result.order), refined, result)
    is_plain = known & (np.isinf(gap) | np.isnan(beside))
    return _chosen(is_plain, PowerSeries.constant(beside), result) if is_plain.any() else result


def _arctan2(a: PowerSeries, b: PowerSeries) -> PowerSeries:
    """The angle is the same at any scale, so take it where the operands don't both vanish."""
    least = np.minimum(a.leading[0], b.leading[0])
    factor = _monomial(np.ones(least.size), np.where(np.isfinite(least), -least, 0.0), 0)
    return _smooth(OPERATIONS[np.arctan2], [a * factor, b * factor])


def _derivative(a: PowerSeries) -> PowerSeries:
    """t times the derivative in t, which keeps the exponents."""
    return PowerSeries({e: e * c for e, c in a.terms.items() if e}, a.order, a.length)


def _integral(a: PowerSeries) -> PowerSeries:
    """The inverse of `_derivative`. Only a NaN can be left in the constant term."""
    return PowerSeries({e: c / (e or 1) for e, c in a.terms.items()}, a.order, a.length)


def _comparison(function: np.ufunc) -> Callable[[PowerSeries, PowerSeries], PowerSeries]:
    return lambda a, b: _by_sign(a - b, lambda gap: function(gap, 0.0))


def _scale(a: PowerSeries, b: PowerSeries) -> PowerSeries:
    is_zero = np.isinf(a.leading[0]) | ((a.leading[1] == 0) & ~np.isfinite(b.leading[1]))
    return _chosen(is_zero, a, a * b)


_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_LOGARITHMS = [OPERATIONS[function] for function in (np.log, np.log2, np.log10, np.log1p)]

# These may pass over an operand that is infinite or NaN.
_SELECTIONS: dict[Operation, Callable[..., PowerSeries]] = {
    ops.where: _where,
    ops.scale: _scale,
    ops.maximum: _extreme(1.0),
    ops.minimum: _extreme(-1.0),
}
_RULES: dict[Operation, Callable[..., PowerSeries]] = {
    ops.add: _add,
    ops.negative: _negative,
    ops.subtract: lambda a, b: _add(a, _negative(b)),
    ops.multiply: _multiply,
    ops.square: lambda a: _multiply(a, a),
    ops.divide: lambda a, b: _multiply(a, _fixed_power(b, -1.0)),
    ops.power: _power,
    ops.sqrt: lambda a: _fixed_power(a, 0.5),
    ops.root: lambda a: _fixed_power(a, 0.5),
    ops.absolute: lambda a: _multiply(a, _sign(a)),
    OPERATIONS[np.sign]: _sign,
    OPERATIONS[np.arctan2]: _arctan2,
    OPERATIONS[np.cbrt]: lambda a: _sign(a) * _fixed_power(abs(a), 1 / 3),
    OPERATIONS[np.hypot]: lambda a, b: _fixed_power(a * a + b * b, 0.5),
    OPERATIONS[np.copysign]: lambda a, b: abs(a) * np.copysign(1.0, b.beside()),
    **{OPERATIONS[function]: _comparison(function) for function in _COMPARISONS},
}
