"""Matrix, dot, outer, Kronecker and cross products."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lifter_runtime.rules.numpy.contraction import (
    Factor,
    contract,
    is_small_product,
    small_product,
)
from lifter_runtime.rules.numpy.reductions import summed
from lifter_runtime.rules.operands import conjugated, convert, moved_axis, nonzeros, setting
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import RULES, adopt, rule, store
from lifter_runtime.tracing.values.primitives import move
from lifter_runtime.tracing.values.selection import is_lazy


def _stacked(array: TracedArray, core: str) -> Factor:
    """A stack of vectors or matrices, with its leading axes numbered from the last."""
    if array.ndim < len(core):
        raise ValueError(f"an operand of shape {array.shape} has too few dimensions")
    return Factor(array, [*range(len(core) - array.ndim, 0), *core])


def _stacked_product(a: TracedArray, left: str, b: TracedArray, right: str) -> Any:
    """The product over the axis labelled k, broadcast over the leading axes."""
    first, second = _stacked(a, left), _stacked(b, right)
    _require_aligned(a, first.labels.index("k"), b, second.labels.index("k"))
    batch = range(min(len(left) - a.ndim, len(right) - b.ndim), 0)
    return contract(first, second, [*batch, *(left + right).replace("k", "")])


def _require_aligned(a: TracedArray, i: int, b: TracedArray, j: int) -> None:
    if a.shape[i] != b.shape[j]:
        raise ValueError(
            f"shapes {a.shape} and {b.shape} are not aligned: {a.shape[i]} != {b.shape[j]}"
        )


@rule(np.matmul, np.linalg.matmul)
def matmul(a: Any, b: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    a, b = convert(asarray(a), dtype), convert(asarray(b), dtype)
    if is_lazy(a) and is_lazy(b) and a.__is_under__(b.__mask__):
        result = np.sum(a * b)
    elif is_small_product(a, b):
        result = small_product(a, b)
    elif a.ndim == b.ndim == 1 and a.dtype.kind == "f":
        _require_aligned(a, 0, b, 0)
        result = summed(a * b)
    else:
        result = _stacked_product(a, "ik" if a.ndim > 1 else "k", b, "kj" if b.ndim > 1 else "k")
    return store(out, convert(result, dtype))


@rule(np.dot, np.ndarray.dot)
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = asarray(a), asarray(b)
    if a.ndim == 0 or b.ndim == 0:
        return store(out, a * b)
    return matmul(a, b, out) if b.ndim <= 2 else store(out, _tensordot(a, b, (-1, -2)))


@rule(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b, axes = asarray(a), asarray(b), setting(axes)
    mine, theirs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    mine, theirs = normalize_axis_tuple(mine, a.ndim), normalize_axis_tuple(theirs, b.ndim)
    labels = list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(mine, theirs, strict=True):
        _require_aligned(a, i, b, j)
        labels[j] = i
    free = [label for label in (*range(a.ndim), *labels) if label not in mine]
    return asarray(contract(Factor(a, range(a.ndim)), Factor(b, labels), free))


@rule(np.inner)
def _inner(a: Any, b: Any, /) -> Any:
    a, b = asarray(a), asarray(b)
    return _dot(a, b.mT if b.ndim > 1 else b)


@rule(np.vdot)
def _vdot(a: Any, b: Any, /) -> Any:
    return matmul(conjugated(asarray(a)).ravel(), asarray(b).ravel())


@rule(np.vecdot, np.linalg.vecdot)
def _vecdot(a: Any, b: Any, /, out: Any = None, *, axis: int = -1) -> Any:
    a, b = (moved_axis(asarray(operand), axis, -1) for operand in (a, b))
    return store(out, _stacked_product(conjugated(a), "k", b, "k"))


def _matvec(a: Any, b: Any, /, out: Any = None) -> Any:
    return store(out, _stacked_product(asarray(a), "ik", asarray(b), "k"))


def _vecmat(a: Any, b: Any, /, out: Any = None) -> Any:
    return store(out, _stacked_product(conjugated(asarray(a)), "k", asarray(b), "kj"))


RULES.update({np.matvec: _matvec, np.vecmat: _vecmat})


@rule(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Any:
    arrays = [asarray(array) for array in arrays]
    # Start from the thinner end, which is where a vector is.
    if arrays[-1].size <= arrays[0].size:
        return reduce(lambda b, a: matmul(a, b), reversed(arrays))
    return reduce(matmul, arrays)


@rule(np.outer, np.linalg.outer)
def _outer(a: Any, b: Any, out: Any = None) -> Any:
    return store(out, asarray(a).reshape(-1, 1) * asarray(b).reshape(1, -1))


@rule(np.kron)
def _kron(a: Any, b: Any) -> Any:
    a, b = asarray(a), asarray(b)
    ndim = max(a.ndim, b.ndim)
    left, right = ((1,) * (ndim - array.ndim) + array.shape for array in (a, b))
    rows, columns = (
        np.flatnonzero(nonzeros(array)) if array.ndim > 1 else np.arange(array.size)
        for array in (a, b)
    )
    if rows.size * columns.size == a.size * b.size:
        terms = _outer(a, b)
    else:
        terms = adopt(np.zeros((a.size, b.size), np.result_type(a.dtype, b.dtype)))
        terms[np.ix_(rows, columns)] = _outer(a.ravel()[rows], b.ravel()[columns])
    interleaved = [axis for i in range(ndim) for axis in (i, i + ndim)]
    shape = [m * n for m, n in zip(left, right, strict=True)]
    return terms.reshape(left + right).transpose(interleaved).reshape(shape)


@rule(np.cross)
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    p, q = _components(asarray(a), axisa), _components(asarray(b), axisb)
    if not {len(p), len(q)} <= {2, 3}:
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")

    def component(i: int, j: int) -> Any:
        if i >= len(p) or j >= len(q):
            return -(p[j] * q[i])
        return p[i] * q[j] if j >= len(p) or i >= len(q) else p[i] * q[j] - p[j] * q[i]

    if len(p) == len(q) == 2:
        return asarray(component(0, 1))
    parts = [component(1, 2), component(2, 0), component(0, 1)]
    if not isinstance(parts[0], TracedArray):
        return asarray(parts)
    return move(lambda *arrays: np.stack(arrays, axisc), *parts)


def _components(array: TracedArray, axis: int) -> list[Any]:
    return list(array if array.ndim == 1 else moved_axis(array, axis, 0))


RULES[np.linalg.cross] = lambda a, b, /, *, axis=-1: _cross(a, b, axis=axis)
