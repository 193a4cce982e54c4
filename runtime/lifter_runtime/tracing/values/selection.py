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

    __slots__ = ("__full__", "__mask__")

    def __init__(self, full: TracedArray, mask: TracedArray) -> None:
        self.__full__: TracedArray | None = full
        self.__mask__ = mask

    def __getattr__(self, name: str) -> Any:
        if self.__full__ is not None and name in TracedArray.__slots__:
            picked, self.__full__ = self.__full__[decided(self.__mask__)], None
            TracedArray.__init__(self, picked.__values__, picked.__storage__)
            return getattr(self, name)
        raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")

    def __depends__(self) -> bool:
        return self.__full__ is not None or super().__depends__()

    def __real__(self) -> Any:
        return (
            super().__real__()
            if self.__full__ is None
            else self.__full__.__values__[self.__mask__.__values__]
        )

    @property
    def dtype(self) -> Any:
        return (self.__values__ if self.__full__ is None else self.__full__).dtype

    @property
    def ndim(self) -> int:
        return 1

    def __is_under__(self, mask: TracedArray) -> bool:
        """Whether it is still whole, and selected by a mask equal to this one."""
        if self.__full__ is None or self.__mask__.shape != mask.shape:
            return False
        first = self.__mask__.__first_address__
        if first and first == mask.__first_address__:
            return True
        # The same comparison written twice passes this guard at every x.
        return np.array_equal(self.__mask__.__values__, mask.__values__) and not call(
            np.any, self.__mask__ != mask
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        if (
            key is ...
            and self.__full__ is not None
            and is_lazy(value)
            and value.__is_under__(self.__mask__)
        ):
            self.__full__ = value.__full__
        else:
            super().__setitem__(key, value)


def is_lazy(value: Any) -> bool:
    return type(value) is Selection and value.__full__ is not None


def on_selections(function: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
    """An elementwise function of selections under one mask and scalars, or None for others."""
    mask = next((i.__mask__ for i in inputs if is_lazy(i)), None)
    if mask is None or not all(
        is_scalar(i) or (is_lazy(i) and i.__is_under__(mask)) for i in inputs
    ):
        return None
    with np.errstate(all="ignore"):  # the user's program never computes the unselected values
        full = function(*[i if is_scalar(i) else i.__full__ for i in inputs])
    return tuple(Selection(f, mask) for f in full) if type(full) is tuple else Selection(full, mask)
