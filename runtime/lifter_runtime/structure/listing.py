"""A tape's structure, with its addresses packed into one flat memory.

The tape numbers scalars and arrays in two ranges that are far apart, since it can't know how many
of each are to come. Here they are renumbered without gaps, so that an address is an index.
"""

from bisect import bisect_right
from functools import cached_property
from math import prod

import numpy as np

from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import SCALAR_CONSTANTS, Inexact, Stepwise
from lifter_runtime.graph.operations import OPERATIONS, Operation, positive
from lifter_runtime.graph.operators import Operator
from lifter_runtime.graph.record import Structure
from lifter_runtime.graph.tape import (
    CONSTANT,
    FIRST_ARRAY_ADDRESS,
    NO_OPERAND,
    UNKNOWN,
    Instruction,
    Move,
    join,
)

_SORT = 64  # fewer values than this many comparisons sort are seldom close enough to matter


class Listing:
    """The memory holds each array instruction's result, the scalar constants, then the scalars.

    A *unit* is an instruction or a scalar operation, numbered in that order.
    """

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        last = structure.instructions[-1]
        self.first_constant = last.start + last.size + 1 - FIRST_ARRAY_ADDRESS
        is_constant = structure.operands == CONSTANT
        num_constants = int(np.count_nonzero(is_constant))
        self.first_scalar = self.first_constant + num_constants + 1
        self.num_scalars = len(structure.operations)

        recorded = [
            Instruction(kind, tuple(map(self.pack, reads)), start - FIRST_ARRAY_ADDRESS, *rest)
            for kind, reads, start, *rest in structure.instructions
        ]
        self.scalar_constants = Instruction(
            SCALAR_CONSTANTS, (), self.first_constant, num_constants, 0
        )
        self.instructions = [*recorded, self.scalar_constants]
        self.starts = [instruction.start for instruction in self.instructions]
        self._start_array = np.array(self.starts)  # `searchsorted` would convert the list each time
        self._resolve_moves()

        # The operands of the scalar operations. One that has a single operand lists it twice.
        self.operands = self._pack_array(structure.operands)
        self.operands.T[is_constant.T] = np.arange(num_constants) + self.first_constant
        np.copyto(self.operands[1], self.operands[0], where=structure.operands[1] == NO_OPERAND)

        self.outputs, self.guards = self.pack(structure.outputs), self.pack(structure.guards)
        self.unknowns = [self.pack(index) for index in structure.unknowns]
        self.equations = [self.pack(index) for index in structure.equations]
        self.num_inputs = prod(structure.input_shape)
        self.num_named = self.num_inputs + sum(index.size for index in self.unknowns)

        self.has_operators = any(isinstance(each.kind, Operator) for each in recorded)

        self.solves = [solve.relocated(self.pack) for solve in structure.solves]
        # The inner solves that are unknowns, by number and site by site, as they lie in z.
        self.solves_by_site: dict[int, list[int]] = {}
        for number, solve in enumerate(self.solves):
            if not solve.depth:
                self.solves_by_site.setdefault(solve.site, []).append(number)
        sites = [[self.solves[k] for k in numbers] for numbers in self.solves_by_site.values()]
        self.solved = [join([solve.unknowns for solve in site]) for site in sites]
        self.inner_equations = [join([solve.equation for solve in site]) for site in sites]
        self.num_solved = sum(index.size for index in self.solved)

    def _pack_array(self, addresses: Array) -> Array:
        is_array = addresses >= FIRST_ARRAY_ADDRESS
        scalars = addresses // 3 + (self.first_scalar - 1)
        return np.where(is_array, addresses - FIRST_ARRAY_ADDRESS, scalars)

    def pack(self, index: Index) -> Index:
        if index.size == 0:
            return index
        if index.bounds[0] >= FIRST_ARRAY_ADDRESS:
            return index.shifted(-FIRST_ARRAY_ADDRESS)
        if index.is_uniform:
            return index.shifted(int(self._pack_array(np.array(index.offset))) - index.offset)
        return Index.of(self._pack_array(index.array))

    def _resolve_moves(self) -> None:
        """Make each deferred move a plain copy, straight from where its values were computed."""
        resolved: dict[int | None, Index] = {}

        def traced_back(index: Index) -> Array:
            source = self.single_instruction(index) if index.size else None
            if source is not None and source in resolved:
                index = resolved[source].at(index.shifted(-self.starts[source]))
            return index.array

        for number, instruction in enumerate(self.instructions):
            if type(move := instruction.kind) is Move:
                *reads, zero = instruction.operands
                # One is added so that zero, which the function fills with, is nobody's address.
                pairs = zip(reads, move.shapes, strict=True)
                moved = move.function(*[traced_back(i).reshape(shape) + 1 for i, shape in pairs])
                addresses = moved.astype(np.intp, copy=False)
                addresses -= 1
                addresses[addresses < 0] = zero.offset
                resolved[number] = Index.of(addresses)
                copy = instruction._replace(kind=positive, operands=(resolved[number],))
                self.instructions[number] = copy

    @cached_property
    def reads(self) -> list[list[int]]:
        """The units that each instruction reads. One that nothing needs reads none."""
        needed = set(
            np.unique(self.units(self.operands[self.operands < self.first_scalar])).tolist()
        )
        for index in (
            self.outputs,
            self.guards,
            *self.equations,
            *self.unknowns,
            *self.inner_equations,
        ):
            needed.update(self._units_in(index))
        reads: list[list[int]] = [[] for _ in self.instructions]
        for number in reversed(range(len(reads))):
            if number in needed:
                reads[number] = [
                    u for i in self.instructions[number].operands for u in self._units_in(i)
                ]
                needed.update(reads[number])
        return reads

    @cached_property
    def guards_an_order(self) -> Array:
        """Which guards hold only the order of some values, as a mask."""
        kinds = [instruction.kind for instruction in self.instructions]
        sorts = [k for k, kind in enumerate(kinds) if type(kind) is Stepwise and kind.reorders]
        units = self.units(self.guards.array)
        return np.isin(units, [*sorts, *(self._sorting_scalars() + len(kinds))])

    def _sorting_scalars(self) -> Array:
        """The comparisons that Python's own sorts make: many in a row, and none with a constant."""
        compares = np.zeros(self.num_scalars, bool)
        for comparison in (np.less, np.greater, np.equal):
            compares |= self.scalars_of(OPERATIONS[comparison])
        compares &= (self.structure.operands != CONSTANT).all(axis=0)
        runs = np.cumsum(~compares)
        return np.flatnonzero(compares & (np.bincount(runs)[runs] > _SORT))

    @cached_property
    def guards_an_integration(self) -> Array:
        """Which hold an integrator's steps and paths, as a mask."""
        inexact = [k for k, each in enumerate(self.instructions) if isinstance(each.kind, Inexact)]
        return np.isin(self.units(self.guards.array), inexact)

    @cached_property
    def operations(self) -> list[Operation]:
        """The distinct scalar operations."""
        return list(dict.fromkeys(self.structure.operations))

    @cached_property
    def codes(self) -> Array:
        """Which of `operations` each scalar is."""
        numbers = {operation: i for i, operation in enumerate(self.operations)}
        return np.fromiter(map(numbers.get, self.structure.operations), np.intp, self.num_scalars)

    def scalars_of(self, operation: Operation) -> Array:
        """Which scalars are this operation, as a mask."""
        distinct, codes = self.operations, self.codes
        return codes == (distinct.index(operation) if operation in distinct else -1)

    def _named_addresses(self) -> Array:
        return np.concatenate([np.empty(0, np.intp), *[u.array for u in self.unknowns]])

    @cached_property
    def scalar_columns(self) -> Array:
        """The place in z of each scalar that is a named or a solved unknown, and -1 for others."""
        of_scalars = np.full(self.num_scalars, -1)
        if not self.num_scalars:
            return of_scalars
        addresses = np.concatenate([self._named_addresses(), *[u.array for u in self.solved]])
        is_scalar = addresses >= self.first_scalar
        of_scalars[addresses[is_scalar] - self.first_scalar] = (
            np.flatnonzero(is_scalar) + self.num_inputs
        )
        return of_scalars

    @cached_property
    def array_columns(self) -> dict[int, int]:
        """The place in z of each array that is a named or a solved unknown, by its address."""
        columns, column = {}, self.num_named
        for numbers in self.solves_by_site.values():
            for index in (self.solves[number].unknowns for number in numbers):
                if index.bounds[0] < self.first_scalar:
                    columns[index.offset] = column
                column += index.size
        addresses = self._named_addresses()
        starts = [i.start for i in self.instructions if i.kind is UNKNOWN]
        if not starts:
            return columns
        places = np.flatnonzero(np.isin(addresses, starts))
        return columns | dict(
            zip(addresses[places].tolist(), (places + self.num_inputs).tolist(), strict=True)
        )

    def definitions(self, unknowns: Index) -> Index:
        """The addresses of the values that one name's unknowns stand for."""
        addresses = unknowns.array.copy()
        units, is_scalar = self.units(addresses), addresses >= self.first_scalar
        addresses[is_scalar] = self.operands[0, addresses[is_scalar] - self.first_scalar]
        for start in np.flatnonzero(~is_scalar & (np.diff(units, prepend=-1) != 0)):
            (index,) = self.instructions[units[start]].operands
            addresses[start : start + index.size] = index.array
        return Index.of(addresses)

    def units(self, addresses: Array) -> Array:
        arrays = self._start_array.searchsorted(addresses, side="right") - 1
        if not self.num_scalars:
            return arrays
        scalars = addresses + (len(self.starts) - self.first_scalar)
        return np.where(addresses < self.first_scalar, arrays, scalars)

    def single_instruction(self, index: Index) -> int | None:
        """The instruction that holds all of these addresses, if one does."""
        low, high = index.bounds
        number = bisect_right(self.starts, low) - 1
        return number if high < self.starts[number] + self.instructions[number].size else None

    def _units_in(self, index: Index) -> list[int]:
        if index.size == 0:
            return []
        if (single := self.single_instruction(index)) is not None:
            return [single]
        units = self.units(index.support)
        return np.unique(units[np.diff(units, prepend=-1) != 0]).tolist()

    def scalars_in(self, index: Index) -> Array:
        if index.size == 0 or index.bounds[1] < self.first_scalar:
            return np.empty(0, np.intp)
        addresses = index.support
        return addresses[addresses >= self.first_scalar] - self.first_scalar
