"""Tells whether anything that a function can reach has changed since some moment."""

import gc
from array import array
from operator import is_
from typing import Any

import numpy as np

from lifter_runtime.tracing.world.snapshot import reachable


class ChangeWatch:
    """An object has changed if it holds other objects, and an array if it has other bits."""

    def __init__(self, roots: tuple[Any, ...]) -> None:
        copier = reachable(roots)[0]
        self._objects, self._arrays = [], []
        for original, copy in copier.copies.values():
            if isinstance(original, np.ndarray) and not original.dtype.hasobject:
                self._arrays.append((np.asarray(original), np.asarray(copy)))
            else:
                self._objects.append(original)
        self._tables: list[Any] = [space.source for space in copier.namespaces.values()]
        self._tables += [vars(cls) for cls in copier.twins]
        self._tables += [vars(each) for each in self._objects if hasattr(each, "__dict__")]
        self._held = self._contents()
        self._buffers = [(a, bytes(a)) for a in self._objects if isinstance(a, array | bytearray)]

    def _contents(self) -> list[Any]:
        held = gc.get_referents(*self._objects)
        for table in self._tables:
            held += table.values()
        for each in self._objects:
            if isinstance(each, np.ndarray):  # the collector doesn't look inside these
                held += each.ravel().tolist()
        return held

    def has_changed(self) -> bool:
        now = self._contents()
        if len(now) != len(self._held) or not all(map(is_, now, self._held, strict=True)):
            return True
        if any(bytes(buffer) != before for buffer, before in self._buffers):
            return True
        return any(own.tobytes() != copy.tobytes() for own, copy in self._arrays)
