"""Eigenvalues and eigenvectors of Hermitian matrices, and singular values and vectors.

LAPACK finds the eigenvectors V anew at each point, and they count as constants. Then VᴴAV is
diagonal at that point, and its entries carry all the dependence on x. Perturbation theory of second
order in its other entries, which are zero there, gives exact first and second derivatives.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.numpy.ufuncs import choose
from lifter_runtime.rules.numpy.undefined import refusing
from lifter_runtime.rules.operands import (
    concatenated,
    conjugated,
    convert,
    inexact,
    nonzeros,
    squared_magnitude,
)
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import adopt, call, rule
from lifter_runtime.tracing.values.primitives import stepwise

_EPSILON = np.finfo(float).eps
_REMEDY = "Start from a point where they differ, or use det, trace, solve or cholesky instead."
_TIED_VALUES = f"repeated eigenvalues or singular values have no second derivative. {_REMEDY}"
_TIED_VECTORS = (
    f"the vectors of repeated eigenvalues or singular values have no derivative. {_REMEDY}"
)
_SPARE_VECTORS = (
    "singular vectors beyond the rank are arbitrary, and have no derivative. "
    "Pass full_matrices=False, and use only those of singular values above zero."
)


def _run(*parts: Array, routine: Any, options: Any, pick: int, is_complex: bool) -> Array:
    matrices = [part[0] + 1j * part[1] for part in parts] if is_complex else parts
    is_finite = np.all([np.isfinite(a).all((-2, -1), keepdims=True) for a in matrices], axis=0)
    # A solver's trial point may give NaN, on which LAPACK raises. The NaN spreads from VᴴAV.
    harmless = np.eye(*matrices[0].shape[-2:])
    result = routine(*[np.where(is_finite, a, harmless) for a in matrices], **dict(options))[pick]
    return np.stack([result.real, result.imag]) if is_complex else result


def found_by(routine: Any, options: dict[str, Any], pick: int, *matrices: TracedArray) -> Any:
    """One result of the user's own routine, so that its vectors have the same signs."""
    is_complex = any(a.dtype.kind == "c" for a in matrices)
    parts = [call(np.stack, [a.real, a.imag]) if is_complex else a for a in matrices]
    found = stepwise(
        _run, *parts, routine=routine, options=(*options.items(),), pick=pick, is_complex=is_complex
    )
    return found[0] + 1j * found[1] if is_complex else found


def _adjoint(a: Any) -> Any:
    return conjugated(asarray(a)).mT


def _diagonal(a: Any) -> Any:
    return a.diagonal(0, -2, -1).real


def _close(values: Array, squared: bool) -> Array:
    """Which pairs are too close for rounding to tell them apart. Each is close to itself."""
    values = np.sqrt(abs(values)) if squared else values
    a, b = values[..., None], values[..., None, :]
    noise = 64 * _EPSILON * abs(a).max(-2, keepdims=True)
    return np.asarray(abs(a - b) <= 1e-9 * (abs(a) + abs(b)) + noise)


def _tied(values: Array, squared: bool) -> Array:
    return np.asarray(_close(values, squared).sum(-1) > 1)


def _negligible(squares: Array) -> Array:
    return np.asarray(squares <= (64 * _EPSILON) ** 2 * squares.max(-1, keepdims=True))


def _each_refusing(order: int, flags: Any, value: Any, message: str) -> Any:
    """Column by column, so that those which the function ignores are never differentiated."""
    columns = range(value.shape[-1])
    parts = [refusing(order, flags[..., k], value[..., k], message) for k in columns]
    return call(np.stack, parts, -1) if parts else value


class _Perturbation:
    """The eigenproblem of a Hermitian matrix b that is diagonal at this point."""

    def __init__(self, b: Any, stays_diagonal: bool, squared: bool = False) -> None:
        self.b, self.diagonal, self.stays_diagonal = b, _diagonal(b), stays_diagonal
        self.is_tied = stepwise(_tied, self.diagonal, squared=squared)
        is_close = stepwise(_close, self.diagonal, squared=squared)
        gaps = self.diagonal[..., None, :] - self.diagonal[..., None]
        self.by_gaps = choose(is_close, 0.0, 1 / choose(is_close, 1.0, gaps))

    def values(self, wanted: Any = slice(None)) -> Any:
        if self.stays_diagonal:
            return self.diagonal[..., wanted].copy()
        shifts = (squared_magnitude(self.b[..., wanted]) * self.by_gaps[..., wanted]).sum(-2)
        values = self.diagonal[..., wanted] + shifts
        return _each_refusing(2, self.is_tied[..., wanted], values, _TIED_VALUES)

    def turned(self, basis: Any, wanted: Any = slice(None)) -> Any:
        """The eigenvectors, given the basis in which the matrix is b."""
        if self.stays_diagonal:
            return basis[..., wanted]
        identity, by_gaps = np.eye(self.b.shape[-1]), self.by_gaps[..., wanted]
        first = self.b[..., wanted] * by_gaps
        second = ((self.b * (1 - identity)) @ first) * by_gaps
        lengths = 1 - 0.5 * squared_magnitude(first).sum(-2, keepdims=True)
        vectors = basis @ (identity[:, wanted] * lengths + first + second)
        return _each_refusing(1, self.is_tied[..., None, wanted], vectors, _TIED_VECTORS)


def _is_diagonal(a: TracedArray) -> bool:
    return not (nonzeros(a) & (np.eye(*a.shape[-2:]) == 0)).any()


def _hermitian(a: TracedArray, lower: bool) -> Any:
    """The matrix of which LAPACK reads one triangle."""
    half = call(np.tril, a, -1) if lower else call(np.triu, a, 1)
    whole = half + _adjoint(half)
    whole[..., *np.diag_indices(a.shape[-1])] = _diagonal(a)
    return whole


def eigen(
    routine: Callable[..., Any],
    options: dict[str, Any],
    matrices: list[TracedArray],
    lower: bool,
    with_vectors: bool,
    wanted: Any = slice(None),
) -> Any:
    """What `routine` returns for one matrix A, or for the two of A v = λ M v."""
    a, *masses = wholes = [_hermitian(matrix, lower) for matrix in matrices]
    basis = found_by(routine, options, 1, *wholes)
    for mass in masses:
        # Keep the basis orthonormal in M, by the series of an inverse square root.
        excess = _adjoint(basis) @ (mass @ basis) - np.eye(a.shape[-1])
        basis = basis + basis @ (0.375 * (excess @ excess) - 0.5 * excess)
    problem = _Perturbation(_adjoint(basis) @ (a @ basis), all(map(_is_diagonal, wholes)))
    dtype = np.result_type(*[matrix.dtype for matrix in matrices])
    values = convert(problem.values(wanted), np.finfo(dtype).dtype)
    if not with_vectors:
        return values
    vectors = problem.turned(basis, wanted)
    if dtype.kind == "c":
        vectors = vectors * _phases(vectors, 0 if lower else -1, *masses)
    return values, convert(vectors, dtype)


def _phases(vectors: Any, row: int, *mass: Any) -> Any:
    """The factors that keep one row real, as LAPACK's reduction to a real matrix does."""
    if mass:  # that row of LᴴV, where L is the Cholesky factor of the mass
        vectors = _adjoint(call(np.linalg.cholesky, mass[0])) @ vectors
    entries = vectors[..., row, None, :]
    is_zero = abs(entries.real) < 1e-12
    tangent = choose(is_zero, 0.0, entries.imag / choose(is_zero, 1.0, entries.real))
    return (1 - 1j * tangent) / np.sqrt(1 + tangent * tangent)


@rule(np.linalg.eigh)
def _eigh(a: Any, UPLO: Any = "L") -> Any:
    a = inexact(a)
    plain = np.linalg.eigh(a.__values__, UPLO)
    return type(plain)(*eigen(np.linalg.eigh, {"UPLO": UPLO}, [a], UPLO.upper() == "L", True))


@rule(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    a = inexact(a)
    np.linalg.eigvalsh(a.__values__, UPLO)
    return eigen(np.linalg.eigh, {}, [a], UPLO.upper() == "L", False)


def _squares(a: TracedArray, routine: Any, options: dict[str, Any]) -> tuple[_Perturbation, Any]:
    """The eigenproblem of AᴴA, or of AAᴴ if that is smaller, and the basis that it is in.

    Turning A before squaring it keeps the small singular values accurate.
    """
    is_tall = a.shape[-2] >= a.shape[-1]
    basis = found_by(routine, options, 2 if is_tall else 0, a)
    basis = _adjoint(basis) if is_tall else basis
    turned = (a if is_tall else _adjoint(a)) @ basis
    return _Perturbation(_adjoint(turned) @ turned, _is_diagonal(a), squared=True), basis


def _roots(problem: _Perturbation, wanted: Any = slice(None)) -> Any:
    """Singular values. One that is zero is at a kink, as `abs` is, and has the slope zero."""
    is_zero = stepwise(_negligible, problem.diagonal)[..., wanted]
    roots = np.sqrt(choose(is_zero, 1.0, problem.values(wanted)))
    noise = stepwise(np.sqrt, problem.diagonal[..., wanted])
    message = "a singular value of zero has no second derivative. Use only those above zero."
    return _each_refusing(2, is_zero, choose(is_zero, noise, roots), message)


def singular_values(a: Any, wanted: Any = slice(None)) -> Any:
    a = inexact(a)
    plain = np.linalg.svd(a.__values__, compute_uv=False)
    problem, _ = _squares(a, np.linalg.svd, {"full_matrices": False})
    return convert(_roots(problem, wanted), plain.dtype)


def decomposition(routine: Any, a: TracedArray, full_matrices: bool, **options: Any) -> Any:
    """U, the singular values and Vᴴ, as `routine` returns them."""
    is_tall, count = a.shape[-2] >= a.shape[-1], min(a.shape[-2:])
    problem, basis = _squares(a, routine, options | {"full_matrices": False})
    values, short = _roots(problem), problem.turned(basis)
    found = found_by(routine, options | {"full_matrices": full_matrices}, 0 if is_tall else 2, a)
    found = found if is_tall else _adjoint(found)
    is_zero = stepwise(_negligible, problem.diagonal)[..., None, :]
    long = (a if is_tall else _adjoint(a)) @ short / choose(is_zero, 1.0, values[..., None, :])
    long = _each_refusing(1, is_zero, choose(is_zero, found[..., :count], long), _SPARE_VECTORS)
    if found.shape[-1] > count:
        # A single further vector is fixed by being orthogonal to the others.
        spare = found[..., count:] - long @ (_adjoint(long) @ found[..., count:])
        spare = spare / np.sqrt(squared_magnitude(spare).sum(-2, keepdims=True))
        spare = refusing(1, spare.shape[-1] > 1, spare, _SPARE_VECTORS)
        long = concatenated([long, spare], -1)
    if a.dtype.kind == "c":
        message = (
            "the phases of complex singular vectors are arbitrary, and have no derivative. "
            "Use only the singular values, or eigh."
        )
        long, short = (refusing(1, True, vectors, message) for vectors in (long, short))
    left, right = (long, short) if is_tall else (short, long)
    results = left, convert(values, np.finfo(a.dtype).dtype), _adjoint(right)
    return convert(results[0], a.dtype), results[1], convert(results[2], a.dtype)


@rule(np.linalg.svd)
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = _hermitian(inexact(a), True) if hermitian else inexact(a)
    if not compute_uv:
        return singular_values(a)
    plain = np.linalg.svd(a.__values__, False)
    return type(plain)(*decomposition(np.linalg.svd, a, full_matrices, hermitian=hermitian))


rule(np.linalg.svdvals)(singular_values)


@rule(np.linalg.cond)
def _cond(x: Any, p: Any = None) -> Any:
    a = inexact(x)
    if p in (None, 2, -2):
        ends = singular_values(a, [0, -1] if p != -2 else [-1, 0])
        return choose(ends[..., 1] == 0, np.inf if p != -2 else 0.0, ends[..., 0] / ends[..., 1])[
            ()
        ]
    if np.any(call(np.linalg.det, a) == 0):
        return stepwise(np.linalg.cond, a, p=p) if a.dtype.kind != "c" else adopt(np.inf)
    norm = partial(call, np.linalg.matrix_norm, ord=p)
    return norm(a) * norm(call(np.linalg.inv, a))
