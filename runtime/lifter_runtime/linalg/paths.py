"""Which edges of a computation lie on a path from its inputs to its outputs."""

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.patterns import compact_indices


def reached(sources: np.ndarray, targets: np.ndarray, starts: np.ndarray, size: int) -> np.ndarray:
    """A mask of the vertices that the edges lead to from `starts`, those included."""
    from scipy.sparse.csgraph import breadth_first_order

    ends = np.append(sources, np.full(starts.size, size)), np.append(targets, starts)
    graph = compact_indices(csr_array((np.ones(ends[0].size), ends), shape=(size + 1, size + 1)))
    mask = np.zeros(size + 1, dtype=bool)
    mask[breadth_first_order(graph, size, return_predecessors=False)] = True
    return mask[:size]


def without_idle_infinities(
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
) -> np.ndarray:
    """The weights, with zero for each infinity or NaN that every path multiplies by an exact zero.

    No derivative changes, and a solver that knows nothing of such zeros can use the result.
    """
    size = 1 + max(int(part.max(initial=0)) for part in (sources, targets, inputs, outputs))
    carries = weights != 0
    fed = reached(sources[carries], targets[carries], inputs, size)
    read = reached(targets[carries], sources[carries], outputs, size)
    return np.where(np.isfinite(weights) | (fed[sources] & read[targets]), weights, 0.0)
