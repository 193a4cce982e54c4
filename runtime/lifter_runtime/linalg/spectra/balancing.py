"""Changes of J and M that keep the eigenvalues, and make them less sensitive to rounding.

A diagonal similarity takes out the units of the unknowns. It also turns advection and diffusion
along a line into a symmetric matrix, whose eigenvectors no longer differ in size by e^Péclet.
Scales are kept as logarithms, since only the ratios of neighbours need to fit in a float.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import cast

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree

from lifter_runtime.linalg.lifted import LiftedMatrix, automatic_solver
from lifter_runtime.linalg.operator_matrix import MatrixAction, OperatorMatrix
from lifter_runtime.linalg.patterns import compact_indices, entry_rows, nonzeros, with_data
from lifter_runtime.linalg.spectra.entries import Jacobian, StoredEntries
from lifter_runtime.linalg.spectra.problem import Eigenproblem

_EVEN = 1e-14  # the relative difference of two entries that rounding explains
_ANCHOR = 1e-14  # added to a graph's Laplacian, which is singular, as a share of its diagonal
_SWEEPS, _SETTLED = 20, 0.1  # Osborne's iteration ends when no logarithm moves further
_PROBES = 4
_PASSES, _OUTSIZED = 4, 10  # for the scales of algebraic rows, which balancing changes in turn
_MASS_WEIGHT = 1e-2  # so that J decides the ratio of two unknowns that both matrices join
_APART = np.log(10)  # a gap between the scales of two fields


def _with_unit_mass(matrix: Jacobian, mass: csr_array | None) -> tuple[Jacobian, csr_array | None]:
    """Rows scaled so that M's diagonal is 1. A regular diagonal M becomes None."""
    if mass is None:
        return matrix, None
    diagonal = mass.diagonal()
    if diagonal.all() and mass.nnz == diagonal.size:
        return matrix.scaled(1 / diagonal), None
    sizes = np.where(diagonal != 0, np.abs(diagonal), abs(mass).max(axis=1).toarray())
    if (is_algebraic := sizes == 0).any():
        # An algebraic row has no units of time, so it is given those of the fastest other row.
        A = abs(StoredEntries(matrix).A)
        largest = A.max(axis=1).toarray()
        own = np.where(A.diagonal() > 0, A.diagonal(), largest)
        rates = (each[~is_algebraic] / sizes[~is_algebraic] for each in (A.diagonal(), largest))
        rate = next((each.max() for each in rates if each.any()), 1.0)
        sizes[is_algebraic] = np.where(own > 0, own / rate, 1.0)[is_algebraic]
    return matrix.scaled(1 / sizes), with_data(mass, mass.data / sizes[entry_rows(mass)])


def _decoupled(
    matrix: LiftedMatrix, mass: csr_array | None
) -> tuple[LiftedMatrix, csr_array | None]:
    """Without the entries that lie on no cycle: block triangular becomes block diagonal."""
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
def balanced(
    matrix: Jacobian, mass: csr_array | None, known: np.ndarray | None = None
) -> tuple[Eigenproblem, np.ndarray | None]:
    """With the scales, of a few that are tried, that leave the least Frobenius norm; and those.

    Scales that are `known` from a similar matrix will do, if they are as good as none.
    """
    problem, logs = _with_even_pairs(Eigenproblem(*_with_unit_mass(matrix, mass)), known)
    for _ in range(_PASSES):
        if (scales := _algebraic_scales(problem)) is None:
            break
        problem = _with_even_pairs(Eigenproblem(problem.matrix.scaled(scales), problem.mass))[0]
    return problem, logs


def _algebraic_scales(problem: Eigenproblem) -> np.ndarray | None:
    """For algebraic rows that have come out far larger than the others, if there are any."""
    if problem.mass is None:
        return None
    is_algebraic = abs(problem.mass).sum(axis=1) == 0
    if is_algebraic.all() or not is_algebraic.any():
        return None
    entries = problem.entries
    coupled = _coupling_squares(entries, np.zeros(entries.size), False)
    sizes = abs(entries.A).sum(axis=1) + np.sqrt(coupled)
    excess = np.where(is_algebraic, sizes / (sizes[~is_algebraic].max() or 1.0), 0.0)
    return 1 / np.maximum(excess, 1) if excess.max() > _OUTSIZED else None


def _with_even_pairs(
    problem: Eigenproblem, known: np.ndarray | None = None
) -> tuple[Eigenproblem, np.ndarray | None]:
    if _is_balanced(problem):
        return problem, None
    matrix, mass = problem.matrix, problem.mass
    if isinstance(matrix, LiftedMatrix):
        matrix, mass = _decoupled(matrix, mass)
    entries = problem.entries if matrix is problem.matrix else StoredEntries(matrix)
    by_mass: Iterable[np.ndarray] = ()
    if mass is not None:
        if mass.nnz > np.count_nonzero(mass.diagonal()):
            by_mass = _candidates(StoredEntries(LiftedMatrix.of(mass, mass.shape)))
        both = matrix.shifted(_MASS_WEIGHT * (entries.rate or 1.0), 1.0, mass)
        entries = StoredEntries(cast("Jacobian", both))
    best = np.zeros(entries.size)
    least = _excess(entries, best)
    is_known = known is not None and _excess(entries, known) <= least
    for logs in () if is_known else chain(by_mass, _candidates(entries)):
        logs = logs if problem.is_stored else _by_fields(logs)
        if (excess := _excess(entries, logs)) < least:
            best, least = logs, excess
    best = cast("np.ndarray", known) if is_known else best
    return Eigenproblem(
        _similar(matrix, best), None if mass is None else _rescaled(mass, best)
    ), best


def _is_balanced(problem: Eigenproblem) -> bool:
    """A quick look, for a line or a grid with symmetric entries."""
    entries = problem.entries
    upper, lower = np.abs(entries.upper), np.abs(entries.lower)
    is_even = bool((np.abs(upper - lower) <= _EVEN * upper).all())
    return is_even and problem.mass is None and (entries.is_unbroken or not entries.has_coupling)


def _rescaled(matrix: csr_array, logs: np.ndarray) -> csr_array:
    """S⁻¹ matrix S for S = exp(logs). Further rows and columns keep their scale."""
    logs = np.pad(logs, (0, matrix.shape[0] - logs.size))
    data = matrix.data * np.exp(logs[matrix.indices] - logs[entry_rows(matrix)])
    return with_data(matrix, np.where(matrix.data == 0, 0.0, data))


def _similar(matrix: Jacobian, logs: np.ndarray) -> Jacobian:
    if not logs.any():
        return matrix
    if isinstance(matrix, LiftedMatrix):
        return LiftedMatrix(matrix.pattern, _rescaled(matrix.whole, logs).data)
    scales = np.exp(logs)

    def product(v: np.ndarray, transposed: bool) -> np.ndarray:
        if transposed:
            return matrix.transposed_times(v / scales) * scales
        return matrix.times(v * scales) / scales

    def sparse_part() -> LiftedMatrix:
        return cast("LiftedMatrix", _similar(matrix.sparse_part, logs))

    return OperatorMatrix(MatrixAction(product), matrix.shape, 0, sparse_part, matrix.transforms)


def _by_fields(logs: np.ndarray) -> np.ndarray:
    """Similar scales made equal, so that a convolution stays one."""
    order = np.argsort(logs)
    fields = np.empty(logs.size, int)
    fields[order] = np.cumsum(np.diff(logs[order], prepend=logs[order[0]]) > _APART)
    means = np.bincount(fields, logs) / np.bincount(fields)
    return (means - means[0])[fields]


def _excess(entries: StoredEntries, logs: np.ndarray) -> float:
    """The part of the squared Frobenius norm that depends on the scales. E's is an estimate."""
    ratios = np.exp(logs[entries.columns] - logs[entries.rows])
    upper = np.where(entries.upper == 0, 0.0, np.abs(entries.upper) * ratios)
    lower = np.where(entries.lower == 0, 0.0, np.abs(entries.lower) / ratios)
    return float(np.sum((upper - lower) ** 2) + np.sum(_coupling_squares(entries, logs, False)))


def _coupling_squares(entries: StoredEntries, logs: np.ndarray, transposed: bool) -> np.ndarray:
    """Of the scaled E's rows or columns, from random products (Chen and Demmel, 2000)."""
    if not entries.has_coupling:
        return np.zeros(entries.size)
    scales = np.exp(-logs if transposed else logs)[:, None]
    probes = np.random.default_rng(0).standard_normal((entries.size, _PROBES)) * scales
    if not np.isfinite(probes).all():
        return np.full(entries.size, np.inf)
    return np.mean((entries.coupling(probes, transposed) / scales) ** 2, axis=1)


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
    if entries.has_coupling and logs.any():
        yield _between_groups(entries, np.zeros(size), labels)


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
    """Groups that no pair joins are scaled as wholes, by Osborne's (1960) iteration."""
    count = labels.max() + 1
    logs = logs - (np.bincount(labels, logs) / np.bincount(labels))[labels]
    A = entries.A.tocoo()
    between = (labels[A.row] != labels[A.col]) & (A.data != 0)
    rows, columns, values = A.row[between], A.col[between], A.data[between]
    for _ in range(_SWEEPS if count > 1 else 0):
        squares = (values * np.exp(logs[columns] - logs[rows])) ** 2
        across, down = (
            np.bincount(labels[ends], squares, count)
            + np.bincount(labels, _coupling_squares(entries, logs, ends is columns))
            for ends in (rows, columns)
        )
        # All move at once, and so each by half of its step.
        moves = np.nan_to_num(np.log(across / down) / 8, posinf=0.0, neginf=0.0)
        logs = logs + moves[labels]
        if np.abs(moves).max() < _SETTLED:
            break
    return logs
