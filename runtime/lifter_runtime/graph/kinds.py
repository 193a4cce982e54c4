"""The kinds of node, other than elementwise operations, and what each computes in NumPy.

Every value is a flat float64 array. One of size 1 stands for that number at any size, except as
an operand of `Product`, `Scan`, `Stepwise` or `Supplied`.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.graph.index import ABSENT, Array, Index


class Kind:
    """What a node computes. Equal kinds compute the same thing."""

    def evaluate(self, *operands: Array) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Input(Kind):
    """An array given at each evaluation."""

    name: str

    def __str__(self) -> str:
        return self.name


POINT = Input("z")  # the unknowns
WEIGHTS = Input("weights")  # of the rows, in a Hessian
Inputs = Mapping[Kind, Array]


@dataclass(frozen=True)
class Parameter(Kind):
    """Numbers that the user's function read. They may change while the structure stays."""

    key: int | str  # arrays are counted as they are read


SCALAR_CONSTANTS = Parameter("scalar constants")
GUARD_OUTCOMES = Parameter("guard outcomes")
PARAMETERS = Parameter("parameters")  # the arguments that stay inputs of a system
Numbers = Mapping[Parameter, Array]


@dataclass(frozen=True)
class Literal(Kind):
    """A number from a derivative rule."""

    value: float

    def evaluate(self, *operands: Array) -> Array:
        return np.array([self.value])

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True)
class Presence(Kind):
    """One where an index is present and zero where it is absent."""

    index: Index

    def evaluate(self, *operands: Array) -> Array:
        return (self.index.array >= 0).astype(float)


@dataclass(frozen=True)
class Take(Kind):
    """`operand[index]`: every slice, gather and broadcast."""

    index: Index

    def evaluate(self, *operands: Array) -> Array:
        return self.index.take(operands[0])

    def __str__(self) -> str:
        return f"take {self.index}"


@dataclass(frozen=True)
class Scatter(Kind):
    """Zeros, with each operand added at its index: every concatenation, assignment and sum."""

    size: int
    indices: tuple[Index, ...]

    @cached_property
    def is_tiling(self) -> bool:
        """Whether each position is written exactly once."""
        if sum(index.present for index in self.indices) != self.size:
            return False
        written = np.zeros(self.size + 1, dtype=bool)
        for index in self.indices:
            index.put(written, np.ones(1, dtype=bool))
        return bool(written[:-1].all())

    @cached_property
    def _at_the_end(self) -> list[Array]:
        """For each operand, which of its values go to the last position."""
        last, none = self.size - 1, np.empty(0, np.intp)
        return [
            np.flatnonzero(i.array == last) if i.bounds[1] == last else none for i in self.indices
        ]

    def evaluate(self, *operands: Array) -> Array:
        return self.fill(np.empty(self.size), *operands)

    def __str__(self) -> str:
        return f"scatter ({', '.join(map(str, self.indices))})"

    def fill(self, out: Array, *operands: Array) -> Array:
        if not self.is_tiling:
            out.fill(0.0)
        for index, values in zip(self.indices, operands, strict=True):
            if self.is_tiling:
                index.put(out, values)
            else:
                _add_at(out, index, values)
        if any(index.has_absent for index in self.indices):  # their values landed on the last one
            ends = zip(operands, self._at_the_end, strict=True)
            out[-1] = sum(values.take(at, mode="clip").sum() for values, at in ends)
        return out


def _add_at(total: Array, index: Index, values: Array) -> None:
    if values.size != index.size:
        values = np.full(index.size, values[0])
    if index.listed is None:
        summed = tuple(axis for axis, step in enumerate(index.strides) if step == 0)
        if summed:
            values = sum_axes(values.reshape(index.shape), summed)
            index = Index.strided(index.offset, values.shape, index.strides)
        if index.is_injective:
            view = index.view(total)
            view += values.reshape(index.shape)
            return
    np.add.at(total, index.array, values.ravel())


def sum_axes(values: Array, axes: tuple[int, ...]) -> Array:
    """The sum over some axes, which are kept with a length of one."""
    # NumPy reduces a short last axis one row at a time; einsum doesn't.
    if values.size > 256 and values.shape[-1] < 16 and values.dtype == float:
        kept = [axis for axis in range(values.ndim) if axis not in axes]
        return np.expand_dims(np.einsum(values, range(values.ndim), kept), axes)
    return np.add.reduce(values, axes, keepdims=True)


@dataclass(frozen=True, eq=False)
class Product(Kind):
    """A sparse matrix, whose entries are the first operand, times the second operand.

    That operand holds `vectors` of them, end to end, and so does the result.
    """

    shape: tuple[int, int]
    indptr: Array
    indices: Array
    vectors: int = 1

    def evaluate(self, *operands: Array) -> Array:
        entries, vector = operands
        if self.vectors > 1 and self.is_full:
            return (vector.reshape(self.vectors, -1) @ entries.reshape(self.shape).T).ravel()
        matrix = csr_array((entries, self.indices, self.indptr), self.shape)
        if self.vectors == 1:
            return matrix @ vector
        return (matrix @ vector.reshape(self.vectors, -1).T).T.ravel()

    @cached_property
    def is_full(self) -> bool:
        """Whether the entries are those of a dense matrix, in C order."""
        return self.columns == Index.strided(0, self.shape, (0, 1))

    @cached_property
    def rows(self) -> Index:
        return Index.of(np.repeat(np.arange(self.shape[0]), np.diff(self.indptr)))

    @cached_property
    def columns(self) -> Index:
        return Index.of(self.indices)

    @cached_property
    def diagonals(self) -> list[tuple[Index, Index]] | None:
        """If the matrix is a stencil: for each diagonal, each row's entry and its column."""
        rows, columns, height = self.rows.array, self.columns.array, self.shape[0]
        offsets = columns - rows
        distinct = np.flatnonzero(np.bincount(offsets + height)) - height
        if (
            distinct.size > min(costs.MAX_DIAGONALS, height)
            or rows.size < costs.DIAGONAL_FILL * distinct.size * height
        ):
            return None
        places = np.full((distinct.size, height), ABSENT)
        places[distinct.searchsorted(offsets), rows] = np.arange(rows.size)
        if np.count_nonzero(places != ABSENT) < rows.size:  # it has duplicates
            return None
        return [(entries, self.columns.at(entries)) for entries in map(Index.of, places)]

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Product)
            and (self.shape, self.vectors) == (other.shape, other.vectors)
            and np.array_equal(self.indptr, other.indptr)
            and np.array_equal(self.indices, other.indices)
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.indices.size))


@dataclass(frozen=True)
class Scan(Kind):
    """A running sum, product or extreme along the middle axis of `shape`."""

    function: np.ufunc
    shape: tuple[int, int, int]

    def evaluate(self, *operands: Array) -> Array:
        return self.function.accumulate(operands[0].reshape(self.shape), axis=1).ravel()


@dataclass(frozen=True)
class Stepwise(Kind):
    """Any function whose derivative is zero wherever it exists, such as a table look-up."""

    function: Callable[..., Any]
    shapes: tuple[tuple[int, ...], ...]
    settings: tuple[tuple[str, Any], ...]
    reorders: bool  # whether it gives the positions of its operand's values, as in a sort

    def evaluate(self, *operands: Array) -> Array:
        arrays = [a.reshape(shape) for a, shape in zip(operands, self.shapes, strict=True)]
        return np.asarray(self.function(*arrays, **dict(self.settings)), dtype=float).ravel()


class Supplied(Kind):
    """Code that can't be traced, with its Jacobian in the first operand. The others are constants.

    Entry k of that Jacobian is at `(rows[k], columns[k])`. `slopes` computes all the entries from
    the same operands. It is of this kind too, which is how a Hessian finds second derivatives.
    """

    @property
    def rows(self) -> Index:
        raise NotImplementedError

    @property
    def columns(self) -> Index:
        raise NotImplementedError

    @property
    def slopes(self) -> Supplied:
        raise NotImplementedError


# True while nobody will ask for derivatives, so that a guard needn't vouch for those.
values_only: ContextVar[bool] = ContextVar("values_only", default=False)


class Inexact(Supplied):
    """One whose results are only as accurate as a tolerance makes them."""

    def error(self, *operands: Array) -> Array | float:
        """How far each result may be out."""
        raise NotImplementedError
