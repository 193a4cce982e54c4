"""`scipy.linalg`, by way of the rules for `np.linalg`."""

from collections.abc import Callable
from functools import partial, reduce
from math import factorial
from operator import add
from typing import Any

import numpy as np
from scipy import linalg

from lifter_runtime.rules.numpy.spectra import decomposition, eigen, found_by, singular_values
from lifter_runtime.rules.operands import inexact
from lifter_runtime.rules.solves import dense  # noqa: F401 (it registers its rules)
from lifter_runtime.tracing.values.array import asarray, decided
from lifter_runtime.tracing.values.dispatch import RULES, adopt, call, real, refuse, rule
from lifter_runtime.tracing.values.primitives import move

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


for _name in ("det", "norm", "pinv"):
    _rule(getattr(linalg, _name))(partial(call, getattr(np.linalg, _name)))
for _function in (linalg.block_diag, linalg.circulant, linalg.hankel):
    RULES[_function] = partial(move, _function)
