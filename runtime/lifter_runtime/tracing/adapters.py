"""Adapters that present a solver's functions to the tracer as one real function of x.

The tracer runs this module as it is. The user's functions arrive as arguments, already adopted.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lifter_runtime.tracing.nesting import duplicate, take_apart
from lifter_runtime.tracing.trace import Call, as_output
from lifter_runtime.tracing.values.array import asarray


def stacked(x: Any, calls: Sequence[tuple[Any, ...]], sizes: list[int]) -> Any:
    """The results of several calls, end to end. Each call is the fields of a `Call`.

    The first trace fills `sizes`, and later ones must agree with it.
    """
    parts = []
    for fields in calls:
        call = Call(*fields)
        parts.append(np.ravel(as_output(call.run(duplicate(x)), call)))
    found = [part.size for part in parts]
    if not sizes:
        sizes.extend(found)
    elif found != sizes:
        raise ValueError(
            f"the objective and constraints returned {found} values here, but {sizes} at x0. "
            "Return the same number at every point"
        )
    return np.concatenate(parts)


def product(x: Any, matrix: Any) -> Any:
    return matrix @ np.ravel(take_apart(x)[1])


def rate(
    x: Any,
    t: float,
    rhs: Callable[..., Any],
    args: tuple[Any, ...],
    vectorized: bool,
    is_complex: bool,
    mixing: Any,
) -> Any:
    """An ODE's right-hand side, with its rows combined by the matrix `mixing` if there is one.

    A complex state has its real and imaginary parts side by side in x.
    """
    y = x[0::2] + 1j * x[1::2] if is_complex else x
    result = rhs(t, y[:, np.newaxis] if vectorized else y, *args)
    slope = np.ravel(asarray(result))
    if slope.size != y.size:
        slope = np.broadcast_to(slope, y.shape)
    if is_complex:
        slope = np.stack([slope.real, slope.imag], axis=1).ravel()
    return slope if mixing is None else mixing @ slope
