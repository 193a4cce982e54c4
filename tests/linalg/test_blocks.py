"""A D that inner solves have made block triangular, against dense algebra and closed forms."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.sparse.linalg import spsolve

from lifter_runtime.linalg.direct.bordered import BorderedSolver
from lifter_runtime.linalg.factoring import SingularBlock
from lifter_runtime.linalg.lifted import LiftedMatrix


def lifted(A, B, C, D):
    whole = sp.block_array([[sp.csr_array(part) for part in row] for row in ((A, B), (C, D))])
    whole = whole.tocsr()
    whole.sort_indices()
    return LiftedMatrix.of(whole, A.shape)


def inverse_of(D):
    identity = sp.eye_array(D.shape[0])
    return lifted(sp.csr_array(D.shape), -identity, identity, D)


def sprinkle(rng, rows, columns, density):
    return rng.uniform(-0.6, 0.6, (rows, columns)) * (rng.random((rows, columns)) < density)


def laplacian(n):
    return sp.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(n, n), format="csr")


SIZES = {
    "triangular": [1] * 60,
    "small": [2, 1, 3, 1, 1, 5] * 6,
    "one large": [90],
    "large": [20, 70, 20, 30],
    "equal": [20, 20, 20],
    "mixed": [1, 1, 2, 25, 1, 3, 25, 80, 1, 1, 2],
}


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("coupling", [0.0, 0.0005, 0.1])
@pytest.mark.parametrize(
    ("m", "n", "density"), [(1, 70, 0.5), (70, 3, 0.5), (90, 80, 0.002), (80, 90, 0.002)]
)
def test_every_operation_matches_dense_algebra(sizes, coupling, m, n, density):
    rng = np.random.default_rng(0)
    # Rolling the rows takes away a block's diagonal.
    blocks = [np.roll(laplacian(max(k, 2)).toarray()[:k, :k], k // 2, 0) for k in SIZES[sizes]]
    labels = np.repeat(np.arange(len(blocks)), SIZES[sizes])
    k = labels.size
    D = block_diag(*blocks) + sprinkle(rng, k, k, coupling) * (labels[:, None] > labels)
    order = rng.permutation(k)
    A, B, C = sprinkle(rng, m, n, 0.02), sprinkle(rng, m, k, density), sprinkle(rng, k, n, density)
    D, units = D[order][:, order], 10 ** rng.uniform(-9, 9, (k, 1))
    want, J = A - B @ np.linalg.solve(D, C), lifted(A, B, units * C, units * D)

    reach = np.linalg.matrix_power((D != 0) | np.eye(k, dtype=bool), k)
    pattern = (A != 0) | ((B != 0) @ reach @ (C != 0))
    assert (J.pattern.elimination.pattern.toarray() == pattern).all()
    assert (J.pattern.sample([0]).toarray() == pattern[:1]).all()
    assert J.pattern.estimate_entries() == pattern.sum()
    v, w = rng.normal(size=n), rng.normal(size=(m, 2))
    assert_allclose(J.eliminated().toarray(), want, atol=1e-10)
    assert_allclose(J.times(v), want @ v, atol=1e-10)
    assert_allclose(J.transposed_times(w), want.T @ w, atol=1e-10)
    assert_allclose(J.T.transposed_times(v), want @ v, atol=1e-10)
    assert_allclose(J.sparse_times(sp.eye_array(n, format="csr")).toarray(), want, atol=1e-10)
    assert_allclose(J.T.sparse_times(sp.eye_array(m, format="csr")).toarray(), want.T, atol=1e-10)


@pytest.mark.parametrize(("order", "count"), [(2, 50_000), (20, 1000)])
def test_many_blocks_stay_sparse(order, count):
    block = laplacian(order).toarray()[::-1]
    got = inverse_of(sp.kron(sp.eye_array(count), sp.csr_array(block), "csr")).eliminated()
    assert got.nnz == count * order**2
    assert_allclose(got.data.reshape(count, -1) - np.linalg.inv(block).ravel(), 0, atol=1e-14)


def test_a_time_loop_factors_its_matrix_once(monkeypatch):
    calls, factor = [], BorderedSolver.factor
    monkeypatch.setattr(BorderedSolver, "factor", lambda *a: calls.append(1) or factor(*a))
    n, steps = 100, 30
    D = sp.kron(sp.eye_array(steps), laplacian(n), "csr") - 0.5 * sp.eye_array(n * steps, k=-n)
    J, v = inverse_of(D), np.cos(np.arange(n * steps))
    assert_allclose(J.times(v), spsolve(D, v), atol=1e-12)
    assert_allclose(J.T.times(v), spsolve(D.T, v), atol=1e-12)
    assert len(calls) == 1


def test_a_gradient_through_a_large_block_is_linear_and_all_of_j_is_refused():
    n = 200_000
    D, ones = laplacian(n), np.ones((1, n))
    got = lifted(sp.csr_array((1, n)), -ones, sp.eye_array(n), D).eliminated()
    assert_allclose(D @ got.data, 1)
    with pytest.raises(MemoryError, match="40,000,000,000 entries"):
        inverse_of(D).eliminated()


@pytest.mark.parametrize("order", [1, 3, 12, 40, 3000])
@pytest.mark.parametrize("exactly", [True, False])
def test_a_singular_block_is_named(order, exactly):
    weights = np.ones(order - 1) if exactly else np.random.default_rng(0).uniform(1, 2, order - 1)
    steps = sp.csr_array(sp.eye_array(order) - sp.eye_array(order, k=1))[:-1]
    floating = steps.T @ (steps * weights[:, None])  # no end is held
    with pytest.raises(SingularBlock) as caught:
        inverse_of(sp.block_diag([laplacian(5), floating])).times(np.ones(5 + order))
    assert caught.value.unknown >= 5


@pytest.mark.parametrize("order", [4, 100])
def test_units_do_not_make_a_block_singular(order):
    units, v = np.logspace(-20, 20, order), np.ones(order)
    got = inverse_of(laplacian(order) * units).times(v)
    assert_allclose(got * units, spsolve(laplacian(order), v))


@pytest.mark.parametrize("order", [2, 30])
def test_a_block_that_is_not_finite_gives_nans(order):
    D = sp.block_diag([laplacian(order), sp.eye_array(1) * 4], "csr")
    D.data[0] = np.inf
    got = inverse_of(D).eliminated().toarray()
    assert np.isnan(got[:order, :order]).all()
    assert got[order, order] == 0.25
