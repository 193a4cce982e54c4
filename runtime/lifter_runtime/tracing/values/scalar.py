"""Traced scalars. A loop makes one per operation, so these paths are written for speed."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.operations import FIXED_POWERS, OPERATIONS, Operation
from lifter_runtime.graph.sites import running_instruction
from lifter_runtime.graph.tape import CONSTANT, NO_OPERAND, Tape
from lifter_runtime.tracing.values.dispatch import (
    NUMBERS,
    Dispatching,
    call,
    operate,
    refuse,
    refuse_stale,
)

_TRUTHS = (bool, np.bool_)


def _binary(ufunc: np.ufunc, compute: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """A Python operator and its reflection."""
    operation = OPERATIONS[ufunc]

    def forward(self: Scalar, other: Any) -> Any:
        tape, result = self.tape, Scalar()
        code, kind = tape.code, type(other)
        if kind is Scalar and other.tape is tape:
            result.value = compute(self.value, other.value)
            code += (operation, self.address, other.address)
        elif kind in NUMBERS:
            result.value = compute(self.value, other)
            tape.constants.append(other)
            code += (operation, self.address, CONSTANT)
        else:
            return _mixed(ufunc, compute, self, other)
        result.address, result.tape = len(code), tape
        return result

    def reflected(self: Scalar, other: Any) -> Any:
        if type(other) not in NUMBERS:
            return _mixed(ufunc, compute, other, self)
        tape, result = self.tape, Scalar()
        code = tape.code
        result.value = compute(other, self.value)
        tape.constants.append(other)
        code += (operation, CONSTANT, self.address)
        result.address, result.tape = len(code), tape
        return result

    return forward, reflected


def _mixed(ufunc: np.ufunc, compute: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if type(a) in SCALARS and type(b) in SCALARS:
        value = compute(a if type(a) in NUMBERS else a.value, b if type(b) in NUMBERS else b.value)
        return record(OPERATIONS[ufunc], value, a, b)
    return operate(ufunc, a, b)


def _general(ufunc: np.ufunc, compute: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return (
        lambda self, other: _mixed(ufunc, compute, self, other),
        lambda self, other: _mixed(ufunc, compute, other, self),
    )


def _through_numpy(ufunc: np.ufunc) -> tuple[Any, Any]:
    return lambda a, b: call(ufunc, a, b), lambda a, b: call(ufunc, b, a)


def unary(operation: Operation, compute: Callable[[Any], Any]) -> Callable[[Scalar], Scalar]:
    def method(self: Scalar) -> Scalar:
        tape, result = self.tape, Scalar()
        code = tape.code
        result.value = compute(self.value)
        code += (operation, self.address, NO_OPERAND)
        result.address, result.tape = len(code), tape
        return result

    return method


class Scalar(Dispatching):
    """A real number that depends on x. `value` has the type that a plain call would give it."""

    __slots__ = ("address", "tape", "value")
    value: Any
    address: int
    tape: Tape
    shape, ndim, size = (), 0, 1

    __add__, __radd__ = _binary(np.add, operator.add)
    __sub__, __rsub__ = _binary(np.subtract, operator.sub)
    __mul__, __rmul__ = _binary(np.multiply, operator.mul)
    __truediv__, __rtruediv__ = _binary(np.divide, operator.truediv)
    __mod__, __rmod__ = _binary(np.remainder, operator.mod)
    __floordiv__, __rfloordiv__ = _binary(np.floor_divide, operator.floordiv)
    __divmod__, __rdivmod__ = _through_numpy(np.divmod)
    __lt__, __gt__ = _general(np.less, operator.lt)
    __le__, __ge__ = _general(np.less_equal, operator.le)
    __eq__ = _general(np.equal, operator.eq)[0]
    __ne__ = _general(np.not_equal, operator.ne)[0]
    __neg__ = unary(ops.negative, operator.neg)
    __abs__ = unary(ops.absolute, abs)

    def __pow__(self, exponent: Any) -> Any:
        operation = FIXED_POWERS.get(exponent) if type(exponent) in NUMBERS else None
        if operation is None:
            return _mixed(np.power, operator.pow, self, exponent)
        return record(operation, self.value**exponent, self)

    def is_integer(self) -> Any:
        return self == math.floor(self)

    def __rpow__(self, base: Any) -> Any:
        return _mixed(np.power, operator.pow, base, self)

    def __pos__(self) -> Scalar:
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        # NumPy's scalars come here, and not to our reflected operators.
        if ufunc in _REFLECTED and type(args[0]) is np.float64 and not kwargs:
            return _REFLECTED[ufunc](self, args[0])
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    def __depends__(self) -> bool:
        return True

    def __real__(self) -> Any:
        return self.value

    def address_on(self, tape: Tape) -> int:
        return int(self.address) if self.tape is tape else refuse_stale()

    def decided(self) -> Any:
        """The value, on condition that it stays the same."""
        self.tape.guard(self.address, self.value)
        return self.value

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __trunc__(self) -> int:
        return int(record(OPERATIONS[np.trunc], int(self.value), self).decided())

    __int__ = __trunc__

    def __floor__(self) -> Scalar:
        return record(OPERATIONS[np.floor], math.floor(self.value), self)

    def __ceil__(self) -> Scalar:
        return record(OPERATIONS[np.ceil], math.ceil(self.value), self)

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return record(OPERATIONS[np.rint], round(self.value), self)
        return call(np.round, self, digits)

    def __index__(self) -> int:
        operator.index(self.value)
        return int(self.decided())

    def __float__(self) -> float:
        # `"%g" % value` only looks at the number.
        if running_instruction(sys._getframe(1)).argrepr not in ("%", "%="):
            refuse_escape("a plain float")
        return float(self.value)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        refuse_escape("a plain array")

    def __hash__(self) -> int:
        if isinstance(self.value, (float, np.floating)):
            refuse(
                "a value that depends on x was used as a key, which would drop its derivative",
                "Call the function without its cache, or look the value up with np.interp",
            )
        return hash(self.decided())

    def __getitem__(self, key: Any) -> Any:
        return call(np.asarray, self)[key]

    __iter__ = None

    real = T = property(__pos__)
    imag = 0.0

    def copy(self, *ignored: Any) -> Scalar:
        return self

    __copy__ = __deepcopy__ = conj = conjugate = copy

    def __format__(self, specification: str) -> str:
        return format(self.value, specification)

    def __repr__(self) -> str:
        return repr(self.value)

    def __str__(self) -> str:
        return str(self.value)


class Condition(Scalar):
    """A truth value that depends on x. It becomes a guard only when Python branches on it."""

    __slots__ = ()
    __and__, __rand__ = _through_numpy(np.bitwise_and)
    __or__, __ror__ = _through_numpy(np.bitwise_or)
    __xor__, __rxor__ = _through_numpy(np.bitwise_xor)

    def __invert__(self) -> Any:
        return -1 - self if type(self.value) is bool else call(np.logical_not, self)

    def __bool__(self) -> bool:
        return bool(self.decided())


SCALARS = NUMBERS | {Scalar, Condition}


def _as_on_array(name: str) -> property:
    return property(lambda self: getattr(call(np.asarray, self), name))


# These are spelt out because a `__getattr__` would slow the reading of every attribute.
for _name in set(dir(np.float64)).intersection(dir(np.ndarray)).difference(dir(Scalar)):
    if not _name.startswith("_"):
        setattr(Scalar, _name, _as_on_array(_name))

_REFLECTED = {
    np.add: Scalar.__radd__,
    np.subtract: Scalar.__rsub__,
    np.multiply: Scalar.__rmul__,
    np.divide: Scalar.__rtruediv__,
}


def refuse_escape(target: str) -> NoReturn:
    refuse(f"a value that depends on x was turned into {target}, which would drop its derivative")


def is_scalar(value: Any) -> bool:
    return type(value) in SCALARS


def value_of(value: Any) -> Any:
    return value.value if isinstance(value, Scalar) else value


def make(value: Any, address: int, tape: Tape) -> Any:
    result = Condition() if type(value) in _TRUTHS else Scalar()
    result.value, result.address, result.tape = value, address, tape
    return result.decided() if tape.decides_at_once and type(result) is Condition else result


def record(operation: Operation, value: Any, a: Any, b: Any = None) -> Scalar:
    """Record an operation on one or two scalars, of which at least one is traced."""
    tape: Tape = a.tape if isinstance(a, Scalar) else b.tape
    if type(value) is complex:
        refuse("a negative number was raised to a fractional power", "Keep the base positive")
    if operation is ops.add and type(value) is np.bool_:
        operation = OPERATIONS[np.logical_or]
    second = NO_OPERAND
    if isinstance(b, Scalar):
        if b.tape is not tape:
            refuse_stale()
        second = b.address
    elif b is not None:
        tape.constants.append(b)
        second = CONSTANT
    if not isinstance(a, Scalar):
        tape.constants.append(a)
    code = tape.code
    code += (operation, a.address if isinstance(a, Scalar) else CONSTANT, second)
    return make(value, len(code), tape)
