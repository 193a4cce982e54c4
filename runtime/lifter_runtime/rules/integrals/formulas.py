"""A part of the tape as a function of its own, with constants kept apart, on values and on jets."""

from dataclasses import replace
from functools import cached_property, lru_cache
from math import isfinite
from typing import Any

import numpy as np
from scipy.sparse.linalg import splu

from lifter_runtime.derivatives.forward import Forward
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.inner import INNER_SOLVERS
from lifter_runtime.graph.kinds import POINT, SCALAR_CONSTANTS
from lifter_runtime.graph.record import Structure, Trace, numbers_on
from lifter_runtime.graph.tape import Tape
from lifter_runtime.kernels.program import Program
from lifter_runtime.linalg.patterns import entry_rows, with_values
from lifter_runtime.planning.bound_plan import BoundPlan
from lifter_runtime.planning.cache import plans
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.planning.matrix import SparseMatrix
from lifter_runtime.planning.plan import Plan
from lifter_runtime.rules.integrals.jets import Jets
from lifter_runtime.rules.integrals.switches import CONSTANTS_AGAIN, Switches
from lifter_runtime.structure.fragment import Fragment

_BY_BLOCKS = Mode(named=False, method="blocks")
_DENSE_ENTRIES = 20_000  # up to here, a dense product is quicker than making a sparse matrix


@lru_cache(maxsize=256)
def interned[T](value: T) -> T:
    """The first of equal objects, so that they share what they have worked out."""
    return value


class Formula:
    """A structure, and the layout of its numbers in one flat array."""

    def __init__(self, structure: Structure, sizes: dict[Any, int], solvers: Any) -> None:
        self.structure, self._sizes, self._solvers = structure, sizes, solvers
        self.num_numbers = sum(sizes.values())

    @staticmethod
    def of(tape: Tape, outputs: Index) -> tuple[Formula, Array]:
        """That of a finished tape, and its numbers, in the order of the tape's parameters."""
        structure = Structure.of(tape, ((tape.num_inputs,), (outputs.size,)), outputs)
        numbers = dict(numbers_on(tape))
        solvers = numbers.pop(INNER_SOLVERS, None)
        formula = Formula(structure, {key: a.size for key, a in numbers.items()}, solvers)
        return interned(formula), np.concatenate(list(numbers.values()))

    @staticmethod
    def of_fragment(fragment: Fragment, y: Array, captured: Array) -> tuple[Formula, Array]:
        """As a function of y and the captured values, end to end."""
        tape = Tape(y.size + captured.size, locate=False)
        tape.catches = fragment.structure.catches
        first = tape.record(POINT, (), tape.num_inputs)
        places = Index.range(y.size, first), Index.range(captured.size, first + y.size)
        memory = fragment.run(y, captured)[0] if fragment.structure.solves else y
        return Formula.of(tape, fragment.record(tape, *places, memory)(fragment.structure.outputs))

    def __eq__(self, other: object) -> bool:
        # An inner solver holds constants of its own, which can't be compared.
        return self is other or (
            isinstance(other, Formula)
            and (self._solvers, other._solvers) == (None, None)
            and (self._sizes, self.structure) == (other._sizes, other.structure)
        )

    def __hash__(self) -> int:
        structure = self.structure
        return hash((structure.input_shape, len(structure.instructions), len(structure.operations)))

    def __reduce__(self) -> Any:
        return Formula, (self.structure, self._sizes, self._solvers)

    @cached_property
    def switches(self) -> Switches:
        return Switches(self.structure)

    @cached_property
    def gauge(self) -> Formula:
        """The same code, with the readings of its switches as its results."""
        instructions, outputs = self.switches.instructions, self.switches.readings
        shape = (outputs.size,)
        changed = replace(
            self.structure, instructions=instructions, outputs=outputs, output_shape=shape
        )
        return Formula(changed, self._sizes, self._solvers)

    _planned: _PlannedFormula | None = None

    def planned(self, flat: Array) -> tuple[_PlannedFormula, Trace]:
        numbers, start = {INNER_SOLVERS: self._solvers} if self._solvers else {}, 0
        for key, size in self._sizes.items():
            numbers[key] = flat[start : (start := start + size)]
        numbers[CONSTANTS_AGAIN] = numbers[SCALAR_CONSTANTS]
        nowhere = np.full(self.structure.input_shape, np.nan)
        trace = Trace(self.structure, numbers, nowhere, np.empty(0), False, (), (), False)
        planned = self._planned
        if planned is None or not planned.plan.accepts(trace):
            planned = self._planned = _PlannedFormula(plans.plan(trace, _BY_BLOCKS, lambda: trace))
        return planned, trace


class _PlannedFormula:
    """Where the first and second derivatives lie, in the inputs and the plan's other unknowns."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.matrix = plan, plan.whole_jacobian
        self.pattern = self.matrix.whole
        self.rows, self.columns = entry_rows(self.pattern), self.pattern.indices
        height, width = self.shape = self.pattern.shape
        self.is_dense = height * width <= _DENSE_ENTRIES
        self.places = self.rows.astype(np.intp) * width + self.columns
        self.is_plain = plan.num_all == plan.num_inputs

    @cached_property
    def values_and_entries(self) -> Program:
        """One program for both, as a call costs more than a small formula does."""
        programs = self.plan.residual, self.matrix.program
        rows = [(program.size, program.output) for program in programs]
        return Program(self.plan.graph.concatenate(rows), sum(size for size, _ in rows))

    @cached_property
    def curvature(self) -> SparseMatrix:
        """The Jacobian of the Jacobian's entries."""
        entries = [(self.pattern.nnz, self.matrix.program.output)]
        return SparseMatrix.of(self.plan.graph, Forward().run(entries), self.plan.num_all)


class BoundFormula:
    """A formula with its numbers. It takes flat arrays."""

    def __init__(self, formula: Formula, numbers: Array) -> None:
        self.formula, self._numbers = formula, numbers
        self._planned, trace = formula.planned(numbers)
        self.bound = BoundPlan(self._planned.plan, trace, None)
        self.size = formula.structure.outputs.size

    @cached_property
    def gauge(self) -> BoundFormula:
        return BoundFormula(self.formula.gauge, self._numbers)

    @cached_property
    def moving_sides(self) -> Array:
        """The switches' sides, but not those of searches that read only the first input, t.

        Those can't move with x, and a table of data would have one at each of its many knots.
        """
        switches = self.formula.switches
        if not switches.searches:
            return switches.sides
        pattern = self.gauge.bound.plan.jacobian.pattern
        moves = np.zeros(pattern.shape[0], bool)
        moves[entry_rows(pattern)[pattern.indices > 0]] = True
        searches = [s.results for s in switches.searches if any(moves[a].any() for a in s.operands)]
        return np.concatenate([np.arange(switches.count), *searches])

    def __call__(self, z: Array) -> Array:
        return self.bound.residual(z)

    def pushed(self, jets: Jets, jet: Array) -> Array:
        """The jet of the results, given that of the inputs."""
        planned, bound, z = self._planned, self.bound, np.ascontiguousarray(jet[0])
        if planned.is_plain:
            both = bound.run(planned.values_and_entries, z)
            result = self._product(both[self.size :], jet)
            result[0] = both[: self.size]
            if jets.order == 2:
                result[jets.second :] += self._bending(jets, z, jet)
            return result
        whole = bound.with_hidden(z)
        result = self._through_unknowns(jets, whole, bound.run(planned.matrix.program, whole), jet)
        result[0] = bound.residual(z)
        return result

    def _matrix(self, entries: Array) -> Any:
        planned = self._planned
        if not planned.is_dense:
            return with_values(planned.pattern, entries)
        matrix = np.zeros(planned.shape)
        matrix.put(planned.places, entries)
        return matrix

    def _product(self, entries: Array, jet: Array) -> Array:
        planned, matrix = self._planned, self._matrix(entries)
        product = jet.dot(matrix.T) if planned.is_dense else (matrix @ jet.T).T
        if isfinite(entries.dot(entries)):
            return product
        return _sums(jet[:, planned.columns], entries, planned.rows, product.shape[1])

    def _bending(self, jets: Jets, whole: Array, jet: Array) -> Array:
        """For each pair of variables, the rows' second derivatives times its two slopes."""
        planned, (a, b) = self._planned, jets.pairs
        curvature = planned.curvature
        of_entries = entry_rows(curvature.whole)
        left, right = jet[:, planned.columns[of_entries]], jet[:, curvature.whole.indices]
        values = self.bound.run(curvature.program, whole)
        return _sums(left[a] * right[b], values, planned.rows[of_entries], planned.pattern.shape[0])

    def _through_unknowns(self, jets: Jets, whole: Array, entries: Array, jet: Array) -> Array:
        """Cuts and inner solves move so that their equations go on holding."""
        size, width = self.size, jet.shape[1]
        matrix = self._matrix(entries)
        block = matrix[size:, width:]
        try:
            solve = (
                np.linalg.inv(block).dot if self._planned.is_dense else splu(block.tocsc()).solve
            )
        except RuntimeError, np.linalg.LinAlgError:
            return np.full((jets.height, size), np.nan)
        jet = np.hstack([jet, np.zeros((jets.height, whole.size - width))])
        bending = np.zeros((jets.height, matrix.shape[0]))
        jet[:, width:] = -solve(self._product(entries, jet)[:, size:].T).T
        if jets.order == 2:
            bending[jets.second :] = self._bending(jets, whole, jet)
            jet[:, width:] -= solve(bending[:, size:].T).T
        return (self._product(entries, jet) + bending)[:, :size]


def _sums(moves: Array, partials: Array, rows: Array, size: int) -> Array:
    """Products, added up by rows. What doesn't move has no effect, however steep the function."""
    terms = np.where(moves == 0, 0.0, moves * partials)
    places = rows + size * np.arange(len(moves))[:, np.newaxis]
    sums = np.bincount(places.ravel(), terms.ravel(), len(moves) * size)
    return sums.astype(float, copy=False).reshape(len(moves), size)
