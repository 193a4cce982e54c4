"""`scipy.sparse.linalg`: norms and linear operators."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import linalg

from lifter_runtime.rules.numpy.linear_maps import along_dense
from lifter_runtime.rules.scipy.sparse_algebra import matrix_power
from lifter_runtime.rules.scipy.sparse_entries import read
from lifter_runtime.rules.solves import krylov, sparse  # noqa: F401 (they register their rules)
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import (
    RULES,
    adopt,
    call,
    depends,
    method_rule,
    refuse,
    rule,
)
from lifter_runtime.tracing.values.primitives import move

RULES[linalg.matrix_power] = matrix_power


@rule(linalg.norm)
def _norm(x: Any, ord: Any = None) -> Any:
    if ord in (None, "fro", "f"):
        return call(np.linalg.norm, read(x).data)
    if ord not in (1, -1, np.inf, -np.inf):
        refuse(f"the sparse norm of order {ord} has no derivative rule", "Use the Frobenius norm")
    sums = call(np.ravel, abs(x).sum(0 if abs(ord) == 1 else 1))
    return sums.max() if ord > 0 else sums.min()


def _applied(operator: Any, x: Any, adjoint: bool = False) -> Any:
    """An operator, or its adjoint, times a vector or the columns of a matrix."""
    kind = type(operator).__name__.strip("_")
    parts: Any = getattr(operator, "args", ())
    if kind in ("MatrixLinearOperator", "AdjointMatrixOperator"):
        matrix = adopt(operator.A)
        return (matrix.T.conj() if adjoint else matrix) @ x
    if kind == "IdentityOperator":
        return x
    if kind == "SumLinearOperator":
        return _applied(parts[0], x, adjoint) + _applied(parts[1], x, adjoint)
    if kind == "ScaledLinearOperator":
        return (np.conj(parts[1]) if adjoint else parts[1]) * _applied(parts[0], x, adjoint)
    if kind in ("ProductLinearOperator", "PowerLinearOperator"):
        factors = parts if kind.startswith("Product") else parts[:1] * parts[1]
        for factor in factors if adjoint else factors[::-1]:
            x = _applied(factor, x, adjoint)
        return x
    if kind == "AdjointLinearOperator":
        return _applied(parts[0], x, not adjoint)
    if kind == "TransposedLinearOperator":
        return _applied(parts[0], x.conj(), not adjoint).conj()
    name = "rmatvec" if adjoint else "matvec"
    if function := getattr(operator, f"_CustomLinearOperator__{name}_impl", None):
        if x.ndim == 1:
            return asarray(adopt(function)(x)).ravel()
        columns = [asarray(adopt(function)(column)).ravel() for column in x.T]
        return move(lambda *arrays: np.stack(arrays, 1), *columns)
    matrix = operator.H if adjoint else operator
    return along_dense("a general LinearOperator", matrix.matmat, x)


@method_rule(linalg.LinearOperator, "matvec", "matmat", "dot", "__matmul__", "__mul__", "__call__")
def _times(operator: Any, x: Any, adjoint: bool = False) -> Any:
    if depends(operator) or asarray(x).ndim == 0:
        refuse("a LinearOperator can't depend on x", "Apply it first, and scale the result")
    return _applied(operator, asarray(x), adjoint)


method_rule(linalg.LinearOperator, "rmatvec", "rmatmat")(partial(_times, adjoint=True))


@method_rule(linalg.LinearOperator, "__rmatmul__", "__rmul__")
def _from_left(operator: Any, x: Any) -> Any:
    return _times(operator, asarray(x).T.conj(), adjoint=True).T.conj()
