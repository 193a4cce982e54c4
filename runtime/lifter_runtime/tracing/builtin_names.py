"""The builtins that traced code sees, where Python's own would notice the stand-ins."""

import builtins
import sys
from typing import Any

from lifter_runtime.tracing.dispatch import StandIn, adopt, real
from lifter_runtime.tracing.foreign import class_stand_in, foreign_class, real_type
from lifter_runtime.tracing.objects import Super, UserClass, UserObject
from lifter_runtime.tracing.rules.python import REPLACEMENTS


def _isinstance(value: Any, classes: Any) -> bool:
    if isinstance(value, StandIn):
        return issubclass(real_type(value), real(classes))
    return isinstance(real(value) if isinstance(value, type) else value, real(classes))


def _type(*args: Any, **kwargs: Any) -> Any:
    return adopt(real_type(*args)) if len(args) == 1 else type(*real(args), **kwargs)


def _super(*args: Any) -> Any:
    if not args:
        frame = sys._getframe(1)
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    cls, instance = args
    if isinstance(instance, (UserObject, UserClass)):
        return Super(cls, instance)
    return super(real(cls), instance)


def _import(*args: Any, **kwargs: Any) -> Any:
    return adopt(builtins.__import__(*args, **kwargs))


def _build_class(body: Any, name: str, *bases: Any, **kwargs: Any) -> Any:
    return builtins.__build_class__(body, name, *real(bases), **real(kwargs))


BUILTINS: dict[str, Any] = {
    **vars(builtins),
    **{name: REPLACEMENTS[getattr(builtins, name)] for name in ("sum", "min", "max", "any", "all")},
    "float": foreign_class(float),
    "complex": foreign_class(complex),
    "isinstance": _isinstance,
    "issubclass": lambda cls, classes: issubclass(real(cls), real(classes)),
    "type": class_stand_in(type, _type),
    "super": _super,
    "__import__": _import,
    "__build_class__": _build_class,
}
