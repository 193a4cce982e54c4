"""What an integration reads from the trace, as a function of as few traced values as possible.

Each such *source* costs one more set of sensitivities. A thousand initial values, or the entries of
a sparse matrix, often follow from a few parameters, which are then taken as the sources.
"""

from bisect import bisect_right
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import POINT, Parameter, Supplied
from lifter_runtime.graph.tape import (
    CONSTANT,
    FIRST_ARRAY_ADDRESS,
    NO_OPERAND,
    SOLVED,
    UNKNOWN,
    Tape,
)
from lifter_runtime.rules.integrals.formulas import Formula
from lifter_runtime.structure.running import RunningTape

_FEW = 12  # sources, which cost less than a search for fewer


class Origin(NamedTuple):
    """Traced values as a formula of their sources."""

    sources: Array  # their addresses
    formula: Formula
    numbers: Array
    borrowed: Array  # the addresses on the tape of the first of the numbers


def origin_of(tape: Tape, addresses: Array) -> Origin | None:
    """That of the values at these distinct addresses, if it has far fewer sources."""
    if addresses.size <= _FEW:
        return None
    walk = _BackwardWalk(tape)
    return walk.origin(addresses) if walk.ends_within(addresses, addresses.size // 2) else None


class _BackwardWalk:
    """Back along the tape, as far as the values that don't follow from earlier ones."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._sources: set[int] = set()
        self._borrowed: set[int] = set()
        self._instructions: set[int] = set()
        self._scalars: set[int] = set()
        solved = [solve.unknowns.offset for solve in tape.solves if solve is not None]
        self._unknown = tape.placeholders.union(solved)

    def ends_within(self, addresses: Array, most: int) -> bool:
        pending, tape = [addresses], self._tape
        while pending and len(self._sources) <= most:
            reads = np.unique(pending.pop())
            arrays = reads[reads >= FIRST_ARRAY_ADDRESS]
            while arrays.size:
                number = bisect_right(tape.instructions, arrays[0], key=attrgetter("start")) - 1
                kind, operands, start, size, _ = tape.instructions[number]
                own, arrays = np.split(arrays, [arrays.searchsorted(start + size)])
                if type(kind) is Parameter and start not in self._unknown:
                    self._borrowed.update(own.tolist())
                elif not operands or kind is UNKNOWN or isinstance(kind, Supplied):
                    self._sources.update(own.tolist())
                elif number not in self._instructions:
                    self._instructions.add(number)
                    pending += [index.support for index in operands]
            earlier = []
            for address in reads[(reads > NO_OPERAND) & (reads < FIRST_ARRAY_ADDRESS)].tolist():
                operation, *pair = tape.code[address - 3 : address]
                if operation is UNKNOWN or operation is SOLVED:
                    self._sources.add(address)
                elif address not in self._scalars:
                    self._scalars.add(address)
                    earlier += pair
            pending += [np.array(earlier, np.intp)] if earlier else []
        return 0 < len(self._sources) <= most

    def origin(self, addresses: Array) -> Origin:
        """Copy what the walk has passed to a tape of its own."""
        source = self._tape
        sources, borrowed, scalars = (
            np.array(sorted(each), np.intp)
            for each in (self._sources, self._borrowed, self._scalars)
        )
        steps = [source.instructions[number] for number in sorted(self._instructions)]
        tape = Tape(sources.size, locate=False)
        first = tape.record(POINT, (), sources.size)
        old = [sources, borrowed, scalars]
        new = [first + np.arange(sources.size), tape.parameter(borrowed) + np.arange(borrowed.size)]
        new.append(3 + 3 * np.arange(scalars.size))
        first = tape.next_address
        for step in steps:
            old.append(step.start + np.arange(step.size))
            new.append(first + np.arange(step.size))
            first += step.size + 1
        known, images = (np.concatenate([[CONSTANT, NO_OPERAND], *each]) for each in (old, new))
        order = known.argsort()

        def moved(reads: Array) -> Array:
            return images[order[known.searchsorted(reads, sorter=order)]]

        code = [item for address in scalars.tolist() for item in source.code[address - 3 : address]]
        operands = np.array([code[1::3], code[2::3]], float).astype(np.intp)
        code[1::3], code[2::3] = moved(operands).tolist()
        with_constants = scalars[(operands == CONSTANT).any(axis=0)]
        tape.constants += RunningTape.of(source).constants(with_constants).tolist()
        done = 0
        for kind, reads, _, size, before in steps:
            tape.code += code[done : (done := 3 * int(scalars.searchsorted(3 * before, "right")))]
            tape.record(kind, tuple(Index.of(moved(index.array)) for index in reads), size)
        tape.code += code[done:]
        return Origin(sources, *Formula.of(tape, Index.of(moved(addresses))), borrowed)
