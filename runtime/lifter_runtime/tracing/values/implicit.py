"""Recording an inner solve: its answer as an unknown, and the equation that defines it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from lifter_runtime.errors import InnerSolveFailed
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.inner import InnerProbe, InnerSolve, InnerSolver
from lifter_runtime.graph.operations import Operation
from lifter_runtime.graph.sites import users_place
from lifter_runtime.graph.tape import (
    CONSTANT,
    FIRST_ARRAY_ADDRESS,
    NO_OPERAND,
    SOLVED,
    Tape,
    flatten,
    join,
)
from lifter_runtime.tracing.values import scalar
from lifter_runtime.tracing.values.array import TracedArray, asarray, assemble, locate
from lifter_runtime.tracing.values.dispatch import adopt, current_tape, depends, note_error, refuse
from lifter_runtime.tracing.values.primitives import apply
from lifter_runtime.tracing.values.scalar import Scalar
from lifter_runtime.tracing.values.storage import Storage

_NOTHING = Index.range(0)


class RecordedCall(NamedTuple):
    probe: InnerProbe
    outcomes: Array  # of its guards
    result: Any  # as the function returned it


def implicit(
    name: str,
    value: Any,
    function: Callable[[Any], Any],
    solve: Callable[..., Any],
    *operands: Any,
    earlier: Sequence[RecordedCall] = (),
    tolerance: tuple[float, float] | None = None,
    condition: Callable[[Any, Any], Any] | None = None,
) -> Any:
    """The traced y for which `function(y)` is zero, given the real `value` that a solver found.

    At another x, `solve(g, *operands)` finds y again. It gets the operands' real values, and a g
    that evaluates the function on flat arrays. It must be picklable, and raise if it fails.

    A nonlinear solve gives its `tolerance` and the `earlier` calls that its solver made. If its
    equation is not the function itself, as for a minimum, that is `condition(y, function(y))`.
    """
    tape, answer = current_tape(), np.array(value, dtype=float, order="C")
    if not answer.size:
        return adopt(answer)
    arrays = [asarray(operand) for operand in operands]
    located = tuple([addresses_of(array) for array in arrays])
    site, place = tape.solve_site()
    y, argument = placeholder(tape, answer)
    number = len(tape.solves)
    tape.solves.append(None)  # it comes before those that its function makes
    tape.solvers.append(None)
    try:
        last = record_call(function, _own(y), argument)
        equation = last.probe.result
        if condition is not None:
            equation = addresses_of(condition(y, last.result))
    except BaseException:
        del tape.solves[number:], tape.solvers[number:]
        tape.volatile = True
        raise
    if equation.size != answer.size:
        refuse(
            f"{name} has {equation.size:,} equations for {answer.size:,} unknowns",
            "Return one value for each unknown",
        )
    calls = [*earlier, last]
    probes, outcomes, _ = zip(*calls, strict=True)
    shapes = tuple([array.shape for array in arrays])
    tape.solves[number] = InnerSolve(probes, located, equation, site, tape.idle_depth)
    tape.solvers[number] = InnerSolver(
        name, place, solve, shapes, outcomes, answer.ravel(), tolerance
    )
    return y


def _own(y: Any) -> Any:
    """The function may write into its argument."""
    return y.copy() if isinstance(y, TracedArray) else y


def placeholder(tape: Tape, values: Array) -> tuple[Any, Index]:
    """Traced values that follow from nothing on the tape, and their addresses."""
    if not tape.is_small(values.size):
        first, own = tape.parameter(values), values.copy()
        tape.placeholders.add(first)
        if tape.site_table:
            tape.instruction_sites[-1] = tape.site_table.here()
        return TracedArray(own, Storage(own, tape, first)), Index.range(values.size, first)
    first = len(tape.code) + 3
    for number in values.ravel().tolist():
        tape.constants.append(number)
        tape.code += (SOLVED, CONSTANT, NO_OPERAND)
    index = Index.strided(first, (values.size,), (3,))
    if not values.ndim:
        return scalar.make(values[()], first, tape), index
    return assemble(values.copy(), index.array.astype(float).reshape(values.shape), tape), index


def record_call(function: Callable[[Any], Any], y: Any, argument: Index) -> RecordedCall:
    """Call the function on a placeholder, as a probe."""
    tape = current_tape()
    start, first_guard = tape.mark(), len(tape.guards)
    tape.open_probes += 1
    try:
        result = function(y)
        addresses = addresses_of(result)
    finally:
        tape.open_probes -= 1
    guards = join(tape.guards[first_guard:]) if len(tape.guards) > first_guard else _NOTHING
    probe = InnerProbe(start, tape.mark(), argument, addresses, guards, tape.idle_depth)
    return RecordedCall(probe, flatten(tape.outcomes[first_guard:]), result)


def addresses_of(value: Any) -> Index:
    """Those of any real array-like, in C order. Constants are given some."""
    if type(value) is Scalar:
        return Index.range(1, value.__address_on__(current_tape()))
    array = asarray(value)
    if array.dtype.kind not in "biuf":
        refuse(f"a solver was given {array.dtype} values", "Solve for real and imaginary parts")
    if not array.size:
        return _NOTHING
    tape = current_tape()
    if tape.is_small(array.size) and not depends(array):  # a loop's would each be an instruction
        return placeholder(tape, array.__values__.astype(float))[1]
    return locate(array, array.shape)


def failure(name: str, cause: str, remedy: str | None = None) -> InnerSolveFailed:
    """The error for a solver that has found no answer. The user's code may catch it."""
    note_error()
    return InnerSolveFailed.of(name, cause, users_place(), remedy)


def unsolved(name: str, cause: str, value: Any, *inputs: Any, remedy: str | None = None) -> Any:
    """What a solver returned though it failed. The user's code may drop it and try another way.

    So it raises only if its `inputs` depend on x, and the function's result reads it.
    """
    error = current_tape().unsolved = failure(name, cause, remedy)

    def no_slope(*operands: Any) -> NoReturn:
        raise error

    def zeros(a: Any) -> Any:
        return np.zeros_like(a, float)[()]

    if not depends(inputs):
        return adopt(value)
    # They may depend on x through a step, which has no slope to ask for. The first of x has one.
    tape = current_tape()
    first = scalar.make(np.float64(0), FIRST_ARRAY_ADDRESS, tape)
    return adopt(value) + apply(Operation("unsolved", zeros, (no_slope,)), first)
