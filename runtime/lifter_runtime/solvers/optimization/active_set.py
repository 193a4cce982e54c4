"""Newton's method on the limits that are active at a point, with the others left out.

    | H  Jᵀ | | p  |   | -slope |      p: the step in the free unknowns and the lifted values
    | J  0  | | dλ | = |  gaps  |      J: the active constraints and the lifted rows

This is the KKT matrix. A limit is active if its multiplier outweighs its distance, as in the
primal-dual active set method (Hintermüller, Ito and Kunisch, 2002).
"""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.direct.bordered import BorderedSolver, CheckedFactors
from lifter_runtime.linalg.direct.inertia import negative_eigenvalues
from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.lifted import direct_solver
from lifter_runtime.linalg.patterns import compact_indices, entry_rows, index_type, with_data
from lifter_runtime.solvers.optimization.candidate import Candidate
from lifter_runtime.solvers.optimization.run import LARGE
from lifter_runtime.solvers.optimization.statement import Range
from lifter_runtime.solvers.optimization.units import Units

# A slack on the diagonal of the equilibrated matrix keeps it regular if constraints are dependent.
# It grows with the gaps, as in stabilised SQP (Wright, 1998). But it also softens ill-conditioned
# constraints, so a negligible one is tried first, and kept if the multipliers barely change.
_NO_SLACK, _STEADY = 1e-24, 0.1
_LEAST_SLACK, _SLACK_PER_GAP, _MOST_SLACK = 1e-13, 1e-3, 1e-8
_STATIC_SLACK = 1e-11  # with this much, pivots can stay on the diagonal (Vanderbei, 1995)
_INERTIA_SHIFT = 1e-8  # √ε on both blocks keeps the signs of pivots that are not chosen for size
_SWEEPS = 6  # of equilibration
_INVERSE_ITERATIONS = 12


class KKTStep(NamedTuple):
    x: Array  # the change in x
    multipliers: Array  # the new ones
    gain: float  # a bound on the change in the objective, to first order
    releases: bool  # whether an active limit turns out to pull, and so must be let go


class ActiveSet:
    """`damping` is added to H once it is equilibrated, for a minimum that is not isolated.

    The analysis of an `earlier` set's matrix is used again if the pattern is the same.
    """

    def __init__(
        self, point: Candidate, units: Units, damping: float, earlier: ActiveSet | None = None
    ) -> None:
        self._damping, self._row_units = damping, units.constraints
        statement, size = point.statement, point.x.size
        self.lengths = np.maximum(units.unknowns, abs(point.x))
        multipliers = point.multipliers * point.gradient.any()
        reach = multipliers * units.constraints / units.objective * units.constraints
        self._sides, self.targets = _active(statement.limits, point.constraints, reach)
        self.rows = np.isfinite(self.targets)
        self.point = point = point.with_multipliers(np.where(self.rows, multipliers, 0.0))
        stiffness = units.objective / self.lengths**2 + point.hessian.diagonal()[:size].clip(0)
        self._bound_sides, self._bounds = _active(
            statement.bounds, point.x, -point.slope / stiffness
        )
        self.free = np.isnan(self._bounds)
        self.gaps = self.gaps_of(point.values)

        lifted = np.ones(point.z.size - size, bool)
        self._kept = np.concatenate([self.free, lifted, [False], self.rows, lifted])
        self._num_free = np.count_nonzero(self.free)
        self._num_primal = self._num_free + lifted.size
        self._matrix, self._diagonal = self._assemble()
        self._scales = self._equilibrate(units)
        if earlier and _has_same_pattern(earlier._matrix, self._matrix):
            self._solver: BorderedSolver = earlier._solver
        else:
            self._solver = direct_solver(self._matrix)

    def gaps_of(self, values: Array) -> Array:
        """From each active constraint to its limit, and zero for the others."""
        return np.where(self.rows, self.targets - values[1:], 0.0)

    def normalized(self, move: Array) -> Array:
        """Scaled so that the unknown that moves most, for its size, moves by that size."""
        return move / (abs(move[: self.lengths.size] / self.lengths).max() or 1.0)

    def step(self) -> KKTStep:
        point, size = self.point, self.free.size
        held = np.zeros(point.z.size)
        held[:size] = np.where(self.free, 0.0, self._bounds - point.x)
        forces, gaps = -(point.hessian @ held), -(point.jacobian @ held)
        forces[:size] -= point.slope
        own = gaps[1 : point.values.size]
        own += self.gaps
        own[abs(own) <= point.rounding[1:]] = 0.0  # where J is nearly singular, noise goes far
        move, change = self._newton(forces, gaps)
        move += held
        multipliers = point.multipliers + change[1 : point.values.size]
        slope = point.slope + (point.hessian @ move + point.jacobian.T @ change)[:size]
        gain = abs(point.slope) @ abs(move[:size]) + abs(multipliers) @ abs(self.gaps)
        pulls = (multipliers * self._sides < 0).any() or (slope * self._bound_sides > 0).any()
        return KKTStep(move[:size], multipliers, float(gain), bool(pulls))

    def correction(self, values: Array) -> Array:
        """A move that brings the active constraints from these values back to their limits."""
        gaps = np.zeros(self.point.jacobian.shape[0])
        gaps[1 : values.size] = self.gaps_of(values)
        return self._solve(self._factors, np.zeros(self.point.z.size), gaps)[0][: self.free.size]

    def across(self, valley: Array, slope: Array) -> Array:
        """Newton's move for this slope, at right angles to a direction that has no curvature."""
        (height, width), normal = self.point.jacobian.shape, valley / self.lengths**2
        down, along = (
            self._solve(self._factors, np.pad(f, (0, width - f.size)), np.zeros(height))[0][
                : f.size
            ]
            for f in (-slope, normal)
        )
        return down - along * (normal @ down) / (normal @ along)

    def flattest(self) -> tuple[Array, float]:
        """A direction along the active limits whose curvature is near zero, and that curvature."""
        return self._inverse_iteration(self._factors, self.lengths, 1)

    def most_concave(self) -> tuple[Array, float] | None:
        """The same for the lowest curvature, or None if none is negative.

        None is negative when the matrix has one negative eigenvalue for each row of J (Gould,
        1985). Otherwise, a shift that just makes it so brings the lowest curvature nearest zero.
        """

        def is_convex(shift: float) -> bool:
            count = negative_eigenvalues(self._shifted(shift, _INERTIA_SHIFT))
            return count == self._scales.size - self._num_primal

        too_small, shift = _INERTIA_SHIFT, 1 / _INERTIA_SHIFT
        if not self._num_free or is_convex(too_small):
            return None
        while shift > 4 * too_small:
            middle = (shift * too_small) ** 0.5
            too_small, shift = (too_small, middle) if is_convex(middle) else (middle, shift)
        lengths = np.ones(self.free.size)
        lengths[self.free] = self._scales[: self._num_free]
        factors = self._stabilised(1.1 * shift)  # the shift itself may cancel a curvature
        return self._inverse_iteration(factors, lengths, _INVERSE_ITERATIONS)

    def _inverse_iteration(
        self, factors: CheckedFactors, lengths: Array, count: int
    ) -> tuple[Array, float]:
        size, (height, width) = self.free.size, self.point.jacobian.shape
        move, forces = np.random.default_rng(0).uniform(-1, 1, size) * lengths, np.zeros(width)
        for _ in range(count):
            forces[:size] = move[:size] / lengths / lengths
            move = self._solve(factors, forces, np.zeros(height), refine=False)[0]
            move = self.normalized(move)
        return move[:size], float(move @ (self.point.hessian @ move))

    def _assemble(self) -> tuple[csr_array, Array]:
        """The matrix with a full diagonal, and where in its data that lies."""
        hessian, jacobian, kept = self.point.hessian, self.point.jacobian, self._kept
        below, every = entry_rows(jacobian) + hessian.shape[0], np.arange(kept.size)
        rows = np.concatenate([entry_rows(hessian), below, jacobian.indices, every])
        columns = np.concatenate([hessian.indices, jacobian.indices, below, every])
        data = np.concatenate([hessian.data, jacobian.data, jacobian.data, np.zeros(kept.size)])
        used, places = kept[rows] & kept[columns], np.cumsum(kept, dtype=index_type(data.size)) - 1
        entries = data[used], (places[rows[used]], places[columns[used]])
        matrix = compact_indices(csr_array(entries, shape=(places[-1] + 1,) * 2))
        return matrix, np.flatnonzero(entry_rows(matrix) == matrix.indices)

    def _equilibrate(self, units: Units) -> Array:
        """Scale the matrix in place until each row's largest entry is near 1 (Ruiz, 2001).

        An unknown's slope counts as an entry, so that damping can't hide it where H is zero.
        """
        point, matrix, primal = self.point, self._matrix, self._num_primal
        if not matrix.nnz:
            return np.zeros(0)
        lengths = point.extended(self.lengths)[self._kept[: point.z.size]]
        scales = np.append(np.where(lengths > 0, lengths, 1.0), np.zeros(matrix.shape[0] - primal))
        slopes = np.zeros(scales.size)
        slopes[: self._num_free] = (abs(point.gradient) / self.lengths)[self.free]
        sizes = abs(matrix.data)
        sizes[self._diagonal] += slopes

        def largest() -> Array:
            return np.maximum.reduceat(sizes * scales[matrix.indices], matrix.indptr[:-1])

        scales /= ((scales * largest()).max() or units.objective) ** 0.5
        rows = largest()[primal:]
        scales[primal:] = np.where(rows > 0, 1 / rows, 0.0)
        for _ in range(_SWEEPS):
            rows = scales * largest()
            rows[rows == 0] = 1.0
            if rows.min() > 0.1:
                break
            scales /= rows**0.5
        matrix.data *= scales[entry_rows(matrix)] * scales[matrix.indices]
        return scales

    def _shifted(self, shift: float, slack: float) -> csr_array:
        data = self._matrix.data.copy()
        data[self._diagonal[: self._num_free]] += shift
        data[self._diagonal[self._num_free : self._num_primal]] += min(shift, _INERTIA_SHIFT)
        data[self._diagonal[self._num_primal :]] -= slack
        return with_data(self._matrix, data)

    def _newton(self, forces: Array, gaps: Array) -> tuple[Array, Array]:
        if 1 < self.rows.sum() <= self._num_free:
            with suppress(SingularMatrix):
                factors = self._factor(self._damping, _NO_SLACK)
                move, change = self._solve(factors, forces, gaps)
                given = np.stack([change[1 : self.rows.size + 1], self.point.multipliers])
                changed, before = abs(given * self._row_units).max(axis=1)
                if changed <= _STEADY * before:
                    self._factors = factors
                    return move, change
        return self._solve(self._factors, forces, gaps)

    @cached_property
    def _factors(self) -> CheckedFactors:
        return self._stabilised(self._damping)

    def _stabilised(self, shift: float) -> CheckedFactors:
        gap = abs(self.gaps / self._row_units).max(initial=0.0)
        try:
            return self._factor(shift, np.clip(_SLACK_PER_GAP * gap, _LEAST_SLACK, _MOST_SLACK))
        except SingularMatrix:  # the slack was lost beside a tiny pivot
            return self._factor(max(shift, _MOST_SLACK), 100 * _MOST_SLACK)

    def _factor(self, shift: float, slack: float) -> CheckedFactors:
        matrix = self._shifted(shift, slack)
        is_large = matrix.shape[0] >= LARGE and slack < _STATIC_SLACK
        nearby = self._shifted(shift, _STATIC_SLACK).data if is_large else None
        factors = self._solver.factor(matrix.data, nearby)
        if self.rows.sum() > 1:  # only a solve shows whether dependent rows have spoilt them
            factors.solve(np.cos(np.arange(matrix.shape[0])))
        return factors

    def _solve(
        self, factors: CheckedFactors, forces: Array, gaps: Array, refine: bool = True
    ) -> tuple[Array, Array]:
        """The changes in z and in the weights of all rows, with zeros for those left out."""
        solution = np.zeros(self._kept.size)
        right = np.append(forces, gaps)[self._kept] * self._scales
        solution[self._kept] = factors.solve(right, refine=refine) * self._scales
        return solution[: forces.size], solution[forces.size :]


def _has_same_pattern(a: csr_array, b: csr_array) -> bool:
    return np.array_equal(a.indptr, b.indptr) and np.array_equal(a.indices, b.indices)


def _active(limits: Range, values: Array, reach: Array) -> tuple[Array, Array]:
    """The side (1 for upper, -1 for lower, or 0) and the limit (or NaN) that each value reaches."""
    is_equality = limits.lower == limits.upper
    is_upper, is_lower = reach > limits.upper - values, reach < limits.lower - values
    targets = np.where(is_upper | is_equality, limits.upper, np.nan)
    return (1.0 * is_upper - is_lower) * ~is_equality, np.where(is_lower, limits.lower, targets)
