"""Python's ways to reach a module or a class by its name, which would lead out of the copy."""

import importlib
import io
import operator
import pickle
import sys
from collections import UserDict
from collections.abc import Callable
from typing import Any

from lifter_runtime.tracing.values.dispatch import StandIn, copied, depends, real, refuse, scope
from lifter_runtime.tracing.world.origins import is_traced


class Modules(UserDict[str, Any]):
    """`sys.modules`, in which traced code finds its own copy of a module that is traced."""

    def __init__(self) -> None:
        self.data = sys.modules

    def __getitem__(self, name: str) -> Any:
        return copied(self.data[name]) if is_traced(name) else self.data[name]

    def copy(self) -> Any:
        return dict(self.data)


class _Pickler(pickle.Pickler):
    """Writes what a plain call would. Classes and functions go by name, so as their originals."""

    def reducer_override(self, value: Any) -> Any:
        original = real(value) if isinstance(value, StandIn) else value
        if isinstance(value, StandIn) and depends(value):
            refuse("a value that depends on x was pickled", "Copy it with copy.deepcopy")
        if hasattr(value, "__qualname__") and (running := scope.get()) is not None:
            original = real(running.original(value))
        return NotImplemented if original is value else (operator.getitem, ((original,), 0))


def _dumps(obj: Any, *args: Any, **kwargs: Any) -> bytes:
    _Pickler(file := io.BytesIO(), *args, **kwargs).dump(obj)
    return file.getvalue()


def _copying(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: copied(function(*args, **kwargs))


BY_NAME: dict[Any, Any] = {
    pickle.dumps: _dumps,
    **{f: _copying(f) for f in (importlib.import_module, pickle.load, pickle.loads)},
}
