"""The globals of copied functions. Each is copied when it is first read."""

import builtins
import sys
from collections.abc import Callable, Set
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

from lifter_runtime.newer import LazyImportType

_MODULE_FACTS = ("__name__", "__package__", "__spec__", "__file__")
# `vars` of a module, without copying the names that a copied one has yet to read.
names_so_far = vars(ModuleType)["__dict__"].__get__


class Namespace(dict[str, Any]):
    """Copies a module's globals into those of `module`.

    It serves as their `__builtins__`, which Python asks for any name that the globals lack. So a
    name costs nothing until it is read, and no more than usual from then on.
    """

    def __init__(self, source: dict[str, Any], copy: Callable[[Any], Any]) -> None:
        self.source, self.copy_of = source, copy
        outer = source.get("__builtins__")  # which is a namespace too, in a copy of a copy
        self._outer = outer if isinstance(outer, Namespace) else vars(builtins)
        self.module = CopiedModule(source.get("__name__") or "")
        self.names = names_so_far(self.module)
        self.names.update({name: source.get(name) for name in _MODULE_FACTS}, __builtins__=self)
        # Python looks these up without `__missing__`.
        self.update(__import__=self._import, __build_class__=copy(builtins.__build_class__))

    def __missing__(self, name: str) -> Any:
        holder = self.source if name in self.source else self._outer
        value = holder[name]
        if type(value) is LazyImportType:
            try:
                value = value.resolve()
            except Exception:  # it may never be used. If it is, Python tries again and raises.
                return self.names.setdefault(name, value)
        value = self.names[name] = self.copy_of(value)
        return value

    def offered(self, names: Set[str]) -> Set[str]:
        """Those that the module has, once the parts that `lazy import a.b` promised are loaded."""
        if "__path__" in self.source:
            for name in names - self.source.keys():
                if (part := f"{self.names['__name__']}.{name}") in getattr(sys, "lazy_modules", ()):
                    with suppress(Exception):  # as above
                        self.source.setdefault(name, import_module(part))
        return names & self.source.keys()

    def read_all(self) -> dict[str, Any]:
        for name in self.source.keys() - self.names.keys():
            self[name]
        return self.names

    def release(self) -> None:
        """Drop the copies, which form cycles with their functions and would pin every array."""
        for name in self.names.keys() - {*_MODULE_FACTS, "__builtins__"}:
            del self.names[name]
        self.copy_of = _itself  # a function that outlives its trace sees the real globals

    def _import(self, *args: Any, **kwargs: Any) -> Any:
        return self.copy_of(self._outer["__import__"](*args, **kwargs))


class CopiedModule(ModuleType):
    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """All of its names, for `vars` and `dir`."""
        return names_so_far(self)["__builtins__"].read_all()

    def __getattribute__(self, name: str) -> Any:
        """A module's own look-up would fill a gap with the original of a lazily imported part."""
        names = names_so_far(self)
        if name in names or name.startswith("__"):
            return super().__getattribute__(name)
        raise AttributeError(name)

    def __getattr__(self, name: str) -> Any:
        namespace = names_so_far(self)["__builtins__"]
        if namespace.offered({name}):
            value = namespace[name]
            return value.resolve() if type(value) is LazyImportType else value
        if "__getattr__" in namespace.source:  # a package that imports its parts on demand
            return namespace.copy_of(namespace.source["__getattr__"](name))
        raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")


def _itself(value: Any) -> Any:
    return value
