"""`elementwise`: a function that can't be traced, with its partial derivatives."""

import operator
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.operations import Operation
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.planning.recording import record
from lifter_runtime.rules.numpy.vectorized import shifted
from lifter_runtime.rules.wrappers import Function, Identity, Wrapper, name_of
from lifter_runtime.tracing.trace import Call
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import (
    adopt,
    any_depends,
    copied,
    depends,
    real,
    refuse,
)
from lifter_runtime.tracing.values.primitives import apply
from lifter_runtime.tracing.values.scalar import is_scalar, value_of
from lifter_runtime.tracing.values.selection import is_lazy, on_selections
from lifter_runtime.tracing.values.subclass import bare


def elementwise(function: Function, *partials: Function | None) -> Elementwise:
    """Make a function that acts on each element alone callable from differentiated code.

    `partials[i]` takes the same arguments and returns the derivative in argument i. Where it is
    None or left out, that argument must not depend on x. Hessians differentiate the partials, which
    must then be traceable, or be wrapped in `elementwise` themselves.
    """
    for given in (function, *[p for p in partials if p is not None]):
        if not callable(given):
            raise TypeError(f"elementwise takes functions, not {type(given).__name__}")
    return Elementwise(function, *partials)


class Elementwise(Wrapper):
    maker = "elementwise"

    def partial(self, place: int) -> Function | None:
        return self.derivatives[place] if place < len(self.derivatives) else None

    def traced(self, /, *args: Any, **kwargs: Any) -> Any:
        masked = [a for a in args if np.ma.isMaskedArray(real(a))]
        if not (masked and np.ma.isMaskedArray(self.function(*real(args), **real(kwargs)))):
            return _record(self, *args, **kwargs)
        # The function passes masks on, as a ufunc does.
        ma, result = copied(np.ma), _record(self, *map(bare, args), **kwargs)
        mask = reduce(operator.or_, map(ma.getmaskarray, masked), np.zeros(np.shape(result), bool))
        return ma.masked_array(result, adopt(mask))


@dataclass(frozen=True)
class _Signature:
    """How the operands of an operation become the arguments of the function."""

    operands: tuple[tuple[int, Any], ...]  # the place of each, and its type
    settings: tuple[tuple[int, Any], ...]  # the other positional arguments, such as names
    keywords: tuple[tuple[str, Any], ...]
    masked: bool  # whether a first operand says where to evaluate the function at all

    def call(self, function: Function, values: list[Any]) -> Any:
        given = dict(self.settings)
        given.update(zip([place for place, _ in self.operands], values, strict=True))
        return function(*[given[place] for place in range(len(given))], **dict(self.keywords))

    def evaluate(self, function: Function, *operands: Any) -> Any:
        arrays = np.broadcast_arrays(*operands)
        result = np.zeros(arrays[0].shape)
        chosen = arrays[0] != 0 if self.masked else ...
        pairs = zip(arrays[self.masked :], self.operands, strict=True)
        columns = [array[chosen].astype(kind).ravel() for array, (_, kind) in pairs]
        if columns[0].size:
            result[chosen] = self._on_columns(function, columns).reshape(result[chosen].shape)
        return result[()]

    def _on_columns(self, function: Function, columns: list[Array]) -> Array:
        def at(i: int) -> float:
            value = self.call(function, [column[i] for column in columns])
            _require_unmasked(function, value)
            if np.size(value) != 1 or np.iscomplexobj(value):
                raise TraceError(
                    f"{name_of(function)} must give one real number for each element. If it reads "
                    "an array of coefficients, pass that as a further argument."
                )
            return np.asarray(value, float).item()

        size, first = columns[0].size, at(0)
        if size > 1:
            try:
                given = self.call(function, [c.copy() for c in columns])
                _require_unmasked(function, given)
                result = np.asarray(given, float)
                if result.shape == (size,) or (result.ndim == 0 and first == result == at(-1)):
                    return np.broadcast_to(result, size)
            except TypeError, ValueError:
                pass  # it takes one number at a time
        return np.array([first, *map(at, range(1, size))])


def _require_unmasked(function: Function, values: Any) -> None:
    if np.any(getattr(values, "mask", False) if isinstance(values, np.ndarray) else False):
        raise TraceError(
            f"{name_of(function)} masks some of its results, which elementwise can't follow. "
            "Return NaN there, and apply np.ma.masked_invalid outside it."
        )


def _traced_slope(function: Function, place: int) -> Function:
    """The derivative of a partial that came without its own."""

    def slope(*args: Any, **kwargs: Any) -> Any:
        # Every element reads only its own operands, so one shift of them all finds every slope.
        call = Call(shifted, (function, place, args, kwargs), {}, 0)
        try:
            branch, recorded = record(call, np.zeros(()), Mode(named=False))
            return branch.jacobian(recorded.point).toarray().reshape(np.shape(args[place]))
        except TraceError as error:
            raise TraceError(
                f"a second derivative needs that of the partial {name_of(function)}, so wrap that "
                f"in lifter.elementwise too. Tracing it failed: {error.message}",
                error.filename,
                error.line,
            ) from None

    return slope


@lru_cache(maxsize=1024)
def _operation(identity: Identity, signature: _Signature, is_partial: bool = False) -> Operation:
    function = identity.function

    def by(place: int) -> Function | None:
        slope = function.partial(place) if type(function) is Elementwise else None
        if slope is None and not is_partial:
            return None
        derivative = Identity(slope or _traced_slope(function, place))
        return lambda y, *operands: _operation(derivative, signature, True)(*operands)

    partials = (*[None] * signature.masked, *[by(place) for place, _ in signature.operands])
    singular = tuple(i for i, rule in enumerate(partials) if rule)
    return Operation(name_of(function), partial(signature.evaluate, function), partials, singular)


def _type_of(value: Any) -> Any:
    """The type in which the function gets an operand, or None if it is not a number."""
    if is_scalar(value):
        return int if isinstance(value_of(value), int | np.integer) else float
    if isinstance(real(value), list | tuple | np.ndarray | complex):
        kinds = {"f": float, "i": int, "u": int, "b": bool, "c": complex}
        return kinds.get(asarray(value).dtype.kind)
    return None


def _require_no_hidden_input(wrapped: Elementwise, args: Any, types: Any, kwargs: Any) -> None:
    """The function runs outside the trace, so it can't see what the traced call has assigned.

    One element, computed both ways, shows whether it reads any such thing.
    """
    try:
        sample = [
            np.asarray(real(argument)).flat[0].astype(kind) if kind else argument
            for argument, kind in zip(args, types, strict=True)
        ]
        inside = adopt(wrapped.function)(*sample, **kwargs)
        outside = wrapped.function(*real(sample), **real(kwargs))
    except TraceError:
        raise
    except Exception:  # there is no element, or compiled code won't take a constant's stand-in
        return
    if depends(inside) or not np.allclose(real(inside), outside, 1e-6, 0, equal_nan=True):
        refuse(
            f"{wrapped!r} reads a variable that this call has changed",
            "Pass that value as a further argument",
        )


def _record(wrapped: Elementwise, /, *args: Any, **kwargs: Any) -> Any:
    given: list[tuple[Any, Any]] = [*enumerate(args), *kwargs.items()]
    for place, argument in given:
        if depends(argument) and (isinstance(place, str) or wrapped.partial(place) is None):
            refuse(
                f"argument {place if isinstance(place, str) else place + 1} of {wrapped!r} "
                "depends on x, but has no partial derivative",
                "Give elementwise one for it, and pass the argument by position",
            )
    types = list(map(_type_of, args))
    if complex in types and any_depends(args):
        refuse("elementwise functions take real values only", "Pass the two parts separately")
    operands = [argument for argument, kind in zip(args, types, strict=True) if kind]

    _require_no_hidden_input(wrapped, args, types, kwargs)
    if not any_depends(args):
        return adopt(wrapped.function(*real(args), **real(kwargs)))

    def applied(masked: bool, *values: Any) -> Any:
        signature = _Signature(
            tuple((place, kind) for place, kind in enumerate(types) if kind),
            tuple((place, real(args[place])) for place, kind in enumerate(types) if not kind),
            tuple(real(kwargs).items()),
            masked,
        )
        try:
            operation = _operation(Identity(wrapped), signature)
        except TypeError:
            refuse(f"an option of {wrapped!r} can't be hashed", "Pass arrays by position")
        try:
            return apply(operation, *values)
        except TraceError as error:
            cause, _, remedy = error.message.removesuffix(".").rpartition(". ")
            refuse(cause, remedy)

    # Under a mask that depends on x, the function sees only the selected values.
    mask = next((operand.__mask__ for operand in operands if is_lazy(operand)), None)
    selected = None if mask is None else on_selections(partial(applied, True, mask), (*operands,))
    return applied(False, *operands) if selected is None else selected
