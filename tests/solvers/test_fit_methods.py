"""Each linear method of `least_squares` is chosen where it suits, and agrees with dense algebra."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp

import lifter
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.squares.choice import SquaresMethods
from lifter_runtime.linalg.squares.schur import LocalElimination
from oracles import schur_complement

N = 800
GRID = np.linspace(0, 1, N)


def methods_of(fit):
    return {method for method, _ in fit.linear_solves}


def scattered(rng, rows, columns):
    return sp.random_array((rows, columns), density=4 / columns, rng=rng) + sp.eye_array(
        rows, columns
    )


def with_lifts(rng, count=5):
    a = sp.block_array(
        [
            [scattered(rng, 2 * N, N), rng.normal(size=(2 * N, count))],
            [rng.normal(size=(count, N)), sp.eye_array(count) - 0.5 * sp.eye_array(count, k=-1)],
        ]
    )
    return a, count


def with_local_groups(rng, groups=150):
    """Groups of one to three, which read some of 7 shared groups of 4, and rows that read none."""
    owner = np.repeat(np.arange(groups), rng.integers(1, 4, groups))
    row_owner = np.repeat(np.arange(groups), 6)
    partner = rng.integers(0, 7, 3 * groups).repeat(2)
    mask = np.c_[partner[:, None] == np.arange(28) // 4, row_owner[:, None] == owner]
    mask = np.r_[mask, np.eye(1, mask.shape[1]) + np.eye(1, mask.shape[1], 27)]
    mask[::2, 1] = 0
    mask = np.c_[mask, np.zeros(len(mask))]  # and an unknown that no row reads
    return (mask * rng.normal(size=mask.shape))[:, rng.permutation(mask.shape[1])], 0


MATRICES = {
    "dense": lambda rng: (rng.normal(size=(60, 7)), 0),
    "dense with lifts": lambda rng: (rng.normal(size=(90, 43)), 3),
    "sparse": lambda rng: (scattered(rng, 2 * N, N), 0),
    "wide rows": lambda rng: (sp.vstack([scattered(rng, 2 * N, N), rng.normal(size=(3, N))]), 0),
    "lifts": with_lifts,
    "local groups": with_local_groups,
}


@pytest.mark.parametrize("name", MATRICES)
def test_damped_solves_match_dense_ones(name):
    rng = np.random.default_rng(0)
    matrix, lifted = MATRICES[name](rng)
    matrix = sp.csr_array(matrix)
    m, n = np.subtract(matrix.shape, lifted)
    J, F = schur_complement(matrix, m, n), rng.normal(size=m)
    units = rng.uniform(0.1, 1, n) * (np.arange(n) % 5 > 0)
    jacobian, methods, free = LiftedMatrix.of(matrix, (m, n)), SquaresMethods(), units > 0
    damped = methods(jacobian).damped(units, 1e-3, 1e-6)
    want, g = np.zeros(n), J.T @ F
    want[free] = np.linalg.solve(
        (J.T @ J)[free][:, free] + np.diag(1e-3 / units[free] ** 2), g[free]
    )
    np.testing.assert_allclose(damped.step(F), -want, atol=1e-6 * abs(want).max())
    np.testing.assert_allclose(damped.inverse(g), want, atol=1e-6 * abs(want).max())
    # More iterations would make up for wrong factors. Those with lifts are regularised.
    [(method, iterations)] = methods.log
    assert method == ("dense Cholesky" if "dense" in name else "normal equations")
    assert iterations <= 1 + bool(lifted)
    assert isinstance(jacobian.pattern.normal, LocalElimination) == (name == "local groups")


def test_an_ill_conditioned_polynomial_takes_qr(capsys):
    powers, true = np.vander(1 + GRID, 9), np.arange(1.0, 10)
    fit = lifter.least_squares(lambda c: powers @ c - powers @ true, np.ones(9), verbose=True)
    assert fit.success and "dense QR" in methods_of(fit)
    assert "dense QR" in capsys.readouterr().out
    np.testing.assert_allclose(fit.x, true, rtol=1e-5)


def test_a_sparse_fit_too_ill_conditioned_for_normal_equations():
    """Slopes are weighted up to 1e11 times as much as values, in pieces that are then rigid."""
    wanted, pieces = np.sin(9 * GRID).reshape(-1, 4), (N // 4, 4)
    weights = np.geomspace(1e7, 1e11, N // 4)[:, None]
    fit = lifter.least_squares(
        lambda x: np.concatenate([x - wanted, weights * np.diff(x)], None), np.zeros(pieces)
    )
    assert fit.success and "augmented system" in methods_of(fit)
    np.testing.assert_allclose(fit.x, wanted.mean(1, keepdims=True) + np.zeros(4), atol=1e-7)


def ratings(rng, people=120, films=12):
    who, what = (
        np.repeat(np.arange(people), 8),
        rng.random((people, films)).argsort()[:, :8].ravel(),
    )

    def predicted(p):
        return np.sum(p[films:][who] * p[:films][what], axis=1)

    true = rng.uniform(0.5, 2, (films + people, 2)) * rng.choice([-1, 1], (films + people, 2))
    given = predicted(true) + rng.normal(0, 0.02, who.size)
    return (lambda p: predicted(p) - given), true + rng.normal(0, 0.1, true.shape)


@pytest.mark.parametrize(
    "options", [{}, {"loss": "soft_l1", "f_scale": 0.02}, {"bounds": (-1.5, 2)}]
)
def test_redundant_unknowns_need_no_augmented_system(options):
    f, start = ratings(np.random.default_rng(0))
    start = start.clip(*options.get("bounds", (-9, 9)))
    fit = lifter.least_squares(f, start, **options)
    assert fit.success and methods_of(fit) <= {"normal equations", "kept normal equations"}
    polished = scipy.optimize.least_squares(
        lambda p: f(p.reshape(-1, 2)), fit.x.ravel(), max_nfev=4, **options
    )
    assert fit.cost == pytest.approx(polished.cost, rel=1e-9)


def test_kept_factors_give_the_same_answer_and_covariance():
    def f(x):
        return np.concatenate([np.exp(x) - 2 - np.sin(50 * GRID), 3 * np.diff(x), [x.sum() - 500]])

    fit = lifter.least_squares(f, np.ones(N))
    assert fit.success and methods_of(fit) == {"normal equations", "kept normal equations"}
    J = np.r_[np.diag(np.exp(fit.x)), 3 * np.diff(np.eye(N), axis=0), np.ones((1, N))]
    assert abs(np.linalg.lstsq(J, f(fit.x))[0]).max() < 1e-7
    want = np.linalg.inv(J.T @ J) * 2 * fit.cost / N
    np.testing.assert_allclose(fit.covariance([0, 1]), want[:2, :2], rtol=1e-6)


@pytest.mark.parametrize("weight", [1e4, 1e8, 1e11, 1e14, 1e20])
def test_a_heavy_penalty_gives_the_constrained_fit_or_a_failure(weight):
    def misfit(a, rate, offset):
        return a * np.exp(-rate * GRID) + offset - 2 * np.exp(-3 * GRID)

    want = scipy.optimize.least_squares(lambda p: misfit(*p, 4.5 - p.sum()), [2, 3], gtol=1e-14)
    fit = lifter.least_squares(
        lambda p: np.append(misfit(*p), weight * (p.sum() - 4.5)), [1.5, 2, 0.5]
    )
    if fit.success or weight < 1e9:
        assert fit.success and fit.cost == pytest.approx(want.cost, rel=1e-4)
    else:
        assert "weighted so heavily" in fit.message
