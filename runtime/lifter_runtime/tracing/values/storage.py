"""The addresses behind one block of array memory, which all views of it share."""

from collections.abc import Callable
from ctypes import c_size_t
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lifter_runtime import costs
from lifter_runtime.graph.index import DATA_OFFSET, Array, Index, c_strides
from lifter_runtime.graph.operations import positive
from lifter_runtime.graph.tape import CONSTANT, Tape
from lifter_runtime.tracing.values.dispatch import current_tape, refuse_stale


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


def pointer(array: Array) -> int:
    """`array.ctypes.data`, in a tenth of the time."""
    return c_size_t.from_address(id(array) + DATA_OFFSET).value


class Storage:
    """Says, for each real number in the memory of `root`, which address it has.

    It is in one of three states:

    - constant: `tape` is None;
    - numbered: the memory is one instruction's result, so its addresses run on from `first`;
    - listed: `listed` has each address, or zero for a constant. They are floats laid out like the
      values, so that the NumPy call that moves the values moves them too, complex pairs included.

    A numbered array may hold constants, as the zeros of `np.pad`, which only a list can tell from
    the rest. `pending` then makes that list on demand.
    """

    __slots__ = ("__weakref__", "_extent", "first", "listed", "pending", "root", "tape", "touches")

    def __init__(self, root: Array, tape: Tape | None = None, first: int = 0) -> None:
        self.root, self.tape, self.first = root, tape, first
        self.listed: Array | None = None
        self.pending: Callable[[], Array] | None = None
        self.touches = 0  # how often the listing was put off
        self._extent: tuple[int, int] | None = None

    def renumber(self, tape: Tape, first: int, pending: Callable[[], Array] | None = None) -> None:
        """The whole memory now holds the result of one instruction."""
        self.tape, self.first, self.listed, self.pending = tape, first, None, pending

    @property
    def extent(self) -> tuple[int, int]:
        """The first byte of the memory, and how many real numbers it holds."""
        if self._extent is None:
            root = self.root
            low = pointer(root)
            low, high = (low, low + root.nbytes) if root.flags.forc else byte_bounds(root)
            self._extent = low, (high - low) // unit_of(root)
        return self._extent

    @property
    def memory(self) -> Array:
        """The real numbers of a contiguous root, as a flat view."""
        memory = self.root.ravel(order="K")
        return memory.view(memory.real.dtype) if memory.dtype.kind == "c" else memory

    def geometry(self, view: Array) -> tuple[int, list[int]]:
        """The offset and the strides of a view, counted in real numbers."""
        unit = unit_of(view)
        at_start = view is self.root and view.flags.forc
        offset = 0 if at_start else (pointer(view) - self.extent[0]) // unit
        return offset, [stride // unit for stride in view.strides]

    def lister(self) -> Callable[[], Array]:
        """A function that lists the present addresses, if they aren't listed already."""
        count, first = self.extent[1], self.first
        if self.pending is not None:
            return self.pending
        if first:
            return partial(np.arange, first, first + count, dtype=float)
        return partial(np.zeros, count)

    def addresses(self, view: Array) -> Array:
        """The addresses of a view, as a view of the listed ones."""
        if self.listed is None:
            self.listed, self.pending = self.lister()(), None
        kind = complex if view.dtype.kind == "c" else float
        if view.size == 0:
            return np.zeros(view.shape, kind)
        offset, strides = self.geometry(view)
        return np.ndarray(view.shape, kind, self.listed, 8 * offset, [8 * s for s in strides])

    def depends(self, view: Array) -> bool:
        """Whether any value of a view depends on x."""
        if self.tape is None or view.size == 0:
            return False
        if self.listed is None and (self.pending is None or view.size >= costs.LARGE_ARRAY // 2):
            return True
        addresses = self.addresses(view)
        return bool(addresses.item(addresses.size // 2) or addresses.any())

    def running_tape(self) -> Tape:
        """The running trace's tape, which must be its own if it has one."""
        tape = current_tape()
        if self.tape is not tape and self.tape is not None:
            refuse_stale()
        return tape

    def locate(self, view: Array, shape: tuple[int, ...]) -> Index:
        """The addresses of a real view broadcast to `shape`, as the operand of an instruction."""
        if not self.depends(view):
            if 0 in view.strides:  # store what was broadcast once
                view = view[tuple(slice(None if step else 1) for step in view.strides)]
            offset, strides = current_tape().parameter(view), c_strides(view.shape)
        else:
            tape = self.running_tape()
            if not self.first and not self._consolidate(tape, view):
                addresses = _with_constants_stored(tape, self.addresses(view), view)
                return Index.of(np.broadcast_to(addresses, shape))
            offset, strides = self.geometry(view)
            offset += self.first
        if view.shape != shape:
            strides = [0 if n == 1 else step for n, step in zip(view.shape, strides, strict=True)]
            strides = [0] * (len(shape) - len(strides)) + strides
        return Index.strided(offset, shape, strides)

    def _consolidate(self, tape: Tape, view: Array) -> bool:
        """If a view is much of the memory, as a stencil's are, record that as one instruction."""
        least, count = costs.STENCIL_SHARE * self.extent[1], view.size
        if not (
            self.root.flags.forc and count > costs.SMALL_ARRAY and least <= count < self.extent[1]
        ):
            return False
        assert self.listed is not None
        operand = Index.of(_with_constants_stored(tape, self.listed, self.memory))
        self.first = tape.record(positive, (operand,), operand.size)
        return True


def _with_constants_stored(tape: Tape, addresses: Array, values: Array) -> Array:
    """A copy of the addresses in which constants have their own, among the parameters."""
    complete = addresses.astype(np.intp, order="C")
    constant = complete == CONSTANT
    count = int(np.count_nonzero(constant))
    if count:
        first = tape.parameter(values[constant])
        complete[constant] = np.arange(first, first + count)
    return complete
