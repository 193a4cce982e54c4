"""The bordered solver, against residuals, dense solutions and the size of its factors."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg

from lifter_runtime.linalg.direct.bordered import BorderedSolver
from lifter_runtime.linalg.factoring import SingularMatrix


def laplacian(n, ends=-2.0):
    diagonal = np.r_[ends, np.full(n - 2, -2.0), ends]
    return sp.diags_array([np.ones(n - 1), diagonal, np.ones(n - 1)], offsets=[-1, 0, 1]).tocsr()


def bordered(core, width=1, corner=1.0):
    rng, n = np.random.default_rng(0), core.shape[0]
    B, C = rng.uniform(0.5, 1, (n, width)), rng.uniform(0.5, 1, (width, n))
    return sp.block_array([[core, B], [C, corner * np.eye(width)]], format="csr")


def grid(n, ends=-2.0):
    return sp.kronsum(*[laplacian(int(n**0.5), ends)] * 2, format="csr")


def with_grid_sums(core):
    m = int(core.shape[0] ** 0.5)
    line, eye = np.ones((1, m)), sp.eye_array(m)
    sums = sp.vstack([sp.kron(eye, line, "csr"), sp.kron(line, eye, "csr")])
    return sp.block_array([[core, sums.T / m], [sums, sp.eye_array(2 * m)]], format="csr")


def running_sum(n):
    eye = sp.eye_array(n)
    return sp.block_array([[laplacian(n), eye / n], [-eye / n, eye - sp.eye_array(n, k=-1)]])


def shuffled(matrix, same):
    rng, n = np.random.default_rng(1), matrix.shape[0]
    rows = rng.permutation(n)
    return sp.csr_array(matrix)[rows][:, rows if same else rng.permutation(n)]


def scaled(matrix):
    scales = 10.0 ** np.random.default_rng(2).uniform(-12, 12, matrix.shape[0])
    return sp.diags_array(scales) @ matrix


def zeroed(matrix, row=None, column=None):
    entries = matrix.tocoo()
    entries.data[(entries.row == row) | (entries.col == column)] = 0
    return entries.tocsr()


def column_first(matrix):
    return matrix[:, np.roll(np.arange(matrix.shape[0]), 1)]


MATRICES = {
    "diagonal": lambda n: sp.diags_array(np.arange(1.0, n + 1)),
    "tridiagonal": laplacian,
    "periodic": lambda n: laplacian(n) + 0.5 * sp.eye_array(n, k=n - 1),
    "arrow": lambda n: bordered(laplacian(n)),
    "arrow, scaled rows": lambda n: scaled(bordered(laplacian(n))),
    "arrow, shuffled": lambda n: shuffled(bordered(laplacian(n), 3), same=True),
    "arrow, scrambled": lambda n: shuffled(bordered(laplacian(n), 3), same=False),
    "parameter first": lambda n: column_first(bordered(laplacian(n))),
    "long row only": lambda n: sp.vstack([laplacian(n, -1.0)[:-1], np.ones((1, n))]),
    "long column only": lambda n: sp.hstack([laplacian(n, -1.0)[:, :-1], np.ones((n, 1))]),
    "singular core": lambda n: bordered(laplacian(n, -1.0), corner=0.0),
    "singular core, scaled rows": lambda n: scaled(bordered(laplacian(n, -1.0))),
    "nullity two": lambda n: bordered(sp.block_diag([laplacian(n // 2, -1.0)] * 2), 2),
    "zero row in the core": lambda n: bordered(zeroed(laplacian(n), row=n // 2)),
    "zero column in the core": lambda n: bordered(zeroed(laplacian(n), column=n // 2)),
    "low rank": lambda n: bordered(sp.eye_array(n), 40),
    "running sum": running_sum,
    "running sum and total": lambda n: bordered(running_sum(n)),
    "grid": lambda n: bordered(grid(n)),
    "grid, scaled rows": lambda n: scaled(bordered(grid(n))),
    "singular grid": lambda n: bordered(grid(n, -1.0), corner=0.0),
    "grid, tiny diagonal": lambda n: grid(n) + (4 + 1e-13) * sp.eye_array(n) + sp.eye_array(n, k=2),
    "saddle": lambda n: sp.block_array([[grid(n), grid(n)], [grid(n), None]]),
    "row and column sums": lambda n: with_grid_sums(3 * sp.eye_array(n)),
    "grid with row and column sums": lambda n: with_grid_sums(grid(n)),
}


def build(name, n):
    matrix = sp.csr_array(MATRICES[name](n))
    matrix.sum_duplicates()
    return matrix


def backward_error(matrix, x, b):
    return np.max(abs(matrix @ x - b) / (abs(matrix) @ (abs(x) + 1e-6 * abs(x).max()) + abs(b)))


@pytest.mark.parametrize("n", [16, 400, 10_000])
@pytest.mark.parametrize("name", MATRICES)
def test_solves_to_rounding_with_little_fill(name, n, monkeypatch):
    fills, splu = [], scipy.sparse.linalg.splu

    def counting_splu(*args, **kwargs):
        lu = splu(*args, **kwargs)
        fills.append(lu.nnz)
        return lu

    monkeypatch.setattr(scipy.sparse.linalg, "splu", counting_splu)
    matrix = build(name, n)
    factors = BorderedSolver(matrix).factor(matrix.data)
    rng = np.random.default_rng(3)
    for transposed, operator in ((False, matrix), (True, matrix.T)):
        b = operator @ rng.standard_normal((matrix.shape[0], 2))
        assert backward_error(operator, factors.solve(b, transposed), b) < 1e-11
    is_planar = "grid" in name or name == "saddle"
    assert max(fills, default=0) <= (50 if is_planar else 4) * matrix.nnz


@pytest.mark.parametrize("name", ["arrow", "periodic", "grid", "saddle", "parameter first"])
@pytest.mark.parametrize("n", [9, 900])
def test_one_analysis_serves_real_and_complex_matrices(name, n):
    matrix, rng = build(name, n), np.random.default_rng(4)
    solver = BorderedSolver(matrix)
    b = rng.standard_normal(matrix.shape[0]) + 1j * rng.standard_normal(matrix.shape[0])
    for data in (matrix.data, matrix.data * (1 + 0.01j * rng.random(matrix.nnz))):
        dense = sp.csr_array((data, matrix.indices, matrix.indptr)).toarray()
        factors, given = solver.factor(data), b.copy()
        want = np.linalg.solve(dense, b)
        np.testing.assert_allclose(factors.solve(b), want, rtol=1e-6)
        np.testing.assert_allclose(factors.solve(b, refine=False), want, rtol=1e-4)
        np.testing.assert_allclose(factors.solve(b, True), np.linalg.solve(dense.T, b), rtol=1e-6)
        np.testing.assert_array_equal(b, given)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("running sum", 0),
        ("arrow, shuffled", 3),
        ("parameter first", 1),
        ("row and column sums", 200),
    ],
)
def test_the_border_holds_only_long_rows_and_columns(name, size):
    assert BorderedSolver(build(name, 10_000)).border.size == size


@pytest.mark.parametrize("name", ["tridiagonal", "arrow", "grid", "saddle"])
@pytest.mark.parametrize("n", [9, 2500])
@pytest.mark.parametrize("line", [{"row": 3}, {"column": 3}])
def test_a_singular_matrix_is_reported(name, n, line):
    matrix = zeroed(build(name, n), **line)
    with pytest.raises(SingularMatrix):
        BorderedSolver(matrix).factor(matrix.data).solve(np.ones(matrix.shape[0]))


def test_shapes_are_checked():
    with pytest.raises(ValueError, match="square"):
        BorderedSolver(sp.csr_array((2, 3)))
    matrix = laplacian(5)
    factors = BorderedSolver(matrix).factor(matrix.data)
    assert factors.solve(np.ones((5, 0))).shape == (5, 0)
    with pytest.raises(ValueError, match="needs 5 rows"):
        factors.solve(np.ones(4))
