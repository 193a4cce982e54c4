"""Derivatives through `lifter.integrate`, against those of solutions in closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.integrate import solve_ivp

import lifter
from lifter_runtime.linalg.libraries import sksundae
from oracles import complex_steps

CLOSE = {"rtol": 1e-8, "atol": 1e-11}
TIMES = np.array([0.0, 0.5, 2.0])
X = np.array([1.3, 0.7])
needs_sundials = pytest.mark.skipif(not sksundae(), reason="needs scikit-sundae")


def check(f, exact, x=X):
    assert_allclose(f(x), exact(x), atol=1e-6)
    assert_allclose(lifter.jacobian(f)(x).toarray(), complex_steps(exact, x), atol=2e-6)


@pytest.mark.parametrize("size", [1, 200])
@pytest.mark.parametrize("inertia", [None, 3.0])
def test_a_rate_and_a_start(size, inertia):
    mass = inertia and inertia * sparse.eye_array(size)

    def f(x):
        options = {"args": (x[0],), "mass": mass, "t_eval": TIMES}
        y0 = x[1] * np.ones(size)
        return lifter.integrate(lambda t, y, k: -k * y**2, (0, 2), y0, **options, **CLOSE).y[0]

    check(f, lambda x: 1 / (1 / x[1] + x[0] * TIMES / (inertia or 1)))


def test_a_switch_and_an_end_that_move_with_a_mass():
    def f(x):
        def rhs(t, y):
            return [3.0, 3.0] if t < x[1] else [0.0, 3.0]

        return lifter.integrate(rhs, (0, x[0]), [0, 0], mass=[[2, 1], [1, 2]], **CLOSE).y[:, -1]

    check(f, lambda x: x[1] + (x[0] - x[1]) * np.array([-1, 2]))


def test_solve_ivp_with_a_mass_is_refused():
    def f(x):
        return solve_ivp(lambda t, y: -y, (0, 1), x, lifter.BDF, mass=2 * np.eye(2)).y[:, -1]

    with pytest.raises(lifter.TraceError, match=r"lifter\.integrate"):
        lifter.jacobian(f)(X)


def test_a_mass_that_moves_is_refused():
    def f(x):
        return lifter.integrate(lambda t, y: -y, (0, 1), [1, 1], mass=np.diag(x)).y[:, -1]

    with pytest.raises(lifter.TraceError, match="mass"):
        lifter.jacobian(f)(X)


def dae(x, span=(0, 2), **options):
    """u′ = -u, and z² = x₀ u exp(t / 2), from a poor guess of z."""

    def rhs(t, y):
        return [-y[0], y[1] ** 2 - x[0] * y[0] * np.exp(t / 2)]

    return lifter.integrate(rhs, span, [x[1], 5.0], mass=np.diag([1, 0]), **options, **CLOSE)


def root(x, t):
    return np.sqrt(x[0] * x[1]) * np.exp(-t / 4)


@needs_sundials
class TestAlgebraicEquations:
    def test_fixed_times(self):
        check(lambda x: dae(x, t_eval=TIMES).y[1], lambda x: root(x, TIMES))

    def test_times_that_move(self):
        def f(x):
            return dae(x, (x[1], 2), dense_output=True).sol(x[0] * np.array([1, 1.5]))[1]

        check(f, lambda x: root(x, x[0] * np.array([1, 1.5])) * np.exp(x[1] / 2))

    def test_an_event_on_an_algebraic_unknown(self):
        check(
            lambda x: dae(x, events=lambda t, y: y[1] - 0.8).t_events[0],
            lambda x: 4 * np.log(root(x, np.zeros(1)) / 0.8),
        )

    def test_second_derivatives(self):
        found = lifter.hessian(lambda x: dae(x, t_eval=[2]).y[1, 0])(X).toarray()
        assert_allclose(found, root(X, 2) / 4 / np.outer(X, X) * [[-1, 1], [1, -1]], atol=1e-6)
        with pytest.raises(lifter.InnerSolveFailed, match="second derivatives"):
            lifter.hessian(lambda x: dae(x, (0, x[0])).y[1, -1])(X)

    def test_a_jump_that_moves(self):
        def f(x):
            def rhs(t, y):
                return [y[1], y[1] - (x[0] if t > x[1] else 0.0)]

            return lifter.integrate(rhs, (0, 2), [0, 0], mass=np.diag([1, 0]), **CLOSE).y[:, -1]

        check(f, lambda x: np.array([x[0] * (2 - x[1]), x[0]]))

    def test_rows_that_depend_on_each_other(self):
        def f(x):
            def currents(t, u):
                return x[0] * np.array([x[1] - u[0], -u[1]])

            mass = [[3, -3], [-3, 3]]
            return lifter.integrate(currents, (0, 2), [0, 0], mass=mass, t_eval=TIMES, **CLOSE).y[1]

        check(f, lambda x: x[1] / 2 * np.exp(-x[0] * TIMES / 6))
