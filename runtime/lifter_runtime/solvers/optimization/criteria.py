"""What counts as feasible, lower or stationary, in terms that don't depend on any units."""

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.optimization.active_set import ActiveSet, KKTStep
from lifter_runtime.solvers.optimization.candidate import ROUNDING, Candidate
from lifter_runtime.solvers.optimization.units import Units

# Nothing converges to zero in a relative sense. An unknown's size counts as at least this share of
# its unit at the start: in the test of a step, and in that of a constraint.
_STEP_FLOOR, _FEASIBILITY_FLOOR = 1e-8, 1e-4


class Criteria:
    """`units` are those at `start`."""

    def __init__(self, start: Candidate, units: Units, tol: float) -> None:
        self.start, self.units, self.tol = start, units, tol
        # For Newton's last step. It is taken too, and squares the error.
        self.loose_tol = max(tol, min(100 * tol, tol**0.5))

    def scale(self, point: Candidate) -> float:
        """The objective's size, and how far it has fallen."""
        return abs(point.objective) + abs(self.start.objective - point.objective)

    def allowed_violations(self, point: Candidate) -> Array:
        """What moving x by `tol` of its size could mend, or rounding could cause."""
        sizes = abs(point.x) + _FEASIBILITY_FLOOR * self.units.unknowns
        return self.tol * point.terms(sizes)[1:] + point.rounding[1:]

    def is_feasible(self, point: Candidate) -> bool:
        violations = point.violations
        return not violations.any() or bool((violations <= self.allowed_violations(point)).all())

    def is_lower(self, point: Candidate, other: Candidate) -> bool:
        """Whether the objective is lower by more than the tolerance accounts for."""
        change = self.tol * abs(other.gradient) @ abs(other.x) + other.noise
        return point.objective < other.objective - change

    def bound_multipliers(self, point: Candidate) -> Array:
        room = point.statement.bounds.room(point.x, -point.slope)
        sizes = np.maximum(abs(point.x), self.units.unknowns)
        return np.where(room <= self.loose_tol * sizes, -point.slope, 0.0)

    def long_moves(self, point: Candidate, step: KKTStep) -> Array:
        """Which unknowns the step moves by more than the tolerance."""
        allowed = self.loose_tol * (abs(point.x) + _STEP_FLOOR * self.units.unknowns)
        # Beside a singular bound, as that of x log x, steps are short however far the minimum is.
        behind = point.statement.bounds.room(point.x, -step.x)
        return ~(abs(step.x) <= np.minimum(allowed, behind + ROUNDING * abs(point.x)))

    def is_short(self, active: ActiveSet, step: KKTStep) -> bool:
        """Whether the step is negligible, or has nothing but rounding errors to cause it."""
        point = active.point
        is_long = self.long_moves(point, step)
        if not is_long.any() and step.gain <= self.loose_tol * self.scale(point) + point.noise:
            return True
        if not (abs(active.gaps) <= point.rounding[1:]).all():
            return False
        forces = abs(point.weights) @ point.magnitudes + abs(point.hessian) @ abs(point.z)
        is_noise = abs(point.slope) <= ROUNDING * forces[: point.x.size]
        return bool(np.where(active.free, is_noise, ~is_long).all())


def duality_gap(point: Candidate, lengths: Array) -> float:
    """The most that the objective can fall, to first order, by feasible moves of these lengths."""
    statement, multipliers = point.statement, point.multipliers
    room = np.minimum(statement.bounds.room(point.x, -point.slope), lengths)
    slack = statement.limits.room(point.constraints, multipliers) + point.violations
    return float(
        abs(point.slope) @ room + abs(multipliers) @ np.minimum(slack, point.terms(lengths)[1:])
    )
