"""A Jacobian that is known by its products, since it has transforms or wide convolutions in it.

As in `LiftedMatrix`, J = A - B D⁻¹ C. But the lifted unknowns are only those that a product can't
do without: inner solves and long recurrences. Most such Jacobians have none.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.concurrency import Lock
from lifter_runtime.linalg.iterative.inverse import OperatorInverse
from lifter_runtime.linalg.iterative.spectral import Basis
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.memory import require_memory

type Vector = np.ndarray
_PROBES = 8  # random vectors, which give a column's norm to within about a quarter


class MatrixAction(NamedTuple):
    times: Callable[[Vector, bool], Vector]  # the whole matrix, or else its transpose
    has_finite_partials: bool = True


@dataclass(eq=False)
class OperatorMatrix:
    """Vectors may be matrices with one in each column."""

    products: MatrixAction
    shape: tuple[int, int]
    num_lifted: int
    find_sparse_part: Callable[[], LiftedMatrix]
    transforms: Sequence[Basis] = ()
    is_transposed: bool = False
    is_definite: bool = False  # whether it is known to be symmetric and positive definite

    def __post_init__(self) -> None:
        self._inverses: dict[bool, OperatorInverse] = {}
        self._lock = Lock()

    @cached_property
    def T(self) -> OperatorMatrix:
        flipped = not self.is_transposed
        return replace(
            self,
            shape=self.shape[::-1],
            is_transposed=flipped,
            find_sparse_part=lambda: self.sparse_part.T,
        )

    @cached_property
    def sparse_part(self) -> LiftedMatrix:
        """The Jacobian with each operator's result held still."""
        return self.find_sparse_part()

    @cached_property
    def is_finite(self) -> bool:
        if self.products.has_finite_partials:
            return True
        return bool(np.isfinite(self._whole(np.ones(self.shape[1] + self.num_lifted))).all())

    def by_sparse_part(self, r: Vector) -> Vector:
        return self.sparse_part.solve(r, refine=False)

    def times(self, v: Vector) -> Vector:
        return by_columns(
            lambda column: self._whole(self._with_response(column))[: self.shape[0]],
            v,
            self.shape[0],
        )

    def transposed_times(self, w: Vector) -> Vector:
        return self.T.times(w)

    def sparse_times(self, vectors: csr_array) -> csr_array:
        return csr_array(self.times(vectors.toarray()))

    def column_norms(self) -> Vector:
        """An estimate."""
        probes = np.random.default_rng(0).normal(0, _PROBES**-0.5, (self.shape[0], _PROBES))
        return np.hypot.reduce(self.transposed_times(probes), axis=1)

    def scaled(self, rows: Vector) -> OperatorMatrix:
        """With its rows multiplied by these."""
        factors = np.append(rows, np.ones(self.num_lifted))

        def product(v: Vector, transposed: bool) -> Vector:
            if transposed != self.is_transposed:
                return self.products.times(factors * v, transposed)
            return factors * self.products.times(v, transposed)

        return replace(
            self,
            products=self.products._replace(times=product),
            find_sparse_part=lambda: self.sparse_part.scaled(rows),
        )

    def shifted(
        self, a: complex, b: complex, mass: csr_array | None = None
    ) -> OperatorMatrix | ComplexOperator:
        """aM + bJ, where M is from `checked_mass`."""

        def product(v: Vector, transposed: bool) -> Vector:
            weighted = v if mass is None else (mass.T if transposed else mass) @ v
            return a * weighted + b * (self.T if transposed else self).times(v)

        def sparse_part() -> LiftedMatrix:
            return self.sparse_part.shifted(a, b, mass)

        action = MatrixAction(product, self.products.has_finite_partials)
        if np.iscomplexobj(a * b):
            return ComplexOperator(action, self.shape, sparse_part, self.transforms)
        return OperatorMatrix(action, self.shape, 0, sparse_part, self.transforms)

    def formed(self) -> Vector:
        height, width = self.shape
        require_memory(height * width)
        if height < width:
            return self.T.formed().T
        matrix, seed = np.empty((width, height)), np.zeros(width)
        for number in range(width):
            seed[number - 1], seed[number] = 0.0, 1.0
            matrix[number] = self.times(seed)
        return matrix.T

    def solve(self, b: Vector, transposed: bool = False, refine: bool = True) -> Vector:
        """J⁻¹ b or J⁻ᵀ b, as accurately as rounding allows, or a `numpy.linalg.LinAlgError`.

        No iteration goes unchecked, whatever `refine` says.
        """
        with self._lock:
            if transposed not in self._inverses:
                self._inverses[transposed] = OperatorInverse(self.T if transposed else self)
            return by_columns(self._inverses[transposed].solve, b, len(b))

    def _whole(self, v: Vector) -> Vector:
        with np.errstate(all="ignore"):
            return self.products.times(v, self.is_transposed)

    def _with_response(self, v: Vector) -> Vector:
        if not self.num_lifted:
            return v
        pushed = self._whole(np.concatenate([v, np.zeros(self.num_lifted)]))[self.shape[0] :]
        return np.concatenate([v, self._lifts.solve(-pushed)])

    @cached_property
    def _lifts(self) -> OperatorInverse:
        """What solves with D. Its sparse part does so at once, unless an operator lies between."""
        (height, width), count = self.shape, self.num_lifted

        def product(u: Vector, transposed: bool) -> Vector:
            before, after = (height, width) if transposed else (width, height)
            whole = np.concatenate([np.zeros(before), u])
            return self.products.times(whole, transposed != self.is_transposed)[after:]

        def sparse_part() -> LiftedMatrix:
            D = self.sparse_part.whole[height:, width:]
            return LiftedMatrix.of(D, (count, count))

        return OperatorInverse(
            OperatorMatrix(MatrixAction(product), (count, count), 0, sparse_part, self.transforms)
        )


@dataclass(eq=False)
class ComplexOperator:
    """A square complex matrix, solved as a real one on the real parts and the imaginary parts."""

    products: MatrixAction
    shape: tuple[int, int]
    find_sparse_part: Callable[[], LiftedMatrix]
    transforms: Sequence[Basis]

    def times(self, v: Vector) -> Vector:
        return self.products.times(v, False)

    def solve(self, b: Vector, transposed: bool = False, refine: bool = True) -> Vector:
        if transposed:  # the real matrix's transpose stands for the conjugate transpose
            return _joined(self._real.T.solve(_parted(b.conj()))).conj()
        return _joined(self._real.solve(_parted(b)))

    @cached_property
    def _real(self) -> OperatorMatrix:
        def product(v: Vector, transposed: bool) -> Vector:
            if transposed:
                return _parted(self.products.times(_joined(v).conj(), True).conj())
            return _parted(self.products.times(_joined(v), False))

        size = 2 * self.shape[0]
        action = self.products._replace(times=product)
        return _PartedOperator(action, (size, size), 0, self.find_sparse_part, self.transforms)


class _PartedOperator(OperatorMatrix):
    """The real form of a `ComplexOperator`. Its sparse part stays complex, at half the order."""

    def by_sparse_part(self, r: Vector) -> Vector:
        if self.is_transposed:
            return _parted(self.sparse_part.solve(_joined(r).conj(), refine=False).conj())
        return _parted(self.sparse_part.solve(_joined(r), refine=False))


def _parted(v: Vector) -> Vector:
    return np.concatenate([v.real, v.imag])


def _joined(parts: Vector) -> Vector:
    half = len(parts) // 2
    return parts[:half] + 1j * parts[half:]


def by_columns(function: Callable[[Vector], Vector], vectors: Vector, height: int) -> Vector:
    """A real linear map of a vector, or of each column of a matrix, real or complex."""
    if vectors.dtype.kind == "c":
        parts = [by_columns(function, part, height) for part in (vectors.real, vectors.imag)]
        return parts[0] + 1j * parts[1]
    if vectors.ndim == 1:
        return function(vectors.astype(float, copy=False))
    result = np.empty((vectors.shape[1], height))
    for row, column in zip(result, vectors.T, strict=True):
        row[:] = function(column.astype(float))
    return result.T
