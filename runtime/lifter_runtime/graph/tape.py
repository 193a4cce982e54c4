"""The record of one run of the user's function.

Every number that the run computes has an address. Moving data only moves addresses, so it leaves
nothing on the tape. Whole-array operations are `Instruction`s. Scalar ones, of which a loop makes
millions, are flat triples `(operation, address, address)` in `Tape.code`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lifter_runtime import costs
from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.inner import Mark
from lifter_runtime.graph.kinds import Kind, Parameter
from lifter_runtime.graph.operations import Operation
from lifter_runtime.graph.sites import Place, SiteTable, user_frames, users_place

# As a scalar operand: the next of `Tape.constants`. In an array: the value that is stored there.
CONSTANT = 0
# The second operand of a scalar operation that has only one.
NO_OPERAND = 1
# Scalar operation k, counted from 0, has the address 3 * (k + 1). Arrays start here.
FIRST_ARRAY_ADDRESS = 1 << 40

# A lifted value: an unknown whose operand is its definition.
UNKNOWN = Operation("unknown", np.positive, (lambda y, a: 1.0,))
# The scalar answer of an inner solve. Its operand is the constant that the trace found.
SOLVED = Operation("solved", np.positive, (None,))


@dataclass(frozen=True)
class Move(Kind):
    """Data movement whose addresses are yet to be found. The last operand is its fill, zero."""

    key: Any  # equal for functions that act alike
    shapes: tuple[tuple[int, ...], ...]
    function: Callable[..., Array] = field(compare=False)

    def evaluate(self, *operands: Array) -> Array:
        pairs = zip(operands[:-1], self.shapes, strict=True)
        return self.function(*[values.reshape(shape) for values, shape in pairs]).ravel()


class Instruction(NamedTuple):
    kind: Kind
    operands: tuple[Index, ...]
    start: int  # the address of its first element
    size: int
    scalars_before: int


@dataclass
class RecordedLift:
    """The unknowns of one lifted name in one call, in the order they were computed."""

    key: str
    repeated: bool
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    unknowns: list[Index | int] = field(default_factory=list)
    equations: list[Index | Array | int] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    size: int = 0


class _LocatedCode(list[Any]):
    """Scalar code that notes the site of each operation, at no cost to ordinary traces."""

    def __init__(self, table: SiteTable) -> None:
        self.table = table
        self.sites: list[int] = []

    def __iadd__(self, triples: Iterable[Any]) -> _LocatedCode:  # type: ignore[misc]
        self.extend(triples)
        self.sites += [self.table.here()] * (len(self) // 3 - len(self.sites))
        return self


class Tape:
    def __init__(self, num_inputs: int, locate: bool, decides_at_once: bool = False) -> None:
        self.num_inputs = num_inputs
        self.site_table = SiteTable() if locate else None
        self.instructions: list[Instruction] = []
        self.instruction_sites: list[int] = []
        self.code: list[Any] = _LocatedCode(self.site_table) if self.site_table else []
        self.constants: list[float] = []
        self.parameters: dict[Parameter, Array] = {}
        self.lifts: list[RecordedLift] = []
        self.lift_counts: dict[str, int] = {}
        # Values that decided the run's path, and what they were.
        self.guards: list[Index | int] = []
        self.outcomes: list[Any] = []
        # Whether the path may also depend on something that guards can't see: a caught exception.
        self.volatile = False
        # Whether the code could catch an error of arithmetic, and so go another way at another x.
        self.catches = False
        # Text made from values that depend on x, and where. It may yet come back as a number.
        self.texts: list[tuple[str, Place]] = []
        # Whether truth values must be real ones, each with a guard, as `is True` needs.
        self.decides_at_once = decides_at_once
        # Kept so that the user's own `except` can't turn a refusal into a wrong derivative.
        self.failure: TraceError | None = None
        # That of a solver which returned part of an answer. It explains any error that follows.
        self.unsolved: TraceError | None = None
        # By address: x, and the named unknowns that were given other values than their definitions.
        self.given: dict[int, Any] = {}
        # An `InnerSolve` and its `InnerSolver` for each, or None while its equation is recorded.
        self.solves: list[Any] = []
        self.solvers: list[Any] = []
        self.open_probes = self.idle_depth = 0  # how many are being recorded; see `InnerSolve`
        # Whether an integrator's function is being traced. It will be replayed over a whole range,
        # so a look-up should be a search, which needs no guard and shows where its jumps are.
        self.in_integrand = False
        self.placeholders: set[int] = set()  # the parameters that stand for a probe's argument
        self.evaluator: Any = None  # computes the values at its addresses, once some are needed
        self._solve_sites: dict[Any, tuple[int, Place | None]] = {}
        self.next_address = FIRST_ARRAY_ADDRESS

    def mark(self) -> Mark:
        return Mark(
            len(self.instructions), len(self.code) // 3, len(self.constants), len(self.solves)
        )

    def solve_site(self, part: int = 0) -> tuple[int, Place | None]:
        """A number for the running call in the user's source, and its line."""
        key = part, *[(id(frame.f_code), frame.f_lasti) for frame in user_frames()]
        if key not in self._solve_sites:
            self._solve_sites[key] = len(self._solve_sites), users_place()
        return self._solve_sites[key]

    @property
    def scalar_sites(self) -> list[int]:
        return self.code.sites if isinstance(self.code, _LocatedCode) else []

    def is_small(self, size: int) -> bool:
        """Whether an array this size is likely one of many, and so best recorded as scalars."""
        in_loop = (
            costs.LOOP_SHARE * size <= self.num_inputs or len(self.instructions) > costs.LONG_TAPE
        )
        return size == 1 or (size <= costs.SMALL_ARRAY and in_loop)

    def record(self, kind: Kind, operands: tuple[Index, ...], size: int) -> int:
        """Append an array instruction and return its address."""
        start = self.next_address
        # The gap keeps a run of addresses from crossing into the next instruction.
        self.next_address += size + 1
        self.instructions.append(Instruction(kind, operands, start, size, len(self.code) // 3))
        if self.site_table:
            self.instruction_sites.append(self.site_table.here() if operands else 0)
        return start

    def parameter(self, values: Any) -> int:
        """Store a copy of constant numbers and return their address."""
        kind = Parameter(len(self.parameters))
        stored = self.parameters[kind] = np.array(values, dtype=float, order="C").reshape(-1)
        return self.record(kind, (), stored.size)

    def as_text(self, text: str) -> str:
        """Note that a value that depends on x has become this text."""
        self.texts.append((text, users_place() or ("<unknown>", 0)))
        return text

    def shown(self, message: str) -> None:
        """Text that is printed or logged has gone where it was meant to."""
        self.texts = [(text, place) for text, place in self.texts if text not in message]

    def guard(self, addresses: Index | int, outcome: Any) -> None:
        self.guards.append(addresses)
        self.outcomes.append(outcome)


def join(pieces: Sequence[Index | Array | int]) -> Index:
    """The addresses of scalars and arrays, end to end."""
    if len(pieces) == 1 and isinstance(pieces[0], Index):
        return pieces[0]
    return Index.of(flatten([p.array if isinstance(p, Index) else p for p in pieces]))


def flatten(pieces: list[Any]) -> Array:
    """Numbers and flat arrays, end to end."""
    if np.ndarray in set(map(type, pieces)):
        return np.concatenate([p if type(p) is np.ndarray else (p,) for p in pieces], dtype=float)
    return np.array(pieces, dtype=float)
