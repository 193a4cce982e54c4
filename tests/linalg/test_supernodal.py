"""Large factorisations, against known solutions, with rslab and without."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

from lifter_runtime.linalg import memory
from lifter_runtime.linalg.direct import bordered
from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.lifted import direct_solver

rslab = pytest.importorskip("rslab")
SIDE = 85
LINE = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(SIDE, SIDE))
GRID, EYE = sp.kronsum(LINE, LINE, format="csr"), sp.eye_array(SIDE**2)
SHIFT, ONES = sp.eye_array(SIDE**2, k=1), np.ones((SIDE**2, 1))
MATRICES = {
    "positive definite": GRID,
    "indefinite": GRID - 1.1 * EYE,
    "complex symmetric": GRID + 1j * EYE,
    "convection": GRID + 5 * (EYE - SHIFT),
    "quasi-definite": sp.block_array([[GRID, SHIFT], [SHIFT.T, -EYE]]),
    "saddle point": sp.block_array([[GRID, (EYE - SHIFT).T], [EYE - SHIFT, None]]),
    "bordered": sp.block_array([[GRID, ONES], [2 * ONES.T, None]]),
    "shuffled": GRID[np.random.default_rng(0).permutation(SIDE**2)],
}


def assert_solves(factors, matrix, width=2):
    x = np.random.default_rng(1).normal(size=(matrix.shape[0], width))
    np.testing.assert_allclose(factors.solve(matrix @ x), x, atol=1e-7)
    np.testing.assert_allclose(factors.solve(matrix.T @ x[:, 0], True), x[:, 0], atol=1e-7)


@pytest.mark.parametrize("name", MATRICES)
def test_solves_with_one_analysis_and_no_superlu(monkeypatch, name):
    matrix, calls, analyze = sp.csr_array(MATRICES[name]).sorted_indices(), [], rslab.analyze
    monkeypatch.setattr(rslab, "analyze", lambda *a, **k: calls.append(1) or analyze(*a, **k))
    monkeypatch.setattr("scipy.sparse.linalg.splu", None)
    solver = direct_solver(matrix)
    for scale in 1, -3:
        assert_solves(solver.factor(scale * matrix.data), scale * matrix)
    assert len(calls) == 1


def test_one_pattern_may_be_symmetric_and_then_not():
    solver, other = direct_solver(GRID), GRID.copy()
    other.data[1] = -0.5
    for matrix in GRID, other:
        assert_solves(solver.factor(matrix.data), matrix)


def test_superlu_takes_over_without_the_library(monkeypatch):
    monkeypatch.setattr(bordered, "rslab", lambda: None)
    assert_solves(direct_solver(GRID, symmetric=True).factor(GRID.data), GRID)


def test_a_row_of_zeros_is_singular():
    data = GRID.data.copy()
    data[: GRID.indptr[1]] = 0
    with pytest.raises(SingularMatrix):
        direct_solver(GRID).factor(data).solve(ONES)


def test_what_would_not_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(memory, "_SURELY_FITS", 0)
    monkeypatch.setattr(memory, "machine_bytes", lambda: 10**5)
    with pytest.raises(MemoryError, match=r"7,225 unknowns need about [\d.]+ GB"):
        direct_solver(GRID).factor(GRID.data)


def test_threads_share_an_analysis_and_factors():
    solver = direct_solver(GRID)
    shared = solver.factor(GRID.data)

    def work(scale):
        assert_solves(solver.factor(scale * GRID.data), scale * GRID)
        assert_solves(shared, GRID)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(1, 7)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_factor():
    solver = direct_solver(GRID)
    solver.factor(GRID.data)
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(20)
            assert_solves(solver.factor(GRID.data), GRID)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
