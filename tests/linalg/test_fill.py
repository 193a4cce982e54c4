"""The size of the factors, against elimination on a dense pattern and against SuperLU."""

import numpy as np
import pytest
from scipy.sparse import csr_array, diags_array, kronsum
from scipy.sparse import linalg as superlu

import lifter
from lifter_runtime.linalg.direct import bordered
from lifter_runtime.linalg.direct import superlu as sparse_lu
from lifter_runtime.linalg.direct.bordered import BorderedSolver
from lifter_runtime.linalg.direct.fill import least_fill


def eliminated(pattern):
    filled = pattern.copy()
    for k in range(len(filled)):
        filled[k:, k:] |= np.outer(filled[k:, k], filled[k, k:])
    return filled


@pytest.mark.parametrize("seed", range(30))
def test_counts_are_exact_if_symmetric_and_otherwise_lower_bounds(seed):
    random = np.random.default_rng(seed)
    size = int(random.integers(1, 90))
    last = int(random.integers(0, size + 1))
    pattern = (random.random((size, size)) < random.choice([0.005, 0.03, 0.2])) | np.eye(
        size, dtype=bool
    )
    symmetric = pattern | pattern.T
    columns = np.tril(eliminated(symmetric)).sum(axis=0)
    assert least_fill(csr_array(symmetric), size) == columns.sum()
    assert least_fill(csr_array(symmetric), last) == columns[size - last :].sum()
    filled = eliminated(pattern)
    assert least_fill(csr_array(pattern), size) <= min(np.tril(filled).sum(), np.triu(filled).sum())


def cube(side):
    line = diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    return csr_array(kronsum(kronsum(line, line), line))


@pytest.mark.parametrize("shuffled", [False, True])
def test_refuses_before_factoring_only_what_would_not_fit(monkeypatch, shuffled):
    matrix, sizes, splu = cube(14), [], superlu.splu
    if shuffled:
        matrix = matrix[np.random.default_rng(0).permutation(14**3)]
    monkeypatch.setattr(superlu, "splu", lambda *a: sizes.append((lu := splu(*a)).nnz) or lu)
    BorderedSolver(matrix).factor(matrix.data)
    monkeypatch.setattr(sparse_lu, "machine_bytes", lambda: 10 * sizes[0])
    BorderedSolver(matrix).factor(matrix.data)
    monkeypatch.setattr(sparse_lu, "machine_bytes", lambda: 8 * sizes[0])
    with pytest.raises(MemoryError, match='linear_solver="petsc"'):
        BorderedSolver(matrix).factor(matrix.data)
    assert len(sizes) == 2


def test_slow_factorisations_are_announced(monkeypatch):
    matrix = cube(14)
    monkeypatch.setattr(sparse_lu, "machine_bytes", lambda: 10**7)
    monkeypatch.setattr(sparse_lu, "_SLOW_FILL", 10**5)
    with pytest.warns(RuntimeWarning, match="will be slow.*petsc"):
        BorderedSolver(matrix).factor(matrix.data)


def test_solve_reports_a_fallback_that_would_not_fit(monkeypatch):
    matrix = cube(14)
    monkeypatch.setattr(bordered, "rslab", lambda: None)
    monkeypatch.setattr(sparse_lu, "machine_bytes", lambda: 5 * 10**6)
    result = lifter.solve(lambda x: np.abs(x) + 1 + 1e-6 * (matrix @ x), np.zeros(14**3))
    assert result.status == 6 and "don't fit in memory" in result.message
