"""Nonlinear least squares on the lifted system."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from lifter_runtime.api.system import freeze
from lifter_runtime.solvers.fitting.marquardt import Marquardt
from lifter_runtime.solvers.linear import DirectSolver
from lifter_runtime.solvers.points import LocalModel, Problem, largest, norm
from lifter_runtime.solvers.progress import Outcome, Progress, Status, checked_tolerance

_ORTHOGONAL = 1e-5  # the largest cosine between F and a column of J at a minimum


def least_squares(
    f: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    tol: float | None = None,
    maxiter: int = 1000,
    callback: Callable[..., Any] | None = None,
    verbose: bool = False,
    auto: bool = True,
    kwargs: Mapping[str, Any] | None = None,
    wrt: str | int | None = None,
) -> OptimizeResult:
    """Minimise ½ |f(x, *args)|² by Levenberg-Marquardt steps on the lifted system.

    f must have at least as many outputs as x has entries. The options and the result are those of
    `solve`, and the result also has `cost`, the value of ½ |F|².
    """
    tol = checked_tolerance(tol)
    with np.errstate(all="ignore"):
        problem = Problem(lambda x: freeze(f, x, args, auto, kwargs=kwargs, wrt=wrt), x0)
        unknowns, residuals = problem.start.x.size, problem.start.F.size
        if residuals < unknowns:
            raise ValueError(
                f"least_squares needs at least as many residuals as unknowns, but f gives "
                f"{residuals} for {unknowns}. Append residuals that say which solution you want"
            )
        progress = Progress(problem.start, maxiter, callback, verbose)
        result = progress.result(_minimize(problem, progress, tol))
        result["cost"] = 0.5 * float(progress.point.F @ progress.point.F)
    return result


def _minimize(problem: Problem, progress: Progress, tol: float) -> Outcome:
    marquardt = Marquardt(problem, tol, DirectSolver())
    while progress.point.norm:
        local = problem.linearize(progress.point)
        if local.fault:
            return Outcome(Status.NOT_FINITE, local.fault)
        found = marquardt.step(local)
        if found is None:
            return _finish(problem, progress, local, marquardt, tol)
        if interruption := progress.interruption():
            return interruption
        progress.advance(found, "Levenberg-Marquardt")
    return Outcome(Status.CONVERGED, "The residual is zero.")


def _finish(
    problem: Problem, progress: Progress, local: LocalModel, marquardt: Marquardt, tol: float
) -> Outcome:
    """No step helps. That is a minimum only if the gradient agrees."""
    here = local.point
    if marquardt.last_step is not None and not progress.interruption():
        polished = problem.at(here.x + marquardt.last_step, here)
        if polished is not None and polished.norm < here.norm:
            progress.advance(polished, "Levenberg-Marquardt")
    point = progress.point
    slope = largest(local.jacobian.transposed_times(point.F / here.norm) / marquardt.scales)
    vanished = point.norm <= max(tol, 1e-8) * min(problem.start.norm, 1.0)
    if vanished or slope <= max(tol, _ORTHOGONAL) + norm(local.floor) / here.norm:
        return Outcome(Status.CONVERGED, "The cost is at a minimum, to within the tolerance.")
    return Outcome(
        Status.STALLED,
        "No step reduces the cost, though its gradient is not zero. "
        "x may be at a kink of f, or at the edge of its domain.",
    )
