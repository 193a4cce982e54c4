"""A finished trace, with its structure kept apart from its numbers."""

from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.inner import INNER_SOLVERS, InnerSolve
from lifter_runtime.graph.kinds import GUARD_OUTCOMES, SCALAR_CONSTANTS, Numbers, Parameter
from lifter_runtime.graph.operations import Operation
from lifter_runtime.graph.sites import Place, Site
from lifter_runtime.graph.tape import Instruction, Tape, flatten, join


@dataclass(frozen=True)
class LiftLayout:
    """How the values of one lifted name lie in z."""

    key: str
    repeated: bool
    shapes: tuple[tuple[int, ...], ...]
    size: int


@dataclass(frozen=True, eq=False)
class Structure:
    """All of a tape but its numbers. Equal structures have the same derivative program."""

    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    layouts: tuple[LiftLayout, ...]
    catches: bool  # whether the function may catch an error of arithmetic
    instructions: list[Instruction]
    operations: list[Operation]
    operands: Array  # two addresses for each scalar operation
    outputs: Index
    unknowns: tuple[Index, ...]  # for each lifted name
    equations: tuple[Index, ...]
    guards: Index
    solves: tuple[InnerSolve, ...]

    @classmethod
    def of(
        cls, tape: Tape, shapes: tuple[tuple[int, ...], tuple[int, ...]], outputs: Index
    ) -> Structure:
        """That of a finished tape, given the shapes of its input and its output."""
        code, count = tape.code, len(tape.code) // 3
        return cls(
            *shapes,
            tuple(LiftLayout(u.key, u.repeated, tuple(u.shapes), u.size) for u in tape.lifts),
            tape.catches,
            tape.instructions,
            code[0::3],
            np.array([np.fromiter(code[side::3], float, count) for side in (1, 2)], np.intp),
            outputs,
            tuple(join(lift.unknowns) for lift in tape.lifts),
            tuple(join(lift.equations) for lift in tape.lifts),
            join(tape.guards),
            tuple(tape.solves),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self._comparable() == other._comparable()

    def _comparable(self) -> dict[str, object]:
        return vars(self) | {"operands": self.operands.data}


def numbers_on(tape: Tape) -> Numbers:
    numbers: dict[Parameter, Any] = {
        **tape.parameters,
        SCALAR_CONSTANTS: np.array(tape.constants, dtype=float),
        GUARD_OUTCOMES: flatten(tape.outcomes),
    }
    return numbers | {INNER_SOLVERS: tape.solvers} if tape.solvers else numbers


@dataclass
class Trace:
    structure: Structure
    numbers: Numbers
    point: Array  # x, followed by the values of the lifted names
    value: Array
    volatile: bool  # whether its path can be trusted only at this very point
    text_places: tuple[Place, ...]  # where a value that depends on x became text that wasn't shown
    codes: tuple[CodeType, ...]  # of the functions that it reached
    may_leak: bool  # whether x had a way round the tape, which other numbers could open
    sites: list[Site] = field(default_factory=list)
    instruction_sites: list[int] = field(default_factory=list)
    scalar_sites: list[int] = field(default_factory=list)
