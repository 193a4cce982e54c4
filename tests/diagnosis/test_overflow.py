"""An automatic lift that overflows is not made."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lifter

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")
X = np.linspace(0.1, 1, 150)


def product(x):
    mean = np.mean(x)
    running = np.cumprod(1e3 * x)
    return x**3 - 0.5 * mean - 0.5 + 1 / running


def lifts(f, x):
    system = lifter.freeze(f, x, auto=True)
    return set(system.split(system.expand(x))[1])


def test_each_point_decides_for_itself_and_for_each_lift():
    harmless = np.full(X.size, 1e-3)
    found = [lifts(product, x) for x in (harmless, X, harmless)]
    assert found == [{"mean", "running"}, {"mean"}, {"mean", "running"}]


def test_the_root_is_found():
    result = lifter.solve(product, X)
    assert result.success and abs(product(result.x)).max() < 1e-10


def test_a_scalar_recurrence():
    def f(x):
        running, rows = 1.0, []
        for value in x:
            running = running * (1e3 * value)
            rows.append(value + 1 / running)
        return rows

    assert lifts(f, np.full(X.size, 1e-3)) == {"running"} and lifts(f, X) == set()


def test_a_slope_that_overflows_only_when_lifted():
    def f(x):
        s = np.sum(1e-160 * x)
        return 1e160 * (1e160 * s * x)

    system = lifter.freeze(f, X, auto=True)
    expected = 1e160 * (X[:, None] + X.sum() * np.eye(X.size))
    assert_allclose(system.jacobian(system.expand(X)).toarray(), expected)


def test_a_nan_of_the_function_itself_keeps_the_lifts():
    def f(x):
        s = np.sum(np.nan * x)
        return x / s

    assert lifts(f, X) == {"s"}


def test_a_new_branch_has_the_same_unknowns():
    def f(x):
        return product(x) + (x if x[0] > 0.05 else -x)

    system, x = pickle.loads(pickle.dumps(lifter.freeze(f, X, auto=True))), np.full(X.size, 1e-3)
    assert_allclose(system.residual(system.expand(x))[: X.size], f(x))
