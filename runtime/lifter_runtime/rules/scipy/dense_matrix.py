"""The `np.matrix` that the older sparse classes return."""

from typing import Any

import numpy as np
from scipy.sparse import spmatrix

from lifter_runtime.tracing.values.array import TracedArray
from lifter_runtime.tracing.values.dispatch import copied, real
from lifter_runtime.tracing.values.subclass import viewed


def dense_result(matrix: Any, array: Any) -> Any:
    """A dense result in the type that this sparse matrix gives it."""
    is_old = isinstance(real(matrix), spmatrix) and isinstance(array, TracedArray)
    return viewed(array, copied(np.matrix), array) if is_old and array.ndim == 2 else array


def is_matrix(value: Any) -> bool:
    return issubclass(real(type(value)), np.matrix)
