"""Stand-ins for the modules, functions and classes of numerical libraries."""

import contextlib
import inspect
import operator
import sys
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from lifter_runtime.tracing.values.array import ComplexScalar, TracedArray
from lifter_runtime.tracing.values.dispatch import (
    ATOMS,
    NUMBERS,
    REPLACEMENTS,
    SCALAR_FORMS,
    StandIn,
    any_depends,
    call,
    copied,
    depends,
    find_object_rules,
    load_rules,
    real,
    scope,
)
from lifter_runtime.tracing.values.scalar import Scalar
from lifter_runtime.tracing.values.subclass import ArraySubclass
from lifter_runtime.tracing.world.by_name import Modules
from lifter_runtime.tracing.world.namespaces import Namespace
from lifter_runtime.tracing.world.origins import ITERATIVE, is_standard
from lifter_runtime.tracing.world.silence import is_output

_INHERITED = (
    *("__new__", "__init__", "__call__", "__getattribute__", "__setattr__", "__repr__", "__str__"),
    *("__format__", "__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__", "__hash__"),
)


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
            return Modules() if name == "modules" else value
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
    find_object_rules(function)  # whose module may replace it
    module = str(getattr(function, "__module__", None))
    if is_standard(module) or module.startswith((*ITERATIVE, "lifter_runtime")):
        load_rules(module)  # likewise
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
    stand_in.__module__ = getattr(function, "__module__", None) or __name__
    stand_in.__stands_for__ = stand_in.__wrapped__ = function  # `inspect` finds its signature
    if type(function) is FunctionType:  # `getfullargspec` doesn't follow `__wrapped__`
        with contextlib.suppress(ValueError, NameError):
            stand_in.__signature__ = inspect.signature(function)
    if isinstance(function, np.ufunc):
        for name in ("nin", "nout", "nargs", "identity", "signature", "types", "ntypes"):
            setattr(stand_in, name, getattr(function, name))
        for name in ("reduce", "accumulate", "reduceat", "outer"):
            setattr(stand_in, name, partial(call, getattr(np.ufunc, name), function))
        stand_in.at = partial(_at, function)
    return stand_in


def _at(ufunc: np.ufunc, array: Any, *args: Any) -> None:
    if not getattr(getattr(array, "flags", None), "writeable", True):
        raise ValueError("assignment destination is read-only")  # NumPy 2.5 would write anyway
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


class _Forwarded(NamedTuple):
    """A method that every class has, so that `float.__new__` would never reach `__getattr__`."""

    cls: type
    name: str

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        method = getattr(self.cls, self.name)
        return method if self.name == "__new__" else copied(method)


def float_method(method: Any) -> Callable[..., Any]:
    """The stand-in for an unbound method such as `float.__mul__`, which takes only real floats."""
    name = method.__name__

    def stand_in(first: Any, *args: Any) -> Any:
        if not any_depends((first, *args)):
            return method(first, *args)
        first = first if depends(first) else float.__float__(first)
        if hasattr(operator, name):
            return getattr(operator, name)(first, *args)
        if hasattr(operator, mirrored := name.replace("__r", "__")):
            return getattr(operator, mirrored)(*args, first)
        return getattr(first, name)(*args)

    stand_in.__name__ = name
    return stand_in


def class_stand_in(cls: type, construct: Callable[..., Any], kind: type = ClassStandIn) -> Any:
    members = {"__stands_for__": cls, "_construct": staticmethod(construct)}
    members |= {name: _Forwarded(cls, name) for name in _INHERITED}
    return kind(cls.__name__, (), members | {"__module__": cls.__module__})


# It has the members that a subclass inherits, for calls such as `np.ndarray.__new__(cls, shape)`.
_NDARRAY = ClassStandIn(
    "ndarray",
    (),
    {name: member for name, member in vars(ArraySubclass).items() if name != "__doc__"}
    | {"__module__": "numpy", "_construct": partial(ArraySubclass.__new__, ArraySubclass)},
)
TracedArray.__shown_as__ = _NDARRAY


@cache
def foreign_class(cls: type) -> Any:
    if cls is np.ndarray:
        return _NDARRAY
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
