"""Look through the decorators below `@lift`, and rebuild them around another function."""

import copy
import functools
import linecache
from collections.abc import Callable, Collection, Iterator
from types import CellType, FunctionType
from typing import Any

from lifter_runtime.lifts import Lifted

Function = Callable[..., Any]


def closure_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def captured(function: FunctionType) -> dict[str, Any]:
    """The closure's variables, without those that have no value yet."""
    cells = closure_of(function).items()
    return {name: cell.cell_contents for name, cell in cells if _is_full(cell)}


def _is_full(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def find_definition(outer: Function, names: Collection[str]) -> FunctionType | None:
    """The function that the author wrote: the innermost one that has all the names."""
    chain = [outer]
    while not isinstance(chain[-1], Lifted) and hasattr(chain[-1], "__wrapped__"):
        chain.append(chain[-1].__wrapped__)
    links = [link for link in reversed(chain) if isinstance(link, FunctionType)]
    # A decorator that doesn't use `functools.wraps` still holds the function that it wraps.
    held = [f for f in _reachable(chain[-1], set()) if _is_decorated(f)]

    def fitness(function: FunctionType) -> tuple[bool, bool]:
        code = function.__code__
        has_named_parameters = code.co_argcount + code.co_kwonlyargcount > 0
        return has_named_parameters, set(names) <= {*code.co_varnames, *code.co_cellvars}

    return max([*links[:1], *held, *links[1:]], key=fitness, default=None)


def _is_decorated(function: Any) -> bool:
    """Tells a wrapped function from a helper that a closure merely calls."""
    if not isinstance(function, FunctionType) or hasattr(function, "__wrapped__"):
        return False
    code = function.__code__
    line = linecache.getline(code.co_filename, code.co_firstlineno, function.__globals__)
    return line.lstrip().startswith("@")


def _held(wrapper: Any) -> dict[str, Any]:
    if isinstance(wrapper, FunctionType):
        return captured(wrapper)
    return {} if isinstance(wrapper, type | Lifted) else getattr(wrapper, "__dict__", {})


def _reachable(wrapper: Any, seen: set[int]) -> Iterator[Any]:
    for value in _held(wrapper).values():
        if callable(value) and id(value) not in seen:
            seen.add(id(value))
            yield value
            yield from _reachable(value, seen)


def rewrap(wrapper: Any, old: Function, new: Function, seen: frozenset[int] = frozenset()) -> Any:
    """A copy of `wrapper` that calls `new` where it called `old`; itself if it doesn't hold `old`.

    The decorators are not run again, so whatever they registered or counted is left alone.
    """
    if wrapper is old:
        return new
    if not callable(wrapper) or id(wrapper) in seen:
        return wrapper
    seen |= {id(wrapper)}
    if hasattr(wrapper, "cache_info") or hasattr(wrapper, "py_func"):
        # A cache or a Numba dispatcher changes no value, and would get in the way of unknowns.
        return rewrap(getattr(wrapper, "__wrapped__", wrapper), old, new, seen)
    held = _held(wrapper)
    rewrapped = {name: rewrap(value, old, new, seen) for name, value in held.items()}
    changed = {name: value for name, value in rewrapped.items() if value is not held[name]}
    if not changed:
        return wrapper
    if not isinstance(wrapper, FunctionType):
        duplicate = copy.copy(wrapper)
        vars(duplicate).update(changed)
        return duplicate
    cells = closure_of(wrapper) | {name: CellType(value) for name, value in changed.items()}
    duplicate = FunctionType(wrapper.__code__, wrapper.__globals__, closure=tuple(cells.values()))
    duplicate.__defaults__, duplicate.__kwdefaults__ = wrapper.__defaults__, wrapper.__kwdefaults__
    functools.update_wrapper(duplicate, wrapper)
    duplicate.__wrapped__ = new  # type: ignore[attr-defined]
    return duplicate
