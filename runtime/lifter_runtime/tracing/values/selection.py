"""`a[mask]` for a mask that depends on x.

Masks flip at almost every Newton step, and each flip would change the size of `a[mask]` and so
the whole structure. A selection therefore keeps the full array for as long as only elementwise
work is done on it, and assigning it back under the same mask becomes a `where`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from lifter_runtime.tracing.values.array import TracedArray, decided
from lifter_runtime.tracing.values.dispatch import call
from lifter_runtime.tracing.values.scalar import is_scalar


class Selection(TracedArray):
    """Anything that reads its values makes it an ordinary array, with the mask as a guard."""

    __slots__ = ("full", "mask")

    def __init__(self, full: TracedArray, mask: TracedArray) -> None:
        self.full: TracedArray | None = full
        self.mask = mask

    def __getattr__(self, name: str) -> Any:
        if self.full is not None and name in TracedArray.__slots__:
            picked, self.full = self.full[decided(self.mask)], None
            TracedArray.__init__(self, picked.values, picked.storage)
            return getattr(self, name)
        raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")

    def __depends__(self) -> bool:
        return self.full is not None or super().__depends__()

    def __real__(self) -> Any:
        return super().__real__() if self.full is None else self.full.values[self.mask.values]

    @property
    def dtype(self) -> Any:
        return (self.values if self.full is None else self.full).dtype

    @property
    def ndim(self) -> int:
        return 1

    def is_under(self, mask: TracedArray) -> bool:
        """Whether it is still whole, and selected by a mask equal to this one."""
        if self.full is None or self.mask.shape != mask.shape:
            return False
        first = self.mask.first_address
        if first and first == mask.first_address:
            return True
        # The same comparison written twice passes this guard at every x.
        return np.array_equal(self.mask.values, mask.values) and not call(np.any, self.mask != mask)

    def __setitem__(self, key: Any, value: Any) -> None:
        if key is ... and self.full is not None and is_lazy(value) and value.is_under(self.mask):
            self.full = value.full
        else:
            super().__setitem__(key, value)


def is_lazy(value: Any) -> bool:
    return type(value) is Selection and value.full is not None


def on_selections(function: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
    """An elementwise function of selections under one mask and scalars, or None for others."""
    mask = next((i.mask for i in inputs if is_lazy(i)), None)
    if mask is None or not all(is_scalar(i) or (is_lazy(i) and i.is_under(mask)) for i in inputs):
        return None
    with np.errstate(all="ignore"):  # the user's program never computes the unselected values
        full = function(*[i if is_scalar(i) else i.full for i in inputs])
    return tuple(Selection(f, mask) for f in full) if type(full) is tuple else Selection(full, mask)
