"""A plan with its numbers: one path through the user's function, evaluated at any point.

The unknowns are, in order: x, the named lifts, the carried scalars, the visible cuts and the hidden
cuts. Each method here that starts with `with_` appends some of them, computed from those before.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import POINT, WEIGHTS, Inputs
from lifter_runtime.graph.record import Trace
from lifter_runtime.kernels.program import Program
from lifter_runtime.linalg.lifted import LiftedMatrix, LiftedPattern
from lifter_runtime.linalg.patterns import with_values
from lifter_runtime.planning.matrix import SparseMatrix
from lifter_runtime.planning.plan import Plan
from lifter_runtime.structure.replay import replay, replay_outputs


class Branch:
    def __init__(self, plan: Plan, recorded: Trace, compile: bool | None) -> None:
        self.plan, self.numbers, self.compile = plan, recorded.numbers, compile
        structure = recorded.structure
        self.is_volatile = recorded.volatile
        # A path holds at the point where it was traced, whatever its guards can vouch for.
        self.traced_at = recorded.point.copy() if recorded.volatile or structure.catches else None
        self.is_guarded = self.traced_at is not None or structure.guards.size > 0
        self._constants: dict[Program, list[Array]] = {}

    def run(
        self, program: Program, z: Array, others: Inputs | None = None, out: Array | None = None
    ) -> Array:
        inputs: Inputs = {POINT: z} if others is None else {POINT: z, **others}
        constants = self._constants.get(program)
        if constants is None:
            constants = self._constants[program] = program.bind(self.numbers)
        return program.run(
            constants, inputs, np.empty(program.size) if out is None else out, self.compile
        )

    def named(self, x: Array) -> Array:
        """x followed by the values of the lifted names."""
        listing = self.plan.listing
        sweeps = sum(len(layout.shapes) for layout in listing.structure.layouts)
        if sweeps > costs.MAX_SWEEPS or (sweeps and self.plan.carried.size):
            memory = replay(listing, self.numbers, x)
            return np.concatenate([x, *[index.take(memory) for index in listing.unknowns]])
        z = np.zeros(listing.num_named)
        z[: x.size] = x
        for _ in range(sweeps):
            z[x.size :] = self.run(self.plan.named_values, z)
        return z

    def with_carried(self, z: Array) -> Array:
        """x and the named unknowns of z, followed by the carried scalars that they lead to."""
        plan = self.plan
        named = z[: plan.listing.num_named]
        if not plan.carried.size:
            return named
        memory = replay(plan.listing, self.numbers, named)
        return np.concatenate([named, memory[plan.carried + plan.listing.first_scalar]])

    def with_automatic(self, named: Array) -> Array:
        """z, given x and the named unknowns."""
        plan = self.plan
        z = self.with_carried(named) if plan.shows_carried else named
        return np.concatenate([z, self.run(plan.visible_values, z)]) if plan.visible_cuts else z

    def holds(self, z: Array) -> bool:
        """Whether the function takes this path at z. Automatic lifts have no say in that."""
        point = self.traced_at
        if point is not None and np.array_equal(point, z[: point.size]):
            return True
        if self.is_volatile:
            return False
        program = self.plan.mismatches
        return program is None or not self.run(program, self.with_carried(z))[0]

    def outputs_at(self, x: Array) -> tuple[Array, Array]:
        """F at x, and a mask of the guards that fail there. The last is the path's volatility."""
        plan = self.plan
        if plan.carried.size:
            outputs, failed = replay_outputs(plan.listing, self.numbers, x)
        else:
            z, program = self.named(x) if plan.structure.layouts else x, plan.outputs_and_failures
            values = program.run(
                program.bind(self.numbers), {POINT: z}, np.empty(program.size), False
            )
            outputs, failed = values[: plan.num_outputs], values[plan.num_outputs :] != 0
        return outputs, np.append(failed, self.is_volatile)

    @property
    def passed(self) -> dict[Any, Any]:
        return self.plan.passed

    def as_limit(self, trace: Trace, offset: Array | None) -> "Branch":
        return LimitBranch(self, trace, offset)

    def _readable(self, z: Array) -> Array:
        return z if z.size >= self.plan.num_traced else self.with_carried(z)

    def with_hidden(self, z: Array, hidden: Program | None = None) -> Array:
        """z followed by the values of the hidden cuts: the Jacobian's, unless others are given."""
        z, hidden = self._readable(z), hidden or self.plan.hidden_values
        return np.concatenate([z, self.run(hidden, z)]) if hidden.size else z

    def residual(self, z: Array) -> Array:
        return self.run(self.plan.residual, self._readable(z))

    def jacobian(self, z: Array) -> csr_array:
        pattern = self.plan.jacobian.pattern
        matrix = with_values(pattern, np.empty(pattern.indices.size))
        self.jacobian_values(z, matrix.data)
        return matrix

    def jacobian_values(self, z: Array, out: Array) -> None:
        plan = self.plan
        matrix = plan.jacobian
        if plan.num_all > plan.num_unknowns:
            matrix.fill(self.run, self.with_hidden(z), None, out)
        elif matrix.colored is None:  # the usual case, kept short
            self.run(matrix.program, z, None, out)
        else:
            matrix.fill(self.run, z, None, out)

    def lifted_jacobian(self, z: Array) -> LiftedMatrix:
        """The Jacobian at z, with the hidden cuts kept as lifted unknowns."""
        plan = self.plan
        everything = self.with_hidden(z)
        return self._lifted(plan.whole_jacobian, everything)

    def _lifted(self, matrix: SparseMatrix, everything: Array) -> LiftedMatrix:
        pattern = LiftedPattern(matrix.whole, (self.plan.num_rows, self.plan.num_unknowns))
        values = matrix.whole_values(self.run, everything, None, np.empty(matrix.whole.nnz))
        return LiftedMatrix(pattern, values)

    def hessian_values(self, z: Array, weights: Array, out: Array) -> None:
        curvature = self.plan.curvature
        everything = self.with_hidden(z, curvature.hidden)
        if curvature.jacobian is not None:
            # The cuts' multipliers make the Lagrangian stationary in the cuts.
            extended = self._lifted(curvature.jacobian, everything).with_multipliers(weights)
            everything = np.concatenate([everything, extended[weights.size :]])
        curvature.hessian.fill(self.run, everything, {WEIGHTS: weights}, out)


class LimitBranch(Branch):
    """The formula that holds on both sides of a point which the function singles out, used there.

    With an `offset`, the formula is 0 / 0 at the point, and is taken as its mean at z ± offset.
    """

    def __init__(self, branch: Branch, at: Trace, offset: Array | None) -> None:
        self.plan, self.numbers, self.compile = branch.plan, branch.numbers, False
        self._constants, self._offset, self.is_guarded = {}, offset, True
        self._value, self.traced_at = np.array(at.value, dtype=float).ravel(), at.point.copy()
        self.is_volatile = True

    def run(
        self, program: Program, z: Array, others: Inputs | None = None, out: Array | None = None
    ) -> Array:
        if self._offset is None:
            return super().run(program, z, others, out)
        shift = np.pad(self._offset, (0, z.size - self._offset.size))
        total = super().run(program, z + shift, others) + super().run(program, z - shift, others)
        return np.multiply(total, 0.5, out=out)

    def named(self, x: Array) -> Array:
        assert self.traced_at is not None
        return np.concatenate([x, self.traced_at[x.size :]])

    def residual(self, z: Array) -> Array:
        values = super().residual(z)
        values[: self._value.size] = self._value
        return values
