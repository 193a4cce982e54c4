"""Large arrays are moved without listing their addresses. Small ones, which are not, agree."""

import numpy as np
import pytest

import lifter
from oracles import assert_close, differences


def bordered(x):
    u = np.zeros((len(x) + 2, len(x) + 2))
    u[1:-1, 1:-1] = x
    u[0], u[-1, 3], u[:, 0] = 1.0, x[0, 0] ** 2, u[:, 1]
    return u[2:, 1:-1] * u[1:-1, :-2] - u[:-2, 2:]


def accumulated(x):
    r = x**2
    for view, source in ((r, x), (r.T, x.T)):
        flow = np.sin(source[1:] - source[:-1])
        view[:-1] -= flow
        view[1:] += flow
    return r


def crossing(x):
    c = np.cos(x)
    c[:, 3] = c[1]
    c[1:] = c[:-1]
    return c * np.roll(c, (1, -2), (0, 1))


def reused(x):
    work, widths = np.empty_like(x), [(1, 0), (0, 1)]
    work[...] = np.tanh(x)
    first = np.pad(work, widths)
    widths.reverse()
    work[::2] = x[0]
    return first * np.pad(work, widths) + np.hstack([first[:, -1:], first[:, :-1]])


def banded(x):
    matrix = np.zeros_like(x)
    matrix[1:, :-1] = np.diag(x[0, 1:])
    return matrix @ x[1]


@pytest.mark.parametrize("side", [9, 70])
@pytest.mark.parametrize("f", [bordered, accumulated, crossing, reused, banded])
def test_values_and_slopes(f, side):
    x0, x, direction = np.random.default_rng(0).random((3, side, side))
    system, want = lifter.freeze(f, x0), differences(lambda t: f(x + t * direction), [0.0])
    assert_close(system.residual(x), f(x).ravel(), 1e-14)
    for matrix in (system.jacobian(x), lifter.jacobian(f)(x)):
        assert_close(matrix @ direction.reshape(-1, 1), want)


def test_constant_zeros_are_still_known():
    assert lifter.jacobian(banded)(np.ones((70, 70))).nnz == 2 * 69


def test_a_changed_setting_is_a_new_structure():
    jacobian, x = lifter.jacobian(lambda x, by: np.roll(x, by)), np.arange(5000.0)
    for by in (1, 2, 1):
        assert_close(jacobian(x, by) @ x, np.roll(x, by))
