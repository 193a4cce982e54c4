"""The rule for 0 × ∞.

A derivative is a sum, over the paths from an input to an output, of the product of the partials
on each path. Where a product meets both an exact zero and an infinity or a NaN, it is zero if:

1. the zero *switches off* its operand, as on the unselected side of `where` or `maximum`;
2. the zero says that an operand isn't moving, and the infinity is the slope of a function that is
   finite there, as in `sqrt(maximum(x, 0))` at x < 0;
3. the zero is a factor of a product whose other factor has an infinite slope: `x * sqrt(x)` at 0;
4. the zero is the slope of a function that has levelled off after `exp` overflowed, as in
   `1 / (1 + exp(x))`.

Otherwise it is NaN, because no local rule can know: `sqrt(x)**2` has the slope 1 at 0.
Where a function is smooth on both sides, `planning/kinks.py` then finds its slope as a limit.

An `Operation` lists its operands of the first kind as `selected`, and of the second as `singular`.
The functions here apply the rule to a graph, to a tape's partials and to a lifted matrix.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.nodes import Node
from lifter_runtime.graph.operations import Operation
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.reachability import Edges


def zero_partial_wins(operation: Operation, place: int, steep: bool, overflows: bool) -> bool:
    """Whether a partial of zero cancels an operand's tangent that isn't finite (1, 3 and 4).

    That tangent is `steep` if it has passed a singular operation, and `overflows` if an `exp`.
    """
    cancels = operation in (ops.multiply, ops.divide) if steep else overflows
    return cancels or (place in operation.selected and place not in operation.singular)


def chain_rule(
    operation: Operation, place: int, steep: bool = False, overflows: bool = False
) -> Callable[[Node, Node], Any]:
    """The product of an operand's tangent and the partial in it, as a node."""
    partial_wins = zero_partial_wins(operation, place, steep, overflows)
    if place in operation.singular:
        return (lambda t, p: ops.scale(p != 0, ops.scale(t, p))) if partial_wins else ops.scale
    return (lambda t, p: ops.scale(p, t)) if partial_wins else ops.multiply


def settled(edges: Edges, partials: Array, wins: Array, inputs: Array, outputs: Array) -> Array:
    """The partials along some edges, changed so that any exact zero may cancel what follows it.

    `wins` marks the edges on which a zero does so by the rule. Afterwards an infinity or a NaN
    remains only on a path that has no zero, so a solver that knows no such rule can use them.
    """
    carrying = edges.only(partials != 0)
    fed = carrying.reached(inputs)
    if not wins.all():
        passes = (partials != 0) | ~wins
        starts = edges.targets[fed[edges.sources] & ~np.isfinite(partials)]
        steep = edges.only(passes).reached(starts)
        partials = np.where((partials == 0) & passes & steep[edges.sources], np.nan, partials)
        carrying = edges.only(partials != 0)
        fed = carrying.reached(inputs)
    on_a_path = fed[edges.sources] & carrying.reversed().reached(outputs)[edges.targets]
    return np.where(np.isfinite(partials) | on_a_path, partials, 0.0)


def settled_matrix(matrix: LiftedMatrix) -> LiftedMatrix:
    """The matrix without the infinities and NaNs that reach J only through an exact zero."""
    if matrix.is_finite:
        return matrix
    edges, inputs, outputs = matrix.pattern.as_graph()
    # Each entry is a whole chain of operations, so its own zeros have been decided already.
    wins = np.ones(matrix.data.size, bool)
    data = settled(edges, matrix.data, wins, inputs, outputs)
    if not matrix.is_explicit:
        # An inner solve that doesn't count may have any slopes, but zeros would make it singular.
        own = matrix.pattern.lifts.within_blocks.data
        data[own[(data[own] == 0) & (matrix.data[own] != 0)]] = 1.0
    return LiftedMatrix(matrix.pattern, data)
