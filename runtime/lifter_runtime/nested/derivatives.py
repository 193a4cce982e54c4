"""`jacobian`, `gradient`, `hessian` and `linearize`, inside a function that is being traced."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lifter_runtime.api.arguments import Unknown
from lifter_runtime.api.functions import Derivative, require_scalar
from lifter_runtime.api.linearization import Linearization, linearize
from lifter_runtime.lifts import Wrt
from lifter_runtime.nested.calls import flattened
from lifter_runtime.rules.operands import inexact
from lifter_runtime.rules.scipy.sparse_algebra import to_dense
from lifter_runtime.rules.scipy.sparse_entries import is_sparse
from lifter_runtime.rules.solves.callbacks import solver_rule
from lifter_runtime.rules.solves.slopes import TracedJacobian, gradient_of_sum
from lifter_runtime.rules.substitutes import Substitute
from lifter_runtime.tracing.nesting import laid_out
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import copied, method_rule
from lifter_runtime.tracing.world.marks import forming_matrices


@method_rule(Derivative, "__call__")
def _derivative(derivative: Derivative, /, *args: Any, **kwargs: Any) -> Any:
    f, _, kind, dense, _ = derivative.request
    unknown = derivative.unknown.of_copy(copied(f))
    function, x, form, _ = flattened(unknown, *unknown.taken_from(args, kwargs))

    def scalar(y: Any) -> Any:
        value = function(y)
        require_scalar(value.size, kind)
        return value

    if kind == "gradient":
        return laid_out(gradient_of_sum(scalar, x), form)
    first = function if kind == "jacobian" else lambda y: gradient_of_sum(scalar, y)
    with forming_matrices():
        matrix = TracedJacobian(first, x).formed()
    return matrix.toarray() if dense else matrix


@solver_rule(linearize)
def _linearize(
    _: Any,
    f: Any,
    x: Any,
    args: Any = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    wrt: Wrt = None,
) -> TracedLinearization:
    unknown = Unknown(f, wrt)
    flat = flattened(unknown, unknown.with_others(args, kwargs), x)
    return TracedLinearization(TracedJacobian(flat.function, flat.x), False)


class TracedLinearization(Substitute):
    remedy = "Only multiply or solve with it, or with its transpose"
    dtype, ndim = np.dtype(float), 2

    def __init__(self, jacobian: TracedJacobian, transposed: bool) -> None:
        super().__init__(lambda: Linearization(jacobian.plain(), transposed))
        self._jacobian, self._transposed = jacobian, transposed
        self.shape = jacobian.shape[::-1] if transposed else jacobian.shape

    def transpose(self) -> TracedLinearization:
        return TracedLinearization(self._jacobian, not self._transposed)

    def dot(self, v: Any) -> Any:
        return self._applied(self._jacobian.times, v)

    def solve(self, b: Any) -> Any:
        return self._applied(self._jacobian.solve, b)

    def rmatvec(self, w: Any) -> Any:
        return self.transpose().dot(w)

    def __rmatmul__(self, w: Any) -> Any:  # type: ignore[override]
        return self.transpose().dot(asarray(w).T).T

    def _applied(self, operation: Any, v: Any) -> Any:
        v = to_dense(v) if is_sparse(v) else inexact(v)
        if v.ndim not in (1, 2) or len(v) != self.shape[1]:
            raise ValueError(f"a Jacobian of shape {self.shape} doesn't fit the shape {v.shape}")
        if v.dtype.kind == "c":
            return operation(v.real, self._transposed) + 1j * operation(v.imag, self._transposed)
        return operation(v, self._transposed)

    T = H = property(transpose)
    adjoint, rmatmat = transpose, rmatvec
    matvec = matmat = __matmul__ = __call__ = dot  # type: ignore[assignment]
