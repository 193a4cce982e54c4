"""Choosing between the two routes to a Jacobian's values: by blocks, or by colours.

Blocks compute only the entries that can be nonzero, but each block takes nodes of its own. Colours
compute zeros too, but all in one node, and a dense matrix multiplies all of them in one BLAS call.
So colours win where a program is too long to compile, and in chains of small dense products.
"""

from typing import TYPE_CHECKING

import numpy as np

from lifter_runtime import costs
from lifter_runtime.derivatives.forward import Forward
from lifter_runtime.derivatives.matrix import stored_values
from lifter_runtime.graph.kinds import POINT, Product
from lifter_runtime.graph.nodes import Graph, Node, Rows, ancestry
from lifter_runtime.planning.matrix import SparseMatrix

if TYPE_CHECKING:
    from lifter_runtime.derivatives.bitsets import Traffic
    from lifter_runtime.derivatives.vector import LinearizedGraph


def by_colors_alone(
    graph: Graph, rows: Rows, num_columns: int, method: str | None
) -> SparseMatrix | None:
    """The Jacobian with no block sweep, if it has few columns and colours are chosen."""
    from lifter_runtime.derivatives.bitsets import detect_pattern
    from lifter_runtime.derivatives.vector import LinearizedGraph

    if method == "blocks" or num_columns > costs.FEW_UNKNOWNS:
        return None
    if method is None and not _may_favour_colors(rows, num_columns):
        return None
    linearized = LinearizedGraph(rows, num_columns)
    pattern, traffic = detect_pattern(linearized)

    def blocks() -> Node:
        return stored_values(graph, Forward().run(rows), num_columns)[1]

    matrix = SparseMatrix(pattern, blocks)
    rival = np.inf if method else _blocks_seconds(traffic)
    return matrix if _color_if_cheaper(matrix, linearized, rival) else None


def choose_route(matrix: SparseMatrix, rows: Rows, method: str | None) -> None:
    """Switch a matrix from its blocks to colours, if those are asked for or cheaper."""
    from lifter_runtime.derivatives.vector import LinearizedGraph

    # Once compiled, blocks were the quicker on every program that `benchmarks/` measures.
    if method == "colors" or (method is None and matrix.program.is_too_long):
        rival = np.inf if method else matrix.program.numpy_seconds
        _color_if_cheaper(matrix, LinearizedGraph(rows, matrix.whole.shape[1]), rival)


def _color_if_cheaper(matrix: SparseMatrix, linearized: LinearizedGraph, rival: float) -> bool:
    from lifter_runtime.derivatives.coloring import Coloring
    from lifter_runtime.planning.colored import ColoredJacobian

    affordable = rival / costs.COLORS_MARGIN
    typical = float(np.median(np.diff(matrix.whole.indptr))) if matrix.whole.nnz else 0.0
    if _colors_seconds(linearized, typical) > affordable:  # a row needs as many as it is long
        return False
    coloring = Coloring.of(matrix.whole)
    if _colors_seconds(linearized, coloring.num_colors, coloring.wide_rows.size) > affordable:
        return False
    matrix.colored = ColoredJacobian(linearized, matrix.whole, coloring)
    return True


def _may_favour_colors(rows: Rows, num_columns: int) -> bool:
    """A look that costs next to nothing, so that ordinary programs pay for no closer one."""
    nodes = [n for n in ancestry(node for _, node in rows) if n.varies and n.kind is not POINT]
    is_long = len(nodes) * num_columns > costs.MAX_COMPILED_NODES and len(nodes) > costs.LONG_GRAPH
    is_chain = sum(type(node.kind) is Product for node in nodes) > 1
    largest = max((node.size for node in nodes), default=0)
    return (is_long or is_chain) and largest * num_columns <= costs.SMALL_TANGENTS


def _colors_seconds(linearized: LinearizedGraph, forward: float, reverse: int = 0) -> float:
    """One evaluation with this many seeds in each direction."""
    from lifter_runtime.derivatives.vector import is_matrix_product

    nodes = elements = products = 0.0
    for node, found in linearized.dependences.items():
        for d in found:
            # A partial is broadcast to all seeds, and then multiplies them.
            own = 1 if d.partial.literal else 2 + d.partial.varies
            nodes += own * (1 + bool(reverse))
            elements += own * d.rows.size * reverse
            if isinstance(node.kind, Product) and is_matrix_product(node, d):
                products += costs.product_seconds(d.rows.size * forward, node.kind.is_full)
            else:
                elements += own * d.rows.size * forward
    return costs.warm_seconds(nodes, elements) + products


def _blocks_seconds(traffic: list[Traffic]) -> float:
    """One evaluation by blocks, foreseen from how full the tangents are."""
    from lifter_runtime.derivatives.vector import is_matrix_product

    nodes = elements = gathered = 0.0
    for node, d, widest, entries in traffic:
        if is_matrix_product(node, d):
            gathered += entries * (widest > 1)  # the first product's tangent is the matrix itself
        else:
            nodes += (widest if widest <= costs.MAX_BLOCKS else 2) + d.partial.varies
            elements += entries
    return costs.warm_seconds(nodes, elements) + costs.GATHERED_PER_ELEMENT * gathered
