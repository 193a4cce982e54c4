"""The direct solves of `scipy.sparse.linalg`."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array, eye_array, linalg

from lifter_runtime.errors import SINGULAR_REMEDY
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.direct.superlu import factor_in_order
from lifter_runtime.linalg.patterns import with_values
from lifter_runtime.rules.operands import setting
from lifter_runtime.rules.scipy.arguments import rule_by_name
from lifter_runtime.rules.scipy.sparse_algebra import to_dense
from lifter_runtime.rules.scipy.sparse_entries import is_sparse, read, write
from lifter_runtime.rules.scipy.sparse_zeros import mark_padded
from lifter_runtime.rules.solves.factored import Factored
from lifter_runtime.rules.solves.kept import ConstantFactors, Routine
from lifter_runtime.rules.solves.linear import solved, solved_anew
from lifter_runtime.rules.solves.matrices import Matrices
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import RULES, depends, method_rule, real, refuse
from lifter_runtime.tracing.values.implicit import failure

_SINGULAR = "its matrix is singular"


def _spsolve_routine(
    pattern: csr_array, form: str, options: dict[str, Any], data: Array, b: Array
) -> Array:
    y = linalg.spsolve(with_values(pattern, data).asformat(form), b, **options)
    if y.size and np.isnan(y).all() and np.isfinite(data).all() and np.isfinite(b).all():
        raise failure("spsolve", _SINGULAR, SINGULAR_REMEDY)
    return y


def _spsolve_factors(pattern: csr_array, form: str, ordering: str | None, data: Array) -> Routine:
    """As in `spsolve`, which factors the transpose of a CSR matrix."""
    matrix = with_values(pattern, data)
    if form == "csr":
        return partial(_factored("spsolve", matrix.T, permc_spec=ordering).solve, trans="T")
    return _factored("spsolve", matrix.tocsc(), permc_spec=ordering).solve


def _factored(name: str, matrix: csc_array, **options: Any) -> Any:
    try:
        return linalg.splu(matrix, **options)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
    raise failure(name, _SINGULAR, SINGULAR_REMEDY)


@rule_by_name(linalg.spsolve)
def _spsolve(A: Any, b: Any, **options: Any) -> Any:
    matrix, target = Matrices.sparse(A), real(A)
    columns = to_dense(b) if is_sparse(b) else asarray(b)
    columns = columns[:, 0] if columns.shape[1:] == (1,) else columns
    form = "csr" if getattr(target, "format", None) == "csr" else "csc"
    routine = partial(_spsolve_routine, matrix.pattern, form, options)
    # Without UMFPACK, `spsolve` is `splu` and its solve, to the last bit.
    is_superlu = "scikits.umfpack" not in sys.modules and matrix.data.dtype == columns.dtype
    if is_superlu and not depends(matrix.data) and matrix.pattern.shape == columns.shape[:1] * 2:
        ordering, data = options.get("permc_spec"), matrix.data.__values__
        kept = ConstantFactors.made_by(_spsolve_factors, matrix.pattern, form, ordering, data)
        y = solved("spsolve", matrix, columns, kept)
    else:
        y = solved_anew("spsolve", matrix, columns, routine, matrix.data)
    if y.ndim == 1 or not is_sparse(b):
        return y
    like = target if getattr(target, "format", None) == form else csc_array(target)
    return mark_padded(write(read(y), like))


@rule_by_name(linalg.inv)
def _inv(A: Any) -> Any:
    return _spsolve(A, eye_array(real(A).shape[0], format="csc"))


def _substitute(pattern: csr_array, lower: bool, data: Array, b: Array) -> Array:
    return linalg.spsolve_triangular(with_values(pattern, data), b, lower)


@rule_by_name(linalg.spsolve_triangular)
def _spsolve_triangular(A: Any, b: Any, lower: bool = True, unit_diagonal: bool = False) -> Any:
    matrix = Matrices.sparse(A)
    if matrix.triangle(lower) is not matrix:
        refuse(
            f"spsolve_triangular was given entries {'above' if lower else 'below'} the diagonal",
            f"Pass scipy.sparse.{'tril' if lower else 'triu'}(A)",
        )
    matrix = matrix.triangle(lower, unit_diagonal)
    routine = partial(_substitute, matrix.pattern, lower)
    return solved("spsolve_triangular", matrix, b, routine, matrix.data)


def _substitution(triangle: csc_array, trans: str) -> Routine:
    """Unlike `spsolve_triangular`, this rounds none of the entries."""
    return partial(factor_in_order(triangle).solve, trans=trans)


@method_rule(linalg.SuperLU, "solve")
def _solve_by_constant_factors(lu: Any, rhs: Any, trans: str = "N") -> Any:
    """The matrix is not known, and the product of its factors would be far denser than they are."""
    given, found = (lu.perm_r, lu.perm_c) if trans == "N" else (lu.perm_c, lu.perm_r)
    b = asarray(rhs)
    lu.solve(b.__values__, trans)  # to raise where SuperLU does
    y = b[np.argsort(given)]
    for factor in (lu.L, lu.U) if trans == "N" else (lu.U, lu.L):
        routine = ConstantFactors.made_by(_substitution, factor, trans)
        y = solved("SuperLU.solve", Matrices.sparse(factor).transposed(trans), y, routine)
    return y[found]


def _superlu(pattern: csr_array, options: dict[str, Any], data: Array) -> Any:
    return _factored("splu", with_values(pattern, data).tocsc(), **options)


def _superlu_routine(build: Callable[[Array], Any], data: Array) -> Routine:
    return build(data).solve


@rule_by_name(linalg.splu)
def _splu(A: Any, **options: Any) -> Factored:
    matrix = Matrices.sparse(A)
    build = partial(_superlu, matrix.pattern, setting(options))
    return Factored("splu", matrix, matrix.data, partial(_superlu_routine, build), build)


RULES[linalg.factorized] = lambda A: partial(Factored.solve, _splu(A))
