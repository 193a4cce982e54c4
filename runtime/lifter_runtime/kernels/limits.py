"""A program evaluated on power series, to find its limits along a ray."""

from collections.abc import Mapping, Sequence

import numpy as np

from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import Kind, Product, Scan, Scatter, Stepwise, Take
from lifter_runtime.graph.operations import OPERATIONS, Operation
from lifter_runtime.kernels.program import Program
from lifter_runtime.kernels.series import UNKNOWN, PowerSeries, cancelled


def run_on_series(
    program: Program, constants: list[Array], inputs: Mapping[Kind, PowerSeries]
) -> PowerSeries:
    values = {node: inputs[node.kind] for node in program.inputs}
    values.update(zip(program.constants, map(PowerSeries.constant, constants), strict=True))
    last_use = {operand: node for node in program.varying for operand in node.operands}
    for node in program.varying:
        values[node] = _evaluate(node.kind, [values[operand] for operand in node.operands])
        for operand in node.operands:
            if last_use[operand] is node:
                values.pop(operand, None)
    return values[program.output].moved(lambda array: np.broadcast_to(array, program.size))


def joined(parts: Sequence[PowerSeries]) -> PowerSeries:
    terms = {
        e: np.concatenate([part.terms.get(e, np.zeros(part.order.size)) for part in parts])
        for e in {exponent for part in parts for exponent in part.terms}
    }
    return PowerSeries(terms, np.concatenate([part.order for part in parts]), parts[0].length)


def _evaluate(kind: Kind, operands: list[PowerSeries]) -> PowerSeries:
    if isinstance(kind, Operation):
        return PowerSeries.apply(kind, *operands)
    if type(kind) is Take:
        return operands[0].moved(kind.evaluate)
    if type(kind) is Scatter:
        return _scatter(kind, operands)
    if type(kind) is Product:
        terms = operands[0] * operands[1].moved(kind.columns.take)
        return _scatter(Scatter(kind.shape[0], (kind.rows,)), [terms])
    if type(kind) is Scan:
        return _scan(kind, operands[0])
    # Of any other function only the value is known. A step function stays on the step it is on.
    values = kind.evaluate(*[series.limit for series in operands])
    gap = min(series.motion.leading[0].min(initial=np.inf) for series in operands)
    order = np.inf if type(kind) is Stepwise else gap if gap > 0 else UNKNOWN
    length = max(series.length for series in operands)
    return PowerSeries.tidied({0.0: values}, np.full(values.size, order), length)


def _scatter(kind: Scatter, operands: list[PowerSeries]) -> PowerSeries:
    order = np.full(kind.size + 1, np.inf)  # absent positions land on the last
    for index, series in zip(kind.indices, operands, strict=True):
        np.minimum.at(order, index.array, np.broadcast_to(series.order, index.size))
    terms = {}
    for exponent in {exponent for series in operands for exponent in series.terms}:
        parts = [series.terms.get(exponent, np.zeros(1)) for series in operands]
        terms[exponent] = kind.evaluate(*parts)
        if not kind.is_tiling:
            sizes = kind.evaluate(*map(abs, parts))
            terms[exponent] = cancelled(terms[exponent], sizes, exponent)
    return PowerSeries.tidied(terms, order[:-1], max(series.length for series in operands))


def _scan(kind: Scan, totals: PowerSeries) -> PowerSeries:
    """By doubling: after each pass, an element has taken in twice as many of those before it."""
    places, reach = np.arange(totals.order.size).reshape(kind.shape), 1
    while reach < kind.shape[1]:
        done, earlier, later = (
            Index.of(part.ravel())
            for part in (places[:, :reach], places[:, :-reach], places[:, reach:])
        )
        pair = totals.moved(earlier.take), totals.moved(later.take)
        parts = [totals.moved(done.take), PowerSeries.apply(OPERATIONS[kind.function], *pair)]
        totals, reach = _scatter(Scatter(places.size, (done, later)), parts), 2 * reach
    return totals
