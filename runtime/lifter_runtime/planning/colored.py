"""A Jacobian by colours: seed, make one vector forward pass, and decompress.

Columns that share no row can share a seed, as no two of their entries are then added together
(Curtis, Powell and Reid, 1974, "On the estimation of sparse Jacobian matrices"). For a tridiagonal
J, the three seeds (1,0,0,1,0,0,…), (0,1,0,0,1,0,…) and (0,0,1,0,0,1,…) give three products, in
which the entry (i, j) stands alone: it is element i of product j % 3.

Wide rows are found in the same way from the transposed product, with colours of their own.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.derivatives.coloring import Coloring, color_columns
from lifter_runtime.derivatives.vector import SEEDS, LinearizedGraph
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import Inputs
from lifter_runtime.graph.nodes import Node
from lifter_runtime.kernels.program import Program
from lifter_runtime.linalg.memory import require_memory
from lifter_runtime.linalg.patterns import entry_rows, ones_like, transposed

_NO_COLOR = -1


class ColoredPass(NamedTuple):
    program: Program
    seeds: Inputs
    entries: Index  # the stored values that it finds
    places: Index  # where each stands in the program's result


class ColoredJacobian:
    """The passes that together find every stored value of a pattern."""

    def __init__(self, linearized: LinearizedGraph, pattern: csr_array, coloring: Coloring) -> None:
        (height, width), wide = pattern.shape, coloring.wide_rows
        rows, columns = entry_rows(pattern), pattern.indices
        row_colors = np.full(height, _NO_COLOR)
        if wide.size:
            row_colors[wide] = color_columns(transposed(ones_like(pattern, bool)[wide]))
        is_wide = row_colors != _NO_COLOR
        most = max(1, costs.MAX_PASS_ELEMENTS // linearized.largest)

        def passes(
            product: Callable[[int], Node], colors: Array, of_entries: Array, at: Array, size: int
        ) -> list[ColoredPass]:
            """Entry k stands at `at[k]` among the `size` results for the colour `of_entries[k]`."""
            count = int(of_entries.max(initial=_NO_COLOR)) + 1
            if not count:
                return []
            require_memory(count * colors.size // 4)
            batch = -(-count // -(-count // most))  # as even as the fewest passes allow
            program, found = Program(product(batch), batch * size, watches=True), []
            for first in range(0, count, batch):
                seeds = (colors == np.arange(first, first + batch)[:, np.newaxis]).astype(float)
                entries = np.flatnonzero((first <= of_entries) & (of_entries < first + batch))
                places = Index.of((of_entries[entries] - first) * size + at[entries])
                found.append(
                    ColoredPass(program, {SEEDS: seeds.ravel()}, Index.of(entries), places)
                )
            return found

        self.forward = passes(
            lambda batch: linearized.product(batch, ~is_wide),
            coloring.colors,
            np.where(is_wide[rows], _NO_COLOR, coloring.colors[columns]),
            rows,
            height,
        )
        self.reverse = passes(
            lambda batch: linearized.transposed_product(batch, is_wide),
            row_colors,
            row_colors[rows],
            columns,
            width,
        )

    def fill(self, run: Callable[[Program, Array, Inputs], Array], z: Array, out: Array) -> None:
        for program, seeds, entries, places in (*self.forward, *self.reverse):
            entries.put(out, places.take(run(program, z, seeds)))
