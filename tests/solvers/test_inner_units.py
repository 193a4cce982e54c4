"""Solvers on models with a linear solve inside, whose rows may have any units."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.sparse.linalg import cg, spsolve

import lifter

N = 200
T, CELL = np.linspace(0, 1, N), (N + 1.0) ** -2
STIFFNESS = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(N, N)).tocsc()
TRUE, SENSORS = np.array([3.0, 1.0, 2.0]), [40, 100, 160]


@pytest.fixture(params=[1e-14, 1e14])
def diffused(request):
    scale = request.param  # a trace would follow `request` through all of pytest's objects

    def solution(absorption, source):
        matrix = STIFFNESS + CELL * sp.diags_array(absorption)
        return spsolve(scale * matrix.tocsc(), scale * CELL * source)

    return solution


def profile(diffused, p):
    return diffused(p[0] * np.exp(p[1] * T), 1 + p[2] * T)


def test_a_root_is_as_exact_as_its_hidden_solve(diffused):
    data = profile(diffused, TRUE)[SENSORS]
    found = lifter.solve(lambda p: profile(diffused, p)[SENSORS] - data, 1.2 * TRUE)
    assert found.success
    assert_allclose(found.x, TRUE, 1e-9)


@pytest.mark.parametrize("gap", [-0.01, 1e-9])
def test_success_only_where_there_is_a_root(diffused, gap):
    def f(c):
        return np.append((diffused(1 + 0 * T, c)[N // 2] - 0.2) ** 2 + gap, np.diff(c))

    found = lifter.solve(f, np.full(N, 4.0), maxiter=25)
    assert found.success == (gap < 0)
    assert not found.success or abs(f(found.x)).max() < 1e-13


def test_a_field_and_its_covariance(diffused):
    data = diffused(2 + np.sin(3 * T), np.ones(N)) + 1e-5 * np.cos(37 * N * T)

    def misfit(k):
        return np.append(1e5 * (diffused(k, np.ones(N)) - data), 100 * np.diff(k))

    fit = lifter.least_squares(misfit, np.ones(N))
    least = lifter.minimize(lambda k: np.sum(misfit(k) ** 2), np.ones(N))
    assert fit.success
    assert least.success
    assert_allclose(least.x, fit.x, 1e-6)
    J = np.asarray(lifter.jacobian(misfit, dense=True)(fit.x))
    assert abs(np.linalg.lstsq(J, misfit(fit.x))[0]).max() < 1e-6
    wanted = np.linalg.inv(J.T @ J) * 2 * fit.cost / (N - 1)
    assert_allclose(fit.covariance(SENSORS), wanted[SENSORS][:, SENSORS], 1e-6)


@pytest.mark.parametrize("solver", ["solve", "least_squares", "minimize"])
def test_a_singular_solve_is_named(solver):
    steps = sp.csr_array(sp.eye_array(N - 1, N) - sp.eye_array(N - 1, N, k=1))

    def f(k):
        F = k + spsolve((steps.T @ sp.diags_array(k[1:]) @ steps).tocsc(), steps.T @ T[1:])
        return F @ F if solver == "minimize" else F

    with pytest.raises(lifter.TraceError, match=r"test_inner_units.py:\d+: spsolve.*singular"):
        getattr(lifter, solver)(f, 2 + np.sin(37 * T))


def test_an_ode_with_a_potential(diffused):
    def rate(t, c):
        return 1 - 50 * c * diffused(1 + 0 * T, c)

    ours = solve_ivp(rate, (0, 0.2), T, lifter.BDF, rtol=1e-6, atol=1e-9)
    theirs = solve_ivp(rate, (0, 0.2), T, rtol=1e-8, atol=1e-10)
    assert_allclose(ours.y[:, -1], theirs.y[:, -1], 1e-4)


def test_a_fit_is_as_exact_as_its_iterative_solve():
    def model(p, tolerance):
        return cg(
            STIFFNESS + sp.diags_array(p[0] * np.exp(p[1] * T)), 1 + p[2] * T, rtol=tolerance
        )[0]

    data = model(TRUE, 1e-14)
    fit = lifter.least_squares(lambda p: model(p, 1e-5) - data, 1.1 * TRUE)
    assert fit.success
    assert_allclose(fit.x, TRUE, 1e-3)
