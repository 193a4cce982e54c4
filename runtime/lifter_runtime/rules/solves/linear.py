"""A linear solve: its answer y is an unknown, with the equations A y - b.

The library's own *routine* finds y, from the arrays that hold the matrix and then b. A `System`
calls it again at each x, so it must be picklable.
"""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import direct_solver
from lifter_runtime.rules.numpy.complex_numbers import join, split
from lifter_runtime.rules.numpy.pairs import Pair
from lifter_runtime.rules.operands import convert
from lifter_runtime.rules.solves.matrices import Matrices
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import adopt, any_depends, depends
from lifter_runtime.tracing.values.implicit import implicit
from lifter_runtime.tracing.values.primitives import move

type Routine = Callable[..., Array]


def solved(
    name: str,
    matrix: Matrices,
    b: Any,
    routine: Routine,
    *operands: Any,
    value: Array | None = None,
) -> Any:
    """The traced answer of `routine(*operands, b)`, whose `value` may be known already."""
    b = asarray(b)

    def residual(y: TracedArray) -> Any:
        return (matrix.times(y[..., None])[..., 0] if b.ndim == 1 else matrix.times(y)) - b

    return found_by(name, residual, routine, *operands, b, value=value)


def found_by(
    name: str,
    residual: Callable[[TracedArray], Any],
    routine: Routine,
    *operands: Any,
    value: Array | None = None,
) -> Any:
    """`routine(*operands)`, given the equations that it satisfies. Any of these may be complex."""
    arrays = [asarray(operand) for operand in operands]
    answer = routine(*[array.__values__ for array in arrays]) if value is None else value
    if not any_depends(arrays) or not answer.size:
        return adopt(answer)
    y = implicit(
        name,
        _parts(answer),
        lambda y: _traced_parts(residual(_from_parts(y, answer.dtype))),
        partial(_solve_again, routine, [array.dtype for array in arrays], answer.shape),
        *map(_traced_parts, arrays),
    )
    return convert(_from_parts(y, answer.dtype), answer.dtype)


def solved_anew(
    name: str,
    matrix: Matrices,
    b: Any,
    routine: Routine,
    *operands: Any,
    value: Array | None = None,
) -> Any:
    """The same for a routine that factors its matrix at each call.

    A `System` factors a constant matrix only once, for all the solves with it and for every x.
    """
    b = asarray(b)
    if value is None:
        value = routine(*[asarray(array).__values__ for array in (*operands, b)])
    if depends(matrix.data) or matrix.data.ndim > 1 or b.ndim > 2:
        return solved(name, matrix, b, routine, *operands, value=value)
    pattern, data = matrix.pattern, np.ascontiguousarray(matrix.data.__values__)
    key = pattern.indptr.tobytes(), pattern.indices.tobytes(), zlib.crc32(data)
    factors = _CONSTANT_MATRICES.setdefault(key, KeptFactors(partial(_factored, pattern)))
    return solved(name, matrix, b, factors, matrix.data, value=value)


class KeptFactors:
    """A routine that factors again only if its matrix has changed.

    `factor(a)` gives a function of b and of any options.
    """

    def __init__(self, factor: Callable[[Array], Routine]) -> None:
        self._factor = factor
        self._last: tuple[Array, Routine] | None = None

    def of(self, a: Array) -> Routine:
        last = self._last  # another thread may replace it
        if last is None or not np.array_equal(last[0], a):
            a = a.copy()
            last = self._last = a, self._factor(a)
        return last[1]

    def __call__(self, a: Array, b: Array, **options: Any) -> Array:
        return self.of(a)(b, **options)

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return KeptFactors, (self._factor,)


_CONSTANT_MATRICES: WeakValueDictionary[Any, KeptFactors] = WeakValueDictionary()


def _factored(pattern: csr_array, data: Array) -> Routine:
    return direct_solver(pattern).factor(data).solve


def _solve_again(
    routine: Routine, dtypes: list[Any], shape: tuple[int, ...], equation: Any, *parts: Array
) -> Array:
    if not all(np.isfinite(part).all() for part in parts):  # on which SciPy would raise
        return np.full((*shape, 2) if any(t.kind == "c" for t in dtypes) else shape, np.nan)
    arrays = [
        (part[..., 0] + 1j * part[..., 1] if dtype.kind == "c" else part).astype(dtype, copy=False)
        for part, dtype in zip(parts, dtypes, strict=True)
    ]
    return _parts(routine(*arrays))


def _parts(array: Array) -> Array:
    """Complex numbers get a last axis, for their real and imaginary parts."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def _traced_parts(array: TracedArray) -> TracedArray:
    if array.dtype.kind != "c":
        return array
    parts = split(array)
    return asarray(move(lambda *both: np.stack(both, -1), parts.real, parts.imag))


def _from_parts(y: TracedArray, dtype: np.dtype[Any]) -> Any:
    return join(Pair(y[..., 0], y[..., 1])) if dtype.kind == "c" else y
