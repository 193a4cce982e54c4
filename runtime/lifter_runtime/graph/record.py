"""A finished trace, with its structure kept apart from its numbers."""

from dataclasses import dataclass, field
from types import CodeType

from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import Numbers
from lifter_runtime.graph.operations import Operation
from lifter_runtime.graph.sites import Place, Site
from lifter_runtime.graph.tape import Instruction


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

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self._comparable() == other._comparable()

    def _comparable(self) -> dict[str, object]:
        return vars(self) | {"operands": self.operands.data}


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
