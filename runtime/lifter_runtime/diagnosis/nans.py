"""The line of the user's program that first makes a NaN or an infinity, in F or in its slopes.

The tape is run again and read as a graph, with a vertex for each number and an edge from each
operand to its result. The culprit is the earliest vertex from which the fault can reach F.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.api.factors import TapeEdges, tape_edges
from lifter_runtime.derivatives.zeros import settled, settled_matrix
from lifter_runtime.diagnosis.naming import entries
from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import Kind, Parameter, Product, Scan, Scatter, Stepwise
from lifter_runtime.graph.operations import Operation
from lifter_runtime.graph.sites import Frame, caller_among
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.reachability import Edges
from lifter_runtime.linalg.triangular import Substitution
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.planning.recording import record
from lifter_runtime.structure.listing import Listing
from lifter_runtime.structure.replay import replay
from lifter_runtime.tracing.nesting import entry
from lifter_runtime.tracing.trace import Call, trace
from lifter_runtime.tracing.world.marks import Lifting


@dataclass(frozen=True)
class NanOrigin:
    sentence: str  # with no full stop, and none of the user's text
    frame: Frame | None = None

    def __str__(self) -> str:
        if self.frame is None:
            return f"{self.sentence}."
        text = " ".join(map(str.strip, self.frame.text.splitlines()))
        place = f"{self.frame.filename}:{self.frame.line}"
        return f"{self.sentence}, at {place}{f': `{text}`' if text else ''}."


def first_nan(call: Call, x: Array) -> str | None:
    """A sentence on why F or its Jacobian isn't finite at x, or None if both are. Never raises."""
    origin = nan_origin(call, x)
    return None if origin is None else str(origin)


@np.errstate(all="ignore")
def nan_origin(call: Call, x: Array) -> NanOrigin | None:
    # The caller is reporting a failure already, which another one here must not replace.
    with suppress(Exception):
        run = _LocatedRun(call, x)
        if not np.isfinite(run.memory[run.outputs]).all():
            return run.value_origin()
        # Only the real Jacobian knows which 0 × ∞ have limits.
        jacobian = unlifted_jacobian(call, x)
        if not jacobian.is_finite:
            rows = np.flatnonzero(~np.isfinite(jacobian.times(np.ones(x.size))))
            return run.slope_origin(rows) if rows.size else None
    return None


def unlifted_jacobian(call: Call, x: Array) -> LiftedMatrix:
    """F's own Jacobian, with no lifts but the hidden cuts."""
    branch, _ = record(call, x, Mode(named=False))
    return settled_matrix(branch.lifted_jacobian(x.ravel()))


class _LocatedRun:
    """Every number that the function computes at x, by its address, and where it was computed."""

    def __init__(self, call: Call, x: Array) -> None:
        self.trace = trace(call, x, Lifting(False), locate=True)
        self._inputs = call.input_form(x.shape)
        self._outputs = call.output_form(self.trace.structure.output_shape)
        self.listing = Listing(self.trace.structure)
        self.memory = replay(self.listing, self.trace.numbers, x.ravel())
        self.outputs = self.listing.outputs.array

    @cached_property
    def _edges(self) -> TapeEdges:
        listing = self.listing
        parts = [*tape_edges(listing, listing.instructions, self.memory), *self._other_steps()]
        return TapeEdges(*map(np.concatenate, zip(*parts, strict=True)))

    def _other_steps(self) -> Iterator[TapeEdges]:
        """Through copies, step functions and solvers, which can pass on a NaN with no partial."""
        listing = self.listing
        yield TapeEdges.of(np.empty(0, np.intp), np.empty(0, np.intp), 0.0)
        groups: list[tuple[Kind, Array, list[Array]]] = []
        for operation in listing.operations:
            members = np.flatnonzero(listing.scalars_of(operation))
            groups.append(
                (operation, members + listing.first_scalar, [*listing.operands[:, members]])
            )
        for kind, reads, start, size, _ in listing.instructions:
            if kind is ops.positive or _is_step(kind):
                groups.append((kind, np.arange(start, start + size), [i.array for i in reads]))
        for solve in listing.solves:
            for operand in solve.operands:
                if (bad := operand.array[~np.isfinite(self.memory[operand.array])]).size:
                    yield TapeEdges.of(bad[:1], solve.unknowns.array, 0.0, True)
        for kind, results, operands in groups:
            if kind is ops.positive:
                yield TapeEdges.of(operands[0], results, 1.0)
            elif _is_step(kind):
                for operand in operands:
                    if operand.size == results.size:
                        yield TapeEdges.of(operand, results, 0.0, True)
                    elif (nans := operand[np.isnan(self.memory[operand])]).size:
                        # Which result reads which entry is unknown, so the first stands for all.
                        yield TapeEdges.of(nans[:1], results, 0.0, True)

    def value_origin(self) -> NanOrigin:
        steps, memory = self._edges, self.memory
        is_bad, is_nan = ~np.isfinite(memory), np.isnan(memory)
        passes = is_bad[steps.sources] & is_bad[steps.targets]
        passes &= ~(
            self._results_of(lambda kind: kind is ops.where)[steps.targets] & (steps.partials == 0)
        )
        # An infinity isn't to blame for a result that another operand makes NaN anyway.
        inherits_nan = np.zeros(memory.size, bool)
        inherits_nan[steps.targets[passes & is_nan[steps.sources]]] = True
        passes &= is_nan[steps.sources] | ~inherits_nan[steps.targets]
        # A table look-up hands a NaN on as a finite position, from one step function to the next.
        edges = Edges(steps.sources, steps.targets, memory.size)
        is_flat = self._results_of(_is_step)[steps.targets]
        passes |= is_flat & edges.only(is_flat).reached(np.flatnonzero(is_nan))[steps.sources]
        edges = edges.only(passes)
        matters = edges.reversed().reached(self.outputs[is_bad[self.outputs]])
        edges = edges.only(matters[edges.targets])
        matters[edges.targets] = False
        origin = self._earliest(np.flatnonzero(matters))

        rows = np.flatnonzero(edges.reached(np.array([origin]))[self.outputs])
        effect = f"{self._named(rows)} {'is' if rows.size == 1 else 'are'} not finite"
        value = _number(memory[origin])
        if origin < self.listing.num_inputs:
            unknown = entry("x", origin, self._inputs)
            return NanOrigin(f"{effect}, because {unknown} is {value}")
        if type(self._kind_at(origin)) is not Parameter:
            cause = f"{self._computation(origin)} gives {value}"
            return NanOrigin(f"{effect}, because {cause}", self._frame(origin))
        readers = edges.targets[edges.sources == origin]
        frame = self._frame(self._earliest(readers)) if readers.size else None
        return NanOrigin(f"{effect}, because {value} comes in with constant data", frame)

    def slope_origin(self, rows: Array) -> NanOrigin:
        """For the rows of the Jacobian that aren't finite."""
        steps, inputs, outputs = self._edges, np.arange(self.listing.num_inputs), self.outputs[rows]
        edges = Edges(steps.sources, steps.targets, self.memory.size)
        partials = settled(edges, steps.partials, steps.switches, inputs, outputs)
        edges, partials = edges.only(partials != 0), partials[partials != 0]
        steep = edges.targets[~np.isfinite(partials)]
        if not steep.size:  # each partial is finite, but not their product
            links = csr_array((abs(partials), (edges.targets, edges.sources)), (edges.size,) * 2)
            seed = 1.0 * (np.arange(edges.size) < inputs.size)[:, np.newaxis]
            overflows = ~np.isfinite(Substitution(links).dense(links, seed)[:, 0])
            steep = np.flatnonzero(overflows & edges.reversed().reached(outputs))
        if not steep.size:
            return NanOrigin(f"The slope of {self._named(rows)} is not finite")
        origin = self._earliest(steep)
        rows = rows[edges.reached(np.array([origin]))[outputs]]
        cause = f"that of {self._computation(origin)} isn't"
        sentence = f"The slope of {self._named(rows)} is not finite, because {cause}"
        return NanOrigin(sentence, self._frame(origin))

    def _results_of(self, is_wanted: Callable[[Kind], bool]) -> Array:
        """A mask of the addresses that array instructions of some kinds write."""
        mask = np.zeros(self.memory.size, bool)
        for kind, _, start, size, _ in self.listing.instructions:
            mask[start : start + size] = is_wanted(kind)
        return mask

    def _named(self, rows: Array) -> str:
        return entries("F", rows, self._outputs)

    def _earliest(self, addresses: Array) -> int:
        listing = self.listing
        arrays = [2 * instruction.scalars_before for instruction in listing.instructions]
        times = np.append(arrays, 2 * np.arange(listing.num_scalars) + 1)
        return int(addresses[np.lexsort([addresses, times[listing.units(addresses)]])[0]])

    def _unit(self, address: int) -> int:
        return int(self.listing.units(np.array([address]))[0])

    def _kind_at(self, address: int) -> Kind:
        scalar = address - self.listing.first_scalar
        if scalar >= 0:
            return self.trace.structure.operations[scalar]
        return self.listing.instructions[self._unit(address)].kind

    def _computation(self, address: int) -> str:
        """Such as `log(-1)`."""
        listing, kind = self.listing, self._kind_at(address)
        if isinstance(kind, Scan):
            return f"{kind.function.__name__}.accumulate"
        if not isinstance(kind, Operation):
            return "a sum" if isinstance(kind, (Scatter, Product)) else "a function of arrays"
        if address >= listing.first_scalar:
            operands = listing.operands[: len(kind.partials), address - listing.first_scalar]
        else:
            _, reads, start, *_ = listing.instructions[self._unit(address)]
            operands = [index.array[(address - start) % index.size] for index in reads]
        return f"{kind.name}({', '.join(map(_number, self.memory[operands]))})"

    def _frame(self, address: int) -> Frame | None:
        """The innermost line of the user's own that computed this number."""
        trace, scalar = self.trace, address - self.listing.first_scalar
        site = (
            trace.scalar_sites[scalar]
            if scalar >= 0
            else trace.instruction_sites[self._unit(address)]
        )
        frames = trace.sites[site].frames[::-1]
        return frames[caller_among(frame.filename for frame in frames) or 0] if frames else None


def _is_step(kind: Kind) -> bool:
    return not any(kind.partials) if isinstance(kind, Operation) else type(kind) is Stepwise


def _number(value: float) -> str:
    return "NaN" if np.isnan(value) else f"{value:.6g}"
