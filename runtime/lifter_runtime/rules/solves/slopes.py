"""A function's Jacobian as traced values, so that it can be differentiated in its turn.

The function is cut out of the tape and planned like any other. The graph of its Jacobian is then
recorded on the tape, node by node.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import spsolve

from lifter_runtime.derivatives.coloring import color_columns
from lifter_runtime.derivatives.forward import NOT_FORMED
from lifter_runtime.derivatives.products import ProductGraphs
from lifter_runtime.derivatives.vector import SEEDS
from lifter_runtime.graph.index import Index
from lifter_runtime.graph.kinds import POINT, Input, Kind, Numbers, Parameter, Scatter, Take
from lifter_runtime.graph.nodes import Node, ancestry
from lifter_runtime.graph.operations import Operation
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.patterns import entry_rows, with_values
from lifter_runtime.planning.cache import plans
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.rules.operands import concatenated
from lifter_runtime.rules.solves.callbacks import InnerFunction, spliced
from lifter_runtime.structure.fragment import CAPTURED
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import (
    adopt,
    any_depends,
    call,
    current_tape,
    real,
    refuse,
)
from lifter_runtime.tracing.values.primitives import apply, move, sum_into, supplied

_BY_BLOCKS = Mode(named=False, method="blocks")


class TracedJacobian:
    """J = A - B D⁻¹ C at y, for a function from a flat array. Vectors may be matrices."""

    def __init__(self, function: Callable[[Any], Any], y: TracedArray) -> None:
        at = y.__values__.astype(float)
        fragment, captured = InnerFunction(function).fragment_at(at)
        memory, _ = fragment.run(at, captured.__values__)
        read, structure = spliced(fragment, y, captured, memory), fragment.structure
        trace = fragment.trace(at, captured.__values__)
        plan = self._plan = plans.plan(trace, _BY_BLOCKS, lambda: trace)
        self.shape = plan.num_outputs, y.size
        self._inputs, self._numbers = {POINT: y, CAPTURED: captured}, trace.numbers
        if plan.has_operators:
            if plan.num_all > y.size:
                refuse(NOT_FORMED.partition(". ")[0], "Take the inner solve out of this function")
            return
        solves = [k for site in plan.listing.solves_by_site.values() for k in site]
        z = concatenated([y, *[read(structure.solves[k].unknowns) for k in solves]], 0)
        for program in (plan.hidden_values, plan.whole_jacobian.program):
            values = _recorded(program.output, {POINT: z, CAPTURED: captured}, trace.numbers)
            self._entries = _spread(values, program.size)
            z = concatenated([z, self._entries], 0) if program is plan.hidden_values else z

    def times(self, v: Any, transposed: bool = False) -> Any:
        """J v, or Jᵀ v."""
        height, width = self.shape[::-1] if transposed else self.shape
        if self._plan.has_operators:
            return self._by_products(v, transposed)
        if self._whole.shape == self.shape and v.ndim == 1:
            places = entry_rows(self._whole), self._whole.indices
            rows, columns = places[::-1] if transposed else places
            return sum_into(self._entries * v[columns], rows, height)
        whole = self._oriented(transposed)
        product = whole[:, :width] @ v
        if self._whole.shape == self.shape:
            return product
        shared = call(spsolve, whole[height:, width:], product[height:])
        return product[:height] - whole[:height, width:] @ shared.reshape(-1, *v.shape[1:])

    def _by_products(self, v: Any, transposed: bool) -> Any:
        if v.ndim == 2:
            return call(np.stack, [self._by_products(column, transposed) for column in v.T], 1)
        graphs = ProductGraphs(self._plan.cut_rows, self.shape[1], stores=False)
        product = (graphs.transposed_times if transposed else graphs.times)(careful=True)
        values = _recorded(product, {**self._inputs, SEEDS: v}, self._numbers)
        return _spread(values, self.shape[transposed]).copy()

    @property
    def _whole(self) -> csr_array:
        if self._plan.has_operators:
            refuse(NOT_FORMED.partition(". ")[0], "Multiply by lifter.linearize's operator instead")
        return self._plan.whole_jacobian.whole

    def solve(self, b: Any, transposed: bool = False) -> Any:
        padding = np.zeros((self._whole.shape[0] - len(b), *b.shape[1:]))
        solution = call(spsolve, self._oriented(transposed), concatenated([b, padding], 0))
        return solution[: len(b)].reshape(b.shape)

    def formed(self) -> Any:
        if self._whole.shape == self.shape:
            return self._lifted
        pattern = self._plan.jacobian.pattern
        rows, colors = entry_rows(pattern), color_columns(pattern)
        if self.shape[0] <= colors.max(initial=0):
            entries = self.times(adopt(np.eye(self.shape[0])), True)[pattern.indices, rows]
        else:
            seeds = 1.0 * (colors[:, np.newaxis] == np.arange(colors.max() + 1))
            entries = self.times(adopt(seeds))[rows, colors[pattern.indices]]
        return _sparse(pattern, entries)

    def plain(self) -> LiftedMatrix:
        return LiftedMatrix.of(
            with_values(self._whole, self._entries.__values__.copy()), self.shape
        )

    @cached_property
    def _lifted(self) -> Any:
        return _sparse(self._whole, self._entries)

    def _oriented(self, transposed: bool) -> Any:
        return self._lifted.T.tocsr() if transposed else self._lifted


def gradient_of_sum(function: Callable[[Any], Any], y: Any) -> Any:
    """The traced gradient in y of the sum of a function's results, shaped like y."""
    y = asarray(y)
    jacobian = TracedJacobian(lambda flat: function(flat.reshape(y.shape)[()]), y.ravel())
    return jacobian.times(adopt(np.ones(jacobian.shape[0])), transposed=True).reshape(y.shape)


def _sparse(pattern: csr_array, entries: Any) -> Any:
    return call(csr_array, (entries, pattern.indices.copy(), pattern.indptr.copy()), pattern.shape)


def _recorded(output: Node, inputs: Mapping[Kind, Any], numbers: Numbers) -> TracedArray:
    """A node's values, given traced ones for the graph's inputs."""
    values: dict[Node, Any] = {}
    for node in ancestry([output]):
        kind, operands = node.kind, [values[operand] for operand in node.operands]
        if type(kind) in (Parameter, Input):
            values[node] = inputs[kind] if kind in inputs else adopt(numbers[kind].copy())  # type: ignore[index]
        else:
            with np.errstate(all="ignore"):
                values[node] = _applied(kind, operands)
    return values[output]


def _applied(kind: Kind, operands: list[Any]) -> Any:
    if not any_depends(operands):
        return adopt(np.array(kind.evaluate(*real(operands))))
    if isinstance(kind, Operation):
        return apply(kind, *operands, compute=kind.evaluate)
    if type(kind) is Take:
        return move(kind.index.take, operands[0])
    if type(kind) is Scatter:
        parts, targets = [], []
        for index, operand in zip(kind.indices, operands, strict=True):
            present = index.array >= 0 if index.has_absent else slice(None)
            parts.append(_spread(operand, index.size)[present])
            targets.append(Index.of(index.array[present]))
        if current_tape().is_small(sum(part.size for part in parts)):
            positions = np.concatenate([index.array for index in targets])
            return sum_into(concatenated(parts, 0), positions, kind.size)
        kind, operands = Scatter(kind.size, tuple(targets)), parts
    result = kind.evaluate(*[operand.__values__.astype(float) for operand in operands])
    return supplied(kind, np.array(result), *operands)


def _spread(values: TracedArray, size: int) -> TracedArray:
    return values if values.size == size else move(lambda a: np.broadcast_to(a, size), values)
