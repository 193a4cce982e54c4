"""NumPy's rules at zeros and ties, their patterns, their guards and their refusals."""

import itertools

import numpy as np
import pytest

import lifter
from oracles import assert_close, complex_steps, differences

RANDOM = np.random.default_rng(5)
STENCIL = np.eye(4, k=1) - 2 * np.eye(4) + np.eye(4, k=-1)


def jacobians(f, x):
    x = np.array(x, dtype=float)
    return [lifter.jacobian(f)(x), lifter.freeze(f, x, compile=True).jacobian(x)]


@pytest.mark.parametrize(
    ("f", "x", "want"),
    [
        (np.linalg.norm, [0, 0], [[0, 0]]),
        (lambda x: x + np.linalg.norm(x) ** 2, [0, 0], np.eye(2)),
        (
            lambda x: np.linalg.norm(x.reshape(2, 2), axis=1),
            [0, 0, 3, 4],
            [[0] * 4, [0, 0, 0.6, 0.8]],
        ),
        (lambda x: [np.linalg.norm(x, p) for p in (1, 3, np.inf)], [0, 0], np.zeros((3, 2))),
        (lambda x: np.linalg.norm(x[0] + 1j * x[1:]), [0, 0], [[0, 0]]),
        (np.std, [2, 2, 2], [[0, 0, 0]]),
        (np.prod, [2, 0, 3], [[0, 6, 0]]),
        (np.prod, [0, 5, 0], [[0, 0, 0]]),
        (np.cumprod, [2, 0, 3, 1, 0, 4], complex_steps(np.cumprod, [2, 0, 3, 1, 0, 4])),
        (np.max, [1, 1], [[0.5, 0.5]]),
        (np.min, [1, 2, 1, 3], [[0.5, 0, 0.5, 0]]),
        (np.sort, [1, 1, 0], [[0, 0, 1], [1, 0, 0], [0, 1, 0]]),
        (lambda x: np.clip(x, 0, 1), [0, 1], 0.5 * np.eye(2)),
        (lambda x: np.interp(x, [0, 1, 2], [0, 2, 5]), [0, 1, 2, 3], np.diag([2, 3, 3, 0])),
        (lambda x: [np.interp(a, [0, 1, 2], [0, 2, 5]) for a in x], [0, 1, 2], np.diag([2, 3, 3])),
        (np.sinc, [0, 1e-9], np.diag([0, -(np.pi**2) / 3 * 1e-9])),
        (lambda x: np.polyval([3, 2, 1], x), [0], [[2]]),
        (lambda x: np.nan_to_num(np.sqrt(x)), [-1, 4], np.diag([0, 0.25])),
        (lambda x: np.nansum(np.log(x)), [-1, 4], [[0, 0.25]]),
        (lambda x: np.nanmax(np.log(x)), [-1, 4], [[0, 0.25]]),
        (lambda x: np.nanstd(np.sqrt(x)), [-1, 1, 4], [[0, -0.25, 0.125]]),
        (lambda x: np.sqrt(x[x > 0]).sum(), [-1, 4], [[0, 0.25]]),
        (lambda x: np.select([x > 0], [np.sqrt(x)], x), [-1, 4], np.diag([1, 0.25])),
        (lambda x: np.piecewise(x, [x > 0], [np.log]), [-1, 4], np.diag([0, 0.25])),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_zeros_ties_and_ends(f, x, want):
    for matrix in jacobians(f, x):
        assert_close(matrix, want, 1e-14)


def test_hessian_of_a_squared_norm_at_zero():
    assert_close(lifter.hessian(lambda x: np.linalg.norm(x) ** 2)(np.zeros(3)), 2 * np.eye(3))


def test_slopes_of_a_tied_maximum_add_up_to_one():
    for matrix in jacobians(np.max, np.ones(77)):
        assert matrix.min() > 0
        assert matrix.sum() == pytest.approx(1)


def leibniz(a):
    """The terms of the determinant."""
    n = len(a)
    orders = np.array(list(itertools.permutations(range(n))))
    return np.linalg.det(np.eye(n)[orders]) * a[np.arange(n), orders].prod(1)


def unit_steps(f, a):
    """The exact Jacobian, at integers, of a polynomial that is linear in each entry."""
    value, steps = f(a), np.eye(a.size).reshape(-1, *a.shape)
    return np.array([np.ravel(f(a + step) - value) for step in steps]).T


def cofactors(a):
    return unit_steps(lambda b: leibniz(b).sum(), a)


@pytest.mark.parametrize(("n", "rank"), [(2, 0), (2, 1), (3, 2), (4, 2), (5, 0), (5, 3), (5, 4)])
def test_determinant_of_a_singular_matrix(n, rank):
    random = np.random.default_rng(n + rank)
    a = 1.0 * random.integers(-2, 3, (n, rank)) @ random.integers(-2, 3, (rank, n))
    terms = abs(unit_steps(leibniz, a)).sum(axis=0).max()
    assert_close(lifter.jacobian(np.linalg.det)(a), cofactors(a), 1e-14, terms)
    terms = abs(a).max() ** (n - 2)
    assert_close(lifter.hessian(np.linalg.det)(a), unit_steps(cofactors, a), 1e-13, terms)


def test_nearly_parallel_rows_keep_their_digits():
    a, b = np.ones((3, 3)) + 1e-6 * RANDOM.random((3, 3)), RANDOM.random(3)
    want = -np.kron(np.linalg.inv(a), np.linalg.solve(a, b))
    assert_close(lifter.jacobian(lambda m: np.linalg.solve(m, b))(a), want, 1e-7)


def test_solve_with_a_larger_matrix():
    a, x = RANDOM.standard_normal((40, 40)), RANDOM.random(40)

    def f(x):
        return np.linalg.solve(a + np.diag(x), x)

    assert_close(lifter.jacobian(f)(x), complex_steps(f, x), 1e-9)


def assembled(x):
    matrix = np.zeros((4, 4))
    np.add.at(matrix, ([0, 1, 1, 2, 3], [0, 1, 1, 2, 3]), x[[0, 1, 1, 2, 3]])
    return matrix @ x


@pytest.mark.parametrize(
    ("f", "entries"),
    [
        (lambda x: STENCIL @ x, 10),
        (lambda x: x @ STENCIL, 10),
        (lambda x: np.einsum("ij,j", STENCIL, x), 10),
        (lambda x: (1j * STENCIL @ x).imag, 10),
        (lambda x: np.stack([STENCIL, np.eye(4)]) @ x, 14),
        (lambda x: np.diag(x) @ x, 4),
        (lambda x: np.diag(x) @ np.diag(x), 4),
        (lambda x: np.kron(np.eye(3), x), 12),
        (lambda x: np.linalg.solve(np.tri(4), x), 7),
        (lambda x: np.linalg.solve(np.diag(x), x), 4),
        (assembled, 4),
        (lambda x: STENCIL[0] @ x, 4),
        (lambda x: np.einsum("i,i->i", STENCIL[0], x), 4),
        (lambda x: np.convolve(x, [1, 0, 1], "same"), 10),
        (lambda x: np.interp(x, [5, 6], [1, 2]), 4),
        (np.max, 4),
    ],
)
@pytest.mark.parametrize("size", [4, 400])
def test_only_the_zeros_of_a_matrix_are_left_out(f, entries, size):
    assert lifter.jacobian(lambda x: f(x[:4]))(np.arange(1.0, size + 1)).nnz == entries


def masked(x):
    r = np.zeros_like(x)
    r[x > 0] = np.clip(np.interp(x[x > 0], [0, 1], [1, 3]), 1.2, 2) + np.sinc(x[x > 0])
    return r * x[x < 0].mean() + x[x > 0].max()


@pytest.mark.parametrize(
    "f",
    [
        masked,
        lambda x: np.interp(x, [-1, 0, 1], [1, 0, 2]),
        lambda x: np.median(x.reshape(-1, 3), axis=1) + np.argmax(x),
        lambda x: np.piecewise(x, [x < 0], [np.sin, np.exp]),
        lambda x: np.linalg.solve(x.reshape(-1, 4, 4), np.ones(4)),
    ],
)
def test_no_new_trace_when_a_piece_changes(f, monkeypatch):
    x = np.random.default_rng(0).standard_normal(48)
    system = lifter.freeze(f, x, compile=False)
    monkeypatch.delattr("lifter_runtime.planning.recording.FrozenCall.record")
    assert_close(system.jacobian(-x), differences(f, -x, 1e-6), 1e-6)


class Cached:
    def __init__(self, same, key=lambda x: x):
        self.same, self.key, self.last = same, key, None

    def __call__(self, x):
        key = self.key(x)
        if self.last is None or not self.same(key, self.last):
            self.last, self.result = key.copy(), key**2
        return self.result


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (Cached(np.array_equal), 2),
        (Cached(np.array_equiv), 2),
        (Cached(np.allclose), 2),
        (Cached(lambda a, b: (a == b).all()), 2),
        (Cached(lambda a, b: not any(b != a)), 2),
        (Cached(np.array_equal, lambda x: 2 * x), 8),
        (Cached(np.allclose, lambda x: 2 * x), 8),
        (Cached(np.array_equal, lambda x: x.clip(0)), 2),
    ],
)
def test_a_cache_is_evicted(f, slope):
    x = np.array([1.5, 2.5])
    f(x)
    assert_close(lifter.jacobian(f)(x), np.diag(slope * x))


def test_equality_that_holds_around_x_is_true():
    def f(x):
        assert np.allclose((x / x.sum()).sum(keepdims=True), np.ones(1))
        return x if np.array_equal(2 * np.sign(x), [2.0, 2.0]) else -x

    system = lifter.freeze(f, [1, 2])
    assert_close(system.jacobian([1, 2]), np.eye(2))
    assert_close(system.jacobian([1, -2]), -np.eye(2))


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: np.linalg.pinv(np.outer(x, x)), "lost rank"),
        (lambda x: np.linalg.det(np.resize(x, (300, 300)) + 1j * np.eye(300)).real, "large"),
        (lambda x: x.view(np.int64), "bytes"),
        (lambda x: np.quantile(x, x[0]), "depends on x"),
        (lambda x: np.roll(x, x[0]), "option"),
        (lambda x: np.sort(1j * x).imag, "ordered"),
    ],
)
def test_refusals_name_the_cause_and_the_line(f, cause):
    with pytest.raises(lifter.TraceError, match=rf"test_numpy_edges.py:\d+.*{cause}"):
        lifter.jacobian(f)([0.2, 0.5, 0.7])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x @ x[:2],
        lambda x: np.ones((2, 1)) @ x,
        lambda x: np.einsum("i,i", x, x[:2]),
        lambda x: x[x > 5].max(),
        lambda x: x.sum(1),
        lambda x: np.pad(x, -1),
        lambda x: np.linalg.inv(np.stack([x, x, x])),
        lambda x: np.add.at(x, [3], 1),
    ],
)
def test_mistakes_raise_as_in_numpy(f):
    x = np.array([1.0, 2.0, 4.0])
    with pytest.raises((ValueError, IndexError)) as plain:
        f(x)
    with pytest.raises(plain.type):
        lifter.jacobian(f)(x)
