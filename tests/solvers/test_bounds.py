"""`solve` and `least_squares` inside bounds."""

import numpy as np
import pytest
from scipy.optimize import Bounds, nnls

import lifter

SOLVERS = [lifter.solve, lifter.least_squares]


def acid(c):
    H, OH, A, HA = c
    return np.array([H * OH - 1e-14, H * A - 1.8e-5 * HA, A + HA - 0.1, H - OH - A])


@pytest.mark.parametrize(
    ("f", "x0", "bounds", "root"),
    [
        (lambda x: (x + 1) * (x - 3), 0.5, (0, np.inf), 3),
        (np.cos, -0.1, Bounds(-1, 3), np.pi / 2),
        (lambda x: x * (x + 1), 2.0, (0, 5), 0),
        (lambda x: np.log(x) + 60, 1.0, (0, None), np.exp(-60)),
    ],
)
def test_the_root_inside(f, x0, bounds, root):
    result = lifter.solve(f, [x0], bounds=bounds)
    assert result.success, result.message
    np.testing.assert_allclose(result.x, root, rtol=1e-12)


@pytest.mark.parametrize("start", [0.0, 0.1])
def test_concentrations_stay_positive(start):
    result = lifter.solve(acid, np.full(4, start), bounds=(0, np.inf))
    assert result.success and result.x[0] * result.x[1] == pytest.approx(1e-14, abs=0)
    assert -np.log10(result.x[0]) == pytest.approx(2.875, abs=1e-3)


def test_no_root_inside():
    result = lifter.solve(lambda x: x + np.array([-1, 1]), [2.0, 2.0], bounds=(0, 5))
    assert not result.success and "bounds, which stop x[1]" in result.message


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_function_is_called_only_inside(solver):
    def f(x):
        assert 1 <= x[0] <= 2 and x[1] == 3  # a branch, so any point outside is traced
        return (x - [0, 3]) ** 3

    assert solver(f, [2.0, 3.0], bounds=([1, 3], [2, 3])).x[0] == pytest.approx(1)


def test_nonnegative_least_squares():
    random = np.random.default_rng(0)
    A, b = random.normal(size=(60, 30)), random.normal(size=60)
    result = lifter.least_squares(lambda x: A @ x - b, np.zeros(30), bounds=(0, np.inf))
    assert result.success
    np.testing.assert_allclose(result.x, nnls(A, b)[0], atol=1e-8)


def test_many_bounds_on_a_lifted_fit():
    n = 5000
    data = np.sin(np.arange(n) * 0.01)
    result = lifter.least_squares(lambda x: x + np.mean(x) - data, np.full(n, 0.5), bounds=(0, 0.6))
    gradient = result.fun + result.fun.mean()
    assert result.success
    np.testing.assert_allclose(np.clip(result.x - gradient, 0, 0.6), result.x, atol=1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        (([0, 3], 2), r"cross.*x\[1\]"),
        ((0, [2, 0.5]), r"x0 is outside.*x\[1\]"),
        ((np.nan, 2), "NaN"),
        (([0, 0, 0], 2), "shaped like x0"),
        (5, "lower, upper"),
    ],
)
def test_bad_bounds_are_refused_before_any_call(solver, bounds, message):
    with pytest.raises(ValueError, match=message):
        solver(lambda x: pytest.fail("called"), [1.0, 1.0], bounds=bounds)
