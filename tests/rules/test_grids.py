"""Interpolants on grids of several dimensions."""

import numpy as np
import pytest
from scipy import interpolate
from scipy.interpolate import RectBivariateSpline, RegularGridInterpolator, interpn

import lifter
from oracles import check_derivatives, check_quickly

RANDOM = np.random.default_rng(7)
U, V = np.array([0.0, 0.4, 1.1, 1.5, 2.2, 3.0]), np.linspace(0, 3, 7)
TABLE, CUBE = RANDOM.standard_normal((6, 7)), RANDOM.standard_normal((6, 7, 6, 2))
X, ELSEWHERE = np.array([0.3, 1.3, 1.9, 2.6]), np.array([0.6, 0.8, 2.4, 2.9])
SURFACE, CUBIC = RectBivariateSpline(U, V, TABLE), RegularGridInterpolator((U, V), TABLE, "cubic")
SCATTERED = interpolate.SmoothBivariateSpline(*RANDOM.uniform(0, 3, (3, 40)), kx=2)
SPHERE = interpolate.RectSphereBivariateSpline(U + 0.1, V, TABLE)


def table(x):
    return TABLE * x[0] + np.outer(U, V) * x[1] ** 2


STORED = RegularGridInterpolator((U, V), TABLE.copy())


def overwritten(x):
    STORED.values[...] = table(x)
    return STORED(x[2:])


CASES = {
    "overwritten": overwritten,
    "linear": lambda x: RegularGridInterpolator((U, V), TABLE)(x.reshape(2, 2)),
    "descending": lambda x: interpn((U[::-1], V), table(x), (x[:2, None], x[2:])),
    "three axes": lambda x: interpn((U, V, U), CUBE, x[:3]),
    "nearest": lambda x: interpn((U, V), table(x), x.reshape(2, 2), "nearest"),
    "filled": lambda x: interpn((U, V), TABLE, 2 * x.reshape(2, 2), "linear", False, x[0]),
    "extended": lambda x: interpn((U, V), TABLE, 2 * x.reshape(2, 2), "linear", False, None),
    "fitpack": lambda x: interpn((U, V), table(x), x.reshape(2, 2), "splinef2d"),
    "cubic": lambda x: np.r_[CUBIC(x[:2]), CUBIC(x[2:], nu=(1, 2))],
    "surface": lambda x: np.c_[SURFACE(x[:2], 1.4 * x[2:]), SURFACE.ev(x[:2], x[3], dx=1, dy=2)],
    "traced surface": lambda x: RectBivariateSpline(U, V, table(x), kx=2).ev(x[2], x[3]),
    "relatives": lambda x: [
        SCATTERED.ev(x[0], x[1]),
        SPHERE(x[0], x[1], dphi=1, grid=False),
        SURFACE.partial_derivative(1, 0)(x[0], x[1])[0, 0],
        interpolate.bisplev(x[0], x[1], (*SURFACE.tck, 3, 3)),
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check_quickly(CASES[name], X, ELSEWHERE)


def test_every_tier():
    check_derivatives(CASES["linear"], X, ELSEWHERE)


def test_a_value_counts_only_in_its_own_cells():
    def f(x):
        return RegularGridInterpolator((U, V), x.reshape(6, 7))(X.reshape(2, 2))

    assert lifter.jacobian(f)(TABLE.ravel()).nnz == 8


def test_leaving_the_grid_raises_as_the_function_does():
    system = lifter.freeze(CASES["linear"], X)
    with pytest.raises(ValueError, match="out of bounds"):
        system.residual(X + 1)
