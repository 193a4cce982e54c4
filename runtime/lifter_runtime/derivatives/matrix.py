"""The graphs of a Jacobian's stored values, and of its transpose times a vector."""

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.derivatives.pattern import csr_pattern, number_entries
from lifter_runtime.derivatives.tangent import Tangent
from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.nodes import Graph, Node


def stored_values(
    graph: Graph, tangents: list[Tangent], num_columns: int
) -> tuple[csr_array, Node]:
    """The pattern of the stacked tangents, and the node that is its `data`."""
    counts, all_columns, parts, start = [], [], [], 0
    for tangent in tangents:
        blocks = list(tangent.aligned())
        indices = [(rows, columns) for rows, columns, _ in blocks]
        row_counts, columns, places = number_entries(indices, tangent.size, start)
        counts.append(row_counts)
        all_columns.append(columns)
        parts += [(index, block[2]) for index, block in zip(places, blocks, strict=True)]
        start += columns.size
    shape = sum(tangent.size for tangent in tangents), num_columns
    pattern = csr_pattern(np.concatenate(counts), np.concatenate(all_columns), shape)
    return pattern, graph.scatter(start, parts)


def transposed_product(
    graph: Graph, tangents: list[Tangent], weights: list[Node], size: int
) -> Node:
    """Jᵀ w, for the stacked tangents and a weight node for each: reverse mode, as a graph."""
    return graph.scatter(
        size,
        [
            (columns, ops.scale(graph.take(weight, rows), value))
            for tangent, weight in zip(tangents, weights, strict=True)
            for rows, columns, value in tangent
        ],
    )
