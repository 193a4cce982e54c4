"""The addresses behind one block of array memory, which all views of it share."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.operations import positive
from lifter_runtime.tracing.tape import CONSTANT, Tape


def root_of(array: Array) -> Array:
    """The array that owns the memory of a view."""
    owner: Any = array
    while (owner := getattr(owner, "base", None)) is not None:
        if isinstance(owner, np.ndarray):
            array = owner
    return array


def unit_of(array: Array) -> int:
    """The bytes in one real number of the array."""
    return array.itemsize // 2 if array.dtype.kind == "c" else array.itemsize


def _pointer(array: Array) -> int:
    return array.__array_interface__["data"][0]


class Storage:
    """Says, for each real number in the memory of `root`, which address it has.

    It is constant (`tape` is None), or the addresses run on from `first`, or they are `listed`.
    Listed addresses are floats laid out like the values, so that the NumPy call that moves the
    values moves them too, complex pairs included.
    """

    __slots__ = ("__weakref__", "_extent", "first", "listed", "root", "tape")

    def __init__(self, root: Array, tape: Tape | None = None, first: int = 0) -> None:
        self.root, self.tape, self.first = root, tape, first
        self.listed: Array | None = None
        self._extent: tuple[int, int] | None = None

    @property
    def extent(self) -> tuple[int, int]:
        """The first byte of the memory, and how many real numbers it holds."""
        if self._extent is None:
            root = self.root
            low = _pointer(root)
            low, high = (low, low + root.nbytes) if root.flags.forc else byte_bounds(root)
            self._extent = low, (high - low) // unit_of(root)
        return self._extent

    def geometry(self, view: Array) -> tuple[int, list[int]]:
        """The offset and the strides of a view, counted in real numbers."""
        unit = unit_of(view)
        at_start = view is self.root and view.flags.forc
        offset = 0 if at_start else (_pointer(view) - self.extent[0]) // unit
        return offset, [stride // unit for stride in view.strides]

    def addresses(self, view: Array) -> Array:
        """The addresses of a view, as a view of the listed ones."""
        if self.listed is None:
            count, first = self.extent[1], self.first
            self.listed = np.arange(first, first + count, dtype=float) if first else np.zeros(count)
        kind = complex if view.dtype.kind == "c" else float
        if view.size == 0:
            return np.zeros(view.shape, kind)
        offset, strides = self.geometry(view)
        return np.ndarray(view.shape, kind, self.listed, 8 * offset, [8 * s for s in strides])

    def consolidate(self) -> None:
        """Record the whole memory as one instruction, so that its views are strides again."""
        assert self.tape is not None and self.listed is not None
        memory = self.root.ravel(order="K")
        if memory.dtype.kind == "c":
            memory = memory.view(memory.real.dtype)
        operand = Index.of(with_constants_stored(self.tape, self.listed, memory))
        self.first = self.tape.record(positive, (operand,), operand.size)


def with_constants_stored(tape: Tape, addresses: Array, values: Array) -> Array:
    """A copy of the addresses in which constants have their own, among the parameters."""
    complete = addresses.astype(np.intp, order="C")
    constant = complete == CONSTANT
    count = int(np.count_nonzero(constant))
    if count:
        first = tape.parameter(values[constant])
        complete[constant] = np.arange(first, first + count)
    return complete
