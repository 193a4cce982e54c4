"""The adaptive integrators of `scipy.integrate`."""

import copy
import inspect
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import integrate
from scipy.sparse import issparse

from lifter_runtime.linalg.patterns import ones_like
from lifter_runtime.rules.integrals.quadrature import Quadrature, VectorQuadrature
from lifter_runtime.rules.integrals.recording import RecordedIntegration
from lifter_runtime.rules.integrals.trajectories import OdeintTrajectory, Trajectory
from lifter_runtime.rules.scipy.sparse_entries import read
from lifter_runtime.rules.solves.callbacks import ReadsX, on_constants, solver_rule
from lifter_runtime.rules.solves.roots import with_fields
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import (
    adopt,
    call,
    current_tape,
    depends,
    real,
    refuse,
)
from lifter_runtime.tracing.values.wording import describe

Arguments = dict[str, Any]
_signature, _name_of = cache(inspect.signature), cache(describe)


def _integrator_rule(integrator: Any, *functions: str) -> Callable[[Any], Any]:
    """Register `traced(name, arguments)` for the calls that involve x, in these functions too."""

    def register(traced: Any) -> Any:
        @solver_rule(integrator)
        def rule(_: Any, *args: Any, **kwargs: Any) -> Any:
            given = _signature(integrator).bind(*args, **kwargs).arguments
            given |= given.pop("options", {})
            # Our own methods trace the function, which they can't do through `on_constants`.
            if not (depends(given) or hasattr(real(given.get("method")), "finds_jacobian")):
                own = {name: _constant(given[name]) for name in functions if name in given}
                with suppress(ReadsX), warnings.catch_warnings(action="ignore"):
                    result = integrator(**real(given | own))
                    if getattr(result, "sol", None) is None:
                        return adopt(result)
                    later = cache(lambda: traced(_name_of(integrator), given).sol)
                    return with_fields(result, sol=_ConstantDenseOutput(result.sol, later))
            return traced(_name_of(integrator), given)

        return traced

    return register


def _constant(function: Any) -> Any:
    """As `on_constants`. A branch on x counts too, since it moves a jump."""
    if isinstance(function, (list, tuple)):
        return [_constant(each) for each in function]
    if not callable(function):
        return function
    tape, plain = current_tape(), on_constants(function)

    def constant(*args: Any) -> Any:
        first = len(tape.guards)
        try:
            result = plain(*args)
            if len(tape.guards) > first:
                raise ReadsX
        except ReadsX:
            del tape.guards[first:], tape.outcomes[first:]
            raise
        return result

    vars(constant).update(zip(("terminal", "direction"), _marks(function), strict=True))
    return constant


def _marks(event: Any) -> tuple[Any, Any]:
    return real(getattr(event, "terminal", None)), real(getattr(event, "direction", 0))


def _time(point: Any) -> Any:
    return call(float, point[0])


def _quadrature(kind: Any, name: str, function: Any, given: Arguments) -> RecordedIntegration:
    args = given.pop("args", ())
    args = args if isinstance(args, tuple) else (args,)
    inputs = {key: given.pop(key, None) for key in ("a", "b", "points", "wvar")}
    inputs |= {key: asarray(inputs[key]).reshape(()) for key in "ab"}
    inputs = {key: value for key, value in inputs.items() if value is not None}
    a, b = float(real(inputs["a"])), float(real(inputs["b"]))
    is_plain = (len(inputs) == 2 and np.isfinite(b - a)) or a == b
    return RecordedIntegration(
        kind,
        name,
        [lambda point: function(_time(point), *args)],
        inputs,
        real(given),
        start=np.array([(a + b) / 2]) if is_plain else None,
    )


@_integrator_rule(integrate.quad, "func")
def _quad(name: str, given: Arguments) -> Any:
    function, is_full = given.pop("func"), given.pop("full_output", False)
    if given.pop("complex_func", False):
        re, im = (
            _quad(name, given | {"func": partial(_part, part, function), "full_output": is_full})
            for part in (np.real, np.imag)
        )
        details = [{"real": re[2:], "imag": im[2:]}] * bool(is_full)
        return re[0] + 1j * im[0], re[1] + 1j * im[1], *details
    weight = given.get("weight")
    if weight not in (None, "cos", "sin"):
        if depends(given["wvar"]) or (weight != "alg" and depends([given["a"], given["b"]])):
            refuse(
                f"{name} has the weight {weight!r}, with a limit or a wvar that depends on x",
                "Make those constant by a change of variable, or put the weight in the integrand",
            )
        if depends([given["a"], given["b"]]):
            return _on_unit_range(name, function, given | {"full_output": is_full})
    recorded = _quadrature(Quadrature, name, function, given)
    _, error, *details = recorded.run.result
    return (
        call(float, recorded.results()[0]),
        error,
        *(adopt(copy.deepcopy(details)) if is_full else ()),
    )


def _part(part: Any, function: Any, *args: Any) -> Any:
    return call(part, function(*args))


def _on_unit_range(name: str, function: Any, given: Arguments) -> Any:
    """The weight (t - a)^α (b - t)^β stays in place if t is measured as a share of the range."""
    a, width = given["a"], given["b"] - given["a"]
    factor = width * abs(width) ** sum(real(given["wvar"]))

    def scaled(share: Any, *args: Any) -> Any:
        return factor * function(a + width * share, *args)

    return _quad(name, given | {"func": scaled, "a": 0.0, "b": 1.0})


@_integrator_rule(integrate.quad_vec, "f")
def _quad_vec(name: str, given: Arguments) -> Any:
    function, is_full, shapes = given.pop("f"), given.pop("full_output", False), []
    given.pop("workers", None)

    def shaped(*args: Any) -> Any:
        shapes.append((result := asarray(function(*args))).shape)
        return result

    recorded = _quadrature(VectorQuadrature, name, shaped, given)
    _, error, details = recorded.run.result
    return recorded.results().reshape(shapes[0])[()], error, *[details] * bool(is_full)


@_integrator_rule(integrate.nquad, "func", "ranges", "opts")
def _nquad(name: str, given: Arguments) -> Any:
    """Ranges and options are from the inside out, and may be functions of the outer variables."""
    ranges, options, errors = given["ranges"], given.get("opts") or {}, [0.0]
    if given.get("full_output"):
        refuse(f"{name} can't be differentiated with full_output", "Leave it out")

    def over(count: int, *args: Any) -> Any:
        if not count:
            return given["func"](*args)
        own = options if isinstance(options, dict) else options[count - 1]
        (a, b), own = (part(*args) if callable(part) else part for part in (ranges[count - 1], own))
        inner = {"func": partial(over, count - 1), "a": a, "b": b, "args": args}
        value, error = _quad(name, {**own, **inner})
        errors.append(error)
        return value

    args = () if given.get("args") is None else given["args"]
    return over(len(ranges), *args), max(errors)


@_integrator_rule(integrate.dblquad, "func", "gfun", "hfun")
@_integrator_rule(integrate.tplquad, "func", "gfun", "hfun", "qfun", "rfun")
def _nested(name: str, given: Arguments) -> Any:
    def limits(names: tuple[str, str], count: int, *args: Any) -> list[Any]:
        outer = args[:count][::-1]
        return [given[key](*outer) if callable(given[key]) else given[key] for key in names]

    pairs = [("a", "b"), ("gfun", "hfun"), ("qfun", "rfun")][: 2 + ("qfun" in given)]
    ranges = [partial(limits, pair, count) for count, pair in enumerate(pairs)][::-1]
    options = {key: given[key] for key in ("epsabs", "epsrel") if key in given}
    return _nquad(name, given | {"ranges": ranges, "opts": options})


def _initial_value_problem(
    kind: Any, name: str, functions: list[Any], given: Arguments, settings: Arguments, times: Any
) -> RecordedIntegration:
    """The functions take t and y. Whatever is `given` goes to the library, but `jac` is traced."""
    if callable(jac := given.get("jac")) or depends(jac):
        settings["jac"] = callable(given.pop("jac"))
        functions = [*functions, partial(_entries, jac, settings)]
    inputs = {key: given.pop(key) for key in ("t_span", "y0")}
    inputs |= {key: given.pop(key) for key in list(given) if depends(given[key])}
    inputs["t_span"] = list(inputs["t_span"])
    settings["options"] = real(given)
    start = np.append(real(inputs["t_span"][0]), np.real(real(asarray(inputs["y0"]))))
    of_points = [partial(_of_point, function) for function in functions]
    return RecordedIntegration(kind, name, of_points, inputs, settings, times, start.astype(float))


def _of_point(function: Any, point: Any) -> Any:
    return function(_time(point), point[1:].copy())


def _entries(jac: Any, settings: Arguments, t: Any, y: Any) -> Any:
    """Those of the user's Jacobian, whose shape or pattern is noted in the settings."""
    matrix = jac(t, y) if callable(jac) else jac
    if not issparse(real(matrix)):
        settings["jac_form"] = (entries := asarray(matrix)).shape
        return entries
    pattern, entries = read(matrix)
    first: Any = settings.setdefault("jac_form", ones_like(pattern, float))
    if first.nnz != pattern.nnz or not np.array_equal(first.indices, pattern.indices):
        refuse("the pattern of jac differs between its branches", "Give jac_sparsity instead")
    return entries


def _with_args(function: Any, args: Any) -> Any:
    return (lambda t, y: function(t, y, *args)) if callable(function) else function


@_integrator_rule(integrate.solve_ivp, "fun", "events", "jac")
def _solve_ivp(name: str, given: Arguments) -> Any:
    if given.get("mass") is not None and hasattr(real(given.get("method")), "finds_jacobian"):
        refuse(f"{name} can't be differentiated with a mass", "Use lifter.integrate")
    return traced_trajectory(Trajectory, name, given)


def traced_trajectory(kind: type[Trajectory], name: str, given: Arguments) -> Any:
    """`given` has the arguments of `solve_ivp`, by name."""
    args = () if (args := given.pop("args", None)) is None else args
    function, events = _with_args(given.pop("fun"), args), given.pop("events", None)
    events = [events] if callable(events) else events
    times, is_vectorized = given.pop("t_eval", None), given.pop("vectorized", False)
    if "jac" in given:
        given["jac"] = _with_args(given["jac"], args)
    settings = {"has_times": times is not None, "events": events and list(map(_marks, events))}

    def rate(t: Any, y: Any) -> Any:
        result = asarray(function(t, y[:, np.newaxis] if is_vectorized else y))
        return result if result.size == y.size else result + np.zeros(y.size)

    functions = [rate, *[_with_args(event, args) for event in events or ()]]
    recorded = _initial_value_problem(
        kind, name, functions, given, settings, () if times is None else times
    )
    result, size = recorded.run.result, recorded.run.given["y0"].size
    count = len(result.t)
    owners = np.arange(recorded.run.values.size) // size
    rest = recorded.results(np.where(owners < count, owners, 0))
    fields, rest = {"y": rest[: count * size].reshape(count, size).T}, rest[count * size :]
    if times is None:
        fields["t"], rest = rest[:count], rest[count:]
    else:
        fields["t"] = asarray(times)[:count].copy()
    if events is not None:
        fields["t_events"], fields["y_events"] = [], []
        for found in result.t_events:
            own = rest[: found.size * (1 + size)].reshape(found.size, 1 + size)
            fields["t_events"].append(own[:, 0])
            fields["y_events"].append(own[:, 1:] if found.size else own[:, 0])
            rest = rest[own.size :]
    if result.sol is not None:
        fields["sol"] = _DenseOutput(recorded, size)
    return with_fields(result, **fields)


class _DenseOutput:
    def __init__(self, recorded: RecordedIntegration, size: int) -> None:
        self._recorded, self._size = recorded, size

    def __call__(self, t: Any) -> Any:
        times = asarray(t)
        states = self._recorded.results(np.arange(times.size).repeat(self._size), dense_at=times)
        return states.reshape(*times.shape, self._size).T

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(
            f"the dense output's {name} has no derivative", "Call it at times of your own, or use t"
        )


class _ConstantDenseOutput:
    """That of a problem without x, which is traced only if it is read at times that move."""

    def __init__(self, plain: Any, traced: Callable[[], _DenseOutput]) -> None:
        self._plain, self._traced = plain, traced

    def __call__(self, t: Any) -> Any:
        return self._traced()(t) if depends(t) else adopt(self._plain(real(t)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return adopt(getattr(self._plain, name))


@_integrator_rule(integrate.odeint, "func", "Dfun")
def _odeint(name: str, given: Arguments) -> Any:
    args, is_time_first = given.pop("args", ()), given.pop("tfirst", False)
    times, is_full = asarray(given.pop("t")), given.pop("full_output", False)

    def of_t_and_y(function: Any) -> Any:
        return _with_args(function, args) if is_time_first else lambda t, y: function(y, t, *args)

    if (jac := given.pop("Dfun", None)) is not None:
        given["jac"] = of_t_and_y(jac)
    function = of_t_and_y(given.pop("func"))
    given |= {"t_span": (times[0], real(times[-1])), "y0": call(np.atleast_1d, given["y0"])}
    recorded = _initial_value_problem(
        OdeintTrajectory, name, [function], given, {"has_times": True}, times
    )
    states, details = recorded.run.result
    traced = recorded.results(np.arange(times.size).repeat(states.shape[1])).reshape(states.shape)
    return (traced, adopt(copy.deepcopy(details))) if is_full else traced
