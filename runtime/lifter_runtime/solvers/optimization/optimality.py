"""The first-order conditions in the user's own variables, checked whatever a solver claims."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.api.system import System
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.patterns import with_data
from lifter_runtime.solvers.optimization.statement import Statement

_ROUNDING = 100 * np.finfo(float).eps
_FAR = 1e3  # times the size of the start


class Candidate:
    """A point x and its multipliers, with the lifted values recomputed from x."""

    def __init__(self, statement: Statement, system: System, x: Array, multipliers: Array) -> None:
        self.x = x = np.clip(x, statement.bounds.lower, statement.bounds.upper)
        system, self.z = statement.lift(system, x)
        self.system, self._statement = system, statement
        count = system.num_outputs
        values, self._jacobian = system.residual(self.z), system.jacobian(self.z)
        self.objective, self.constraints = float(values[0]), values[1:count]
        self.multipliers = multipliers[: count - 1]
        self._violations = statement.limits.violation(self.constraints)
        self.violation = float(self._violations.max(initial=0.0))

        lifted = LiftedMatrix.of(self._jacobian, (count, x.size))
        alone, self._weights = (
            lifted.with_multipliers(np.concatenate([[1.0], weights]))
            for weights in (np.zeros(count - 1), self.multipliers)
        )
        self.gradient = (self._jacobian.T @ alone)[: x.size]
        slope = (self._jacobian.T @ self._weights)[: x.size]

        room = statement.bounds.room(x, -slope)
        self.bound_multipliers = np.where(np.isfinite(room), -slope, 0.0)
        # A force counts in full unless there is a limit close by, in its direction, to bear it.
        with np.errstate(invalid="ignore"):
            self._unbalanced = np.where(room > 0, abs(slope) * np.minimum(room, 1.0), 0.0)
            room = statement.limits.room(self.constraints, self.multipliers)
            room[statement.limits.lower == statement.limits.upper] = 0.0
            self._slack = abs(self.multipliers) * np.minimum(room, 1.0)
        self.optimality = float(np.concatenate([self._unbalanced, self._slack]).max())

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite([self.objective, self.violation, self.optimality]).all())

    @cached_property
    def _sizes(self) -> csr_array:
        return with_data(self._jacobian, abs(self._jacobian.data))

    def is_feasible(self, tol: float) -> bool:
        if self.violation <= tol:
            return True
        terms = (self._sizes @ abs(self.z))[1 : self.system.num_outputs]
        return bool((self._violations <= tol + _ROUNDING * terms).all())

    def is_stationary(self, tol: float) -> bool:
        """To `tol` of the forces that should cancel, or of 1, or else to rounding."""
        if self.optimality <= tol:
            return True
        allowed = tol * np.maximum((abs(self._weights) @ self._sizes)[: self.x.size], 1.0)
        hessian = abs(self.system.hessian(self.z, self._weights))
        allowed += _ROUNDING * np.nan_to_num(hessian @ abs(self.z), posinf=0.0)[: self.x.size]
        largest = max(1.0, abs(self.multipliers).max(initial=0.0))
        return bool((self._unbalanced <= allowed).all() and (self._slack <= tol * largest).all())

    def is_running_away(self, tol: float) -> bool:
        """Whether x has gone far out on a slope that fades but never ends, as that of -log(x)."""
        start, bounds = self._statement.start, self._statement.bounds
        is_far = abs(self.x) > _FAR * np.maximum(abs(start), 1.0)
        step = np.where(is_far & np.isinf(bounds.room(self.x, self.x)), self.x / 2, 0.0)
        expected = -float(self.gradient @ step)
        if not expected > tol * max(1.0, abs(self.objective)):
            return False
        beyond = Candidate(self._statement, self.system, self.x + step, self.multipliers)
        return beyond.is_feasible(tol) and self.objective - beyond.objective > expected / 2
