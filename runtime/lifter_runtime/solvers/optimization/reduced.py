"""The lifted matrices, used to take the steps of the problem as the user wrote it."""

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.api.system import System
from lifter_runtime.errors import SizeChanged
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedMatrix, LiftedPattern
from lifter_runtime.linalg.patterns import entry_rows
from lifter_runtime.solvers.optimization.problem import LiftedProblem
from lifter_runtime.solvers.optimization.run import Tally
from lifter_runtime.solvers.optimization.statement import Statement

# A unit is kept until it is out by this factor, so that units settle as the solver converges.
_UNIT_RANGE = 32.0
_PROBES = 3
# A solver that can't meet all linearised constraints must give way on the user's, not on these.
_ROW_WEIGHT = 100.0


class ReducedProblem(LiftedProblem):
    """Everything is evaluated at u = u(x), and with the multipliers that belong to it.

    The solver's own u only carries its step, in units that make it as long as the step in x. So
    no lifted value leaves its range, as a sum under a logarithm otherwise may, and one of 1e30
    does no harm.
    """

    def __init__(self, statement: Statement, system: System, z: Array, progress: Tally) -> None:
        super().__init__(statement, system, z, progress)
        self._inputs, self._outputs = system.num_inputs, system.num_outputs
        self._pattern = LiftedPattern(self.jacobian, (self._outputs, self._inputs))
        self._probes = np.random.default_rng(0).standard_normal((self._inputs, _PROBES))
        self._units = np.ones(self._pattern.num_lifted)
        self.start = np.concatenate([z[: self._inputs], np.zeros(self._pattern.num_lifted)])

    def hessian(self, z: Array, objective_weight: float, multipliers: Array) -> csr_array:
        own = np.concatenate([[objective_weight], multipliers[: self._outputs - 1]])
        self.slopes(z)
        weights = self._unscaled.with_multipliers(own)
        return self._rescale(super().hessian(z, weights[0], weights[1:]), self._units)

    def compute_slopes(self, z: Array) -> csr_array:
        jacobian = super().compute_slopes(z)
        self._unscaled = LiftedMatrix(self._pattern, jacobian.data.copy())
        if self._units.size:
            moves = abs(self._unscaled.with_response(self._probes)[self._inputs :]).max(axis=1)
            ratio = moves / self._units
            is_out = (ratio > _UNIT_RANGE) | (ratio < 1 / _UNIT_RANGE)
            self._units = np.where(is_out & (moves > 1e-150) & (moves < 1e150), moves, self._units)
        return self._rescale(jacobian, _ROW_WEIGHT / self._units)

    def _rescale(self, matrix: csr_array, row_factors: Array) -> csr_array:
        """Scale the lifted columns by their units, and the lifted rows as given, in place."""
        if self._units.size:
            rows = np.concatenate([np.ones(matrix.shape[0] - row_factors.size), row_factors])
            matrix.data *= rows[entry_rows(matrix)]
            matrix.data *= np.concatenate([np.ones(self._inputs), self._units])[matrix.indices]
        return matrix

    def compute_values(self, z: Array) -> Array:
        self.progress.nfev += 1
        try:
            values = self.system.residual(self.system_point(z))
        except SizeChanged:  # only a trial so far, which is no reason to restart
            other, point = self.statement.lift(self.system, z[: self._inputs])
            values = other.residual(point)
        return np.concatenate([values[: self._outputs], np.zeros(self._units.size)])

    def system_point(self, z: Array) -> Array:
        return self.remembered("point", self.system.expand, z[: self._inputs])
