"""The lifted matrices, used to take the steps of the problem as the user wrote it."""

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.errors import SizeChanged
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedMatrix, LiftedPattern
from lifter_runtime.solvers.optimization.candidate import Candidate, responses
from lifter_runtime.solvers.optimization.problem import LiftedProblem
from lifter_runtime.solvers.optimization.run import Restart, Tally
from lifter_runtime.solvers.optimization.units import Units

# A unit is kept until it is out by this factor, so that units settle as the solver converges.
_UNIT_RANGE = 32.0
# A solver that can't meet all linearised constraints must give way on the user's, not on these.
_ROW_WEIGHT = 100.0
_SOLVED_ROOM = 10.0  # with inner solves, a step in u counts this much less than the one in x


class ReducedProblem(LiftedProblem):
    """Everything is evaluated at u = u(x), and with the multipliers that belong to it.

    The solver's own u only carries its step, in units that make it as long as the step in x. So
    no lifted value leaves its range, as a sum under a logarithm otherwise may, and one of 1e30
    does no harm.
    """

    def __init__(self, point: Candidate, z: Array, units: Units, progress: Tally) -> None:
        super().__init__(point, z, units, progress)
        self._inputs, self._outputs = self.system.num_inputs, self.system.num_outputs
        self._pattern = LiftedPattern(self.jacobian, (self._outputs, self._inputs))
        self.start[self._inputs :] = 0.0

    def weights(self, z: Array, given: Array) -> Array:
        self.slopes(z)
        return self._unscaled.with_multipliers(given[: self._outputs])

    def adapt_units(self, jacobian: csr_array) -> None:
        self._unscaled = LiftedMatrix(self._pattern, jacobian.data.copy())
        units = self.column_units[self._inputs :]
        moves = responses(self._unscaled, self.column_units[: self._inputs])
        if not self._unscaled.is_explicit:
            # A solve damps random moves. In such units, a solver's shift of the Hessian would hold
            # back the smooth ones.
            together = self._unscaled.with_response(self.column_units[: self._inputs])
            moves = _SOLVED_ROOM * np.fmax(moves, abs(together[self._inputs :]))
        is_out = (moves > _UNIT_RANGE * units) | (moves < units / _UNIT_RANGE)
        np.copyto(units, moves, where=is_out & (moves > 1e-150) & (moves < 1e150))
        self.row_units[self._outputs :] = self._unscaled.row_units(units) / _ROW_WEIGHT

    def compute_values(self, z: Array) -> Array:
        self.progress.nfev += 1
        try:
            values = self.system.residual(self.system_point(z))
        except Restart, SizeChanged:  # only a trial so far, which is no reason to restart
            other, point = self.statement.lift(self.system, self.x(z))
            values = other.residual(point)
        scaled = np.zeros(self.row_units.size)
        scaled[: self._outputs] = values[: self._outputs] / self.row_units[: self._outputs]
        return scaled

    def system_point(self, z: Array) -> Array:
        return self.remembered("point", self._expand, z[: self._inputs])

    def _expand(self, z: Array) -> Array:
        try:
            return self.system.expand(self.x(z))
        except SizeChanged as change:
            raise Restart(self.x(z), change) from None
