"""A plan with one trace's numbers: its values, and its derivatives by each operation's rule.

The unknowns are, in order: x, the named lifts, the answers of inner solves, the carried scalars,
the visible cuts and the hidden cuts. Each method here that starts with `with_` appends some of
them, computed from those before.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from lifter_runtime import costs
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.inner import INNER_SOLVERS, InnerSolver
from lifter_runtime.graph.kinds import POINT, WEIGHTS, Inputs, Numbers, values_only
from lifter_runtime.graph.record import Trace
from lifter_runtime.kernels.program import Program
from lifter_runtime.kernels.rounding import stated_error
from lifter_runtime.linalg.inexact import inner_error
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.planning.matrix import SparseMatrix
from lifter_runtime.planning.plan import Plan
from lifter_runtime.structure.listing import Listing
from lifter_runtime.structure.replay import Replay, replay_outputs


class Expansion(NamedTuple):
    z: Array  # x, and the named, solved and carried unknowns
    numbers: Numbers
    num_given: int  # how much of z the rest was computed from
    is_faithful: bool = True  # whether the inner solves went as they would in a plain call

    def is_at(self, given: Array, bound: BoundPlan) -> bool:
        fits = self.numbers is bound.numbers and self.num_given <= given.size
        return fits and np.array_equal(given, self.z[: given.size])


class BoundPlan:
    _recent: tuple[Expansion, ...] = ()
    _traced: Expansion | None = None  # without the carried scalars

    def __init__(self, plan: Plan, recorded: Trace, compile: bool | None) -> None:
        self.plan, self.numbers, self.compile = plan, recorded.numbers, compile
        structure = recorded.structure
        self.is_volatile = recorded.volatile
        # A path holds at the point where it was traced, whatever its guards can vouch for.
        self.traced_at = recorded.point.copy() if recorded.volatile or structure.catches else None
        self.is_guarded = self.traced_at is not None or structure.guards.size > 0
        self.constants: dict[Any, list[Array]] = {}  # by the program that needs them
        if structure.solves:
            self.is_guarded = True  # only a new trace can tell why a solver fails
            z = np.concatenate([recorded.point, *[solver.answer for solver in self.solvers]])
            self._traced = Expansion(z, self.numbers, recorded.point.size)

    @cached_property
    def solvers(self) -> list[InnerSolver]:
        """Those of the inner solves, in the order of their unknowns."""
        every = self.numbers.get(INNER_SOLVERS, ())
        return [every[k] for site in self.plan.listing.solves_by_site.values() for k in site]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"constants": {}, "_recent": ()}

    def run(
        self,
        program: Program,
        z: Array,
        others: Inputs | None = None,
        out: Array | None = None,
        fired: list[bool] | None = None,
    ) -> Array:
        inputs: Inputs = {POINT: z} if others is None else {POINT: z, **others}
        constants = self.constants.get(program) or self.bound(program)
        return program.run(
            constants, inputs, np.empty(program.size) if out is None else out, self.compile, fired
        )

    def bound(self, program: Program) -> list[Array]:
        if program not in self.constants:
            self.constants[program] = program.bind(self.numbers)
        return self.constants[program]

    def named(self, x: Array) -> Array:
        """x followed by the values of the lifted names."""
        plan = self.plan
        listing = plan.listing
        sweeps = sum(len(layout.shapes) for layout in listing.structure.layouts)
        if sweeps > costs.MAX_SWEEPS or (sweeps and plan.num_traced > listing.num_named):
            return self._replayed(x).z[: listing.num_named].copy()
        z = np.zeros(listing.num_named)
        z[: x.size] = x
        for _ in range(sweeps):
            z[x.size :] = self.run(plan.named_values, z)
        return z

    def with_carried(self, z: Array) -> Array:
        """x and the named unknowns of z, then the solved and the carried that they lead to."""
        named = z[: self.plan.listing.num_named]
        return named if named.size == self.plan.num_traced else self._replayed(named).z

    def _replayed(self, given: Array) -> Expansion:
        """From x, or x and the named unknowns. A solver asks several things of each point."""
        plan, listing = self.plan, self.plan.listing
        known = next((e for e in (*self._recent, self._traced) if e and e.is_at(given, self)), None)
        if known and known.z.size == plan.num_traced:
            return self._keep(known)
        machine = Replay(listing, self.numbers, given)
        needs_all = plan.carried.size or given.size < listing.num_named
        last = max((numbers[-1] for numbers in listing.solves_by_site.values()), default=0)
        end = None if needs_all else listing.solves[last].probes[-1].start
        memory = machine.finish(solves=not known, end=end)
        found = (
            listing.solved if given.size == listing.num_named else listing.unknowns + listing.solved
        )
        carried = memory[plan.carried + listing.first_scalar]
        z = np.concatenate([given, *[index.take(memory) for index in found], carried])
        return self._keep(Expansion(z, self.numbers, given.size, machine.is_faithful))

    def _keep(self, latest: Expansion) -> Expansion:
        others = [each for each in self._recent if each is not latest]
        self._recent = latest, *others[: costs.RECENT_POINTS - 1]
        return latest

    def remember(self, z: Array) -> None:
        """Take these for the solved unknowns at z's x, which another method has found."""
        self._keep(Expansion(z, self.numbers, self.plan.num_inputs))

    def forget(self) -> None:
        self._recent = ()

    def with_cuts(self, z: Array) -> Array:
        """z up to its carried scalars, followed by the visible cuts and the hidden ones."""
        plan = self.plan
        visible = [self.run(plan.visible_values, z)] if plan.visible_cuts else []
        return self.with_hidden(np.concatenate([z, *visible]))

    def with_automatic(self, named: Array) -> Array:
        """z, given x and the named unknowns."""
        plan = self.plan
        z = self.with_carried(named).copy() if plan.shows_carried else named
        return np.concatenate([z, self.run(plan.visible_values, z)]) if plan.visible_cuts else z

    def holds(self, z: Array) -> bool:
        """Whether the function takes this path at z. Carried scalars and cuts have no say in it."""
        plan, point = self.plan, self.traced_at
        if point is not None and np.array_equal(point, z[: point.size]):
            return True
        if self.is_volatile:
            return False
        program = plan.mismatches
        if plan.listing.num_solved:
            has_all = z.size >= plan.num_traced
            if has_all and (program is None or not (plan.carried.size or self.run(program, z)[0])):
                return True
            if not self._replayed(z[: plan.listing.num_named]).is_faithful:
                return False
        return program is None or not self.run(program, self.with_carried(z))[0]

    def outputs_at(self, x: Array) -> tuple[Array, Array]:
        """F at x, and a mask of the guards that fail there. The last is the path's volatility."""
        with values_only.set(True):
            return self._outputs_at(x)

    def _outputs_at(self, x: Array) -> tuple[Array, Array]:
        plan = self.plan
        if plan.num_traced > plan.listing.num_named:
            outputs, failed = replay_outputs(plan.listing, self.numbers, x)
        else:
            z, program = self.named(x) if plan.structure.layouts else x, plan.outputs_and_failures
            values = program.run(
                program.bind(self.numbers), {POINT: z}, np.empty(program.size), False
            )
            outputs, failed = values[: plan.num_outputs], values[plan.num_outputs :] != 0
        return outputs, np.append(failed, self.is_volatile)

    @property
    def listing(self) -> Listing:
        return self.plan.listing

    @property
    def passed(self) -> dict[Any, Any]:
        return self.plan.passed

    def readable(self, z: Array) -> Array:
        return z if z.size >= self.plan.num_traced else self.with_carried(z)

    def with_hidden(self, z: Array, hidden: Program | None = None) -> Array:
        """z followed by the values of the hidden cuts: the Jacobian's, unless others are given."""
        z, hidden = self.readable(z), hidden or self.plan.hidden_values
        return np.concatenate([z, self.run(hidden, z)]) if hidden.size else z

    def residual(self, z: Array) -> Array:
        return self.run(self.plan.residual, self.readable(z))

    def examine[T](self, z: Array, how: Callable[[Program, list[Array], Array], T]) -> T:
        program = self.plan.residual
        return how(program, self.bound(program), self.readable(z))

    def hidden_error(self, z: Array) -> Array:
        """How far each row is out through its integrals, and the inner solves that z leaves out."""
        plan, error = self.plan, self.examine(z, stated_error)
        if not plan.hides_solves:
            return error
        left = np.zeros(plan.num_all - plan.num_unknowns)
        left[: plan.listing.num_solved] = self.run(plan.inner_residual, self.readable(z))
        return error + inner_error(self.local_lifted(z, []), self.with_hidden(z), left)

    def local_jacobian(self, z: Array, fired: list[bool], out: Array | None = None) -> Array:
        """The values that the operations' own rules give."""
        plan = self.plan
        matrix = plan.jacobian
        out = np.empty(matrix.pattern.nnz) if out is None else out
        if plan.num_all > plan.num_unknowns:
            matrix.fill(partial(self.run, fired=fired), self.with_hidden(z), None, out)
        elif matrix.colored is None and not plan.has_operators:  # the usual case, kept short
            self.run(matrix.program, z, None, out, fired)
        else:
            matrix.fill(partial(self.run, fired=fired), z, None, out)
        return out

    def local_lifted(self, z: Array, fired: list[bool]) -> LiftedMatrix:
        matrix, run = self.plan.whole_jacobian, partial(self.run, fired=fired)
        values = matrix.whole_values(run, self.with_hidden(z), None, np.empty(matrix.whole.nnz))
        return self.as_lifted(matrix, values)

    def as_lifted(self, matrix: SparseMatrix, values: Array) -> LiftedMatrix:
        shape = self.plan.num_rows, self.plan.num_unknowns
        return LiftedMatrix(matrix.lifted(shape), values)

    def local_hessian(self, z: Array, weights: Array, fired: list[bool], out: Array) -> Array:
        curvature, run = self.plan.curvature, partial(self.run, fired=fired)
        everything = self.with_hidden(z, curvature.hidden)
        if (matrix := curvature.jacobian) is not None:
            values = matrix.whole_values(run, everything, None, np.empty(matrix.whole.nnz))
            everything = np.concatenate([everything, self.multipliers(matrix, values, weights)])
        curvature.hessian.fill(run, everything, {WEIGHTS: weights}, out)
        return out

    def multipliers(self, matrix: SparseMatrix, values: Array, weights: Array) -> Array:
        """Those of the hidden cuts, which make the Lagrangian stationary in the cuts."""
        return self.as_lifted(matrix, values).with_multipliers(weights)[weights.size :]
