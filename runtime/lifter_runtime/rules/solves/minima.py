"""The minimisers of `scipy.optimize`. A minimum is a root of the gradient, or lies on a bound."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize
from scipy.optimize import elementwise

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.solves.arguments import Arguments, callbacks, iteration_rule, on_elements
from lifter_runtime.rules.solves.iteration import Found, Iteration, solved
from lifter_runtime.rules.solves.roots import elementwise_result, optimize_result, with_fields
from lifter_runtime.rules.solves.slopes import gradient_of_sum
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import call, refuse

# A minimum is flat, so its place is known only to the square root of the rounding error.
_FLAT = 1e-7
_MINIMUM_TOLERANCE = 1e-3, 1e-2


def stationarity(cost: Callable[[Any], Any], bounds: Any, y: Any, held: Any) -> Any:
    """The equation of a minimum. `held` is -1 or 1 for an entry on its lower or upper bound."""
    slope = gradient_of_sum(cost, y)
    if held is None or not np.any(held):
        return slope
    held = np.reshape(held, slope.shape)
    edge = call(np.where, held < 0, *[asarray(side) for side in bounds])
    return call(np.where, held == 0, slope, y - call(np.where, held == 0, 0.0, edge))


def held_by(bounds: Any, y: Array, gap: Any = 0.0) -> list[int]:
    """Which entries lie within a gap of a bound, as `stationarity` takes them."""
    reach = gap + _FLAT * np.abs(y)
    return np.ravel(1 * (bounds[1] - y <= reach) - (y - bounds[0] <= reach)).tolist()


def _minimum(
    name: str, solver: Any, read: Any, given: Arguments, keys: tuple[str, ...], bounds: Any = None
) -> Any:
    functions, arguments = callbacks(given, *keys)
    iteration = Iteration(name, solver, read, arguments, _MINIMUM_TOLERANCE, is_root=False)

    def cost(y: Any) -> Any:
        value = functions[0](y)
        return value[0] if given.get("jac") is True else value

    return solved(iteration, functions, lambda y, found: stationarity(cost, bounds, y, found.state))


def _in_interval(answer: Any, bounds: Any, xatol: Any) -> list[int]:
    return held_by(bounds, answer, 2 * (xatol or 1e-5))


def _scalar_minimum(result: Any, arguments: Arguments) -> Found:
    found, bounds = optimize_result(result, arguments), arguments.get("bounds")
    xatol = (arguments.get("options") or {}).get("xatol", arguments.get("tol"))
    return found if bounds is None else found._replace(state=_in_interval(result.x, bounds, xatol))


@iteration_rule(optimize.minimize_scalar, functions=("fun",))
def _minimize_scalar(name: str, solver: Any, given: Arguments) -> Any:
    result, y, value = _minimum(name, solver, _scalar_minimum, given, ("fun",), given.get("bounds"))
    return with_fields(result, x=y, fun=value)


def _fminbounds_result(result: Any, arguments: Arguments) -> Found:
    held = _in_interval(result[0], (arguments["x1"], arguments["x2"]), arguments.get("xtol"))
    return Found(result[0], "it didn't converge" if result[2] else None, held)


def _first_item(result: Any, arguments: Arguments) -> Found:
    return Found(result[0])


@iteration_rule(optimize.fminbound, optimize.brent, optimize.golden, functions=("func",))
def _older_scalar_minimum(name: str, solver: Any, given: Arguments) -> Any:
    bounds, more = (given.get("x1"), given.get("x2")), {"full_output": True}
    read = _first_item
    if solver is optimize.fminbound:
        read, more["disp"] = _fminbounds_result, False
    result, y, value = _minimum(name, solver, read, given | more, ("func",), bounds)
    return (y, value, *result[2:]) if given.get("full_output") else y


@iteration_rule(elementwise.find_minimum, functions=("f",))
def _find_minimum(name: str, solver: Any, given: Arguments) -> Any:
    function, run, arguments, shape = on_elements(solver, given)
    iteration = Iteration(
        name, run, elementwise_result, arguments, _MINIMUM_TOLERANCE, is_root=False
    )
    result, y, value = solved(
        iteration, [function], lambda y, _: gradient_of_sum(function, y), shape
    )
    return with_fields(result, x=y, f_x=value)


def _sides(bounds: Any) -> Any:
    """The lower and the upper bounds, from SciPy's object or from a pair for each entry."""
    if bounds is None or hasattr(bounds, "lb"):
        return bounds and (bounds.lb, bounds.ub)
    lower, upper = zip(*bounds, strict=True)
    return [-np.inf if a is None else a for a in lower], [np.inf if b is None else b for b in upper]


def _boxed_minimum(result: Any, arguments: Arguments) -> Found:
    found, bounds = optimize_result(result, arguments), _sides(arguments.get("bounds"))
    # These solvers often report a loss of precision at a minimum. The Newton step will tell.
    is_rounding = "precision" in str(found.fault) or "ABNORMAL" in str(found.fault)
    held = bounds and held_by(np.array(np.broadcast_arrays(*bounds)), result.x, _FLAT)
    return Found(result.x, None if is_rounding else found.fault, held)


@iteration_rule(optimize.minimize, functions=("fun", "jac", "hess"))
def _minimize(name: str, solver: Any, given: Arguments) -> Any:
    for option in ("constraints", "hessp"):
        if given.get(option):
            refuse(
                f"{name} has no derivative rule with {option}",
                "Solve its optimality conditions with lifter.solve",
            )
    bounds = _sides(given.get("bounds"))
    result, y, value = _minimum(name, solver, _boxed_minimum, given, ("fun", "jac", "hess"), bounds)
    return with_fields(result, x=y, fun=asarray(value).reshape(())[()])


def _fit(result: Any, arguments: Arguments) -> Found:
    return optimize_result(result, arguments)._replace(state=result.active_mask.tolist())


@iteration_rule(optimize.least_squares, functions=("fun", "jac"))
def _least_squares(name: str, solver: Any, given: Arguments) -> Any:
    if given.get("loss", "linear") != "linear":
        refuse(f"{name} has no derivative rule with a robust loss", "Use lifter.least_squares")
    functions, arguments = callbacks(given, "fun", "jac")
    bounds = given.get("bounds")
    bounds = _sides(bounds) if hasattr(bounds, "lb") else bounds

    def equation(y: Any, found: Found) -> Any:
        return stationarity(lambda y: asarray(functions[0](y)) ** 2, bounds, y, found.state)

    iteration = Iteration(name, solver, _fit, arguments, _MINIMUM_TOLERANCE, is_root=False)
    result, y, value = solved(iteration, functions, equation)
    return with_fields(result, x=y, fun=(fun := asarray(value).ravel()), cost=fun @ fun / 2)
