"""SciPy's implicit integrators, with exact lifted Jacobians and sparse solves."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from scipy import integrate
from scipy.sparse import csc_array

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedMatrix, LiftedPattern
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.planning.recording import record
from lifter_runtime.solvers.analyses import analysis_for
from lifter_runtime.solvers.time.pencil import Pencil, PencilFactors
from lifter_runtime.tracing.adapters import rate
from lifter_runtime.tracing.trace import Call

# SciPy's integrators do all their linear algebra through these undocumented attributes.
_REPLACED = ("jac", "J", "I", "lu", "solve_lu")


class _LiftedLinearAlgebra(integrate.OdeSolver):
    finds_jacobian = True  # inside a trace, the rule for `solve_ivp` then supplies it

    def __init__(
        self,
        fun: Callable[..., Any],
        t0: float,
        y0: Any,
        t_bound: float,
        max_step: float = np.inf,
        rtol: Any = 1e-3,
        atol: Any = 1e-6,
        jac: Any = None,
        jac_sparsity: Any = None,
        vectorized: bool = False,
        first_step: float | None = None,
        *,
        auto: bool = True,
        **extraneous: Any,
    ) -> None:
        size = np.size(y0)
        # Any constant sparse matrix stops SciPy from making a dense one by differences.
        placeholder = csc_array((size, size)) if jac is None else jac
        options = max_step, rtol, atol, placeholder, None, vectorized, first_step
        super().__init__(fun, t0, y0, t_bound, *options, **extraneous)
        if jac is not None or size == 0:
            return
        if not all(hasattr(self, name) for name in _REPLACED):
            raise RuntimeError(
                f"lifter doesn't know the integrators of SciPy {scipy.__version__}. Upgrade "
                "lifter, or use SciPy's own method with jac=lifter.jacobian(rhs, wrt=1)"
            )
        self._rhs, self._mode = fun, Mode(auto=auto)
        self.jac, self.lu, self.solve_lu = self._jacobian, self._factor, PencilFactors.solve
        self.I, self.J = Pencil(1.0), self._jacobian(self.t, self.y)

    def _jacobian(self, t: float, y: Array, f: Array | None = None) -> Pencil:
        """Trace again, since anything may have changed. Equal structures share their analysis."""
        self.njev += 1
        x = np.ascontiguousarray(y).view(float)
        call = Call(rate, (self._rhs, t, bool(self.vectorized), np.iscomplexobj(y)), {}, 0)
        with np.errstate(all="ignore"):
            branch, recorded = record(call, x, self._mode)
        matrix, shape = branch.plan.jacobian, (x.size, x.size)
        pattern = analysis_for(matrix, "lifted", lambda: LiftedPattern(matrix.pattern, shape))
        values = np.empty(matrix.pattern.nnz)
        branch.jacobian_values(branch.with_automatic(recorded.point), values)
        # An infinite slope, as of sqrt at 0, would freeze its state and pass for convergence.
        # Without it Newton's iteration has the same solution, and may only need a shorter step.
        values[~np.isfinite(values)] = 0.0
        return Pencil(0.0, 1.0, LiftedMatrix(pattern, values))

    def _factor(self, pencil: Pencil) -> PencilFactors:
        self.nlu += 1
        return PencilFactors(pencil)


class BDF(_LiftedLinearAlgebra, integrate.BDF):
    """SciPy's BDF for `solve_ivp(..., method=lifter.BDF)`, with no need of `jac` or a pattern.

    `auto=False` lifts only the names given to `lift`. A given `jac` is used as SciPy uses it.
    """


class Radau(_LiftedLinearAlgebra, integrate.Radau):
    """SciPy's Radau for `solve_ivp(..., method=lifter.Radau)`, with the options of `lifter.BDF`."""
