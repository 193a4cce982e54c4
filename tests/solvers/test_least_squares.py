"""`least_squares`, against dense algebra and SciPy."""

import pickle

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp

import lifter
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.solvers.fitting import covariance
from oracles import complex_steps, schur_complement

TIMES = np.linspace(0, 4, 300)
SAMPLES = 3 * np.exp(-1.3 * TIMES) + 0.5 + 0.05 * np.sin(40 * TIMES)


def decay(p, unit=1.0):
    return p[0] * np.exp(-p[1] * unit * TIMES) + p[2] - SAMPLES


def reference(f, x0):
    return scipy.optimize.least_squares(f, x0, "cs", xtol=1e-15, ftol=1e-15, gtol=1e-15)


@pytest.mark.parametrize(("m", "n", "k"), [(9, 5, 0), (9, 5, 3), (90, 60, 20)])
def test_damped_step_and_products_match_dense(m, n, k):
    rng = np.random.default_rng(0)
    a = rng.standard_normal((m + k, n + k)) * (rng.random((m + k, n + k)) < 0.3)
    a[m:, n:] = np.eye(k) - 0.7 * np.eye(k, k=1)
    matrix, F, scales = sp.csr_array(a), rng.standard_normal(m), rng.uniform(0.5, 2, n)
    J = schur_complement(matrix, m, n)
    reduced = LiftedMatrix.of(matrix, (m, n))
    units = np.append(1 / scales, rng.uniform(0.1, 10, k))
    step_for, inverse = reduced.pattern.damped.factor(matrix, units, rng.uniform(0.1, 10, k), 0.3)
    normal = J.T @ J + 0.3 * np.diag(scales**2)
    np.testing.assert_allclose(step_for(F), -np.linalg.solve(normal, J.T @ F))
    np.testing.assert_allclose(inverse(scales), np.linalg.solve(normal, scales))
    np.testing.assert_allclose(reduced.times(scales), J @ scales)
    np.testing.assert_allclose(reduced.transposed_times(F), J.T @ F)
    norms, want = reduced.column_norms(), np.linalg.norm(J, axis=0)
    if m < 10:
        np.testing.assert_allclose(norms, want, rtol=1e-12)
    else:
        # With many rows and lifts they are estimates, typically to within a quarter.
        np.testing.assert_allclose(norms, want, rtol=0.9)
        assert np.median(abs(norms / want - 1)) < 0.25


@pytest.mark.parametrize("unit", [1.0, 1e-9, 1e9])
def test_curve_fit_in_any_units(unit):
    result, want = (
        lifter.least_squares(decay, [1, 0.1 / unit, 0], (unit,)),
        reference(decay, [1, 1, 0]),
    )
    assert result.success, result.message
    np.testing.assert_allclose(result.x * [1, unit, 1], want.x, rtol=1e-7)
    assert result.cost == pytest.approx(want.cost, rel=1e-12)


def test_redundant_parameters():
    result = lifter.least_squares(lambda p: decay([p[0] * p[3], p[1], p[2]]), [1, 1, 0, 1, 7])
    assert result.success, result.message
    assert result.cost == pytest.approx(reference(decay, [1, 1, 0]).cost, rel=1e-10)
    assert abs(result.x).max() < 10


def test_redundant_parameters_do_not_drift():
    random = np.random.default_rng(0)
    for _ in range(20):
        A, b = random.normal(size=(30, 5)), random.normal(size=30)
        A[:, 1] = 0.37 * A[:, 0]
        result = lifter.least_squares(lambda x, A, b: A @ x - b, np.ones(5), (A, b))
        assert result.success and abs(result.x).max() < 100


@lifter.lift("s")
def shares(x, target):
    s = np.sum(np.exp(x))
    return np.concatenate([len(x) * np.exp(x) / s - target, 0.1 * x])


def test_lifted_fit_matches_scipy():
    target = np.linspace(0.5, 2, 60)
    result = lifter.least_squares(shares, np.zeros(60), (target,))
    assert result.success, result.message
    np.testing.assert_allclose(
        result.x, reference(lambda x: shares(x, target), np.zeros(60)).x, atol=1e-6
    )
    assert result.lifted["s"] == pytest.approx(np.exp(result.x).sum())


def test_lifted_fit_is_stationary_at_a_size_where_the_jacobian_cannot_be_stored():
    n = 100_000
    target = 1 + 0.5 * np.sin(np.arange(n))
    result = lifter.least_squares(shares, np.zeros(n), (target,))
    assert result.success, result.message
    weights, misfit = np.exp(result.x) / np.exp(result.x).sum(), result.fun[:n]
    gradient = n * weights * (misfit - weights @ misfit) + 0.01 * result.x
    assert abs(gradient).max() < 1e-7


def test_damping_does_not_hide_small_singular_values():
    n = 20_000
    t = np.arange(1, n + 1) / (n + 1)

    def poisson(x):
        u = np.pad(x, 1)
        return (u[:-2] - 2 * x + u[2:]) * (n + 1) ** 2 + 2

    result = lifter.least_squares(poisson, 0.99 * t * (1 - t))
    assert result.success, result.message
    np.testing.assert_allclose(result.x, t * (1 - t), atol=1e-8)


def test_failures_give_the_cause():
    limited = lifter.least_squares(decay, [1, 0.1, 0], maxiter=1)
    assert (limited.success, limited.nit) == (False, 1)
    edge = lifter.least_squares(lambda x: [np.sqrt(x[0]) + 1, x[0]], [1.0])
    assert not edge.success
    assert "row 0, column 0" in lifter.least_squares(lambda x: np.sqrt(x) + 1, [0.0]).message
    with pytest.raises(ValueError, match="1 for 2"):
        lifter.least_squares(lambda x: x[0] + x[1], [1.0, 2.0])


def exponential(p):
    return p[0] * np.exp(-p[1] * TIMES)


EXACT = {
    "maximum": (lambda p: p**2 - 4, [0.0]),
    "inflection": (lambda p: p**3 - 2, [0.0]),
    "saddle": (lambda p: p[0] * np.tanh(p[1] * TIMES) - 3 * np.tanh(TIMES), [0.0, 0.0]),
    "twin terms": (
        lambda p: exponential(p) + exponential(p[2:]) - exponential([1, 1]) - exponential([2, 5]),
        np.ones(4),
    ),
    "dead start": (lambda p: exponential(p) - exponential([3, 1.3]), [1.0, 2e4]),
    "large data": (lambda p: exponential(p) / 3e11 - exponential([1, 1.3]), [1.0, 1.0]),
    "curved valley": (lambda x: np.r_[x[0] - 1, 10 * (x[1:] - x[:-1] ** 3)], np.full(8, 0.5)),
    "leap onto a plateau": (
        lambda b: (
            b[0] * np.exp(b[1] / (50 + 20 * TIMES + b[2]))
            - 0.0056 * np.exp(6181 / (395 + 20 * TIMES))
        ),
        [2, 4e5, 2.5e4],
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_it_goes_on_to_the_exact_fit(name):
    result = lifter.least_squares(*EXACT[name])
    assert result.success and result.cost < 1e-15, result.message


def test_a_small_row_is_fitted_beside_a_large_one():
    result = lifter.least_squares(lambda x: x**2 - [1e-24, 1.1e16], [3e-12, 3e8])
    assert result.success
    np.testing.assert_allclose(result.x**2, [1e-24, 1.1e16])


@pytest.mark.parametrize(
    ("f", "x0"),
    [
        (lambda p: np.exp(-p) + 1, [1.0]),
        (lambda p: p[0] * np.exp(-((TIMES - p[1]) ** 2)) + p[2] - SAMPLES, [1.0, 3e7, 0]),
        (lambda p: p[0] * (1 - np.exp(-p[1] * TIMES)) - TIMES - 0.01 * TIMES**2, [1.0, 1.0]),
    ],
    ids=["flat", "underflow", "asymptote"],
)
def test_a_plateau_is_a_failure(f, x0):
    result = lifter.least_squares(f, x0)
    assert not result.success and "plateau" in result.message


def test_a_minimum_where_the_jacobian_vanishes():
    result = lifter.least_squares(lambda x: (x - 1) ** 2 + 1, [3.0])
    assert result.success and result.x[0] == pytest.approx(1)


@pytest.mark.parametrize(
    "loss", ["soft_l1", "huber", "cauchy", "arctan", lambda z: np.array([z, 1 + 0 * z, 0 * z])]
)
def test_losses_are_scipys(loss):
    def f(p):
        return decay(p) + 5 * (np.arange(TIMES.size) % 40 == 9)

    options, tight = {"loss": loss, "f_scale": 0.1}, dict.fromkeys(("xtol", "ftol", "gtol"), 1e-15)
    want = scipy.optimize.least_squares(f, [2.5, 1, 0.4], "cs", **options, **tight)
    result = lifter.least_squares(f, [2.5, 1, 0.4], **options)
    assert result.success, result.message
    np.testing.assert_allclose([*result.x, result.cost], [*want.x, want.cost], rtol=1e-6)


def test_covariance_is_curve_fits():
    _, want = scipy.optimize.curve_fit(lambda _, *p: decay(p), TIMES, 0 * TIMES, [1, 1, 0])
    result = pickle.loads(pickle.dumps(lifter.least_squares(decay, [1, 1, 0])))
    np.testing.assert_allclose(result.covariance(), want, rtol=1e-4)
    np.testing.assert_allclose(result.covariance([2, 0]), want[::-2, ::-2], rtol=1e-4)
    redundant = lifter.least_squares(lambda p: decay([p[0] * p[3], p[1], p[2]]), [1, 1, 0, 1, 7])
    variances = np.diag(redundant.covariance())
    assert list(np.isinf(variances)) == [True, False, False, True, True]
    np.testing.assert_allclose(variances[1:3], np.diag(want)[1:] * 297 / 295, rtol=1e-4)


@pytest.mark.parametrize("few", [500, 0])
def test_covariance_of_a_lifted_fit(few, monkeypatch):
    monkeypatch.setattr(covariance, "_FEW", few)
    target = np.linspace(0.5, 2, 60)
    result = lifter.least_squares(shares, np.zeros(60), (target,))
    J = complex_steps(lambda x: shares(x, target), result.x)
    np.testing.assert_allclose(result.covariance(), np.linalg.inv(J.T @ J) * result.cost / 30)
    with pytest.raises(MemoryError, match="covariance"):
        result.covariance(np.zeros(1_000_000, int))


@pytest.mark.parametrize("options", [{"loss": "l2"}, {"f_scale": 0}])
def test_a_bad_loss(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        lifter.least_squares(decay, [1, 1, 0], **options)
