"""Python's builtins and its `math` module."""

import builtins
import math
import operator
import sys
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from lifter_runtime import costs
from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.operations import OPERATIONS, Operation
from lifter_runtime.rules.operands import convert, unboxed
from lifter_runtime.tracing.values import scalar
from lifter_runtime.tracing.values.array import TracedArray, asarray, decided
from lifter_runtime.tracing.values.dispatch import (
    NUMBERS,
    REPLACEMENTS,
    RULES,
    SCALAR_FORMS,
    adopt,
    any_depends,
    call,
    real,
    rule,
)
from lifter_runtime.tracing.values.scalar import is_scalar, value_of
from lifter_runtime.tracing.values.selection import is_lazy

SCALAR_FORMS |= {
    ufunc: scalar.unary(operation, ufunc)
    for ufunc, operation in OPERATIONS.items()
    if ufunc.nin == 1 and operation.partials != (None,)
}

_NUMPY_NAMES = {
    **{name: "arc" + name[1:] for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **{"atan2": "arctan2", "pow": "power"},
}
_SAME_AS_NUMPY = [
    "exp",
    "exp2",
    "expm1",
    "log2",
    "log10",
    "log1p",
    "sqrt",
    "cbrt",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "fabs",
    "fmod",
    "copysign",
    "degrees",
    "radians",
    "isnan",
    "isinf",
    "isfinite",
    "floor",
    "ceil",
    "trunc",
]


def _number(value: Any) -> Any:
    """A scalar, the one element of an array, or what a user's object converts to."""
    if getattr(type(value), "__numbers__", None):
        return value.__float__()
    if not isinstance(value, TracedArray):
        return value
    float(value.__values__)  # callers catch its TypeError to tell an array from a number
    return value.item()


def _on_scalars(operation: Operation, function: Callable[..., Any]) -> Callable[..., Any]:
    def traced(*args: Any) -> Any:
        args = tuple(map(_number, args))
        return scalar.record(operation, function(*map(value_of, args)), *args)

    return traced


for _name in (*_SAME_AS_NUMPY, *_NUMPY_NAMES):
    _function, _ufunc = getattr(math, _name), getattr(np, _NUMPY_NAMES.get(_name, _name))
    RULES[_function] = _on_scalars(OPERATIONS[_ufunc], _function)
    if _ufunc in SCALAR_FORMS:
        SCALAR_FORMS[_function] = scalar.unary(OPERATIONS[_ufunc], _function)
SCALAR_FORMS[math.log] = scalar.unary(OPERATIONS[np.log], math.log)


@rule(math.log)
def _log(a: Any, base: Any = None) -> Any:
    if base is not None:
        return call(math.log, a) / call(math.log, base)
    return SCALAR_FORMS[math.log](_number(a))


@rule(math.hypot)
def _hypot(*coordinates: Any) -> Any:
    return reduce(lambda a, b: call(np.hypot, a, b), map(_number, coordinates), 0.0)


@rule(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    gap = abs(a - b)
    return (a == b) | (gap < math.inf) & (gap <= _max(rel_tol * _max(abs(a), abs(b)), abs_tol))


@rule(math.nextafter)
def _nextafter(x: Any, y: Any, /, *, steps: int | None = None) -> Any:
    step = _on_scalars(OPERATIONS[np.nextafter], math.nextafter)
    return reduce(step, [y] * (1 if steps is None else steps), 1.0 * _number(x))


def _through_numpy(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda *args: call(float, call(ufunc, *map(_number, args)))


def _special(name: str) -> Callable[[Any], Any]:
    def traced(a: Any) -> Any:
        from scipy import special

        return call(float, call(getattr(special, name), _number(a)))

    return traced


RULES.update(
    {
        math.dist: lambda p, q: _hypot(*[a - b for a, b in zip(p, q, strict=True)]),
        math.remainder: lambda a, b: a - b * call(np.rint, a / b),
        math.ldexp: lambda a, exponent: a * 2.0**exponent,
        math.modf: lambda a: call(np.modf, a),
        math.frexp: lambda a: call(np.frexp, a),
        math.fma: lambda a, b, c: call(float, _number(a) * _number(b) + _number(c)),
        math.ulp: lambda a: _through_numpy(np.spacing)(abs(a)),
        math.erf: _special("erf"),
        math.erfc: _special("erfc"),
        math.gamma: _special("gamma"),
        math.lgamma: _special("gammaln"),
    }
)
if sys.version_info >= (3, 15):
    RULES[math.fmax], RULES[math.fmin] = _through_numpy(np.fmax), _through_numpy(np.fmin)
    RULES[math.signbit] = _on_scalars(OPERATIONS[np.signbit], math.signbit)
    RULES[math.isnormal] = lambda a: (abs(a) >= sys.float_info.min) & (abs(a) < math.inf)
    RULES[math.issubnormal] = lambda a: (abs(a) < sys.float_info.min) & (a != 0)


@rule(float, float.from_number)
def to_float(value: Any) -> Any:
    value = _number(value)
    return scalar.make(float(value.__value__), value.__address__, value.__tape__)


SCALAR_FORMS[float] = to_float


@rule(np.float64, np.longdouble)
def _to_numpy_float(value: Any) -> Any:
    return asarray(value)[()] * np.float64(1)


def _rounded_to(kind: type, value: Any) -> Any:
    return unboxed(convert(asarray(value), kind))


RULES.update({kind: partial(_rounded_to, kind) for kind in (np.float32, np.float16)})


@rule(complex, complex.from_number, np.complex128)
def _to_complex(real_part: Any, imaginary: Any = 0.0) -> Any:
    return real_part + 1j * imaginary


def _sum(iterable: Iterable[Any], /, start: Any = 0) -> Any:
    if is_lazy(iterable) or (isinstance(iterable, TracedArray) and len(iterable) > costs.FEW_TERMS):
        return start + call(np.sum, iterable, axis=0)
    return sum(iterable, start)


def _fsum(iterable: Iterable[Any]) -> Any:
    items = iterable if isinstance(iterable, TracedArray) else list(iterable)
    return _sum(items, 0.0) if any_depends([items]) else math.fsum(real(items))


def _sumprod(p: Iterable[Any], q: Iterable[Any], /) -> Any:
    p, q = (side if isinstance(side, TracedArray) else list(side) for side in (p, q))
    if not any_depends([p, q]):
        return adopt(math.sumprod(real(p), real(q)))
    return sum(map(operator.mul, p, q, strict=True))


def _prod(iterable: Iterable[Any], /, *, start: Any = 1) -> Any:
    if isinstance(iterable, TracedArray) and len(iterable) > costs.FEW_TERMS:
        return start * call(np.prod, iterable, axis=0)
    return reduce(operator.mul, iterable, start)


def _extreme(builtin: Any, operation: Operation, reduction: Any) -> Callable[..., Any]:
    """`max` or `min` as a node, where Python's own would branch.

    It gives NaN if the first item is, and skips any other NaN.
    """
    loser = -builtin(-math.inf, math.inf)

    def of_array(array: TracedArray) -> Any:
        if array.dtype.kind != "f":
            return call(reduction, array)
        is_skipped = np.isnan(array) & (np.arange(len(array)) > 0)
        return call(reduction, np.where(is_skipped, loser, array))

    def without_nan(item: Any) -> Any:
        return of_two(loser, item) if isinstance(value_of(item), (float, np.floating)) else item

    def of_two(a: Any, b: Any) -> Any:
        if type(a) in NUMBERS and type(b) in NUMBERS:
            return builtin(a, b)
        value = builtin(value_of(a), value_of(b))
        is_real = np.result_type(value_of(a), value_of(b)).kind == "f" if type(value) is int else 0
        return scalar.record(operation, np.float64(value) if is_real else value, a, b)

    def traced(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("key") is not None or not args:
            return builtin(*args, **kwargs)
        if len(args) == 1 and isinstance(args[0], TracedArray) and args[0].ndim == 1 and not kwargs:
            if is_lazy(args[0]):  # which item is first depends on the mask
                has_nan = decided(np.any(np.isnan(args[0])))
                return of_array(args[0][:]) if has_nan else call(reduction, args[0])
            return of_array(args[0])
        items = list(args[0]) if len(args) == 1 else list(args)
        if not items or not all(map(is_scalar, items)):
            return builtin(items, **kwargs)
        items[2::2] = map(without_nan, items[2::2])  # each will be the first of a pair
        while len(items) > 1:  # a balanced tree, as a chain would be a recurrence
            items = [
                *map(of_two, items[::2], items[1::2], strict=False),
                *items[len(items) // 2 * 2 :],
            ]
        return items[0]

    return traced


def _truth(builtin: Any, reduction: Any) -> Callable[[Any], bool]:
    """`any` or `all` with one guard for a whole array."""

    def traced(iterable: Any) -> bool:
        whole = isinstance(iterable, TracedArray) and iterable.ndim == 1
        return bool(decided(call(reduction, iterable))) if whole else builtin(iterable)

    return traced


_max = _extreme(max, ops.first_or_greater, np.max)

# Functions that take iterators, which can't be searched for x without being used up.
REPLACEMENTS |= {
    builtins.sum: _sum,
    builtins.max: _max,
    builtins.min: _extreme(min, ops.first_or_less, np.min),
    builtins.any: _truth(any, np.any),
    builtins.all: _truth(all, np.all),
    math.fsum: _fsum,
    math.prod: _prod,
    math.sumprod: _sumprod,
}
