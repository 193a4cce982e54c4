"""Reading and making sparse matrices whose entries may depend on x.

Such a matrix is an ordinary stand-in for a real one, whose `data` is a traced array. The `lil`
and `dok` formats have no such array, so their stand-in keeps each traced entry under its position.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.patterns import nonzeros as without_zeros
from lifter_runtime.rules.numpy.complex_numbers import by_parts
from lifter_runtime.rules.operands import narrowed, nonzeros
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import adopt, depends, real, scope
from lifter_runtime.tracing.values.primitives import move, sum_into
from lifter_runtime.tracing.world.foreign_objects import ForeignObject

BY_POSITION, COMPRESSED = ("lil", "dok"), ("csr", "csc")


class Entries(NamedTuple):
    """A matrix in canonical CSR form. Only the structure of `pattern` counts."""

    pattern: csr_array
    data: TracedArray

    @property
    def rows(self) -> Array:
        return np.repeat(np.arange(self.pattern.shape[0]), np.diff(self.pattern.indptr))

    @property
    def columns(self) -> Array:
        return self.pattern.indices

    def holding(self, values: Array) -> csr_array:
        return csr_array((values, self.columns.copy(), self.pattern.indptr.copy()), self.shape)

    def numbered(self, first: int = 1) -> csr_array:
        return self.holding(np.arange(first, first + self.data.size, dtype=float))

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape


def is_sparse(value: Any) -> bool:
    return not isinstance(value, (TracedArray, list, tuple)) and sparse.issparse(real(value))


def stored(matrix: Any) -> Any:
    """`matrix.data` as the trace has it, with any zeros that SciPy would have dropped."""
    return matrix.__attribute__("data") if isinstance(matrix, ForeignObject) else matrix.data


def is_tidy(target: Any) -> bool:
    """Whether a real matrix is compressed, sorted and without repeats."""
    return target.format in COMPRESSED and target.has_canonical_format


def as_rows(matrix: Any) -> csr_array:
    """A real matrix, or a sparse vector as one row, in CSR form. It may share its memory."""
    if type(matrix) is csr_array and matrix.ndim == 2:
        return matrix
    return csr_array(matrix if matrix.ndim == 2 else matrix.reshape(1, -1))


def read(matrix: Any) -> Entries:
    """The entries of a sparse or a dense matrix, without its constant zeros."""
    if not is_sparse(matrix):
        dense = move(np.atleast_2d, matrix)
        rows, columns = np.nonzero(_counts(dense))
        return summed(rows, columns, dense[rows, columns], dense.shape)
    target = real(matrix)
    if not depends(matrix):
        pattern = as_rows(target).copy()
        pattern.sum_duplicates()
        pattern = without_zeros(pattern)
        return Entries(pattern, adopt(pattern.data))
    if target.format in BY_POSITION:
        listed = target.tocoo()
        held = dict(zip(zip(*map(list, listed.coords), strict=True), listed.data, strict=True))
        held.update(matrix.__held__)
        rows, columns = np.array(list(held)).T
        return summed(rows, columns, asarray(list(held.values())), target.shape)
    data = move(np.ravel, stored(matrix))
    if target.format == "csr" and target.ndim == 2 and _counts(data).all():
        pattern = csr_array((data.__values__, target.indices, target.indptr), target.shape)
        if pattern.has_canonical_format:
            return Entries(pattern, data)
    numbers = copy.copy(target)
    numbers.data = np.arange(1, data.size + 1).reshape(target.data.shape)
    numbers = (numbers if numbers.ndim == 2 else numbers.reshape(1, -1)).tocoo()
    if target.format != "coo":
        data = data[numbers.data - 1]
    return summed(numbers.row, numbers.col, data, numbers.shape)


def _counts(array: TracedArray) -> Array:
    """Which values are anything but a constant zero."""
    return np.ones(array.shape, bool) if array.__values__.all() else nonzeros(array)


def summed(rows: Array, columns: Array, data: Any, shape: tuple[int, ...]) -> Entries:
    """The matrix that has the sum of the values at each position."""
    data = asarray(data)
    if not (kept := _counts(data)).all():
        rows, columns, data = rows[kept], columns[kept], data[kept]
    # SciPy sorts by row in linear time. Distinct columns keep it from merging repeats.
    places = np.arange(data.size)
    by_row = csr_array((columns, (rows, places)), (shape[0], max(data.size, 1)))
    order = csr_array((by_row.indices, by_row.data, by_row.indptr), shape)
    order.sort_indices()
    is_first = np.ones(data.size + 1, bool)
    np.not_equal(order.indices[1:], order.indices[:-1], out=is_first[1:-1])
    is_first[order.indptr] = True
    if is_first.all():
        return Entries(order, data[order.data])
    numbers = np.cumsum(is_first) - 1
    places[order.data], count = numbers[:-1], int(numbers[-1])
    pattern = csr_array(
        (np.ones(count), order.indices[is_first[:-1]], numbers[order.indptr]), shape
    )
    sums = by_parts(lambda part: sum_into(part, places, count), data)
    return Entries(pattern, narrowed(sums, data.dtype))


def blank(matrix: Any) -> Any:
    """An empty matrix of the same class and shape, from which SciPy tells a result's class."""
    target = real(matrix)
    if not is_sparse(matrix):
        return target
    if target.format == "dia":  # SciPy's product fails on one that has no diagonal
        return type(target)((np.zeros((1, target.shape[1])), [0]), target.shape)
    return type(target)(target.shape)


def converted(matrix: csr_array, like: Any) -> Any:
    return type(like)(matrix if like.ndim == 2 else matrix.tocoo().reshape(-1))


def write(entries: Entries, like: Any) -> Any:
    """The stand-in for a matrix of the class of `like`."""
    if like.format == "csr" and like.ndim == 2:
        return attach(type(like)(entries.holding(entries.data.__values__)), entries.data.copy())
    return gather(converted(entries.numbered(), like), entries.data)


def pick(pool: Any, numbers: Any) -> Any:
    """The values that numbers stand for, counted from one. Zero stands for itself."""
    places = np.asarray(numbers).real.astype(np.intp)
    return move(lambda a: np.concatenate((np.zeros(1, a.dtype), a))[places], pool)


def gather(numbered: Any, pool: Any) -> Any:
    """The stand-in for a matrix, given the same with numbers into `pool` for entries."""
    if numbered.format not in BY_POSITION:
        return attach(numbered, pick(pool, numbered.data))
    listed = numbered.tocoo()
    data = pick(pool, listed.data)
    listed.data = data.__values__
    matrix = adopt(type(numbered)(listed))
    if depends(data):
        positions = zip(listed.row.tolist(), listed.col.tolist(), strict=True)
        matrix.__held__.update(p for p in zip(positions, data, strict=True) if depends(p[1]))
    return matrix


def attach(target: Any, data: TracedArray) -> Any:
    """The stand-in for a matrix that has this very array as its `data`."""
    running = scope.get()
    assert running is not None
    running.share(data)
    target.data = data.__values__
    matrix = adopt(target)
    matrix.__held__["data"] = data
    return matrix


def overwrite(matrix: Any, source: Any) -> None:
    """Give a stand-in, and the matrix behind it, the contents of another of the same class."""
    old, new = real(matrix), real(source)
    if old.format in COMPRESSED and all(
        np.array_equal(getattr(old, name), getattr(new, name)) for name in ("indptr", "indices")
    ):
        stored(matrix)[...] = stored(source)  # other arrays and matrices may share it
        return
    vars(old).clear()
    vars(old).update(vars(new))
    matrix.__held__.clear()
    matrix.__held__.update(source.__held__)


class Numbering:
    """Data movement among matrices: SciPy does it on the numbers of their entries."""

    def __init__(self) -> None:
        self.parts: list[TracedArray] = []
        self.next, self.has_dense = 1, False

    def of(self, value: Any) -> Any:
        """A sparse matrix, array or number, with a new number in place of each entry."""
        if value is None:
            return None
        if is_sparse(value) and is_tidy(real(value)):
            numbers, data = real(value).copy(), asarray(stored(value))
            numbers.data = np.arange(self.next, self.next + data.size, dtype=float)
        elif is_sparse(value):
            entries = read(value)
            numbers, data = converted(entries.numbered(self.next), real(value)), entries.data
        else:
            data, self.has_dense = asarray(value), True
            counted = np.arange(self.next, self.next + data.size, dtype=float)
            numbers = (counted.reshape(data.shape) * _counts(data))[()]
        self.parts.append(data)
        self.next += data.size
        return numbers

    def resolve(self, numbered: Any) -> Any:
        pool = move(lambda *parts: np.concatenate(parts, axis=None), *self.parts)
        return gather(numbered, pool) if sparse.issparse(numbered) else pick(pool, numbered)


def moved(function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of matrices and arrays, which may only select, copy or fill with zeros."""
    numbering = Numbering()
    return numbering.resolve(function(*map(numbering.of, operands)))
