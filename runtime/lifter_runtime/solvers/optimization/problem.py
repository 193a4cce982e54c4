"""The lifted problem as a solver sees it: callbacks on z = (x, u), with fixed patterns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.api.system import System
from lifter_runtime.errors import PatternChanged, SizeChanged
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.patterns import entry_rows
from lifter_runtime.solvers.optimization.run import Restart, Tally
from lifter_runtime.solvers.optimization.statement import Statement


class LiftedProblem:
    """Minimise G[0] subject to limits on G[1:], whose lifted rows must be zero."""

    def __init__(self, statement: Statement, system: System, z: Array, progress: Tally) -> None:
        self.statement, self.system, self.progress = statement, system, progress
        self.start, self.iterate = z, z.copy()
        num_lifted = z.size - system.num_inputs
        self.bounds = statement.bounds.extended(num_lifted, np.inf)
        self.limits = statement.limits.extended(num_lifted, 0.0)
        self._hessian = system.hessian(z, np.ones(system.shape[0]))
        self.jacobian = system.sparsity
        self._gradient_entries = int(self.jacobian.indptr[1])
        self._lower = np.flatnonzero(entry_rows(self._hessian) >= self._hessian.indices)
        self._latest: dict[str, tuple[Array, Any]] = {}

    @property
    def jacobian_entries(self) -> tuple[Array, Array]:
        """The rows and columns of `jacobian_values`."""
        first = self._gradient_entries
        return entry_rows(self.jacobian)[first:] - 1, self.jacobian.indices[first:]

    @property
    def hessian_entries(self) -> tuple[Array, Array]:
        """The rows and columns of `hessian_values`: the lower triangle."""
        return entry_rows(self._hessian)[self._lower], self._hessian.indices[self._lower]

    def objective(self, z: Array) -> float:
        return float(self.remembered("values", self.compute_values, z)[0])

    def constraints(self, z: Array) -> Array:
        return self.remembered("values", self.compute_values, z)[1:]

    def gradient(self, z: Array) -> Array:
        matrix, count, gradient = self.slopes(z), self._gradient_entries, np.zeros(z.size)
        gradient[matrix.indices[:count]] = matrix.data[:count]
        return gradient

    def jacobian_values(self, z: Array) -> Array:
        return self.slopes(z).data[self._gradient_entries :]

    def hessian_values(self, z: Array, objective_weight: float, multipliers: Array) -> Array:
        return self.hessian(z, objective_weight, multipliers).data[self._lower]

    def slopes(self, z: Array) -> csr_array:
        """The Jacobian of objective and constraints together, until the next call."""
        return self.remembered("slopes", self.compute_slopes, z)

    def hessian(self, z: Array, objective_weight: float, multipliers: Array) -> csr_array:
        """The Hessian of the Lagrangian, until the next call."""
        weights = np.concatenate([[objective_weight], multipliers])
        try:
            return self.system.hessian(self.system_point(z), weights, out=self._hessian)
        except (PatternChanged, SizeChanged) as change:
            raise Restart(np.array(z), change) from None

    def finish_iteration(self, z: Array | None = None) -> bool:
        """Whether to go on. Without z, the iterate is where the slopes were last asked for."""
        z = self.iterate if z is None else z
        return self.progress.step(z[: self.system.num_inputs], lambda: self.objective(z))

    def remembered(self, name: str, compute: Callable[[Array], Any], z: Array) -> Any:
        latest = self._latest.get(name)
        if latest is None or not np.array_equal(latest[0], z):
            z = np.array(z)
            latest = self._latest[name] = z, compute(z)
        return latest[1]

    def compute_slopes(self, z: Array) -> csr_array:
        self.iterate = z
        self.progress.njev += 1
        try:
            return self.system.jacobian(self.system_point(z), out=self.jacobian)
        except (PatternChanged, SizeChanged) as change:
            raise Restart(np.array(z), change) from None

    def compute_values(self, z: Array) -> Array:
        self.progress.nfev += 1
        try:
            return self.system.residual(z)
        except SizeChanged as change:
            raise Restart(self.iterate, change) from None

    def system_point(self, z: Array) -> Array:
        """Where the system is evaluated for the solver's z."""
        return z
