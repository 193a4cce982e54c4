"""Everything that a function can reach, fixed at its present value. It can be called or traced."""

import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from lifter_runtime.lifts import Lifted
from lifter_runtime.tracing.world.bytecode import facts_of
from lifter_runtime.tracing.world.copier import Copier, Memo
from lifter_runtime.tracing.world.memory import Memory
from lifter_runtime.tracing.world.namespaces import Namespace
from lifter_runtime.tracing.world.origins import is_installed, is_traced, package_of
from lifter_runtime.tracing.world.twins import read_members


def snapshot(roots: tuple[Any, ...]) -> tuple[tuple[Any, ...], Memo]:
    """Copies of these functions and values, which no later change to the originals affects."""
    copier, copies = reachable(roots)
    for namespace in copier.namespaces.values():
        for name, value in namespace.source.items():
            namespace.names.setdefault(name, value)
    return copies, copier.copies


def reachable(roots: tuple[Any, ...]) -> tuple[Copier, tuple[Any, ...]]:
    """The copies and their copier, whose modules have only the names that some code mentions."""
    packages, shared = {package_of(f.__module__) for f in _functions_in(roots)}, set[int]()
    while True:
        copier = _Snapshot(packages, shared)
        copies = copier.copy(roots)
        copier.finish()
        if not (more := copier.settings() - shared):
            return copier, copies
        shared |= more


def _functions_in(value: Any) -> list[Any]:
    if isinstance(value, (tuple, partial)):
        parts = value if isinstance(value, tuple) else (value.func,)
        return [function for part in parts for function in _functions_in(part)]
    return [value] if callable(value) and hasattr(value, "__module__") else []


class _Snapshot(Copier):
    def __init__(self, packages: set[str], shared: set[int]) -> None:
        super().__init__(Memory(lends=False))
        self._packages, self._shared = packages, shared
        self._not_followed: set[str] = set()
        self._mentioned: set[str] = set()
        self._unread: list[Callable[[], Any]] = []

    def follows(self, module: Any) -> bool:
        """Following every installed package would reach everything, so only the function's own."""
        is_own = package_of(module) in self._packages or not is_installed(module)
        is_own &= package_of(module) != "numpy"  # `numpy.ma`, wherever it is installed
        if not is_own and is_traced(module):
            self._not_followed.add(package_of(module))
        return is_own and is_traced(module)

    def settings(self) -> set[int]:
        """The ids of copied objects that are globals of a package whose code isn't copied.

        That code would go on reading the original, and miss what the function assigns to the copy.
        """
        modules = list(sys.modules.items()) if self._not_followed else []
        theirs = [module for name, module in modules if package_of(name) in self._not_followed]
        values = (value for module in theirs for value in getattr(module, "__dict__", {}).values())
        return self.copies.keys() & map(id, values)

    def copy(self, value: Any) -> Any:
        return value if id(value) in self._shared else super().copy(value)

    def function(self, function: FunctionType) -> Any:
        own = super().function(function)
        # An object's own callback, such as `lambda: self.limit`, must read the object's copy.
        is_callback = own is function and "<locals>" in function.__qualname__
        if is_callback and package_of(function.__globals__.get("__name__")) in self._not_followed:
            return self.with_globals(function, function.__globals__)
        return own

    def rebound(self, function: FunctionType) -> FunctionType:
        names, source = facts_of(function.__code__).names, function.__globals__
        self._mentioned |= names
        namespace = self.namespace(source)
        wanted = source if names & {"eval", "exec", "globals"} else names & source.keys()
        self._unread += [partial(namespace.__getitem__, name) for name in wanted]
        # A module that it imports only when it runs may hold parameters too.
        imported = [sys.modules[name] for name in names if name in sys.modules]
        if isinstance(outer := source.get("__builtins__"), Namespace):  # a snapshot's snapshot
            imported = list(map(outer.copy_of, imported))
        self._unread += [partial(self.copy, module) for module in imported]
        return super().rebound(function)

    def twin(self, cls: Any) -> type:
        is_new, twin = cls not in self.twins, super().twin(cls)
        if is_new:
            self._unread.append(partial(read_members, twin))
        return twin

    def lifted(self, function: Lifted) -> Lifted:
        own = self.remember(function, _CopiedLifted(function))
        own.marked, own.as_written = self.copy((function.marked, function.as_written))
        return own

    def finish(self) -> None:
        """Copy now all that would wait for its first use."""
        while self._unread or self.untouched or self._read_modules():
            (self._unread.pop() if self._unread else self.untouched.popitem()[1])()

    def _read_modules(self) -> bool:
        """A module's attributes are read by name, so only those that some code mentions count."""
        for namespace in self.namespaces.values():
            if id(namespace.module) in self.originals:
                wanted = namespace.offered(self._mentioned) - namespace.names.keys()
                self._unread += [partial(namespace.__getitem__, name) for name in wanted]
        return bool(self._unread)


class _CopiedLifted(Lifted):
    marked: Any = None
    as_written: Any = None

    def __init__(self, function: Lifted) -> None:
        self.names, self.repeated, self.wrt = function.names, function.repeated, function.wrt

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.as_written(*args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)
