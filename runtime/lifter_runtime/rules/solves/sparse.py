"""The solves of `scipy.sparse.linalg`: direct and iterative."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array, eye_array, linalg

from lifter_runtime.errors import SINGULAR_REMEDY
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.direct.superlu import factor_in_order
from lifter_runtime.rules.operands import setting
from lifter_runtime.rules.scipy.arguments import rule_by_name
from lifter_runtime.rules.scipy.sparse_algebra import to_dense
from lifter_runtime.rules.scipy.sparse_entries import Entries, is_sparse, read, write
from lifter_runtime.rules.scipy.sparse_zeros import mark_padded
from lifter_runtime.rules.solves.factored import Factored
from lifter_runtime.rules.solves.kept import ConstantFactors, Routine
from lifter_runtime.rules.solves.linear import solved, solved_anew
from lifter_runtime.rules.solves.matrices import Matrices
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import RULES, adopt, depends, method_rule, real, refuse
from lifter_runtime.tracing.values.implicit import failure, unsolved

_ITERATIVE = "bicg bicgstab cg cgs gcrotmk gmres lgmres minres qmr tfqmr"
_SINGULAR = "its matrix is singular"
_ITERATE_MORE = "Raise maxiter or rtol, give it a preconditioner, or use spsolve"
_PRECONDITIONERS = ("M", "M1", "M2")


def _holding(pattern: csr_array, data: Array) -> csr_array:
    return csr_array((data, pattern.indices, pattern.indptr), pattern.shape)


def _spsolve_routine(
    pattern: csr_array, form: str, options: dict[str, Any], data: Array, b: Array
) -> Array:
    y = linalg.spsolve(_holding(pattern, data).asformat(form), b, **options)
    if y.size and np.isnan(y).all() and np.isfinite(data).all() and np.isfinite(b).all():
        raise failure("spsolve", _SINGULAR, SINGULAR_REMEDY)
    return y


def _spsolve_factors(pattern: csr_array, form: str, ordering: str | None, data: Array) -> Routine:
    """As in `spsolve`, which factors the transpose of a CSR matrix."""
    matrix = _holding(pattern, data.astype(np.result_type(data, float)))
    if form == "csr":
        return partial(_by_parts, linalg.splu(matrix.T, ordering), trans="T")
    return partial(_by_parts, linalg.splu(matrix.tocsc(), ordering))


def _by_parts(lu: Any, b: Array, trans: str = "N") -> Array:
    """Real factors take no complex b."""
    if b.dtype.kind == "c":
        return lu.solve(b.real, trans) + 1j * lu.solve(b.imag, trans)
    return lu.solve(b, trans)


@rule_by_name(linalg.spsolve)
def _spsolve(A: Any, b: Any, **options: Any) -> Any:
    matrix, target = Matrices.sparse(A), real(A)
    columns = to_dense(b) if is_sparse(b) else asarray(b)
    columns = columns[:, 0] if columns.shape[1:] == (1,) else columns
    form = "csr" if getattr(target, "format", None) == "csr" else "csc"
    routine = partial(_spsolve_routine, matrix.pattern, form, options)
    factor = partial(_spsolve_factors, matrix.pattern, form, options.get("permc_spec"))
    y = solved_anew("spsolve", matrix, columns, routine, matrix.data, factor=factor)
    if y.ndim == 1 or not is_sparse(b):
        return y
    like = target if getattr(target, "format", None) == form else csc_array(target)
    return mark_padded(write(read(y), like))


def _substitute(pattern: csr_array, lower: bool, data: Array, b: Array) -> Array:
    return linalg.spsolve_triangular(_holding(pattern, data), b, lower)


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
    try:
        return linalg.splu(_holding(pattern, data).tocsc(), **options)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
    raise failure("splu", _SINGULAR, SINGULAR_REMEDY)


def _superlu_routine(build: Callable[[Array], Any], data: Array) -> Routine:
    return build(data).solve


@rule_by_name(linalg.splu)
def _splu(A: Any, **options: Any) -> Factored:
    matrix = Matrices.sparse(A)
    build = partial(_superlu, matrix.pattern, setting(options))
    return Factored("splu", matrix, matrix.data, partial(_superlu_routine, build), build)


RULES[linalg.factorized] = lambda A: partial(Factored.solve, _splu(A))


def _unwrapped(operator: Any) -> Any:
    """The matrix in an operator that `aslinearoperator` made, or else the value itself."""
    target = real(operator)
    return adopt(target.A) if type(target).__name__ == "MatrixLinearOperator" else operator


class _KrylovRoutine:
    """A routine whose first operands are named in `patterns`: a matrix's data, or an array."""

    def __init__(
        self, solver: Any, patterns: dict[str, csr_array | None], options: dict[str, Any]
    ) -> None:
        self._solver, self._patterns, self._options = solver, patterns, options

    def run(self, *arrays: Array, **more: Any) -> tuple[Array, int]:
        for (name, pattern), array in zip(self._patterns.items(), arrays[:-1], strict=True):
            more[name] = array.copy() if pattern is None else _holding(pattern, array)
        return self._solver(b=arrays[-1], **self._options, **more)

    def __call__(self, *arrays: Array) -> Array:
        y, info = self.run(*arrays)
        if info:
            raise failure(self._solver.__name__, _not_converged(info), _ITERATE_MORE)
        return y


def _not_converged(info: int) -> str:
    return f"it didn't converge in {info:,} iterations" if info > 0 else "it broke down"


def _iterate(solver: Any, b: Any, callback: Any = None, **options: Any) -> Any:
    name, b = solver.__name__, asarray(b)
    b = b[:, 0] if b.shape[1:] == (1,) else b
    matrices = {}
    for key in ("A", *_PRECONDITIONERS):
        given = _unwrapped(options.get(key))
        if not (given is None or hasattr(real(given), "matvec")):
            matrices[key] = Matrices.sparse(given)
            del options[key]
    if "A" not in matrices:
        refuse(f"{name} has a derivative rule for a matrix, not an operator", "Pass the matrix")
    patterns: dict[str, Any] = {key: matrix.pattern for key, matrix in matrices.items()}
    operands = [matrix.data for matrix in matrices.values()]
    if not isinstance(options.get("x0"), str | None):
        patterns["x0"] = None
        operands.append(asarray(options.pop("x0")))
    # The answer doesn't follow a tolerance, so one that depends on x only needs its new value.
    for key in [key for key in ("rtol", "atol") if depends(options.get(key))]:
        patterns[key] = None
        operands.append(asarray(options.pop(key)))
    shift = options.get("shift", 0.0)
    routine = _KrylovRoutine(solver, patterns, setting(options))
    report = None if callback is None else lambda state: callback(adopt(np.copy(state)[()]))
    value, info = routine.run(*[array.__values__ for array in (*operands, b)], callback=report)
    if info:
        parts = [part for array in (operands[0], b) for part in (array.real, array.imag)]
        return unsolved(name, _not_converged(info), value, *parts, remedy=_ITERATE_MORE), info
    matrix = matrices["A"]
    if shift:
        matrix = Matrices.sparse(
            write(Entries(*matrix), matrix.pattern) - shift * eye_array(b.size)
        )
    return solved(name, matrix, b, routine, *operands, value=value), info


for _name in _ITERATIVE.split():
    rule_by_name(getattr(linalg, _name))(partial(_iterate, getattr(linalg, _name)))
