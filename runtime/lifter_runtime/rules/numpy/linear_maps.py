"""A matrix applied along one axis of an array, either of them real or complex."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.operators import Operator
from lifter_runtime.linalg.patterns import nonzeros as without_zeros
from lifter_runtime.rules.numpy.complex_numbers import join, split
from lifter_runtime.rules.numpy.pairs import Pair, bilinear
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import adopt, any_depends, refuse
from lifter_runtime.tracing.values.primitives import move, product, supplied
from lifter_runtime.tracing.world.marks import lifting

# The most entries that the matrix of a dense map, such as a spline's, may have.
MAX_DENSE_ENTRIES = 2**24


def require_constant(what: str, *values: Any, remedy: str = "Keep it independent of x") -> None:
    if any_depends(values):
        refuse(f"there is no derivative rule for {what}, which depends on x here", remedy)


def along(matrix: Any, operand: Any, axis: int = 0, entries: Any = None) -> Any:
    """`matrix @ line` for each line of `operand` along an axis.

    The matrix is constant, and its zeros don't count, unless `entries` replace its `data`.
    """
    matrix, array = matrix if type(matrix) is csr_array else csr_array(matrix), asarray(operand)
    if array.shape[axis] != matrix.shape[1]:
        raise ValueError(f"dimension mismatch: {matrix.shape} and {array.shape}")

    def multiply(factor: Any, lines: Any) -> Any:
        if entries is not None:
            return _real_along(matrix, lines, axis, factor)
        if factor is not matrix:
            factor = csr_array((factor.copy(), matrix.indices, matrix.indptr), matrix.shape)
        return _real_along(without_zeros(factor), lines, axis, None)

    if entries is not None:
        factors = split(entries)
    else:
        data = matrix.data
        factors = Pair(data.real, data.imag) if data.dtype.kind == "c" else Pair(matrix)
    result = bilinear(multiply, factors, split(array))
    return result.re if result.im is None else join(result)


def _real_along(matrix: csr_array, array: Any, axis: int, entries: Any) -> Any:
    if array.ndim == 1:
        return product(matrix, array, entries)
    lines = move(lambda a: np.moveaxis(a, axis, -1), array)
    count, (rows, columns) = prod(lines.shape[:-1]), matrix.shape
    copies = np.arange(count)[:, None]
    block_diagonal = csr_array(
        (
            np.tile(matrix.data, count),
            (matrix.indices + columns * copies).ravel(),
            np.append(0, matrix.indptr[1:] + matrix.nnz * copies),
        ),
        (count * rows, count * columns),
    )
    if entries is not None:
        entries = move(lambda a: np.tile(a, count), entries)
    flat = product(block_diagonal, move(np.ravel, lines), entries)
    shape = (*lines.shape[:-1], rows)
    return move(lambda a: np.ascontiguousarray(np.moveaxis(a.reshape(shape), -1, axis)), flat)


def stays_an_operator(width: int, entries: int) -> bool:
    """For a map whose results each read `width` values, and whose matrix has so many entries."""
    prefers = lifting.get().operators and width > costs.WIDE_KERNEL
    return prefers or entries > MAX_DENSE_ENTRIES


def applied(kind: Operator, *arrays: Any) -> Any:
    """An operator's flat, real result. The arrays hold float64 or complex128."""
    flat = [array.ravel().view(float) for array in arrays]
    values = kind.evaluate(*[array.__values__ for array in flat])
    return supplied(kind, values, *flat) if any_depends(flat) else adopt(values)


def require_moderate(what: str, entries: int) -> None:
    if entries > MAX_DENSE_ENTRIES:
        refuse(
            f"{what} couples every value with every other, which takes {entries:,} entries here; "
            f"the limit is {MAX_DENSE_ENTRIES:,}",
            "Use a sparse operator, or make its result an unknown with a sparse equation",
        )


def along_dense(what: str, linear: Callable[[Array], Array], operand: Any, axis: int = 0) -> Any:
    """A library's linear map of the columns of an array, as the matrix it makes of the identity."""
    array = asarray(operand)
    require_moderate(what, array.size * array.shape[axis])
    return along(linear(np.eye(array.shape[axis])), array, axis)
