"""Changes of J and M that keep the eigenvalues, and make them less sensitive to rounding.

A diagonal similarity takes out the units of the unknowns. It also turns advection and diffusion
along a line into a symmetric matrix, whose eigenvectors no longer differ in size by e^Péclet.
Scales are kept as logarithms, since only the ratios of neighbours need to fit in a float.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree

from lifter_runtime.linalg.lifted import LiftedMatrix, automatic_solver
from lifter_runtime.linalg.patterns import compact_indices, entry_rows, nonzeros, with_data
from lifter_runtime.linalg.spectra.entries import Jacobian, StoredEntries

_EVEN = 1e-14  # the relative difference of two entries that rounding explains
_ANCHOR = 1e-14  # added to a graph's Laplacian, which is singular, as a share of its diagonal
_SWEEPS = 30


def with_unit_mass(matrix: Jacobian, mass: csr_array | None) -> tuple[Jacobian, csr_array | None]:
    """Rows scaled so that M's entries are at most 1. A regular diagonal M becomes None."""
    if mass is None:
        return matrix, None
    diagonal = mass.diagonal()
    if diagonal.all() and mass.nnz == diagonal.size:
        return matrix.scaled(1 / diagonal), None
    sizes = abs(mass).max(axis=1).toarray()
    if (is_algebraic := sizes == 0).any():
        # An algebraic row has no units of time, so it is given those of the fastest other row.
        A = abs(StoredEntries(matrix).A)
        largest = A.max(axis=1).toarray()
        own = np.where(A.diagonal() > 0, A.diagonal(), largest)
        rates = (each[~is_algebraic] / sizes[~is_algebraic] for each in (A.diagonal(), largest))
        rate = next((each.max() for each in rates if each.any()), 1.0)
        sizes[is_algebraic] = np.where(own > 0, own / rate, 1.0)[is_algebraic]
    return matrix.scaled(1 / sizes), with_data(mass, mass.data / sizes[entry_rows(mass)])


def decoupled(matrix: LiftedMatrix, mass: csr_array | None) -> tuple[LiftedMatrix, csr_array | None]:
    """Without the entries that lie on no cycle: a block triangular matrix becomes block diagonal."""
    graph = nonzeros(matrix.sizes)
    if mass is not None:
        padded = abs(mass)
        padded.resize(graph.shape)
        graph = graph + padded
    count, labels = connected_components(graph, connection="strong")
    if count == 1:
        return matrix, mass

    def inside(each: csr_array) -> np.ndarray:
        return each.data * (labels[entry_rows(each)] == labels[each.indices])

    mass = None if mass is None else with_data(mass, inside(mass))
    return LiftedMatrix(matrix.pattern, inside(matrix.whole)), mass


@np.errstate(all="ignore")
def rescaled(matrix: csr_array, logs: np.ndarray) -> csr_array:
    """S⁻¹ matrix S for S = exp(logs). Further rows and columns keep their scale."""
    logs = np.pad(logs, (0, matrix.shape[0] - logs.size))
    data = matrix.data * np.exp(logs[matrix.indices] - logs[entry_rows(matrix)])
    return with_data(matrix, np.where(matrix.data == 0, 0.0, data))


def is_balanced(entries: StoredEntries) -> bool:
    upper, lower = np.abs(entries.upper), np.abs(entries.lower)
    return bool((np.abs(upper - lower) <= _EVEN * upper).all())


@np.errstate(all="ignore")
def balancing_logs(entries: StoredEntries, known: np.ndarray | None = None) -> np.ndarray:
    """The scales, of a few that are tried, that leave the least Frobenius norm.

    If some are `known` from a similar matrix and do better than none, they will do.
    """
    best = np.zeros(entries.size)
    least = _excess(entries, best)
    if known is not None and _excess(entries, known) <= least:
        return known
    for logs in _candidates(entries):
        if (excess := _excess(entries, logs)) < least:
            best, least = logs, excess
    return best


def _excess(entries: StoredEntries, logs: np.ndarray) -> float:
    """The part of the squared Frobenius norm that depends on the scales. E's is an estimate."""
    ratios = np.exp(logs[entries.columns] - logs[entries.rows])
    upper = np.where(entries.upper == 0, 0.0, np.abs(entries.upper) * ratios)
    lower = np.where(entries.lower == 0, 0.0, np.abs(entries.lower) / ratios)
    excess = np.sum((upper - lower) ** 2)
    if entries.has_coupling:
        stored = entries.stored
        scaled = LiftedMatrix(stored.pattern, rescaled(stored.whole, logs).data)
        if not scaled.is_finite:
            return np.inf
        probe = np.random.default_rng(0).standard_normal(entries.size)
        excess += np.sum(StoredEntries(scaled).coupling(probe) ** 2)
    return float(excess)


def _candidates(entries: StoredEntries) -> Iterator[np.ndarray]:
    """Each aims at equal sizes within the pairs that have both entries."""
    size, both = entries.size, (entries.upper != 0) & (entries.lower != 0)
    rows, columns = entries.rows[both], entries.columns[both]
    upper, lower = np.abs(entries.upper[both]), np.abs(entries.lower[both])
    steps, weights = np.log(lower / upper) / 2, np.sqrt(upper) * np.sqrt(lower)

    def graph(values: np.ndarray) -> csr_array:
        return compact_indices(coo_array((values, (rows, columns)), shape=(size, size)).tocsr())

    _, labels = connected_components(graph(weights), directed=False)
    logs = _along_a_tree(graph(weights), graph(steps), labels)
    yield _between_groups(entries, logs, labels)
    if (np.abs(logs[columns] - logs[rows] - steps) > _EVEN**0.5).any():
        logs = _by_least_squares(graph(weights), graph(weights * steps))
        yield _between_groups(entries, logs, labels)


def _along_a_tree(weights: csr_array, steps: csr_array, labels: np.ndarray) -> np.ndarray:
    """Exact on the strongest pairs that span the graph, and so on all if that is possible."""
    size = labels.size
    tree = minimum_spanning_tree(with_data(weights, 1 / weights.data)).tocoo()
    roots = np.unique(labels, return_index=True)[1]  # which an added vertex joins
    ends = np.append(tree.row, roots), np.append(tree.col, np.full(roots.size, size))
    joined = coo_array((np.ones(ends[0].size), ends), shape=(size + 1, size + 1)).tocsr()
    parents = breadth_first_order(joined, size, directed=False)[1][:size]
    parents[roots] = roots
    logs = (steps - steps.T)[parents, np.arange(size)]
    while not np.array_equal(above := parents[parents], parents):  # sums by pointer jumping
        logs, parents = logs + logs[parents], above
    return logs


def _by_least_squares(weights: csr_array, weighted_steps: csr_array) -> np.ndarray:
    weights = weights + weights.T
    degrees = weights.sum(axis=1)
    laplacian = diags_array(np.where(degrees > 0, degrees * (1 + _ANCHOR), 1.0)) - weights
    laplacian = compact_indices(csr_array(laplacian).sorted_indices())
    pulls = weighted_steps.sum(axis=0) - weighted_steps.sum(axis=1)
    try:
        return automatic_solver(laplacian).factor(laplacian.data).solve(pulls)
    except np.linalg.LinAlgError:
        return np.zeros(degrees.size)


def _between_groups(entries: StoredEntries, logs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Groups that are joined only one way are scaled as wholes, by Osborne's (1960) iteration."""
    count = labels.max() + 1
    logs = logs - (np.bincount(labels, logs) / np.bincount(labels))[labels]
    A = rescaled(entries.A, logs).tocoo()
    rows, columns = labels[A.row], labels[A.col]
    between = (rows != columns) & (A.data != 0)
    if not between.any():
        return logs
    parts = A.data[between] ** 2, (rows[between], columns[between])
    squares, scales = coo_array(parts, shape=(count, count)).tocsr(), np.ones(count)
    for _ in range(_SWEEPS):  # all at once, and so each by half of its step
        ratios = (squares @ scales) / (squares.T @ (1 / scales)) / scales**2
        scales *= np.where((ratios > 0) & (ratios < np.inf), ratios, 1.0) ** 0.25
    return logs + np.log(scales)[labels] / 2
