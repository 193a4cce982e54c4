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

from lifter_runtime.tracing.values.dispatch import StandIn, adopt, real
from lifter_runtime.tracing.world.foreign import ClassStandIn
from lifter_runtime.tracing.world.foreign_objects import OPERATORS, defines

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
        vars(self).update(__target__=module, __shadow__=shadow)

    def __depends__(self) -> bool:
        return False

    def __real__(self) -> Any:
        return self.__target__

    def __getattr__(self, name: str) -> Any:
        value = self.__shadow__.get(name)
        return adopt(getattr(self.__target__, name)) if value is MISSING else value

    def __setattr__(self, name: str, value: Any) -> None:
        self.__shadow__.values[name] = value


class UserClass(ClassStandIn):
    __shadow__: Shadow

    def __getattr__(cls, name: str) -> Any:
        member = class_member(cls.__stands_for__.__mro__, name)
        if member is MISSING:
            return adopt(getattr(cls.__stands_for__, name))
        return bind(member, None, cls.__stands_for__)

    def __setattr__(cls, name: str, value: Any) -> None:
        cls.__shadow__.values[name] = value


def class_member(classes: tuple[type, ...], name: str) -> Any:
    """What the first of these classes to define a name has under it."""
    for base in classes:
        stand_in = adopt(base) if base is not object else None
        if isinstance(stand_in, UserClass):
            member = stand_in.__shadow__.get(name)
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
            return instance.__shadow__.values.setdefault(name, adopt(member.func)(instance))
        if isinstance(member, partialmethod):
            member = partialmethod(
                adopt(member.func), *adopt(member.args), **adopt(member.keywords)
            )
        if type(member) is MemberDescriptorType:
            raise AttributeError(f"'{cls.__name__}' object has no attribute '{member.__name__}'")
    if isinstance(member, StandIn):
        if not defines(type(real(member)), "__get__"):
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

    __slots__ = ("__dict__", "__shadow__", "__target__", "__weakref__")
    __shadow__: Shadow
    __target__: Any

    def __depends__(self) -> bool:
        # Libraries are handed the stand-in itself, so nothing in it can be dropped.
        return False

    def __real__(self) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        cls = type(self.__target__)
        value = self.__shadow__.get(name) if not _is_property(cls, name) else MISSING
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
        cls = type(self.__target__)
        hook = class_member(cls.__mro__, "__setattr__")
        if type(hook) is FunctionType:
            hook(self, name, value)
        elif not _is_property(cls, name):
            self.__shadow__.values[name] = value
        elif isinstance(member := class_member(cls.__mro__, name), property) and member.fset:
            adopt(member.fset)(self, value)
        else:
            member.__set__(self, value)

    def __delattr__(self, name: str) -> None:
        getattr(self, name)
        del self.__shadow__.values[name]

    def __copy__(self) -> Any:
        cls = self.__target__.__class__
        twin = adopt(cls.__new__(cls))
        twin.__shadow__.values.update(self.__shadow__.read_all())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = self.__copy__()
        twin.__shadow__.values.update(copy.deepcopy(twin.__shadow__.values, memo))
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
                return member(self.__target__, *args, **kwargs)
            return bind(member, self, cls)(*args, **kwargs)

        return method

    members: dict[str, Any] = {name: forward(name) for name in OPERATORS if defines(cls, name)}
    members.setdefault("__hash__", lambda self: hash(self.__target__))
    for name in ("__dataclass_fields__", "__dataclass_params__", "__array_priority__"):
        if hasattr(cls, name):
            members[name] = getattr(cls, name)
    members["__class__"] = property(lambda self: adopt(cls))
    members["__dict__"] = property(lambda self: self.__shadow__.read_all())
    members["__real_type__"] = cls
    return type(cls.__name__, (UserObject,), members | {"__slots__": ()})


def user_object(target: Any, shadow: Shadow) -> UserObject:
    stand_in = object.__new__(_user_type(target.__class__))
    object.__setattr__(stand_in, "__target__", target)
    object.__setattr__(stand_in, "__shadow__", shadow)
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
        instance.__shadow__.values.update(kwargs)  # a subclass of SimpleNamespace
    return instance


class Super:
    """`super()` in a rebound method."""

    def __init__(self, cls: type, instance: Any) -> None:
        self._place = real(cls), instance

    def __getattribute__(self, name: str) -> Any:
        after, instance = object.__getattribute__(self, "_place")
        on_object = isinstance(instance, UserObject)
        cls = type(instance.__target__) if on_object else real(instance)
        member = class_member(cls.__mro__[cls.__mro__.index(after) + 1 :], name)
        if member is MISSING:
            raise AttributeError(f"'super' object has no attribute '{name}'")
        return bind(member, instance if on_object else None, cls)
