"""`solve`: its arguments and its result."""

import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from lifter_runtime.api.system import System
from lifter_runtime.errors import SingularWarning
from lifter_runtime.lifts import Wrt
from lifter_runtime.solvers.operators import is_applied
from lifter_runtime.solvers.preconditioner import checked_preconditioner
from lifter_runtime.solvers.problem import problem_of, require_square
from lifter_runtime.solvers.progress import Progress, checked_tolerance, confirmed
from lifter_runtime.solvers.roots.choice import LINEAR_SOLVERS, linear_solver_named
from lifter_runtime.solvers.roots.matrix_free import MatrixFreeSolver
from lifter_runtime.solvers.roots.search import RootSearch
from lifter_runtime.solvers.roots.sensitivity import Root


def solve(
    f: Callable[..., Any] | System,
    x0: Any,
    args: tuple[Any, ...] = (),
    method: str = "newton",
    *,
    bounds: Any = None,
    tol: float | None = None,
    maxiter: int = 200,
    callback: Callable[..., Any] | None = None,
    verbose: bool = False,
    linear_solver: str = "auto",
    preconditioner: Any = None,
    auto: bool = True,
    kwargs: Mapping[str, Any] | None = None,
    wrt: Wrt = None,
) -> OptimizeResult:
    """Find x with f(x, *args) = 0, by Newton steps with the exact lifted Jacobian.

    Args:
        f: gives as many values as x has entries. A `System` will do, and isn't traced again.
        x0: the start: an array of any shape, real or complex, or a dict, a named tuple, a
            dataclass or a tuple of such.
        method: "newton" recomputes the lifted values at each x, so that lifting changes only the
            cost. "lifted" iterates on them as well.
        bounds: `(lower, upper)`, each a number or shaped like x0. f is never called outside them.
        tol: the last step's size relative to each unknown; 1e-8 by default.
        maxiter: the most steps to take.
        callback: called after each step, as `callback(x)`, `callback(x, fun)` or
            `callback(intermediate_result)`. It may raise StopIteration.
        verbose: print a line for each step, with its linear method.
        linear_solver: "auto" factors or iterates, whichever is quicker. "direct" and "iterative"
            do only the one. "petsc" is multigrid in one process or under mpiexec.
        preconditioner: a `LinearOperator`, a matrix or a function that approximates the inverse
            of the Jacobian, on the ravelled x.
        auto: also lift whatever else makes the Jacobian dense.
        kwargs: keyword arguments for f.
        wrt: the name or position of the parameter that holds x, or a tuple of them.

    Returns:
        SciPy's OptimizeResult, with `x`, `fun`, `success`, `status`, `message`, `nit`, `singular`,
        `lifted` (name to value) and `linear_solves` (the method and the iterations of each).
        Without a root, `success` is false and `message` says why.
        Its method `sensitivity` gives the root's derivative in another argument of f.

    Raises:
        ValueError: if the system is not square, x0 is outside the bounds, or F isn't finite there.
        MemoryError: if the Jacobian's factors are needed, and would not fit.
    """
    _require_choice("linear_solver", linear_solver, LINEAR_SOLVERS)
    with linear_solver_named(linear_solver, preconditioner) as linear, np.errstate(all="ignore"):
        _require_choice("method", method, ("newton", "lifted"))
        tol = checked_tolerance(tol)
        problem = problem_of(f, x0, args, kwargs, wrt, bounds, auto)
        require_square(problem, "solve")
        problem.may_apply = linear_solver in ("auto", "iterative")
        if problem.may_apply and is_applied(problem.start.system):
            linear = MatrixFreeSolver(checked_preconditioner(preconditioner, problem.start))
        progress = Progress(
            problem.start, maxiter, callback, verbose and linear.prints, linear.anywhere
        )
        linear.begin(problem.start)
        search = RootSearch(problem, progress, linear, tol, method == "lifted")
        is_plain = method == "newton" and linear_solver in ("auto", "direct") and not verbose
        is_plain &= problem.box is None and callback is None and preconditioner is None
        if not (is_plain and (answer := search.short_cut())):
            with problem.start.system.naming_solves():
                answer = confirmed(problem, progress, search.run)
        result = Root(progress.fields(problem, answer.outcome, answer.plain))
        result["linear_solves"] = linear.log
        result["singular"] = answer.singularity is not None
        if answer.singularity:
            result["message"] = (
                "A root was found, but the Jacobian there is singular, so it may not be the only "
                f"one nearby. {answer.singularity}"
            )
        result.update(linear.finish(result))
        result.keep(problem, progress.point.x, answer.plain)
    if result.singular:
        warnings.warn(result.message, SingularWarning, stacklevel=2)
    return result


def _require_choice(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{option} must be {' or '.join(map(repr, choices))}, not {value!r}")
