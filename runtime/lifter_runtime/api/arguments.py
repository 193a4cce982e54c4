"""Telling x from a function's other arguments."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.lifts import Lifted, Wrt
from lifter_runtime.signatures import parameters_of
from lifter_runtime.tracing.nesting import Form, Nesting, NotNumbers, take_apart
from lifter_runtime.tracing.trace import Call

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_ONLY_REAL = "must be real; pass its real and imaginary parts as separate unknowns"


def as_point(x: Any, name: str = "x") -> Array:
    """Any real array-like as contiguous float64, without a copy if it is that already."""
    values = np.asarray(x)
    if values.dtype.kind == "c":
        raise TypeError(f"{name} {_ONLY_REAL}")
    return np.asarray(values, dtype=float, order="F" if values.flags.fnc else "C")


def as_vector(x: Any, form: Form, name: str = "x") -> Array:
    """A value of x, or its vector, as that vector."""
    if not isinstance(form, Nesting):
        return as_point(x, name).reshape(-1)
    is_flat = type(x) is np.ndarray and x.ndim == 1
    if (is_flat or (type(x) is list and all(map(np.isscalar, x)))) and len(x) == form.size:
        return as_point(x, name)
    return form.ravel(x, name)


class _Slot(NamedTuple):
    """One of a function's parameters."""

    position: int | None
    name: str | None

    def __str__(self) -> str:
        return self.name or f"args[{self.position}]"


class Unknown:
    """Which parameter of a function holds x. If `wrt` is a tuple, x is the tuple of those."""

    def __init__(self, function: Callable[..., Any], wrt: Wrt, option: str = "wrt") -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {type(function).__name__}")
        self.function, self._option = function, option
        try:
            self._parameters = parameters_of(function)
        except ValueError:  # a builtin that doesn't describe itself
            self._parameters = []
        if wrt is None:
            wrt = _default(function, self._parameters)
        self.is_several = isinstance(wrt, (tuple, list))
        chosen: Any = wrt if self.is_several else (wrt,)
        self.slots = tuple(map(self._slot, chosen))
        if not chosen or len(set(self.slots)) < len(chosen):
            raise ValueError(f"{option}={wrt!r} must name some parameters, each once")

    def of_copy(self, function: Callable[..., Any]) -> Unknown:
        """The same parameters of a copy of the function."""
        other = copy.copy(self)
        other.function = function
        return other

    def _slot(self, wrt: str | int) -> _Slot:
        parameters = self._parameters
        names = [p.name for p in parameters if p.kind in _POSITIONAL]
        if isinstance(wrt, str):
            if not any(p.name == wrt or p.kind is p.VAR_KEYWORD for p in parameters):
                known = ", ".join(p.name for p in parameters)
                raise ValueError(
                    f"{self._option}={wrt!r} is not a parameter; the function has: {known}"
                )
            return _Slot(names.index(wrt) if wrt in names else None, wrt)
        open_ended = not parameters or any(p.kind is p.VAR_POSITIONAL for p in parameters)
        if wrt < 0 or (wrt >= len(names) and not open_ended):
            raise ValueError(
                f"{self._option}={wrt}, but the function takes {len(names)} by position"
            )
        return _Slot(wrt, names[wrt] if wrt < len(names) else None)

    def with_others(self, args: Any, kwargs: Mapping[str, Any] | None) -> Call:
        """The call in which `args` and `kwargs` fill the other parameters."""
        args = args if isinstance(args, tuple) else (args,)
        count = len(args)
        for position in sorted(p for p, _ in self.slots if p is not None):
            count += position <= count
        places = [n if p is None or p >= count else p for p, n in self.slots]
        if None in places:
            unnamed = self.slots[places.index(None)].position
            raise TypeError(f"x is argument {unnamed}, so args must fill those before it")
        return self._call(args, kwargs or {}, places)

    def at(
        self,
        x: Any,
        args: Any,
        kwargs: Mapping[str, Any] | None,
        name: str = "x",
        allows_complex: bool = False,
    ) -> tuple[Call, Array]:
        """That call for an x like this one, and x as the real array that the call takes."""
        return self._posed(self.with_others(args, kwargs), x, name, allows_complex)

    def split(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Call, Array]:
        """The same from a full set of the function's arguments."""
        return self._posed(*self.taken_from(args, kwargs), "x", False)

    def taken_from(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Call, Any]:
        """The call without x, and x as it is among these arguments, or as its default."""
        places: list[Any] = []
        values, rest = [], dict(kwargs)
        for position, name in self.slots:
            if position is not None and position >= len(args):
                args += self._defaults_up_to(position, len(args))
            if position is not None and position < len(args):
                places.append(position)
                values.append(args[position])
            else:
                places.append(name)
                values.append(rest.pop(name) if name in rest else self._default_of(position, name))
        others = tuple([value for place, value in enumerate(args) if place not in places])
        return self._call(others, rest, places), tuple(values) if self.is_several else values[0]

    def _defaults_up_to(self, position: int, given: int) -> tuple[Any, ...]:
        """For a parameter that can't be passed by name."""
        skipped = self._parameters[given : position + 1]
        is_needed = all(p.kind is p.POSITIONAL_ONLY and p.default is not p.empty for p in skipped)
        return tuple(p.default for p in skipped) if is_needed else ()

    def _default_of(self, position: int | None, name: str | None) -> Any:
        for parameter in self._parameters:
            if parameter.name == name and parameter.default is not parameter.empty:
                return parameter.default
        role = "which holds x" if self._option == "wrt" else f"which {self._option} names"
        raise TypeError(f"missing the argument {name or position!r}, {role}")

    def _call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], places: list[Any]) -> Call:
        return Call(self.function, args, kwargs, tuple(places) if self.is_several else places[0])

    def _posed(self, call: Call, x: Any, name: str, allows_complex: bool) -> tuple[Call, Array]:
        if allows_complex:
            call.returned.allows_complex = True
        if type(x) is np.ndarray and x.dtype.kind == "f" and not self.is_several:
            return call, as_point(x)
        names = list(map(str, self.slots)) if self.is_several else None
        if names and not (isinstance(x, (tuple, list, np.ndarray)) and len(x) == len(names)):
            raise ValueError(f"{name} must be a tuple with a value for each of {', '.join(names)}")
        prefix = "" if names else name
        try:
            nesting, vector = take_apart(x, names)
        except NotNumbers as error:
            raise NotNumbers(prefix + error.path, error.held) from None
        if nesting is None:
            return call, as_point(vector)
        for leaf in nesting.leaves:
            if leaf.is_complex and not allows_complex:
                raise TypeError(f"{prefix}{leaf.path} {_ONLY_REAL}")
        return replace(call, nesting=nesting), vector


def _default(function: Any, parameters: list[inspect.Parameter]) -> Any:
    """The parameter that `lift` was told of, or else the first that is free."""
    names = [p.name for p in parameters]
    bound: set[str] = set()
    while isinstance(function := inspect.unwrap(function, stop=_is_lifted), partial):
        bound.update(function.keywords)
        function = function.func
    if isinstance(function, Lifted):
        chosen = function.wrt if isinstance(function.wrt, tuple) else (function.wrt,)
        if set(chosen) <= set(names) - bound:
            return function.wrt
    free = [p for p in parameters if p.name not in bound]
    if len(free) > 1 and free[0].name in ("self", "cls"):
        return free[1].name if free[1].kind is not free[1].VAR_POSITIONAL else 1
    return free[0].name if free and free[0].kind is free[0].KEYWORD_ONLY else 0


def _is_lifted(function: Any) -> bool:
    return isinstance(function, Lifted)
