"""`factors`: a program's Jacobian as P L⁻¹ Mᵀ, read off its tape one operation at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy.sparse import block_array, csr_array

from lifter_runtime.api.arguments import Unknown
from lifter_runtime.checking.check import Care, Check
from lifter_runtime.derivatives.forward import NOT_FORMED
from lifter_runtime.derivatives.zeros import settled, zero_partial_wins
from lifter_runtime.errors import TraceError
from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import Kind, Product, Scan, Scatter, Supplied
from lifter_runtime.graph.kinks import KINKS
from lifter_runtime.graph.operations import OPERATIONS, Operation
from lifter_runtime.graph.record import Trace
from lifter_runtime.graph.tape import Instruction
from lifter_runtime.lifts import Wrt
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.patterns import compact_indices
from lifter_runtime.linalg.reachability import Edges
from lifter_runtime.planning.branch import Branch
from lifter_runtime.planning.cache import plans
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.structure.listing import Listing
from lifter_runtime.structure.replay import replay, replay_outputs
from lifter_runtime.tracing.nesting import laid_out
from lifter_runtime.tracing.trace import Call, trace
from lifter_runtime.tracing.world.marks import Lifting

_CONSTANT = -1


class Factors(NamedTuple):
    """F(x), and the matrices of J = P L⁻¹ Mᵀ for the program u = Φ(u, x)."""

    value: Any
    L: csr_array  # I - ∂Φ/∂u, unit lower triangular but for the rows of inner solves
    Mt: csr_array  # ∂Φ/∂x
    P: csr_array  # selects the outputs from u

    def jacobian(self) -> csr_array:
        """P L⁻¹ Mᵀ, by a sparse triangular solve whose work follows the entries reached."""
        shape = self.P.shape[0], self.Mt.shape[1]
        if not (self.P.nnz and self.Mt.nnz):
            return csr_array(shape)
        whole = _joined([[csr_array(shape), self.P], [-self.Mt, self.L]])
        return LiftedMatrix.of(whole, shape).eliminated()

    def augmented(self) -> csr_array:
        """[[L, -Mᵀ], [P, 0]]. With the right-hand side (0, b), the solution ends in J⁻¹ b."""
        corner = csr_array((self.P.shape[0], self.Mt.shape[1]))
        return _joined([[self.L, -self.Mt], [self.P, corner]])


def factors(
    f: Callable[..., Any],
    x: Any,
    args: tuple[Any, ...] = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    wrt: Wrt = None,
) -> Factors:
    """The value of `f` at x, and the sparse factors of its Jacobian J = P L⁻¹ Mᵀ.

    There is one node for each scalar operation, in the order they ran. Moving data makes none.
    """
    call, x = Unknown(f, wrt).at(x, args, kwargs)
    if x.size == 0:
        raise ValueError("x is empty")

    def make(x: Array, care: Care) -> tuple[_Replayed, Trace]:
        recorded = trace(call, x, Lifting(False), careful=care.careful)
        return _Replayed(call, recorded), recorded

    replayed, recorded = Check(call, x, make).run()
    listing = replayed.listing
    if listing.has_operators:
        raise TraceError(NOT_FORMED, *call.place_in_source or ())
    memory = replay(listing, recorded.numbers, x.ravel())
    if listing.solves or _meets_kink(listing, memory):
        mode = Mode(named=False)
        plan = plans.plan(recorded, mode, lambda: trace(call, x, Lifting(False), locate=True))
        branch = Branch(plan, recorded, False)
        if listing.solves:
            branch.lifted_jacobian(x.ravel())  # raises for an inner solve that has no derivative
        if branch.passes_through_kink(x.ravel()):
            raise TraceError(
                "the function is smooth at this x, but passes through a kink such as that of abs "
                "at 0, so the partials of its operations don't give its slopes. Take the factors "
                "at a point beside it, or use lifter.jacobian or lifter.linearize.",
                *call.place_in_source or (),
            )
    instructions = _as_written(listing.instructions)
    vertices, count = _number_vertices(listing, instructions, memory.size)
    with np.errstate(all="ignore"):
        parts = [part.between(vertices) for part in tape_edges(listing, instructions, memory)]
    # The answer y of an inner solve counts as y = y - g(y), which makes its row that of g.
    for unknowns, equations in zip(listing.solved, listing.inner_equations, strict=True):
        for sources, partial in ((unknowns, 1.0), (equations, -1.0)):
            parts.append(TapeEdges.of(sources.array, unknowns.array, partial).between(vertices))

    # P selects only nodes, so an input that is returned as it is gets one that copies it.
    outputs = vertices[listing.outputs.array]
    is_input = (outputs != _CONSTANT) & (outputs < x.size)
    copied, which = np.unique(outputs[is_input], return_inverse=True)
    outputs[is_input] = count + which
    parts.append(TapeEdges.of(copied, count + np.arange(copied.size), 1.0))
    nodes = count + copied.size - x.size

    edges = TapeEdges(*map(np.concatenate, zip(*parts, strict=True)))
    rows = np.flatnonzero(outputs != _CONSTANT)
    partials = edges.partials
    if not np.isfinite(partials).all():
        graph = Edges(edges.sources, edges.targets, nodes + x.size)
        partials = settled(graph, partials, edges.switches, np.arange(x.size), outputs[rows])
    sources, targets = edges.sources - x.size, edges.targets - x.size
    inner, diagonal = sources >= 0, np.arange(nodes)
    value = np.array(recorded.value, dtype=float)
    return Factors(
        laid_out(value.ravel(), call.output_form(value.shape)),
        _matrix(
            np.append(-partials[inner], np.ones(nodes)),
            np.append(targets[inner], diagonal),
            np.append(sources[inner], diagonal),
            (nodes, nodes),
        ),
        _matrix(partials[~inner], targets[~inner], edges.sources[~inner], (nodes, x.size)),
        _matrix(np.ones(rows.size), rows, outputs[rows] - x.size, (outputs.size, nodes)),
    )


class _Replayed:
    """A tape that can be checked without the plan, which factors don't need."""

    def __init__(self, call: Call, recorded: Trace) -> None:
        self._call, self._recorded, self.listing = call, recorded, Listing(recorded.structure)
        self.passed: dict[Any, Any] = {}

    def outputs_at(self, x: Array) -> tuple[Array, Array]:
        outputs, failed = replay_outputs(self.listing, self._recorded.numbers, x)
        return outputs, np.append(failed, self._recorded.volatile)

    def at(self, parameters: Array) -> NoReturn:
        raise AssertionError("factors have no parameters")

    def as_limit(self, trace: Trace, offset: Array | None) -> NoReturn:
        raise TraceError(
            "the function treats this very x as a special case, whose operations don't give its "
            "slopes. Take the factors at a point beside it.",
            *self._call.place_in_source or (),
        )


class TapeEdges(NamedTuple):
    """The partial derivative of each target in its source."""

    sources: Array
    targets: Array
    partials: Array
    switches: Array  # whether a partial of zero cancels an infinite or NaN slope of the source

    @staticmethod
    def of(sources: Array, targets: Array, partials: Any, switches: bool = False) -> TapeEdges:
        return TapeEdges(
            *np.broadcast_arrays(sources, targets, np.asarray(partials, float), switches)
        )

    def between(self, vertices: Array) -> TapeEdges:
        """These edges with vertices for their addresses, and without those from constants."""
        sources = vertices[self.sources]
        kept = sources != _CONSTANT
        targets = vertices[self.targets[kept]]
        return TapeEdges(sources[kept], targets, self.partials[kept], self.switches[kept])


def _meets_kink(listing: Listing, memory: Array) -> bool:
    """Whether any operation on the tape is exactly at its kink."""
    for code, operation in enumerate(listing.operations):
        if operation in KINKS:
            members = np.flatnonzero(listing.codes == code)
            operands = memory[listing.operands[: len(operation.partials), members]]
            if KINKS[operation](memory[members + listing.first_scalar], *operands).any():
                return True
    return any(
        KINKS[kind](memory[start : start + size], *[index.take(memory) for index in reads]).any()
        for kind, reads, start, size, _ in listing.instructions
        if isinstance(kind, Operation) and kind in KINKS
    )


def _makes_nodes(kind: Kind) -> bool:
    """A copy makes none, and neither does a step function, which is a constant to its readers."""
    if isinstance(kind, Operation):
        return kind is not ops.positive and any(kind.partials)
    return isinstance(kind, (Scatter, Product, Scan, Supplied))


def _as_written(instructions: list[Instruction]) -> list[Instruction]:
    """The tape has a large `a[part] += b` twice: as written, then as a sum into all of `a`.

    Here that sum becomes the copy that it stands for, so that it adds no nodes.
    """
    written = list(instructions)
    for number, (kind, reads, *_) in enumerate(instructions):
        if not (isinstance(kind, Scatter) and len(reads) == 2 and number > 1):
            continue
        (everything, part), (whole, term) = kind.indices, reads
        previous = instructions[number - 1]
        is_negated = previous.kind is ops.negative and term == _results(previous)
        update = instructions[number - 1 - is_negated]
        if (
            everything.is_identity(kind.size)
            and part.is_injective
            and update.kind is (ops.subtract if is_negated else ops.add)
            and update.operands == (whole.at(part), previous.operands[0] if is_negated else term)
        ):
            addresses = whole.array.copy()
            addresses[part.array] = _results(update).array
            copied = (Index.of(addresses),)
            written[number] = instructions[number]._replace(kind=ops.positive, operands=copied)
            if is_negated:  # only that sum reads the negation
                written[number - 1] = previous._replace(kind=Kind())
    return written


def _results(instruction: Instruction) -> Index:
    return Index.range(instruction.size, instruction.start)


def _number_vertices(
    listing: Listing, instructions: list[Instruction], size: int
) -> tuple[Array, int]:
    """The vertex that each address holds, inputs first and then nodes, and how many there are."""
    distinct, codes = listing.operations, listing.codes
    first = listing.first_scalar
    is_node, times, origins = np.zeros(size, bool), np.zeros(size, np.intp), np.arange(size)
    is_node[first:] = np.array([_makes_nodes(operation) for operation in distinct], bool)[codes]
    times[first:] = 2 * np.arange(listing.num_scalars) + 1
    copies = np.flatnonzero(listing.scalars_of(ops.positive))
    origins[first + copies] = listing.operands[0, copies]
    for kind, reads, start, length, scalars_before in instructions:
        span = slice(start, start + length)
        is_node[span], times[span] = _makes_nodes(kind), 2 * scalars_before
        if kind is ops.positive:
            origins[span] = reads[0].array
    for unknowns in listing.solved:
        is_node[unknowns.array] = True
    while not np.array_equal(earlier := origins[origins], origins):  # copies of copies
        origins = earlier

    nodes = np.flatnonzero(is_node)
    order = np.append(np.arange(listing.num_inputs), nodes[np.argsort(times[nodes], kind="stable")])
    vertices = np.full(size, _CONSTANT)
    vertices[order] = np.arange(order.size)
    return vertices[origins], order.size


def tape_edges(
    listing: Listing, instructions: list[Instruction], memory: Array
) -> Iterator[TapeEdges]:
    """The edges of the whole tape, between addresses."""
    distinct, codes = listing.operations, listing.codes
    for code, operation in enumerate(distinct):
        if _makes_nodes(operation):
            members = np.flatnonzero(codes == code)
            operands = list(listing.operands[: len(operation.partials), members])
            yield from _elementwise(operation, members + listing.first_scalar, operands, memory)
    for instruction in instructions:
        if _makes_nodes(instruction.kind):
            yield from _array_edges(instruction, memory)


def _array_edges(instruction: Instruction, memory: Array) -> Iterator[TapeEdges]:
    kind, reads, start, size, _ = instruction
    results, operands = np.arange(start, start + size), [index.array for index in reads]
    if isinstance(kind, Operation):
        yield from _elementwise(kind, results, operands, memory)
    elif isinstance(kind, Scatter):
        for index, operand in zip(kind.indices, operands, strict=True):
            terms = TapeEdges.of(operand, index.array, 1.0)
            kept = terms.targets >= 0
            yield TapeEdges.of(terms.sources[kept], results[terms.targets[kept]], 1.0)
    elif isinstance(kind, Product):
        entries, vector, rows = operands[0], operands[1][kind.indices], results[kind.rows.array]
        yield TapeEdges.of(vector, rows, memory[entries], switches=True)
        yield TapeEdges.of(entries, rows, memory[vector], switches=True)
    elif isinstance(kind, Supplied):
        slopes = kind.slopes.evaluate(*[memory[addresses] for addresses in operands])
        sources, targets = operands[0][kind.columns.array], results[kind.rows.array]
        yield TapeEdges.of(sources, targets, slopes, switches=True)
    else:
        assert isinstance(kind, Scan)
        totals, added = results.reshape(kind.shape), operands[0].reshape(kind.shape)
        yield TapeEdges.of(added[:, 0].ravel(), totals[:, 0].ravel(), 1.0)
        steps = [totals[:, :-1].ravel(), added[:, 1:].ravel()]
        yield from _elementwise(OPERATIONS[kind.function], totals[:, 1:].ravel(), steps, memory)


def _elementwise(
    operation: Operation, results: Array, operands: Sequence[Array], memory: Array
) -> Iterator[TapeEdges]:
    values = [memory[addresses] for addresses in (results, *operands)]
    for place, (operand, rule) in enumerate(zip(operands, operation.partials, strict=True)):
        if rule is not None:
            switches = zero_partial_wins(operation, place, steep=True, overflows=False)
            yield TapeEdges.of(operand, results, rule(*values), switches)


def _matrix(values: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> csr_array:
    """Repeated entries are added, as those of `a * a` must be. Zeros stay."""
    return compact_indices(csr_array((values, (rows, columns)), shape=shape))


def _joined(blocks: list[list[csr_array]]) -> csr_array:
    matrix = compact_indices(block_array(blocks, format="csr"))
    matrix.sum_duplicates()
    return matrix
