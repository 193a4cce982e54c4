"""The values that a long scalar loop carries from one pass to the next.

In `for t in times: y = y + h * sin(y)` each pass reads the last, so no two can run side by side.
Once every y is an unknown, each pass reads only unknowns, and all can. These y are the *carried*
scalars. To find them, take the graph of which place in the source reads which. A recurrence is a
cycle in it, and a carried value is one that flows backwards through the source.
"""

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.record import Trace
from lifter_runtime.graph.sites import Site
from lifter_runtime.structure.chains import Sums
from lifter_runtime.structure.listing import Listing


def carried_scalars(listing: Listing, sums: Sums, located: Trace, longest: int) -> Array:
    """The scalars to cut so that no recurrence is more than `longest` operations deep."""
    from scipy.sparse.csgraph import connected_components

    num_arrays = len(listing.instructions)
    sites = np.array([*located.instruction_sites, 0, *located.scalar_sites])
    sources, targets = _edges(listing, sums)
    carried = np.zeros(sites.size, dtype=bool)
    named = np.concatenate([np.zeros(num_arrays, dtype=bool), listing.scalar_columns >= 0])
    while True:
        kept = ~(carried | named)[sources]
        sources, targets = sources[kept], targets[kept]
        pairs = sites[sources], sites[targets]
        shape = (len(located.sites),) * 2
        cycles = connected_components(
            csr_array((np.ones(sources.size), pairs), shape), connection="strong"
        )[1]
        inside = cycles[pairs[0]] == cycles[pairs[1]]
        sources, targets = sources[inside], targets[inside]
        cycle = cycles[sites[sources]]

        depths = [0] * sites.size
        for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
            if depths[source] >= depths[target]:
                depths[target] = depths[source] + 1
        is_long = np.isin(cycle, cycle[np.array(depths)[targets] > longest])

        distinct, which = np.unique(sites[sources] * shape[0] + sites[targets], return_inverse=True)
        nesting = np.array(
            [
                _loop_nesting(*(located.sites[s] for s in divmod(pair, shape[0])))
                for pair in distinct
            ]
        )[which]
        nesting = np.where(is_long & (sources >= num_arrays), nesting, np.inf)
        outermost = np.full(shape[0], np.inf)
        np.minimum.at(outermost, cycle, nesting)
        chosen = np.isfinite(nesting) & (nesting == outermost[cycle])
        if not chosen.any():
            return np.flatnonzero(carried[num_arrays:])
        carried[sources[chosen]] = True


def _loop_nesting(source: Site, target: Site) -> float:
    """How many calls deep the loop is that carries a value back; infinite if it flows on."""
    for depth, (a, b) in enumerate(zip(source.frames, target.frames, strict=False)):
        if a != b:
            return depth if a.offset >= b.offset else np.inf
    return len(source.frames)


def _edges(listing: Listing, sums: Sums) -> tuple[Array, Array]:
    """Which unit reads which, in the order of the run."""
    num_arrays = len(listing.instructions)
    plain = ~sums.absorbed & (listing.scalar_columns < 0)
    plain[sums.roots] = False
    scalars = np.flatnonzero(plain)
    read = listing.reads
    sources = np.concatenate(
        [
            listing.units(np.concatenate([*listing.operands[:, scalars], sums.addresses])),
            [unit for units in read for unit in units],
        ]
    ).astype(np.intp)
    readers = np.repeat(np.arange(num_arrays), list(map(len, read)))
    targets = np.concatenate([np.concatenate([scalars, scalars, sums.roots]) + num_arrays, readers])
    before = [instruction.scalars_before - 0.5 for instruction in listing.instructions]
    order = np.argsort(
        np.concatenate([before, np.arange(listing.num_scalars)])[targets], kind="stable"
    )
    return sources[order], targets[order]
