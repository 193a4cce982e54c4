"""Telling x from a function's other arguments."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.lifts import Lifted
from lifter_runtime.signatures import signature
from lifter_runtime.tracing.trace import Call

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def as_point(x: Any, name: str = "x") -> Array:
    """Any real array-like as contiguous float64, without a copy if it is that already."""
    values = np.asarray(x)
    if values.dtype.kind == "c":
        raise TypeError(f"{name} must be real; pass its real and imaginary parts as one array")
    return np.asarray(values, dtype=float, order="F" if values.flags.fnc else "C")


class Unknown:
    """Which parameter of a function holds x."""

    def __init__(self, function: Callable[..., Any], wrt: str | int | None) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {type(function).__name__}")
        self.function = function
        try:
            parameters = list(signature(function).parameters.values())
        except ValueError:  # a builtin that doesn't describe itself
            parameters = []
        names = [p.name for p in parameters if p.kind in _POSITIONAL]
        if wrt is None:
            wrt = _default(function, parameters)
        if isinstance(wrt, str):
            if wrt not in (p.name for p in parameters):
                known = ", ".join(p.name for p in parameters)
                raise ValueError(f"wrt={wrt!r} is not a parameter; the function has: {known}")
            self.position = names.index(wrt) if wrt in names else None
            self.name: str | None = wrt
        else:
            open_ended = not parameters or any(p.kind is p.VAR_POSITIONAL for p in parameters)
            if wrt < 0 or (wrt >= len(names) and not open_ended):
                raise ValueError(f"wrt={wrt}, but the function takes {len(names)} by position")
            self.position, self.name = wrt, names[wrt] if wrt < len(names) else None

    def with_others(self, args: Any, kwargs: Mapping[str, Any] | None) -> Call:
        """The call in which `args` and `kwargs` fill the other parameters."""
        args = args if isinstance(args, tuple) else (args,)
        by_position = self.position is not None and self.position <= len(args)
        place = self.position if by_position else self.name
        if place is None:
            raise TypeError(f"x is argument {self.position}, so args must fill those before it")
        return Call(self.function, args, kwargs or {}, place)

    def split(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Call, Array]:
        """The call and the x in a full set of the function's arguments."""
        place = self.position
        if place is not None and place < len(args):
            others = args[:place] + args[place + 1 :]
            return Call(self.function, others, kwargs, place), as_point(args[place])
        if self.name is None or self.name not in kwargs:
            raise TypeError(f"missing the argument {self.name or self.position!r}, which holds x")
        rest = {name: value for name, value in kwargs.items() if name != self.name}
        return Call(self.function, args, rest, self.name), as_point(kwargs[self.name])


def _default(function: Any, parameters: list[inspect.Parameter]) -> str | int:
    """The parameter that `lift` was told of, or else the first that is free."""
    names = [p.name for p in parameters]
    bound: set[str] = set()
    while isinstance(function := inspect.unwrap(function, stop=_is_lifted), partial):
        bound.update(function.keywords)
        function = function.func
    if isinstance(function, Lifted) and function.wrt in set(names) - bound:
        return function.wrt
    free = [p for p in parameters if p.name not in bound]
    if len(free) > 1 and free[0].name in ("self", "cls"):
        return free[1].name if free[1].kind is not free[1].VAR_POSITIONAL else 1
    return free[0].name if free and free[0].kind is free[0].KEYWORD_ONLY else 0


def _is_lifted(function: Any) -> bool:
    return isinstance(function, Lifted)
