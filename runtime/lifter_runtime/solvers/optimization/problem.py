"""The lifted problem as a solver sees it: callbacks in its units, with fixed patterns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from lifter_runtime.diagnosis.effort import separators
from lifter_runtime.errors import InnerSolveFailed, PatternChanged, SizeChanged
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.patterns import entry_rows, with_data
from lifter_runtime.solvers.optimization.candidate import Candidate
from lifter_runtime.solvers.optimization.run import LARGE, Restart, RunOutcome, Tally
from lifter_runtime.solvers.optimization.statement import Range
from lifter_runtime.solvers.optimization.units import Units

# A run that has doubled the iterations so far, and taken this many, is paused when it is feasible.
# Its units may have gone stale, or it may be crawling towards a saddle.
_FIRST_PAUSE = 100
_FEASIBLE = 1e-4  # in the constraints' units, which grow with z


class LiftedProblem:
    """Minimise G[0] subject to limits on G[1:], whose lifted rows must be zero.

    The solver's z is (x, u) divided by `column_units`, and its rows are G divided by `row_units`.
    """

    def __init__(self, point: Candidate, z: Array, units: Units, progress: Tally) -> None:
        self.statement, self.system, self.progress = point.statement, point.system, progress
        system, size = point.system, point.x.size
        self.column_units = point.extended(units.unknowns)
        lifted = self.column_units[size:]
        lifted[:] = np.where(lifted > 0, lifted, np.where(z[size:] == 0, 1.0, abs(z[size:])))
        self.shows_solves = not point.lifted.is_explicit
        equations = point.lifted.row_units(lifted)
        self.row_units = np.concatenate([[units.objective], units.constraints, equations])
        self.start = self.iterate = z / self.column_units
        self.bounds = _scaled(self.statement.bounds, units.unknowns).extended(lifted.size, np.inf)
        self.limits = _scaled(self.statement.limits, units.constraints).extended(lifted.size, 0.0)
        self._hessian = system.hessian(z, np.ones(system.shape[0]))
        self.jacobian = system.sparsity
        self._gradient_entries = int(self.jacobian.indptr[1])
        self._rows, self._hessian_rows = entry_rows(self.jacobian), entry_rows(self._hessian)
        self._lower = np.flatnonzero(self._hessian_rows >= self._hessian.indices)
        self._pause, self.is_paused = progress.nit + max(_FIRST_PAUSE, progress.nit), False
        self._latest: dict[str, tuple[Array, Any]] = {}

    @property
    def jacobian_entries(self) -> tuple[Array, Array]:
        """The rows and columns of `jacobian_values`."""
        first = self._gradient_entries
        return self._rows[first:] - 1, self.jacobian.indices[first:]

    @property
    def hessian_entries(self) -> tuple[Array, Array]:
        """The rows and columns of `hessian_values`: the lower triangle."""
        return self._hessian_rows[self._lower], self._hessian.indices[self._lower]

    @property
    def is_large(self) -> bool:
        return self.start.size >= LARGE

    @property
    def longest_line(self) -> int:
        """The most entries in a row of the KKT matrix."""
        rows, columns = self.jacobian_entries
        by_unknown = np.bincount(columns, minlength=self.start.size) + np.diff(self._hessian.indptr)
        return int(max(by_unknown.max(), np.bincount(rows).max(initial=0)))

    @property
    def width(self) -> int:
        """About how many unknowns and constraints cut the problem in two."""
        (rows, columns), size = self.jacobian_entries, self.start.size
        shape = self.limits.lower.size, size
        jacobian = csr_array((np.ones(rows.size), (rows, columns)), shape)
        return separators(vstack([self._hessian, jacobian], format="csr"))[0]

    def objective(self, z: Array) -> float:
        return float(self.remembered("values", self._values_or_nan, z)[0])

    def constraints(self, z: Array) -> Array:
        return self.remembered("values", self._values_or_nan, z)[1:]

    def _values_or_nan(self, z: Array) -> Array:
        try:
            return self.compute_values(z)
        except InnerSolveFailed:  # the solver then takes a shorter step
            return np.full(self.row_units.size, np.nan)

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
        try:
            return self.remembered("slopes", self.compute_slopes, z)
        except InnerSolveFailed:  # a solver may ask for slopes before it has seen the value
            return with_data(self.jacobian, np.full(self.jacobian.nnz, np.nan))

    def hessian(self, z: Array, objective_weight: float, multipliers: Array) -> csr_array:
        """The Hessian of the Lagrangian, until the next call."""
        weights = self.weights(z, np.append(objective_weight, multipliers) / self.row_units)
        point = self.system_point(z)
        try:
            matrix = self.system.hessian(point, weights, out=self._hessian)
        except (PatternChanged, SizeChanged) as change:
            raise Restart(point, change) from None
        matrix.data *= self.column_units[self._hessian_rows]
        matrix.data *= self.column_units[matrix.indices]
        return matrix

    def weights(self, z: Array, given: Array) -> Array:
        """Of the rows of G in the Lagrangian."""
        return given

    def finish_iteration(self, z: Array | None = None) -> bool:
        """Whether to go on. Without z, the iterate is where the slopes were last asked for."""
        z = self.iterate if z is None else z
        if self.progress.nit >= self._pause:
            violations = self.limits.violation(self.constraints(z))
            self.is_paused |= (violations <= _FEASIBLE * abs(z).max(initial=1.0)).all()
        goes_on = self.progress.step(self.x(z), lambda: self.objective(z) * self.row_units[0])
        return goes_on and not self.is_paused

    def candidate(self, outcome: RunOutcome) -> Candidate:
        """Where a run ended, in the user's variables."""
        rows = self.row_units[: self.system.num_outputs]
        multipliers = outcome.multipliers[: rows.size - 1] * rows[0] / rows[1:]
        return Candidate(self.statement, self.system, self.x(outcome.z), multipliers)

    def x(self, z: Array) -> Array:
        """The user's x, which is inside its bounds even if the solver or rounding left them."""
        size = self.system.num_inputs
        x = z[:size] * self.column_units[:size]
        return self.statement.bounds.kept(x)

    def remembered(self, name: str, compute: Callable[[Array], Any], z: Array) -> Any:
        latest = self._latest.get(name)
        if latest is None or not np.array_equal(latest[0], z):
            z = np.array(z)
            latest = self._latest[name] = z, compute(z)
        return latest[1]

    def compute_slopes(self, z: Array) -> csr_array:
        self.iterate, point = z, self.system_point(z)
        self.progress.njev += 1
        try:
            matrix = self.system.jacobian(point, out=self.jacobian)
        except (PatternChanged, SizeChanged) as change:
            raise Restart(point, change) from None
        self.adapt_units(matrix)
        matrix.data *= self.column_units[matrix.indices]
        matrix.data /= self.row_units[self._rows]
        return matrix

    def adapt_units(self, jacobian: csr_array) -> None:
        """Called with each new Jacobian, before it is scaled."""

    def compute_values(self, z: Array) -> Array:
        self.progress.nfev += 1
        try:
            return self.system.residual(self.system_point(z)) / self.row_units
        except SizeChanged as change:
            raise Restart(self.system_point(self.iterate), change) from None

    def system_point(self, z: Array) -> Array:
        """Where the system is evaluated for the solver's z."""
        size = self.system.num_inputs
        return np.append(self.x(z), z[size:] * self.column_units[size:])


def _scaled(limits: Range, units: Array) -> Range:
    return Range(limits.lower / units, limits.upper / units)
