"""Which columns of a sparse matrix A take part in its null vectors, whatever their units.

Change each entry by a small random share δ of itself, to get A + E, and let P = I - (A + E)⁻¹ A.
Then P v = v if A v = 0, while P shrinks any vector that A determines to better than δ. So repeating
P on a random vector leaves a null vector, or nothing. This is inverse iteration on the pencil
(A, E), whose eigenvalues no scaling of rows or columns can change.

A fourth difference on a fine grid is also within rounding of a singular matrix. But it has ever
smoother modes and no gap between them, so P keeps shrinking some, and the vector never settles.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import block_array, csr_array, eye_array

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.direct.border import take
from lifter_runtime.linalg.direct.lapack import factor_dense
from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.lifted import direct_solver
from lifter_runtime.linalg.matching import underdetermined
from lifter_runtime.linalg.patterns import (
    column_counts,
    compact_indices,
    entry_rows,
    nonzeros,
    ones_like,
    with_data,
)
from lifter_runtime.linalg.reachability import Edges

# A large δ stands clear of rounding, and a small one tells a null vector from smooth modes.
_SHARES = (1e-6, 1e-9, 1e-12)
_PRECISION = 1e-13  # the relative change in the entries that rounding may account for
_BIAS = 0.05  # the mean of E's random factors, since a stencil rounds alike in every row
_VECTORS, _ITERATIONS = 3, 4
_SETTLED = 0.01  # the change in one iteration. With no gap it is about 0.1
_VANISHED = 1e-8  # what all the iterations leave of a vector, if there is nothing to find
_LASTING = 0.9  # what one leaves, if the matrix is within δ of singular
_SHORT = 500  # so few columns make no grid fine enough to be mistaken for singular
_WORTH_NARROWING = 5000  # rows. It takes about ten times the work of an LU factorisation
_DENSE_WASTE = 10  # elements of a dense matrix for each entry
_NEGLIGIBLE = 1e-5  # beside the largest term, in a computed null vector
_STEADY = 1e-3  # the relative change of an entry. Noise changes by about its own size
_SWEEPS = 12  # of each kind of scaling, which has only to be good enough for pivoting


def free_columns(matrix: csr_array) -> Array:
    """A mask of the unknowns that `matrix @ v = 0` leaves free. The matrix must be finite."""
    matrix = nonzeros(matrix)
    free, rows = underdetermined(matrix)
    rest = ~rows & (np.diff(matrix.indptr) > 0)
    if rest.any() and (moving := _numerically_free(take(matrix, rest, ~free))).any():
        free[~free] = moving
    elif 0 < np.count_nonzero(rows) <= _WORTH_NARROWING:
        # The pattern only bounds what moves, since terms may cancel.
        read = free & (column_counts(matrix) > 0)
        if (moving := _numerically_free(take(matrix, rows, read))).any():
            free[read] = moving
    return free


def _numerically_free(matrix: csr_array) -> Array:
    """The same, where the pattern allows full rank and has no empty row or column."""
    matrix = _equilibrated(matrix)
    width, random = matrix.shape[1], np.random.default_rng(0)
    invert = _inverter(matrix)
    longest = max(np.diff(matrix.indptr).max(), column_counts(matrix).max())
    precision = max(_PRECISION, longest * np.finfo(float).eps)  # a long sum rounds more
    for share in _SHARES:
        E = share * np.abs(matrix.data) * (random.uniform(-1, 1, matrix.nnz) + _BIAS)
        after, remaining = random.normal(size=(width, _VECTORS)), 1.0
        try:
            solve = invert(matrix.data + E, share)
            for _ in range(_ITERATIONS):
                before = after / (np.abs(after).max() or 1.0)
                after = before - solve(matrix @ before)
                remaining *= np.abs(after).max()
        except SingularMatrix:
            continue
        size = np.linalg.norm(before)
        left, moved = np.linalg.norm(after), np.linalg.norm(after - before)
        if remaining <= _VANISHED:
            break
        sizes = np.linalg.norm(after, axis=1)
        if moved <= _SETTLED * size:
            large = sizes > _NEGLIGIBLE * sizes.max()
            drift = np.median(np.linalg.norm(after - before, axis=1)[large] / sizes[large])
            if drift * share <= precision:
                return _support(matrix, before, after)
        if share == _SHARES[-1] and width <= _SHORT and _LASTING * size <= left < np.inf:
            return _support(matrix, before, after)
    return np.zeros(width, bool)


def _inverter(pattern: csr_array) -> Callable[[Array, float], Callable[[Array], Array]]:
    """What makes a solver from a matrix's values and a guess at its least singular value.

    A rectangular matrix gets its pseudoinverse: by QR, or from the augmented system (Björck, 1967).
    """
    height, width = pattern.shape
    if height == width:
        solver = direct_solver(pattern)
        return lambda data, _: solver.factor(data).solve
    is_tall, short = height > width, min(height, width)

    def upright(data: Array) -> csr_array:
        return with_data(pattern, data) if is_tall else with_data(pattern, data).T

    def by_qr(data: Array, _: float) -> Callable[[Array], Array]:
        Q, R = np.linalg.qr(upright(data).toarray())
        solve = factor_dense(R)
        return lambda b: solve(Q.T @ b, False) if is_tall else Q @ solve(b, True)

    def augmented(data: Array, least: float) -> Callable[[Array], Array]:
        A = upright(data)
        whole = block_array([[least * eye_array(A.shape[0]), A], [A.T, None]], format="csr")
        solve = direct_solver(compact_indices(whole)).factor(whole.data).solve
        if is_tall:
            return lambda b: solve(np.pad(b, ((0, width), (0, 0))))[height:]
        return lambda b: solve(np.pad(b, ((width, 0), (0, 0))))[:width]

    # The sparse solver would eliminate long columns last, which squares their condition number.
    is_dense = short <= _SHORT and height * width <= _DENSE_WASTE * pattern.nnz
    return by_qr if is_dense else augmented


def _support(matrix: csr_array, before: Array, after: Array) -> Array:
    """The entries of a null vector that aren't noise, as a mask.

    They are the large ones, those that the last iteration left steady, and all that balance these.
    """
    (height, width), sizes = matrix.shape, np.linalg.norm(after, axis=1)
    growth = np.vdot(before, after) / np.vdot(before, before)
    is_steady = np.linalg.norm(after - growth * before, axis=1) < _STEADY * sizes
    is_large = sizes > _NEGLIGIBLE * sizes.max()
    rows, terms = entry_rows(matrix), np.abs(matrix.data) * sizes[matrix.indices]
    counts = terms > _NEGLIGIBLE * np.bincount(rows, terms, height)[rows]
    ends = matrix.indices[counts], rows[counts] + width
    edges = Edges(np.concatenate(ends), np.concatenate(ends[::-1]), width + height)
    return edges.reached(np.flatnonzero(is_large | is_steady))[:width]


def _equilibrated(matrix: csr_array) -> csr_array:
    """The matrix with rows and columns scaled by powers of two. None may be empty.

    Geometric means undo units (Curtis and Reid, 1972). Tiny entries mislead them, so the largest
    entry of each row and column is then brought near one (Ruiz, 2001).
    """
    logs, ones = with_data(matrix, np.log2(np.abs(matrix.data))), ones_like(matrix)
    in_row, in_column = np.diff(matrix.indptr), column_counts(matrix)
    row_totals, column_totals = logs.sum(axis=1), logs.sum(axis=0)
    columns = np.zeros(matrix.shape[1])
    for _ in range(_SWEEPS):
        rows = -(row_totals + ones @ columns) / in_row
        columns = -(column_totals + rows @ ones) / in_column
    for _ in range(_SWEEPS):
        scaled = logs.data + np.repeat(rows, in_row) + columns[matrix.indices]
        of_rows = np.maximum.reduceat(scaled, matrix.indptr[:-1])
        of_columns = np.full(columns.size, -np.inf)
        np.maximum.at(of_columns, matrix.indices, scaled)
        if max(np.abs(of_rows).max(), np.abs(of_columns).max()) <= 2:
            break
        rows, columns = rows - of_rows / 2, columns - of_columns / 2
    powers = np.repeat(np.rint(rows), in_row) + np.rint(columns)[matrix.indices]
    return compact_indices(with_data(matrix, np.ldexp(matrix.data, powers.astype(np.int32))))
