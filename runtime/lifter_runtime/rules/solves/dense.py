"""The solves of `scipy.linalg`, with dense, banded and Toeplitz matrices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.numpy.linear_algebra import is_tiny
from lifter_runtime.rules.operands import concatenated, conjugated, inexact, setting
from lifter_runtime.rules.scipy.arguments import rule_by_name
from lifter_runtime.rules.solves.cholesky import cholesky_factor
from lifter_runtime.rules.solves.factored import Factored, LazyFactor
from lifter_runtime.rules.solves.kept import Routine, lu_routine
from lifter_runtime.rules.solves.linear import solved, solved_anew
from lifter_runtime.rules.solves.matrices import Matrices
from lifter_runtime.tracing.values.array import TracedArray, asarray, decided
from lifter_runtime.tracing.values.dispatch import adopt, call, real, refuse
from lifter_runtime.tracing.values.primitives import move

_LAZY_ORDER = 16  # above it, a Cholesky factor's own equations cost far more than a solve's


def _solved_dense(
    solve: Callable[..., Any], name: str, matrix: Matrices, b: Any, routine: Routine, a: TracedArray
) -> Any:
    if not is_tiny(a):
        return solve(name, matrix, b, routine, a)
    routine(a.__values__, asarray(b).__values__)  # to raise where SciPy does
    return call(np.linalg.solve, matrix.toarray(), b)


def _assumed(a: TracedArray, kind: str | None, lower: bool) -> Matrices:
    """What SciPy reads of a matrix, given `assume_a`."""
    matrix, kind = Matrices.dense(a), kind or "general"
    if kind.startswith(("sym", "her", "pos")):
        return matrix.mirrored(lower, hermitian=not kind.startswith("sym"))
    if kind.endswith("triangular"):
        return matrix.triangle(kind.startswith("lower"))
    if kind.endswith("diagonal"):
        return matrix.band(kind == "tridiagonal", kind == "tridiagonal")
    return matrix


@rule_by_name(linalg.solve)
def _solve(
    a: Any, b: Any, lower: bool = False, assume_a: str | None = None, transposed: bool = False
) -> Any:
    a, b = move(np.atleast_2d, inexact(a)), move(np.atleast_1d, b)
    routine = partial(linalg.solve, lower=lower, assume_a=assume_a, transposed=transposed)
    if a.shape[-1] != a.shape[-2]:
        routine(a.__values__, b.__values__)
    matrix = _assumed(a, assume_a, lower).transposed(int(transposed))
    factor: Any = None if assume_a or transposed else lu_routine
    if (assume_a or "").startswith("pos"):
        factor = partial(_cholesky_routine, linalg.cholesky, linalg.cho_solve, lower)
    return _solved_dense(
        partial(solved_anew, factor=factor), "scipy.linalg.solve", matrix, b, routine, a
    )


@rule_by_name(linalg.inv)
def _inv(a: Any, assume_a: str | None = None, lower: bool = False) -> Any:
    a = inexact(a)
    linalg.inv(a.__values__, assume_a=assume_a, lower=lower)
    return call(np.linalg.inv, _assumed(a, assume_a, lower).toarray() if assume_a else a)


@rule_by_name(linalg.solve_triangular)
def _solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False
) -> Any:
    a, options = inexact(a), {"trans": trans, "lower": lower, "unit_diagonal": unit_diagonal}
    routine = partial(linalg.solve_triangular, **options)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        routine(a.__values__, real(b))
    matrix = Matrices.dense(a).triangle(lower, unit_diagonal).transposed(trans)
    return _solved_dense(solved, "solve_triangular", matrix, b, routine, a)


@rule_by_name(linalg.solve_banded)
def _solve_banded(l_and_u: Any, ab: Any, b: Any) -> Any:
    ab, widths = asarray(ab), tuple(map(setting, l_and_u))
    matrix = Matrices.banded(ab, widths[1])
    return solved_anew("solve_banded", matrix, b, partial(linalg.solve_banded, widths), ab)


def _half_band(bands: TracedArray, lower: bool) -> Matrices:
    return Matrices.banded(bands, 0 if lower else bands.shape[-2] - 1)


@rule_by_name(linalg.solveh_banded)
def _solveh_banded(ab: Any, b: Any, lower: bool = False) -> Any:
    ab, routine = asarray(ab), partial(linalg.solveh_banded, lower=lower)
    factor = partial(_cholesky_routine, linalg.cholesky_banded, linalg.cho_solve_banded, lower)
    matrix = _half_band(ab, lower).mirrored(lower)
    return solved_anew("solveh_banded", matrix, b, routine, ab, factor=factor)


def _levinson(c: Array, r: Array, b: Array) -> Array:
    return linalg.solve_toeplitz((c, r), b)


def _require_vector(name: str, vector: TracedArray) -> None:
    if vector.ndim != 1:
        refuse(f"{name} has a derivative rule for one matrix only", "Call it once for each")


@rule_by_name(linalg.solve_toeplitz)
def _solve_toeplitz(c_or_cr: Any, b: Any) -> Any:
    c, r = map(asarray, c_or_cr if isinstance(c_or_cr, tuple) else [c_or_cr] * 2)
    r = r if isinstance(c_or_cr, tuple) else conjugated(r)
    _require_vector("solve_toeplitz", c)
    matrix = Matrices.toeplitz(concatenated([r[:0:-1], c]))
    return solved("solve_toeplitz", matrix, b, _levinson, c, r)


@rule_by_name(linalg.solve_circulant)
def _solve_circulant(c: Any, b: Any, baxis: int = 0, outaxis: int = 0, **options: Any) -> Any:
    _require_vector("solve_circulant", c := asarray(c))
    b, routine = call(np.moveaxis, b, baxis, 0), partial(linalg.solve_circulant, **real(options))
    matrix = Matrices.toeplitz(concatenated([c[1:], c]))
    y = solved("solve_circulant", matrix, b.reshape(len(b), -1), routine, c)
    return call(np.moveaxis, y.reshape(b.shape), 0, outaxis)


@rule_by_name(linalg.lu_factor)
def _lu_factor(a: Any) -> Any:
    a = inexact(a)
    lu = Factored("lu_solve", Matrices.dense(a), a, lu_routine, lambda a: linalg.lu_factor(a)[0])
    return lu, lu.holding(lambda a: linalg.lu_factor(a)[1])


@rule_by_name(linalg.lu_solve)
def _lu_solve(lu_and_piv: Any, b: Any, trans: int = 0) -> Any:
    lu, pivots = lu_and_piv
    if isinstance(lu, Factored):
        return lu.solve(b, trans)
    swaps, b = np.asarray(decided(pivots)), asarray(b)
    if swaps.ndim > 1:
        refuse("lu_solve has a derivative rule for one matrix only", "Call it once for each")
    order, axis = list(range(swaps.size)), 0 if b.ndim == 1 else -2
    for row, other in enumerate(swaps.tolist()):
        order[row], order[other] = order[other], order[row]
    if not trans:
        return _solve_triangular(lu, _solve_triangular(lu, b.take(order, axis), 0, True, True))
    y = _solve_triangular(lu, _solve_triangular(lu, b, trans), trans, True, True)
    return y.take(np.argsort(order), axis)


@rule_by_name(linalg.cholesky)
def _cholesky(a: Any, lower: bool = False) -> Any:
    return call(np.linalg.cholesky, a, upper=not lower)


def _lazy(
    name: str,
    a: TracedArray,
    half: Matrices,
    lower: bool,
    explicit: Callable[..., Any],
    routines: tuple[Any, Any],
) -> Any:
    """`routines` are those that make the factor, and that solve with it and `lower`."""
    if half.order <= _LAZY_ORDER:
        return explicit(a)
    a, factor = a.copy(), partial(_cholesky_routine, *routines, lower)
    whole = Factored(name, half.mirrored(lower), a, factor, partial(routines[0], lower=lower))
    return LazyFactor(whole, lower, partial(explicit, a))


def _cholesky_routine(factor: Any, solve: Any, lower: bool, a: Array) -> Routine:
    return partial(solve, (factor(a, lower=lower), lower))


@rule_by_name(linalg.cho_factor)
def _cho_factor(a: Any, lower: bool = False) -> Any:
    a, explicit = inexact(a), partial(_cholesky, lower=lower)
    flag = adopt(linalg.cho_factor(a.__values__, lower)[1])
    routines = linalg.cholesky, linalg.cho_solve
    return _lazy("cho_solve", a, Matrices.dense(a), lower, explicit, routines), flag


@rule_by_name(linalg.cholesky_banded)
def _cholesky_banded(ab: Any, lower: bool = False) -> Any:
    ab, routine = inexact(ab), partial(linalg.cholesky_banded, lower=lower)
    explicit = partial(
        cholesky_factor, "cholesky_banded", routine=routine, lower=lower, banded=True
    )
    routines = linalg.cholesky_banded, linalg.cho_solve_banded
    return _lazy("cho_solve_banded", ab, _half_band(ab, lower), lower, explicit, routines)


def _solved_twice(triangular: Callable[..., Any], factor: Any, lower: Any, b: Any) -> Any:
    lower = bool(np.all(real(lower)))  # a stack has a flag for each matrix
    if isinstance(factor, LazyFactor) and (whole := factor.as_whole(lower)) is not None:
        return whole.solve(b)
    for trans in "NC" if lower else "CN":
        b = triangular(inexact(factor), b, trans, lower)
    return b


@rule_by_name(linalg.cho_solve)
def _cho_solve(c_and_lower: Any, b: Any) -> Any:
    factor, lower = c_and_lower
    return _solved_twice(_solve_triangular, factor, lower, b)


def _substitute_in_band(trans: str, lower: bool, bands: Array, b: Array) -> Array:
    substitute = linalg.get_lapack_funcs("tbtrs", (bands, b))
    y, info = substitute(bands, b.reshape(len(b), -1), "L" if lower else "U", trans)
    if info:
        raise np.linalg.LinAlgError("singular matrix")
    return y.reshape(b.shape)


def _triangular_band(bands: TracedArray, b: Any, trans: str, lower: bool) -> Any:
    if bands.ndim > 2 or asarray(b).ndim > 2:
        refuse("cho_solve_banded has no derivative rule for a stack", "Call it once for each")
    matrix, routine = _half_band(bands, lower), partial(_substitute_in_band, trans, lower)
    return solved("cho_solve_banded", matrix.transposed(trans), b, routine, bands)


@rule_by_name(linalg.cho_solve_banded)
def _cho_solve_banded(cb_and_lower: Any, b: Any) -> Any:
    factor, lower = cb_and_lower
    return _solved_twice(_triangular_band, factor, lower, b)
