"""One recorded call of an inner function, as a function of its own that outlives the trace."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.inner import InnerProbe, InnerSolve, Mark, Relocate
from lifter_runtime.graph.kinds import GUARD_OUTCOMES, POINT, Numbers, Parameter
from lifter_runtime.graph.record import Structure, Trace, numbers_on
from lifter_runtime.graph.tape import FIRST_ARRAY_ADDRESS, NO_OPERAND, Tape
from lifter_runtime.structure.listing import Listing
from lifter_runtime.structure.replay import Replay

CAPTURED = Parameter(0)


class Fragment:
    """Its arguments are y and the *captured* values: those that it read from earlier on the tape.

    It is one path through the function, which holds wherever its guards do.
    """

    def __init__(self, source: Tape, probe: InnerProbe, outcomes: Array) -> None:
        argument, read = probe.argument.array, [np.empty(0, np.intp)]
        stretch = _Stretch(source, probe)
        for addresses in stretch.reads():
            read.append(addresses[stretch.is_outside(addresses)])
        self.captured = np.setdiff1d(np.concatenate(read), argument)  # their addresses there
        tape = self._tape = Tape(argument.size, locate=False)
        tape.catches, tape.volatile = source.catches, source.volatile
        y = tape.record(POINT, (), argument.size)
        first = tape.parameter(np.zeros(self.captured.size))

        def inside(addresses: Array) -> Array:
            places = argument.searchsorted(addresses).clip(max=argument.size - 1)
            is_y = argument[places] == addresses
            return np.where(is_y, y + places, first + self.captured.searchsorted(addresses))

        start, move = tape.mark(), stretch.copy(tape, inside)
        self._probe = InnerProbe(start, tape.mark(), *map(move, probe[2:5]), 0)  # type: ignore[arg-type, call-arg]
        tape.guard(self._probe.guards, outcomes)
        shapes = (argument.size,), (probe.result.size,)
        self.structure, self._numbers = (
            Structure.of(tape, shapes, self._probe.result),
            numbers_on(tape),
        )

    @cached_property
    def listing(self) -> Listing:
        return Listing(self.structure)

    def numbers(self, captured: Array) -> Numbers:
        return {**self._numbers, CAPTURED: captured}

    def trace(self, y: Array, captured: Array) -> Trace:
        """A trace with no value, to find its plan by."""
        return Trace(self.structure, self.numbers(captured), y, np.empty(0), False, (), (), False)

    def run(self, y: Array, captured: Array) -> tuple[Array, bool]:
        """The listing's memory at these flat arguments, and whether the path holds there."""
        machine = Replay(self.listing, self.numbers(captured), y)
        memory = machine.finish()
        holds = (self.listing.guards.take(memory) == self._numbers[GUARD_OUTCOMES]).all()
        return memory, bool(holds and machine.is_faithful)

    def record(
        self, tape: Tape, y: Index, captured: Index, memory: Array, guarded: bool = True
    ) -> Relocate:
        """Put the call on a tape, for arguments at these addresses that `run` gave this memory for.

        The result takes the addresses in `structure` to those on the tape.
        """
        table = np.concatenate([y.array, [0], captured.array])
        first_solve = len(tape.solves)
        move = _Stretch(self._tape, self._probe).copy(
            tape, lambda addresses: table[addresses - FIRST_ARRAY_ADDRESS]
        )
        for number, solve in enumerate(self.listing.solves, first_solve):
            if not solve.depth:
                answer = solve.unknowns.take(memory).copy()
                tape.solvers[number] = tape.solvers[number]._replace(answer=answer)
        if guarded and self._probe.guards.size:
            tape.guard(move(self._probe.guards), self._numbers[GUARD_OUTCOMES])
        return move


class _Stretch:
    """The part of a tape that one probe recorded."""

    def __init__(self, tape: Tape, probe: InnerProbe) -> None:
        self.tape, self.probe, start, end = tape, probe, probe.start, probe.end
        self.instructions = tape.instructions[start.instructions : end.instructions]
        self.code = tape.code[3 * start.scalars : 3 * end.scalars]
        self.solves = tape.solves[start.solves : end.solves]
        self.operands = np.array([self.code[1::3], self.code[2::3]], float).astype(np.intp)
        self.first_array = (
            self.instructions[0].start if self.instructions else np.iinfo(np.intp).max
        )

    def reads(self) -> list[Array]:
        indices = [index for each in self.instructions for index in each.operands]
        indices += [index for solve in self.solves for index in (*solve.operands, solve.equation)]
        indices += [probe.result for solve in self.solves for probe in solve.probes]
        indices += [self.probe.result, self.probe.guards]
        return [self.operands.ravel(), *[index.support for index in indices]]

    def is_outside(self, addresses: Array) -> Array:
        is_earlier = (addresses > NO_OPERAND) & (addresses <= 3 * self.probe.start.scalars)
        return is_earlier | ((addresses >= FIRST_ARRAY_ADDRESS) & (addresses < self.first_array))

    def copy(self, target: Tape, outside: Callable[[Array], Array]) -> Relocate:
        """Append it to a tape. `outside` gives the new addresses of what it reads from before."""
        source, start, end = self.tape, self.probe.start, self.probe.end
        shift = Mark(*np.subtract(target.mark(), start).tolist())
        array_shift = target.next_address - self.first_array if self.instructions else 0

        def moved(addresses: Array) -> Array:
            steps = np.where(addresses >= FIRST_ARRAY_ADDRESS, array_shift, 3 * shift.scalars)
            result = np.where(addresses > NO_OPERAND, addresses + steps, addresses)
            is_outside = self.is_outside(addresses)
            result[is_outside] = outside(addresses[is_outside])
            return result

        def move(index: Index) -> Index:
            if not index.size:
                return index
            if index.bounds[0] >= self.first_array:
                return index.shifted(array_shift)
            if index.is_uniform:
                return index.shifted(int(moved(index.support)[0]) - index.offset)
            return Index.of(moved(index.array))

        code, done = list(self.code), 0
        code[1::3], code[2::3] = moved(self.operands).tolist()
        for kind, reads, _, size, before in self.instructions:
            target.code += code[done : (done := 3 * (before - start.scalars))]
            if type(kind) is Parameter:
                target.parameter(source.parameters[kind])
            else:
                target.record(kind, tuple(map(move, reads)), size)
        target.code += code[done:]
        target.constants += source.constants[start.constants : end.constants]
        deeper = target.idle_depth - self.probe.depth
        target.solves += [
            self._placed(each.relocated(move), target, shift, deeper) for each in self.solves
        ]
        target.solvers += source.solvers[start.solves : end.solves]
        return move

    @staticmethod
    def _placed(solve: InnerSolve, target: Tape, shift: Mark, deeper: int) -> InnerSolve:
        def later(mark: Mark) -> Mark:
            return Mark(*np.add(mark, shift).tolist())

        probes = [
            p._replace(start=later(p.start), end=later(p.end), depth=p.depth + deeper)
            for p in solve.probes
        ]
        site = target.solve_site(1 + solve.site)[0]
        return solve._replace(probes=tuple(probes), site=site, depth=solve.depth + deeper)
