"""The twins of classes that take part in NumPy's protocols."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lifter_runtime.tracing.values.dispatch import adopt, copied

PROTOCOLS = ("__array_function__", "__array_ufunc__")
_MASKED_ARRAY = {(module, "MaskedArray") for module in ("numpy.ma", "numpy.ma.core")}


def protocol_members(cls: type, copy: Callable[[Any], Any]) -> dict[str, Any]:
    """The class's own protocols, in a form that NumPy can call too, with its real values."""
    own = {name: vars(cls)[name] for name in PROTOCOLS if callable(vars(cls).get(name))}
    members: dict[str, Any] = {
        name: _for_numpy(partial(copy, method)) for name, method in own.items()
    }
    if own:
        members["__has_protocols__"] = True
    if (cls.__module__, cls.__name__) in _MASKED_ARRAY:
        members["take"] = _taking_arrays(partial(copy, vars(cls)["take"]))
    return members


def _taking_arrays(take: Callable[[], Any]) -> Callable[..., Any]:
    """`MaskedArray.take` turns a lone number into a real array, which no twin can be a view of."""

    def method(own: Any, indices: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
        if np.ndim(indices) or (axis is not None and own.ndim > 1):
            return take()(own, indices, axis, *args, **kwargs)
        return take()(own, [indices], axis, *args, **kwargs)[0]

    return method


def _for_numpy(method: Callable[[], Any]) -> Callable[..., Any]:
    def take_over(own: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        operands = [adopt(each) if type(each) is np.ndarray else each for each in args]
        return method()(own, copied(function), *operands, **kwargs)

    return take_over
