"""The root finders of `scipy.optimize`."""

import copy
from typing import Any

import numpy as np
from scipy import optimize
from scipy.optimize import elementwise

from lifter_runtime.rules.solves.arguments import Arguments, callbacks, iteration_rule, on_elements
from lifter_runtime.rules.solves.callbacks import solver_rule
from lifter_runtime.rules.solves.iteration import OPEN_TOLERANCE, Found, Iteration, solved
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import adopt, current_tape, depends, real

_BRACKETING = (optimize.brentq, optimize.brenth, optimize.ridder, optimize.bisect, optimize.toms748)
_QUASI_NEWTON = (
    *(optimize.newton_krylov, optimize.anderson, optimize.broyden1, optimize.broyden2),
    *(optimize.diagbroyden, optimize.linearmixing, optimize.excitingmixing),
)
_MARGIN = 10  # between the tolerance of a bracket and the distance at which its root is tested


def with_fields(result: Any, **fields: Any) -> Any:
    """A result of SciPy's, which is a dict, with traced values in some fields."""
    own = copy.copy(result)
    dict.update(own, {name: adopt(value) for name, value in result.items()} | fields)
    return own


def _bracketed(xtol: Any, rtol: Any) -> tuple[float, float]:
    return _MARGIN * float(real(xtol or 2e-12)), _MARGIN * float(real(rtol or 1e-15))


def _scalar_result(result: Any, arguments: Arguments) -> Found:
    return Found(result.root, None if result.converged else f"it ended with: {result.flag}")


def _scalar_pair(pair: Any, arguments: Arguments) -> Found:
    return Found(pair[0], _scalar_result(pair[1], arguments).fault)


def _answer_alone(answer: Any, arguments: Arguments) -> Found:
    return Found(answer)


@iteration_rule(*_BRACKETING, functions=("f",))
def _bracketing(name: str, solver: Any, given: Arguments) -> Any:
    functions, arguments = callbacks(given, "f")
    tolerance = _bracketed(given.get("xtol"), given.get("rtol"))
    iteration = Iteration(name, solver, _scalar_pair, arguments | {"full_output": True}, tolerance)
    (_, details), y, _ = solved(iteration, functions)
    return (y, with_fields(details, root=y)) if given.get("full_output") else y


def _newtons_result(result: Any, arguments: Arguments) -> Found:
    if len(result) == 2:
        return _scalar_pair(result, arguments)
    failed = np.count_nonzero(~result.converged)
    return Found(result.root, f"{failed:,} of its roots didn't converge" if failed else None)


@iteration_rule(optimize.newton, functions=("func", "fprime", "fprime2"))
def _newton(name: str, solver: Any, given: Arguments) -> Any:
    functions, arguments = callbacks(given, "func", "fprime", "fprime2")
    tolerance = _at_least(given.get("tol"), given.get("rtol"))
    iteration = Iteration(
        name, solver, _newtons_result, arguments | {"full_output": True}, tolerance
    )
    iteration.is_elementwise = True
    result, y, _ = solved(iteration, functions)
    if not given.get("full_output"):
        return y
    return (y, with_fields(result[1], root=y)) if len(result) == 2 else result._replace(root=y)


def _at_least(absolute: Any, relative: Any) -> tuple[float, float]:
    given = _bracketed(absolute, relative)
    return max(given[0], OPEN_TOLERANCE[0]), max(given[1], OPEN_TOLERANCE[1])


@iteration_rule(optimize.root_scalar, functions=("f", "fprime", "fprime2"))
def _root_scalar(name: str, solver: Any, given: Arguments) -> Any:
    functions, arguments = callbacks(given, "f", "fprime", "fprime2")
    is_open = given.get("bracket") is None or given.get("method") in ("newton", "secant", "halley")
    options = given | (given.get("options") or {})
    tolerance = (_at_least if is_open else _bracketed)(options.get("xtol"), options.get("rtol"))
    result, y, _ = solved(Iteration(name, solver, _scalar_result, arguments, tolerance), functions)
    return with_fields(result, root=y)


def _minpacks_result(result: Any, arguments: Arguments) -> Found:
    answer, _, code, message = result
    return Found(answer, None if code == 1 else f"it ended with: {' '.join(message.split())}")


@iteration_rule(optimize.fsolve, functions=("func", "fprime"))
def _fsolve(name: str, solver: Any, given: Arguments) -> Any:
    functions, arguments = callbacks(given, "func", "fprime")
    iteration = Iteration(name, solver, _minpacks_result, arguments | {"full_output": True})
    (_, details, *verdict), y, value = solved(iteration, functions)
    if not given.get("full_output"):
        return y
    return y, with_fields(details, fvec=asarray(value).ravel()), *verdict


def optimize_result(result: Any, arguments: Arguments) -> Found:
    message = " ".join(str(result.get("message")).split())
    return Found(result.x, None if result.success else f"it ended with: {message}")


@iteration_rule(optimize.root, functions=("fun", "jac"))
def _root(name: str, solver: Any, given: Arguments) -> Any:
    functions, arguments = callbacks(given, "fun", "jac")
    result, y, value = solved(Iteration(name, solver, optimize_result, arguments), functions)
    return with_fields(result, x=y, fun=asarray(value).reshape(np.shape(result.fun)))


@iteration_rule(*_QUASI_NEWTON, functions=("F",))
def _quasi_newton(name: str, solver: Any, given: Arguments) -> Any:
    functions, arguments = callbacks(given, "F")
    return solved(Iteration(name, solver, _answer_alone, arguments), functions).answer


@iteration_rule(optimize.fixed_point, functions=("func",))
def _fixed_point(name: str, solver: Any, given: Arguments) -> Any:
    functions, arguments = callbacks(given, "func")
    iteration = Iteration(name, solver, _answer_alone, arguments, is_fixed_point=True)
    return solved(iteration, functions).answer


def elementwise_result(result: Any, arguments: Arguments) -> Found:
    failed = np.count_nonzero(~result.success)
    return Found(result.x, f"it failed for {failed:,} of its elements" if failed else None)


@iteration_rule(elementwise.find_root, functions=("f",))
def _find_root(name: str, solver: Any, given: Arguments) -> Any:
    function, run, arguments, shape = on_elements(solver, given)
    asked = given.get("tolerances") or {}
    is_loose = bool(asked.get("fatol") or asked.get("frtol"))
    tolerance = (_at_least if is_loose else _bracketed)(asked.get("xatol"), asked.get("xrtol"))
    iteration = Iteration(name, run, elementwise_result, arguments, tolerance, is_elementwise=True)
    result, y, value = solved(iteration, [function], shape=shape)
    return with_fields(result, x=y, f_x=value)


@solver_rule(elementwise.bracket_root, elementwise.bracket_minimum, optimize.bracket)
def _bracket(solver: Any, f: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A bracket only starts a solver, so it needs no slope. But it may differ at any other x."""
    tape = current_tape()

    def on_values(*values: Any, **named: Any) -> Any:
        result = f(*adopt(values), **adopt(named))
        tape.volatile |= depends(result)
        return real(result)

    tape.volatile |= depends((args, kwargs))
    result = solver(on_values, *real(args), **real(kwargs))
    return with_fields(result) if isinstance(result, dict) else adopt(result)
