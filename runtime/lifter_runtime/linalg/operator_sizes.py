"""How large the terms of a Jacobian with operators are: a stand-in for |J| in products.

The sparse part's entries are known. The operators' share is measured by a few true products, so
unlike a bound it can't grow from one transform to the next, and pass a residual off as rounding.
"""

from contextlib import suppress

import numpy as np

from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.operator_matrix import OperatorMatrix

_EPSILON = float(np.finfo(float).eps)
_NEIGHBOURS = 32  # rows that are averaged, as a few products leave some small by chance
_MOVED = 0.3  # the share by which x may change before the operators are measured again


class OperatorSizes:
    __array_ufunc__ = None
    _x: np.ndarray
    _gains: np.ndarray

    def __init__(self, matrix: OperatorMatrix, x: np.ndarray, last: OperatorSizes | None) -> None:
        self._sparse: LiftedMatrix | None = None
        with suppress(
            np.linalg.LinAlgError
        ):  # an inner solve may be singular without its operators
            matrix.sparse_part.with_response(x)
            self._sparse = matrix.sparse_part
        self._shape = matrix.shape
        if last is not None and _typical(x - last._x) <= _MOVED * _typical(last._x):
            self._x, self._gains = last._x, last._gains
        else:
            self._x, self._gains = x.copy(), self._measured(matrix, x)

    def _measured(self, matrix: OperatorMatrix, x: np.ndarray) -> np.ndarray:
        """Each row's terms from the operators, for an x like this one of unit size."""
        smooth = np.abs(x) / size if (size := _typical(x)) else np.ones(x.size)
        rough = smooth * np.random.default_rng(0).uniform(-1.7, 1.7, x.size)
        first, second, both = (matrix.times(v) for v in (smooth, rough, smooth + rough))
        # A transform spreads its rounding over all rows, also those that it hardly reaches.
        rounding = np.abs(first + second - both) / _EPSILON
        first, second = self._by_operators(first, smooth), self._by_operators(second, rough)
        # Rows that have no operator in them keep their own units.
        even = rough if not size else np.random.default_rng(1).uniform(-1, 1, x.size)
        reach = self._by_operators(matrix.times(even), even) if size else second
        is_reached = reach > 100 * _EPSILON * self._of_sparse_part(np.abs(even))
        sizes = np.where(is_reached, first + second + rounding, 0.0)
        starts = np.arange(0, sizes.size, _NEIGHBOURS)
        means = np.add.reduceat(sizes, starts) / np.diff(starts, append=sizes.size)
        return is_reached * np.repeat(means, _NEIGHBOURS)[: sizes.size]

    def _by_operators(self, product: np.ndarray, v: np.ndarray) -> np.ndarray:
        return np.abs(product if self._sparse is None else product - self._sparse.times(v))

    def _of_sparse_part(self, sizes: np.ndarray) -> np.ndarray:
        if self._sparse is None:
            return np.zeros(self._shape[0])
        return (self._sparse.sizes @ np.abs(self._sparse.with_response(sizes)))[: self._shape[0]]

    def __matmul__(self, sizes: np.ndarray) -> np.ndarray:
        return self._of_sparse_part(sizes) + self._gains * _typical(sizes)

    def __rmatmul__(self, weights: np.ndarray) -> np.ndarray:
        shared = weights @ self._gains / self._shape[1]
        if self._sparse is None:
            return np.full(self._shape[1], shared)
        whole = np.abs(self._sparse.with_multipliers(weights)) @ self._sparse.sizes
        return whole[: self._shape[1]] + shared


def _typical(values: np.ndarray) -> float:
    """The root mean square, without overflow."""
    largest = np.abs(values).max()
    return float(largest and largest * np.linalg.norm(values / largest) / values.size**0.5)
