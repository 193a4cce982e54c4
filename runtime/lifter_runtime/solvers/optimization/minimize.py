"""`minimize`: choose a solver, run it on the lifted problem, and check its answer."""

from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from lifter_runtime.api.arguments import Unknown
from lifter_runtime.diagnosis.nans import first_nan
from lifter_runtime.lifts import Wrt
from lifter_runtime.solvers.optimization.run import MESSAGES, SearchStatus, Settings, Tally
from lifter_runtime.solvers.optimization.search import Search
from lifter_runtime.solvers.optimization.statement import Statement
from lifter_runtime.solvers.progress import Result
from lifter_runtime.tracing.nesting import laid_out

# In order of preference: the packages, of which any one will do, and how to get one.
METHODS = {
    "uno": (("unopy",), 'pip install "sparse-lifter[opt]"'),
    "ipopt": (("cyipopt", "ipyopt"), "pip install ipyopt, or conda install -c conda-forge cyipopt"),
    "trust-constr": (("scipy",), "pip install scipy"),
}


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    bounds: Any = None,
    constraints: Any = (),
    method: str | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    wrt: Wrt = None,
    auto: bool = True,
    tol: float | None = None,
    maxiter: int | None = None,
    callback: Callable[..., Any] | None = None,
    verbose: bool = False,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResult:
    """Minimise `fun` under SciPy's bounds and constraints, with exact sparse derivatives.

    `method` is "uno", "ipopt" or "trust-constr"; the default is the first that is installed, and
    `options` are that solver's own. The result's `multipliers` λ and `bound_multipliers` ν make
    ∇f + Jᵀλ + ν zero: positive at an upper limit, and negative at a lower one.
    """
    may_apply, method = method is None and not options, _choose(method)
    settings = _settings(tol, maxiter, verbose, dict(options or {}))
    objective, start = Unknown(fun, wrt).at(x0, args, kwargs, "x0", allows_complex=True)
    statement = Statement(objective, start, bounds, constraints, auto, may_apply)
    solver = import_module(f"lifter_runtime.solvers.optimization.{method.replace('-', '_')}")
    progress = Tally(callback, statement.form, settings.maxiter)
    if statement.is_applied:
        return _by_products(statement, settings, progress)
    # A solver's trial points may overflow.
    with np.errstate(all="ignore"), statement.system.naming_solves():
        search = Search(statement, solver.run, settings, progress)
        point, status, detail = search.answer()
        bound_multipliers = search.criteria.bound_multipliers(point)
        optimality = float(abs(point.slope + bound_multipliers).max())
        violation = float(point.violations.max(initial=0.0))
    assert status is not None
    x, lifted = point.system.split(point.z)
    measures = {"constr_violation": violation, "optimality": optimality}
    slopes = {"jac": point.gradient, "bound_multipliers": bound_multipliers}
    result = _result(statement, progress, point, status, detail, measures, slopes)
    return Result(result, x=x, lifted=lifted, method=method)


def _by_products(statement: Statement, settings: Settings, progress: Tally) -> OptimizeResult:
    from lifter_runtime.solvers.optimization.matrix_free import ProductSearch

    with np.errstate(all="ignore"):
        point, status = ProductSearch(statement, settings, progress).answer()
        measures = {
            "constr_violation": float(point.violations.max(initial=0.0)),
            "optimality": float(abs(point.slope).max()),
        }
        gradient = point.jacobian.transposed_times(np.eye(1, point.values.size)[0])
    slopes = {"jac": gradient, "bound_multipliers": point.slope - point.gradient}
    x, lifted = statement.with_names.split(statement.with_names.expand(point.x))
    result = _result(statement, progress, point, status, "", measures, slopes)
    return Result(result, x=x, lifted=lifted, method="newton-cg")


def _result(
    statement: Statement,
    progress: Tally,
    point: Any,
    status: SearchStatus,
    detail: str,
    measures: dict[str, float],
    slopes: dict[str, Any],
) -> dict[str, Any]:
    message = MESSAGES[status]
    if status is not SearchStatus.CONVERGED:
        words = "constraint violation {constr_violation:.1e}, optimality {optimality:.1e}"
        message += f" ({'; '.join(filter(None, [detail, words.format(**measures)]))})"
    flat = point.x.reshape(statement.shape)
    if status is SearchStatus.NOT_FINITE and (cause := first_nan(statement.call, flat)):
        message += f". {cause.removesuffix('.')}"
    return {
        "fun": float(point.values[0]),
        "success": status is SearchStatus.CONVERGED,
        "status": int(status),
        "message": f"{message}.",
        "constr": point.values[1:],
        "multipliers": point.multipliers,
        **{name: laid_out(slope, statement.form) for name, slope in slopes.items()},
        **measures,
        **{name: getattr(progress, name) for name in ("nit", "nfev", "njev")},
    }


def _choose(method: str | None) -> str:
    if method is None:
        return next(name for name in METHODS if _is_installed(name))
    name = str(method).lower()
    if name not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}, not {method!r}")
    if not _is_installed(name):
        raise ImportError(f"method={name!r} is not installed. Run: {METHODS[name][1]}")
    return name


def _is_installed(method: str) -> bool:
    return any(find_spec(package) for package in METHODS[method][0])


def _settings(
    tol: float | None, maxiter: int | None, verbose: bool, options: dict[str, Any]
) -> Settings:
    """SciPy's general options, `maxiter` and `disp`, work with every method."""
    limit, display = options.pop("maxiter", 3000), options.pop("disp", False)
    tol, maxiter = 1e-8 if tol is None else tol, limit if maxiter is None else maxiter
    if not tol > 0 or maxiter < 0:
        raise ValueError(f"tol must be positive and maxiter not negative, not {tol} and {maxiter}")
    return Settings(float(tol), int(maxiter), bool(verbose or display), options)
