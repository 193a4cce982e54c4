"""NumPy's functions on a sparse matrix. To NumPy it is one object, whose own methods it calls."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from lifter_runtime.tracing.values.dispatch import RULES, real, scope
from lifter_runtime.tracing.values.scalar import is_scalar
from lifter_runtime.tracing.world.foreign_objects import ForeignObject

_OPERATORS: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.dot: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
    np.square: lambda a: a * a,
}
# Their Python code looks for a method or an attribute of the same name, or for `dtype`.
_DELEGATING = (np.sum, np.mean, np.transpose, np.reshape, np.real, np.imag, np.shape, np.size)
_DELEGATING += (np.iscomplexobj, np.isrealobj)  # type: ignore[assignment]


def _is_sparse(value: Any) -> bool:
    return isinstance(value, ForeignObject) and issparse(real(value))


def _operate(function: Any, on_arrays: Any, /, *args: Any, **kwargs: Any) -> Any:
    if any(map(_is_sparse, args)) and all(_is_sparse(a) or is_scalar(a) for a in args):
        return _OPERATORS[function](*args, **kwargs)
    return on_arrays(*args, **kwargs)


def _delegate(function: Any, on_arrays: Any, /, *args: Any, **kwargs: Any) -> Any:
    running: Any = scope.get()
    return (running.enter(function) if args and _is_sparse(args[0]) else on_arrays)(*args, **kwargs)


for _functions, _traced in ((_OPERATORS, _operate), (_DELEGATING, _delegate)):
    RULES.update({f: partial(_traced, f, RULES[f]) for f in _functions})
