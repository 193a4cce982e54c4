"""Stand-ins for the modules, functions, classes and objects of numerical libraries."""

import copy
import operator
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np
from scipy.sparse import issparse

from lifter_runtime.tracing.array import ComplexScalar, TracedArray
from lifter_runtime.tracing.dispatch import (
    ATOMS,
    NUMBERS,
    StandIn,
    adopt,
    any_depends,
    call,
    depends,
    describe,
    find_method_rule,
    real,
    refuse,
    scope,
    store,
)
from lifter_runtime.tracing.rules.python import REPLACEMENTS, SCALAR_FORMS
from lifter_runtime.tracing.scalar import Scalar

_ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
]
_CHANGING = ("__setitem__", "setdiag", *[f"__i{name}__" for name in _ARITHMETIC])
OPERATORS = (
    *[f"__{prefix}{name}__" for name in _ARITHMETIC for prefix in ("", "r", "i")],
    *[
        f"__{name}__"
        for name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "call"]
    ],
    *[
        f"__{name}__"
        for name in ["getitem", "setitem", "delitem", "iter", "next", "reversed", "contains"]
    ],
    *[
        f"__{name}__"
        for name in [
            "len",
            "bool",
            "float",
            "int",
            "index",
            "hash",
            "enter",
            "exit",
            "repr",
            "str",
            "format",
        ]
    ],
)


class ForeignModule(StandIn):
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def _depends(self) -> bool:
        return False

    def _real(self) -> Any:
        return self._module

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._module, name)
        adopted = adopt(value)
        is_fixed = type(value) in ATOMS or callable(value) or isinstance(value, ModuleType)
        if is_fixed and scope.get() is not None:
            setattr(self, name, adopted)
        return adopted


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
    stand_in._stands_for = function
    if isinstance(function, np.ufunc):
        stand_in.nin, stand_in.nout = function.nin, function.nout
        for name in ("reduce", "accumulate", "reduceat", "outer", "at"):
            setattr(stand_in, name, partial(call, getattr(np.ufunc, name), function))
    return stand_in


class ClassStandIn(type):
    """The type of a class's stand-in. To NumPy and to `isinstance` it passes for that class."""

    _stands_for: type
    _construct: Callable[..., Any]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls._construct(*args, **kwargs)

    def __getattr__(cls, name: str) -> Any:
        return adopt(getattr(cls._stands_for, name))

    def __instancecheck__(cls, instance: Any) -> bool:
        return issubclass(real_type(instance), cls._stands_for)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(real(subclass), cls._stands_for)

    def __eq__(cls, other: object) -> bool:
        return cls._stands_for == real(other)

    def __hash__(cls) -> int:
        return hash(cls._stands_for)


def class_stand_in(cls: type, construct: Callable[..., Any], kind: type = ClassStandIn) -> Any:
    members = {"_stands_for": cls, "_construct": staticmethod(construct)}
    return kind(cls.__name__, (), members | {"__module__": cls.__module__})


@cache
def foreign_class(cls: type) -> Any:
    if issubclass(cls, (np.dtype, np.ndarray, np.integer, np.bool_)):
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
    if issubclass(kind, (StandIn, ClassStandIn)):
        return getattr(kind, "_real_type", None) or type(real(value))
    return kind


class ForeignObject(StandIn):
    """A library's object, such as a sparse matrix or a spline."""

    __slots__ = ("_arrays", "_cached", "_target")
    __array_ufunc__ = None

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "_target", target)
        # Arrays that it handed out. The user may store x in them, and so in the object.
        object.__setattr__(self, "_arrays", {})
        object.__setattr__(self, "_cached", [])

    def _depends(self) -> bool:
        return any_depends(self._arrays.values())

    def _real(self) -> Any:
        return self._target

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        if getattr(value, "__self__", None) is self._target and callable(value):
            return partial(self._call_method, name)
        is_numbers = type(value) is np.ndarray and value.dtype != object
        if (
            type(value) not in ATOMS
            and type(value) is not tuple
            and not is_numbers
            and self._depends()
        ):
            return self._call_rule(name)
        return self._keep(name, adopt(value))

    def __setattr__(self, name: str, value: Any) -> None:
        if depends(value):
            held: Any = getattr(self, name, None)
            if not isinstance(held, TracedArray) or held.shape != value.shape:
                self._refuse(f"setting .{name}")
            if held.storage is not value.storage:
                setattr(self._target, name, np.zeros_like(value.values))
                getattr(self, name)[...] = value
        else:
            setattr(self._target, name, real(value))

    def __copy__(self, *ignored: Any) -> Any:
        return self._call_rule("copy") if self._depends() else adopt(copy.deepcopy(self._target))

    __deepcopy__ = __copy__

    def _keep(self, key: Any, value: Any) -> Any:
        if isinstance(value, TracedArray):
            self._arrays[key] = value
        return value

    def _call_method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        kind = type(self._target)  # these call the user's function, which may read x by itself
        calls_back = name == "__call__" and (kind is np.vectorize or hasattr(kind, "calls_back"))
        if calls_back or self._depends() or any_depends(args) or any_depends(kwargs.values()):
            return self._call_rule(name, *args, **kwargs)
        result = getattr(self._target, name)(*real(args), **real(kwargs))
        if result is self._target or result is NotImplemented:
            return self if result is self._target else result
        if name == "__call__" and hasattr(self._target, "cache_info"):
            # A cache hands out the same array again, so what was stored in it must be remembered.
            self._cached.append(adopt(result))
            return self._cached[-1]
        return adopt(result)

    def _call_rule(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        target = self._target
        if self._depends() and not issparse(target):
            self._refuse(f"{name}, as it shares memory with an array that x was stored in")
        traced = find_method_rule(target, name)
        if traced is not None:
            out = kwargs.pop("out", None)
            owner = self if self._depends() or name in _CHANGING else target
            return store(out, traced(owner, *args, **kwargs))
        if name == "__call__":
            # A cache or a compiler round a Python function: trace that function.
            inner = getattr(target, "py_func", None) or getattr(target, "__wrapped__", None)
            if inner is not None:
                return adopt(inner)(*args, **kwargs)
        bare = name.strip("_")
        if hasattr(target, "__array__") and bare.removeprefix("r") in _ARITHMETIC:
            operands = adopt(np.asarray(target)), args[0]
            compute = getattr(operator, f"__{bare.removeprefix('r')}__")
            return compute(*(operands[::-1] if bare.startswith("r") else operands))
        self._refuse("calling it" if name == "__call__" else name)

    def _refuse(self, action: str) -> Any:
        target = self._target
        what = describe(target if hasattr(target, "__name__") else type(target))
        refuse(f"{what} has no derivative rule for {action}")


@cache
def _foreign_type(cls: type) -> type[ForeignObject]:
    """A stand-in type with just the operators that `cls` has, since Python asks which."""

    def forward(name: str) -> Any:
        return lambda self, *args, **kwargs: self._call_method(name, *args, **kwargs)

    def to_array(self: ForeignObject, *args: Any, **kwargs: Any) -> Any:
        return self._refuse("np.asarray") if self._depends() else np.asarray(self._target)

    members = {name: forward(name) for name in OPERATORS if defines(cls, name)}
    members["__hash__"] = lambda self: hash(self._target)
    if hasattr(cls, "__array__"):
        members["__array__"] = to_array
    return type(cls.__name__, (ForeignObject,), members | {"__slots__": ()})


def defines(cls: type, name: str) -> bool:
    return any(vars(base).get(name) is not None for base in cls.__mro__[:-1])


def foreign_object(target: Any) -> ForeignObject:
    stand_in = _foreign_type(target.__class__)(target)
    # The user may store x in these by another name.
    for array in arrays_in(target):
        stand_in._keep(id(array), adopt(array))
    return stand_in


def arrays_in(target: Any, depth: int = 2) -> list[Any]:
    """The arrays of floats in an object's attributes, and in theirs."""
    if type(target) is np.ndarray:
        return [target] if target.dtype.kind in "fc" else []
    if type(target) is np.flatiter:
        return arrays_in(target.base)
    if type(target) is np.nditer:
        return [array for operand in target.operands for array in arrays_in(operand)]
    if not depth or type(target) in ATOMS or isinstance(target, (type, ModuleType)):
        return []
    held = target if type(target) is tuple else getattr(target, "__dict__", {}).values()
    return [array for item in held for array in arrays_in(item, depth - 1)]
