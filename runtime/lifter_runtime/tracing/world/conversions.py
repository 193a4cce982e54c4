"""The user's objects that pass for numbers or arrays, by `__float__`, `__array__` and the like.

Python and NumPy insist that those methods return real values, but in a trace they return stand-ins.
So a twin gets `__numbers__`, which lets the rules convert its objects themselves, and the methods
give compiled code only what it accepts.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from lifter_runtime.tracing.values.array import as_objects, asarray, decided
from lifter_runtime.tracing.values.dispatch import depends, is_called_by_name, real
from lifter_runtime.tracing.values.scalar import refuse_escape
from lifter_runtime.tracing.world.namespaces import Namespace


def conversions(cls: type, copy: Callable[[Any], Any]) -> dict[str, Any]:
    """The members that a twin of this class needs. `copy` makes the traced form of a method."""
    members = {
        name: _for_compiled_code(name, vars(cls)[name], copy)
        for name in _AS_REAL
        if callable(vars(cls).get(name))
    }
    return members | {"__numbers__": _converter(cls)}


def _converter(cls: type) -> Callable[[Any], Any] | None:
    def has(name: str) -> bool:
        return any(vars(base).get(name) is not None for base in cls.__mro__)

    if issubclass(cls, (type, list, tuple)) or has("__array_ufunc__") or has("__array_function__"):
        return None  # NumPy hands its calls to such an object
    if has("__array__"):
        return lambda value: value.__array__()
    if issubclass(cls, Sequence):
        return list
    return (lambda value: value.__float__()) if has("__float__") else None


def _for_compiled_code(name: str, method: Any, copy: Callable[[Any], Any]) -> Any:
    def convert(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = copy(method).__get__(self, type(self))(*args, **kwargs)
        caller = sys._getframe(1)
        if is_called_by_name(name, caller):
            return result
        if name == "__array__" and depends(result) and isinstance(caller.f_builtins, Namespace):
            return as_objects(asarray(result))  # for an operator of one of NumPy's own scalars
        return _AS_REAL[name](result)

    return convert


def _constant(value: Any) -> Any:
    return refuse_escape("a plain number or array") if depends(value) else real(value)


_AS_REAL: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("__array__", "__float__", "__complex__"), _constant),
    **dict.fromkeys(("__bool__", "__int__", "__index__"), decided),
}
