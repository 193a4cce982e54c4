"""Uniformly damped waves, whose eigenvalues crowd on a vertical line where no probe can part them.

If the unknowns fall into two sets, such as positions and velocities, for which

    J = | aI  F  |
        | G   bI |

then (λ - a)(λ - b) = κ for each eigenvalue κ of F G. If those are real, the rightmost κ give the
rightmost λ. The larger set has its own diagonal entry as an eigenvalue for each further unknown.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import block_array, coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.operator_matrix import MatrixAction, OperatorMatrix
from lifter_runtime.linalg.patterns import column_counts, compact_indices
from lifter_runtime.linalg.spectra.entries import Jacobian, StoredEntries
from lifter_runtime.linalg.spectra.search import Spectrum

_SAME = 1e-13  # a relative difference that rounding explains
_MOST_FILL = 30  # the entries of F G, as a multiple of J's


class WaveForm(NamedTuple):
    product: Jacobian  # F G, on the smaller set
    a: float
    b: float
    surplus: int  # the unknowns by which b's set is larger

    def spectrum(self, squares: Spectrum) -> Spectrum:
        """J's eigenvalues, given the κ."""
        middle, noises = (self.a + self.b) / 2, squares.noises
        kappas = np.where(np.abs(squares.values) > noises, squares.values.real, 0.0)
        roots = np.sqrt(kappas + ((self.a - self.b) / 2) ** 2 + 0j)
        noises = np.where(roots.imag, 0, noises / (np.abs(roots) + np.sqrt(noises)))
        others = np.full(min(self.surplus, 2 * roots.size), self.b)
        values = np.concatenate([middle + roots, middle - roots, others])
        return Spectrum(values, np.concatenate([noises, noises, np.zeros(others.size)]))


def wave_form(entries: StoredEntries) -> WaveForm | None:
    """None unless J has that form. The κ may still be complex."""
    first = _two_sets(entries)
    if first is None:
        return None
    matrix, second, diagonal = entries.matrix, ~first, entries.diagonal
    a, b = diagonal[first][0], diagonal[second][0]
    for own, entry in ((first, a), (second, b)):
        v = np.random.default_rng(0).standard_normal(entries.size) * own
        image = matrix.times(v)
        if np.abs(image - entry * v)[own].max() > _SAME * (abs(a) + abs(b)):
            return None
    stored = _stored_product(entries.stored, first)
    if stored is None:
        return None
    surplus = entries.size - 2 * stored.shape[0]
    if isinstance(matrix, LiftedMatrix):
        return WaveForm(stored, a, b, surplus)

    def product(x: np.ndarray, transposed: bool) -> np.ndarray:
        times, v = matrix.transposed_times if transposed else matrix.times, np.zeros(first.size)
        v[first] = x
        return times(times(v) * second)[first]

    action = MatrixAction(product)
    operator = OperatorMatrix(action, stored.shape, 0, lambda: stored, matrix.transforms)
    return WaveForm(operator, a, b, surplus)


def _two_sets(entries: StoredEntries) -> np.ndarray | None:
    """The smaller of two sets, if A's diagonal is constant on each, and all else joins the two."""
    size, diagonal = entries.size, entries.diagonal
    is_other = np.abs(diagonal - diagonal[0]) > _SAME * abs(diagonal[0])
    joins = (entries.upper != 0) | (entries.lower != 0)
    rows, columns = entries.rows[joins], entries.columns[joins]
    if is_other.any():
        if np.ptp(diagonal[is_other]) > _SAME * np.abs(diagonal).max():
            return None
    else:
        # With two copies of each unknown, and each entry crossing over, the sets come apart.
        ends = np.append(rows, columns), np.append(columns, rows) + size
        graph = coo_array((np.ones(2 * rows.size), ends), shape=(2 * size, 2 * size))
        labels = connected_components(graph, directed=False)[1]
        is_other = labels[:size] > labels[size:]
    if not is_other.any() or (is_other[rows] == is_other[columns]).any():
        return None
    return is_other if 2 * np.count_nonzero(is_other) < size else ~is_other


def _stored_product(matrix: LiftedMatrix, first: np.ndarray) -> LiftedMatrix | None:
    """F G, in which each factor has a copy of the lifted unknowns. None if it is too full."""
    whole, size = matrix.whole, np.count_nonzero(first)
    lifted = np.arange(first.size, whole.shape[0])
    own, other = np.flatnonzero(first), np.flatnonzero(~first)
    # The other set's values, from this set's and G's lifted unknowns; and who reads them.
    G, F = whole[other][:, np.append(own, lifted)], whole[np.append(own, lifted)][:, other]
    if column_counts(F) @ np.diff(G.indptr) > _MOST_FILL * whole.nnz:
        return None
    product = csr_array(F @ G)
    if lifted.size:
        lifts = whole[lifted]
        D, reading = lifts[:, lifted], lifts[:, np.append(own, lifted)]
        blocks = [[product[:size], whole[own][:, lifted]], [reading, None], [product[size:], D]]
        product = block_array(blocks, format="csr")
    return LiftedMatrix.of(compact_indices(product.sorted_indices()), (size, size))
