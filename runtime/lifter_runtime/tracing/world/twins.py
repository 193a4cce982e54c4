"""Copies of classes, whose methods are copies too.

A *twin* is an ordinary class, so descriptors, `super`, `__setattr__`, `__copy__` and the rest work
as their authors wrote them. Its members are copied when first read, and its objects' attributes
when the object is first touched, so a trace pays only for what it uses.
"""

from abc import ABCMeta
from collections.abc import Callable
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType
from typing import Any

from lifter_runtime.tracing.values.dispatch import ATOMS

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
# A finaliser would free what the copy shares with its original, such as a handle to compiled code.
_LEFT_OUT = {"__dict__", "__weakref__", "_abc_impl", "__del__", "__init_subclass__"}
_LEFT_OUT |= {"__slotnames__"}
_LEFT_OUT |= {"__annotate__", "__annotate_func__", "__annotations_cache__", "__classdictcell__"}
_AS_THEY_ARE = {
    "__module__",
    "__doc__",
    "__annotations__",
    "__abstractmethods__",
    "__type_params__",
}
_HOLDERS = {property: ("fget",), classmethod: ("__func__",), staticmethod: ("__func__",)}
_NO_HOOK: Any = classmethod(lambda cls, **options: None)


def compiled_base(cls: type) -> type:
    """The nearest base that is not written in Python, which decides what an object can hold."""
    while cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE:
        if type(vars(cls).get("__new__")) is BuiltinFunctionType:
            break
        cls = cls.__base__ or object
    return cls


def has_methods(cls: type, is_followed: Callable[[Any], bool]) -> bool:
    """Whether a followed module wrote any method or property of the class."""
    members = (member for base in cls.__mro__ for member in vars(base).values())
    return any(
        type(function) is FunctionType and is_followed(function.__globals__.get("__name__"))
        for member in members
        for function in (member, *[getattr(member, n) for n in _HOLDERS.get(type(member), ())])
    )


def slots_of(cls: type) -> dict[str, Any]:
    """The descriptors of the slots that this very class declares."""
    members = vars(cls) if "__slots__" in vars(cls) else {}
    return {
        name: member
        for name, member in members.items()
        if type(member) is MemberDescriptorType and member.__objclass__ is cls
    }


class _Unread:
    """Stands for a member of a twin, and puts its copy in its place when it is first read."""

    __slots__ = ("copy", "name", "original", "owner")

    def __init__(self, original: Any, copy: Callable[[Any], Any]) -> None:
        self.original, self.copy = original, copy

    def __set_name__(self, owner: type, name: str) -> None:
        self.owner, self.name = owner, name

    def read(self) -> Any:
        member = self.copy(self.original)
        if vars(self.owner).get(self.name) is self:
            _replace(self.owner, self.name, member)
        return member

    # Code that searches a class's `__dict__` meets this object, and not the member.

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original if name.startswith("__") else self.read(), name)

    __class__: Any = property(lambda self: type(self.original))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        member = self.read()
        bind = getattr(type(member), "__get__", None)
        return member if bind is None else bind(member, instance, owner)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.read()(*args, **kwargs)  # Python calls a class's `__get__` without binding it


def _replace(cls: type, name: str, member: Any) -> None:
    """Set a member, unless the metaclass has a property of that name, which would get it."""
    held = (vars(meta).get(name) for meta in type(cls).__mro__[:-2])
    if not any(hasattr(type(each), "__set__") for each in held):
        type.__setattr__(cls, name, member)


class _UnreadProperty(_Unread):
    __slots__ = ()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None or hasattr(type(self.original), "__get__"):
            return super().__get__(instance, owner)
        # A descriptor that only sets leaves reading to the object's own attributes.
        return getattr(instance, "__dict__", {}).get(self.name, self.read())

    def __set__(self, instance: Any, value: Any) -> None:
        self.read().__set__(instance, value)

    def __delete__(self, instance: Any) -> None:
        self.read().__delete__(instance)


def make_twin(
    cls: type, meta: type, bases: tuple[type, ...], copy: Callable[[Any], Any], more: dict[str, Any]
) -> type:
    """A copy of a class on these bases, with `more` members. No hook of the class's runs."""
    own, slots = vars(cls), slots_of(cls)
    members = {
        name: member
        if type(member) in ATOMS or name in _AS_THEY_ARE
        else (_UnreadProperty if hasattr(type(member), "__set__") else _Unread)(member, copy)
        for name, member in own.items()
        if name not in _LEFT_OUT and name not in slots
    }
    if "__slots__" in own:
        members["__slots__"] = (*slots, *[n for n in ("__dict__", "__weakref__") if n in own])
    twin = quiet_subclass(meta, cls.__name__, bases, members | more)
    type.__setattr__(twin, "__qualname__", cls.__qualname__)
    return twin


def quiet_subclass(meta: Any, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> type:
    """A new class that no registry of subclasses hears of."""
    if (place := next((i for i, base in enumerate(bases) if _has_hook(base)), None)) is not None:
        # No earlier than it must be, as the first base decides the layout of the objects.
        # A twin's own bases have it already, when that twin is copied.
        bases = tuple(dict.fromkeys((*bases[:place], _silencer(bases[place]), *bases[place:])))
    return (ABCMeta if issubclass(meta, ABCMeta) else type).__new__(meta, name, bases, members)


@lru_cache(maxsize=256)
def _silencer(base: type) -> type:
    """A class to put before this base. It is shared, so that twins' layouts stay alike."""
    return type("Quiet", (), {"__slots__": (), "__init_subclass__": _NO_HOOK})


def _has_hook(cls: type) -> bool:
    hooks = (vars(base).get("__init_subclass__") for base in cls.__mro__[:-1])
    return next(filter(None, hooks), _NO_HOOK) is not _NO_HOOK


def read_members(twin: type) -> None:
    for member in list(vars(twin).values()):
        if isinstance(member, _Unread):
            member.read()


def make_shell(twin: type, fill: Callable[[Any], None]) -> type:
    """The class of a twin's objects until they are touched, when `fill` makes them the twin's."""

    def touching(action: Callable[..., Any]) -> Callable[..., Any]:
        def method(instance: Any, *args: Any) -> Any:
            fill(instance)
            return action(instance, *args)

        return method

    members = {f"__{f.__name__}__": touching(f) for f in (setattr, delattr)}
    members |= {"__getattribute__": touching(getattr)}
    facts = {name: vars(twin).get(name) for name in ("__module__", "__stands_for__")}
    return quiet_subclass(type(twin), twin.__name__, (twin,), members | facts | {"__slots__": ()})
