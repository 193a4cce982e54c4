"""Calls of ufuncs: their keywords, and the way from each to its operation."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.operations import FIXED_POWERS, OPERATIONS, Operation
from lifter_runtime.rules.operands import convert
from lifter_runtime.tracing.values.array import TracedArray, asarray, decided
from lifter_runtime.tracing.values.dispatch import (
    NUMBERS,
    QUICK_FORMS,
    RULES,
    any_depends,
    call,
    real,
    refuse,
    rule,
    store,
)
from lifter_runtime.tracing.values.primitives import apply
from lifter_runtime.tracing.values.scalar import SCALARS, Scalar, is_scalar
from lifter_runtime.tracing.values.selection import Selection, on_selections
from lifter_runtime.tracing.values.wording import describe

# Ufuncs with a complex operand, written on real and imaginary parts.
COMPLEX_RULES: dict[Any, Callable[..., Any]] = {}
# To NumPy a sparse matrix is one object, whose own method or operator it calls.
_ON_OBJECTS: dict[Any, Callable[..., Any]] = {
    np.negative: operator.neg,
    np.absolute: abs,
    **{f: operator.methodcaller(f.__name__) for f in (np.conjugate, np.sqrt, np.sin, np.tanh)},
}


def is_complex(value: Any) -> bool:
    return not is_scalar(value) and asarray(value).dtype.kind == "c"


def register(ufunc: Any, traced: Callable[..., Any] | None = None) -> None:
    """Make a ufunc traceable: by `traced`, which gets its real inputs, or by its operation."""
    real_rule = traced or partial(apply, OPERATIONS[ufunc], compute=ufunc)

    def on_inputs(*inputs: Any) -> Any:
        if not any_depends(inputs):
            return call(ufunc, *inputs)
        if Selection in map(type, inputs) and ufunc.signature is None:
            selected = on_selections(ufunc, inputs)
            if selected is not None:
                return selected
        if ufunc in _ON_OBJECTS and issparse(real(inputs[0])):
            return _ON_OBJECTS[ufunc](*inputs)
        inputs = tuple([i if is_scalar(i) else asarray(i) for i in inputs])
        if not any(map(is_complex, inputs)):
            return real_rule(*inputs)
        if ufunc not in COMPLEX_RULES:
            refuse(
                f"{describe(ufunc)} has no derivative rule for complex values",
                "Write it on the real and imaginary parts",
            )
        return COMPLEX_RULES[ufunc](*inputs)

    def with_keywords(
        *args: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: Any = None,
        order: Any = None,
        subok: Any = None,
        signature: Any = None,
    ) -> Any:
        inputs, out = args[: ufunc.nin], args[ufunc.nin :] or out
        if dtype is not None:
            signature = (*[None] * ufunc.nin, *[np.dtype(real(dtype))] * ufunc.nout)
        if signature is not None:
            inputs = _cast_for_loop(ufunc, inputs, real(signature), casting or "same_kind")
        if where is True:
            result = on_inputs(*inputs)
        else:
            with np.errstate(all="ignore"):
                result = on_inputs(*inputs)
            if out is not None:
                result = choose(where, result, out[0] if isinstance(out, tuple) else out)
        if dtype is not None and ufunc.nout == 1:
            result = convert(result, dtype)
        return result if out is None else store(out, result)

    RULES[ufunc] = with_keywords


def _cast_for_loop(ufunc: Any, inputs: Any, signature: Any, casting: Any) -> tuple[Any, ...]:
    """`dtype` and `signature` choose the loop that NumPy runs, and so the types of its inputs."""
    given = [
        type(real(i)) if type(real(i)) in (int, float, complex) else asarray(i).dtype
        for i in inputs
    ]
    types = ufunc.resolve_dtypes(
        (*given, *[None] * ufunc.nout), signature=signature, casting=casting
    )
    return tuple(map(convert, inputs, types[: ufunc.nin], strict=True))


def composite(*ufuncs: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register the decorated function as the traced form of ufuncs on real inputs."""

    def decorate(traced: Callable[..., Any]) -> Callable[..., Any]:
        for ufunc in ufuncs:
            register(ufunc, traced)
        return traced

    return decorate


def _quickly(operation: Operation, a: Any, b: Any) -> Any:
    """The common case of an operator: real arrays and scalars."""
    for operand in (a, b):
        if type(operand) not in SCALARS and (
            type(operand) is not TracedArray or operand.__values__.dtype.kind == "c"
        ):
            return None
    return apply(operation, a, b)


for _ufunc in OPERATIONS:
    register(_ufunc)
for _ufunc in (np.add, np.subtract, np.multiply, np.divide):
    QUICK_FORMS[_ufunc] = partial(_quickly, OPERATIONS[_ufunc])


@composite(np.power)
def _power(base: Any, exponent: Any) -> Any:
    is_fixed = type(exponent) in NUMBERS and exponent in FIXED_POWERS
    if is_fixed and np.result_type(real(base), exponent).kind == "f":
        return apply(FIXED_POWERS[exponent], base, compute=lambda a: operator.pow(a, exponent))
    return apply(ops.power, base, exponent)


register(np.float_power, lambda base, exponent: _power(1.0 * base, exponent))
register(np.conjugate, lambda a: +a)
register(np.divmod, lambda a, b: (a // b, a % b))
register(np.modf, lambda a: (choose(np.isinf(a), 0.0, a - np.trunc(a)), np.trunc(a)))
register(np.ldexp, lambda a, exponent: a * 2.0**exponent)
register(np.fmax, lambda a, b: _ignoring_nan(np.maximum, a, b))
register(np.fmin, lambda a, b: _ignoring_nan(np.minimum, a, b))


@composite(np.frexp)
def _frexp(a: Any) -> Any:
    exponent = np.where(a == 0, 0, np.floor(np.log2(abs(a) + (a == 0))) + 1)[()]
    return a * 2.0**-exponent, call(np.ndarray.astype, asarray(exponent), np.intc)[()]


def _ignoring_nan(extreme: np.ufunc, a: Any, b: Any) -> Any:
    return choose(call(np.isnan, a), b, choose(call(np.isnan, b), a, extreme(a, b)))


def _bitwise(ufunc: np.ufunc, logical: Operation, *inputs: Any) -> Any:
    if np.result_type(*real(inputs)).kind == "b":
        return apply(logical, *inputs, compute=ufunc)
    return call(ufunc, *map(decided, inputs))


for _ufunc, _logical in {
    np.bitwise_and: np.logical_and,
    np.bitwise_or: np.logical_or,
    np.bitwise_xor: np.logical_xor,
    np.invert: np.logical_not,
}.items():
    register(_ufunc, partial(_bitwise, _ufunc, OPERATIONS[_logical]))


def choose(condition: Any, a: Any, b: Any) -> Any:
    """`np.where` with three operands. The pattern is the union of both sides."""
    if Selection in map(type, (condition, a, b)):
        selected = on_selections(choose, (condition, a, b))
        if selected is not None:
            return selected
    if is_complex(a) or is_complex(b):
        parts = [choose(condition, call(part, a), call(part, b)) for part in (np.real, np.imag)]
        return parts[0] + 1j * parts[1]
    if not isinstance(condition, (Scalar, TracedArray)):
        condition = asarray(condition)
    if np.result_type(real(condition)).kind != "b":
        condition = condition != 0
    return apply(ops.where, condition, a, b)


@rule(np.where)
def _where(condition: Any, *sides: Any) -> Any:
    if not sides:
        return call(np.nonzero, decided(asarray(condition) != 0))
    chosen = choose(condition, *sides)
    return asarray(chosen) if is_scalar(chosen) else chosen  # which the caller may assign into
