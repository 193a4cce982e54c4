"""The stand-in for a numerical library's object, such as a sparse matrix or a spline."""

import copy
import operator
from collections.abc import Hashable
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np
from scipy.sparse import issparse

from lifter_runtime.tracing.values.array import TracedArray
from lifter_runtime.tracing.values.dispatch import (
    ATOMS,
    METHOD_RULES,
    StandIn,
    adopt,
    any_depends,
    call,
    copied,
    depends,
    find_method_rule,
    find_object_rules,
    find_rule,
    is_twins,
    real,
    refuse,
    refuse_without_rule,
    scope,
    store,
)
from lifter_runtime.tracing.values.wording import describe
from lifter_runtime.tracing.world.origins import may_enter

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor".split()  # noqa: SIM905
_OTHER_OPERATORS = """
lt le gt ge eq ne neg pos abs invert call getitem setitem delitem iter next reversed contains len
bool float int index hash enter exit repr str format
"""
_CHANGING = ("__setitem__", "setdiag", *[f"__i{name}__" for name in _ARITHMETIC])
STORAGE_IS_READ = "__storage_is_read__"  # the rule that runs before one of these attributes is read
_SPARSE_STORAGE = {"data", "indices", "indptr", "row", "col", "coords", "nnz", "size"}
_OPERATORS = (
    *[f"__{prefix}{name}__" for name in _ARITHMETIC for prefix in ("", "r", "i")],
    *[f"__{name}__" for name in _OTHER_OPERATORS.split()],
)


class ForeignObject(StandIn):
    __slots__ = ("__held__", "__target__", "__twin__")
    __array_ufunc__ = None

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "__target__", target)
        # Arrays that it handed out. The user may store x in them, and so in the object.
        object.__setattr__(self, "__held__", {})
        # Its traced copy, from the first use that depends on x and has no rule.
        object.__setattr__(self, "__twin__", None)

    def __depends__(self) -> bool:
        return any_depends(self.__held__.values())

    def __real__(self) -> Any:
        return self.__target__ if self.__twin__ is None or self._has_rules else self.__twin__

    @property
    def _has_rules(self) -> bool:
        owners = (owner for rules in METHOD_RULES.values() for owner, _ in rules)
        return any(isinstance(self.__target__, owner) for owner in owners)

    def _entered(self) -> Any:
        running = scope.get()
        if self.__twin__ is None and running is not None and not issparse(self.__target__):
            object.__setattr__(self, "__twin__", running.entered(self.__target__))
        return self.__twin__

    def __getattr__(self, name: str) -> Any:
        if name in _SPARSE_STORAGE and issparse(self.__target__) and self.__depends__():
            self._call_rule(STORAGE_IS_READ)
        return self.__attribute__(name)

    def __attribute__(self, name: str) -> Any:
        if self.__twin__ is not None and not find_method_rule(self.__target__, name):
            return getattr(self.__twin__, name)
        value = getattr(self.__target__, name)
        if getattr(value, "__self__", None) is self.__target__ and callable(value):
            return partial(self._call_method, name)
        is_numbers = type(value) is np.ndarray and value.dtype != object
        if (
            type(value) not in ATOMS
            and type(value) is not tuple
            and not is_numbers
            and self.__depends__()
        ):
            return self._call_rule(name)
        return self._keep(name, adopt(value))

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__twin__ is not None or (
            depends(value) and not self._has_rules and self._entered() is not None
        ):
            setattr(self.__twin__, name, value)
        elif depends(value):
            held: Any = getattr(self, name, None)
            if not isinstance(held, TracedArray) or held.shape != value.shape:
                self._refuse(f"setting .{name}")
            if held.__storage__ is not value.__storage__:
                setattr(self.__target__, name, np.zeros_like(value.__values__))
                getattr(self, name)[...] = value
        else:
            setattr(self.__target__, name, real(value))

    def __copy__(self, *ignored: Any) -> Any:
        return (
            self._call_rule("copy") if self.__depends__() else adopt(copy.deepcopy(self.__target__))
        )

    __deepcopy__ = __copy__

    def _keep(self, key: Any, value: Any) -> Any:
        if isinstance(value, TracedArray):
            self.__held__[key] = value
        return value

    def _call_method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        kind = type(self.__target__)  # these call the user's function, which may read x by itself
        calls_back = name == "__call__" and (kind is np.vectorize or hasattr(kind, "calls_back"))
        if calls_back or self.__depends__() or any_depends(args) or any_depends(kwargs.values()):
            return self._call_rule(name, *args, **kwargs)
        if self.__twin__ is not None and not find_method_rule(self.__target__, name):
            return getattr(self.__twin__, name)(*args, **kwargs)
        is_cache = name == "__call__" and hasattr(self.__target__, "cache_info")
        if is_cache and any(map(is_twins, (*args, *kwargs.values()))):
            return self._call_rule(name, *args, **kwargs)  # the user's cache must not keep those
        has_twin = any(map(_is_entered, (*args, *kwargs.values())))
        if has_twin and not self._has_rules and self._entered() is not None:
            return getattr(self.__twin__, name)(*args, **kwargs)
        result = getattr(self.__target__, name)(*real(args), **real(kwargs))
        if result is self.__target__ or result is NotImplemented:
            return self if result is self.__target__ else result
        return copied(result) if is_cache else adopt(result)

    def _call_rule(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        target = self.__target__
        traced = find_method_rule(target, name)
        if self.__depends__() and not (issparse(target) or hasattr(traced, "reads_stand_in")):
            self._refuse(f"{name}, as it shares memory with an array that x was stored in")
        if traced is not None:
            out = kwargs.pop("out", None)
            owner = self if self.__depends__() or name in _CHANGING else target
            return store(out, traced(owner, *args, **kwargs))
        if name == "__call__":
            if isinstance(target, Hashable) and find_rule(target):  # made by Cython or f2py
                return call(target, *args, **kwargs)
            # A cache or a compiler round a Python function: trace that function.
            inner = getattr(target, "py_func", None) or getattr(target, "__wrapped__", None)
            if inner is not None:
                return adopt(inner)(*args, **kwargs)
        if (twin := self._entered()) is not None:
            return getattr(twin, name)(*args, **kwargs)
        bare = name.strip("_")
        if hasattr(target, "__array__") and bare.removeprefix("r") in _ARITHMETIC:
            operands = adopt(np.asarray(target)), args[0]
            compute = getattr(operator, f"__{bare.removeprefix('r')}__")
            return compute(*(operands[::-1] if bare.startswith("r") else operands))
        what = self._name.removesuffix(".__init__")
        refuse_without_rule(what if name == "__call__" else f"{what}.{name}")

    @property
    def _name(self) -> str:
        target = self.__target__
        name = describe(target if hasattr(target, "__name__") else type(target))
        return name.removeprefix("function ")  # as f2py calls a routine

    def _refuse(self, action: str) -> Any:
        refuse(f"{self._name} has no derivative rule for {action}")


def _is_entered(value: Any) -> bool:
    """Whether it is the traced copy of a library's object, and so may hold x."""
    return is_twins(value) and may_enter(type(value).__module__)


@cache
def _foreign_type(cls: type) -> type[ForeignObject]:
    """A stand-in type with just the operators that `cls` has, since Python asks which."""

    def forward(name: str) -> Any:
        return lambda self, *args, **kwargs: self._call_method(name, *args, **kwargs)

    def to_array(self: ForeignObject, *args: Any, **kwargs: Any) -> Any:
        return self._refuse("np.asarray") if self.__depends__() else np.asarray(self.__target__)

    members = {name: forward(name) for name in _OPERATORS if _defines(cls, name)}
    members["__hash__"] = lambda self: hash(self.__target__)
    if hasattr(cls, "__array__"):
        members["__array__"] = to_array
    return type(cls.__name__, (ForeignObject,), members | {"__slots__": ()})


def _defines(cls: type, name: str) -> bool:
    return any(vars(base).get(name) is not None for base in cls.__mro__[:-1])


def foreign_object(target: Any) -> Any:
    if (rules := find_object_rules(*type(target).__mro__)) and (
        own := rules.stand_in(target)
    ) is not None:
        return own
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
