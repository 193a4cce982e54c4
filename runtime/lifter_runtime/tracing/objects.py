"""Stand-ins for the user's own objects, classes and modules.

Each reads through to the real one, keeps what is assigned to it, and runs rebound copies of its
methods. The membrane writes the assignments back when the trace ends.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache, partialmethod
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any, cast

from lifter_runtime.tracing.dispatch import StandIn, adopt, real
from lifter_runtime.tracing.foreign import ClassStandIn
from lifter_runtime.tracing.foreign_objects import OPERATORS, defines

MISSING: Any = object()


class Shadow:
    """A namespace as traced code sees it: adopted on first reading, and private until the end."""

    def __init__(self, source: Mapping[Any, Any], write: Callable[[Any, Any], None]) -> None:
        self.source, self.write = source, write
        self.values: dict[Any, Any] = {}
        self.as_read: dict[Any, Any] = {}

    def get(self, name: Any) -> Any:
        if name not in self.values and name not in self.as_read and name in self.source:
            self.as_read[name] = MISSING  # a function that mentions itself comes back here
            self.values[name] = self.as_read[name] = adopt(self.source[name])
        return self.values.get(name, MISSING)

    def read_all(self) -> dict[Any, Any]:
        for name in list(self.source):
            self.get(name)
        return self.values

    def write_back(self, restore: Callable[[Any], Any]) -> None:
        for name, value in self.values.items():
            if self.as_read.get(name, MISSING) is not value:
                self.write(name, restore(value))
        for name in self.as_read.keys() - self.values.keys():
            self.write(name, MISSING)


def attributes_of(target: Any) -> dict[str, Any]:
    """An object's own attributes, in slots too."""
    found = dict(getattr(target, "__dict__", ()))
    for base in type(target).__mro__[:-1]:
        if "__slots__" in vars(base):
            for name, member in vars(base).items():
                if type(member) is MemberDescriptorType:
                    with contextlib.suppress(AttributeError):
                        found[name] = member.__get__(target)
    return found


def set_attribute(target: Any, name: str, value: Any) -> None:
    """Store an attribute without the hooks, which ran when traced code assigned it."""
    base: Any = type if isinstance(target, type) else object
    if value is MISSING:
        base.__delattr__(target, name)
    elif base is object and type(getattr(type(target), name, None)) is not MemberDescriptorType:
        vars(target)[name] = value
    else:
        base.__setattr__(target, name, value)


class UserModule(StandIn):
    def __init__(self, module: Any, shadow: Shadow) -> None:
        vars(self).update(_module=module, _shadow=shadow)

    def _depends(self) -> bool:
        return False

    def _real(self) -> Any:
        return self._module

    def __getattr__(self, name: str) -> Any:
        value = self._shadow.get(name)
        return adopt(getattr(self._module, name)) if value is MISSING else value

    def __setattr__(self, name: str, value: Any) -> None:
        self._shadow.values[name] = value


class UserClass(ClassStandIn):
    _shadow: Shadow

    def __getattr__(cls, name: str) -> Any:
        member = class_member(cls._stands_for.__mro__, name)
        if member is MISSING:
            return adopt(getattr(cls._stands_for, name))
        return bind(member, None, cls._stands_for)

    def __setattr__(cls, name: str, value: Any) -> None:
        cls._shadow.values[name] = value


def class_member(classes: tuple[type, ...], name: str) -> Any:
    """What the first of these classes to define a name has under it."""
    for base in classes:
        stand_in = adopt(base) if base is not object else None
        if isinstance(stand_in, UserClass):
            member = stand_in._shadow.get(name)
        else:
            member = vars(base).get(name, MISSING)
        if member is not MISSING:
            return member
    return MISSING


def bind(member: Any, instance: UserObject | None, cls: type) -> Any:
    """The descriptor protocol, on rebound functions."""
    if isinstance(member, staticmethod):
        return adopt(member.__func__)
    if isinstance(member, classmethod):
        return MethodType(adopt(member.__func__), adopt(cls))
    if instance is not None:
        if isinstance(member, property):
            return adopt(member.fget)(instance)
        if isinstance(member, cached_property):
            name = str(member.attrname)
            return instance._shadow.values.setdefault(name, adopt(member.func)(instance))
        if isinstance(member, partialmethod):
            member = partialmethod(
                adopt(member.func), *adopt(member.args), **adopt(member.keywords)
            )
        if type(member) is MemberDescriptorType:
            raise AttributeError(f"'{cls.__name__}' object has no attribute '{member.__name__}'")
    if isinstance(member, StandIn):
        if not defines(type(member._real()), "__get__"):
            return member
        if isinstance(member, UserObject):
            return member.__get__(instance, adopt(cls))
        return (
            member if instance is None else MethodType(cast(Any, member), instance)
        )  # as `lru_cache` does
    getter = getattr(type(member), "__get__", None)
    return member if getter is None else getter(member, instance, cls)


class UserObject(StandIn):
    """Its own `__dict__` is the shadow's, so attributes that were read once cost nothing more."""

    __slots__ = ("__dict__", "__weakref__", "_shadow", "_target")
    _shadow: Shadow
    _target: Any

    def _depends(self) -> bool:
        # Libraries are handed the stand-in itself, so nothing in it can be dropped.
        return False

    def _real(self) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        cls = type(self._target)
        value = self._shadow.get(name) if not _is_property(cls, name) else MISSING
        if value is not MISSING:
            return value
        member = class_member(cls.__mro__, name)
        if member is not MISSING:
            return bind(member, self, cls)
        fallback = class_member(cls.__mro__, "__getattr__")
        if fallback is MISSING:
            raise AttributeError(f"'{cls.__name__}' object has no attribute '{name}'")
        return fallback(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        cls = type(self._target)
        hook = class_member(cls.__mro__, "__setattr__")
        if type(hook) is FunctionType:
            hook(self, name, value)
        elif not _is_property(cls, name):
            self._shadow.values[name] = value
        elif isinstance(member := class_member(cls.__mro__, name), property) and member.fset:
            adopt(member.fset)(self, value)
        else:
            member.__set__(self, value)

    def __delattr__(self, name: str) -> None:
        getattr(self, name)
        del self._shadow.values[name]

    def __copy__(self) -> Any:
        cls = self._target.__class__
        twin = adopt(cls.__new__(cls))
        twin._shadow.values.update(self._shadow.read_all())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = self.__copy__()
        twin._shadow.values.update(copy.deepcopy(twin._shadow.values, memo))
        return twin


def _is_property(cls: type, name: str) -> bool:
    member = getattr(cls, name, None)
    return hasattr(type(member), "__set__") and type(member) is not MemberDescriptorType


@lru_cache(maxsize=256)
def _user_type(cls: Any) -> type[UserObject]:
    """A stand-in type with just the operators that `cls` has, since Python asks which."""

    def forward(name: str) -> Any:
        def method(self: UserObject, *args: Any, **kwargs: Any) -> Any:
            member = class_member(cls.__mro__, name)
            if not isinstance(member, FunctionType) and hasattr(member, "__objclass__"):
                return member(self._target, *args, **kwargs)
            return bind(member, self, cls)(*args, **kwargs)

        return method

    members: dict[str, Any] = {name: forward(name) for name in OPERATORS if defines(cls, name)}
    members.setdefault("__hash__", lambda self: hash(self._target))
    for name in ("__dataclass_fields__", "__dataclass_params__", "__array_priority__"):
        if hasattr(cls, name):
            members[name] = getattr(cls, name)
    members["__class__"] = property(lambda self: adopt(cls))
    members["__dict__"] = property(lambda self: self._shadow.read_all())
    members["_real_type"] = cls
    return type(cls.__name__, (UserObject,), members | {"__slots__": ()})


def user_object(target: Any, shadow: Shadow) -> UserObject:
    stand_in = object.__new__(_user_type(target.__class__))
    object.__setattr__(stand_in, "_target", target)
    object.__setattr__(stand_in, "_shadow", shadow)
    vars(UserObject)["__dict__"].__set__(stand_in, shadow.values)
    return stand_in


def construct(cls: Any, *args: Any, **kwargs: Any) -> Any:
    """Make an object of a user's class, with a rebound `__init__`."""
    takes_arguments = isinstance(cls.__new__, FunctionType)
    instance = adopt(cls.__new__(cls, *args, **kwargs) if takes_arguments else cls.__new__(cls))
    initialise = class_member(cls.__mro__, "__init__")
    if isinstance(initialise, FunctionType):
        initialise(instance, *args, **kwargs)
    elif initialise is not object.__init__:
        instance._shadow.values.update(kwargs)  # a subclass of SimpleNamespace
    return instance


class Super:
    """`super()` in a rebound method."""

    def __init__(self, cls: type, instance: Any) -> None:
        self._place = real(cls), instance

    def __getattribute__(self, name: str) -> Any:
        after, instance = object.__getattribute__(self, "_place")
        on_object = isinstance(instance, UserObject)
        cls = type(instance._target) if on_object else real(instance)
        member = class_member(cls.__mro__[cls.__mro__.index(after) + 1 :], name)
        if member is MISSING:
            raise AttributeError(f"'super' object has no attribute '{name}'")
        return bind(member, instance if on_object else None, cls)
