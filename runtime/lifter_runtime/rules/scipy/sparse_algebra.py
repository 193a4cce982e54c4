"""Sums and products of sparse matrices, constant or not."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import sparray, spmatrix

from lifter_runtime.rules.numpy.linear_maps import along
from lifter_runtime.rules.operands import convert, narrowed
from lifter_runtime.rules.scipy.dense_matrix import dense_result, is_matrix
from lifter_runtime.rules.scipy.sparse_entries import (
    BY_POSITION,
    Entries,
    as_rows,
    attach,
    blank,
    is_sparse,
    moved,
    overwrite,
    pick,
    read,
    stored,
    summed,
    write,
)
from lifter_runtime.rules.scipy.sparse_zeros import drop_zeros, mark_padded, tracking_zeros
from lifter_runtime.rules.scipy.stencils import MAX_SLICES
from lifter_runtime.tracing.values.array import Wrapping, asarray, decided
from lifter_runtime.tracing.values.dispatch import (
    Dispatching,
    adopt,
    call,
    depends,
    method_rule,
    real,
    refuse,
    rule,
)
from lifter_runtime.tracing.values.primitives import move
from lifter_runtime.tracing.values.subclass import bare


def sparse_method(
    *names: str, owners: tuple[type, ...] = (sparray, spmatrix)
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a method of the sparse arrays and of the sparse matrices."""

    def register(traced: Callable[..., Any]) -> Callable[..., Any]:
        for owner in owners:
            method_rule(owner, *names)(tracking_zeros(traced))
        return traced

    return register


def to_dense(matrix: Any) -> Any:
    if not depends(matrix):
        return adopt(real(matrix).toarray())
    entries = read(matrix)
    return pick(entries.data, entries.numbered().toarray().reshape(real(matrix).shape))


def is_array_like(value: Any) -> bool:
    """Whether to handle this operand, or leave it to its own operator."""
    return isinstance(value, (Dispatching, Wrapping, np.ndarray, list, tuple)) or np.isscalar(value)


def _is_number(value: Any) -> bool:
    return not is_sparse(value) and is_array_like(value) and asarray(value).ndim == 0


def _transposed(entries: Entries) -> Entries:
    numbers = entries.numbered().T.tocsr()
    return Entries(numbers, pick(entries.data, numbers.data))


def _by_diagonals(matrix: Any, vector: Any) -> Any:
    """A banded product as a sum of shifted slices, which needs no index arrays."""
    target, data = real(matrix), stored(matrix)
    result = adopt(np.zeros(target.shape[0], np.result_type(data.dtype, vector.dtype, float)))
    for offset, diagonal in zip(target.offsets.tolist(), data, strict=True):
        start, stop = max(offset, 0), min(target.shape[0] + offset, len(vector), len(diagonal))
        if start < stop and (depends(band := diagonal[start:stop]) or band.__values__.any()):
            result[start - offset : stop - offset] += band * vector[start:stop]
    return result


def times_dense(matrix: Any, dense: Any, *, from_left: bool = False) -> Any:
    """`matrix @ dense`, or `dense @ matrix` if that is `from_left`."""
    target, axis = real(matrix), -1 if from_left else 0
    is_banded = target.format == "dia" and len(target.offsets) <= MAX_SLICES and not from_left
    if (
        is_banded
        and depends(matrix)
        and target.dtype.kind in "fc"
        and asarray(dense).shape == target.shape[1:]
    ):
        return _by_diagonals(matrix, asarray(dense))
    flip = from_left and target.ndim == 2
    if depends(matrix):
        entries = _transposed(read(matrix)) if flip else read(matrix)
        result = along(entries.pattern, dense, axis, entries.data)
    else:
        result = along(as_rows(target.T if flip else target), dense, axis)
    result = narrowed(result, np.result_type(target.dtype, asarray(dense).dtype))
    return result if target.ndim == 2 else move(lambda a: a.take(0, axis), result)


def _times_sparse(a: Any, b: Any) -> Any:
    like, left, right = blank(a) @ blank(b), read(a), read(b)
    if real(b).ndim == 1:
        right = _transposed(right)
    # Each entry on the left meets a whole row on the right.
    met = right.numbered()[left.columns]
    lengths = np.diff(met.indptr)
    terms = move(lambda a: np.repeat(a, lengths), left.data) * pick(right.data, met.data)
    shape = left.shape[0], right.shape[1]
    entries = summed(np.repeat(left.rows, lengths), met.indices, terms, shape)
    if not sparse.issparse(like):
        return call(np.sum, entries.data)
    return mark_padded(write(entries, like))


@sparse_method("__matmul__")
def _matmul(matrix: Any, other: Any) -> Any:
    if is_sparse(other):
        return _times_sparse(matrix, other)
    if _is_number(other):
        raise ValueError("Scalar operands are not allowed, use '*' instead")
    if not is_array_like(other):
        return NotImplemented
    result = times_dense(matrix, asarray(other))
    return dense_result(matrix, result) if is_matrix(other) else result


@sparse_method("__rmatmul__")
def _rmatmul(matrix: Any, other: Any) -> Any:
    if is_sparse(other):
        return _times_sparse(other, matrix)
    if not is_array_like(other):
        return NotImplemented
    result = times_dense(matrix, asarray(other), from_left=True)
    return dense_result(matrix, result) if is_matrix(other) else result


def mapped(matrix: Any, function: Callable[[Any], Any]) -> Any:
    """A function that keeps zeros, applied to the entries."""
    entries = read(matrix)
    return write(Entries(entries.pattern, function(entries.data)), real(matrix))


def scaled(matrix: Any, function: Callable[[Any], Any]) -> Any:
    """A linear function of the entries, which leaves them where they are in `data`."""
    if real(matrix).format in BY_POSITION:
        return mapped(matrix, function)
    return attach(real(matrix).copy(), function(asarray(stored(matrix))))


@sparse_method("dot")
def _dot(matrix: Any, other: Any) -> Any:
    return _multiply(matrix, other) if _is_number(other) else _matmul(matrix, other)


def _elementwise(operate: Callable[[Any, Any], Any], matrix: Any, other: Any) -> Any:
    """The product or the quotient at the entries of `matrix`, with broadcasting."""
    if _is_number(other):
        return scaled(matrix, lambda data: operate(data, other))
    if not (is_sparse(other) or is_array_like(other)):
        return NotImplemented
    like, entries = blank(matrix).multiply(blank(other)), read(matrix)
    shape = like.shape if like.ndim == 2 else (1, *like.shape)
    if entries.shape != shape:
        entries = read(moved(lambda a: a.multiply(np.ones(like.shape)), matrix))
    rows, columns = entries.rows, entries.columns
    if not is_sparse(other):
        factors = move(lambda a: np.broadcast_to(a, shape)[rows, columns], other)
        return write(Entries(entries.pattern, operate(entries.data, factors)), like)
    others = read(other)
    numbers = others.numbered()[rows % others.shape[0], columns % others.shape[1]]
    numbers = np.ravel(numbers) if rows.size else np.zeros(0)
    both = numbers != 0
    data = operate(entries.data[both], pick(others.data, numbers[both]))
    return mark_padded(write(summed(rows[both], columns[both], data, shape), like))


_multiply = sparse_method("multiply")(partial(_elementwise, operator.mul))
sparse_method("__mul__", "__rmul__", owners=(sparray,))(_multiply)
sparse_method("__mul__", owners=(spmatrix,))(_dot)


@sparse_method("__rmul__", owners=(spmatrix,))
def _rmul(matrix: Any, other: Any) -> Any:
    return _multiply(matrix, other) if _is_number(other) else _rmatmul(matrix, other)


@sparse_method("__truediv__")
def _divide(matrix: Any, other: Any) -> Any:
    if is_sparse(other):
        refuse("a quotient of sparse matrices has no derivative rule", "Divide their .data")
    return _elementwise(operator.truediv, matrix, other)


def _sum(name: str, combine: Callable[[Any, Any], Any], matrix: Any, other: Any) -> Any:
    if _is_number(other):
        if depends(other) or other != 0:
            raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
        return mapped(matrix, lambda data: combine(data, 0))
    if not is_sparse(other):
        if not is_array_like(other):
            return NotImplemented
        return dense_result(matrix, combine(to_dense(matrix), asarray(other)))
    like, a, b = getattr(blank(matrix), name)(blank(other)), read(matrix), read(other)
    # One sum finds the union of the patterns, and each side's place in it.
    left, right = (np.arange(1, side.data.size + 1, dtype=np.int64) for side in (a, b))
    union = a.holding(left) + b.holding(right << 32)
    data = combine(pick(a.data, union.data & 0xFFFFFFFF), pick(b.data, union.data >> 32))
    return mark_padded(write(Entries(union, data), like))


_SUMS: dict[str, Callable[[Any, Any], Any]] = {
    "__add__": operator.add,
    "__radd__": operator.add,
    "__sub__": operator.sub,
    "__rsub__": lambda a, b: b - a,
}
for _name, _combine in _SUMS.items():
    sparse_method(_name)(partial(_sum, _name.replace("__r", "__"), _combine))


def _in_place(name: str, matrix: Any, other: Any) -> Any:
    """SciPy scales in place, and adds in place by position. Otherwise Python makes a new matrix."""
    matrix, by_position = adopt(matrix), real(matrix).format in BY_POSITION
    if not (_is_number(other) if name in ("mul", "truediv") else by_position):
        return NotImplemented
    if by_position:
        result = bare(getattr(matrix, f"__{name}__")(other))
        overwrite(matrix, write(read(result), real(matrix)))
    else:
        getattr(operator, f"i{name}")(stored(matrix), other)
    return matrix


for _name in ("add", "sub", "mul", "truediv"):
    sparse_method(f"__i{_name}__")(partial(_in_place, _name))


@sparse_method("power")
def _power(matrix: Any, n: Any, dtype: Any = None) -> Any:
    if not decided(np.all(asarray(n) > 0)):  # a zero doesn't stay one
        drop_zeros(matrix)
    return mapped(matrix, lambda data: convert(data, dtype) ** n)


sparse_method("__pow__", owners=(sparray,))(_power)


@sparse_method("__pow__", owners=(spmatrix,))
def matrix_power(matrix: Any, power: int) -> Any:
    if operator.index(power) < 1:
        return adopt(sparse.linalg.matrix_power(blank(matrix), power))
    return mapped(matrix, operator.pos) if power == 1 else matrix_power(matrix, power - 1) @ matrix


_KEEP_ZERO: tuple[Any, ...] = (
    *(np.sin, np.tan, np.arcsin, np.arctan, np.sinh, np.tanh, np.arcsinh, np.arctanh, np.sqrt),
    *(np.rint, np.sign, np.floor, np.ceil, np.trunc, np.expm1, np.log1p, np.deg2rad, np.rad2deg),
)
for _ufunc in _KEEP_ZERO:
    sparse_method(_ufunc.__name__)(partial(mapped, function=partial(call, _ufunc)))
sparse_method("__abs__")(partial(mapped, function=abs))
sparse_method("__neg__")(partial(scaled, function=operator.neg))
sparse_method("conj", "conjugate")(lambda matrix, copy=True: scaled(matrix, np.conjugate))
sparse_method("real")(partial(scaled, function=lambda data: data.real.copy()))
sparse_method("imag")(partial(scaled, function=lambda data: data.imag.copy()))


@rule(sparse.kron)
@tracking_zeros
def _kron(A: Any, B: Any, format: str | None = None) -> Any:
    a, b = read(A), read(B)
    rows = np.add.outer(a.rows * b.shape[0], b.rows).ravel()
    columns = np.add.outer(a.columns.astype(np.intp) * b.shape[1], b.columns).ravel()
    data = move(np.ravel, a.data[:, None] * b.data)
    like = sparse.kron(blank(A), blank(B), format)
    return write(summed(rows, columns, data, like.shape), like)


@rule(sparse.kronsum)
def _kronsum(A: Any, B: Any, format: str | None = None) -> Any:
    like = sparse.kronsum(blank(A), blank(B), format)
    left, right = (sparse.eye_array(np.shape(real(side))[0]) for side in (B, A))
    return mark_padded(write(read(_kron(left, A, "csr") + _kron(B, right, "csr")), like))
