"""Memory of its own for each array that a copy reaches, in which views go on overlapping."""

import numpy as np

from lifter_runtime import costs
from lifter_runtime.graph.index import Array
from lifter_runtime.tracing.values.storage import pointer, root_of


class Memory:
    """With `lends`, a large array is not copied but seen read-only, so that a write raises."""

    def __init__(self, lends: bool) -> None:
        self.lends, self.has_lent = lends, False
        self.lent: dict[int, Array] = {}  # by id
        self._copies: dict[int, tuple[Array, Array]] = {}  # by the id of the array that was copied

    def is_lent(self, array: Array) -> bool:
        return id(root_of(array)) in self.lent

    def release(self) -> None:
        self.lent.clear()
        self._copies.clear()

    def view(self, array: Array) -> Array:
        """A plain array with the values and the layout of this one, which can't change it."""
        root = np.asarray(owner := root_of(array))
        array = np.asarray(array)
        if self.lends and root.size >= costs.LARGE_ARRAY:
            self.lent[id(owner)], lent = owner, array.view()
            self.has_lent, lent.flags.writeable = True, False
            return lent
        if id(owner) not in self._copies:
            self._copies[id(owner)] = owner, root.copy("K")
        _, own = self._copies[id(owner)]
        if array is root:
            view = own.view() if not array.flags.writeable else own
        elif own.strides != root.strides or root.dtype.hasobject or not array.size:
            view = array.copy("K")
        else:
            offset = pointer(array) - pointer(root)
            view = np.ndarray(array.shape, array.dtype, own.ravel("K"), offset, array.strides)
        if not array.flags.writeable:
            view.flags.writeable = False
        return view
