"""The real BLAS routines that library code and users call directly, without their `overwrite`."""

from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import blas

from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import call, rule


def _turned(a: Any, trans: int) -> Any:
    return asarray(a).T if trans else asarray(a)


@rule(blas.ddot)
def _dot(x: Any, y: Any) -> Any:
    return asarray(x).ravel("F") @ asarray(y).ravel("F")


@rule(blas.dnrm2)
def _norm(x: Any) -> Any:
    return call(np.linalg.norm, asarray(x).ravel())


@rule(blas.dgemv)
def _times_vector(alpha: Any, a: Any, x: Any, beta: Any = 0, y: Any = 0, *, trans: int = 0) -> Any:
    return alpha * (_turned(a, trans) @ asarray(x)) + beta * asarray(y)


@rule(blas.dgemm)
def _times_matrix(
    alpha: Any, a: Any, b: Any, beta: Any = 0, c: Any = 0, trans_a: int = 0, trans_b: int = 0
) -> Any:
    return alpha * (_turned(a, trans_a) @ _turned(b, trans_b)) + beta * asarray(c)


@rule(blas.dtrsm)
def _triangular_solve(
    alpha: Any, a: Any, b: Any, side: int = 0, lower: int = 0, trans_a: int = 0, diag: int = 0
) -> Any:
    trans = int(bool(trans_a) != bool(side))
    solution = call(linalg.solve_triangular, a, _turned(b, side), trans, bool(lower), bool(diag))
    return alpha * _turned(solution, side)
