"""The builtins that traced code sees, where Python's own would notice the stand-ins."""

import builtins
import sys
from functools import cache
from typing import Any

from lifter_runtime.tracing.values.dispatch import REPLACEMENTS, StandIn, adopt, real
from lifter_runtime.tracing.world.foreign import class_stand_in, foreign_class, real_type
from lifter_runtime.tracing.world.objects import Super, UserClass, UserObject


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


@cache
def traced_builtins() -> dict[str, Any]:
    """The `__builtins__` of traced code. It is made on first use, once the rules are registered."""
    return {
        **vars(builtins),
        **{
            f.__name__: traced for f, traced in REPLACEMENTS.items() if f in vars(builtins).values()
        },
        "float": foreign_class(float),
        "complex": foreign_class(complex),
        "isinstance": _isinstance,
        "issubclass": lambda cls, classes: issubclass(real(cls), real(classes)),
        "type": class_stand_in(type, _type),
        "super": _super,
        "__import__": _import,
        "__build_class__": _build_class,
    }
