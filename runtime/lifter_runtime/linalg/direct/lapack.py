"""LU factorisations by LAPACK, for dense and banded patterns.

Each class here and in `superlu` is made from a square block whose entries are positions in a
data array. Its `factor(data)` gives a `Solve`, or raises `SingularMatrix`.
"""

from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.patterns import Gather, entry_rows, ones_like

# Takes right-hand sides of shape (n, k), which it leaves unchanged, and whether to transpose.
Solve = Callable[[np.ndarray, bool], np.ndarray]

_BAND_FILL = 16  # the most band storage per entry at which LAPACK still beats SuperLU
_FEW_SOLVES = 2  # with banded factors, after which it pays to copy out their triangles
# 2⁻ᵉ by the exponent e, which counts from the end if negative. None is near to overflow.
_RECIPROCALS = np.ldexp(1.0, -np.r_[:1100, -1100:0].clip(-900, 900))


class BlockMethod(Protocol):
    def factor(self, data: np.ndarray) -> Solve: ...


def _lapack(names: tuple[str, ...], data: np.ndarray) -> list[Callable]:
    return _routines(names, data.dtype)


@cache
def _routines(names: tuple[str, ...], dtype: np.dtype) -> list[Callable]:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(names, dtype=dtype)


def reciprocal_sizes(sizes: np.ndarray) -> np.ndarray:
    """Powers of two, so that scaling by them is exact, which bring nonzero sizes close to one."""
    return _RECIPROCALS.take(np.frexp(sizes)[1])


def with_scaled_rows(solve: Solve, scales: np.ndarray) -> Solve:
    """A solver for A, given one for diag(scales) A."""
    column = scales[:, None]
    return lambda b, transposed: solve(b, True) * column if transposed else solve(b * column, False)


def reordered(solve: Solve, rows: np.ndarray | None, columns: np.ndarray) -> Solve:
    """A solver for A, given one for A[rows][:, columns]. None leaves the rows in place."""

    def solve_in_order(b: np.ndarray, transposed: bool) -> np.ndarray:
        given, found = (columns, rows) if transposed else (rows, columns)
        y = solve(b if given is None else b.take(given, 0), transposed)
        if found is None:
            return y
        x = np.empty_like(y)
        columns_used = 0 if y.shape[1] == 1 else slice(None)  # a vector is indexed more quickly
        x[:, columns_used][found] = y[:, columns_used]
        return x

    return solve_in_order


def factor_dense(matrix: np.ndarray) -> Solve:
    getrf, getrs = _lapack(("getrf", "getrs"), matrix)
    scales = reciprocal_sizes(np.maximum.reduce(np.abs(matrix), 1))
    lu, pivots, info = getrf(np.multiply(matrix, scales[:, None], order="F"), overwrite_a=True)
    if info:
        raise SingularMatrix
    # The wrapper shifts the pivots in place while it runs, so threads can't share them.
    return with_scaled_rows(lambda b, trans: getrs(lu, pivots.copy(), b, int(trans))[0], scales)


class DenseLU:
    def __init__(self, block: csr_array) -> None:
        self._gather, self._shape = Gather.dense(block), block.shape

    def factor(self, data: np.ndarray) -> Solve:
        return factor_dense(self._gather(data).reshape(self._shape))


class DenseCholesky(DenseLU):
    """For a symmetric matrix. It refuses one that isn't positive definite."""

    def factor(self, data: np.ndarray) -> Solve:
        potrf, potrs = _lapack(("potrf", "potrs"), data)
        R, info = potrf(self._gather(data).reshape(self._shape).T, clean=False, overwrite_a=True)
        if info:
            raise SingularMatrix
        return lambda b, transposed: potrs(R, b)[0]


class TridiagonalLU:
    def __init__(self, block: csr_array, offsets: np.ndarray) -> None:
        size = block.shape[0]
        places = (offsets + 1) * np.int64(size) + block.indices
        self._gather = Gather(block.data, places, 3 * size)

    def factor(self, data: np.ndarray) -> Solve:
        gttrf, gttrs = _lapack(("gttrf", "gttrs"), data)
        upper, diagonal, lower = self._gather(data).reshape(3, -1)
        *lu, info = gttrf(lower[:-1], diagonal, upper[1:], True, True, True)
        if info:
            raise SingularMatrix
        return lambda b, transposed: gttrs(*lu, b, "T" if transposed else "N")[0]


class BandLU:
    def __init__(self, block: csr_array, offsets: np.ndarray) -> None:
        self._below, self._above, self._height = _band_shape(offsets)
        places = block.indices * np.int64(self._height) + (offsets + self._below + self._above)
        self._gather = Gather(block.data, places, self._height * block.shape[0])

    def factor(self, data: np.ndarray) -> Solve:
        gbtrf, gbtrs = _lapack(("gbtrf", "gbtrs"), data)
        band, widths = self._gather(data).reshape(-1, self._height).T, (self._below, self._above)
        lu, pivots, info = gbtrf(band, *widths, overwrite_ab=True)
        if info:
            raise SingularMatrix
        is_in_order = cache(lambda: np.array_equal(pivots, np.arange(pivots.size)))
        triangles, solves = cache(lambda: self._triangles(lu)), count()

        def solve(b: np.ndarray, transposed: bool) -> np.ndarray:
            if next(solves) < _FEW_SOLVES or transposed or b.shape[1] > 1 or not is_in_order():
                return gbtrs(lu, *widths, b, pivots.copy(), int(transposed))[0]
            tbsv, lower, upper = triangles()
            x = tbsv(self._below, lower, b[:, 0], lower=True, diag=True)
            return tbsv(self._above, upper, x, overwrite_x=True)[:, None]

        return solve

    def _triangles(self, lu: np.ndarray) -> tuple[Callable, np.ndarray, np.ndarray]:
        """Where no rows were exchanged, BLAS solves with L and U in half of LAPACK's time."""
        from scipy.linalg import get_blas_funcs

        middle = self._below + self._above
        parts = lu[middle:], lu[self._below : middle + 1]
        return get_blas_funcs("tbsv", dtype=lu.dtype), *map(np.asfortranarray, parts)


class Reordered:
    """A method that works on the block with its rows and columns in another order."""

    def __init__(self, method: BlockMethod, order: np.ndarray) -> None:
        self._method, self._order = method, order

    def factor(self, data: np.ndarray) -> Solve:
        return reordered(self._method.factor(data), self._order, self._order)


def band_method(block: csr_array) -> BlockMethod | None:
    """A banded method, if the block is narrow as it stands or in reverse Cuthill-McKee order."""
    offsets = entry_rows(block) - block.indices
    height, typical = _band_shape(offsets)[2], block.nnz / block.shape[0]
    if height > 3 * typical + 1:
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        ones = ones_like(block, bool)
        order = reverse_cuthill_mckee(ones + ones.T, symmetric_mode=True).astype(np.intp)
        rank = np.empty_like(block.indices, shape=order.size)
        rank[order] = np.arange(order.size)
        new_height = _band_shape(rank[entry_rows(block)] - rank[block.indices])[2]
        if new_height < height and new_height <= _BAND_FILL * typical:
            block = block[order][:, order]
            return Reordered(_banded(block, entry_rows(block) - block.indices), order)
    return _banded(block, offsets) if height <= _BAND_FILL * typical else None


def _banded(block: csr_array, offsets: np.ndarray) -> BlockMethod:
    tridiagonal = max(_band_shape(offsets)[:2]) <= 1
    return TridiagonalLU(block, offsets) if tridiagonal else BandLU(block, offsets)


def _band_shape(offsets: np.ndarray) -> tuple[int, int, int]:
    """The diagonals below and above the main one, and the rows that LAPACK needs for them."""
    below, above = int(offsets.max(initial=0)), -int(offsets.min(initial=0))
    return below, above, 2 * below + above + 1
