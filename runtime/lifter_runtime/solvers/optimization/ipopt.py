"""Ipopt, through cyipopt or ipyopt."""

from collections.abc import Callable
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.optimization.problem import LiftedProblem
from lifter_runtime.solvers.optimization.run import (
    WARM_BARRIER,
    RunOutcome,
    SearchStatus,
    Settings,
    Shield,
    filling,
)

# Ipopt's ApplicationReturnStatus.
_ENDINGS = {
    0: (SearchStatus.CONVERGED, "solved"),
    1: (SearchStatus.CONVERGED, "solved to an acceptable level"),
    2: (SearchStatus.INFEASIBLE, "infeasible problem detected"),
    3: (SearchStatus.STALLED, "the search direction became too small"),
    4: (SearchStatus.UNBOUNDED, "diverging iterates"),
    5: (SearchStatus.STALLED, "stop requested"),
    6: (SearchStatus.CONVERGED, "feasible point found"),
    -1: (SearchStatus.LIMIT, "maximum iterations exceeded"),
    -2: (SearchStatus.STALLED, "restoration failed"),
    -3: (SearchStatus.STALLED, "error in step computation"),
    -4: (SearchStatus.LIMIT, "maximum CPU time exceeded"),
    -5: (SearchStatus.LIMIT, "maximum wall time exceeded"),
    -10: (SearchStatus.STALLED, "fewer unknowns than equality constraints"),
    -13: (SearchStatus.NOT_FINITE, "invalid number detected"),
}
_INVALID_OPTION = -12
_WARM = dict.fromkeys(("mu_init", "bound_push", "bound_frac"), WARM_BARRIER)


def run(problem: LiftedProblem, settings: Settings) -> RunOutcome:
    options = {
        "print_level": 5 if settings.verbose else 0,
        "sb": "yes",
        "mumps_pivot_order": 6,  # QAMD, the ordering that sets full rows aside
        "bound_relax_factor": 0.0,
        "check_derivatives_for_naninf": "yes",  # MUMPS may crash on them
        "tol": settings.tol,
        "max_iter": settings.maxiter,
        **(_WARM if settings.is_warm else {}),
        **settings.options,
    }
    shield = Shield()
    binding = _cyipopt if find_spec("cyipopt") else _ipyopt
    z, multipliers, code = binding(problem, _callbacks(problem, shield), options)
    shield.release()
    if code == _INVALID_OPTION:
        raise ValueError(f"Ipopt can't use the options {dict(settings.options)}")
    status, words = _ENDINGS.get(code, (SearchStatus.STALLED, f"status {code}"))
    return RunOutcome(z, multipliers, status, f"Ipopt: {words}")


def _callbacks(problem: LiftedProblem, shield: Shield) -> SimpleNamespace:
    """Under cyipopt's names. After an exception they give NaN, on which Ipopt soon ends."""

    def array(function: Callable[..., Array], size: int) -> Callable[..., Array]:
        return shield.around(function, lambda: np.full(size, np.nan))

    def hessian(z: Array, multipliers: Array, objective_weight: float) -> Array:
        return problem.hessian_values(z, objective_weight, multipliers)

    def intermediate(mode: int, count: int, *_: Any) -> bool:
        return count == 0 or problem.finish_iteration()

    jacobian_entries, hessian_entries = problem.jacobian_entries, problem.hessian_entries
    return SimpleNamespace(
        objective=shield.around(problem.objective, lambda: np.nan),
        gradient=array(problem.gradient, problem.start.size),
        constraints=array(problem.constraints, problem.limits.lower.size),
        jacobian=array(problem.jacobian_values, jacobian_entries[0].size),
        hessian=array(hessian, hessian_entries[0].size),
        jacobianstructure=lambda: jacobian_entries,
        hessianstructure=lambda: hessian_entries,
        intermediate=shield.around(intermediate, lambda: False),
    )


def _cyipopt(
    problem: LiftedProblem, callbacks: SimpleNamespace, options: dict[str, Any]
) -> tuple[Array, Array, int]:
    import cyipopt

    bounds, limits = problem.bounds, problem.limits
    sides = bounds.lower, bounds.upper, limits.lower, limits.upper
    solver = cyipopt.Problem(problem.start.size, limits.lower.size, callbacks, *sides)
    for name, value in options.items():
        solver.add_option(name, value)
    z, info = solver.solve(problem.start.copy())
    return z, info["mult_g"], info["status"]


def _ipyopt(
    problem: LiftedProblem, callbacks: SimpleNamespace, options: dict[str, Any]
) -> tuple[Array, Array, int]:
    import ipyopt

    bounds, limits, size = problem.bounds, problem.limits, problem.start.size
    solver = ipyopt.Problem(
        size,
        bounds.lower,
        bounds.upper,
        limits.lower.size,
        limits.lower,
        limits.upper,
        callbacks.jacobianstructure(),
        callbacks.hessianstructure(),
        callbacks.objective,
        filling(callbacks.gradient),
        filling(callbacks.constraints),
        filling(callbacks.jacobian),
        filling(callbacks.hessian),
        callbacks.intermediate,
        ipopt_options=options,
    )
    multipliers = np.zeros(limits.lower.size)
    z, _, code = solver.solve(problem.start.copy(), mult_g=multipliers)
    return z, multipliers, code
