"""The elementwise operations and their partial derivatives: the only derivative rules we have.

A partial is a function of `(result, *operands)` written in NumPy, so it works on arrays and on
graph nodes alike. `None` marks an operand in which the operation is piecewise constant.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import Kind

Partial = Callable[..., Any] | None


@dataclass(frozen=True, eq=False, repr=False)
class Operation(Kind):
    """An elementwise function, and how its partials meet tangents that are zero or infinite."""

    name: str
    function: Callable[..., Any]
    partials: tuple[Partial, ...]
    # Operands whose partial can be infinite at a finite result. A zero tangent stays zero.
    singular: tuple[int, ...] = ()
    # Operands that a zero partial switches off, even if their tangent is NaN.
    selected: tuple[int, ...] = ()
    # The same function in cheaper operations, which the graph uses in its place.
    expansion: Callable[..., Any] | None = None

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(self.function(*operands), dtype=float)

    def __call__(self, *operands: Any) -> Any:
        for operand in operands:
            if hasattr(operand, "graph"):
                return operand.graph.apply(self, *operands)
        return self.evaluate(*map(np.asarray, operands))

    def __repr__(self) -> str:
        return self.name


OPERATIONS: dict[Any, Operation] = {}


def define(function: Any, *partials: Partial, **options: Any) -> Operation:
    """Add a ufunc to the table, with one partial per operand or none if it is a step function."""
    every = partials or (None,) * function.nin
    operation = OPERATIONS[function] = Operation(function.__name__, function, every, **options)
    return operation


def _scale(a: Array, b: Array) -> Array:
    product = np.multiply(a, b)
    return np.where(np.equal(a, 0), 0.0, product) if np.isnan(product).any() else product


# a * b, but zero where a is zero, whatever b is.
scale = Operation("scale", _scale, (lambda y, a, b: b, lambda y, a, b: a), (0,), (1,))
# a * b with b held fixed: one term of a function's linearisation, whose slope is b.
linear_term = Operation("linear term", np.multiply, (lambda y, a, b: b, None), selected=(0,))
where = Operation(
    "where",
    np.where,
    (None, lambda y, c, a, b: c, lambda y, c, a, b: 1 - c),
    selected=(1, 2),
)


def _share_of_greater(a: Any, b: Any) -> Any:
    """One where a > b, zero where a < b, and a half at a tie."""
    return 0.5 * (1.0 * (a > b) + (a >= b))


def _or_zero(numerator: Any, denominator: Any) -> Any:
    return scale(numerator, 1 / denominator)


LN2, LN10 = float(np.log(2)), float(np.log(10))

add = define(np.add, lambda y, a, b: 1.0, lambda y, a, b: 1.0)
subtract = define(np.subtract, lambda y, a, b: 1.0, lambda y, a, b: -1.0)
multiply = define(np.multiply, lambda y, a, b: b, lambda y, a, b: a)
divide = define(np.divide, lambda y, a, b: 1 / b, lambda y, a, b: -(y * (1 / b)))
negative = define(np.negative, lambda y, a: -1.0)
positive = define(np.positive, lambda y, a: 1.0, expansion=lambda a: a)
square = define(np.square, lambda y, a: 2 * a)
define(np.reciprocal, lambda y, a: -(y * y), expansion=lambda a: 1 / a)
sqrt = define(np.sqrt, lambda y, a: 0.5 / y, singular=(0,))
# A norm: the root of a sum of squares, whose slope at zero is zero.
root = Operation("root", np.sqrt, (lambda y, a: scale(y != 0, 0.5 / y),))
define(np.cbrt, lambda y, a: (1 / 3) / (y * y), singular=(0,))
power = define(
    np.power,
    lambda y, a, b: scale(b, a ** (b - 1)),
    lambda y, a, b: scale(y, np.log(a)),
    singular=(0, 1),
)
exp = define(np.exp, lambda y, a: y, selected=(0,))
define(np.exp2, lambda y, a: LN2 * y)
define(np.expm1, lambda y, a: np.exp(a))
define(np.log, lambda y, a: 1 / a)
define(np.log2, lambda y, a: (1 / LN2) / a)
define(np.log10, lambda y, a: (1 / LN10) / a)
define(np.log1p, lambda y, a: 1 / (1 + a))
define(np.logaddexp, lambda y, a, b: np.exp(a - y), lambda y, a, b: np.exp(b - y), selected=(0, 1))
define(np.logaddexp2, lambda y, a, b: np.exp2(a - y), lambda y, a, b: np.exp2(b - y))
define(np.sin, lambda y, a: np.cos(a))
define(np.cos, lambda y, a: -np.sin(a))
define(np.tan, lambda y, a: 1 + y * y)
define(np.arcsin, lambda y, a: 1 / np.sqrt((1 - a) * (1 + a)), singular=(0,))
define(np.arccos, lambda y, a: -1 / np.sqrt((1 - a) * (1 + a)), singular=(0,))
define(np.arctan, lambda y, a: 1 / (1 + a * a))
define(
    np.arctan2,
    lambda y, a, b: _or_zero(_or_zero(b, np.hypot(a, b)), np.hypot(a, b)),
    lambda y, a, b: -_or_zero(_or_zero(a, np.hypot(a, b)), np.hypot(a, b)),
)
define(np.hypot, lambda y, a, b: _or_zero(a, y), lambda y, a, b: _or_zero(b, y))
define(np.sinh, lambda y, a: np.cosh(a))
define(np.cosh, lambda y, a: np.sinh(a))
# 1 - y**2 would lose every digit where tanh saturates.
define(np.tanh, lambda y, a: np.square(1 / np.cosh(a)))
define(np.arcsinh, lambda y, a: 1 / np.hypot(a, 1.0))
define(np.arccosh, lambda y, a: 1 / (np.sqrt(a - 1) * np.sqrt(a + 1)), singular=(0,))
define(np.arctanh, lambda y, a: 1 / ((1 - a) * (1 + a)))
for _to_radians in (np.deg2rad, np.radians):
    define(_to_radians, lambda y, a: np.pi / 180, expansion=lambda a: a * (np.pi / 180))
for _to_degrees in (np.rad2deg, np.degrees):
    define(_to_degrees, lambda y, a: 180 / np.pi, expansion=lambda a: a * (180 / np.pi))

absolute = OPERATIONS[np.fabs] = define(np.absolute, lambda y, a: np.sign(a))
maximum = define(
    np.maximum,
    lambda y, a, b: _share_of_greater(a, b),
    lambda y, a, b: _share_of_greater(b, a),
    selected=(0, 1),
)
minimum = define(
    np.minimum,
    lambda y, a, b: _share_of_greater(b, a),
    lambda y, a, b: _share_of_greater(a, b),
    selected=(0, 1),
)
# Python's `max` and `min` keep their first operand unless the second beats it, as no NaN does.
first_or_greater = Operation(
    "max",
    lambda a, b: np.where(b > a, b, a),
    (lambda y, a, b: 1 - _share_of_greater(b, a), lambda y, a, b: _share_of_greater(b, a)),
    selected=(0, 1),
)
first_or_less = Operation(
    "min",
    lambda a, b: np.where(b < a, b, a),
    (lambda y, a, b: 1 - _share_of_greater(a, b), lambda y, a, b: _share_of_greater(a, b)),
    selected=(0, 1),
)
define(np.copysign, lambda y, a, b: np.sign(a) * np.copysign(1.0, b), None)
define(np.heaviside, None, lambda y, a, b: 1.0 * np.equal(a, 0), selected=(1,))
define(np.remainder, lambda y, a, b: 1.0, lambda y, a, b: -np.floor_divide(a, b))
define(np.fmod, lambda y, a, b: 1.0, lambda y, a, b: -np.rint((a - y) / b))
define(np.nextafter, lambda y, a, b: 1.0, None)

for _step in (
    *(np.sign, np.signbit, np.floor, np.ceil, np.trunc, np.rint, np.floor_divide, np.spacing),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.isnan, np.isinf, np.isfinite),
):
    define(_step)

MAX_INTEGER_POWER = 8


@cache
def _integer_power(k: int) -> Operation:
    def by_squaring(a: Any) -> Any:
        if k < 0:
            return 1 / _integer_power(-k)(a)
        half = np.square(_integer_power(k // 2)(a)) if k > 1 else None
        return a if half is None else half * a if k % 2 else half

    def slope(y: Any, a: Any) -> Any:
        return k * _integer_power(k - 1)(a) if k != 1 else 1.0

    return Operation(f"power {k}", lambda a: np.power(a, float(k)), (slope,), (), (), by_squaring)


# Exponents that are part of the structure, as their powers are far cheaper than the general one.
FIXED_POWERS: dict[float, Operation] = {
    **{k: _integer_power(k) for k in range(-MAX_INTEGER_POWER, MAX_INTEGER_POWER + 1) if k},
    0.5: sqrt,
    -0.5: Operation(
        "power -0.5",
        lambda a: np.power(a, -0.5),
        (lambda y, a: -0.5 * y * y * y,),
        expansion=lambda a: 1 / np.sqrt(a),
    ),
}
