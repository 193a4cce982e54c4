"""`linearize`: the Jacobian as an operator, applied and solved with but never formed."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.sparse.linalg import LinearOperator

from lifter_runtime.api.arguments import Unknown
from lifter_runtime.derivatives.zeros import settled_matrix
from lifter_runtime.graph.index import Array
from lifter_runtime.lifts import Wrt
from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.mass import checked_mass
from lifter_runtime.linalg.operator_matrix import OperatorMatrix
from lifter_runtime.linalg.patterns import same_pattern, transposed
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.planning.recording import record


def linearize(
    f: Callable[..., Any],
    x: Any,
    args: tuple[Any, ...] = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    wrt: Wrt = None,
) -> Linearization:
    """The Jacobian of `f` at x as a SciPy `LinearOperator`, which is never formed.

    `J @ V`, `J.T @ W`, `J.solve(b)` and `J.T.solve(g)` stay cheap where a sum, a recurrence or
    a Fourier transform makes J dense. `f` needs no decorator.
    """
    call, x = Unknown(f, wrt).at(x, args, kwargs)
    branch, _ = record(call, x, Mode(named=False, operators=True))
    if branch.plan.has_operators:
        return Linearization(branch.operator(x.ravel()))
    return Linearization(settled_matrix(branch.lifted_jacobian(x.ravel())))


class Linearization(LinearOperator):
    """A Jacobian at one point, or its transpose. Vectors are x and F ravelled in C order."""

    def __init__(
        self,
        matrix: LiftedMatrix | OperatorMatrix,
        transposed: bool = False,
        shifts: _LastShift | None = None,
    ) -> None:
        super().__init__(np.float64, matrix.shape[::-1] if transposed else matrix.shape)
        self._matrix, self._transposed = matrix, transposed
        self._shifts = shifts or _LastShift(matrix)

    def solve(self, b: Any, shift: complex = 0.0, *, mass: Any = None) -> Array:
        """The v for which `self @ v - shift * v` is b, a vector or a matrix of columns.

        With a `mass` M, the last term is `shift * M @ v`. The first solve makes the factorisation
        that J and J.T share, and that of the last shift is kept as well. Raises
        `numpy.linalg.LinAlgError` if the matrix is singular or not finite.
        """
        rows = self._order(
            "solve", "Use lifter.least_squares, or pass the operator to scipy.sparse.linalg.lsmr"
        )
        shift, mass = _checked_shift(shift), self._own_mass(mass)
        b = b.toarray() if issparse(b) else np.asarray(b)
        if b.ndim not in (1, 2) or b.shape[0] != rows:
            raise ValueError(
                f"the right-hand side has shape {b.shape}, but must be ({rows},) or ({rows}, k). "
                "Ravel a residual that has several dimensions"
            )
        self._require_finite("it can't be solved with")
        try:
            matrix = self._shifts.at(shift, mass) if shift else self._matrix
            return matrix.solve(b, self._transposed)
        except SingularMatrix:
            raise SingularMatrix(
                f"the shift {shift} is an eigenvalue, so the shifted Jacobian is singular"
                if shift
                else "the Jacobian is singular at this x. For a least-squares solution, pass the "
                "operator to scipy.sparse.linalg.lsmr"
            ) from None

    def eigenvalues(self, k: int = 6, *, mass: Any = None) -> Array:
        """The k eigenvalues with the largest real parts, as complex numbers in descending order.

        They decide whether a steady state of x′ = f(x) is stable, or with a `mass` M, one of
        M x′ = f(x). Raises `numpy.linalg.LinAlgError` unless it can rule out others further right.
        """
        from lifter_runtime.linalg.spectra.rightmost import EigenvaluesNotFound, rightmost

        size = self._order("eigenvalues", "f must give one rate of change for each unknown")
        if isinstance(k, bool) or not isinstance(k, Integral):
            raise TypeError(f"k is the number of eigenvalues, so it must be an integer, not {k!r}")
        if not 1 <= k <= size:
            raise ValueError(f"k must be from 1 to {size:,}, the number of unknowns, but is {k}")
        mass = self._own_mass(mass)
        self._require_finite("it has no eigenvalues")
        try:
            values = rightmost(self._matrix, int(k), mass).values
        except EigenvaluesNotFound as error:
            raise EigenvaluesNotFound(f"can't find the rightmost eigenvalues: {error}") from None
        if values.size < k:
            raise ValueError(
                f"k is {k}, but with this mass only {values.size} eigenvalues are finite"
            )
        return values

    def _order(self, method: str, remedy: str) -> int:
        rows, columns = self.shape
        if rows != columns:
            raise ValueError(
                f"{method} needs a square Jacobian, but this one is {rows:,} x {columns:,}. "
                f"{remedy}"
            )
        return rows

    def _require_finite(self, consequence: str) -> None:
        if not self._matrix.is_finite:
            raise np.linalg.LinAlgError(
                f"the Jacobian has infinite or NaN entries at this x, so {consequence}"
            )

    def _own_mass(self, mass: Any) -> csr_array | None:
        """The mass that goes with the stored matrix, which is never transposed."""
        mass = checked_mass(mass, self.shape[0])
        return transposed(mass) if self._transposed and mass is not None else mass

    def _matmat(self, vectors: Any) -> Any:
        matrix = self._matrix
        if issparse(vectors):
            if vectors.dtype.kind == "c":
                return self._matmat(vectors.real) + 1j * self._matmat(vectors.imag)
            return (matrix.T if self._transposed else matrix).sparse_times(
                csr_array(vectors, dtype=float)
            )
        vectors = np.asarray(vectors)
        times = matrix.transposed_times if self._transposed else matrix.times
        if vectors.dtype.kind == "c":  # each real and imaginary part becomes a column
            parts = times(np.ascontiguousarray(vectors, complex).view(float))
            return np.ascontiguousarray(parts).view(complex)
        return times(vectors.astype(float, copy=False))

    def _matvec(self, vector: Array) -> Array:
        return self._matmat(vector.reshape(-1, 1))

    def _transpose(self) -> Linearization:
        return Linearization(self._matrix, not self._transposed, self._shifts)

    _adjoint = _transpose

    def _rmatvec(self, vector: Array) -> Array:
        return self._transpose()._matvec(vector)

    def _rmatmat(self, vectors: Any) -> Any:
        return self._transpose()._matmat(vectors)


class _LastShift:
    """J - σM for the last σ and M, whose factors serve until either changes."""

    def __init__(self, matrix: LiftedMatrix | OperatorMatrix) -> None:
        self._matrix = matrix
        self._last: tuple[complex, csr_array | None, Any] | None = None

    def at(self, shift: complex, mass: csr_array | None) -> Any:
        last = self._last
        if last is None or last[0] != shift or not _same_mass(last[1], mass):
            last = self._last = shift, mass, self._matrix.shifted(-shift, 1.0, mass)
        return last[2]


def _same_mass(one: csr_array | None, other: csr_array | None) -> bool:
    if one is None or other is None:
        return one is other
    return same_pattern(one, other) and np.array_equal(one.data, other.data)


def _checked_shift(shift: Any) -> complex:
    """A float if it is real, so that real factors do."""
    given = np.asarray(shift)
    if given.ndim or given.dtype.kind not in "iufc":
        raise TypeError(f"shift must be one real or complex number, not {shift!r}")
    if not np.isfinite(given):
        raise ValueError(f"shift must be finite, but is {shift}")
    return complex(given) if given.imag else float(given.real)
