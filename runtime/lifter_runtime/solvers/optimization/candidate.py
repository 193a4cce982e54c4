"""A point in the user's own variables, with the values and derivatives there."""

from copy import copy
from functools import cached_property, lru_cache

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.api.system import System
from lifter_runtime.errors import InnerSolveFailed
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.inexact import inner_error
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.patterns import with_data
from lifter_runtime.solvers.optimization.statement import Statement

ROUNDING = 30 * np.finfo(float).eps  # the relative error of a short computation
_PROBES = 3  # random moves of x, the largest response to which gives a lifted value's unit


class Candidate:
    """x and the multipliers of the constraints. The lifted values u are recomputed from x."""

    def __init__(
        self, statement: Statement, system: System, x: Array, multipliers: Array | None = None
    ) -> None:
        self.statement, self.x = statement, x
        try:
            self.system, self.z = statement.lift(system, x)
            self._rows, self.jacobian = self.system.residual(self.z), self.system.jacobian(self.z)
        except InnerSolveFailed:  # like any other point where the functions have no value
            self.system, self.z = system, np.append(x, np.full(system.shape[1] - x.size, np.nan))
            self._rows, self.jacobian = np.full(system.shape[0], np.nan), system.sparsity * np.nan
        count = self.system.num_outputs
        self.values = self._rows[:count]
        self.lifted = LiftedMatrix.of(self.jacobian, (count, x.size))
        self.multipliers = np.zeros(count - 1) if multipliers is None else multipliers

    def with_multipliers(self, multipliers: Array) -> Candidate:
        if np.array_equal(multipliers, self.multipliers):
            return self
        other = copy(self)
        other.multipliers = multipliers
        for name in ("weights", "slope", "hessian"):
            vars(other).pop(name, None)
        return other

    @property
    def unconstrained(self) -> Candidate:
        """With zero multipliers, so that the Lagrangian is the objective."""
        return self.with_multipliers(np.zeros_like(self.multipliers))

    @property
    def objective(self) -> float:
        return float(self.values[0])

    @property
    def constraints(self) -> Array:
        return self.values[1:]

    @property
    def violations(self) -> Array:
        return self.statement.limits.violation(self.constraints)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.values).all() and np.isfinite(self.slope).all())

    @cached_property
    def gradient(self) -> Array:
        return self.lifted.transposed_times(np.eye(1, self.values.size)[0])

    @cached_property
    def weights(self) -> Array:
        """Of every row in the Lagrangian: the objective, the constraints and the lifted rows."""
        return self.lifted.with_multipliers(np.append(1.0, self.multipliers))

    @cached_property
    def slope(self) -> Array:
        """The Lagrangian's gradient in x. At a solution, only the bounds oppose it."""
        return self.lifted.transposed_times(np.append(1.0, self.multipliers))

    @cached_property
    def hessian(self) -> csr_array:
        """The Lagrangian's Hessian in z. An entry that is not finite counts as zero."""
        return _finite(self.system.hessian(self.z, self.weights))

    @cached_property
    def magnitudes(self) -> csr_array:
        """The absolute values of the lifted Jacobian."""
        return _finite(with_data(self.jacobian, abs(self.jacobian.data)))

    @cached_property
    def rounding(self) -> Array:
        """The error that rounding and inner solves can leave in each of the `values`."""
        sizes, count = abs(self.z), self.values.size
        # A sum that cancels is only as accurate as its terms.
        sizes[self.x.size :] = self.lifted.least_moves((self.magnitudes @ sizes)[count:])
        error = ROUNDING * (abs(self.values) + (self.magnitudes @ sizes)[:count])
        if not self.lifted.is_explicit:
            error += inner_error(self.lifted, self.z, self._rows[count:])
        return error + self.system.hidden_error(self.z)[:count]

    @property
    def noise(self) -> float:
        """The same for the Lagrangian."""
        return float(np.append(1.0, abs(self.multipliers)) @ self.rounding)

    def extended(self, lengths: Array) -> Array:
        """Lengths in x, followed by how far moves of those lengths carry the lifted values."""
        return np.append(lengths, responses(self.lifted, lengths))

    def terms(self, lengths: Array) -> Array:
        """How much the objective and each constraint can change if x moves by these lengths."""
        return (self.magnitudes @ self.extended(lengths))[: self.values.size]


def responses(jacobian: LiftedMatrix, lengths: Array) -> Array:
    """About how far each lifted value moves if x moves by `lengths`, in no special direction."""
    if not jacobian.pattern.num_lifted:
        return np.zeros(0)
    moves = jacobian.with_response(_probes(lengths.size) * lengths[:, None])[lengths.size :]
    largest = abs(moves).max(axis=1)
    return np.where(np.isfinite(largest), largest, 0.0)


@lru_cache(maxsize=1)
def _probes(size: int) -> Array:
    return np.random.default_rng(0).uniform(-2, 2, (size, _PROBES))


def _finite(matrix: csr_array) -> csr_array:
    matrix.data[~np.isfinite(matrix.data)] = 0.0
    return matrix
