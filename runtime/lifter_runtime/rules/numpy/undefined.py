"""Values whose derivative is missing at some points, such as eigenvectors at a tie."""

from functools import cache, lru_cache
from typing import Any

import numpy as np

from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.operations import Operation
from lifter_runtime.graph.sites import Place, users_place
from lifter_runtime.rules.numpy.complex_numbers import by_parts
from lifter_runtime.tracing.values.primitives import apply


def refusing(order: int, flags: Any, value: Any, message: str) -> Any:
    """The value, whose derivative of this order raises `TraceError` where a flag is set.

    It raises when that derivative is computed, so a result that the function ignores does no harm.
    """
    identity = _identity(order, message, users_place())
    return by_parts(lambda part: apply(identity, part, flags), value)


@lru_cache(maxsize=256)
def _identity(order: int, message: str, place: Place | None) -> Operation:
    @cache
    def derivative(k: int) -> Operation:
        def evaluate(a: Array, flags: Array) -> Array:
            if k >= order and np.any(flags):
                raise TraceError(message, *place or ())
            return (a if k == 0 else np.full_like(a, k == 1)) + 0.0 * flags

        slope = None if k > order else lambda y, a, flags: derivative(k + 1)(a, flags)
        return Operation("identity", evaluate, (slope, None))

    return derivative(0)
