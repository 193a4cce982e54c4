"""One path through a function, with derivatives that are true also where it passes a kink."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.derivatives.zeros import settled_matrix
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import PARAMETERS, WEIGHTS, Inputs
from lifter_runtime.graph.record import Trace
from lifter_runtime.kernels.program import Program
from lifter_runtime.linalg.factoring import SingularBlock
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.patterns import entry_rows, with_values
from lifter_runtime.planning.bound_plan import BoundPlan

if TYPE_CHECKING:
    from lifter_runtime.kernels.series import PowerSeries
    from lifter_runtime.linalg.operator_matrix import OperatorMatrix
    from lifter_runtime.planning.kinks import Rays, Side

Evaluate = Callable[[Array, list[bool]], Array]  # at a point, noting whether a kink fired


class Branch(BoundPlan):
    doubted: frozenset[int] = frozenset()  # the parameters' leaves in which its slopes may be wrong
    origin: Branch | None = None  # the one that was traced, if this has other parameters

    def at(self, parameters: Array) -> Branch:
        """The same path for other values of the parameters, at which it need not hold."""
        other, origin = object.__new__(type(self)), self.origin or self
        other.__dict__ = origin.__dict__.copy()
        other.numbers, other.constants = {**origin.numbers, PARAMETERS: parameters}, {}
        other.traced_at, other.origin = None, origin
        return other

    def bound(self, program: Program) -> list[Array]:
        origin = self.origin
        if origin is not None and program not in self.constants:
            refolding = program.refolding
            if (held := origin.constants.get(refolding)) is None:
                held = origin.constants[refolding] = refolding.first_stage.run(self.numbers)
            self.constants[program] = refolding.run(held, self.numbers[PARAMETERS])
        return super().bound(program)

    def samples(self, z: Array) -> list[Array]:
        """The points at which its formula is taken, to give their mean for z."""
        return [z]

    def as_limit(self, trace: Trace, offset: Array | None) -> Branch:
        return LimitBranch(self, trace, offset)

    def jacobian(self, z: Array) -> csr_array:
        pattern = self.plan.jacobian.pattern
        matrix = with_values(pattern, np.empty(pattern.indices.size))
        self.jacobian_values(z, matrix.data)
        return matrix

    def jacobian_values(self, z: Array, out: Array) -> None:
        fired: list[bool] = []
        if self.plan.hides_solves:
            self._with_solves(z, self.local_jacobian, z, fired, out)
        else:
            self.local_jacobian(z, fired, out)
        if fired:
            self._mend_jacobian(z, out)

    def lifted_jacobian(self, z: Array) -> LiftedMatrix:
        """The Jacobian at z, with the hidden cuts kept as lifted unknowns."""
        from lifter_runtime.planning.regularity import require_regular

        fired: list[bool] = []
        matrix = self.local_lifted(z, fired)
        if self.plan.hides_solves:
            require_regular(self, z, matrix)
        return (self._mended_lifted(z, matrix) if fired else None) or matrix

    def operator(self, z: Array) -> OperatorMatrix:
        """The Jacobian at z, for a plan that has operators."""
        plan = self.plan
        return plan.products.matrix(
            self.run, self.with_hidden(z), (plan.num_rows, plan.num_unknowns)
        )

    def curvature_operator(self, z: Array, weights: Array) -> OperatorMatrix:
        """Likewise the Hessian of `weights` times the rows."""
        given: Inputs = {WEIGHTS: weights.copy()}
        return self.plan.curvature_products.matrix(self.run, z, (z.size, z.size), given)

    def passes_through_kink(self, z: Array) -> bool:
        """Whether the operations' own rules miss a slope that the function has at z."""
        fired: list[bool] = []
        matrix = self.local_lifted(z, fired)
        return bool(fired) and self._mended_lifted(z, matrix) is not None

    def hessian_values(self, z: Array, weights: Array, out: Array) -> None:
        fired: list[bool] = []
        self._with_solves(z, self.local_hessian, z, weights, fired, out)
        if fired:
            self._mend_hessian(z, weights, out)

    def _with_solves(self, z: Array, evaluate: Callable[..., Array], *arguments: Any) -> None:
        """Evaluate a derivative, or raise for a hidden inner solve that has none."""
        from lifter_runtime.planning.regularity import require_regular

        if self.plan.hides_solves and any(solver.tolerance for solver in self.solvers):
            require_regular(self, z, self.local_lifted(z, []))
        try:
            evaluate(*arguments)
        except SingularBlock:  # a linear solve needs no other test than its factorisation
            require_regular(self, z, self.local_lifted(z, []))
            raise

    def _rays(self, z: Array) -> Rays:
        from lifter_runtime.planning.kinks import Rays

        return Rays(self.plan, self.readable(z), self.bound)

    def _jumps(self, z: Array, rays: Rays) -> Array:
        return rays.jumps(self.residual(z))

    def _may_mend(
        self, z: Array, rays: Rays, local: Array, pattern: csr_array, evaluate: Evaluate
    ) -> bool:
        return rays.may_mend(
            local,
            pattern,
            lambda point, fired: evaluate(point[: z.size], fired),
            lambda point: self.run(self.plan.divisors, self.readable(point[: z.size])),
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
        from lifter_runtime.planning.kinks import FLOOR

        found, limits = rays.agreed(local, pattern, side, floor=floor)
        if rays.z.size == z.size:  # no scalars are carried
            return found, limits
        stepped, values = rays.by_steps(local, pattern, lambda at, f: evaluate(at[: z.size], f))
        stepped &= ~(found & np.isclose(limits, values, 1e-6, FLOOR))
        return found | stepped, np.where(stepped, values, limits)

    @np.errstate(all="ignore")
    def _mend_jacobian(self, z: Array, out: Array) -> bool:
        """Put the limits in `out` where they are the true slopes, and say if there were any."""
        from lifter_runtime.planning.kinks import FLOOR, Side, limits_of, near_limits_of

        plan, rays = self.plan, self._rays(z)
        matrix, hides = plan.jacobian, plan.num_all > plan.num_unknowns
        if not self._may_mend(z, rays, out, matrix.pattern, self.local_jacobian):
            return False

        def side(direction: Array) -> Side:
            whole = rays.jacobian(direction)
            if not hides:
                return limits_of(whole)
            return Side(matrix.eliminated(near_limits_of(whole), np.empty(out.size)))

        found, limits = self._limits(
            z, rays, out, matrix.pattern, side, hides * FLOOR, self.local_jacobian
        )
        if found.any():
            found &= ~self._jumps(z, rays)[entry_rows(matrix.pattern)]
            out[found] = limits[found]
        return bool(found.any())

    @np.errstate(all="ignore")
    def _mended_lifted(self, z: Array, local: LiftedMatrix) -> LiftedMatrix | None:
        """With hidden cuts, a product with one vector stands for the Jacobian that isn't formed."""
        from lifter_runtime.planning.kinks import FLOOR, Side, near_limits_of

        plan, matrix = self.plan, self.plan.whole_jacobian
        if plan.num_all == plan.num_unknowns:
            values = local.data.copy()
            return self.as_lifted(matrix, values) if self._mend_jacobian(z, values) else None
        rays, column = self._rays(z), csr_array(np.ones((plan.num_rows, 1)))
        probe = 2 + np.cos(np.arange(plan.num_unknowns))[:, np.newaxis]

        def product(lifted: LiftedMatrix) -> Array:
            return settled_matrix(lifted).times(probe).ravel()

        def along(direction: Array) -> LiftedMatrix:
            return self.as_lifted(matrix, near_limits_of(rays.jacobian(direction)))

        def evaluate(point: Array, fired: list[bool]) -> Array:
            return product(self.local_lifted(point, fired))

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
        from lifter_runtime.kernels.limits import joined
        from lifter_runtime.kernels.series import PowerSeries
        from lifter_runtime.planning.kinks import FLOOR, Side, limits_of, near_limits_of

        curvature, rays = self.plan.curvature, self._rays(z)
        matrix, jacobian = curvature.hessian, curvature.jacobian

        def evaluate(point: Array, fired: list[bool]) -> Array:
            return self.local_hessian(point, weights, fired, np.empty(out.size))

        def whole(point: PowerSeries) -> PowerSeries:
            point = rays.with_hidden(point, curvature.hidden)
            if jacobian is not None:
                values = near_limits_of(rays.series(jacobian.program, point))
                multipliers = self.multipliers(jacobian, values, weights)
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
        self.constants, self._offset, self.is_guarded = {}, offset, True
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
        above, below = self.samples(z)
        total = super().run(program, above, others) + super().run(program, below, others)
        return np.multiply(total, 0.5, out=out)

    def samples(self, z: Array) -> list[Array]:
        if self._offset is None:
            return [z]
        shift = np.pad(self._offset, (0, z.size - self._offset.size))
        return [z + shift, z - shift]

    def _may_mend(self, *arguments: Any) -> bool:
        return self._offset is not None or super()._may_mend(*arguments)

    def named(self, x: Array) -> Array:
        assert self.traced_at is not None
        return np.concatenate([x, self.traced_at[x.size :]])

    def residual(self, z: Array) -> Array:
        values = super().residual(z)
        values[: self._value.size] = self._value
        return values
