"""Stand-ins for the modules, functions and classes of numerical libraries."""

import sys
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from lifter_runtime.tracing.values.array import ComplexScalar, TracedArray
from lifter_runtime.tracing.values.dispatch import (
    ATOMS,
    NUMBERS,
    REPLACEMENTS,
    SCALAR_FORMS,
    StandIn,
    call,
    copied,
    real,
    scope,
)
from lifter_runtime.tracing.values.scalar import Scalar
from lifter_runtime.tracing.values.subclass import ArraySubclass
from lifter_runtime.tracing.world.namespaces import Namespace
from lifter_runtime.tracing.world.silence import is_output


class ForeignModule(StandIn):
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __depends__(self) -> bool:
        return False

    def __real__(self) -> Any:
        return self._module

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._module, name)
        if self._module is sys and not is_output(value):
            return value
        own = copied(value)
        # What holds no state serves every trace.
        is_stateless = type(own) in (FunctionType, ClassStandIn, ForeignModule)
        if scope.get() and (type(own) in ATOMS or (is_stateless and _is_shared(own))):
            setattr(self, name, own)
        return own


def _is_shared(stand_in: Any) -> bool:
    return not isinstance(getattr(stand_in, "__builtins__", None), Namespace)


foreign_module = cache(ForeignModule)


def foreign_function(function: Any) -> Callable[..., Any]:
    """The stand-in for a library function: a real function, as those are the quickest to call."""
    if function in REPLACEMENTS:
        return REPLACEMENTS[function]
    on_scalar = SCALAR_FORMS.get(function)

    def general(*args: Any, **kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    def of_one(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs:
            (a,) = args
            if type(a) is Scalar:
                return on_scalar(a)  # type: ignore[misc]
            if type(a) in NUMBERS:
                return function(a)
        return call(function, *args, **kwargs)

    stand_in: Any = general if on_scalar is None else of_one
    stand_in.__name__ = getattr(function, "__name__", "function")
    stand_in.__stands_for__ = function
    if isinstance(function, np.ufunc):
        for name in ("nin", "nout", "nargs", "identity", "signature", "types", "ntypes"):
            setattr(stand_in, name, getattr(function, name))
        for name in ("reduce", "accumulate", "reduceat", "outer"):
            setattr(stand_in, name, partial(call, getattr(np.ufunc, name), function))
        stand_in.at = partial(_at, function)
    return stand_in


def _at(ufunc: np.ufunc, array: Any, *args: Any) -> None:
    if not getattr(getattr(array, "flags", None), "writeable", True):
        raise ValueError("assignment destination is read-only")  # NumPy 2.0 would write anyway
    call(np.ufunc.at, ufunc, array, *args)


class ClassStandIn(type):
    """The type of a class's stand-in. To NumPy and to `isinstance` it passes for that class."""

    __stands_for__: type
    _construct: Callable[..., Any]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls._construct(*args, **kwargs)

    def __getattr__(cls, name: str) -> Any:
        return copied(getattr(cls.__stands_for__, name))

    def __instancecheck__(cls, instance: Any) -> bool:
        return is_subclass(real_type(instance), cls.__stands_for__)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return is_subclass(subclass, cls.__stands_for__)

    def __eq__(cls, other: object) -> bool:
        return cls.__stands_for__ == real(other)

    def __hash__(cls) -> int:
        return hash(cls.__stands_for__)


def class_stand_in(cls: type, construct: Callable[..., Any], kind: type = ClassStandIn) -> Any:
    members = {"__stands_for__": cls, "_construct": staticmethod(construct)}
    return kind(cls.__name__, (), members | {"__module__": cls.__module__})


@cache
def foreign_class(cls: type) -> Any:
    if cls is np.ndarray:
        members = {"__stands_for__": cls, "__module__": "numpy", "__slots__": ()}
        members["_construct"] = staticmethod(partial(ArraySubclass.__new__, ArraySubclass))
        return ClassStandIn("ndarray", (ArraySubclass,), members)
    if issubclass(cls, (np.dtype, np.ndarray, np.void, np.integer, np.bool_)):
        return cls
    stand_in = class_stand_in(cls, foreign_function(cls))
    if cls in (float, complex, *np.sctypeDict.values()):
        stand_in.dtype = np.dtype(cls)
    return stand_in


def real_type(value: Any) -> type:
    """The type that the value would have in a plain call."""
    kind = type(value)
    if issubclass(kind, TracedArray) and kind is not ComplexScalar:
        return np.ndarray
    if issubclass(kind, (StandIn, ClassStandIn, FunctionType)) and not issubclass(
        kind, ArraySubclass
    ):
        kind = type(real(value))
    return real(kind)


def is_subclass(cls: Any, classes: Any) -> bool:
    """`issubclass` among the originals. A class made in the trace has none, but its bases do."""
    if issubclass(real(cls), classes):
        return True
    return real(cls) is cls and any(issubclass(real(base), classes) for base in cls.__mro__)
