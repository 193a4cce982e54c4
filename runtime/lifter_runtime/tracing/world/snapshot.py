"""Everything that a function can reach, fixed at its present value."""

import contextlib
import copy
import sys
from collections.abc import Callable, Mapping, MappingView, MutableSequence, MutableSet
from types import MappingProxyType
from typing import Any, cast

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.tape import Tape
from lifter_runtime.tracing.values.dispatch import real, scope
from lifter_runtime.tracing.values.storage import pointer, root_of
from lifter_runtime.tracing.world.foreign_objects import arrays_in
from lifter_runtime.tracing.world.membrane import Membrane
from lifter_runtime.tracing.world.objects import Shadow, UserModule
from lifter_runtime.tracing.world.origins import package_of

# Objects that hold data. Any other, such as a figure or a thread pool, is no parameter.
_CONTAINERS = (Mapping, MutableSequence, MutableSet, np.ndarray)
_DATA_PACKAGES = ("numpy", "scipy", "pandas", "xarray", "polars", "networkx", "torch")


class Snapshot:
    """Copies of the mutable things that `roots` lead to, for traces that must not see changes."""

    def __init__(self, roots: tuple[Any, ...]) -> None:
        self.copies: dict[tuple[int, Any], tuple[Any, Any]] = {}
        explorer = _Explorer(Tape(0, locate=False), self)
        token = scope.set(explorer)
        try:
            explorer.explore(roots)
        finally:
            scope.reset(token)
            explorer.close(keep_changes=False)

    def fixed(self, holder: Any, role: Any, take: Callable[[], Any]) -> Any:
        key = id(holder), role
        if key not in self.copies:
            self.copies[key] = holder, take()
        return self.copies[key][1]


class FrozenMembrane(Membrane):
    """Shows a trace the snapshot in place of the user's world, and changes neither."""

    def __init__(self, tape: Tape, snapshot: Snapshot) -> None:
        super().__init__(tape)
        self.snapshot = snapshot
        self._scratch: dict[int, Array] = {}

    def _saved(self, holder: Any, role: Any, otherwise: Callable[[], Any]) -> Any:
        saved = self.snapshot.copies.get((id(holder), role))
        return otherwise() if saved is None else saved[1]

    def contents(self, holder: Any, read: Callable[[Any], Any]) -> Any:
        return self._saved(holder, read, lambda: read(holder))

    def library_object(self, target: Any) -> Any:
        saved = self._saved(target, "object", lambda: target)
        if saved is target:
            return target
        return _deep_copy(saved, {id(array): self.memory(array) for array in arrays_in(saved)})

    def memory(self, array: Array) -> Array:
        root = root_of(array)
        saved = self._saved(root, "memory", lambda: None)
        if saved is None:
            return array
        if id(root) not in self._scratch:
            self._scratch[id(root)] = saved.copy("K")
        offset = pointer(array) - pointer(root)
        memory = self._scratch[id(root)].ravel("K")
        return np.ndarray(array.shape, array.dtype, memory, offset, array.strides)


class _Explorer(FrozenMembrane):
    """Adopts all that a trace could, copying what it reads."""

    def __init__(self, tape: Tape, snapshot: Snapshot) -> None:
        super().__init__(tape, snapshot)
        self._unread: list[Shadow] = []
        self._packages: set[str] = set()

    def contents(self, holder: Any, read: Callable[[Any], Any]) -> Any:
        def take() -> Any:
            held = read(holder)
            return copy.copy(held) if held is holder else held

        return self.snapshot.fixed(holder, read, take)

    def library_object(self, target: Any) -> Any:
        # Its arrays are saved as memory, so that whatever shares them goes on sharing.
        shared = {id(a): self.memory(a) for a in arrays_in(target) if root_of(a).flags.forc}
        self.snapshot.fixed(target, "object", lambda: _deep_copy(target, shared))
        return target

    def memory(self, array: Array) -> Array:
        root = root_of(array)
        if root.flags.forc and array.size:
            self.snapshot.fixed(root, "memory", lambda: root.copy("K"))
        return array

    def new_shadow(self, holder: Any, read: Callable[[Any], Any], write: Any) -> Shadow:
        shadow = super().new_shadow(holder, read, write)
        is_class = isinstance(holder, type)
        if not isinstance(holder, dict) and (not is_class or self._is_own(holder.__module__)):
            self._unread.append(shadow)
            self.adopt(holder.__mro__[1:] if is_class else type(holder))
        return shadow

    def _is_own(self, module: str) -> bool:
        """Whether a module may hold parameters. Following every package would reach everything."""
        filename = getattr(sys.modules.get(module), "__file__", None) or ""
        return "-packages" not in filename or package_of(module) in self._packages

    def explore(self, roots: tuple[Any, ...]) -> None:
        functions = [getattr(root, "func", root) for root in roots]  # a partial's own
        self._packages = {package_of(getattr(f, "__module__", None)) for f in functions}
        self.adopt(roots)
        explored = -1
        while explored != len(self.adopted):
            explored = len(self.adopted)
            while self._unread:
                for member in list(self._unread.pop().read_all().values()):
                    self._explore_member(member)
            # A module's attributes are read by name, so only those that some code mentions count.
            for _, stand_in in list(self.adopted.values()):
                if type(stand_in) is UserModule and self._is_own(real(stand_in).__name__):
                    for name in list(self.mentioned):
                        stand_in.__shadow__.get(name)

    def _explore_member(self, member: Any) -> None:
        if isinstance(member, property):
            self.adopt((member.fget, member.fset))
        elif isinstance(member, (staticmethod, classmethod)):
            self.adopt(member.__func__)
        elif not callable(member):
            self.adopt(getattr(type(member), "__get__", None) and getattr(member, "func", None))


def _deep_copy(target: Any, arrays: dict[int, Any]) -> Any:
    if isinstance(target, (MappingProxyType, MappingView)):
        target = dict(target) if isinstance(target, MappingProxyType) else list(cast(Any, target))
    if isinstance(target, _CONTAINERS) or package_of(type(target).__module__) in _DATA_PACKAGES:
        with contextlib.suppress(Exception):  # a handle to compiled code can't be copied
            return copy.deepcopy(target, arrays)
    return target
