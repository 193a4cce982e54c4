"""The operations that have a kink, a jump or an infinite slope somewhere, and where that is."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.kinds import POINT, Kind, Product, Scatter, Stepwise, Take
from lifter_runtime.graph.nodes import Node
from lifter_runtime.graph.operations import OPERATIONS, Operation

Test = Callable[..., Any]  # of `(result, *operands)`: true where the operation is at its kink


def at_zero(y: Any, a: Any, *others: Any) -> Any:
    return a == 0


def at_tie(y: Any, a: Any, b: Any) -> Any:
    return a == b


def at_zero_result(y: Any, *operands: Any) -> Any:
    return y == 0


def at_true_result(y: Any, *operands: Any) -> Any:
    return y != 0


def at_either_zero(y: Any, a: Any, b: Any) -> Any:
    return (a == 0) | (b == 0)


_FUNCTIONS: dict[Test, tuple[Any, ...]] = {
    at_zero: (np.absolute, np.sign, np.signbit, np.heaviside, np.sqrt, np.cbrt, np.power),
    at_tie: (
        *(np.maximum, np.minimum, np.equal, np.not_equal),
        *(np.less, np.less_equal, np.greater, np.greater_equal),
    ),
    at_zero_result: (np.hypot, np.isfinite),
    at_true_result: (np.isnan,),
    at_either_zero: (np.copysign,),
}
KINKS: dict[Kind, Test] = {
    ops.root: at_zero,
    **{OPERATIONS[f]: test for test, functions in _FUNCTIONS.items() for f in functions},
}


def chooses(kind: Kind) -> bool:
    """Whether the operation picks one of two pieces, or tests which applies."""
    return KINKS.get(kind) is at_tie or kind is OPERATIONS[np.absolute]


def watched(nodes: Sequence[Node]) -> dict[Node, Test]:
    """Those of the nodes, given operands first, whose kinks z can pass through."""
    found: dict[Node, Test] = {}
    if not any(node.kind in KINKS for node in nodes):
        return found
    moving: set[Node] = set()  # not piecewise constant
    affine: set[Node] = set()
    for node in nodes:
        kind, operands = node.kind, node.operands
        if kind is POINT or (_passes_slopes(kind) and not moving.isdisjoint(operands)):
            moving.add(node)
            varying = [operand for operand in operands if operand.varies]
            if affine.issuperset(varying) and _is_linear(node, len(varying)):
                affine.add(node)
        # The root of an affine function ends at its zero, and has no other side.
        ends = kind in (ops.sqrt, ops.power) and (operands[0] in affine or not operands[0].varies)
        if kind in KINKS and not ends and not moving.isdisjoint(operands):
            found[node] = KINKS[kind]
    return found


def divisors(nodes: Sequence[Node]) -> list[Node]:
    """What the nodes or their partials divide by. Rounding grows without bound where one is 0."""
    found = []
    for node in nodes:
        name = node.kind.name if isinstance(node.kind, Operation) else ""
        if name == "divide":
            found.append(node.operands[1])
        elif name in ("sqrt", "root", "cbrt", "power", "log", "log2", "log10"):
            found.append(node.operands[0])
        elif name in ("hypot", "arctan2"):
            found.append(node.graph.apply(OPERATIONS[np.hypot], *node.operands))
        elif name in ("arcsin", "arccos", "arccosh"):
            found.append(1 - abs(node.operands[0]))
    return [node for node in dict.fromkeys(found) if node.varies]


def _passes_slopes(kind: Kind) -> bool:
    return any(kind.partials) if isinstance(kind, Operation) else type(kind) is not Stepwise


def _is_linear(node: Node, num_varying: int) -> bool:
    kind = node.kind
    if kind is ops.multiply or type(kind) is Product:
        return num_varying == 1
    if kind is ops.divide:
        return not node.operands[1].varies
    return kind in (POINT, ops.add, ops.subtract, ops.negative) or type(kind) in (Take, Scatter)
