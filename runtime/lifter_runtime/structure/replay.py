"""Run a tape again, one operation after another. Recurrences can be evaluated no other way."""

import operator
from itertools import islice
from typing import Any

import numpy as np

from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import GUARD_OUTCOMES, Input, Numbers, Parameter
from lifter_runtime.graph.tape import UNKNOWN
from lifter_runtime.structure.listing import Listing

# On scalars, Python's operators are ten times as fast as ufuncs.
_ON_SCALARS = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.divide: operator.truediv,
    ops.negative: lambda a, _: -a,
    UNKNOWN: lambda a, _: a,
}


def replay(listing: Listing, numbers: Numbers, z: Array) -> Array:
    """The listing's whole memory. Named unknowns come from z if it has them, else from x."""
    given = z.size > listing.num_inputs
    scalar_columns, array_columns = listing.scalar_columns, listing.array_columns
    memory = np.empty(listing.first_scalar + listing.num_scalars)
    distinct, codes = listing.operations, listing.codes
    functions = np.array([_on_scalars(operation) for operation in distinct], dtype=object)[codes]
    targets = np.arange(listing.first_scalar, memory.size)
    left, right = listing.operands
    if given:
        named = scalar_columns >= 0
        memory[targets[named]] = z[scalar_columns[named]]
        left = np.where(named, targets, left)
    scalars = zip(targets.tolist(), functions.tolist(), left.tolist(), right.tolist(), strict=True)

    def run_scalars(count: int | None) -> None:
        for target, function, a, b in islice(scalars, count):
            memory[target] = function(memory[a], memory[b])

    done, constants = 0, listing.scalar_constants
    in_order = [constants, *[i for i in listing.instructions if i is not constants]]
    with np.errstate(all="ignore"):
        for kind, reads, start, size, before in in_order:
            run_scalars(before - done)
            done = before
            if type(kind) is Parameter:
                values = numbers[kind]
            elif type(kind) is Input or (kind is UNKNOWN and given):
                values = z[array_columns.get(start, 0) :][:size]
            else:
                values = kind.evaluate(*[index.take(memory) for index in reads])
            memory[start : start + size] = values
        run_scalars(None)
    return memory


def replay_outputs(listing: Listing, numbers: Numbers, x: Array) -> tuple[Array, Array]:
    """F at x, and a mask of the guards that fail there."""
    memory = replay(listing, numbers, x)
    return listing.outputs.take(memory), listing.guards.take(memory) != numbers[GUARD_OUTCOMES]


def _on_scalars(operation: ops.Operation) -> Any:
    if operation in _ON_SCALARS:
        return _ON_SCALARS[operation]
    function = operation.function
    return function if len(operation.partials) == 2 else lambda a, _: function(a)
