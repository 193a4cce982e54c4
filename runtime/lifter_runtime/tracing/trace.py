"""Run a function once, and keep its structure apart from its numbers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from lifter_runtime.graph import sites
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import GUARD_OUTCOMES, POINT, SCALAR_CONSTANTS
from lifter_runtime.graph.operations import OPERATIONS
from lifter_runtime.graph.record import LiftLayout, Structure, Trace
from lifter_runtime.graph.tape import Tape, flatten, join
from lifter_runtime.tracing.values.array import TracedArray, asarray, locate
from lifter_runtime.tracing.values.dispatch import refuse, scope
from lifter_runtime.tracing.values.storage import Storage
from lifter_runtime.tracing.world.marks import Lifting, lifting
from lifter_runtime.tracing.world.membrane import Membrane
from lifter_runtime.tracing.world.snapshot import FrozenMembrane, Snapshot

_EQUALITY = frozenset({OPERATIONS[np.equal], OPERATIONS[np.not_equal]})


@dataclass(frozen=True)
class Call:
    """A function, with every argument but x."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    place: int | str  # where x goes: before this positional argument, or under this keyword

    def run(self, x: Any, adopt: Callable[[Any], Any] = lambda value: value) -> Any:
        function, args = adopt(self.function), list(map(adopt, self.args))
        kwargs = {name: adopt(value) for name, value in self.kwargs.items()}
        if isinstance(self.place, str):
            kwargs[self.place] = x
        else:
            args.insert(self.place, x)
        return function(*args, **kwargs)

    def snapshot(self) -> Snapshot:
        return Snapshot((self.function, *self.args, *self.kwargs.values()))


sites.entry_points.add(id(Call.run.__code__))


def trace(
    call: Call,
    x: Array,
    *,
    lifts: bool = True,
    given: Mapping[str, Array] | None = None,
    snapshot: Snapshot | None = None,
    locate: bool = False,
    keep_changes: bool = True,
) -> Trace:
    """Record `call` at x. With `locate`, note where in the source each operation is."""
    tape = Tape(x.size, locate)
    membrane = Membrane(tape) if snapshot is None else FrozenMembrane(tape, snapshot)
    with _running(membrane, Lifting(lifts, given), keep_changes and snapshot is None):
        recorded = _finish(tape, x, _output(call, x, membrane))
        may_be_cached = snapshot is None and _has_compared_with_a_copy(tape, x)
        stored = membrane.count_traced() if may_be_cached else None
    if stored is not None and _stored_nearby(call, x) > stored:
        refuse(
            "the function compared x with a stored copy, and reused what it had stored for it, "
            "which has no derivative",
            "Call the function without its cache, or test with np.array_equal(x, stored)",
            _place_of(call),
        )
    return recorded


def _output(call: Call, x: Array, membrane: Membrane) -> TracedArray:
    tape, values = membrane.tape, x.copy()
    unknowns = TracedArray(values, Storage(values, tape, tape.record(POINT, (), x.size)))
    if not x.flags.c_contiguous:
        unknowns = unknowns.copy("F")  # as `ravel` and `reshape` can tell
    result = call.run(unknowns if x.ndim else unknowns[()], membrane.adopt)
    if tape.failure is not None:
        raise tape.failure
    return as_output(result, call)


@contextmanager
def _running(membrane: Membrane, lifts: Lifting, keep_changes: bool) -> Iterator[None]:
    tape, tokens = membrane.tape, (scope.set(membrane), lifting.set(lifts))
    try:
        yield
    except Exception as error:
        # NumPy reports a failed conversion in its own words, which hides the cause.
        if tape.failure is not None and error is not tape.failure:
            raise tape.failure from None
        raise
    finally:
        try:
            membrane.close(keep_changes)
        finally:
            scope.reset(tokens[0])
            lifting.reset(tokens[1])


def as_output(result: Any, call: Call) -> TracedArray:
    try:
        output = asarray(result) if result is not None else None
    except ValueError:
        if not isinstance(result, (list, tuple)):
            raise
        output = asarray(np.concatenate([asarray(part).ravel() for part in result]))
    if output is None or output.dtype.kind not in "biuf":
        held = "None" if output is None else f"{output.dtype} values"
        refuse(
            f"the function returned {held}",
            "Return real numbers; for a complex r, np.concatenate([r.real, r.imag])",
            _place_of(call),
        )
    return output


def _place_of(call: Call) -> tuple[str, int] | None:
    function: Any = inspect.unwrap(call.function)
    code = getattr(function, "__code__", None) or getattr(function.__call__, "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else None


def _has_compared_with_a_copy(tape: Tape, x: Array) -> bool:
    """Whether the function may have found this very x in a cache of its own."""
    if not tape.guards:
        return False
    values = x.ravel()
    if x.size > 1 and any(np.array_equal(values, stored) for stored in tape.parameters.values()):
        return True
    first = values.item(0)
    return first in tape.constants and (bool(first % 1) or not _EQUALITY.isdisjoint(tape.code[::3]))


def _stored_nearby(call: Call, x: Array) -> int:
    """How many traced values the function would store at a point close by. A cache misses there."""
    membrane = FrozenMembrane(Tape(x.size, locate=False), call.snapshot())
    with suppress(Exception), np.errstate(all="ignore"), _running(membrane, Lifting(False), False):
        _output(call, np.asarray(x + 1e-6 * (1 + abs(x))), membrane)
        return membrane.count_traced()
    return 0


def _finish(tape: Tape, x: Array, output: TracedArray) -> Trace:
    outputs = locate(output, output.shape) if output.size else Index.range(0)
    code, lifted = tape.code, [flatten(lift.values) for lift in tape.lifts]
    structure = Structure(
        x.shape,
        output.shape,
        tuple(LiftLayout(u.key, u.repeated, tuple(u.shapes), u.size) for u in tape.lifts),
        tape.instructions,
        code[0::3],
        np.array([np.fromiter(code[side::3], float, len(code) // 3) for side in (1, 2)], np.intp),
        outputs,
        tuple(join(lift.unknowns) for lift in tape.lifts),
        tuple(join(lift.equations) for lift in tape.lifts),
        join(tape.guards),
    )
    return Trace(
        structure,
        {
            **tape.parameters,
            SCALAR_CONSTANTS: np.array(tape.constants, dtype=float),
            GUARD_OUTCOMES: flatten(tape.outcomes),
        },
        np.concatenate([x.ravel(), *lifted]) if lifted else x.ravel(),
        output.values,
        tape.volatile,
        tape.site_table.sites if tape.site_table else [],
        tape.instruction_sites,
        tape.scalar_sites,
    )
