"""Traced scalars. A loop makes one per operation, so these paths are written for speed."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.integers import SHORT, on_integers
from lifter_runtime.graph.operations import FIXED_POWERS, OPERATIONS, Operation
from lifter_runtime.graph.sites import running_instruction
from lifter_runtime.graph.tape import CONSTANT, NO_OPERAND, Tape
from lifter_runtime.tracing.values.dispatch import (
    ARITHMETIC_ERRORS,
    NUMBERS,
    Dispatching,
    call,
    is_called_by_name,
    note_error,
    operate,
    refuse,
    refuse_stale,
)
from lifter_runtime.tracing.values.wording import ESCAPE_REMEDY

_WHOLE = (int, np.integer, np.bool_)  # these have no slope to lose, so a guard is enough
_TRUTHS = (bool, np.bool_)


def _noting_errors(compute: Callable[..., Any]) -> Callable[..., Any]:
    def noting(*operands: Any) -> Any:
        try:
            return compute(*operands)
        except ARITHMETIC_ERRORS:
            note_error()
            raise

    return noting


# The commoner operations spell this out, as one more call would slow every loop.
_power, _to_int = _noting_errors(operator.pow), _noting_errors(int)


def _binary(ufunc: np.ufunc, compute: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """A Python operator and its reflection."""
    operation = OPERATIONS[ufunc]

    def forward(self: Scalar, other: Any) -> Any:
        tape, result = self.__tape__, Scalar()
        code, kind = tape.code, type(other)
        try:
            if kind is Scalar and other.__tape__ is tape:
                result.__value__ = compute(self.__value__, other.__value__)
                code += (operation, self.__address__, other.__address__)
            elif kind in NUMBERS:
                result.__value__ = compute(self.__value__, other)
                tape.constants.append(other)
                code += (operation, self.__address__, CONSTANT)
            else:
                return _mixed(ufunc, compute, self, other)
        except ARITHMETIC_ERRORS:
            note_error()
            raise
        result.__address__, result.__tape__ = len(code), tape
        return result

    def reflected(self: Scalar, other: Any) -> Any:
        if type(other) not in NUMBERS:
            return _mixed(ufunc, compute, other, self)
        tape, result = self.__tape__, Scalar()
        code = tape.code
        try:
            result.__value__ = compute(other, self.__value__)
        except ARITHMETIC_ERRORS:
            note_error()
            raise
        tape.constants.append(other)
        code += (operation, CONSTANT, self.__address__)
        result.__address__, result.__tape__ = len(code), tape
        return result

    return forward, reflected


def _mixed(ufunc: np.ufunc, compute: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if type(a) in SCALARS and type(b) in SCALARS:
        value = compute(
            a if type(a) in NUMBERS else a.__value__, b if type(b) in NUMBERS else b.__value__
        )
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
        tape, result = self.__tape__, Scalar()
        code = tape.code
        try:
            result.__value__ = compute(self.__value__)
        except ARITHMETIC_ERRORS:
            note_error()
            raise
        code += (operation, self.__address__, NO_OPERAND)
        result.__address__, result.__tape__ = len(code), tape
        return result

    return method


class Scalar(Dispatching):
    """A real number that depends on x. `value` has the type that a plain call would give it."""

    __slots__ = ("__address__", "__tape__", "__value__")
    __value__: Any
    __address__: int
    __tape__: Tape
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
            return _mixed(np.power, _power, self, exponent)
        return record(operation, _power(self.__value__, exponent), self)

    def is_integer(self) -> Any:
        return self == math.floor(self)

    def __rpow__(self, base: Any) -> Any:
        return _mixed(np.power, _power, base, self)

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
        return self.__value__

    def __address_on__(self, tape: Tape) -> int:
        return int(self.__address__) if self.__tape__ is tape else refuse_stale()

    def __decided__(self) -> Any:
        """The value, on condition that it stays the same."""
        self.__tape__.guard(self.__address__, self.__value__)
        return self.__value__

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __trunc__(self) -> int:
        return int(record(OPERATIONS[np.trunc], _to_int(self.__value__), self).__decided__())

    __int__ = __trunc__

    def __floor__(self) -> Scalar:
        return record(OPERATIONS[np.floor], math.floor(self.__value__), self)

    def __ceil__(self) -> Scalar:
        return record(OPERATIONS[np.ceil], math.ceil(self.__value__), self)

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return record(OPERATIONS[np.rint], round(self.__value__), self)
        return call(np.round, self, digits)

    def __index__(self) -> int:
        operator.index(self.__value__)
        return int(self.__decided__())

    def __float__(self) -> Any:
        if is_called_by_name("__float__", sys._getframe(1)):
            return call(float, self)
        if isinstance(self.__value__, _WHOLE):
            return float(self.__decided__())
        # `"%g" % value` only looks at the number.
        if running_instruction(sys._getframe(1)).argrepr not in ("%", "%="):
            refuse_escape("a plain float")
        self.__tape__.as_text("")  # which any message will be found to contain
        return float(self.__value__)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if isinstance(self.__value__, _WHOLE):
            return np.array(self.__decided__(), dtype)
        refuse_escape("a plain array")

    def __hash__(self) -> int:
        if isinstance(self.__value__, (float, np.floating)):
            refuse(
                "a value that depends on x was used as a key, which would drop its derivative",
                "Call the function without its cache, or look the value up with np.interp",
            )
        return hash(self.__decided__())

    def __getitem__(self, key: Any) -> Any:
        return call(np.asarray, self)[key]

    __iter__ = None

    real = T = property(__pos__)
    imag = 0.0

    def copy(self, *ignored: Any) -> Scalar:
        return self

    __copy__ = __deepcopy__ = conj = conjugate = copy

    def __format__(self, specification: str) -> str:
        return self.__tape__.as_text(format(self.__value__, specification))

    def __repr__(self) -> str:
        return self.__tape__.as_text(repr(self.__value__))

    def __str__(self) -> str:
        return self.__tape__.as_text(str(self.__value__))


class Condition(Scalar):
    """A truth value that depends on x. It becomes a guard only when Python branches on it."""

    __slots__ = ()
    __add__, __radd__ = _general(np.add, operator.add)
    __sub__, __rsub__ = _general(np.subtract, operator.sub)
    __mul__, __rmul__ = _general(np.multiply, operator.mul)
    __and__, __rand__ = _through_numpy(np.bitwise_and)
    __or__, __ror__ = _through_numpy(np.bitwise_or)
    __xor__, __rxor__ = _through_numpy(np.bitwise_xor)

    def __invert__(self) -> Any:
        return -1 - self if type(self.__value__) is bool else call(np.logical_not, self)

    def __bool__(self) -> bool:
        return bool(self.__decided__())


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
    refuse(
        f"a value that depends on x was turned into {target}, which would drop its derivative",
        ESCAPE_REMEDY,
    )


def is_scalar(value: Any) -> bool:
    return type(value) in SCALARS


def value_of(value: Any) -> Any:
    return value.__value__ if isinstance(value, Scalar) else value


def make(value: Any, address: int, tape: Tape) -> Any:
    result = Condition() if type(value) in _TRUTHS else Scalar()
    result.__value__, result.__address__, result.__tape__ = value, address, tape
    # The quick operators don't look at types, so they get no integer that may wrap round.
    is_decided = type(value) in SHORT or (tape.decides_at_once and type(result) is Condition)
    return result.__decided__() if is_decided else result


def record(operation: Operation, value: Any, a: Any, b: Any = None) -> Scalar:
    """Record an operation on one or two scalars, of which at least one is traced."""
    tape: Tape = a.__tape__ if isinstance(a, Scalar) else b.__tape__
    if type(value) is complex:
        refuse("a negative number was raised to a fractional power", "Keep the base positive")
    if operation is ops.add and type(value) is np.bool_:
        operation = OPERATIONS[np.logical_or]
    elif isinstance(value, np.integer):
        operation = on_integers(operation, value.dtype)
    second = NO_OPERAND
    if isinstance(b, Scalar):
        if b.__tape__ is not tape:
            refuse_stale()
        second = b.__address__
    elif b is not None:
        tape.constants.append(b)
        second = CONSTANT
    if not isinstance(a, Scalar):
        tape.constants.append(a)
    code = tape.code
    code += (operation, a.__address__ if isinstance(a, Scalar) else CONSTANT, second)
    return make(value, len(code), tape)
