"""Triangular solves and Schur complements, against dense algebra and closed forms."""

import numpy as np
import pytest
import scipy.sparse as sp

from lifter_runtime.linalg.lifted import LiftedMatrix, LiftedPattern


def sprinkle(rng, rows, columns, density):
    return rng.uniform(0.2, 0.6, (rows, columns)) * (rng.random((rows, columns)) < density)


def triangle(rng, size, kind):
    links = {
        "identity": lambda: np.zeros((size, size)),
        "shallow": lambda: np.tril(sprinkle(rng, size, size, 0.5 / max(size, 1)), -1),
        "chain": lambda: 0.9 * np.eye(size, k=-1),
        "band": lambda: 0.5 * np.eye(size, k=-1) - 0.4 * np.eye(size, k=-2),
        "far": lambda: 0.5 * np.eye(size, k=-1) + 0.4 * np.eye(size, k=-60),
        "chains": lambda: np.eye(size, k=-1) * (np.arange(size) % 12 != 11),
    }[kind]()
    order = rng.permutation(size)
    return (np.eye(size) - links)[order][:, order]


def join(A, B, C, D):
    whole = sp.block_array([[sp.csr_array(part) for part in row] for row in ((A, B), (C, D))])
    whole = whole.tocsr()
    whole.sort_indices()
    return whole


def complement(whole, rows, columns):
    return LiftedMatrix.of(whole, (rows, columns)).eliminated()


def solve_triangular(L, B):
    """L⁻¹ B, which is the Jacobian that [[0, -I], [B, L]] stands for."""
    whole = join(sp.csr_array(B.shape), -sp.eye_array(B.shape[0]), B, L)
    return LiftedMatrix.of(whole, B.shape).sparse_times(sp.eye_array(B.shape[1], format="csr"))


def running_sum(n):
    return sp.eye_array(n) - sp.eye_array(n, k=-1)


KINDS = ["identity", "shallow", "chain", "band", "far", "chains"]


@pytest.mark.parametrize("kind", KINDS)
def test_triangular_solve_matches_dense(kind):
    rng = np.random.default_rng(0)
    L, B = triangle(rng, 60, kind), sprinkle(rng, 60, 30, 0.03)
    got = solve_triangular(sp.csr_array(L), sp.csr_array(B))
    np.testing.assert_allclose(got.toarray(), np.linalg.solve(L, B), atol=1e-12)


def test_triangular_solve_stores_only_what_is_reached():
    n = 100_000
    L = running_sum(n) - 1e-9 * sp.eye_array(n, k=-2)
    B = sp.csr_array(([1.0, 1.0], ([0, n - 3], [5, 7])), shape=(n, n))
    assert solve_triangular(L, B).nnz == n + 3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("density", [0.0, 0.004, 0.05, 1.0])
@pytest.mark.parametrize(
    "shape", [(1, 90, 80), (90, 1, 80), (150, 140, 130), (70, 80, 1), (5, 4, 0)]
)
def test_complement_matches_dense(kind, density, shape):
    rng = np.random.default_rng(1)
    m, n, k = shape
    A, D = sprinkle(rng, m, n, 0.02), triangle(rng, k, kind)
    B, C = sprinkle(rng, m, k, density), sprinkle(rng, k, n, density)
    whole = join(A, B, C, D)
    reach = np.linalg.matrix_power(D != 0, k)
    pattern = (A != 0) | ((B != 0) @ reach @ (C != 0))
    elimination = LiftedPattern(whole, (m, n)).elimination
    assert elimination.pattern.has_canonical_format
    assert elimination.pattern.indices.dtype == np.int32
    np.testing.assert_array_equal(elimination.pattern.toarray(), pattern)
    assert LiftedPattern(whole, (m, n)).estimate_entries() == pattern.sum()
    which = [m - 1, 0]
    np.testing.assert_array_equal(
        LiftedPattern(whole, (m, n)).sample(which).toarray(), pattern[which]
    )

    got = elimination.pattern.copy()
    for zeros in (0.0, 0.3, 0.0):
        changed = whole.copy()
        changed.data[(rng.random(whole.nnz) < zeros) & (whole.data != 1)] = 0
        a = changed.toarray()
        elimination.values(changed.data, got.data)
        want = a[:m, :n] - a[:m, n:] @ np.linalg.solve(a[m:, n:], a[m:, :n])
        np.testing.assert_allclose(got.toarray(), want, atol=1e-10)


def test_zero_times_infinity_is_zero():
    whole = join(np.eye(2), [[np.inf], [3.0]], [[7.0, 2.0]], [[1.0]])
    whole.data[whole.data == 7] = 0
    np.testing.assert_array_equal(complement(whole, 2, 2).toarray(), [[1, -np.inf], [0, -5]])


def test_an_infinite_link_in_a_deep_chain_reaches_only_what_follows():
    n = 30
    D = running_sum(n).toarray()
    D[20, 19], D[10, 9] = -np.inf, 7.0
    whole = join(np.zeros((n, n)), -np.eye(n), np.eye(n), D)
    whole.data[whole.data == 7] = 0
    want = np.tri(n)
    want[10:, :10], want[20:, 10:20] = 0, np.inf
    np.testing.assert_array_equal(complement(whole, n, n).toarray(), want)


def test_pattern_survives_more_paths_than_a_float_can_count():
    n = 1600
    D = sp.eye_array(n) - 0.5 * sp.eye_array(n, k=-1) - 0.5 * sp.eye_array(n, k=-2)
    got = complement(join(sp.csr_array((n, n)), -sp.eye_array(n), sp.eye_array(n), D), n, n)
    assert got.nnz == n * (n + 1) // 2
    assert got[n - 1, 0] == pytest.approx(2 / 3)


def test_gradient_through_a_long_recurrence_is_linear():
    n = 100_000
    whole = join(sp.csr_array((1, n)), np.ones((1, n)), -sp.eye_array(n), running_sum(n))
    np.testing.assert_array_equal(complement(whole, 1, n).data, np.arange(n, 0, -1))


def test_estimate_of_a_running_sum():
    n = 100_000
    whole = join(sp.eye_array(n), sp.eye_array(n), sp.eye_array(n), running_sum(n))
    assert LiftedPattern(whole, (n, n)).estimate_entries() == pytest.approx(n * n / 2, rel=0.15)


@pytest.mark.parametrize("transpose", [False, True])
def test_estimate_sees_a_few_full_rows(transpose):
    n, full = 100_000, 60
    sums = sp.csr_array((np.ones(full), (np.arange(full) * 1013, np.zeros(full, int))), (n, 1))
    B = sp.hstack([sp.eye_array(n), sums])
    C = sp.vstack([sp.eye_array(n), np.ones((1, n))])
    B, C = (C.T, B.T) if transpose else (B, C)
    whole = join(sp.eye_array(n), B, C, sp.eye_array(n + 1))
    assert LiftedPattern(whole, (n, n)).estimate_entries() == pytest.approx((full + 1) * n, rel=0.1)


def test_a_result_too_large_is_refused_with_advice():
    n = 1_000_000
    whole = join(sp.eye_array(n), np.ones((n, 1)), np.ones((1, n)), [[1.0]])
    with pytest.raises(MemoryError, match=r"1,000,000,000,000 entries.*GB.*@lift.*explain"):
        complement(whole, n, n)
