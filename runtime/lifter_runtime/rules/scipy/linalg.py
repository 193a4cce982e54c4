"""`scipy.linalg`, by way of the rules for `np.linalg`."""

from collections.abc import Callable
from functools import partial, reduce
from math import factorial
from operator import add
from typing import Any

import numpy as np
from scipy import linalg

from lifter_runtime.rules.numpy.linear_maps import along_dense, require_moderate
from lifter_runtime.rules.numpy.spectra import decomposition, eigen, found_by, singular_values
from lifter_runtime.rules.operands import inexact
from lifter_runtime.rules.substitutes import Substitute
from lifter_runtime.tracing.values.array import asarray, decided
from lifter_runtime.tracing.values.dispatch import RULES, adopt, call, depends, real, refuse, rule
from lifter_runtime.tracing.values.primitives import move

INVERSE = "solving with a matrix"
# Enough terms of the exponential's series for a matrix of norm 1.
_TAYLOR_TERMS = 20
_SUBSETS = {"i": "subset_by_index", "v": "subset_by_value"}


def _ignoring_hints(traced: Callable[..., Any]) -> Callable[..., Any]:
    """A rule that takes SciPy's `check_finite` and `overwrite_*`, which don't change a result."""
    return lambda *args, **kwargs: traced(
        *args, **{k: v for k, v in kwargs.items() if not k.startswith(("check_", "overwrite_"))}
    )


def _rule(function: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda traced: rule(function)(_ignoring_hints(traced))


def solve_dense(a: Any, b: Any, trans: Any = 0) -> Any:
    a = asarray(a)
    require_moderate(INVERSE, a.shape[-1] ** 2)
    if trans not in (0, "N"):
        a = a.mT if trans in (1, "T") else a.mT.conj()
    return call(np.linalg.solve, a, b)


class Factored(Substitute):
    """The factors of a matrix that depends on x. Only solving with them is traced."""

    remedy = "Only pass it on to be solved with"

    def __init__(self, matrix: Any, build: Callable[[], Any]) -> None:
        super().__init__(build)
        self._matrix = asarray(matrix).copy()
        self.shape = self._matrix.shape

    def solve(self, rhs: Any, trans: Any = "N") -> Any:
        return solve_dense(self._matrix, rhs, trans)


def _triangle(a: Any, lower: bool, offset: int = 0) -> Any:
    return call(np.tril, a, -offset) if lower else call(np.triu, a, offset)


def _mirrored(a: Any, lower: bool, conjugate: bool = True) -> Any:
    """The symmetric or Hermitian matrix of which SciPy reads one triangle."""
    other = _triangle(a, lower, 1).mT
    return _triangle(a, lower) + (other.conj() if conjugate else other)


@_rule(linalg.solve)
def _solve(
    a: Any, b: Any, lower: bool = False, *, assume_a: str | None = None, transposed: bool = False
) -> Any:
    a, kind = move(np.atleast_2d, a), assume_a or "general"
    if kind.startswith(("sym", "her", "pos")):
        a = _mirrored(a, lower, conjugate=not kind.startswith("sym"))
    elif kind.endswith("triangular"):
        a = _triangle(a, kind.startswith("lower"))
    elif kind.endswith("diagonal"):
        width = int(kind == "tridiagonal")
        a = _triangle(_triangle(a, True, -width), False, -width)
    return solve_dense(a, move(np.atleast_1d, b), int(transposed))


@_rule(linalg.solve_triangular)
def _solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False
) -> Any:
    if not depends(a):
        solve = partial(linalg.solve_triangular, real(a), trans=trans, lower=lower)
        return along_dense(INVERSE, partial(solve, unit_diagonal=unit_diagonal), b)
    a = _triangle(a, lower, int(unit_diagonal))
    return solve_dense(a + np.eye(len(a)) if unit_diagonal else a, b, trans)


def _from_bands(ab: Any, above: int) -> Any:
    bands = asarray(ab)
    count, n = bands.shape
    require_moderate(INVERSE, n * n)
    band = above + np.subtract.outer(np.arange(n), np.arange(n))
    band[(band < 0) | (band > count)] = count
    return move(lambda a: np.pad(a, ((0, 1), (0, 0)))[band, np.arange(n)], bands)


@_rule(linalg.solve_banded)
def _solve_banded(l_and_u: Any, ab: Any, b: Any) -> Any:
    if not depends(ab):
        return along_dense(INVERSE, partial(linalg.solve_banded, real(l_and_u), real(ab)), b)
    return solve_dense(_from_bands(ab, l_and_u[1]), b)


@_rule(linalg.solveh_banded)
def _solveh_banded(ab: Any, b: Any, *, lower: bool = False) -> Any:
    return solve_dense(_mirrored(_from_bands(ab, 0 if lower else len(ab) - 1), lower), b)


@_rule(linalg.cho_solve_banded)
def _cho_solve_banded(cb_and_lower: Any, b: Any) -> Any:
    bands, lower = cb_and_lower
    return _cho_solve((_from_bands(bands, 0 if lower else len(bands) - 1), lower), b)


@_rule(linalg.lu_factor)
def _lu_factor(a: Any) -> Any:
    factors = linalg.lu_factor(asarray(a).__values__)
    return Factored(a, lambda: factors[0]), Factored(a, lambda: factors[1])


@_rule(linalg.lu_solve)
def _lu_solve(lu_and_piv: Any, b: Any, trans: int = 0) -> Any:
    lu, pivots = lu_and_piv
    if isinstance(lu, Factored):
        return lu.solve(b, trans)
    if not depends(lu):
        return along_dense(INVERSE, partial(linalg.lu_solve, real((lu, pivots)), trans=trans), b)
    product = (_triangle(lu, True, 1) + np.eye(len(lu))) @ _triangle(lu, False)
    for row, other in reversed(list(enumerate(decided(pivots)))):
        product[[row, other]] = product[[other, row]]
    return solve_dense(product, b, trans)


@_rule(linalg.cholesky)
def _cholesky(a: Any, lower: bool = False) -> Any:
    return call(np.linalg.cholesky, a, upper=not lower)


@_rule(linalg.cho_factor)
def _cho_factor(a: Any, lower: bool = False) -> Any:
    return _cholesky(a, lower) + _triangle(a, not lower, 1), lower


@_rule(linalg.cho_solve)
def _cho_solve(c_and_lower: Any, b: Any) -> Any:
    factor, lower = c_and_lower
    for trans in (0, 2) if lower else (2, 0):
        b = _solve_triangular(factor, b, trans, bool(lower))
    return b


@_rule(linalg.expm)
def _expm(A: Any) -> Any:
    a = asarray(A)
    # Rounding the count up makes its guard flip less often.
    size = np.maximum(abs(a).sum(-1).max(), 1.0)
    squarings = 2 * int(np.ceil(np.log2(size) / 2))
    a, identity = a / 2.0**squarings, adopt(np.eye(a.shape[-1]))
    # Horner's rule in a**4, on blocks of four terms, takes the fewest products.
    square = a @ a
    powers, fourth = [identity, a, square, square @ a], square @ square
    result: Any = None
    for first in range(_TAYLOR_TERMS - 4, -1, -4):
        block = reduce(add, [power / float(factorial(first + k)) for k, power in enumerate(powers)])
        result = block if result is None else block + fourth @ result
    for _ in range(squarings):
        result = result @ result
    return result


@_rule(linalg.lstsq)
def _lstsq(a: Any, b: Any, cond: Any = None) -> Any:
    solution, residues, *rest = call(np.linalg.lstsq, a, b, -1 if cond is None else cond)
    return solution, residues[0] if solution.ndim == 1 and residues.size else residues, *rest


def _eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
    type: int = 1,
) -> Any:
    if type != 1:
        refuse("eigh has a derivative rule for type=1 only", "Pass the inverse of b")
    matrices = [inexact(matrix) for matrix in (a, b) if matrix is not None]
    subset = real({"subset_by_index": subset_by_index, "subset_by_value": subset_by_value})
    options = {"lower": lower, "driver": driver}
    plain = linalg.eigh(*real(matrices), **options, **subset)
    wanted: Any = slice(None)
    if subset_by_index is not None:
        wanted = slice(subset_by_index[0], subset_by_index[1] + 1)
    elif subset_by_value is not None:
        values = eigen(linalg.eigh, options, matrices, lower, False)
        wanted = decided((values > subset_by_value[0]) & (values <= subset_by_value[1]))
    result = eigen(linalg.eigh, options, matrices, lower, not eigvals_only, wanted)
    if eigvals_only or plain[1].shape == matrices[0].shape:
        return result
    # LAPACK finds a few vectors by another method than all, and they may get other signs.
    options |= {name: tuple(ends) for name, ends in subset.items() if ends is not None}
    few = found_by(linalg.eigh, options, 1, *matrices)
    overlaps = (few.conj() * result[1]).real.sum(-2, keepdims=True)
    return result[0], result[1] * np.sign(overlaps)


_rule(linalg.eigh)(_eigh)
_rule(linalg.eigvalsh)(partial(_eigh, eigvals_only=True))
_rule(linalg.svdvals)(lambda a: singular_values(a))


@_rule(linalg.eigvalsh_tridiagonal)
def _tridiagonal(d: Any, e: Any, select: str = "a", select_range: Any = None) -> Any:
    matrix = call(np.diag, d) + call(np.diag, e, -1)
    subset = {} if select == "a" else {_SUBSETS[select[0]]: select_range}
    return _eigh(matrix, eigvals_only=True, **subset)


def _tridiagonal_routine(a: Any) -> Any:
    return linalg.eigh_tridiagonal(a.diagonal(), a.diagonal(-1))


@_rule(linalg.eigh_tridiagonal)
def _eigh_tridiagonal(d: Any, e: Any, eigvals_only: bool = False, *args: Any, **kwargs: Any) -> Any:
    if eigvals_only:
        return _tridiagonal(d, e, *args, **kwargs)
    if args or kwargs:
        refuse("eigh_tridiagonal has a rule for all its vectors only", "Select them by indexing")
    return eigen(_tridiagonal_routine, {}, [call(np.diag, d) + call(np.diag, e, -1)], True, True)


@_rule(linalg.svd)
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, *, lapack_driver: str = "gesdd"
) -> Any:
    if not compute_uv:
        return singular_values(a)
    return decomposition(linalg.svd, inexact(a), full_matrices, lapack_driver=lapack_driver)


@rule(linalg.toeplitz)
def _toeplitz(c: Any, r: Any = None) -> Any:
    return move(linalg.toeplitz, c, asarray(c).conj() if r is None else r)


for _name in ("inv", "det", "norm", "pinv"):
    _rule(getattr(linalg, _name))(partial(call, getattr(np.linalg, _name)))
for _function in (linalg.block_diag, linalg.circulant, linalg.hankel):
    RULES[_function] = partial(move, _function)
