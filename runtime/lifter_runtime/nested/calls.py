"""A call of the user's function, taken apart in the middle of a trace."""

from collections.abc import Callable
from typing import Any, NamedTuple

from lifter_runtime.api.arguments import Unknown
from lifter_runtime.rules.operands import convert
from lifter_runtime.tracing.nesting import Form, take_apart
from lifter_runtime.tracing.trace import Call, as_output
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import copied


class FlatCall(NamedTuple):
    function: Callable[[Any], TracedArray]  # from one flat array to another
    x: TracedArray
    form: Form  # of x
    call: Call


def flattened(unknown: Unknown, call: Call, x: Any) -> FlatCall:
    """`call` lacks the arguments that `unknown` names, and x is their traced value."""
    nesting, vector = take_apart(x, list(map(str, unknown.slots)) if unknown.is_several else None)
    vector = asarray(convert(asarray(vector), float))

    def function(flat: Any) -> TracedArray:
        flat = asarray(flat)
        given = nesting.unravel(flat, copied) if nesting else flat.reshape(vector.shape)
        args, kwargs = call.arguments(given if nesting or vector.ndim else given[()])
        return as_output(call.function(*args, **kwargs), call)

    return FlatCall(function, vector.ravel(), nesting or vector.shape, call)
