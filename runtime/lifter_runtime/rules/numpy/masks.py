"""Indexing by a mask that depends on x."""

import operator
from typing import Any

import numpy as np

from lifter_runtime.rules.numpy.ufuncs import choose
from lifter_runtime.tracing.values.array import TracedArray, decided
from lifter_runtime.tracing.values.dispatch import real, rule
from lifter_runtime.tracing.values.selection import Selection, is_lazy


@rule(operator.getitem)
def _select(array: TracedArray, mask: TracedArray) -> Any:
    if mask.shape != array.shape or mask.ndim == 0:
        return array[decided(mask)]
    return Selection(array.copy(), mask.copy())


@rule(operator.setitem)
def _assign(array: TracedArray, mask: TracedArray, value: Any) -> None:
    if mask.shape == array.shape and is_lazy(value) and value.__is_under__(mask):
        array[...] = choose(mask, value.__full__, array)
    elif mask.shape == array.shape[: mask.ndim] and np.ndim(real(value)) == 0:
        fill = value if array.dtype.kind in "fc" else np.array(decided(value)).astype(array.dtype)
        array[...] = choose(mask[(..., *[None] * (array.ndim - mask.ndim))], fill, array)
    else:
        array[decided(mask)] = value
