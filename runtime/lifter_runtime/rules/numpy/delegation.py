"""The compiled helpers by which NumPy's Python functions pass a call on to a method."""

from typing import Any

from numpy._core import fromnumeric

from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import rule


@rule(vars(fromnumeric)["_wrapit"])
def _method_of_array(value: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(asarray(value), name)(*args, **kwargs)


@rule(vars(fromnumeric)["_wrapfunc"])
def _own_method(value: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(value if hasattr(value, name) else asarray(value), name)(*args, **kwargs)
