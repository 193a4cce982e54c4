"""Our own derivatives inside a function that is differentiated."""

import numpy as np
import pytest
from scipy import optimize

import lifter
from oracles import assert_close, check_at_two_points, check_derivatives

X, T = np.array([2.0, 3.0]), np.linspace(0, 1, 30)


def energy(y, a):
    return np.sum(a * y**4) + np.mean(np.exp(y)) ** 2 + np.cumsum(y)[-2] ** 2


def bratu(u, rate):
    return np.diff(np.pad(u, 1), 2) * (len(u) + 1) ** 2 + rate * np.exp(u)


force = lifter.gradient(energy)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: lifter.jacobian(lambda y: x[0] * y**3)(x) @ x,
        lambda x: force(x[0] * T, x[1]),
    ],
)
def test_both_routes_in_both_tiers(f):
    check_derivatives(f, X)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: lifter.jacobian(lambda y: np.cumsum(y**3) * x[1], dense=True)(x[0] * T)[::7],
        lambda x: lifter.hessian(energy)(x[0] * T, x[1]) @ T,
        lambda x: lifter.gradient(energy, wrt="a")(x[0] * T, x[1]),
        lambda x: lifter.gradient(lambda s: s["a"] ** 3 * s["b"])({"a": x[0], "b": x[1]})["a"],
        lambda x: lifter.gradient(lambda y: y**3 if y < 2.5 else x[1] * y**2)(x[0]),
        lambda x: lifter.linearize(lambda y: y * np.mean(y**2), x[0] * T) @ (x[1] + T),
        lambda x: lifter.linearize(bratu, x[0] * T / 9, (x[1],)).T.solve(T),
        lambda x: T @ lifter.linearize(bratu, x[0] * T / 9, (x[1],)),
        lambda x: lifter.gradient(
            lambda y: optimize.brentq(lambda t: t**3 + y[0] * t - y[1], 0, 9, xtol=1e-15)
        )(x * x),
    ],
)
def test_a_system_is_the_function_also_far_away(f):
    check_at_two_points(f, X, 1.4 * X)


def test_the_fold_of_bratus_problem():
    n = 400

    def fold(state):
        u, v, rate = state
        return bratu(u, rate), lifter.linearize(bratu, u, (rate,)) @ v, v.mean() - 1

    arch = np.sin(np.pi * np.linspace(0, 1, n + 2)[1:-1])
    result = lifter.solve(fold, (arch, arch, 3.0))
    assert result.success
    assert_close(result.x[2], 3.513830719, 1e-5)


def test_the_gradient_of_a_shared_energy_stays_sparse():
    def total(u):
        return np.sum(np.diff(u) ** 2) + np.sum((u - u.mean()) ** 4) + np.sum(u**2) ** 2

    u = np.linspace(0, 1, 3000)
    assert lifter.freeze(lifter.gradient(total), u, auto=True).sparsity.nnz < 20 * u.size
