"""The builtins that traced code sees, where Python's own would notice the copies and stand-ins."""

import builtins
import sys
from typing import Any

from lifter_runtime.tracing.values.array import Wrapping
from lifter_runtime.tracing.values.dispatch import StandIn, adopt, real, scope
from lifter_runtime.tracing.values.scalar import Scalar
from lifter_runtime.tracing.world.by_name import BY_NAME
from lifter_runtime.tracing.world.foreign import class_stand_in, is_subclass, real_type
from lifter_runtime.tracing.world.namespaces import Namespace
from lifter_runtime.tracing.world.silence import SILENCED


def _isinstance(value: Any, classes: Any) -> bool:
    kind, classes = real_type(value), _real_classes(classes)
    if kind is type(value):
        if isinstance(real(value) if isinstance(value, type) else value, classes):
            return True
        return isinstance(value, Wrapping) and is_subclass(kind, classes)
    try:
        return issubclass(kind, classes)
    except TypeError:  # a protocol, which asks the object for its attributes
        return isinstance(real(value) if isinstance(value, StandIn) else value, classes)


def _real_classes(classes: Any) -> Any:
    parts: Any = classes if isinstance(classes, tuple) else getattr(classes, "__args__", None)
    is_several = isinstance(parts, tuple) and not isinstance(classes, type)
    return tuple(map(_real_classes, parts)) if is_several else real(classes)


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1:
        return adopt(real_type(*args))
    name, bases, members = args
    return _own(type(name, _as_bases(bases), members, **kwargs))


def _super(*args: Any) -> Any:
    if not args:
        frame = sys._getframe(2)  # past the stand-in's `__call__`
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    cls, instance = args
    # `cls` may be a stand-in for a library's class, of which the instance has a twin.
    lines = (instance.__mro__ if isinstance(instance, type) else ()), instance.__class__.__mro__
    found = (base for line in lines for base in line if real(base) is real(cls))
    return super(next(found, cls), instance)


def _as_bases(bases: Any) -> tuple[Any, ...]:
    running: Any = scope.get()
    return tuple(running.base(real(b)) if isinstance(b, type) and running else b for b in bases)


def _build_class(body: Any, name: str, *bases: Any, **kwargs: Any) -> Any:
    return _own(builtins.__build_class__(body, name, *_as_bases(bases), **kwargs))


def _own(cls: Any) -> Any:
    running: Any = scope.get()
    if running is not None and isinstance(cls, type):
        running.made(cls)
    return cls


def _globals() -> dict[str, Any]:
    frame = sys._getframe(1)
    names = frame.f_builtins
    return names.read_all() if isinstance(names, Namespace) else frame.f_globals


def _hasattr(value: Any, name: str) -> bool:
    """One class stands in for Python's numbers and NumPy's, which libraries tell apart this way."""
    return not _lacks(value, name) and hasattr(value, name)


def _getattr(value: Any, name: str, *default: Any) -> Any:
    is_of_type = _lacks(value, name) or (name == "__array_priority__" and isinstance(value, Scalar))
    return getattr(real(value) if is_of_type else value, name, *default)


def _lacks(value: Any, name: str) -> bool:
    return isinstance(value, Scalar) and not hasattr(value.__value__, name)


BUILTINS: dict[Any, Any] = {
    isinstance: _isinstance,
    issubclass: lambda cls, classes: is_subclass(cls, _real_classes(classes)),
    type: class_stand_in(type, _type),
    super: class_stand_in(super, _super),
    hasattr: _hasattr,
    getattr: _getattr,
    **BY_NAME,
    globals: _globals,
    builtins.__build_class__: _build_class,
    **SILENCED,
}
