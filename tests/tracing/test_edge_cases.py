"""Zeros, ties, infinities and casts, with the right values worked out on paper."""

import math

import numpy as np
import pytest

import lifter
from oracles import assert_close

INF = np.inf
STENCIL = np.eye(4, k=1) - 2 * np.eye(4) + np.eye(4, k=-1)


def assigns_elements(x):
    r = np.zeros(2)
    r[0] = x[0] * x[1]
    r[1:] = x[1:] ** 2
    return r


def casts(x):
    x = np.asarray(x, dtype=float)
    return [math.exp(x[0]) * x[1], float(x[1]) * np.linalg.norm(x)]


def arrowhead(z):
    u, s = z[:-1], z[-1]
    return np.append(s * u, s - np.sum(u**2))


def fills_like_x(x):
    r = np.zeros_like(x)
    r[:] = x**2 / 4 - 0.5
    return r


def masked_root(x):
    r = np.zeros(len(x))
    r[x > 0] = np.sqrt(x[x > 0])
    return r


CASES = {
    "element assignment": (assigns_elements, [2, 3], [[3, 2], [0, 6]]),
    "casts": (casts, [0, 2], [[2, 1], [0, 4]]),
    "arrowhead": (arrowhead, [1, 1, 1], [[1, 0, 1], [0, 1, 1], [-2, -2, 1]]),
    "integer start": (fills_like_x, [1, 3], [[0.5, 0], [0, 1.5]]),
    "norm squared": (lambda x: x + np.linalg.norm(x) ** 2, [0, 0], np.eye(2)),
    "norm by hand": (lambda x: x + np.sqrt(np.sum(x**2)), [0, 0], np.eye(2)),
    "infinite partial": (
        lambda x: np.array([np.sqrt(x[0]) + 2 * x[1], x[1]]),
        [0, 1],
        [[INF, 2], [0, 1]],
    ),
    "bad scaling": (lambda x: x**3 - 8, [1e5], [[3e10]]),
    "constant": (lambda x: [1.0, 2.0], [1], [[0], [0]]),
    "scalar x": (lambda x: x**2, 3.0, [[6]]),
}

SLOPES = {
    "unused side": (lambda x: np.where(x > 0, np.sqrt(x), 0.0), [-1, 0, 4], [0, 0, 0.25]),
    "unused infinity": (lambda x: np.where(x != 0, 1 / x, 0.0), [0, 2], [0, -0.25]),
    "masked": (masked_root, [-1, 0, 4], [0, 0, 0.25]),
    "clamped root": (lambda x: np.sqrt(np.maximum(x, 0)), [-1, 4], [0, 0.25]),
    "x sqrt x": (lambda x: x * np.sqrt(x), [0, 4], [0, 3]),
    "power law": (lambda x: x * abs(x) ** 0.85, [0, 1], [0, 1.85]),
    "abs": (abs, [-1, 0, 1], [-1, 0, 1]),
    "tie": (lambda x: np.maximum(x, 0), [-1, 0, 1], [0, 0.5, 1]),
    "tie with itself": (lambda x: np.minimum(x, x), [0, 1], [1, 1]),
    "zeroth power": (lambda x: x**0, [0, 2], [0, 0]),
    "fractional power": (lambda x: x**1.5, [0, 4], [0, 3]),
    "negative base": (lambda x: x**11, [-1, 0], [11, 0]),
    "zero base": (lambda x: 0.0**x, [1, 2], [0, 0]),
    "hypot": (lambda x: np.hypot(x, 0), [0, -3], [0, -1]),
    "overflow": (lambda x: 1 / (1 + np.exp(-x)), [-800, 0, 800], [0, 0.25, 0]),
    "overflow under a power": (lambda x: (1 + np.exp(-x)) ** -1.5, [-800, 800], [0, 0]),
    "heat kernel at time zero": (lambda x: np.exp(-(x**2) / np.float64(0)), [-1, 2], [0, 0]),
    "saturation": (np.tanh, [-800, 0], [0, 1]),
    "ends of a domain": (np.arcsin, [-1, 0, 1], [INF, 1, INF]),
    "logaddexp": (lambda x: np.logaddexp(0, x), [-800, 0, 800], [0, 0.5, 1]),
    "nan ignored": (lambda x: np.fmax(np.sqrt(x), x), [-1, 4], [1, 1]),
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def in_every_tier(f, x):
    yield lifter.jacobian(f)(x)
    for compiled in (False, True):
        yield lifter.freeze(f, x, compile=compiled).jacobian(x)


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    f, x, want = CASES[name]
    for matrix in in_every_tier(f, x):
        assert_close(matrix, want, 1e-14)


@pytest.mark.parametrize("copies", [1, 50])
@pytest.mark.parametrize("name", SLOPES)
def test_slope(name, copies):
    f, x, want = SLOPES[name]
    for matrix in in_every_tier(f, np.tile(x, copies)):
        assert_close(matrix, np.diag(np.tile(want, copies)), 1e-14)


@pytest.mark.parametrize("name", sorted(SLOPES.keys() - {"masked"}))
def test_slope_in_a_scalar_loop(name):
    f, x, want = SLOPES[name]
    for matrix in in_every_tier(lambda x: [f(v) for v in x], x):
        assert_close(matrix, np.diag(want), 1e-14)


def test_the_unused_side_of_where_stays_out_of_hessians():
    hessian = lifter.hessian(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0.0)))
    assert_close(hessian([-1, 0, 4]), np.diag([0, 0, -1 / 32]), 1e-14)


def test_a_fortran_ordered_x_stays_so():
    def f(x):
        r = np.zeros_like(x)
        r.ravel("F")[:] = x.ravel("K") ** 2
        return r

    x = np.arange(6.0).reshape(3, 2).T
    for matrix in in_every_tier(f, x):
        assert_close(matrix, np.diag(2 * x.ravel()))


def test_a_branch_that_changes_between_calls():
    jacobian = lifter.jacobian(lambda x: np.array([x[0] if x[0] > 0 else 3 * x[1], x[1]]))
    assert_close(jacobian([1, 1]), np.eye(2))
    assert_close(jacobian([-1, 1]), [[0, 3], [0, 1]])


def test_zeros_at_this_point_are_stored():
    jacobian = lifter.jacobian(lambda x: np.array([x[0] * x[1], x[1]]))
    assert jacobian(np.zeros(2)).data.tolist() == [0, 0, 1]
    assert jacobian([2, 5]).data.tolist() == [5, 2, 1]


def test_the_zeros_of_a_constant_matrix_are_not_stored():
    a = STENCIL.copy()
    jacobian = lifter.jacobian(lambda x: a @ x + x**2)
    assert jacobian(np.ones(4)).nnz == 10
    a[0, 3] = 1
    assert_close(jacobian(np.ones(4)), a + 2 * np.eye(4))


def test_a_zero_coefficient_is_stored():
    k = np.ones(2)
    jacobian = lifter.jacobian(lambda x: k * x**2)
    jacobian(np.ones(2))
    k[:] = [0, 5]
    assert jacobian(np.ones(2)).data.tolist() == [0, 10]


def test_an_arrowhead_needs_two_colours_at_any_size():
    for n in (10, 100_000):
        system = lifter.freeze(arrowhead, np.ones(n + 1))
        assert (system.sparsity.nnz, system.num_colors) == (3 * n + 1, 2)
