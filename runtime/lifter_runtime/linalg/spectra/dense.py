"""All the eigenvalues, by LAPACK."""

import numpy as np
from scipy.linalg import eigvals, eigvalsh
from scipy.sparse.csgraph import connected_components

from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.memory import require_memory
from lifter_runtime.linalg.patterns import nonzeros
from lifter_runtime.linalg.spectra.problem import UNDETERMINED, Eigenproblem, EigenvaluesNotFound
from lifter_runtime.linalg.spectra.search import Spectrum

_NEGLIGIBLE = 1e-14  # of a matrix's norm
_GRADED = 1e8  # a ratio of the rows' sizes that costs the slow eigenvalues half of their digits
_OFF_THE_SPECTRUM = 1.618  # a multiple of a row's size that is unlikely to be an eigenvalue


def whole_spectrum(problem: Eigenproblem) -> Spectrum:
    """Without the infinite eigenvalues."""
    matrix, bounds = problem.matrix, problem.bounds
    require_memory(problem.size**2)
    J = matrix.times(np.eye(problem.size)) if isinstance(matrix, LiftedMatrix) else matrix.formed()
    if problem.mass is not None:
        M = problem.mass.toarray()
        above, below = eigvals(J / bounds.fastest, M, homogeneous_eigvals=True)
        if (np.maximum(np.abs(above), np.abs(below)) < _NEGLIGIBLE).any():
            raise EigenvaluesNotFound(UNDETERMINED)
        finite = np.abs(above) * bounds.fastest < np.abs(below) * bounds.horizon
        values = bounds.fastest * above[finite] / below[finite]
        pairs = values[values.imag > 0]  # whose members the division has rounded apart
        values = np.concatenate([values[values.imag == 0], pairs, pairs.conj()])
    elif problem.bounds.is_real:
        values = eigvalsh((J + J.T) / 2) + 0j
    else:
        values = eigvals(J)
    if bounds.fastest > _GRADED * bounds.slowest:
        values = _with_slow_ones_again(values, problem)
    return Spectrum(values, np.zeros(values.size))


def _with_slow_ones_again(values: np.ndarray, problem: Eigenproblem) -> np.ndarray:
    """Huge rows, such as a penalty's, swamp the small eigenvalues of J but not its inverse's."""
    bounds = problem.bounds
    inverse = problem.inverse(_OFF_THE_SPECTRUM * bounds.slowest)
    inverted = eigvals(np.column_stack([inverse(column) for column in np.eye(problem.size)]))
    # Each eigenvalue is taken from the matrix that gives it the smaller error.
    largest = np.abs(inverted).max()
    slow = inverse.shift + 1 / inverted[np.abs(inverted) ** 2 > largest / bounds.fastest]
    return np.append(slow, values[np.argsort(np.abs(values - inverse.shift))[slow.size :]])


def blockwise_spectrum(problem: Eigenproblem, largest: int) -> Spectrum | None:
    """If J falls apart into blocks of at most this order, as cells with no diffusion do."""
    entries = problem.entries
    if entries.has_coupling or problem.mass is not None or entries.is_unbroken:
        return None
    A = nonzeros(entries.A)
    _, labels = connected_components(A, directed=False)
    orders = np.bincount(labels)[labels]
    if orders.max() > largest:
        return None
    values, by_block = [], np.argsort(labels, kind="stable")
    for order in np.unique(orders):
        members = by_block[orders[by_block] == order]
        part, blocks = A[members][:, members].tocoo(), np.zeros((members.size, order))
        blocks[part.row, part.col % order] = part.data
        values.append(np.linalg.eigvals(blocks.reshape(-1, order, order)).ravel() + 0j)
    return Spectrum(np.concatenate(values), np.zeros(problem.size))
