"""SciPy's trust-constr, which needs no other package."""

import warnings
from typing import Any

import numpy as np
from scipy.optimize import LinearConstraint, NonlinearConstraint, OptimizeResult, minimize
from scipy.sparse import csr_array, eye_array

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.optimization.problem import LiftedProblem
from lifter_runtime.solvers.optimization.run import WARM_BARRIER, RunOutcome, SearchStatus, Settings

_DIVERGED = 1e20
_BOUND_WEIGHT = 1024.0
_HANDOVER = 1e-4
_SMALLEST_RADIUS = 1e-8
_ROUNDING = 100 * np.finfo(float).eps
_WARM = dict.fromkeys(("initial_barrier_parameter", "initial_barrier_tolerance"), WARM_BARRIER)


def run(problem: LiftedProblem, settings: Settings) -> RunOutcome:
    bounds, limits = problem.bounds, problem.limits
    count = limits.lower.size

    # On NaN, trust-constr would keep its radius and try the same step for ever.
    def is_defined(z: Array) -> bool:
        return bool(np.isfinite(problem.objective(z)) and np.isfinite(problem.constraints(z)).all())

    constraint = NonlinearConstraint(
        lambda z: problem.constraints(z).copy() if is_defined(z) else np.zeros(count),
        limits.lower,
        limits.upper,
        jac=lambda z: _finite(problem.slopes(z))[1:],
        hess=lambda z, multipliers: _finite(problem.hessian(z, 0.0, multipliers)).copy(),
    )
    # Bounds that are kept feasible stall it if its steps trade them against other constraints.
    # So they are rows of great weight. Fixed values are equalities, which can't be kept so.
    bounded = np.flatnonzero(np.isfinite(bounds.lower) | np.isfinite(bounds.upper))
    lower, upper = _BOUND_WEIGHT * bounds.lower[bounded], _BOUND_WEIGHT * bounds.upper[bounded]
    rows = _BOUND_WEIGHT * eye_array(problem.start.size, format="csr")[bounded]
    box = LinearConstraint(rows, lower, upper, keep_feasible=lower < upper)
    # Its last digits are slow to come, and Newton's method can usually take over before them.
    is_first = problem.progress.nit == 0
    monitor = _Monitor(problem, max(settings.tol, _HANDOVER * is_first))
    options = {
        "gtol": 0.0,  # its own test ignores the barrier parameter, and so ends too early
        "xtol": 1e-6 * settings.tol,
        "barrier_tol": settings.tol / 10,
        "maxiter": settings.maxiter + 1,  # it counts the start
        "verbose": 2 * settings.verbose,
        # It starts the slacks of inequalities far from x, and then needs its barrier.
        **(_WARM if settings.is_warm and not limits.num_inequalities else {}),
        **settings.options,
    }
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Singular Jacobian matrix")
            result = minimize(
                lambda z: problem.objective(z) if is_defined(z) else np.inf,
                problem.start,
                method="trust-constr",
                jac=problem.gradient,
                hess=lambda z: _finite(problem.hessian(z, 1.0, np.zeros(count))).copy(),
                constraints=[constraint] * bool(count) + [box] * bool(bounded.size),
                callback=monitor,
                options=options,
            )
    except _NotFinite:
        return RunOutcome(problem.iterate, np.zeros(count), SearchStatus.NOT_FINITE, "trust-constr")
    multipliers = result.v[0] if count else np.zeros(0)
    if monitor.status is not None:
        return RunOutcome(result.x, multipliers, monitor.status, "trust-constr")
    status = SearchStatus.LIMIT if result.status == 0 else SearchStatus.STALLED
    return RunOutcome(result.x, multipliers, status, f"trust-constr: {result.message.rstrip('.')}")


class _Monitor:
    """Ends the run when it has converged, diverged or stalled."""

    def __init__(self, problem: LiftedProblem, tol: float) -> None:
        self._problem, self._tol = problem, tol
        self.status: SearchStatus | None = None

    def __call__(self, intermediate_result: OptimizeResult) -> None:
        state: Any = intermediate_result
        if state.nit > 1 and not self._problem.finish_iteration(state.x):
            self.status = SearchStatus.STOPPED
        dual_error = max(state.optimality, state.get("barrier_parameter", 0.0))
        floor = _ROUNDING * abs(state.grad).max()
        if max(dual_error - floor, state.constr_violation) <= self._tol:
            self.status = SearchStatus.CONVERGED
        elif state.tr_radius < _SMALLEST_RADIUS:
            self.status = SearchStatus.STALLED
        elif state.fun < -_DIVERGED or abs(state.x).max() > _DIVERGED:
            self.status = SearchStatus.UNBOUNDED
        if self.status is not None:
            raise StopIteration


class _NotFinite(Exception):
    pass


def _finite(matrix: csr_array) -> csr_array:
    if not np.isfinite(matrix.data).all():
        raise _NotFinite
    return matrix
