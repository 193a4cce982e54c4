"""`np.linalg`: solves, inverses, determinants and least squares."""

from functools import partial
from typing import Any

import numpy as np

from lifter_runtime.rules.numpy import gaussian
from lifter_runtime.rules.numpy.gaussian import MAX_COFACTOR_ORDER, Cofactors
from lifter_runtime.rules.numpy.log_determinant import sign_and_logarithm
from lifter_runtime.rules.numpy.spectra import singular_values
from lifter_runtime.rules.operands import (
    concatenated,
    inexact,
    setting,
    squared_magnitude,
)
from lifter_runtime.rules.solves.cholesky import cholesky_factor
from lifter_runtime.rules.solves.kept import lu_routine
from lifter_runtime.rules.solves.linear import solved_anew
from lifter_runtime.rules.solves.matrices import Matrices
from lifter_runtime.tracing.values.array import TracedArray, asarray, decided
from lifter_runtime.tracing.values.dispatch import adopt, depends, refuse, rule
from lifter_runtime.tracing.values.primitives import stepwise

_TINY_ORDER, _TINY_CONSTANT_ORDER = 4, 16  # above which an inner solve is about as quick
_ELIMINATED_ORDER = 12  # above it, a determinant is quicker by LAPACK
_BENIGN = 100.0  # a condition number

# Several rules first call NumPy on the values, so that they raise its `LinAlgError` where it does.


def is_tiny(a: TracedArray) -> bool:
    """Whether to trace a solve's arithmetic, which regroups and compiles with the code round it."""
    if depends(a):
        return a.shape[-1] <= _TINY_ORDER
    # A constant one is inverted, so it must be one that loses nothing by that.
    if not (a.size and a.shape[-1] <= _TINY_CONSTANT_ORDER and np.isfinite(a.__values__).all()):
        return False
    return bool((np.linalg.cond(a.__values__) < _BENIGN).all())


@rule(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    a, b = inexact(a), inexact(b)
    return _solved("np.linalg.solve", a, b, np.linalg.solve(a.__values__, b.__values__))


@rule(np.linalg.inv)
def _inv(a: Any) -> Any:
    a = inexact(a)
    value = np.linalg.inv(a.__values__)
    if gaussian.suits_cofactors(a):
        return Cofactors(a).inverse()
    return _solved("np.linalg.inv", a, adopt(np.eye(a.shape[-1], dtype=a.dtype)), value)


def _solved(name: str, a: TracedArray, b: TracedArray, value: Any) -> Any:
    if not is_tiny(a):
        return solved_anew(name, Matrices.dense(a), b, np.linalg.solve, a, value, lu_routine)
    if not depends(a):
        return adopt(np.linalg.inv(a.__values__)) @ b
    if gaussian.suits_cofactors(a):
        return Cofactors(a).inverse() @ b
    return gaussian.solve(a, b[:, None])[..., 0] if b.ndim == 1 else gaussian.solve(a, b)


def _is_for_lapack(a: TracedArray, may_be_singular: bool) -> bool:
    """Whether a determinant's slopes should come from the inverse, and not from an elimination."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    order = a.shape[-1]
    if order <= _ELIMINATED_ORDER:
        return False
    if (updates := gaussian.count_updates(a)) <= gaussian.MAX_UPDATES:
        if a.dtype.kind == "c" or updates < order**2:
            return False
        return not may_be_singular or bool(decided(stepwise(_is_regular, a)))
    if a.dtype.kind == "c":
        refuse(
            f"a complex matrix of order {a.shape[-1]} is too large for a traced determinant",
            "Its squared modulus is that of the real matrix [[a.real, -a.imag], [a.imag, a.real]]",
        )
    return True


def _is_regular(a: Any) -> Any:
    """Whether second derivatives by the inverse, whose terms cancel, keep half their digits."""
    return (np.linalg.cond(a, 1) < np.finfo(float).eps ** -0.5).all()


def _factors_of_determinant(a: TracedArray) -> list[Any]:
    """Arrays whose product along a last axis, and with each other, is the determinant."""
    if a.shape[-1] <= MAX_COFACTOR_ORDER + 1:
        return [Cofactors(a).determinant()]
    # With complete pivoting, a zero pivot leaves a block of zeros. As that block has three rows
    # at least, the first and second derivatives are zero too, whatever the pivot is replaced by.
    order, steps = gaussian.pivot_order(a, complete=True), a.shape[-1] - MAX_COFACTOR_ORDER
    a = gaussian.with_rows(gaussian.with_rows(a, order[..., 0, :]).mT, order[..., 1, :])
    gaussian.eliminate(a, steps, may_be_singular=True)
    last = Cofactors(a[..., steps:, steps:]).determinant() * stepwise(gaussian.parity, order)
    return [last, a.diagonal(0, -2, -1)[..., :steps]]


@rule(np.linalg.det)
def _det(a: Any) -> Any:
    if _is_for_lapack(a := inexact(a), may_be_singular=True):
        sign, logarithm = sign_and_logarithm(a)
        return sign * np.exp(logarithm)
    last, *pivots = _factors_of_determinant(a)
    return last * pivots[0].prod(-1) if pivots else last


@rule(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    result = type(np.linalg.slogdet([[1.0]]))
    if _is_for_lapack(a := inexact(a), may_be_singular=False):
        return result(*sign_and_logarithm(a))
    last, *pivots = _factors_of_determinant(a)
    sign, logarithm = np.sign(last), np.log(abs(last))
    if pivots:
        sign = sign * np.sign(pivots[0]).prod(-1)
        logarithm = logarithm + np.log(abs(pivots[0])).sum(-1)
    return result(sign, logarithm)


@rule(np.linalg.cholesky)
def _cholesky(a: Any, /, *, upper: bool = False) -> Any:
    a = inexact(a)
    np.linalg.cholesky(a.__values__, upper=upper)
    if not is_tiny(a):
        routine = partial(np.linalg.cholesky, upper=upper)
        return cholesky_factor("np.linalg.cholesky", a, routine, not upper)
    return gaussian.cholesky(a.mT).mT if upper else gaussian.cholesky(a)


@rule(np.linalg.matrix_rank)
def _matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    a = asarray(A)
    parts = (a.real, a.imag) if a.dtype.kind == "c" else (a,)
    return stepwise(_rank, *parts, tol=setting(tol), hermitian=hermitian, rtol=setting(rtol))


def _rank(re: Any, im: Any = None, **options: Any) -> Any:
    return np.linalg.matrix_rank(np.nan_to_num(re if im is None else re + 1j * im), **options)


def _require_full_rank(a: TracedArray, rtol: Any) -> None:
    if np.any(decided(_matrix_rank(a, rtol=rtol)) < min(a.shape[-2:])):
        refuse(
            "a least-squares matrix that depends on x has lost rank, so there is no derivative",
            "Remove its dependent columns, or add rows that regularise it",
        )


def _fitted(a: TracedArray, b: TracedArray) -> Any:
    """Least squares for tall matrices of full rank, by modified Gram-Schmidt on a and b."""
    n = a.shape[-1]
    rest, rows = concatenated([a, np.broadcast_to(b, a.shape[:-1] + b.shape[-1:])], -1), []
    for _ in range(n):
        column, rest = rest[..., :1], rest[..., 1:]
        rows.append(column.conj().mT @ rest / squared_magnitude(column).sum(-2, keepdims=True))
        rest = rest - column * rows[-1]
    solution = rows[-1]
    for k in range(1, n):
        row = rows[-1 - k]
        solution = concatenated([row[..., k:] - row[..., :k] @ solution, solution], -2)
    return solution


def _pseudo_inverse(a: TracedArray) -> Any:
    tall = a if a.shape[-2] >= a.shape[-1] else a.mT
    inverse = _fitted(tall, adopt(np.eye(tall.shape[-2])))
    return inverse if tall is a else inverse.mT


@rule(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None, *, rtol: Any = 1e-15) -> Any:
    a = inexact(a)
    _require_full_rank(a, rtol if rcond is None else rcond)
    return _pseudo_inverse(a)


@rule(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b, rcond = inexact(a), inexact(b), setting(rcond)
    _, plain_residuals, rank, singular = np.linalg.lstsq(a.__values__, b.__values__, rcond)
    eps = np.finfo(a.dtype).eps
    cutoff = eps * max(a.shape) if rcond is None else rcond if 0 < rcond < 1 else eps / 2
    columns = b.reshape(len(b), -1)
    if not depends(a):
        solution, singular = adopt(np.linalg.pinv(a.__values__, cutoff)) @ columns, adopt(singular)
    else:
        _require_full_rank(a, cutoff)
        is_tall = a.shape[0] >= a.shape[1]
        solution = _fitted(a, columns) if is_tall else _pseudo_inverse(a) @ columns
        singular = singular_values(a)
    residuals = adopt(plain_residuals)
    if plain_residuals.size:
        residuals = squared_magnitude(columns - a @ solution).sum(0)
    return solution.reshape(a.shape[1:] + b.shape[1:]), residuals, rank, singular
