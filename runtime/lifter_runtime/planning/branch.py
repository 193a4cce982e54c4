"""A plan with its numbers: one path through the user's function, evaluated at any point.

The unknowns are, in order: x, the named lifts, the carried scalars, the visible cuts and the hidden
cuts. Each method here that starts with `with_` appends some of them, computed from those before.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.derivatives.zeros import settled_matrix
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import POINT, WEIGHTS, Inputs
from lifter_runtime.graph.record import Trace
from lifter_runtime.kernels.limits import joined
from lifter_runtime.kernels.program import Program
from lifter_runtime.kernels.series import PowerSeries
from lifter_runtime.linalg.lifted import LiftedMatrix, LiftedPattern
from lifter_runtime.linalg.patterns import entry_rows, with_values
from lifter_runtime.planning.kinks import FLOOR, Rays, Side, limits_of, near_limits_of
from lifter_runtime.planning.matrix import SparseMatrix
from lifter_runtime.planning.plan import Plan
from lifter_runtime.structure.listing import Listing
from lifter_runtime.structure.replay import replay, replay_outputs

Evaluate = Callable[[Array, list[bool]], Array]  # at a point, noting whether a kink fired


class Branch:
    def __init__(self, plan: Plan, recorded: Trace, compile: bool | None) -> None:
        self.plan, self.numbers, self.compile = plan, recorded.numbers, compile
        structure = recorded.structure
        self.is_volatile = recorded.volatile
        # A path holds at the point where it was traced, whatever its guards can vouch for.
        self.traced_at = recorded.point.copy() if recorded.volatile or structure.catches else None
        self.is_guarded = self.traced_at is not None or structure.guards.size > 0
        self._constants: dict[Program, list[Array]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_constants": {}}

    def run(
        self,
        program: Program,
        z: Array,
        others: Inputs | None = None,
        out: Array | None = None,
        fired: list[bool] | None = None,
    ) -> Array:
        inputs: Inputs = {POINT: z} if others is None else {POINT: z, **others}
        constants = self._constants.get(program) or self._bound(program)
        return program.run(
            constants, inputs, np.empty(program.size) if out is None else out, self.compile, fired
        )

    def _bound(self, program: Program) -> list[Array]:
        if program not in self._constants:
            self._constants[program] = program.bind(self.numbers)
        return self._constants[program]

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
    def listing(self) -> Listing:
        return self.plan.listing

    @property
    def passed(self) -> dict[Any, Any]:
        return self.plan.passed

    def as_limit(self, trace: Trace, offset: Array | None) -> Branch:
        return LimitBranch(self, trace, offset)

    def _readable(self, z: Array) -> Array:
        return z if z.size >= self.plan.num_traced else self.with_carried(z)

    def with_hidden(self, z: Array, hidden: Program | None = None) -> Array:
        """z followed by the values of the hidden cuts: the Jacobian's, unless others are given."""
        z, hidden = self._readable(z), hidden or self.plan.hidden_values
        return np.concatenate([z, self.run(hidden, z)]) if hidden.size else z

    def residual(self, z: Array) -> Array:
        return self.run(self.plan.residual, self._readable(z))

    def examine[T](self, z: Array, how: Callable[[Program, list[Array], Array], T]) -> T:
        program = self.plan.residual
        return how(program, self._bound(program), self._readable(z))

    def jacobian(self, z: Array) -> csr_array:
        pattern = self.plan.jacobian.pattern
        matrix = with_values(pattern, np.empty(pattern.indices.size))
        self.jacobian_values(z, matrix.data)
        return matrix

    def jacobian_values(self, z: Array, out: Array) -> None:
        fired: list[bool] = []
        self._local_jacobian(z, fired, out)
        if fired:
            self._mend_jacobian(z, out)

    def _local_jacobian(self, z: Array, fired: list[bool], out: Array | None = None) -> Array:
        """The values that the operations' own rules give."""
        plan = self.plan
        matrix = plan.jacobian
        out = np.empty(matrix.pattern.nnz) if out is None else out
        if plan.num_all > plan.num_unknowns:
            matrix.fill(partial(self.run, fired=fired), self.with_hidden(z), None, out)
        elif matrix.colored is None:  # the usual case, kept short
            self.run(matrix.program, z, None, out, fired)
        else:
            matrix.fill(partial(self.run, fired=fired), z, None, out)
        return out

    def lifted_jacobian(self, z: Array) -> LiftedMatrix:
        """The Jacobian at z, with the hidden cuts kept as lifted unknowns."""
        fired: list[bool] = []
        matrix = self._local_lifted(z, fired)
        return (self._mended_lifted(z, matrix) if fired else None) or matrix

    def passes_through_kink(self, z: Array) -> bool:
        """Whether the operations' own rules miss a slope that the function has at z."""
        fired: list[bool] = []
        matrix = self._local_lifted(z, fired)
        return bool(fired) and self._mended_lifted(z, matrix) is not None

    def _local_lifted(self, z: Array, fired: list[bool]) -> LiftedMatrix:
        matrix, run = self.plan.whole_jacobian, partial(self.run, fired=fired)
        values = matrix.whole_values(run, self.with_hidden(z), None, np.empty(matrix.whole.nnz))
        return self._lifted(matrix, values)

    def _lifted(self, matrix: SparseMatrix, values: Array) -> LiftedMatrix:
        shape = self.plan.num_rows, self.plan.num_unknowns
        return LiftedMatrix(LiftedPattern(matrix.whole, shape), values)

    def hessian_values(self, z: Array, weights: Array, out: Array) -> None:
        fired: list[bool] = []
        self._local_hessian(z, weights, fired, out)
        if fired:
            self._mend_hessian(z, weights, out)

    def _local_hessian(self, z: Array, weights: Array, fired: list[bool], out: Array) -> Array:
        curvature, run = self.plan.curvature, partial(self.run, fired=fired)
        everything = self.with_hidden(z, curvature.hidden)
        if (matrix := curvature.jacobian) is not None:
            values = matrix.whole_values(run, everything, None, np.empty(matrix.whole.nnz))
            everything = np.concatenate([everything, self._multipliers(matrix, values, weights)])
        curvature.hessian.fill(run, everything, {WEIGHTS: weights}, out)
        return out

    def _multipliers(self, matrix: SparseMatrix, values: Array, weights: Array) -> Array:
        """Those of the hidden cuts, which make the Lagrangian stationary in the cuts."""
        return self._lifted(matrix, values).with_multipliers(weights)[weights.size :]

    def _rays(self, z: Array) -> Rays:
        return Rays(self.plan, self._readable(z), self._bound)

    def _jumps(self, z: Array, rays: Rays) -> Array:
        return rays.jumps(self.residual(z))

    def _may_mend(
        self, z: Array, rays: Rays, local: Array, pattern: csr_array, evaluate: Evaluate
    ) -> bool:
        return rays.may_mend(
            local,
            pattern,
            lambda point, fired: evaluate(point[: z.size], fired),
            lambda point: self.run(self.plan.divisors, self._readable(point[: z.size])),
        )

    def _limits(
        self,
        z: Array,
        rays: Rays,
        local: Array,
        pattern: csr_array,
        side: Callable[[Array], Side],
        floor: float,
        evaluate: Evaluate,
    ) -> tuple[Array, Array]:
        found, limits = rays.agreed(local, pattern, side, floor=floor)
        if rays.z.size == z.size:  # no scalars are carried
            return found, limits
        stepped, values = rays.by_steps(local, pattern, lambda at, f: evaluate(at[: z.size], f))
        stepped &= ~(found & np.isclose(limits, values, 1e-6, FLOOR))
        return found | stepped, np.where(stepped, values, limits)

    @np.errstate(all="ignore")
    def _mend_jacobian(self, z: Array, out: Array) -> bool:
        """Put the limits in `out` where they are the true slopes, and say if there were any."""
        plan, rays = self.plan, self._rays(z)
        matrix, hides = plan.jacobian, plan.num_all > plan.num_unknowns
        if not self._may_mend(z, rays, out, matrix.pattern, self._local_jacobian):
            return False

        def side(direction: Array) -> Side:
            whole = rays.jacobian(direction)
            if not hides:
                return limits_of(whole)
            return Side(matrix.eliminated(near_limits_of(whole), np.empty(out.size)))

        found, limits = self._limits(
            z, rays, out, matrix.pattern, side, hides * FLOOR, self._local_jacobian
        )
        if found.any():
            found &= ~self._jumps(z, rays)[entry_rows(matrix.pattern)]
            out[found] = limits[found]
        return bool(found.any())

    @np.errstate(all="ignore")
    def _mended_lifted(self, z: Array, local: LiftedMatrix) -> LiftedMatrix | None:
        """With hidden cuts, a product with one vector stands for the Jacobian that isn't formed."""
        plan, matrix = self.plan, self.plan.whole_jacobian
        if plan.num_all == plan.num_unknowns:
            values = local.data.copy()
            return self._lifted(matrix, values) if self._mend_jacobian(z, values) else None
        rays, column = self._rays(z), csr_array(np.ones((plan.num_rows, 1)))
        probe = 2 + np.cos(np.arange(plan.num_unknowns))[:, np.newaxis]

        def product(lifted: LiftedMatrix) -> Array:
            return settled_matrix(lifted).times(probe).ravel()

        def along(direction: Array) -> LiftedMatrix:
            return self._lifted(matrix, near_limits_of(rays.jacobian(direction)))

        def evaluate(point: Array, fired: list[bool]) -> Array:
            return product(self._local_lifted(point, fired))

        here = product(local)
        if not self._may_mend(z, rays, here, column, evaluate):
            return None
        found, limits = self._limits(
            z, rays, here, column, lambda d: Side(product(along(d))), FLOOR, evaluate
        )
        if not (found.any() and (found := found & ~self._jumps(z, rays)).any()):
            return None
        matrix_along = along(rays.direction)
        if np.allclose(product(matrix_along), np.where(found, limits, here), 1e-10, FLOOR):
            return matrix_along
        formed = self.jacobian(z)  # other rows have true kinks, so no one ray serves for all
        return LiftedMatrix.of(formed, formed.shape)

    @np.errstate(all="ignore")
    def _mend_hessian(self, z: Array, weights: Array, out: Array) -> None:
        curvature, rays = self.plan.curvature, self._rays(z)
        matrix, jacobian = curvature.hessian, curvature.jacobian

        def evaluate(point: Array, fired: list[bool]) -> Array:
            return self._local_hessian(point, weights, fired, np.empty(out.size))

        def whole(point: PowerSeries) -> PowerSeries:
            point = rays.with_hidden(point, curvature.hidden)
            if jacobian is not None:
                values = near_limits_of(rays.series(jacobian.program, point))
                multipliers = self._multipliers(jacobian, values, weights)
                point = joined([point, PowerSeries.constant(multipliers)])
            return rays.series(matrix.program, point, weights)

        def side(direction: Array) -> Side:
            series = rays.follow(direction, whole)
            if jacobian is None:
                return limits_of(series)
            return Side(matrix.eliminated(near_limits_of(series), np.empty(out.size)))

        if not self._may_mend(z, rays, out, matrix.pattern, evaluate):
            return
        floor = 0.0 if jacobian is None else FLOOR
        found, limits = self._limits(z, rays, out, matrix.pattern, side, floor, evaluate)
        if found.any() and (jumps := self._jumps(z, rays) & (weights != 0)).any():
            read = np.zeros(self.plan.num_unknowns, bool)
            read[self.plan.jacobian.pattern[jumps].indices] = True
            found &= ~(read[entry_rows(matrix.pattern)] & read[matrix.pattern.indices])
        out[found] = limits[found]


class LimitBranch(Branch):
    """The formula that holds on both sides of a point which the function singles out, used there.

    With an `offset`, the formula is 0 / 0 at the point, and is taken as its mean at z ± offset.
    Exact limits then replace that mean, wherever they can be found.
    """

    def __init__(self, branch: Branch, at: Trace, offset: Array | None) -> None:
        self.plan, self.numbers, self.compile = branch.plan, branch.numbers, False
        self._constants, self._offset, self.is_guarded = {}, offset, True
        self._value, self.traced_at = np.array(at.value, dtype=float).ravel(), at.point.copy()
        self.is_volatile = True

    def run(
        self,
        program: Program,
        z: Array,
        others: Inputs | None = None,
        out: Array | None = None,
        fired: list[bool] | None = None,
    ) -> Array:
        if self._offset is None:
            return super().run(program, z, others, out, fired)
        if fired is not None:
            fired.append(True)
        shift = np.pad(self._offset, (0, z.size - self._offset.size))
        total = super().run(program, z + shift, others) + super().run(program, z - shift, others)
        return np.multiply(total, 0.5, out=out)

    def _may_mend(self, *arguments: Any) -> bool:
        return self._offset is not None or super()._may_mend(*arguments)

    def named(self, x: Array) -> Array:
        assert self.traced_at is not None
        return np.concatenate([x, self.traced_at[x.size :]])

    def residual(self, z: Array) -> Array:
        values = super().residual(z)
        values[: self._value.size] = self._value
        return values
