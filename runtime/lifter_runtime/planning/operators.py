"""The programs of a Jacobian that has operators in it, and so is applied and not stored."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NoReturn

import numpy as np

from lifter_runtime import costs
from lifter_runtime.derivatives.forward import NOT_FORMED
from lifter_runtime.derivatives.pattern import csr_pattern
from lifter_runtime.derivatives.products import PARTIALS, ProductGraphs
from lifter_runtime.derivatives.vector import SEEDS
from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import WEIGHTS, Inputs, Stepwise
from lifter_runtime.graph.nodes import Node, Rows, ancestry
from lifter_runtime.graph.operators import Operator, Transform
from lifter_runtime.kernels.program import Program
from lifter_runtime.linalg.lifted import LiftedMatrix, LiftedPattern
from lifter_runtime.linalg.memory import require_memory
from lifter_runtime.linalg.operator_matrix import MatrixAction, OperatorMatrix
from lifter_runtime.planning.cuts import differentiate
from lifter_runtime.planning.matrix import Run, SparseMatrix

# Beside a kink: far enough not to be rounded away, and near enough to change no other slope.
_FROM_ZERO, _BESIDE = 1e-60, 1e-9


class OperatorPrograms:
    """For some rows in the first `num_columns` unknowns, whose other running sums have been cut."""

    def __init__(self, rows: Rows, num_columns: int) -> None:
        self.rows, self.graphs = rows, ProductGraphs(rows, num_columns)
        self.shape = self.graphs.num_rows, num_columns
        kinds = [node.kind for node in self.graphs.dependences if type(node.kind) is Transform]
        self._transforms = list(dict.fromkeys((k.name, k.shape, k.axes) for k in kinds))
        self._programs: dict[tuple[bool, ...], Program] = {}

    @cached_property
    def _partials(self) -> Program:
        rows = self.graphs.partials
        return Program(self.graphs.graph.concatenate(rows), sum(n for n, _ in rows), watches=True)

    def _program(self, transposed: bool, careful: bool) -> Program:
        if (key := (transposed, careful)) not in self._programs:
            product = self.graphs.transposed_times if transposed else self.graphs.times
            size = self.shape[transposed]
            self._programs[key] = Program(product(None, careful), size)
        return self._programs[key]

    def at(self, run: Run, z: Array, others: Inputs | None = None) -> MatrixAction:
        """The products at a point. At a kink they are the means of those on either side."""
        fired: list[bool] = []
        sides = [run(self._partials, z, others, fired=fired)]
        if fired:
            uneven = 1.5 + np.cos(np.arange(z.size) ** 2.0) / 2
            step = uneven * np.where(z == 0, _FROM_ZERO, _BESIDE * np.abs(z))
            around = [run(self._partials, z + side * step, others) for side in (1, -1)]
            faults = [np.count_nonzero(~np.isfinite(side)) for side in (*around, *sides)]
            # A side that lies outside the function's domain doesn't count.
            sides = [s for s, n in zip(around, faults, strict=False) if n <= min(faults)] or sides
        is_careful = [not np.isfinite(side).all() for side in sides]

        def product(vector: Array, transposed: bool = False) -> Array:
            seeds = np.ascontiguousarray(vector, dtype=float)
            first, *more = (
                run(self._program(transposed, careful), z, {SEEDS: seeds, PARTIALS: side})
                for side, careful in zip(sides, is_careful, strict=True)
            )
            return (first + more[0]) / 2 if more else first

        return MatrixAction(product, not any(is_careful))

    def matrix(
        self, run: Run, z: Array, shape: tuple[int, int], others: Inputs | None = None
    ) -> OperatorMatrix:
        """The Jacobian in the first unknowns, with the rest eliminated."""

        def sparse_part() -> LiftedMatrix:
            return self._sparse_part(partial(run, others=others), z, shape)

        z, count = z.copy(), self.shape[1] - shape[1]
        return OperatorMatrix(self.at(run, z, others), shape, count, sparse_part, self._transforms)

    @cached_property
    def curvature(self) -> OperatorPrograms:
        """The Hessian of `WEIGHTS` times the rows, as the Jacobian of their gradient."""
        graphs = ProductGraphs(self.rows, self.shape[1], stores=False)
        weights = graphs.graph.input(Index.range(self.shape[0]), WEIGHTS)
        gradient = graphs.transposed_times(weights, careful=True)
        return OperatorPrograms([(self.shape[1], gradient)], self.shape[1])

    @cached_property
    def _sparse_part(self) -> Callable[[Run, Array, tuple[int, int]], LiftedMatrix]:
        """What gives the Jacobian with each operator's result held still, for a J's shape."""
        image: dict[Node, Node] = {}
        graph, width = self.graphs.graph, self.shape[1]
        for node in ancestry(node for _, node in self.rows):
            kind = node.kind
            if isinstance(kind, Operator):
                kind = Stepwise(kind.evaluate, tuple((o.size,) for o in node.operands), (), False)
            image[node] = graph.node(kind, tuple(image[o] for o in node.operands), node.size)
        found = differentiate([(n, image[row]) for n, row in self.rows], width, costs.HIDDEN_CUTS)
        cuts = [(cut.size, cut) for cut in found.cuts]
        hidden = Program(graph.concatenate(cuts), sum(size for size, _ in cuts))
        matrix = SparseMatrix.of(graph, found.tangents, width + hidden.size)
        patterns: dict[tuple[int, int], LiftedPattern] = {}

        def values(run: Run, z: Array, shape: tuple[int, int]) -> LiftedMatrix:
            whole = np.concatenate([z, run(hidden, z)]) if hidden.size else z
            pattern = patterns.get(shape) or patterns.setdefault(
                shape, LiftedPattern(matrix.whole, shape)
            )
            return LiftedMatrix(pattern, run(matrix.program, whole))

        return values


class FormedMatrix(SparseMatrix):
    """Such a Jacobian when it is asked for after all: full, and found one line at a time."""

    def __init__(self, programs: OperatorPrograms) -> None:
        height, width = programs.shape
        require_memory(height * width)
        whole = csr_pattern(
            np.full(height, width), np.tile(np.arange(width), height), (height, width)
        )
        super().__init__(whole, _refuse)
        self._programs = programs

    def whole_values(self, run: Run, z: Array, others: Inputs | None, out: Array) -> Array:
        product, shape = self._programs.at(run, z, others).times, self.whole.shape
        is_wide = shape[0] < shape[1]
        lines, seed = out.reshape(shape) if is_wide else out.reshape(shape).T, np.zeros(min(shape))
        for number, line in enumerate(lines):
            seed[number - 1], seed[number] = 0.0, 1.0
            line[:] = product(seed, is_wide)
        return out


def _refuse() -> NoReturn:
    raise TraceError(NOT_FORMED)
