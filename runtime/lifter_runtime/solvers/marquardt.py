"""Levenberg-Marquardt steps on the lifted system, for `least_squares` and as `solve`'s fallback.

Each step minimises |r + J p|² + μ |p / units|², for weighted residuals r. The damping μ follows how
well that model predicted the last step, and the units come from J's column norms, as in Moré
(1978), "The Levenberg-Marquardt algorithm: implementation and theory". A step that leaves a curved
valley is bent back, much as in Transtrum and Sethna (2012), "Improvements to the
Levenberg-Marquardt algorithm for nonlinear least-squares minimization".
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.squares.solver import SquaresSolver
from lifter_runtime.solvers.points import (
    EPSILON,
    TINY,
    LocalModel,
    Point,
    largest,
    norm,
    reciprocal,
)
from lifter_runtime.solvers.problem import Problem

# The damping μ is relative to JᵀJ with its diagonal scaled to one.
_FIRST, _LEAST, _MOST = 1e-6, 1e-32, 1e300
# The share of the predicted fall that a step needs, and those that raise and lower the damping.
_SUFFICIENT, _POOR, _GOOD = 1e-4, 0.25, 0.75
_TRUSTED = 0.99  # the share needed by a step that changes an unknown by more than its size
_MANY = 100  # among so many unknowns some are always near zero, so a good share is enough
_FAR_ABOVE_ROUNDING = 1e-12  # as a share of F's terms
_BENDS, _LONGEST_BEND = 3, 0.5  # the latter as a share of the step
# The error allowed in a step, and in the undamped one that confirms that there is no way on.
_LOOSE, _TIGHT = 1e-2, 1e-4
_PASSES = 4  # of holding the unknowns that reach a bound, and solving for the others again
_FIRST_APPROACH = 0.9  # of the way to a bound. The next step that would cross it lands on it.

type Methods = Callable[[LiftedMatrix], SquaresSolver]


class Squares:
    """The cost ½ |weights * F|², and its Gauss-Newton model ½ |r + J p|² at one point.

    r is scaled to length one, so that nothing overflows. Its true length is `size`.
    """

    # With a loss: each row's curvature of the cost in F, less its weight squared.
    unmodelled: Array | None = None

    def __init__(self, local: LocalModel, methods: Methods, weights: Array | None = None) -> None:
        self.local, self._methods, self.weights = local, methods, weights
        self.jacobian = local.jacobian if weights is None else local.jacobian.scaled(weights)
        residuals = self.residuals(local.point.F)
        self.size = norm(residuals) or 1.0
        self.r = residuals / self.size

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else self.weights * values

    def residuals(self, F: Array) -> Array:
        return self.weighted(F)

    def fall(self, point: Point) -> float:
        """How far |r|² is lower at this point. Rows that haven't changed add no rounding."""
        r = self.residuals(point.F) / self.size
        return float((self.r - r) @ (self.r + r))

    def is_rounding(self, point: Point) -> bool:
        """Whether rounding can account for all of F at this point nearby."""
        local = self.local
        is_plain = (
            isinstance(local.jacobian, LiftedMatrix) and not local.jacobian.pattern.num_lifted
        )
        if self.weights is None and is_plain:  # a quick bound
            terms = self.column_norms @ np.abs(local.point.x)
            if point.norm > _FAR_ABOVE_ROUNDING * terms + TINY / EPSILON:
                return False
        return not local.excess(point).any()

    @cached_property
    def solver(self) -> SquaresSolver:
        return self._methods(self.jacobian)

    @cached_property
    def gradient(self) -> Array:
        return self.solver.transposed_times(self.r)

    def gradient_by(self, other: LocalModel) -> Array:
        """The gradient for these same residuals, but another point's Jacobian."""
        J = other.jacobian  # through lifts, one product is quicker than forming it for LAPACK
        return (J if J.pattern.num_lifted else self._methods(J)).transposed_times(
            self.weighted(self.r)
        )

    @cached_property
    def column_norms(self) -> Array:
        return self.solver.column_norms()


class _Proposal(NamedTuple):
    x: Array
    gain: float  # the share of |r|² that the linear model removes
    curvature: float  # |J p|² / |p / units|²: the damping that would halve this step
    step_for: Callable[[Array], Array]  # the step for other residuals, by the same factors
    crossing: Array  # a mask of the unknowns that a bound cut short


class Marquardt:
    """Keeps the damping from one step to the next.

    No step changes an unknown by more than `stride` times its size, unless it started at zero.
    """

    def __init__(self, problem: Problem, tol: float, stride: float = np.inf) -> None:
        self._stride = stride
        self._problem, self._tol = problem, max(tol, EPSILON)
        self._mu, self._last_length = _FIRST, np.inf
        self._start = np.abs(problem.start.x)
        self.reach = np.zeros(self._start.size)  # the largest |x| so far
        self._crossed = np.zeros(self._start.size, bool)
        self.unused: Array | None = None  # where the step led that was too small to be worth taking

    def units(self, squares: Squares) -> Array:
        """How far each unknown may move for each unit of residual. Those on a bound may not."""
        x, box = squares.local.point.x, self._problem.box
        extents = np.maximum(np.abs(x), self._start)
        # By its column's norm alone, an unknown that F hardly feels would be sent arbitrarily far.
        # One that started at zero has no size of its own, until it has been somewhere.
        units = reciprocal(squares.column_norms)
        own = np.where(self._start > 0, extents, np.maximum(extents, units * squares.size))
        own = np.where(own > 0, own, 1.0) / squares.size
        units = np.where(units > 0, np.minimum(units, own), own)
        return units if box is None else units * ~box.holds(x, squares.gradient)

    def step(self, squares: Squares) -> Point | None:
        """A point with a lower cost, or None if there is none to see.

        Too little damping fails, and too much gives a negligible step. It searches in between.
        """
        np.maximum(self.reach, np.abs(squares.local.point.x), out=self.reach)
        units, self.unused = self.units(squares), None
        failed, negligible, growth = 0.0, np.inf, 2.0
        while 10 * failed < negligible > _LEAST and self._mu < _MOST:
            mu, proposal = self._mu, self._propose(squares, units)
            if proposal is None:
                failed, self._mu = mu, mu * 1e4
            elif self._is_negligible(squares, proposal):
                negligible, self._mu, self.unused = mu, max(failed, _LEAST), proposal.x
            elif point := self._try(squares, proposal, units):
                return point
            else:
                failed, self._mu = mu, mu + (growth - 1) * (mu + proposal.curvature)
                growth *= 2
            if failed and negligible < np.inf:
                self._mu = failed**0.5 * negligible**0.5
        self._mu = _FIRST
        return None

    def _propose(self, squares: Squares, units: Array) -> _Proposal | None:
        solver, x, box = squares.solver, squares.local.point.x, self._problem.box
        weights, accuracy = reciprocal(units), _LOOSE if self._mu > _LEAST else _TIGHT
        target, r, crossing = x, squares.r, np.zeros(x.size, bool)
        for _ in range(_PASSES):
            try:
                step_for = solver.damped(units * ~crossing, self._mu, accuracy).step
                step = step_for(r)
            except SingularMatrix:
                return None
            moved = target + squares.size * step
            if box is None or not (outside := box.clip(moved) != moved).any():
                break
            crossing |= outside
            moved = box.approach(x, moved, np.where(self._crossed, 1.0, _FIRST_APPROACH))
            target = np.where(crossing, moved, x)
            r = squares.r + solver.times(target - x) / squares.size
        if crossing.any():
            step = (moved - x) / squares.size
        change, length = solver.times(step), norm(weights * step)
        size = norm(change)
        gain = size * size + 2 * self._mu * length * length
        if crossing.any() and (gain := -float(change @ (2 * squares.r + change))) < 0:
            return None
        # Along a null vector of J, a step gains only rounding. Past one, rounding ruined the solve.
        if not 30 * EPSILON * length <= gain < 4:
            return None
        curvature = (size / length) ** 2 if length else 0.0
        return _Proposal(moved, gain, curvature, step_for, crossing)

    def _is_negligible(self, squares: Squares, proposal: _Proposal) -> bool:
        if proposal.gain <= max(self._tol**2, 4 * EPSILON):
            return True
        x = squares.local.point.x
        return bool((np.abs(proposal.x - x) <= self._tol * np.abs(x) + EPSILON * self.reach).all())

    def _try(self, squares: Squares, proposal: _Proposal, units: Array) -> Point | None:
        """Accept the step if F agrees with the model, and adapt the damping to how well it does."""
        local = squares.local
        step = proposal.x - local.point.x
        extents = np.maximum(np.abs(local.point.x), self._start)
        stride = largest(step * reciprocal(extents * (self._start > 0)))
        if stride > self._stride or not (trial := self._problem.at(proposal.x, local.point)):
            return None
        length = largest(step * squares.column_norms)
        if length < self._last_length / 2 and squares.is_rounding(trial):
            agreement = 1.0  # F is all rounding, and only the shrinking steps show progress
        else:
            trial, agreement = self._bent(squares, proposal, units, trial)
        # A leap may cross a pole, or pass a nearer minimum, and lower the cost by luck.
        if not agreement > (
            _SUFFICIENT if stride < 1 else _TRUSTED if step.size < _MANY else _GOOD
        ):
            return None
        if agreement < _POOR:
            self._mu += self._mu + proposal.curvature
        elif agreement > _GOOD:
            self._mu = max(self._mu * min(max(abs(1 - agreement), 1e-3), 1 / 3), _LEAST)
        self._last_length, self._crossed = length, proposal.crossing
        return trial

    def _bent(
        self, squares: Squares, proposal: _Proposal, units: Array, trial: Point
    ) -> tuple[Point, float]:
        """The trial, corrected for what the linear model missed, and its share of the gain."""
        here, weights = squares.local.point, reciprocal(units)
        longest = _LONGEST_BEND * norm(weights * (proposal.x - here.x))
        agreement = squares.fall(trial) / proposal.gain
        for _ in range(_BENDS):
            if agreement > _GOOD:
                break
            missed = squares.weighted(trial.F - here.F) - squares.solver.times(trial.x - here.x)
            try:
                bend = proposal.step_for(missed)
            except SingularMatrix:
                break
            bent = norm(weights * bend) <= longest and self._problem.at(proposal.x + bend, here)
            if not bent or not (better := squares.fall(bent) / proposal.gain) > agreement:
                break
            trial, agreement = bent, better
        return trial, agreement
