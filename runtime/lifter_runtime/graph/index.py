"""Lists of positions, kept as strides where they have them."""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

type Array = np.ndarray[Any, Any]
ABSENT = -1
# In NumPy's ABI, an array's data pointer is the first field after the object's header.
DATA_OFFSET = object.__basicsize__


class Index:
    """Positions in a flat array. Equal lists are equal, however they were made.

    Reading at `ABSENT` gives an arbitrary value, and writing there does nothing.
    """

    def __init__(
        self,
        offset: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        listed: Array | None = None,
    ) -> None:
        self.offset, self.shape, self.strides, self.listed = offset, shape, strides, listed
        self.size = prod(shape)

    @staticmethod
    def range(size: int, offset: int = 0) -> Index:
        return Index(offset, (size,), (1,)) if size > 1 else Index.strided(offset, (size,), (1,))

    @staticmethod
    def strided(offset: int, shape: Sequence[int], strides: Sequence[int]) -> Index:
        """The positions of a NumPy view, in C order."""
        if len(shape) == 1 and shape[0] > 1:
            return Index(offset, (shape[0],), (strides[0],))
        if 0 in shape:
            return Index(0, (0,), (1,))
        lengths: list[int] = []
        steps: list[int] = []
        for length, step in zip(shape, strides, strict=True):
            if length == 1:
                continue
            if steps and steps[-1] == length * step:
                lengths[-1] *= length
                steps[-1] = step
            else:
                lengths.append(length)
                steps.append(step)
        return Index(offset, tuple(lengths) or (1,), tuple(steps) or (1,))

    @staticmethod
    def of(positions: Any) -> Index:
        """The given positions, which the caller must not change afterwards."""
        listed = np.asarray(positions, dtype=np.intp).ravel()
        return _find_strides(listed) or Index(0, (listed.size,), (), listed)

    @property
    def array(self) -> Array:
        if self.listed is not None:
            return self.listed
        positions: Any = None
        for length, step in zip(self.shape, self.strides, strict=True):
            first = self.offset if positions is None else 0
            axis = np.arange(first, first + length * step, step) if step else np.full(length, first)
            positions = axis if positions is None else np.add.outer(positions, axis).ravel()
        return positions

    @property
    def support(self) -> Array:
        """The positions, or just the one if all are the same."""
        return np.array([self.offset]) if self.is_uniform else self.array

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest position."""
        if self.listed is not None:
            return int(self.listed.min()), int(self.listed.max())
        spans = [(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)]
        return (
            self.offset + sum(span for span in spans if span < 0),
            self.offset + sum(span for span in spans if span > 0),
        )

    @property
    def has_absent(self) -> bool:
        return self.listed is not None and self.bounds[0] < 0

    @cached_property
    def present(self) -> int:
        """How many positions are not absent."""
        return int(np.count_nonzero(self.array >= 0)) if self.has_absent else self.size

    @property
    def is_uniform(self) -> bool:
        return self.size == 1 or self.strides == (0,)

    def is_identity(self, size: int) -> bool:
        return self.strides == (1,) and self.offset == 0 and self.size == size

    @cached_property
    def is_injective(self) -> bool:
        if self.listed is None:
            reach = 0
            for step, length in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
                if step == 0:
                    return False
                if step <= reach:
                    break
                reach += step * (length - 1)
            else:
                return True
        seen = np.zeros(self.bounds[1] + 2, dtype=bool)
        seen[self.array] = True
        return int(np.count_nonzero(seen[:-1])) == self.present

    def shifted(self, by: int) -> Index:
        """These positions plus a constant. None may be absent."""
        if self.listed is None:
            return Index(self.offset + by, self.shape, self.strides)
        return Index(0, self.shape, (), self.listed + by)

    def at(self, inner: Index) -> Index:
        """The list `self[inner]`, absent where either is."""
        if inner.is_identity(self.size):
            return self
        if self.strides == (1,) and self.offset == 0:
            return inner
        if len(self.strides) == 1 and inner.listed is None:
            (step,) = self.strides
            steps = [step * s for s in inner.strides]
            return Index.strided(self.offset + step * inner.offset, inner.shape, steps)
        if len(self.strides) == 1:
            positions = self.offset + self.strides[0] * inner.array
        else:
            positions = inner.take(self.array)
        if inner.has_absent:
            positions[inner.array < 0] = ABSENT
        return Index.of(positions)

    def inverse(self, size: int) -> Index:
        """For each of `size` positions, where this injective list holds it."""
        if self.is_identity(size):
            return self
        places = np.full(size + 1, ABSENT)
        self.put(places, np.arange(self.size))
        return Index.of(places[:-1])

    def counts(self, size: int) -> Array:
        """How often each of `size` positions occurs."""
        positions = self.array
        return np.bincount(positions[positions >= 0] if self.has_absent else positions, None, size)

    def view(self, values: Array) -> Array:
        """The strided positions of a flat array, as a view with this index's shape."""
        if len(self.strides) == 1 and self.strides[0] > 0:
            (step,) = self.strides
            return values[self.offset : self.offset + self.size * step : step]
        unit = values.itemsize
        strides = [unit * step for step in self.strides]
        values = np.ascontiguousarray(values)
        return np.ndarray(self.shape, values.dtype, values, self.offset * unit, strides)

    def take(self, values: Array) -> Array:
        """`values` at these positions. The result may be a view."""
        if self.listed is not None:
            return values.take(self.listed)
        return self.view(values).reshape(-1)

    def put(self, target: Array, values: Array) -> None:
        """Store at these positions. Absent ones land in the last item of `target`."""
        if self.listed is not None:
            target[self.listed] = values
        else:
            self.view(target)[...] = values.reshape(self.shape) if values.size > 1 else values

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Index) or self.strides != other.strides:
            return False
        if self.listed is None or other.listed is None:
            return self.offset == other.offset and self.shape == other.shape
        return self.size == other.size and bool((self.listed == other.listed).all())

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        if self.listed is None:
            return hash((self.offset, self.shape, self.strides))
        return hash((self.size, self.listed[:: self.size // 31 + 1].tobytes()))

    def __repr__(self) -> str:
        if self.listed is not None:
            return str(self.listed)
        if len(self.shape) > 1:
            return f"[from {self.offset}, shape {self.shape}, steps {self.strides}]"
        if self.is_uniform:
            return f"[{self.offset}]" + f" * {self.size}" * (self.size > 1)
        (step,) = self.strides
        return f"[{self.offset}:{self.offset + self.size * step}" + f":{step}" * (step != 1) + "]"


def c_strides(shape: Sequence[int]) -> list[int]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return strides


def _find_strides(positions: Array) -> Index | None:
    """The strided index that lists `positions`, if there is one."""
    if positions.size == 0:
        return Index.range(0)
    first, last = positions.item(0), positions.item(-1)
    if positions.size == 1:
        return Index.range(1, first) if first >= 0 else None
    step = positions.item(1) - first
    # Every strided list is symmetric about its middle, which rejects most others at once.
    probe = positions.size // 3
    if last - positions.item(-2) != step or (
        positions.item(probe) + positions.item(-1 - probe) != first + last
    ):
        return None
    shape: list[int] = []
    strides: list[int] = []
    while positions.size > 1:
        step = positions.item(1) - first
        breaks = positions[1:] - positions[:-1] != step
        length = int(breaks.argmax()) + 1
        if length == 1:
            length = positions.size
        elif positions.size % length or (
            np.count_nonzero(breaks) != np.count_nonzero(breaks[length - 1 :: length])
        ):
            return None
        shape.insert(0, length)
        strides.insert(0, step)
        positions = positions[::length]
    found = Index.strided(first, shape, strides)
    return found if found.bounds[0] >= 0 else None
