"""Recording the lifts of the lifted functions that a trace calls."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import MethodType
from typing import Any

import numpy as np

from lifter_runtime import lifts
from lifter_runtime.errors import SizeChanged
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.tape import CONSTANT, NO_OPERAND, UNKNOWN, RecordedLift
from lifter_runtime.tracing.values import scalar
from lifter_runtime.tracing.values.array import TracedArray, asarray, assemble, locate
from lifter_runtime.tracing.values.dispatch import current_tape, depends, real, refuse
from lifter_runtime.tracing.values.scalar import Scalar, is_scalar
from lifter_runtime.tracing.values.storage import Storage
from lifter_runtime.tracing.world.foreign import real_type

_NUMERIC = (int, float, complex, np.generic, np.ndarray, list, tuple)


@dataclass
class Lifting:
    """How one trace treats lifted names, and dense linear maps."""

    enabled: bool
    # The unknowns' values by key, for a trace at a point where u isn't u(x).
    given: Mapping[str, Array] | None = None
    # Whether an array's unknowns are written into its own memory, for whatever else shares that.
    in_place: bool = False
    # Whether a transform or a wide convolution is an operator, though its matrix would fit.
    operators: bool = False


lifting: ContextVar[Lifting] = ContextVar("lifting")


@contextmanager
def forming_matrices() -> Iterator[None]:
    """For code whose Jacobian will be needed entry by entry."""
    token = lifting.set(replace(lifting.get(), operators=False))
    try:
        yield
    finally:
        lifting.reset(token)


class LiftedStandIn:
    """Calls the marked form of a lifted function, with a recorder of its own for each call."""

    def __init__(self, function: lifts.Lifted, copy: Callable[[Any], Any]) -> None:
        self._function, self._copy = function, copy

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return self._copy(getattr(self._function, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Inside an inner solve, a name has a value for each of the solver's iterations.
        if not lifting.get().enabled or current_tape().open_probes:
            return self._copy(self._function.as_written)(*args, **kwargs)
        recorder = _TapeRecorder(self._function)
        token = lifts.recorder.set(recorder)
        try:
            result = self._copy(self._function.marked)(*args, **kwargs)
        finally:
            lifts.recorder.reset(token)
        recorder.finish()
        return result


class _TapeRecorder:
    def __init__(self, function: lifts.Lifted) -> None:
        self.tape = current_tape()
        self.given = lifting.get().given
        self.lifts: dict[str, RecordedLift] = {}
        for name in function.names:
            count = self.tape.lift_counts[name] = self.tape.lift_counts.get(name, 0) + 1
            key = name if count == 1 else f"{name}#{count}"
            self.lifts[name] = RecordedLift(key, name in function.repeated)
        self.tape.lifts += self.lifts.values()

    def unknown(self, name: str, value: Any) -> Any:
        lift = self.lifts[name]
        lift.repeated |= bool(lift.shapes)  # a decorator may call the function twice
        if isinstance(value, (list, tuple)) and len({np.shape(real(v)) for v in value}) > 1:
            return _same_kind(value, [self.unknown(name, item) for item in value])
        if type(value) is not Scalar or not isinstance(value.__value__, float):
            _require_real(name, value)
        if is_scalar(value):
            unknown = self._scalar(lift, value)
            lift.shapes.append(())
            lift.equations.append((unknown - value).__address__)
            return unknown
        array = asarray(value)
        lift.shapes.append(array.shape)
        if array.size == 0:
            lift.equations.append(Index.range(0))
            return value
        if self.tape.is_small(array.size):
            fresh = self._small_array(lift, array)
        else:
            fresh = self._array(lift, array)
            lift.equations.append(self._capture(fresh - array))
        if lifting.get().in_place and array is value and array.flags.writeable:
            array[...] = fresh
            return array
        if array.flags.fnc:
            fresh = fresh.copy("F")
        return _same_kind(value, fresh) if isinstance(value, (list, tuple)) else fresh

    def _scalar(self, lift: RecordedLift, value: Any) -> Scalar:
        tape = self.tape
        code = tape.code
        if not isinstance(value, Scalar):
            tape.constants.append(value)
        code += (UNKNOWN, value.__address__ if isinstance(value, Scalar) else CONSTANT, NO_OPERAND)
        number = np.float64(
            scalar.value_of(value) if self.given is None else self._next(lift, 1)[0]
        )
        if self.given is not None:
            tape.given[len(code)] = number
        lift.unknowns.append(len(code))
        lift.values.append(number)
        lift.size += 1
        return scalar.make(number, len(code), tape)

    def _small_array(self, lift: RecordedLift, array: TracedArray) -> TracedArray:
        items = list(array if array.ndim == 1 else array.ravel())
        unknowns = [self._scalar(lift, item) for item in items]
        equations = [(u - item).__address__ for u, item in zip(unknowns, items, strict=True)]
        lift.equations.append(np.array(equations))
        values = np.array([u.__value__ for u in unknowns]).reshape(array.shape)
        addresses = np.array([u.__address__ for u in unknowns], float).reshape(array.shape)
        return assemble(values, addresses, self.tape)

    def _array(self, lift: RecordedLift, array: TracedArray) -> TracedArray:
        first = self.tape.record(UNKNOWN, (locate(array, array.shape),), array.size)
        source = array.__values__ if self.given is None else self._next(lift, array.size)
        values = np.array(source, dtype=float, order="C").reshape(array.shape)
        lift.unknowns.append(Index.range(array.size, first))
        lift.values.append(values.flatten())
        self.tape.given[first] = lift.values[-1]
        lift.size += array.size
        return TracedArray(values, Storage(values, self.tape, first))

    def _next(self, lift: RecordedLift, size: int) -> Array:
        assert self.given is not None
        values = self.given.get(lift.key, np.empty(0))[lift.size : lift.size + size]
        if values.size != size:
            raise SizeChanged(f"on this branch '{lift.key}' has more values than it had at x0")
        return values

    def _capture(self, value: Any) -> Index | int:
        if isinstance(value, Scalar):
            return value.__address__
        array = asarray(value)
        return locate(array, array.shape) if array.size else Index.range(0)

    def equation(self, name: str, residual: Any) -> None:
        self.lifts[name].equations[-1] = self._capture(residual)

    def finish(self) -> None:
        for name, lift in self.lifts.items():
            if not lift.shapes and not lift.repeated:
                self.unknown(name, 0.0)


def _require_real(name: str, value: Any) -> None:
    if not issubclass(held := real_type(value), _NUMERIC):
        remedy = "Lift the numbers or arrays that it is made from"
        refuse(f"the lifted name '{name}' holds a {held.__name__}", remedy)
    dtype = asarray(value).dtype
    if dtype.kind not in "biuf":
        refuse(f"the lifted name '{name}' holds {dtype} values", "Lift real parts instead")
    if dtype.kind in "iu" and depends(value):
        refuse(f"the lifted name '{name}' holds integers, which have no slope", "Don't lift it")


def _same_kind(sequence: Any, items: Any) -> Any:
    return getattr(type(sequence), "_make", type(sequence))(items)
