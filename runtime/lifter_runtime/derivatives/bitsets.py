"""The pattern of a Jacobian in few unknowns, found by carrying a set of columns with each value.

A set is the bits of one integer, so an operation's sets are the bitwise or of its operands'.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.derivatives.pattern import csr_pattern
from lifter_runtime.derivatives.vector import Dependence, LinearizedGraph
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import POINT
from lifter_runtime.graph.nodes import Node


class Traffic(NamedTuple):
    """What passes through one dependence."""

    node: Node
    dependence: Dependence
    widest: int  # the most columns that one element reads
    entries: int  # the columns that all its elements read, added up


def detect_pattern(linearized: LinearizedGraph) -> tuple[csr_array, list[Traffic]]:
    """The pattern, for at most 64 columns, and how full the tangents are on the way to it."""
    bits = np.uint64(1) << np.arange(linearized.num_columns, dtype=np.uint64)
    last_reader = {d.operand: n for n, found in linearized.dependences.items() for d in found}
    for _, node in linearized.rows:
        last_reader.pop(node, None)
    sets: dict[Node, Array] = {}
    traffic = []
    for node, found in linearized.dependences.items():
        own = sets[node] = bits if node.kind is POINT else np.zeros(node.size, np.uint64)
        for d in found:
            read = d.columns.take(sets[d.operand])
            if d.rows.is_identity(node.size):
                own |= read
            else:
                np.bitwise_or.at(own, d.rows.array, read)
            counts = np.bitwise_count(read)
            traffic.append(Traffic(node, d, int(counts.max()), int(counts.sum())))
        for d in found:
            if last_reader.get(d.operand) is node:
                sets.pop(d.operand, None)
    nothing = np.zeros(1, np.uint64)
    parts = [np.broadcast_to(sets.get(node, nothing), n) for n, node in linearized.rows if n]
    rows = np.concatenate([nothing[:0], *parts])
    columns = np.nonzero(rows[:, np.newaxis] & bits)[1]
    return csr_pattern(np.bitwise_count(rows), columns, (rows.size, bits.size)), traffic
