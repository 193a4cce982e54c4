"""NumPy's protocols, by which a class has its say in a call that gets one of its objects.

`__array_ufunc__` and `__array_function__` take the call over. Otherwise it runs on bare arrays, and
`__array_wrap__` or `__array_finalize__` gives the result its class. Which of NumPy's functions keep
a subclass, or call its methods, is found by trying them on a *probe*: a subclass that keeps a log.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from lifter_runtime.errors import TraceError
from lifter_runtime.tracing.values.array import (
    TracedArray,
    Wrapping,
    asarray,
    decided,
    is_traced_mask,
)
from lifter_runtime.tracing.values.dispatch import (
    ATOMS,
    Dispatching,
    StandIn,
    any_depends,
    call,
    copied,
    current_tape,
    find_rule,
    real,
    scope,
)
from lifter_runtime.tracing.values.subclass import (
    ArraySubclass,
    Records,
    bare,
    is_array_class,
    overrides,
    viewed,
)
from lifter_runtime.tracing.values.wording import describe

_ARRAY_FUNCTION = type(np.sum)
_UFUNC_OPTIONS = {
    np.ufunc.reduce: (1, ("axis", "dtype", "out", "keepdims", "initial", "where")),
    np.ufunc.accumulate: (1, ("axis", "dtype", "out")),
    np.ufunc.reduceat: (2, ("axis", "dtype", "out")),
    np.ufunc.outer: (2, ()),
    np.ufunc.at: (3, ()),
}
_CONVERSIONS = (np.array, np.asarray, np.asanyarray)
_LAYOUT = {"shape", "ndim", "size", "dtype", "flags", "strides", "itemsize", "log", "parent"}


class Protocols:
    """`dispatch` asks this first, once a trace has met a class that has a say."""

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of a library call, or `NotImplemented` if no argument's class has a say."""
        if function is np.ndarray.view and any(map(is_array_class, (*args, *kwargs.values()))):
            return ArraySubclass.view(*args, **kwargs)
        found = list(_special((*args, *kwargs.values())))
        if not found:
            return NotImplemented
        if isinstance(function, np.ufunc):
            return _ufunc(function, "__call__", args, kwargs)
        if type(function) is type(np.ufunc.at) and function in _UFUNC_OPTIONS:
            return _ufunc(args[0], function.__name__, args[1:], kwargs)
        if type(function) is _ARRAY_FUNCTION:
            claimants = _in_turn(found, "__array_function__")
            types = tuple({copied(real(type(value))): None for value in found})
            for claimant in claimants:
                result = claimant.__array_function__(copied(function), types, args, kwargs)
                if result is not NotImplemented:
                    return result
            if claimants:
                raise TypeError(f"no implementation found for {describe(function)!r} on {types}")
        return self.inherited(function, args, kwargs)

    def inherited(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call as NumPy makes it when no class takes it over."""
        name = "__complex__" if function is complex else "__float__"
        of_numbers = function in (float, complex) or getattr(function, "__module__", "") == "math"
        if of_numbers and all(hasattr(type(a), name) or type(a) in ATOMS for a in args):
            return call(function, *[_as_number(a, name) if _is_special(a) else a for a in args])
        given = (*args, *kwargs.values())
        if type(function) is _ARRAY_FUNCTION and inspect.isfunction(inspect.unwrap(function)):
            args, kwargs = _without_defaults(function, args, kwargs)
        running: Any = scope.get()
        if any(type(a) is FunctionType and real(a) is a for a in given):
            return NotImplemented  # a rehearsal would call the user's function
        is_numpys = type(function) is _ARRAY_FUNCTION or inspect.ismethoddescriptor(function)
        if not is_numpys and find_rule(function) is None:
            return NotImplemented
        found = list(_special(given))
        has_arrays = all(isinstance(v, Wrapping) or overrides(v, "__array__") for v in found)
        if function in (np.isscalar, np.iterable) or not has_arrays:
            return NotImplemented
        rehearsal = _Rehearsal(function, args, kwargs)
        if rehearsal.log and (entered := running.enter(function)) is not None:
            try:
                return entered(*args, **kwargs)
            except TraceError:  # it reached compiled code, which sees only the bare arrays
                current_tape().failure = None
        if not inspect.ismethoddescriptor(function) and (rehearsal.log or not is_numpys):
            _guard_masks(found if function not in _CONVERSIONS else ())
        return rehearsal.like_result(call(function, *rehearsal.bare_args, **rehearsal.bare_kwargs))

    def operate(self, ufunc: np.ufunc, a: Any, b: Any) -> Any:
        """An operator of which one operand is no plain array or number."""
        if isinstance(a, ArraySubclass):  # its own operator has declined
            return NotImplemented
        # Python asks a subclass of the left operand's class first, and a float knows no arrays.
        if isinstance(a, TracedArray):
            is_claimed = overrides(b, "__array_ufunc__") and not isinstance(b, Wrapping)
        else:
            is_claimed = isinstance(real(a), np.generic) and _is_special(b)
        is_claimed &= getattr(type(b), "__array_ufunc__", None) is not None
        return call(ufunc, a, b) if is_claimed else NotImplemented


def _without_defaults(function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """A class may pass on NumPy's marker for an omitted argument, which the rules don't know."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    for name, value in list(bound.arguments.items()):
        if (
            not isinstance(value, Dispatching | Wrapping)
            and real(value) is bound.signature.parameters[name].default
        ):
            del bound.arguments[name]
    return bound.args, bound.kwargs


def _guard_masks(arrays: Iterable[Any]) -> None:
    """A rule ignores masks, and the check has shown that to be right only for the present ones."""
    for array in arrays:
        for held in getattr(array, "__dict__", {}).values():
            if is_traced_mask(held):
                decided(held)


def _as_number(value: Any, method: str) -> Any:
    return value.__complex__() if method == "__complex__" else value.__float__()


def _is_special(value: Any) -> bool:
    if isinstance(value, StandIn):
        return isinstance(value, Wrapping)
    return any(overrides(value, p) for p in ("__array_ufunc__", "__array_function__"))


def _special(values: Iterable[Any]) -> Iterator[Any]:
    """The objects, in nested sequences, whose classes may have a say."""
    for value in values:
        if type(value) is list or type(value) is tuple:
            yield from _special(value)
        elif type(value) not in ATOMS and _is_special(value):
            yield value


def _replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    if type(value) is list or type(value) is tuple:
        return type(value)([_replaced(item, replace) for item in value])
    if type(value) is dict:
        return {name: _replaced(item, replace) for name, item in value.items()}
    return value if type(value) in ATOMS else replace(value)


def _as_plain(value: Any) -> Any:
    if isinstance(value, Wrapping) or not _is_special(value):
        return bare(value)
    if not overrides(value, "__array__"):
        raise TypeError(f"a {type(value).__name__} can't become an array")
    return asarray(value.__array__())


def _in_turn(values: Iterable[Any], protocol: str) -> list[Any]:
    """One object of each class that overrides a protocol: subclasses first, then left to right."""
    claimants: list[Any] = []
    for value in values:
        if overrides(value, protocol) and type(value) not in map(type, claimants):
            later = (i for i, other in enumerate(claimants) if isinstance(value, type(other)))
            claimants.insert(next(later, len(claimants)), value)
    return claimants


def _ufunc(ufunc: np.ufunc, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_call = method == "__call__"
    count, names = (ufunc.nin, ()) if is_call else _UFUNC_OPTIONS[getattr(np.ufunc, method)]
    inputs, options = args[:count], dict(zip(names, args[count:], strict=False)) | kwargs
    out = options.pop("out", args[count:] if is_call else None)
    outs = out if type(out) is tuple else (out,)
    if any(each is not None for each in outs):
        options["out"] = outs
    claimants = _in_turn((*inputs, *outs, options.get("where")), "__array_ufunc__")
    for claimant in claimants:
        if claimant.__array_ufunc__ is not None:
            result = claimant.__array_ufunc__(copied(ufunc), method, *inputs, **options)
            if result is not NotImplemented:
                return result
    if claimants:
        kinds = ", ".join(type(claimant).__name__ for claimant in claimants)
        raise TypeError(f"{kinds} returned NotImplemented for the ufunc {ufunc.__name__!r}")
    head = (ufunc,) if is_call else (getattr(np.ufunc, method), ufunc)
    results = call(*head, *_replaced(inputs, _as_plain), **_replaced(options, _as_plain))
    if method == "at":
        return results
    wrappers = [i for i in inputs if _is_special(i) and hasattr(i, "__array_wrap__")]
    wrapper = max(wrappers, key=lambda i: getattr(i, "__array_priority__", 0.0), default=None)
    finished, operands = [], (*inputs, *options.get("out", ()))
    for place, result in enumerate(results if type(results) is tuple else (results,)):
        context = (copied(ufunc), operands, place) if method in ("__call__", "outer") else None
        if place < len(outs) and (given := outs[place]) is not None:
            result = _wrap(given, given, context) if isinstance(given, Wrapping) else given
        elif wrapper is not None and options.get("subok", True):
            result = _wrap(wrapper, viewed(result, TracedArray, None), context)
        finished.append(result)
    return tuple(finished) if type(results) is tuple else finished[0]


def _wrap(wrapper: Any, array: Any, context: Any) -> Any:
    """Call `__array_wrap__` with as many arguments as it takes, as NumPy does."""
    method, args = wrapper.__array_wrap__, (array, context, wrapper is not array and not array.ndim)
    if type(wrapper) is Records:
        return array if array.ndim else array[()]
    code = inspect.unwrap(method).__code__
    return method(*args if code.co_flags & inspect.CO_VARARGS else args[: code.co_argcount - 1])


class _Probe(np.ndarray):
    """Logs the arrays that are made from it, and the methods that are asked of it."""

    place: int  # among the call's special arguments
    log: list[str] | None

    def __array_finalize__(self, parent: Any) -> None:
        self.log, self.parent = getattr(parent, "log", None), parent
        if self.log is not None:
            self.log.append("__array_finalize__")

    def __getattribute__(self, name: str) -> Any:
        if name not in _LAYOUT and not name.startswith("_") and self.log is not None:
            self.log.append(name)
        return super().__getattribute__(name)


@cache
def _probe_class(place: int, priority: float) -> type:
    return type("Probe", (_Probe,), {"place": place, "__array_priority__": priority})


class _Rehearsal:
    """A call made on probes, and on copies of the other arrays, in case it writes to them."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.log: list[str] = []
        self._sources: list[tuple[Any, Any, Any]] = []  # each argument, its bare array, its probe
        self.bare_args, self.bare_kwargs = _replaced((args, kwargs), self._stripped)
        probes = {id(array): probe for _, array, probe in self._sources}

        def tried(value: Any) -> Any:
            if id(value) in probes:
                return probes[id(value)]
            value = real(value)
            return value.copy("K") if isinstance(value, np.ndarray) else value

        args, kwargs = _replaced((self.bare_args, self.bare_kwargs), tried)
        try:
            with np.errstate(all="ignore"):
                self._result = function(*args, **kwargs)
        except Exception:  # the traced call raises it again
            self._result = None

    def _stripped(self, value: Any) -> Any:
        if not _is_special(value):
            return value
        array = _as_plain(value)
        priority = float(getattr(value, "__array_priority__", 0.0))
        probe: Any = np.array(real(array)).view(_probe_class(len(self._sources), priority))
        probe.log = self.log
        self._sources.append((value, array, probe))
        return array

    def like_result(self, result: Any) -> Any:
        """A result from the bare arrays, with the classes that the rehearsal's result has."""
        return self._like(result, self._result)

    def _like(self, result: Any, tried: Any) -> Any:
        if isinstance(tried, list | tuple) and isinstance(result, list | tuple):
            items = list(map(self._like, result, tried, strict=False))
            return getattr(type(result), "_make", type(result))(items)
        if not isinstance(tried, _Probe):
            return result
        source, array, probe = self._sources[type(tried).place]
        if not isinstance(source, Wrapping):
            return result
        if tried is probe and (result is array or not any_depends((array,))):
            return source
        return viewed(result, type(source), None if tried.parent is None else source)
