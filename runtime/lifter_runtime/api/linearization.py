"""`linearize`: the Jacobian as an operator, applied and solved with but never formed."""

from collections.abc import Callable, Mapping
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
from lifter_runtime.linalg.operator_matrix import OperatorMatrix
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

    def __init__(self, matrix: LiftedMatrix | OperatorMatrix, transposed: bool = False) -> None:
        super().__init__(np.float64, matrix.shape[::-1] if transposed else matrix.shape)
        self._matrix, self._transposed = matrix, transposed

    def solve(self, b: Any) -> Array:
        """The v for which `self @ v` is b, a vector or a matrix with one in each column.

        The first solve makes the factorisation that J and J.T share. Raises
        `numpy.linalg.LinAlgError` if the Jacobian is singular or not finite.
        """
        rows, columns = self.shape
        if rows != columns:
            raise ValueError(
                f"solve needs a square Jacobian, but this one is {rows:,} x {columns:,}. "
                "Use lifter.least_squares, or pass the operator to scipy.sparse.linalg.lsmr"
            )
        b = b.toarray() if issparse(b) else np.asarray(b)
        if b.ndim not in (1, 2) or b.shape[0] != rows:
            raise ValueError(
                f"the right-hand side has shape {b.shape}, but must be ({rows},) or ({rows}, k). "
                "Ravel a residual that has several dimensions"
            )
        if not self._matrix.is_finite:
            raise np.linalg.LinAlgError(
                "the Jacobian has infinite or NaN entries at this x, so it can't be solved with"
            )
        try:
            return self._matrix.solve(b, self._transposed)
        except SingularMatrix:
            raise SingularMatrix(
                "the Jacobian is singular at this x. For a least-squares solution, pass the "
                "operator to scipy.sparse.linalg.lsmr"
            ) from None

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
        return Linearization(self._matrix, not self._transposed)

    _adjoint = _transpose

    def _rmatvec(self, vector: Array) -> Array:
        return self._transpose()._matvec(vector)

    def _rmatmat(self, vectors: Any) -> Any:
        return self._transpose()._matmat(vectors)
