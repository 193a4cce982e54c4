import math

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

import lifter
from oracles import assert_canonical, assert_close, complex_steps, differences


def neighbours(x, i):
    return x[i - 1] if i else 0.0, x[i + 1] if i + 1 < len(x) else 0.0


def bratu(x, lam=2.0):
    h = 1 / (len(x) + 1)
    return [
        (left - 2 * x[i] + right) / h**2 + lam * math.exp(x[i])
        for i in range(len(x))
        for left, right in [neighbours(x, i)]
    ]


def heating(x, lam=2.0):
    h = 1 / (len(x) + 1)
    s = sum(math.exp(-v) for v in x)
    scaling = lam / (h * s) ** 2
    return [
        (left - 2 * x[i] + right) / h**2 + scaling * math.exp(-x[i])
        for i in range(len(x))
        for left, right in [neighbours(x, i)]
    ]


def test_published_counts_for_bratu():
    found = lifter.factors(bratu, np.zeros(1000))
    assert (found.L.nnz, found.Mt.nnz, found.jacobian().nnz) == (13_000, 3_998, 2_998)


def test_published_counts_for_heating():
    found = lifter.factors(heating, np.zeros(1000))
    assert found.L.nnz <= 27_997
    assert (found.Mt.nnz, found.jacobian().nnz) == (4_998, 1_000_000)


def test_a_running_sum_is_bidiagonal_with_a_full_inverse():
    found = lifter.factors(np.cumsum, np.ones(30))
    assert_close(found.L, np.eye(30) - np.eye(30, k=-1), 0)
    assert_close(found.jacobian(), np.tri(30), 0)


def scalars_between_arrays(x):
    y = np.exp(x)
    y[3] = y[0] * x[5]
    z = np.cumsum(y) * y[3]
    return np.concatenate([z[::-1], [z[2] / z[7], x[1]]])


def recurrence(x):
    states = [1.0]
    for v in x:
        states.append(np.sin(states[-1]) * v + 0.5)
    return states


MATRIX = sparse.random(7, 24, 0.3, "csr", random_state=0)
PROGRAMS = {
    "bratu": bratu,
    "heating": heating,
    "lifted": lifter.lift("s")(heating),
    "mixed": scalars_between_arrays,
    "recurrence": recurrence,
    "one operand twice": lambda x: x * x + x[0] / x[0] + (x - x),
    "powers": lambda x: x**3 + x**-2 + x**0.5 + x**x + 2**x + x**1.7,
    "axis sums": lambda x: x.reshape(4, 6).sum(axis=0) * x.reshape(4, 6),
    "running sums": lambda x: np.cumsum(x.reshape(2, 6, 2) ** 2, axis=1),
    "running product": lambda x: np.cumprod(x + 0.5),
    "sparse product": lambda x: MATRIX @ np.sin(x),
    "two traced factors": lambda x: x[:18].reshape(3, 6) @ x[18:],
    "selection": lambda x: np.where(x > 0.5, x**2, np.maximum(-x, -0.3)) * np.floor(3.1 * x),
    "complex": lambda x: abs(np.exp(1j * x) * x[::-1] + 2),
    "inputs and constants": lambda x: [x[2], 3.0, x[2], x[0] * x[1], 0.0, +x[4]],
    "identity": lambda x: x,
    "constant": lambda x: np.ones(3),
    "scalar": lambda x: np.sum(x**2),
}


@pytest.mark.parametrize("f", PROGRAMS.values(), ids=PROGRAMS)
def test_the_factors_multiply_to_the_jacobian(f):
    x = np.linspace(0.11, 0.93, 24)
    value, L, Mt, P = found = lifter.factors(f, x)
    want = differences(f, x)
    assert_close(value, f(x), 1e-13)
    assert_close(P @ np.linalg.solve(L.toarray(), Mt.toarray()), want)
    assert_close(found.jacobian(), want)
    assert (L.diagonal() == 1).all() and sparse.triu(L, 1).nnz == 0
    assert (P.data == 1).all() and (np.diff(P.indptr) <= 1).all()
    for matrix in (L, Mt, P, found.jacobian(), found.augmented()):
        assert_canonical(matrix)


@pytest.mark.parametrize("n", [200, 100_000])
def test_moving_data_makes_no_node(n):
    def f(x):
        padded = np.zeros(x.size + 2)
        padded[1:-1] = +np.exp(x).copy()[::-1]
        shifted = np.roll(np.concatenate([np.pad(x[2:], 1)[1:], [2.0]]), 3)
        return (+padded[2:]) * padded[:-2] - shifted

    assert lifter.factors(f, np.ones(n)).L.shape == (3 * n, 3 * n)


@pytest.mark.parametrize("n", [200, 10_000])
def test_updating_a_part_makes_nodes_for_that_part(n):
    def f(x):
        a = np.exp(x)
        a[1:] -= x[:-1]
        a[:-2] += x[2:]
        return a

    found = lifter.factors(f, np.zeros(n))
    want = sparse.diags_array([-1.0, 1.0, 1.0], offsets=[-1, 0, 2], shape=(n, n))
    assert found.L.shape[0] == 3 * n - 3
    assert abs(found.jacobian() - want).max() == 0


def test_the_augmented_matrix_gives_the_newton_step_and_the_adjoint():
    x = np.linspace(0.1, 0.4, 15)
    found, J = lifter.factors(heating, x), differences(heating, x)
    zeros = np.zeros(found.L.shape[0])
    step = spsolve(found.augmented(), np.append(zeros, -found.value))[zeros.size :]
    adjoint = spsolve(found.augmented().T.tocsr(), np.append(zeros, x))[zeros.size :]
    assert_close(step, np.linalg.solve(J, -found.value))
    assert_close(adjoint, np.linalg.solve(J.T, x))


@pytest.mark.parametrize("size", [1, 200])
@pytest.mark.parametrize(
    ("f", "at", "slope"),
    [
        (lambda x: np.where(x > 0, np.sqrt(x) * np.log(x), 3 * x), -1.0, 3.0),
        (lambda x: np.where(x > 0, 1 / x, 3 * x), 0.0, 3.0),
        (lambda x: x * np.sqrt(x) + x, 0.0, 1.0),
        (lambda x: np.sqrt(np.sum(x**2)) + 2 * x, 0.0, 2.0),
    ],
)
def test_an_exact_zero_switches_off_what_is_not_finite(f, at, slope, size):
    with np.errstate(all="ignore"):
        found = lifter.factors(f, np.full(size, at))
    assert_close(found.jacobian(), slope * np.eye(size), 0)
    assert np.isfinite(found.augmented().data).all()


def test_a_slope_that_is_infinite_or_unknown_is_not_reported_as_finite():
    assert lifter.factors(np.sqrt, [0.0]).jacobian()[0, 0] == np.inf
    assert np.isnan(lifter.factors(lambda x: np.sqrt(x) ** 2, [0.0]).jacobian()[0, 0])


def test_an_entry_that_is_zero_only_here_is_stored():
    assert lifter.factors(lambda x: x**2 * x[::-1], np.zeros(4)).jacobian().nnz == 8


def test_arguments_and_shapes():
    def f(t, y, *, power):
        return t * y**power

    y = np.arange(1.0, 7).reshape(2, 3)
    found = lifter.factors(f, y, (2.0,), kwargs={"power": 3}, wrt="y")
    assert found.value.shape == (2, 3)
    assert_close(found.jacobian(), complex_steps(lambda v: f(2.0, v, power=3), y), 1e-14)
    with pytest.raises(ValueError, match="empty"):
        lifter.factors(np.sin, [])


def test_the_jacobian_of_a_large_stencil_is_linear_in_size():
    found = lifter.factors(lambda x: np.diff(np.exp(x), 2), np.zeros(100_002))
    assert found.jacobian().nnz == 300_000
