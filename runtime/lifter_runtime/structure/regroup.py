"""Which scalar operations can run side by side, as one array operation.

Each scalar gets a *signature*: a number that stands for its operation and its operands' signatures,
as in a compiler's value numbering. In `for i in range(n): y[i] = exp(x[i]) * x[i]`, every `exp` has
one signature and every product another, so the loop becomes two *groups* of n scalars. A group's
*depth* is the length of the longest chain of groups that leads to it.
"""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from lifter_runtime import costs
from lifter_runtime.graph.index import Array
from lifter_runtime.structure.chains import Sums
from lifter_runtime.structure.listing import Listing

SUM = -1  # the code of a flattened chain of additions


@dataclass
class Groups:
    members: list[Array]  # the scalars of each group, in the order they ran
    codes: list[int]
    depths: list[int]
    instruction_depths: list[int]  # a group or instruction reads only shallower ones


def regroup(listing: Listing, sums: Sums, columns: Array) -> Groups:
    """Group the scalars whose expressions have the same shape.

    A scalar with a column is an unknown to its readers, which ends their dependence on it.
    """
    count, num_arrays = listing.num_scalars, len(listing.instructions)
    codes = listing.codes.copy()
    codes[sums.roots] = SUM
    active = np.flatnonzero(~sums.absorbed & (listing.scalar_columns < 0))
    as_read = np.arange(num_arrays + count)
    as_read[num_arrays:][columns >= 0] = num_arrays + count
    left, right = as_read[listing.units(listing.operands[:, active])].tolist()
    terms = as_read[listing.units(sums.addresses)].tolist()
    roots, firsts = np.unique(sums.roots, return_index=True)
    ends = [*firsts[1:].tolist(), len(terms)][: roots.size]
    spans = dict(
        zip(
            (roots + num_arrays).tolist(),
            map(slice, firsts.tolist(), ends, strict=False),
            strict=True,
        )
    )

    # Each instruction is its own signature, and the next stands for any unknown.
    signatures = [*range(num_arrays), *[num_arrays] * (count + 1)]
    depths, signature_codes = [0] * (num_arrays + 1), [0] * (num_arrays + 1)
    table: dict[Any, int] = {}
    scalars = zip((active + num_arrays).tolist(), codes[active].tolist(), left, right, strict=True)
    stops = np.searchsorted(active, [i.scalars_before for i in listing.instructions[:-1]] + [count])
    for number, run in enumerate(np.diff(stops, prepend=0).tolist()):
        for unit, code, a, b in islice(scalars, run):
            if code == SUM:
                key: Any = (code, *set(map(signatures.__getitem__, terms[spans[unit]])))
            else:
                key = (code, signatures[a], signatures[b])
            signature = table.get(key)
            if signature is None:
                signature = table[key] = len(depths)
                depths.append(1 + max([depths[operand] for operand in key[1:]]))
                signature_codes.append(code)
            signatures[unit] = signature
        read = as_read[listing.reads[number]].tolist()
        depths[number] = 1 + max([depths[signatures[unit]] for unit in read]) if read else 0

    labels = np.array(signatures)[active + num_arrays]
    by_depth = np.array(depths) * (max(signature_codes) + 2) + signature_codes
    order_by = by_depth[labels] if len(table) > costs.MAX_SIGNATURES else labels
    order = np.argsort(order_by.astype(np.min_scalar_type(order_by.max(initial=0))), kind="stable")
    starts = np.flatnonzero(np.diff(order_by[order], prepend=-1))
    chosen = labels[order[starts]].tolist()
    return Groups(
        np.split(active[order], starts[1:]) if active.size else [],
        [signature_codes[signature] for signature in chosen],
        [depths[signature] for signature in chosen],
        depths[:num_arrays],
    )
