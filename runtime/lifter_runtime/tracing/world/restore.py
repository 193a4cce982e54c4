"""From stand-ins back to what a plain call would have left in the user's objects."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from operator import is_
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
from scipy.sparse import issparse

from lifter_runtime.tracing.values.dispatch import ATOMS, StandIn, real
from lifter_runtime.tracing.world.builtin_names import traced_builtins
from lifter_runtime.tracing.world.foreign import ClassStandIn
from lifter_runtime.tracing.world.objects import MISSING, Shadow, attributes_of, set_attribute
from lifter_runtime.tracing.world.origins import is_plain_python


class Restorer:
    def __init__(self, originals: dict[int, Any], namespaces: dict[int, Shadow]) -> None:
        self._originals, self._namespaces = originals, namespaces

    def restore(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind in ATOMS:
            return value
        if id(value) in self._originals:
            return self._originals[id(value)]
        if issubclass(kind, (StandIn, ClassStandIn)):
            return real(value)
        if isinstance(value, tuple):
            items = list(map(self.restore, value))
            same = real(kind) is kind and all(map(is_, items, value))
            return value if same else tuple.__new__(real(kind), items)
        if kind is MethodType:
            return MethodType(self.restore(value.__func__), self.restore(value.__self__))
        if kind is partial:
            function, args, keywords = self.restore((value.func, value.args, value.keywords))
            return partial(function, *args, **keywords)
        if kind is FunctionType:
            return self._function(value) if value.__builtins__ is traced_builtins() else real(value)
        # What remains was made during the trace, so it can be mended in place.
        self._originals[id(value)] = value
        if isinstance(value, (list, deque, dict)) and not issparse(value):
            if real(kind) is not kind:
                object.__setattr__(value, "__class__", real(kind))
            replace_items(value, self.restore)
        elif isinstance(value, np.ndarray) and value.dtype == object:
            replace_items(value.reshape(-1), self.restore)
        elif is_plain_python(kind):
            for name, attribute in attributes_of(value).items():
                set_attribute(value, name, self.restore(attribute))
        return value

    def _function(self, function: FunctionType) -> FunctionType:
        """A function that was defined during the trace, on the real globals."""
        sources = (s.source for s in self._namespaces.values() if s.values is function.__globals__)
        namespace: Any = next(sources, function.__globals__)
        own_cells = function.__closure__ or ()
        cells = tuple(self._originals.get(id(cell), cell) for cell in own_cells)
        restored = FunctionType(function.__code__, namespace, None, None, cells)
        self._originals[id(function)], self._originals[id(restored)] = restored, restored
        self._originals[-id(function)] = function  # so that no other object gets its id
        restored.__defaults__ = self.restore(function.__defaults__)
        restored.__kwdefaults__ = self.restore(function.__kwdefaults__)
        for cell, own in zip(cells, own_cells, strict=True):
            if cell is own and cell_contents(cell) is not MISSING:
                cell.cell_contents = self.restore(cell.cell_contents)
        return restored

    def write_container(self, container: Any, twin: Any, before: Any) -> None:
        """Repeat in the real container what was done to its twin since `before`."""
        if isinstance(twin, dict):
            for key, item in twin.items():
                if before.get(key, MISSING) is not item:
                    container[key] = self.restore(item)
            if before.keys() != twin.keys():
                for key in before.keys() - twin.keys():
                    container.pop(key, None)
            return
        items = list(twin)
        # Appending alone keeps what another thread has appended meanwhile.
        only_grew = len(items) >= len(before) and all(map(is_, before, items))
        if not only_grew:
            container.clear()
        container.extend(map(self.restore, items[len(before) :] if only_grew else items))


def cell_contents(cell: CellType) -> Any:
    with contextlib.suppress(ValueError):
        return cell.cell_contents
    return MISSING


def replace_items(container: Any, replace: Callable[[Any], Any]) -> None:
    is_dict = isinstance(container, dict)
    if not ATOMS.issuperset(map(type, container.values() if is_dict else container)):
        items: Iterable[Any] = container.items() if is_dict else enumerate(container)
        for key, item in list(items):
            container[key] = replace(item)
