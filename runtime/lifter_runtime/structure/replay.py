"""Run a tape again, one operation after another.

Recurrences and inner solves can be evaluated no other way.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.inner import (
    INNER_SOLVERS,
    InnerProbe,
    InnerSolve,
    InnerSolver,
    Mark,
    OffPath,
)
from lifter_runtime.graph.kinds import GUARD_OUTCOMES, POINT, Numbers, Parameter
from lifter_runtime.graph.tape import SOLVED, UNKNOWN, Instruction
from lifter_runtime.structure.listing import Listing

# On scalars, Python's operators are ten times as fast as ufuncs.
_ON_SCALARS = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.divide: operator.truediv,
    ops.negative: lambda a, _: -a,
    UNKNOWN: lambda a, _: a,
    SOLVED: lambda a, _: a,
}
START = Mark(0, 0, 0, 0)


class Machine:
    """A tape's operations, with addresses that index one flat memory."""

    memory: Array
    instructions: Sequence[Instruction]
    # For each scalar operation: where its result goes, its function, and its two operands.
    scalars: tuple[list[int], list[Any], list[int], list[int]]
    solves: Sequence[InnerSolve | None]  # None for one that is still being recorded
    solvers: Sequence[InnerSolver]
    numbers: Numbers
    given: Mapping[int, Array]  # by address, the instructions whose values aren't computed
    # False once a solver has failed, or has taken a path through its function that no probe did.
    is_faithful = True

    def run(self, start: Mark, end: Mark, depth: int | None) -> None:
        """Compute a stretch. Inner solves at another depth keep the answers that were traced."""
        for number in range(start.solves, end.solves):
            if (solve := self.solves[number]) is not None:
                solver = self.solvers[number]
                self._compute(start, start := solve.probes[-1].start)
                answer = self._solved(solve, solver) if solve.depth == depth else solver.answer
                solve.unknowns.put(self.memory, answer)
        self._compute(start, end)

    def call(
        self, probes: Sequence[InnerProbe], outcomes: Sequence[Array], y: Array
    ) -> Array | None:
        """An inner function at y, by the latest probe whose guards hold, if there is one."""
        memory = self.memory
        for number in reversed(range(len(probes))):
            probe = probes[number]
            probe.argument.put(memory, y)
            self.run(probe.start, probe.end, probe.depth)
            if not probe.guards.size or (probe.guards.take(memory) == outcomes[number]).all():
                return probe.result.take(memory).copy()
        return None

    def _compute(self, start: Mark, end: Mark) -> None:
        memory, done = self.memory, start.scalars
        for number in range(start.instructions, end.instructions):
            kind, reads, first, size, before = self.instructions[number]
            if before > done:
                self._compute_scalars(done, done := before)
            if type(kind) is Parameter:
                values = self.numbers[kind]
            elif first in self.given:
                values = self.given[first]
            else:
                values = kind.evaluate(*[index.take(memory) for index in reads])
            memory[first : first + size] = values
        self._compute_scalars(done, end.scalars)

    def _compute_scalars(self, start: int, end: int) -> None:
        memory, steps = self.memory, [column[start:end] for column in self.scalars]
        for target, function, a, b in zip(*steps, strict=False):
            memory[target] = function(memory[a], memory[b])

    def _solved(self, solve: InnerSolve, solver: InnerSolver) -> Array:
        memory = self.memory
        pairs = zip(solve.operands, solver.shapes, strict=True)
        operands = [index.take(memory).reshape(shape).copy() for index, shape in pairs]
        # The solver's calls overwrite the guards of the earlier probes, which others will read.
        kept = [(p.guards, p.guards.take(memory).copy()) for p in solve.probes if p.guards.size]
        try:
            answer = solver.solve(partial(self._at_any_cost, solve, solver), *operands)
        except OffPath as other:
            answer, self.is_faithful = other.args[0], False
        except ArithmeticError, ValueError, RuntimeError, Warning:
            answer, self.is_faithful = solver.answer, False
        for guards, values in kept:
            guards.put(memory, values)
        return np.asarray(answer, dtype=float).reshape(-1)

    def _at_any_cost(self, solve: InnerSolve, solver: InnerSolver, y: Any) -> Array:
        """With no probe for y's path, the last stands in, which is often enough for the check."""
        y = np.asarray(y, dtype=float).reshape(-1)
        values = self.call(solve.probes, solver.outcomes, y)
        if values is None:
            self.is_faithful = False
            last = solve.probes[-1]
            values = self.call([last._replace(guards=Index.range(0))], (), y)
        assert values is not None
        return values


class Replay(Machine):
    """A finished tape at z. Named unknowns come from z if it has them, and else from x."""

    def __init__(self, listing: Listing, numbers: Numbers, z: Array) -> None:
        self.instructions, self.solves, self.numbers = listing.instructions, listing.solves, numbers
        self.solvers = numbers.get(INNER_SOLVERS, ())  # type: ignore[assignment]
        self.end = Mark(len(self.instructions) - 1, listing.num_scalars, 0, len(self.solves))
        memory = self.memory = np.empty(listing.first_scalar + listing.num_scalars)
        constants = listing.scalar_constants
        memory[constants.start : constants.start + constants.size] = numbers[constants.kind]  # type: ignore[index]
        kinds = (POINT, UNKNOWN) if z.size > listing.num_inputs else (POINT,)
        self.given = {
            start: z[listing.array_columns.get(start, 0) :][:size]
            for kind, _, start, size, _ in self.instructions
            if kind is kinds[0] or kind is kinds[-1]
        }
        distinct = np.array([on_scalars(each) for each in listing.operations], dtype=object)
        targets = np.arange(listing.first_scalar, memory.size)
        left, right = listing.operands
        if z.size > listing.num_inputs:
            columns = listing.scalar_columns
            named = (columns >= 0) & (columns < listing.num_named)
            memory[targets[named]] = z[columns[named]]
            left = np.where(named, targets, left)
        self.scalars = (
            targets.tolist(),
            distinct[listing.codes].tolist(),
            left.tolist(),
            right.tolist(),
        )

    def finish(self, solves: bool = True, end: Mark | None = None) -> Array:
        """The memory. Without `solves`, their answers are those of the trace."""
        with np.errstate(all="ignore"):
            self.run(START, end or self.end, 0 if solves else None)
        return self.memory


def replay(listing: Listing, numbers: Numbers, z: Array) -> Array:
    """The listing's whole memory, at the point where it was traced."""
    return Replay(listing, numbers, z).finish(solves=False)


def replay_outputs(listing: Listing, numbers: Numbers, x: Array) -> tuple[Array, Array]:
    """F at any x, and a mask of the guards that fail there. The last is for the inner solves."""
    machine = Replay(listing, numbers, x)
    memory = machine.finish()
    failed = listing.guards.take(memory) != numbers[GUARD_OUTCOMES]
    return listing.outputs.take(memory), np.append(failed, not machine.is_faithful)


def on_scalars(operation: ops.Operation) -> Callable[[Any, Any], Any]:
    if operation in _ON_SCALARS:
        return _ON_SCALARS[operation]
    function = operation.function
    return function if len(operation.partials) == 2 else lambda a, _: function(a)
