"""Arithmetic on integers that depend on x, such as masks and counts.

A graph holds only floats, which never wrap round. So where an integer's result can differ from a
float's, the operation converts its operands back and lets NumPy compute in their own type.
Integers have no slope, so neither have these.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.operations import OPERATIONS, Operation

# These differ at any width: at a divisor of zero, by rounding down, or by growing quickly.
_ALWAYS = {OPERATIONS[f] for f in (np.floor_divide, np.remainder, np.fmod, np.reciprocal, np.power)}
# These differ only by wrapping round, which no count does in 64 signed bits.
_WRAPPING = {
    OPERATIONS[f] for f in (np.add, np.subtract, np.multiply, np.negative, np.square, np.absolute)
}
# The types in which counts can wrap round.
SHORT = frozenset(np.dtype(c).type for c in np.typecodes["AllInteger"] if np.dtype(c) != np.int64)


def on_integers(operation: Operation, dtype: np.dtype[Any]) -> Operation:
    """The operation that gives results of this integer type."""
    differs = operation in _ALWAYS or (operation in _WRAPPING and dtype.type in SHORT)
    return _typed(operation, dtype) if differs else operation


@cache
def _typed(operation: Operation, dtype: np.dtype[Any]) -> Operation:
    def compute(*operands: Array) -> Array:
        whole = [np.asarray(operand).astype(np.int64).astype(dtype) for operand in operands]
        if operation.function is np.power:  # NumPy would raise, perhaps on a path that isn't taken
            return np.where(whole[1] < 0, np.nan, np.power(whole[0], np.maximum(whole[1], 0)))
        return operation.function(*whole)

    return _stepping(f"{operation.name} of {dtype}", compute, len(operation.partials))


@cache
def conversion(source: np.dtype[Any], target: np.dtype[Any]) -> Operation:
    """`astype`, to a type of integer that may not hold the value."""
    return _stepping(f"to {target}", lambda a: np.asarray(a).astype(source).astype(target), 1)


def _stepping(name: str, compute: Callable[..., Array], arity: int) -> Operation:
    return Operation(name, lambda *operands: compute(*operands).astype(float), (None,) * arity)
