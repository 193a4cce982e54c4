"""Tags: floats that stand for traced numbers inside a real pandas or xarray object.

A tag is a float whose upper bits are a fixed pattern, and whose lower bits are a position in a
table. The library moves it like any float, mixed with constants, and so works out every label.
The pattern is a huge number, so that arithmetic on a tag can't pass the check.
"""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.tracing.values import scalar
from lifter_runtime.tracing.values.array import TracedArray, asarray, assemble, decided
from lifter_runtime.tracing.values.dispatch import adopt, current_tape, depends, scope

_BITS = 36
_FIRST = 0x7E5A7B3 << _BITS
_LOW, _HIGH = np.array([_FIRST, _FIRST + (1 << _BITS)]).view(float).tolist()
_STEP = float(np.spacing(_LOW))


class TagTable:
    """The value and the address behind each tag of one trace."""

    def __init__(self) -> None:
        self.rows, self.size = np.empty((2, 64)), 0
        self.writes = 0  # how often an object was changed, and so perhaps the views of it

    def add(self, values: Array, addresses: Array) -> Array:
        start, self.size = self.size, self.size + values.size
        if self.size > self.rows.shape[1]:
            self.rows = np.concatenate([self.rows[:, :start], np.empty((2, self.size))], axis=1)
        self.rows[0, start : self.size], self.rows[1, start : self.size] = values, addresses
        return np.arange(_FIRST + start, _FIRST + self.size).view(float)


_tables: WeakKeyDictionary[Any, TagTable] = WeakKeyDictionary()


def table() -> TagTable:
    running = scope.get()
    if running is None:
        return TagTable()
    return _tables.get(running) or _tables.setdefault(running, TagTable())


def is_tag(value: Any) -> bool:
    if isinstance(value, complex):
        return is_tag(value.real) or is_tag(value.imag)
    return isinstance(value, float) and _LOW <= value < _HIGH


def has_tags(array: Array) -> bool:
    if array.dtype == object:
        items = array.ravel().tolist()
        return not set(map(type, items)) <= {str} and any(map(is_tag, items))
    return array.dtype in (float, complex) and any(_tags_in(p).any() for p in _parts(array))


def _parts(array: Array) -> tuple[Array, ...]:
    return (array.real, array.imag) if array.dtype.kind == "c" else (array,)


def _tags_in(array: Array) -> Array:
    return (array >= _LOW) & (array < _HIGH)


def encode(value: Any) -> Any:
    """A traced array or scalar with tags in it. Truth values and integers are guarded instead."""
    if not depends(value) or value.dtype.kind not in "fc":
        return decided(value)
    array = asarray(value)
    result = np.array(array.__values__, complex if array.dtype.kind == "c" else float)
    for part, addresses in zip(_parts(result), _parts(array.__addresses__), strict=True):
        traced = addresses != 0
        part[traced] = table().add(part[traced], addresses[traced])
    return result if type(value) is TracedArray or result.ndim else result[()]


def decode(array: Array) -> Any:
    """The traced array that an array with tags stands for."""
    if not has_tags(array):
        return adopt(array)
    if array.dtype == object:
        if all(isinstance(item, float | int) for item in array.flat):
            return decode(array.astype(float))
        return np.frompyfunc(lambda item: decode_one(item) if is_tag(item) else item, 1, 1)(array)
    values, addresses = np.array(array, order="C"), np.zeros(array.shape, array.dtype)
    for part, places in zip(_parts(values), _parts(addresses), strict=True):
        tags = _tags_in(part)
        part[tags], places[tags] = table().rows[:, part[tags].view(np.int64) - _FIRST]
    return assemble(values, addresses, current_tape())


def decode_one(tag: Any) -> Any:
    if isinstance(tag, complex):
        return decode(np.array(tag))[()]
    value, address = table().rows[:, int((tag - _LOW) / _STEP)]
    return scalar.make(type(tag)(value), int(address), current_tape())
