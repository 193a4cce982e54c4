"""Nonlinear least squares on the lifted system."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from lifter_runtime.api.system import System
from lifter_runtime.lifts import Wrt
from lifter_runtime.solvers.fitting.covariance import Fit
from lifter_runtime.solvers.fitting.descent import Descent
from lifter_runtime.solvers.fitting.losses import Loss
from lifter_runtime.solvers.fitting.models import CostModels
from lifter_runtime.solvers.problem import Problem, problem_of
from lifter_runtime.solvers.progress import (
    CHANGING,
    MOST_FREEZES,
    Outcome,
    Progress,
    Status,
    checked_tolerance,
    confirmed,
)

_SHORT_STRIDE = 0.3


def least_squares(
    f: Callable[..., Any] | System,
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    bounds: Any = None,
    loss: str | Callable[..., Any] = "linear",
    f_scale: float = 1.0,
    tol: float | None = None,
    maxiter: int = 1000,
    callback: Callable[..., Any] | None = None,
    verbose: bool = False,
    auto: bool = True,
    kwargs: Mapping[str, Any] | None = None,
    wrt: Wrt = None,
) -> OptimizeResult:
    """Minimise ½ |f(x, *args)|² by Levenberg-Marquardt steps on the lifted system.

    f must have at least as many outputs as x has entries. `loss` and `f_scale` are SciPy's. The
    other options and the result are those of `solve`, and the result also has `cost`, the value
    that was minimised, and the method `covariance`.
    """
    tol, chosen = checked_tolerance(tol), Loss(loss, f_scale)
    with np.errstate(all="ignore"):
        problem = problem_of(f, x0, args, kwargs, wrt, bounds, auto)
        unknowns, residuals = problem.start.x.size, problem.start.F.size
        if residuals < unknowns:
            raise ValueError(
                f"least_squares needs at least as many residuals as unknowns, but f gives "
                f"{residuals} for {unknowns}. Append residuals that say which solution you want"
            )
        progress = Progress(problem.start, maxiter, callback, verbose)
        with problem.start.system.naming_solves():
            return confirmed(problem, progress, lambda: _fit(problem, progress, chosen, tol))[1]


def _descend(models: CostModels, progress: Progress, tol: float) -> Outcome:
    """A bold step may leap onto a plateau. Short steps from the same start are then tried too."""
    start, bold = progress.point, Descent(models, progress, tol, np.inf).run()
    if bold.status is not Status.STALLED or (end := progress.point) is start:
        return bold
    progress.point = start
    cautious, loss = Descent(models, progress, tol, _SHORT_STRIDE).run(), models.loss
    if cautious.status is Status.STOPPED or loss.cost(progress.point.F) < loss.cost(end.F):
        return cautious
    progress.point = end
    return bold


def _fit(problem: Problem, progress: Progress, loss: Loss, tol: float) -> tuple[Outcome, Fit]:
    models = CostModels(problem, loss)
    for _ in range(MOST_FREEZES):
        outcome = _descend(models, progress, tol)
        squares, plain = models.near(progress.point), problem.plain(progress.point)
        local = squares.local
        if outcome.status is not Status.CONVERGED:
            if outcome.status is not Status.STOPPED:
                outcome = outcome.with_cause(problem.singularity(local))
            break
        if (fresh := problem.contradiction(progress.point, plain, local)) is None:
            break
        progress.point, outcome = fresh, CHANGING
    fields = progress.fields(problem, outcome, plain)
    result = Fit(fields, cost=loss.cost(plain), linear_solves=models.methods.log)
    result.keep(squares.jacobian)
    return outcome, result
