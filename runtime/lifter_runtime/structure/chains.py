"""Long chains of scalar additions, as `s += term` makes, found and turned into sums."""

from dataclasses import dataclass

import numpy as np

from lifter_runtime import costs
from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array
from lifter_runtime.structure.listing import Listing


@dataclass
class Sums:
    absorbed: Array  # a mask of the scalars that are only partial sums
    # For each term, sorted by sum: the scalar that is its sum, its address, and its sign.
    roots: Array
    addresses: Array
    negated: Array


def find_sums(listing: Listing) -> Sums:
    count, first = listing.num_scalars, listing.first_scalar
    if not count:
        none, no_flags = np.empty(0, np.intp), np.empty(0, bool)
        return Sums(no_flags, none, none, no_flags)
    subtracts = listing.scalars_of(ops.subtract)
    adds = subtracts | listing.scalars_of(ops.add)
    operands = listing.operands - first

    read_whole = [listing.outputs, listing.guards, *listing.equations, *listing.inner_equations]
    read_whole += [index for instruction in listing.instructions for index in instruction.operands]
    reads = np.concatenate([operands[operands >= 0], *map(listing.scalars_in, read_whole)])
    partial = adds & (np.bincount(reads, minlength=count) == 1)

    root, flipped = np.arange(count), np.zeros(count, dtype=bool)
    for side in (0, 1):
        parents = np.flatnonzero(adds & (operands[side] >= 0))
        parents = parents[partial[operands[side, parents]]]
        root[operands[side, parents]] = parents
        flipped[operands[side, parents]] = subtracts[parents] & bool(side)
    climbing = np.flatnonzero(root[root] != root)
    while climbing.size:  # pointer jumping: each pass doubles how far up its chain one points
        flipped[climbing] ^= flipped[root[climbing]]
        root[climbing] = root[root[climbing]]
        climbing = climbing[root[root[climbing]] != root[climbing]]

    in_sum = np.bincount(root, minlength=count)[root] >= costs.LONG_CHAIN
    absorbed = in_sum & (root != np.arange(count))
    links = np.flatnonzero(in_sum)
    links = links[np.argsort(root[links], kind="stable")]
    sides = operands[:, links].T
    is_term = (sides < 0) | ~absorbed[np.maximum(sides, 0)]
    negated = np.stack([flipped[links], flipped[links] ^ subtracts[links]], axis=1)
    roots = np.repeat(root[links], 2)[is_term.ravel()]
    return Sums(absorbed, roots, sides[is_term] + first, negated[is_term])
