import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigs, gmres, lsmr

import lifter
from lifter_runtime.linalg.direct.bordered import BorderedSolver
from oracles import assert_close, complex_steps


def heating(x, lam=2.0):
    h = 1 / (len(x) + 1)
    s = np.sum(np.exp(-x))
    u = np.pad(x, 1)
    return (u[:-2] - 2 * x + u[2:]) / h**2 + lam * np.exp(-x) / (h * s) ** 2


def nested_sums(x):
    y = x / np.sqrt(np.sum(x**2))
    return x + y * np.sum(np.sin(y)) / len(x)


def running_sums(x):
    return 2 * x + np.sin(np.cumsum(x * np.cumsum(x[::-1])[::-1]) / len(x) ** 2)


def shooting(x):
    state, misses = 0.1, []
    for push in x:
        state = state + 0.01 * (push - np.sin(state))
        misses.append(state + push)
    return misses


# At the larger size the shared quantities are cut, and at the smaller they are not.
@pytest.mark.parametrize("n", [9, 640])
@pytest.mark.parametrize(
    "f", [heating, lifter.lift("s")(heating), nested_sums, running_sums, shooting, np.exp]
)
def test_products_and_solves(f, n):
    random = np.random.default_rng(0)
    x, V = random.uniform(0.2, 1, n), random.standard_normal((n, 3))
    J, dense = lifter.linearize(f, x), complex_steps(f, x)
    assert isinstance(J, LinearOperator) and (J.shape, J.dtype) == ((n, n), np.float64)
    for operator, want in ((J, dense), (J.T, dense.T), (J.H, dense.T), (J.T.T, dense)):
        for v in (V, V[:, 0], V[:, :1], V[:, 0] + 1j * V[:, 1], V.T.copy().T * (1 + 2j)):
            for got, expected in (
                (operator @ v, want @ v),
                (operator.solve(v), np.linalg.solve(want, v)),
            ):
                assert_close(got.real, expected.real, 1e-9)
                assert_close(got.imag, expected.imag, 1e-9)
    assert_close(J.rmatvec(V[:, 0]), V[:, 0] @ dense, 1e-11)
    assert_close(V.T @ J, V.T @ dense, 1e-11)
    assert_close(J @ sparse.eye_array(n, 4, format="csr"), dense[:, :4], 1e-11)


def test_a_jacobian_that_could_not_be_stored():
    n = 300_000
    x, v = np.linspace(0, 1, n), np.cos(np.arange(n))
    J = lifter.linearize(lambda x: 2 * x + np.exp(x) * np.sum(x**2) / n, x)
    diagonal, column, row = 2 + np.exp(x) * np.sum(x**2) / n, np.exp(x), 2 * x / n
    forward, reverse = diagonal * v + column * (row @ v), diagonal * v + row * (column @ v)
    assert_close(J @ v, forward, 1e-12)
    assert_close(J.T @ v, reverse, 1e-12)
    assert_close(J.solve(forward), v, 1e-11)
    assert_close(J.T.solve(reverse), v, 1e-11)


def test_one_factorisation_is_made_on_first_use(monkeypatch):
    calls, factor = [], BorderedSolver.factor
    monkeypatch.setattr(BorderedSolver, "factor", lambda *a: calls.append(1) or factor(*a))
    J, b = lifter.linearize(heating, np.zeros(1000)), np.ones(1000)
    J.T @ (J @ b)
    assert not calls
    J.T.solve(J.solve(J.T.solve(b)))
    assert len(calls) == 1


def test_scipys_iterative_solvers():
    x = np.linspace(0.2, 1, 600)
    J, dense = lifter.linearize(nested_sums, x), complex_steps(nested_sums, x)
    assert_close(gmres(J, x, rtol=1e-12)[0], np.linalg.solve(dense, x), 1e-9)
    assert_close(lsmr(J, x, atol=1e-13, btol=1e-13)[0], np.linalg.solve(dense, x), 1e-9)
    (largest,), vector = eigs(J, k=1, v0=x)
    assert abs(largest) == pytest.approx(abs(np.linalg.eigvals(dense)).max())
    assert abs(J @ vector - largest * vector).max() < 1e-10


def test_the_adjoint_gives_the_derivative_in_a_parameter():
    def solution(lam):
        return lifter.solve(heating, np.zeros(700), (lam,)).x

    x = solution(2.0)
    adjoint = lifter.linearize(heating, x, (2.0,)).T.solve(2 * x)
    slope = -adjoint @ (heating(x, 3.0) - heating(x, 2.0))  # F is linear in lam
    above, below = solution(2.001), solution(1.999)
    assert slope == pytest.approx((above @ above - below @ below) / 0.002, rel=1e-5)


@pytest.mark.parametrize("n", [5, 1000])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: 2 * x + np.sqrt(np.sum(x**2)),
        lambda x: np.where(x > 1, np.log(np.sum(x) - 1) ** 2, 2 * x),
        lambda x: np.where(x > 1, np.cumsum(np.sqrt(x)), 2 * x),
    ],
)
def test_an_exact_zero_switches_off_what_is_not_finite(f, n):
    with np.errstate(all="ignore"):
        J, v = lifter.linearize(f, np.zeros(n)), np.arange(1.0, n + 1)
    for operator in (J, J.T):
        assert_close(operator @ v, 2 * v, 1e-14)
        assert_close(operator.solve(v), v / 2, 1e-14)


def test_a_zero_in_the_vector_switches_off_an_infinite_slope():
    x = np.append(0.0, np.ones(29))
    J, v = lifter.linearize(lambda x: np.cumsum(np.sqrt(x)), x), 2 * x
    assert_close(J @ v, np.arange(30.0), 1e-14)
    assert np.isinf(J @ np.ones(30)).all()
    assert_close(J.T @ np.ones(30), np.append(np.inf, np.arange(29, 0, -1) / 2), 1e-14)
    with pytest.raises(np.linalg.LinAlgError, match="infinite or NaN"):
        J.solve(v)


def test_the_operator_keeps_its_point():
    x, weights = np.ones(4), np.full(4, 3.0)
    J = lifter.linearize(lambda x, w: w * x**2, x, (weights,))
    x[:], weights[:] = 5, 7
    lifter.linearize(lambda x, w: w * x**2, x, (weights,))
    assert_close(J @ [1, 2, 3, 4], [6, 12, 18, 24], 0)


def test_a_rectangular_jacobian_multiplies_but_does_not_solve():
    def f(t, y, *, power):
        return t * np.cumsum(y**power)[2:]

    y = np.arange(1.0, 13).reshape(3, 4)
    J = lifter.linearize(f, y, (2.0,), kwargs={"power": 2}, wrt="y")
    dense = complex_steps(lambda v: f(2.0, v, power=2), y)
    assert_close(J @ np.eye(12), dense, 1e-14)
    assert_close(J.T @ np.eye(10), dense.T, 1e-14)
    with pytest.raises(ValueError, match=r"square.*10 x 12"):
        J.solve(np.ones(10))


@pytest.mark.parametrize("n", [4, 1024])
def test_refusals(n):
    J = lifter.linearize(lambda x: x - np.sum(x) / n, np.ones(n))
    with pytest.raises(np.linalg.LinAlgError, match="Jacobian is singular"):
        J.solve(np.ones(n))
    with pytest.raises(ValueError, match="right-hand side has shape"):
        J.solve(np.ones(n + 1))
    with pytest.raises(ValueError, match="empty"):
        lifter.linearize(np.sin, [])
