"""What a tape holds of an *inner solve*: a solver that the user's function calls.

Its answer y is an unknown, and the equation that y satisfies is recorded like any other code. The
solver's iterations are not recorded. To repeat them at another x, the solver needs the function
that it was given, so the tape keeps one *probe*, a recorded call, for each path through it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import Parameter
from lifter_runtime.graph.sites import Place

INNER_SOLVERS = Parameter("inner solvers")  # among a trace's numbers: one for each inner solve
Relocate = Callable[[Index], Index]


class Mark(NamedTuple):
    """A place on a tape, as the number of each thing that comes before it."""

    instructions: int
    scalars: int
    constants: int
    solves: int


class InnerProbe(NamedTuple):
    start: Mark
    end: Mark
    argument: Index
    result: Index
    guards: Index
    depth: int  # see `InnerSolve`

    def relocated(self, move: Relocate) -> InnerProbe:
        return InnerProbe(*self[:2], *map(move, self[2:5]), self.depth)  # type: ignore[arg-type, call-arg]


class InnerSolve(NamedTuple):
    probes: tuple[InnerProbe, ...]  # the last is at the answer, so its argument is the unknown
    operands: tuple[Index, ...]  # what else the solver reads, such as a bracket or a matrix
    equation: Index
    site: int  # the same for all that one call in the source makes
    # How many probes that aren't at an answer it lies in. Unless that is zero, it is no unknown.
    depth: int

    @property
    def unknowns(self) -> Index:
        return self.probes[-1].argument

    def relocated(self, move: Relocate) -> InnerSolve:
        probes = tuple([probe.relocated(move) for probe in self.probes])
        return InnerSolve(probes, tuple(map(move, self.operands)), move(self.equation), *self[3:])


class InnerSolver(NamedTuple):
    """The numbers of one inner solve, and the code that repeats it."""

    name: str
    place: Place | None
    solve: Callable[..., Any]  # of the function, on flat arrays, and the operands
    shapes: tuple[tuple[int, ...], ...]  # of the operands
    outcomes: tuple[Array, ...]  # of each probe's guards
    answer: Array
    # How far the answer may be from a root: in itself, and as a share of its size. None if that
    # needs no test, as after a linear solve.
    tolerance: tuple[float, float] | None


class OffPath(ValueError):
    """A repeated solve has gone another way than the traced one. The argument is its answer."""
