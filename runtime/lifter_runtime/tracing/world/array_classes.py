"""Further members for the twins of classes that take part in NumPy's protocols."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lifter_runtime.tracing.values.dispatch import adopt, copied

Method = Callable[..., Any]

_PROTOCOLS = ("__array_function__", "__array_ufunc__")


def protocol_members(cls: type, copy: Callable[[Any], Any]) -> dict[str, Any]:
    """The members that this class needs in a trace. `copy` makes the traced form of a method."""
    own = vars(cls)
    forms = {name: _take_over for name in _PROTOCOLS if callable(own.get(name))}
    members: dict[str, Any] = {"__has_protocols__": True} if forms else {}
    if cls.__name__ == "MaskedArray" and cls is np.ma.MaskedArray:
        forms |= _WITHOUT_LONE_NUMBERS
    return members | {name: _member(form, partial(copy, own[name])) for name, form in forms.items()}


def _member(form: Method, traced: Callable[[], Method]) -> Method:
    return lambda own, /, *args, **kwargs: form(traced(), own, *args, **kwargs)


def _take_over(method: Method, own: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy's own code may be the caller, with its real function and arrays."""
    operands = [adopt(each) if type(each) is np.ndarray else each for each in args]
    return method(own, copied(function), *operands, **kwargs)


def _reduce(method: Method, own: Any, /, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    is_whole = axis is None or own.ndim <= np.size(axis)
    if not is_whole or kwargs.get("keepdims") is True or kwargs.get("out") is not None:
        return method(own, axis, *args, **kwargs)
    return method(own.reshape(-1), None, *args, **kwargs | {"keepdims": True})[0]


def _take(method: Method, own: Any, /, indices: Any, axis: Any = None, **kwargs: Any) -> Any:
    if np.ndim(indices) or (axis is not None and own.ndim > 1):
        return method(own, indices, axis, **kwargs)
    return method(own, [indices], axis, **kwargs)[0]


# These methods of `MaskedArray` view their result as that class. A constant number is a real NumPy
# scalar, whose `view` can't make a twin, so they are asked for an array of one element.
_WITHOUT_LONE_NUMBERS: dict[str, Any] = dict.fromkeys(("all", "any", "max", "min", "var"), _reduce)
_WITHOUT_LONE_NUMBERS["take"] = _take
