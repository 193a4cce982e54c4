"""The direct solver for lifted matrices: a sparse core with a few long rows and columns.

    solver = BorderedSolver(pattern)      # once per pattern
    factors = solver.factor(matrix.data)  # once per matrix, real or complex
    x = factors.solve(b)                  # b has shape (n,) or (n, k)
    y = factors.solve(g, transposed=True)

A fast method is tried first. Every solution is refined and checked against the whole matrix, and
if the check fails, a slower method that pivots across the border takes over.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.concurrency import lock_of
from lifter_runtime.linalg.direct.border import Border, find_border, take
from lifter_runtime.linalg.direct.lapack import (
    BlockMethod,
    DenseCholesky,
    DenseLU,
    Solve,
    band_method,
)
from lifter_runtime.linalg.direct.schur import BorderLast, SchurComplement
from lifter_runtime.linalg.direct.superlu import DiagonalPivotLU, RowPivotLU, core_diagonal
from lifter_runtime.linalg.direct.supernodal import Kind, Supernodal
from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.libraries import rslab
from lifter_runtime.linalg.patterns import (
    Products,
    column_counts,
    numbered,
    same_pattern,
    transposed,
    transposed_view,
)
from lifter_runtime.linalg.vectors import all_finite, highest

_SMALL = 64
_DENSE_SHARE = 0.2
_MOSTLY_FULL = 0.5  # from this share of entries, dense products are quicker and no larger
_NARROW_BORDER = 32
_SUPERNODAL_ENTRIES = 30_000  # below this, SuperLU factors as quickly, and solves more quickly
_ASYMMETRY = 1e-14  # as much as adding in another order leaves
_REFINEMENTS = 8
# Backward errors, in units of the rounding error of one row's product.
ACCURATE, _ACCEPTABLE, _USELESS = 2.0, 1e3, 1e10
_EPSILON, _TINY = np.finfo(float).eps, np.finfo(float).tiny


class BorderedSolver:
    """What all matrices with one square CSR pattern share. It may be used from several threads."""

    def __init__(self, pattern: csr_array, symmetric: bool = False) -> None:
        size = pattern.shape[0]
        if pattern.shape != (size, size):
            raise ValueError(f"the matrix must be square, but has shape {pattern.shape}")
        self.positions = numbered(pattern)
        self.positions.indices, self.positions.indptr = (
            pattern.indices.copy(),
            pattern.indptr.copy(),
        )
        self.is_dense = size <= _SMALL or pattern.nnz >= _DENSE_SHARE * size**2
        self._rows = _Rows(self.positions)
        self._is_always_symmetric = symmetric
        self._supernodal: dict[Kind, BlockMethod] = {}

    def factor(self, data: np.ndarray, nearby: np.ndarray | None = None) -> CheckedFactors:
        """Factor the matrix with these values, which must not change while the result is in use.

        This or a later solve raises `SingularMatrix` if the matrix is singular. `nearby` are the
        values of a close matrix that needs no pivoting, whose factors may do, with refinement.
        """
        data = np.asarray(data, complex if data.dtype.kind == "c" else float)
        return CheckedFactors(self._rows, data, self._attempts(data, nearby))

    def check(self, data: np.ndarray, transposed: bool) -> BackwardError:
        return BackwardError(self._rows, data, transposed)

    def _attempts(self, data: np.ndarray, nearby: np.ndarray | None) -> Iterator[Solve]:
        if nearby is not None and not (self.is_dense or self._banded):
            yield from islice(self._attempts(nearby, None), 1)
        for method in self._methods(data):
            try:
                yield method.factor(data)
            except SingularMatrix:
                continue

    def _methods(self, data: np.ndarray) -> Iterator[BlockMethod]:
        if self.is_dense:
            if self._is_always_symmetric and np.isrealobj(data):
                yield self._cholesky
            yield self._dense
            return
        if self._banded:
            yield self._banded
        else:
            if data.size >= _SUPERNODAL_ENTRIES and rslab() and np.isfinite(data).all():
                yield from self._supernodal_methods(data)
            if self._has_diagonal(data):
                yield self._diagonal_pivots
        yield self._row_pivots

    def _supernodal_methods(self, data: np.ndarray) -> Iterator[BlockMethod]:
        border, known = self.border, self._supernodal
        if self._has_diagonal(data) and np.array_equal(border.rows, border.columns):
            kind: Kind = "symmetric" if self._is_symmetric(data) else "diagonal pivots"
            if kind not in known:
                known[kind] = Supernodal(self.positions, kind)
            yield known[kind]
        if "delayed pivots" in known:
            yield known["delayed pivots"]
        # Rows that were matched for another matrix may not suit this one.
        known["delayed pivots"] = Supernodal(self.positions, "delayed pivots")
        yield known["delayed pivots"]

    def gains_by_symmetry(self, data: np.ndarray) -> bool:
        """If so, scaling its rows and columns apart would double the work."""
        is_large = data.size >= _SUPERNODAL_ENTRIES and not (self.is_dense or self._banded)
        return is_large and bool(rslab()) and self._has_diagonal(data) and self._is_symmetric(data)

    def _has_diagonal(self, data: np.ndarray) -> bool:
        return self._core_diagonal is not None and bool(data[self._core_diagonal].all())

    def _is_symmetric(self, data: np.ndarray) -> bool:
        if self._is_always_symmetric or self._mirror is None:
            return self._is_always_symmetric
        return bool((np.abs(data - data[self._mirror]) <= _ASYMMETRY * np.abs(data)).all())

    @cached_property
    def _mirror(self) -> np.ndarray | None:
        """Where each entry's mirror image is, if all have one."""
        other = transposed(self.positions)
        return other.data if same_pattern(self.positions, other) else None

    @cached_property
    def border(self) -> Border:
        return find_border(self.positions)

    @cached_property
    def _cholesky(self) -> BlockMethod:
        return DenseCholesky(self.positions)

    @cached_property
    def _dense(self) -> BlockMethod:
        return DenseLU(self.positions)

    @cached_property
    def _banded(self) -> BlockMethod | None:
        block, border = self.positions, self.border
        if not border.size:
            return band_method(block)
        size = block.shape[0]
        if border.size > min(max(_NARROW_BORDER, 2 * block.nnz / size), size / 2):
            return None
        core = band_method(take(block, ~border.rows, ~border.columns))
        return core and BorderLast(SchurComplement(block, border), core)

    @cached_property
    def _core_diagonal(self) -> np.ndarray | None:
        return core_diagonal(self.positions, self.border)

    @cached_property
    def _diagonal_pivots(self) -> BlockMethod:
        return DiagonalPivotLU(self.positions, self.border)

    @cached_property
    def _row_pivots(self) -> BlockMethod:
        return RowPivotLU(self.positions, self.border)


class _Rows:
    """What the check of a solution needs to know of the pattern."""

    def __init__(self, pattern: csr_array) -> None:
        self._pattern, self.count = pattern, pattern.shape[0]
        self.products = Products(pattern, _MOSTLY_FULL)
        self._rounding: dict[bool, np.ndarray] = {}

    def rounding(self, transposed: bool) -> np.ndarray:
        """The relative error of each row's product, as a column."""
        if transposed not in self._rounding:
            counts = column_counts(self._pattern) if transposed else np.diff(self._pattern.indptr)
            self._rounding[transposed] = ((counts + 4.0) * _EPSILON)[:, None]
        return self._rounding[transposed]


class CheckedFactors:
    """Solves with one matrix, or its transpose, any number of times."""

    def __init__(self, rows: _Rows, data: np.ndarray, attempts: Iterator[Solve]) -> None:
        self._rows, self._data, self._attempts = rows, data, attempts
        self._checks: dict[bool, BackwardError] = {}
        with np.errstate(all="ignore"):
            solve = next(attempts, None) if rows.count else lambda b, transposed: b.copy()
        if solve is None:
            raise SingularMatrix
        self._solve = solve

    def solve(self, b: np.ndarray, transposed: bool = False, refine: bool = True) -> np.ndarray:
        """The solution, shaped like b. `transposed` does not conjugate.

        `refine=False` skips the check and the refinement, for a caller that iterates anyway.
        """
        b, size = np.asarray(b), self._rows.count
        if b.ndim not in (1, 2) or b.shape[0] != size:
            raise ValueError(f"the right-hand side has shape {b.shape}, but needs {size} rows")
        if b.dtype.kind == "c" and self._data.dtype.kind != "c":
            real, imaginary = (self.solve(part, transposed, refine) for part in (b.real, b.imag))
            return real + 1j * imaginary
        columns = np.asarray(b[:, None] if b.ndim == 1 else b, self._data.dtype)
        if not b.size:
            return columns.reshape(b.shape).copy()
        with np.errstate(all="ignore"):
            if refine and all_finite(columns):
                return self._checked(columns, transposed).reshape(b.shape)
            return self._solve(columns, transposed).reshape(b.shape)

    def _checked(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        if transposed not in self._checks:
            self._checks[transposed] = BackwardError(self._rows, self._data, transposed)
        while True:
            solve = self._solve
            x, error = _refined(solve, b, transposed, self._checks[transposed])
            if error <= _ACCEPTABLE:
                return x
            with lock_of(self):
                if self._solve is solve:
                    self._solve = next(self._attempts, solve)
            if self._solve is solve:
                if error <= _USELESS:
                    return x
                raise SingularMatrix


class BackwardError:
    """Measures a residual, row by row, against the rounding error of computing it.

    This is the componentwise backward error of Oettli and Prager (1964).
    """

    def __init__(self, rows: _Rows, data: np.ndarray, transposed: bool) -> None:
        self.matrix, self.sizes = rows.products(data), rows.products(np.abs(data))
        if transposed:
            self.matrix, self.sizes = transposed_view(self.matrix), transposed_view(self.sizes)
        self._rounding = rows.rounding(transposed)

    def __call__(self, x: np.ndarray, residual: np.ndarray) -> float:
        allowed = self.rounding(x)
        error = highest(np.divide(np.abs(residual), allowed, out=allowed))
        return np.inf if math.isnan(error) else error

    def rounding(self, x: np.ndarray) -> np.ndarray:
        magnitudes = np.abs(x)
        # Entries that have decayed to nothing can't be held to their own size.
        magnitudes += 1e-10 * (highest(magnitudes) if x.shape[1] == 1 else magnitudes.max(axis=0))
        allowed = self.sizes.dot(magnitudes)
        allowed *= self._rounding
        allowed += _TINY
        return allowed


def _refined(
    solve: Solve, b: np.ndarray, transposed: bool, measure: BackwardError
) -> tuple[np.ndarray, float]:
    x = best = solve(b, transposed)
    best_error = np.inf
    for _ in range(_REFINEMENTS):
        residual = measure.matrix.dot(x)
        np.subtract(b, residual, out=residual)
        error = measure(x, residual)
        improving = error < best_error / 2
        if error < best_error:
            best, best_error = x, error
        if error <= ACCURATE or not improving:
            break
        x = x + solve(residual, transposed)
    return best, best_error
