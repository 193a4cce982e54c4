"""Sorting out the arguments of a call to one of SciPy's iterative solvers."""

import inspect
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.solves.callbacks import ReadsX, on_constants, solver_rule
from lifter_runtime.rules.solves.iteration import Callback, Shape
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import adopt, depends, real
from lifter_runtime.tracing.values.primitives import move
from lifter_runtime.tracing.values.wording import describe

Arguments = dict[str, Any]
_signature, _name_of = cache(inspect.signature), cache(describe)
_ONLY_SHOWN = ("callback", "verbose")


def iteration_rule(*solvers: Any, functions: tuple[str, ...]) -> Callable[[Any], Any]:
    """Register `traced(name, solver, arguments)`, for the calls that involve x.

    `functions` names the parameters that may hold the user's functions.
    """

    def register(traced: Any) -> Any:
        @solver_rule(*solvers)
        def rule(solver: Any, *args: Any, **kwargs: Any) -> Any:
            bound = _signature(solver).bind(*args, **kwargs)
            given = {name: bound.arguments[name] for name in bound.arguments if name != "kw"}
            given |= bound.arguments.get("kw", {})
            if not depends(given):
                own = [name for name in functions if callable(given.get(name))]
                bound.arguments |= {name: on_constants(given[name]) for name in own}
                try:
                    with warnings.catch_warnings(action="ignore"):  # the plain call gives them
                        return adopt(solver(*real(bound.args), **real(bound.kwargs)))
                except ReadsX:
                    pass
            given = {name: value for name, value in given.items() if name not in _ONLY_SHOWN}
            return traced(_name_of(solver), solver, given)

        return traced

    return register


def callbacks(given: Arguments, *names: str) -> tuple[list[Callable[[Any], Any]], Arguments]:
    """The user's functions, of y alone, and the arguments with markers in their places."""
    arguments = dict(given)
    args, kwargs = arguments.pop("args", ()), arguments.pop("kwargs", None) or {}
    args = args if isinstance(args, tuple) else (args,)
    present = [name for name in names if callable(given.get(name))]
    arguments |= {name: Callback(number) for number, name in enumerate(present)}
    return [partial(_with_others, given[name], args, kwargs) for name in present], arguments


def _with_others(function: Any, args: Any, kwargs: Any, y: Any) -> Any:
    return function(y, *args, **kwargs)


def on_elements(solver: Any, given: Arguments) -> tuple[Any, Any, Arguments, Shape]:
    """For `optimize.elementwise`: the function, how to run it, its arguments, and y's shape.

    Those solvers drop each element when it converges, but a trace has them all.
    """
    arguments = dict(given)
    function, others = arguments.pop("f"), arguments.pop("args", ())
    others = tuple(others) if np.iterable(real(others)) else (others,)
    named = arguments.pop("kwargs", None) or {}
    parts = (*arguments["init"], *others, *named.values())
    shape = np.broadcast_shapes(*[np.shape(real(part)) for part in parts])

    def spread(part: Any) -> Any:
        return move(lambda a: np.broadcast_to(a, shape), part)

    def whole(y: Any) -> Any:
        options = {name: spread(value) for name, value in named.items()}
        return asarray(function(asarray(y), *map(spread, others), **options))

    arguments |= {"f": Callback(0), "init": tuple(arguments["init"])}
    return whole, partial(_by_position, solver, shape), arguments, shape


def _by_position(solver: Any, shape: Shape, f: Any, init: Any, **options: Any) -> Any:
    latest = np.array(np.broadcast_to(init[0], shape), dtype=float)

    def some(y: Array, places: Array) -> Array:
        places = places.astype(np.intp)
        latest.flat[places] = y
        return np.ravel(f(latest))[places]

    return solver(some, init, args=(np.arange(latest.size).reshape(shape),), **options)
