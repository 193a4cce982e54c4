"""Functions that only move data."""

from typing import Any

import numpy as np

from lifter_runtime.tracing.dispatch import RULES, real
from lifter_runtime.tracing.primitives import move


def _of_one(function: Any) -> Any:
    return lambda a, *args, **kwargs: move(lambda b: function(b, *real(args), **real(kwargs)), a)


def _of_several(function: Any) -> Any:
    return lambda arrays, *args, **kwargs: move(lambda *b: function(b, *args, **kwargs), *arrays)


for _function in (np.pad, np.roll, np.reshape, np.ravel, np.split, np.swapaxes):
    RULES[_function] = _of_one(_function)
for _function in (np.ndarray.reshape, np.ndarray.ravel, np.ndarray.flatten):
    RULES[_function] = _of_one(_function)
for _function in (np.concatenate, np.hstack, np.stack):
    RULES[_function] = _of_several(_function)
