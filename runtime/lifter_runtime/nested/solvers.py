"""`solve` and `least_squares`, inside a function that is being traced."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from lifter_runtime.api.arguments import Unknown
from lifter_runtime.api.system import System
from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.inner import OffPath
from lifter_runtime.nested.calls import flattened
from lifter_runtime.rules.operands import spread
from lifter_runtime.rules.solves.callbacks import InnerFunction, Paths, solver_rule
from lifter_runtime.rules.solves.iteration import OPEN_TOLERANCE
from lifter_runtime.rules.solves.minima import held_by, stationarity
from lifter_runtime.solvers.box import has_pairs_by_name, limits
from lifter_runtime.solvers.fitting.least_squares import least_squares
from lifter_runtime.solvers.fitting.losses import Loss
from lifter_runtime.solvers.roots.solve import solve
from lifter_runtime.structure.fragment import Fragment
from lifter_runtime.tracing.nesting import Form, laid_out
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import adopt, copied, depends, real, refuse, scope
from lifter_runtime.tracing.values.implicit import failure, implicit, unsolved

_OF_THE_CALL = ("f", "x0", "args", "kwargs", "wrt", "bounds", "callback", "verbose", "auto")
_MARGIN = 10  # between a solver's tolerance and the error that is taken for a failure


@dataclass
class _Repetition:
    """Our solver on the fragments of the user's function. The operands end with their captures."""

    fails_slowly = True  # it tries much else before it gives up, which `RootFollower` avoids

    solver: Callable[..., OptimizeResult]
    options: dict[str, Any]
    fragments: list[Fragment] = field(default_factory=list)
    held: list[int] | None = None  # which bounds held the traced answer

    def __call__(self, _: Any, *operands: Array) -> Array:
        own = operands[: -len(self.fragments)]
        paths = Paths(self.fragments, operands[len(own) :])
        result = self.run(paths, *own)
        if _fault(result) or not paths.is_faithful or self.holding(result, *own) != self.held:
            raise OffPath(result.x)
        return result.x

    def run(self, paths: Paths, x0: Array, *bounds: Array) -> OptimizeResult:
        token = scope.set(None)
        try:
            with warnings.catch_warnings(action="ignore"):  # the plain call gives them
                return self.solver(paths.function(), x0, bounds=bounds or None, **self.options)
        finally:
            scope.reset(token)

    def holding(self, result: OptimizeResult, x0: Array, *bounds: Array) -> list[int] | None:
        return held_by(bounds, result.x) if bounds and self.solver is least_squares else None


def _fault(result: OptimizeResult) -> str | None:
    if not result.success:
        return f"it ended with: {result.message}"
    return "its equation is singular at its answer" if result.get("singular") else None


@solver_rule(solve, least_squares)
def _solve(solver: Any, *args: Any, **kwargs: Any) -> OptimizeResult:
    given = inspect.signature(solver).bind(*args, **kwargs).arguments
    if isinstance(real(given["f"]), System):
        refuse(
            "a System can't be solved inside a function that is being differentiated",
            "Pass the function that it was frozen from, with its arguments",
        )
    name, unknown = f"lifter.{solver.__name__}", Unknown(given["f"], given.get("wrt"))
    call = unknown.with_others(given.get("args", ()), given.get("kwargs"))
    call.returned.allows_complex = True
    function, x0, form, _ = flattened(unknown, call, given["x0"])
    options = {key: value for key, value in given.items() if key not in _OF_THE_CALL}
    if depends(options):
        refuse(f"an option of {name} depends on x", "Keep it constant, or scale the residuals")
    bounds = _bounds(given.get("bounds"), form, x0.size)
    repetition, inner = _Repetition(solver, real(options)), InnerFunction(function)
    paths = Paths([], [], inner)
    starts = [operand.__values__.astype(float) for operand in (x0, *bounds)]
    try:
        result = repetition.run(paths, *starts)
    except ValueError as error:
        if isinstance(error, TraceError) or "F is not finite" not in str(error):
            raise
        raise failure(name, "its function is not finite at its start") from error
    repetition.fragments, repetition.held = paths.fragments, repetition.holding(result, *starts)
    loss = Loss(options.get("loss", "linear"), options.get("f_scale", 1.0))
    values: list[Any] = []

    def residuals(y: Any) -> Any:
        values.append(function(y))
        return values[-1]

    def condition(y: Any, _: Any) -> Any:
        return stationarity(lambda y: loss.halves(function(y)), bounds, y, repetition.held)

    operands = x0, *bounds, *paths.captures
    if fault := _fault(result):
        x, fun = (unsolved(name, fault, plain, *operands) for plain in (result.x, result.fun))
        fun = fun.reshape(asarray(inner.calls[0].result).shape)
    else:
        # `solve` has tested its own root, and that it is a simple one.
        relative = max(OPEN_TOLERANCE[1], _MARGIN * (options.get("tol") or 0.0))
        x = implicit(
            name,
            result.x,
            residuals,
            repetition,
            *operands,
            tolerance=None if solver is solve else (OPEN_TOLERANCE[0], relative),
            condition=condition if solver is least_squares else None,
        )
        fun = values[0]
    return _result(result, x, fun, form, call.output_form(fun.shape), loss)


def _bounds(bounds: Any, form: Form, size: int) -> list[Any]:
    """The lower and the upper bounds of the flat x, if there are any."""
    if bounds is None:
        return []
    if depends(bounds) and isinstance(form, tuple):
        return [spread(side, form).ravel() for side in bounds]
    if depends(bounds):
        refuse("bounds that depend on x need an x0 that is one array", "Ravel the unknowns")
    plain = real(bounds)
    return [adopt(side) for side in limits(plain, form, has_pairs_by_name(plain, form))]


def _result(plain: Any, x: Any, fun: Any, form: Form, fun_form: Form, loss: Loss) -> OptimizeResult:
    kept = ("success", "status", "message", "nit", "singular")
    result = OptimizeResult({key: plain[key] for key in kept if key in plain})
    result["x"] = x.reshape(form) if isinstance(form, tuple) else form.unravel(x, copied)
    result["fun"] = laid_out(fun.ravel(), fun_form)
    if "cost" in plain:
        result["cost"] = np.sum(loss.halves(fun))
    return result
