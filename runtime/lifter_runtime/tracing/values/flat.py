"""The stand-in for `array.flat`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lifter_runtime.tracing.values.dispatch import StandIn, adopt, call, depends, real


class Flat(StandIn):
    def __init__(self, array: Any) -> None:
        self._array = array

    def __depends__(self) -> bool:
        return depends(self._array)

    def __real__(self) -> Any:
        return real(self._array).flat

    def _key(self, key: Any) -> Any:
        positions = range(len(self)) if type(key) is int else adopt(np.arange(len(self)))
        return np.unravel_index(np.asarray(positions[key]), self._array.shape)

    def __getitem__(self, key: Any) -> Any:
        return self._array[self._key(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        key = self._key(key)
        cycled = np.ndim(real(value)) and np.shape(real(value)) != np.shape(key[0])
        self._array[key] = call(np.resize, value, np.shape(key[0])) if cycled else value

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))
