"""A linear solve: its answer y is an unknown, with the equations A y - b.

The library's own *routine* finds y, from the arrays that hold the matrix and then b. A `System`
calls it again at each x, so it must be picklable.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import direct_solver
from lifter_runtime.rules.numpy.complex_numbers import join, split
from lifter_runtime.rules.numpy.pairs import Pair
from lifter_runtime.rules.operands import convert
from lifter_runtime.rules.solves.kept import ConstantFactors, Routine, if_equivalent
from lifter_runtime.rules.solves.matrices import Matrices
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import adopt, any_depends, depends
from lifter_runtime.tracing.values.implicit import implicit
from lifter_runtime.tracing.values.primitives import move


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
    a: TracedArray,
    value: Array | None = None,
    factor: Callable[[Array], Routine] | None = None,
) -> Any:
    """`solved`, for a routine that factors its matrix at each call.

    A `System` factors a constant matrix once, for all the solves with it and for every x. It uses
    `factor(a)` if the library has that step on its own, and otherwise our direct solver.
    """
    b = asarray(b)
    if depends(a) or matrix.data.ndim > 1 or b.ndim > 2:
        return solved(name, matrix, b, routine, a, value=value)
    value = routine(a.__values__, b.__values__) if value is None else value
    ours = partial(_factored, matrix.pattern, matrix.data.__values__)
    factoring = ours if factor is None else partial(factor, a.__values__)
    kept = ConstantFactors.made_by(if_equivalent, factoring, partial(routine, a.__values__), len(b))
    return solved(name, matrix, b, kept, value=value)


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
