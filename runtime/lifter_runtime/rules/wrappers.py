"""What `elementwise` and `opaque` share: a function that runs outside the trace."""

import sys
from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from lifter_runtime.tracing.values.dispatch import (
    any_depends,
    method_rule,
    real,
    refuse,
    scope,
)

Function = Callable[..., Any]


class Wrapper:
    """Calls the function as it is, except on values that depend on x."""

    maker: str  # the public function that makes this class
    calls_back = True  # its rule must see every call, as the function might read x on its own

    def __init__(self, function: Function, *derivatives: Any) -> None:
        self.function, self.derivatives = (
            self._lasting(function),
            [*map(self._lasting, derivatives)],
        )
        update_wrapper(self, self.function, updated=())

    def traced(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if scope.get() is not None and any_depends((args, kwargs)):
            return self.traced(*args, **kwargs)
        return self.function(*args, **kwargs)

    def _lasting(self, function: Any) -> Any:
        """The real function for one that a running trace handed us, since we call it later."""
        lasting = outside_trace(function)
        is_local = getattr(lasting, "__closure__", None) and "<locals>" in lasting.__qualname__
        if is_local and lasting is function and scope.get() is not None:
            refuse(
                f"{self.maker} was given {name_of(function)}, which reads local variables of a "
                "function",
                "Wrap it once, outside the function, and pass those values as further arguments",
            )
        return lasting

    def __deepcopy__(self, memo: Any) -> Wrapper:
        return self

    def __reduce__(self) -> Any:
        # After `f = elementwise(f, df)`, the name no longer leads to the function itself.
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return type(self), (self.function, *self.derivatives)

    def __repr__(self) -> str:
        return f"{self.maker}({name_of(self.function)})"


method_rule(Wrapper, "__call__")(lambda wrapper, /, *args, **kw: wrapper.traced(*args, **kw))


def name_of(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def outside_trace(value: Any) -> Any:
    """The user's own object, for the running trace's copy of it."""
    running = scope.get()
    return value if running is None else running.original(real(value))


class Identity:
    """Compares a function or an object by identity, as it may not be hashable, and keeps it alive.

    Two wrappers are the same if they were made from the same things.
    """

    def __init__(self, function: Any) -> None:
        self.function = function

    @property
    def _key(self) -> tuple[int, ...]:
        held = self.function
        parts = (held.function, *held.derivatives) if isinstance(held, Wrapper) else (held,)
        return tuple(map(id, parts))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self._key == other._key
