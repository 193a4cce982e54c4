"""`linearize`: the Jacobian as an operator, applied and solved with but never formed.

The plan's sparse matrix [[A, B], [C, D]] has the shared quantities as further unknowns, so that
J = A - B D⁻¹ C. A product goes through its blocks in turn, and a solve factors it whole.
"""

import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.sparse.linalg import LinearOperator

from lifter_runtime.api.arguments import Unknown, as_point
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.direct.bordered import BorderedSolver, Factorization, SingularMatrix
from lifter_runtime.linalg.paths import without_idle_infinities
from lifter_runtime.linalg.patterns import entry_rows, nonzeros, with_data
from lifter_runtime.linalg.reach import Blocks
from lifter_runtime.linalg.triangular import Substitution
from lifter_runtime.planning.branch import record
from lifter_runtime.planning.cutting import Mode


def linearize(
    f: Callable[..., Any],
    x: Any,
    args: tuple[Any, ...] = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    wrt: str | int | None = None,
) -> "Linearization":
    """The Jacobian of `f` at x as a SciPy `LinearOperator`, which is never formed.

    `J @ V`, `J.T @ W`, `J.solve(b)` and `J.T.solve(g)` stay cheap where a sum or a recurrence
    makes J dense. `f` needs no decorator, and is called once.
    """
    call, x = Unknown(f, wrt).with_others(args, kwargs), as_point(x)
    if x.size == 0:
        raise ValueError("x is empty")
    branch, _ = record(call, x, Mode(named=False))
    shape = branch.plan.num_outputs, branch.plan.num_inputs
    return Linearization(_Bordered(branch.whole_jacobian(x.ravel()), shape))


class Linearization(LinearOperator):
    """A Jacobian at one point, or its transpose. Vectors are x and F ravelled in C order."""

    def __init__(self, matrix: "_Bordered", transposed: bool = False) -> None:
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
        return self._matrix.solve(b, self._transposed)

    def _matmat(self, vectors: Any) -> Any:
        chain = self._matrix.reverse if self._transposed else self._matrix.forward
        if issparse(vectors):
            if vectors.dtype.kind == "c":
                return self._matmat(vectors.real) + 1j * self._matmat(vectors.imag)
            return chain.sparse(csr_array(vectors, dtype=float))
        vectors = np.asarray(vectors)
        if vectors.dtype.kind == "c":  # each real and imaginary part becomes a column
            parts = chain.dense(np.ascontiguousarray(vectors, complex).view(float))
            return np.ascontiguousarray(parts).view(complex)
        return chain.dense(vectors.astype(float, copy=False))

    def _matvec(self, vector: Array) -> Array:
        return self._matmat(vector.reshape(-1, 1))

    def _transpose(self) -> "Linearization":
        return Linearization(self._matrix, not self._transposed)

    _adjoint = _transpose

    def _rmatvec(self, vector: Array) -> Array:
        return self._transpose()._matvec(vector)

    def _rmatmat(self, vectors: Any) -> Any:
        return self._transpose()._matmat(vectors)


class _Bordered:
    """[[A, B], [C, D]], with A of this shape: what an operator and its transpose share."""

    def __init__(self, whole: csr_array, shape: tuple[int, int]) -> None:
        self.shape, self._whole = shape, whole
        self._is_finite = bool(np.isfinite(whole.data).all())
        if not self._is_finite:
            self._whole = with_data(whole, self._without_idle_infinities())
            self._is_finite = bool(np.isfinite(self._whole.data).all())
        self._factors: Factorization | None = None
        self._lock = threading.Lock()

    def _without_idle_infinities(self) -> Array:
        whole, (outputs, inputs) = self._whole, self.shape
        # The vertices are the columns, and then the outputs. Any other row defines a column.
        rows = entry_rows(whole).astype(np.intp)
        targets = np.where(rows < outputs, rows + whole.shape[1], rows - outputs + inputs)
        ends = np.arange(inputs), np.arange(outputs) + whole.shape[1]
        return without_idle_infinities(whole.indices, targets, whole.data, *ends)

    @cached_property
    def _blocks(self) -> Blocks:
        # With no stored zeros, none can meet an infinity in a vector.
        return Blocks.split(nonzeros(self._whole), *self.shape)

    @cached_property
    def forward(self) -> "_Chain":
        return _Chain(self._blocks, self._is_finite)

    @cached_property
    def reverse(self) -> "_Chain":
        return _Chain(self._blocks.T, self._is_finite)

    def solve(self, b: Array, transposed: bool) -> Array:
        if not self._is_finite:
            raise np.linalg.LinAlgError(
                "the Jacobian has infinite or NaN entries at this x, so it can't be solved with"
            )
        padded = np.zeros((self._whole.shape[0], *b.shape[1:]), np.result_type(b, float))
        padded[: len(b)] = b
        try:
            with self._lock:
                if self._factors is None:
                    self._factors = BorderedSolver(self._whole).factor(self._whole.data)
            return self._factors.solve(padded, transposed)[: len(b)]
        except SingularMatrix:
            raise SingularMatrix(
                "the Jacobian is singular at this x. For a least-squares solution, pass the "
                "operator to scipy.sparse.linalg.lsmr"
            ) from None


class _Chain:
    """Multiplies by A - B D⁻¹ C, from the right."""

    def __init__(self, blocks: Blocks, is_finite: bool) -> None:
        self._A, self._B, self._C, self._links = blocks.A, blocks.B, blocks.C, -blocks.links
        self._substitution, self._is_finite = Substitution(self._links), is_finite

    def dense(self, vectors: Array) -> Array:
        shared = self._C @ vectors
        # Only sparse products skip the zeros that would turn an infinity into a NaN.
        if not (self._is_finite and np.isfinite(shared).all()):
            return self.sparse(csr_array(vectors)).toarray()
        product = self._A @ vectors
        if shared.size:
            product -= self._B @ self._substitution.dense(self._links, shared)
        return product

    def sparse(self, vectors: csr_array) -> csr_array:
        vectors = nonzeros(vectors)
        shared = self._substitution.sparse(self._links, self._C @ vectors)
        product = self._A @ vectors - self._B @ nonzeros(shared)
        product.sort_indices()
        return product
