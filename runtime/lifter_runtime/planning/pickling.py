"""Pickling what a `System` holds: its traces, and the snapshot that a new branch is traced from."""

import io
import pkgutil
import sys
from functools import cache
from typing import Any

import cloudpickle
import numpy as np

from lifter_runtime.graph.index import Index
from lifter_runtime.graph.kinds import Kind
from lifter_runtime.graph.operations import OPERATIONS
from lifter_runtime.tracing.trace import Call
from lifter_runtime.tracing.world.pickling import PickledWorld

_CACHED: type = type(cache(print))


def dumps(value: Any) -> bytes:
    """Bytes for `pickle.loads`. Objects of the value's own class are saved by `__getstate__`."""
    file = io.BytesIO()
    _ValuePickler(file, type(value)).dump(value)
    return file.getvalue()


class _ValuePickler(cloudpickle.Pickler):
    """cloudpickle saves what has no name to be found by, such as an operation's partials."""

    def __init__(self, file: io.BytesIO, top: type) -> None:
        super().__init__(file, protocol=4)  # in which an array comes back owning its memory
        self._top = top
        self._worlds: list[PickledWorld] = []
        self._shared = _shared_kinds()

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._shared:
            return self._shared[id(value)]
        if kind is self._top:
            return object.__new__, (kind,), value.__getstate__()
        if kind is Index:  # without its hash, which differs between processes
            return Index, (value.offset, value.shape, value.strides, value.listed)
        if kind is _CACHED and "<locals>" in value.__qualname__:
            return cache, (value.__wrapped__,)
        if kind is Call:
            self._worlds.append(PickledWorld(value.roots))
            bare = value.on((None,) * len(value.roots))
            return _call, (vars(bare), self._worlds[-1].roots)
        for world in self._worlds:
            if (reduced := world.reduce(value)) is not None:
                return reduced
        return super().reducer_override(value)


def _shared_kinds() -> dict[int, tuple[Any, ...]]:
    """By id, how to find each kind of node that the runtime knows by its identity."""
    shared: dict[int, tuple[Any, ...]] = {}
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("lifter_runtime."):
            for name, value in vars(module).items():
                if issubclass(type(value), Kind):
                    shared.setdefault(id(value), (pkgutil.resolve_name, (f"{module_name}:{name}",)))
    for function, operation in OPERATIONS.items():
        if getattr(np, operation.name, None) is function:  # the others are defined on first use
            shared[id(operation)] = _numpy_operation, (operation.name,)
    return shared


def _numpy_operation(name: str) -> Kind:
    return OPERATIONS[getattr(np, name)]


def _call(fields: dict[str, Any], roots: tuple[Any, ...]) -> Call:
    return Call(**fields).on(roots)
