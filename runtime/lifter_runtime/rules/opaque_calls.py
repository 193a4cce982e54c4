"""One call of an opaque function, kept so that it can be made again on other values."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from math import prod
from typing import Any, NoReturn

import numpy as np
from scipy.sparse import csr_array, issparse

from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.sites import Place
from lifter_runtime.rules.wrappers import Function, Identity, Wrapper, outside_trace
from lifter_runtime.tracing.values.array import TracedArray, decided
from lifter_runtime.tracing.values.dispatch import ATOMS, DICTS, depends, real, refuse, scope
from lifter_runtime.tracing.values.scalar import Scalar

_FLOATS = (float, np.float64)


@dataclass(frozen=True)
class Constants:
    """The further arguments, by position or by keyword.

    Floats and arrays of them are operands, so that a new time or coefficient needs no new plan.
    """

    given: dict[int | str, Any] = field(compare=False)
    operands: tuple[int | str, ...]
    key: Any  # equal for calls that differ only in their operands' values

    def with_operands(self, operands: Sequence[Array]) -> Constants:
        given = dict(self.given)
        for place, values in zip(self.operands, operands, strict=True):
            old = given[place]
            is_number = type(old) in _FLOATS
            given[place] = type(old)(values.item()) if is_number else _laid_out(values, old)
        return Constants(given, self.operands, self.key)

    def positional(self) -> list[Any]:
        return [value for place, value in self.given.items() if isinstance(place, int)]

    def keywords(self) -> dict[str, Any]:
        return {place: value for place, value in self.given.items() if isinstance(place, str)}


def _laid_out(values: Array, like: Array) -> Array:
    """Compiled code may count on the order of memory."""
    array = np.empty_like(like)
    array[...] = values.reshape(like.shape)
    return array


def constants_of(
    wrapper: Wrapper, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Array], Constants]:
    """The operands among some further arguments, and how to make the arguments from those."""
    given: dict[int | str, Any] = {}
    operands, keys = {}, []
    pairs: list[tuple[Any, Any]] = [*enumerate(args, 2), *kwargs.items()]
    for place, argument in pairs:
        if depends(argument):
            is_numeric = isinstance(argument, (Scalar, TracedArray))
            if not is_numeric or np.result_type(real(argument)).kind in "fc":
                refuse(
                    f"argument {place} of {wrapper!r} depends on x, which only the first may",
                    "Join all that varies into the first argument, as with np.concatenate",
                )
            argument = decided(argument)
        value = given[place] = _kept(argument)
        is_floats = type(value) is np.ndarray and value.dtype == float and value.size > 0
        if is_floats or type(value) in _FLOATS:
            operands[place] = np.ravel(value)
            keys.append((place, type(value), np.shape(value), np.asarray(value).strides))
        else:
            keys.append((place, *_key(value)))
    return list(operands.values()), Constants(given, tuple(operands), tuple(keys))


def _kept(argument: Any) -> Any:
    """Data are copied, since the caller may change them later. Other objects are the user's own."""
    value = argument if type(argument) in (list, tuple, *DICTS) else real(argument)
    if type(value) in DICTS:
        return type(value)({name: _kept(item) for name, item in value.items()})
    if type(value) in (list, tuple):
        return type(value)(map(_kept, value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return real(type(value))(*map(_kept, value))
    return deepcopy(value) if _is_numbers(value) or issparse(value) else outside_trace(argument)


def _is_numbers(value: Any) -> bool:
    return type(value) is np.ndarray and not value.dtype.hasobject


def _key(value: Any) -> Iterator[Any]:
    yield type(value)
    if type(value) in DICTS:
        yield tuple(_key(list(value.items())))
    elif type(value) in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_fields")):
        yield tuple(tuple(_key(item)) for item in value)
    elif _is_numbers(value):
        yield value.dtype, value.shape, value.strides, value.tobytes()
    elif issparse(value):
        entries = value.tocoo()
        yield tuple(_key((value.shape, entries.data, *entries.coords)))
    else:
        yield repr(value) if type(value) in ATOMS else Identity(value)


@dataclass(frozen=True)
class OpaqueCall:
    """Its methods take the first argument and the other operands as flat arrays."""

    identity: Identity
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    constants: Constants
    place: Place | None

    def __str__(self) -> str:
        return repr(self.identity.function)

    @property
    def jacobian(self) -> Any:
        return self.identity.function.derivatives[0]

    def refuse(self, cause: str, remedy: str) -> NoReturn:
        """A System may make this call long after the trace, so the error says where that was."""
        raise TraceError(f"{cause}. {remedy}.", *self.place or ())

    def argument(self, point: Array) -> Any:
        return point.astype(self.dtype).reshape(self.shape)[()]

    def _run(self, function: Function, point: Array, operands: Sequence[Array]) -> Any:
        constants = self.constants.with_operands(operands)
        token = scope.set(None)
        try:
            return function(self.argument(point), *constants.positional(), **constants.keywords())
        finally:
            scope.reset(token)

    def values(self, point: Array, *operands: Array) -> Array:
        result = self._run(self.identity.function.function, point, operands)
        values = self._numbers(result, str(self))
        return values if values.dtype in (np.float32, np.float16) else values.astype(float)

    def matrix(self, shape: tuple[int, ...], point: Array, *operands: Array) -> Any:
        """The supplied Jacobian, dense or CSR, of results that have this shape."""
        result, what = self._run(self.jacobian, point, operands), f"the Jacobian of {self}"
        if issparse(result):
            self._numbers(np.zeros(0, result.dtype), what)
        else:
            result = self._numbers(result, what)
        size = prod(shape), prod(self.shape)
        is_vector = 1 in size and result.shape in ((prod(size),), () if size == (1, 1) else size)
        if not (is_vector or result.shape in (size, shape + self.shape)):
            self.refuse(
                f"{what} has the shape {result.shape}, but the function takes {size[1]:,} values "
                f"and gives {size[0]:,}",
                f"Return a matrix of the shape {size}",
            )
        result = result.reshape(size)
        return csr_array(result, dtype=float, copy=True) if issparse(result) else result

    def _numbers(self, result: Any, what: str) -> Array:
        if depends(result):
            self.refuse(f"{what} reads a value that depends on x", "Put it in the first argument")
        try:
            values = np.array(real(result), order="C")
        except ValueError:  # several arrays of different shapes
            values = np.array(None)
        if values.dtype.kind == "c":
            self.refuse(f"{what} gave complex values", "Stack the real and imaginary parts")
        if values.dtype.kind not in "biuf" or np.ma.is_masked(result):
            self.refuse(f"{what} gave a {type(result).__name__}", "Return one array of numbers")
        return values
