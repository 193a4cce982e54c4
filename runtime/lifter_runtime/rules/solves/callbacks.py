"""The user's function as a library's solver calls it, in the middle of a trace.

The solver works on plain numbers, but the function holds traced ones. So it is traced once for each
path that it takes, and each further call replays that part of the tape.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.inner import InnerProbe
from lifter_runtime.structure.fragment import Fragment
from lifter_runtime.structure.running import RunningTape, packed
from lifter_runtime.tracing.values.array import asarray, assemble
from lifter_runtime.tracing.values.dispatch import (
    ARITHMETIC_ERRORS,
    REPLACEMENTS,
    adopt,
    current_tape,
    depends,
    note_error,
    real,
    scope,
)
from lifter_runtime.tracing.values.implicit import (
    RecordedCall,
    addresses_of,
    placeholder,
    record_call,
)


class ReadsX(BaseException):
    """Stops a solver that was tried on constants. No `except Exception` of the user's sees it."""


def solver_rule(*functions: Any) -> Callable[[Any], Any]:
    """Register `traced(function, *args, **kwargs)` for every call, as x may be in a closure."""

    def register(traced: Any) -> Any:
        for function in functions:
            REPLACEMENTS[function] = _stand_in(function, traced)
        return traced

    return register


def _stand_in(function: Any, traced: Any) -> Any:
    @functools.wraps(function)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if scope.get() is None:
            return function(*args, **kwargs)
        return traced(function, *args, **kwargs)

    vars(stand_in)["__stands_for__"] = function
    return stand_in


def on_constants(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function for a solver that doesn't involve x. It raises `ReadsX` if it does after all."""

    def constant(*args: Any, **kwargs: Any) -> Any:
        result = function(*adopt(args), **adopt(kwargs))
        if depends(result):
            raise ReadsX
        return real(result)

    return constant


class InnerFunction:
    """A traced function of one real array, to be called on plain values. It returns a flat one."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function, self._scope = function, scope.get()
        self.calls: list[RecordedCall] = []
        self._probes: list[InnerProbe] = []  # those that can be replayed, for `RunningTape`
        self._outcomes: list[Array] = []

    def __call__(self, y: Array) -> Array:
        if self._probes:
            machine = self._machine
            machine.is_faithful = True
            with np.errstate(all="ignore"):
                values = machine.call(self._probes, self._outcomes, y.reshape(-1))
            # Where the replay has an infinity or a NaN, Python might raise.
            if values is not None and machine.is_faithful and np.isfinite(values).all():
                return values
        return np.array(asarray(self.traced_at(y).result).__values__, dtype=float).reshape(-1)

    def traced_at(self, y: Array) -> RecordedCall:
        """One more probe. Another trace may be running inside the solver."""
        token = scope.set(self._scope)
        tape = current_tape()
        # A careful trace allows for an inner solve that only the first call makes, and then keeps.
        deeper, was_volatile = not tape.decides_at_once, tape.volatile
        tape.idle_depth += deeper
        tape.volatile = False
        try:
            recorded = record_call(self._function, *placeholder(tape, y))
            self._machine = RunningTape.of(tape)
            self.calls.append(recorded)
            if not tape.volatile:
                self._probes.append(recorded.probe.relocated(packed))
                self._outcomes.append(recorded.outcomes)
            return recorded
        except ARITHMETIC_ERRORS:
            note_error()
            raise
        finally:
            tape.idle_depth -= deeper
            tape.volatile |= was_volatile
            scope.reset(token)

    def fragment_at(self, y: Array) -> tuple[Fragment, Any]:
        """The path at y as a function of its own, and the traced values that it captures."""
        assert self._scope is not None
        tape, (probe, outcomes, _) = self._scope.tape, self.traced_at(y)
        fragment = Fragment(tape, probe, outcomes)
        values = self._machine.values(Index.of(fragment.captured))
        return fragment, assemble(values, fragment.captured.astype(float), tape)


def spliced(
    fragment: Fragment, y: Any, captured: Any, memory: Array, guarded: bool = True
) -> Callable[[Index], Any]:
    """Record a fragment on flat arguments, for which its `run` gave this memory.

    The result gives the traced values at addresses of the fragment's structure.
    """
    tape = current_tape()
    move = fragment.record(tape, addresses_of(y), addresses_of(captured), memory, guarded)

    def read(addresses: Index) -> Any:
        values = fragment.listing.pack(addresses).take(memory).copy()
        return assemble(values, move(addresses).array.astype(float), tape)

    return read


class Paths:
    """A function of y that lifter's own solvers can call and trace, made of fragments.

    While the outer trace lasts, `inner` supplies the fragment for any new path.
    """

    def __init__(
        self,
        fragments: list[Fragment],
        captured: Sequence[Array],
        inner: InnerFunction | None = None,
    ) -> None:
        self.fragments, self._captured, self._inner = fragments, list(captured), inner
        self.captures: list[Any] = []  # the outer trace's values, for the fragments made here
        self.is_faithful = True  # false once a path had no fragment, so that another stood in

    def function(self) -> Callable[[Any], Any]:
        """A plain function of this module, which a trace runs as it is."""

        def on_any_path(y: Any) -> Any:
            fragment, captured, memory, holds = self._at(np.array(real(y), dtype=float))
            if not depends(y):
                return adopt(fragment.listing.outputs.take(memory).copy())
            read = spliced(fragment, y, adopt(captured.copy()), memory, guarded=holds)
            return read(fragment.structure.outputs)

        return on_any_path

    def _at(self, y: Array) -> tuple[Fragment, Array, Array, bool]:
        for fragment, captured in zip(self.fragments[::-1], self._captured[::-1], strict=True):
            memory, holds = fragment.run(y, captured)
            if holds:
                return fragment, captured, memory, True
        if self._inner is None:
            self.is_faithful = False
            return (
                self.fragments[-1],
                self._captured[-1],
                self.fragments[-1].run(y, self._captured[-1])[0],
                False,
            )
        fragment, captures = self._inner.fragment_at(y)
        self.fragments.append(fragment)
        self.captures.append(captures)
        self._captured.append(captured := captures.__values__)
        return fragment, captured, fragment.run(y, captured)[0], True
