"""The `np.matrix` that the older sparse classes return, as far as turning it into an array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import spmatrix

from lifter_runtime.rules.substitutes import Substitute
from lifter_runtime.tracing.values.array import TracedArray
from lifter_runtime.tracing.values.dispatch import RULES, real


class DenseMatrix(Substitute):
    remedy = "Convert it with np.asarray first"

    def __init__(self, array: TracedArray) -> None:
        super().__init__(lambda: array.__values__.view(np.matrix))
        self.A: Any = array
        self.shape = array.shape

    A1 = property(lambda self: self.A.ravel())
    T = property(lambda self: DenseMatrix(self.A.T))

    def ravel(self) -> "DenseMatrix":
        return DenseMatrix(self.A.reshape(1, -1))

    flatten = ravel


def dense_result(matrix: Any, array: Any) -> Any:
    """A dense result in the type that this sparse matrix gives it."""
    is_matrix = isinstance(real(matrix), spmatrix) and isinstance(array, TracedArray)
    return DenseMatrix(array) if is_matrix and array.ndim == 2 else array


def unwrapped(value: Any) -> Any:
    return value.A if type(value) is DenseMatrix else value


def _unwrapping(traced: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: traced(*map(unwrapped, args), **kwargs)


RULES.update(
    {function: _unwrapping(RULES[function]) for function in (np.asarray, np.array, np.ravel)}
)
