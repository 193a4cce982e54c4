"""The values on a tape that is still being recorded, which itself holds only their addresses."""

import numpy as np

from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.inner import InnerSolve
from lifter_runtime.graph.tape import (
    CONSTANT,
    FIRST_ARRAY_ADDRESS,
    NO_OPERAND,
    UNKNOWN,
    Instruction,
    Tape,
)
from lifter_runtime.structure.replay import START, Machine, on_scalars


class RunningTape(Machine):
    """Arrays fill the memory from its start. Scalars fill it from its end, with negative indices.

    Scalar operation k, counted from 1, has the index -2k, and its constant the one after that.
    """

    instructions: list[Instruction]
    solves: list[InnerSolve | None]
    given: dict[int, Array]

    def __init__(self, tape: Tape) -> None:
        self.memory, self.scalars = np.empty(0), ([], [], [], [])
        self.instructions, self.solves, self.given = [], [], {}
        self.numbers, self.solvers = tape.parameters, tape.solvers
        self._done, self._used = START, 0
        self._open: list[int] = []  # the inner solves that were unfinished

    @staticmethod
    def of(tape: Tape) -> RunningTape:
        """The tape's own, with all that has been recorded so far."""
        if tape.evaluator is None:
            tape.evaluator = RunningTape(tape)
        tape.evaluator.catch_up(tape)
        return tape.evaluator

    def values(self, addresses: Index) -> Array:
        return packed(addresses).take(self.memory).copy()

    def constants(self, addresses: Array) -> Array:
        """Those that the scalar operations at these addresses read."""
        return self.memory[1 - 2 * (addresses // 3)]

    def catch_up(self, tape: Tape) -> None:
        start, end = self._done, tape.mark()
        used = self._used
        for kind, reads, first, size, before in tape.instructions[start.instructions :]:
            place = first - FIRST_ARRAY_ADDRESS
            self.instructions.append(Instruction(kind, (*map(packed, reads),), place, size, before))
            used = place + size
            if first in tape.given:
                self.given[place] = tape.given[first]
        self._reserve(used, end.scalars)
        self._add_scalars(tape)
        del self.solves[end.solves :]
        self.solves += [None] * (end.solves - len(self.solves))
        waiting = [k for k in (*self._open, *range(start.solves, end.solves)) if k < end.solves]
        self._open = [k for k in waiting if tape.solves[k] is None]
        for number in waiting:
            self.solves[number] = tape.solves[number] and tape.solves[number].relocated(packed)
        self._done = end
        with np.errstate(all="ignore"):
            self.run(start, end, None)

    def _reserve(self, used: int, scalars: int) -> None:
        old, tail = self.memory, 2 * self._done.scalars
        if used + 2 * scalars > old.size:
            self.memory = np.empty(2 * (used + 2 * scalars))
            self.memory[: self._used] = old[: self._used]
            self.memory[self.memory.size - tail :] = old[old.size - tail :]
        self._used = used

    def _add_scalars(self, tape: Tape) -> None:
        (targets, functions, *sides), memory, code = self.scalars, self.memory, tape.code
        constants = iter(tape.constants[self._done.constants :])
        for address in range(3 * self._done.scalars + 3, len(code) + 1, 3):
            operation, *operands = code[address - 3 : address]
            target = -2 * (address // 3)
            for side, operand in zip(sides, operands, strict=True):
                if operand >= FIRST_ARRAY_ADDRESS:
                    side.append(int(operand) - FIRST_ARRAY_ADDRESS)
                elif operand == CONSTANT:
                    memory[target + 1] = next(constants)
                    side.append(target + 1)
                else:
                    side.append(target if operand == NO_OPERAND else -2 * (int(operand) // 3))
            if operation is UNKNOWN and address in tape.given:
                memory[target], sides[0][-1] = tape.given[address], target
            targets.append(target)
            functions.append(on_scalars(operation))


def packed(index: Index) -> Index:
    """A tape's addresses as indices of that memory."""
    if not index.size:
        return index
    if index.size == 1 and index.offset < FIRST_ARRAY_ADDRESS:
        return Index(0, (1,), (), np.array([-2 * (index.offset // 3)]))
    if index.bounds[0] >= FIRST_ARRAY_ADDRESS:
        return index.shifted(-FIRST_ARRAY_ADDRESS)
    addresses = index.array
    is_array = addresses >= FIRST_ARRAY_ADDRESS
    return Index.of(np.where(is_array, addresses - FIRST_ARRAY_ADDRESS, -2 * (addresses // 3)))
