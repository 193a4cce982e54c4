"""Uno, through unopy."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import unopy

from lifter_runtime.solvers.optimization.problem import LiftedProblem
from lifter_runtime.solvers.optimization.run import (
    LARGE,
    WARM_BARRIER,
    RunOutcome,
    SearchStatus,
    Settings,
    Shield,
    filling,
)
from lifter_runtime.solvers.optimization.units import SLOPE

_BY_SOLUTION = {
    "FEASIBLE_KKT_POINT": SearchStatus.CONVERGED,
    "INFEASIBLE_STATIONARY_POINT": SearchStatus.INFEASIBLE,
    "DIVERGING_ITERATE": SearchStatus.UNBOUNDED,
    "UNBOUNDED_OBJECTIVE": SearchStatus.UNBOUNDED,
}
_BY_ENDING = {
    "ITERATION_LIMIT": SearchStatus.LIMIT,
    "TIME_LIMIT": SearchStatus.LIMIT,
    "EVALUATION_ERROR": SearchStatus.NOT_FINITE,
}
# MUMPS is the faster solver, but its ordering takes quadratic time on a row like a lifted sum's.
# A row is long from this multiple of √n, as for AMD (Amestoy, Davis and Duff, 2004).
_LONG_LINE = 10
# On a mesh this wide, MUMPS spends most of its time in the slow BLAS of Uno's wheel.
_WIDE = 450
# Uno discards estimates that exceed this. From zero, a fit's first step is that of Gauss-Newton,
# whose Hessian needs no shift. But beside a long row, its zero pivots would make a dense block.
_ZERO_MULTIPLIERS = {"least_squares_multipliers_max_norm": 1e-300}
# A weak barrier lets the iterates run into many limits, which then cut each step short. This one
# is as steep as the objective is in its units.
_STRONG_BARRIER = dict.fromkeys(("barrier_initial_parameter", "barrier_default_multiplier"), SLOPE)
# Unscaled, the rows of a large inner solve delay so many pivots that the factors fill in.
_SCALED = {"linear_system_scaling_on_demand": False}
_WARM = {
    "barrier_initial_parameter": WARM_BARRIER,
    "barrier_push_variable_to_interior_k1": WARM_BARRIER,
    "barrier_push_variable_to_interior_k2": WARM_BARRIER,
}


def run(problem: LiftedProblem, settings: Settings) -> RunOutcome:
    def monitor(z: Any, *_: Any) -> bool:
        return not problem.finish_iteration(z[: problem.start.size])

    shield = Shield()
    solver = _solver(problem, settings)
    solver.set_termination_callback(shield.around(monitor, lambda: True))
    before = problem.progress.nit
    result = solver.optimize(_model(problem, shield))
    shield.release()
    ending, solution = result.optimization_status.name, result.solution_status.name
    if ending == "USER_INTERRUPTION":
        raise KeyboardInterrupt
    z = np.array(result.primal_solution)[: problem.start.size]
    if result.number_iterations > problem.progress.nit - before:  # it doesn't report its last
        problem.finish_iteration(z)
    return RunOutcome(
        z,
        np.array(result.constraint_dual_solution),
        _BY_ENDING.get(ending, _BY_SOLUTION.get(solution, SearchStatus.STALLED)),
        f"Uno: {ending}, {solution}",
    )


def _suited(problem: LiftedProblem, is_warm: bool) -> dict[str, Any]:
    """The options that the problem's structure calls for."""
    has_long_line = problem.longest_line > _LONG_LINE * problem.start.size**0.5
    is_long_and_thin = problem.is_large and not has_long_line and problem.width < _WIDE
    is_cold = problem.is_large and not is_warm
    has_many_limits = problem.statement.num_inequalities >= LARGE
    return {
        "linear_solver": "MUMPS" if is_long_and_thin else "SSIDS",
        **(_SCALED if problem.shows_solves else {}),
        **(_ZERO_MULTIPLIERS if is_cold and not has_long_line else {}),
        **(_STRONG_BARRIER if is_cold and has_many_limits else {}),
        **(_WARM if is_warm else {}),
    }


def _solver(problem: LiftedProblem, settings: Settings) -> Any:
    options = {
        "logger": "INFO" if settings.verbose else "SILENT",
        "bound_relaxation_factor": 0.0,
        "primal_tolerance": settings.tol,
        "dual_tolerance": settings.tol,
        "max_iterations": settings.maxiter,
        **_suited(problem, settings.is_warm),
        **settings.options,
    }
    solver, types = unopy.UnoSolver(), dict(unopy.options())
    solver.set_preset(options.pop("preset", "ipopt"))
    for name, value in options.items():
        if name not in types:
            raise ValueError(f"Uno has no option {name!r}; unopy.options() lists them")
        solver.set_option(name, float(value) if types[name] is float else value)
    return solver


def _model(problem: LiftedProblem, shield: Shield) -> Any:
    def callback(function: Callable[..., Any]) -> Callable[..., Any]:
        return shield.around(lambda *args: function(*args[:-1]), _terminate)  # less the context

    bounds, limits = problem.bounds, problem.limits
    model = unopy.Model(unopy.PROBLEM_NONLINEAR, problem.start.size, bounds.lower, bounds.upper)
    model.set_objective(
        unopy.MINIMIZE, callback(problem.objective), callback(filling(problem.gradient))
    )
    if limits.lower.size:
        rows, columns = problem.jacobian_entries
        model.set_constraints(
            limits.lower.size,
            callback(filling(problem.constraints)),
            limits.lower,
            limits.upper,
            rows.size,
            rows,
            columns,
            callback(filling(problem.jacobian_values)),
        )
    rows, columns = problem.hessian_entries
    model.set_lagrangian_hessian(
        rows.size, unopy.LOWER_TRIANGLE, rows, columns, callback(filling(problem.hessian_values))
    )
    model.set_lagrangian_sign_convention(unopy.MULTIPLIER_POSITIVE)
    model.set_initial_primal_iterate(problem.start)
    return model


def _terminate() -> NoReturn:
    raise unopy.UserTermination
