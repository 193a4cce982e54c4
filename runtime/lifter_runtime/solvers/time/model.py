"""What every integrator is given."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.solvers.time.dynamics import Dynamics, Jacobian
from lifter_runtime.solvers.time.mass import Mass
from lifter_runtime.solvers.time.pencil import Pencils
from lifter_runtime.solvers.time.start import State, Tolerance, consistent
from lifter_runtime.solvers.time.steepness import ProbedJacobian

# Up to this many unknowns, a library's own dense LU is quicker than calls back to our solvers.
DENSE_SIZE = 150
# Up to this many, a call for each column costs less than tracing does. Such a Jacobian only steers
# Newton's iteration, so its error doesn't reach the solution.
DIFFERENCED_SIZE = 16


@dataclass
class Model:
    """M y′ = f(t, y), and how closely to follow it."""

    dynamics: Dynamics
    mass: Mass | None
    span: tuple[float, float]
    tolerance: Tolerance
    max_step: float = np.inf
    first_step: float | None = None
    keeps_steps: bool = True  # whether a step's dense output is read after the next step
    only_at: Array | None = None  # if these times are all that is wanted of the solution
    latest: ProbedJacobian | None = None  # the Jacobian that the library has

    @cached_property
    def pencils(self) -> Pencils:
        return Pencils(self.mass)

    def state(self, t: float, y: Array) -> State:
        """A consistent one, or `Stopped`."""
        start, end = self.span
        remaining = np.copysign(end - t, end - start)
        return consistent(self.dynamics, self.mass, t, y, self.tolerance, remaining)

    def jacobian(self, t: float, y: Array) -> Jacobian:
        self.latest = ProbedJacobian(self.dynamics, self.mass, t, y, self.tolerance, self.max_step)
        return self.latest.matrix

    def dense_jacobian(self, t: float, y: Array) -> Array:
        self.pencils.count += 1
        jacobian = self.jacobian(t, y)
        assert isinstance(jacobian, LiftedMatrix)
        return (jacobian.eliminated() if jacobian.pattern.num_lifted else jacobian.whole).toarray()
