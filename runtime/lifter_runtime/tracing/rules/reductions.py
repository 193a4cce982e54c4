"""Sums, and other reductions and running sums along axes."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lifter_runtime.tracing.array import asarray
from lifter_runtime.tracing.dispatch import rule
from lifter_runtime.tracing.primitives import move, scan, total


@rule(np.sum, np.ndarray.sum)
def _sum(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    a = asarray(a)
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    result = total(a, axes)
    return move(lambda b: np.expand_dims(b, axes), result) if keepdims else result


@rule(np.any, np.ndarray.any)
def _any(a: Any) -> Any:
    return _sum(asarray(a) != 0) > 0


@rule(np.cumsum, np.ndarray.cumsum)
def _cumsum(a: Any) -> Any:
    return scan(np.add, asarray(a).ravel(), 0)
