"""Smooth functions that pass through a kink, with their derivatives worked out on paper."""

import math

import numpy as np
import pytest
from scipy import special
from scipy.spatial.transform import Rotation

import lifter
from lifter_runtime.planning.kinks import Rays
from oracles import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

CLOUD = np.random.default_rng(0).standard_normal((4, 3))
TURNS = np.array([np.cross(axis, np.eye(3)).T for axis in np.eye(3)])  # the generators


def soft(x):
    return np.sign(x) * np.log1p(abs(x))


# Each with its point, slope and curvature. None is a curvature that differs on the two sides.
SMOOTH = {
    "cube root": (lambda x: np.cbrt(x**3), 0, 1, 0),
    "shifted": (lambda x: np.cbrt((x - 1) ** 3), 1, 1, 0),
    "cubed root": (lambda x: np.cbrt(x) ** 3, 0, 1, 0),
    "signed": (soft, 0, 1, None),
    "tiny scale": (lambda x: np.sign(x) * np.tanh(abs(x) * 1e15) / 1e15, 0, 1, 0),
    "copysign": (lambda x: np.copysign(np.expm1(abs(x)), x), 0, 1, None),
    "squared": (lambda x: abs(x) ** 2, 0, 0, 2),
    "absorbed": (lambda x: abs(np.exp(x) - 1) ** 2, 0, 0, 2),
    "complex": (lambda x: abs(x + 2j * x) ** 2, 0, 0, 10),
    "two ramps": (lambda x: np.maximum(x, 0) - np.maximum(-x, 0), 0, 1, 0),
    "squared ramps": (lambda x: np.maximum(x - 2, 0) ** 2 + np.minimum(x - 2, 0) ** 2, 2, 0, 2),
    "cancelling": (lambda x: np.where(x != 0, (1 - np.cos(x)) / x, 0.0), 0, 0.5, 0),
    "bernoulli": (lambda x: np.where(x == 0, 1.0, x / np.expm1(x)), 0, -0.5, 1 / 6),
    "nan replaced": (lambda x: np.nan_to_num(np.sin(x) / x, nan=1.0), 0, 0, -1 / 3),
    "cosine": (lambda x: np.cos(np.sqrt(x * x)), 0, 0, -1),
    "angle": (lambda x: np.arccos(np.cos(x)) ** 2, 0, 0, 2),
    "bessel": (lambda x: special.j0(abs(x)), 0, 0, -0.5),
    "polar": (lambda x: np.hypot(x, 2 * x) * np.sin(np.arctan2(x, 2 * x)), 0, 1, 0),
    "wrapped": (lambda x: np.sign(x) * lifter.elementwise(np.sinh, np.cosh)(abs(x)), 0, 1, None),
    "powers": (lambda x: np.sign(x) * (abs(x) ** 0.4) ** 2.5, 0, 1, 0),
}

# True kinks and jumps, where the convention holds.
KINKED = {
    "jump": (lambda x: np.sign(x) * (1 + abs(x)), [[0]]),
    "hole": (lambda x: np.where(x == 0, 5.0, x), [[0]]),
    "side taken": (lambda x: np.where(x > 0, 2 * x, 3 * x), [[3]]),
    "entropy": (lambda x: np.where(x > 0, x * np.log(x), 0.0), [[0]]),
    "flat": (lambda x: np.where(x != 0, np.exp(-1 / x**2), 0.0), [[0]]),
    "cusp": (lambda x: np.sqrt(abs(x)), [[0]]),
    "infinite": (np.cbrt, [[np.inf]]),
    "largest": (np.max, [[1 / 16] * 16]),
    "largest of four": (lambda x: np.max(x) + np.sum(x), [[1.25] * 4]),
    "nested": (lambda x: abs(abs(x[0]) - x[1]), [[0, 0]]),
    "nested the other way": (lambda x: abs(abs(x[1]) - x[0]), [[0, 0]]),
    "minmod": (lambda x: max(0, min(x[0], x[1])) + min(0, max(x[0], x[1])), [[0.5, 0.5]]),
    "beside a smooth one": (lambda x: soft(x[0]) + abs(x[1]), [[1, 0]]),
}


def jacobians(f, x):
    x = np.asarray(x, dtype=float)
    yield lifter.jacobian(f)(x)
    yield lifter.linearize(f, x) @ np.eye(x.size)
    for compiled, method in ((True, "blocks"), (True, "colors"), (False, "colors")):
        yield lifter.freeze(f, x + 0.3, compile=compiled, method=method).jacobian(x)


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth(name):
    f, point, slope, curvature = SMOOTH[name]
    for matrix in jacobians(f, [point]):
        assert_close(matrix, [[slope]], 1e-12)
    if curvature is not None:
        assert_close(lifter.hessian(f)([point]), [[curvature]], 1e-12)


@pytest.mark.parametrize("name", KINKED)
def test_kinked(name):
    f, want = KINKED[name]
    for matrix in jacobians(f, np.zeros(len(want[0]))):
        assert_close(matrix, want, 1e-14)


def by_nan(r, angle):
    return np.nan_to_num(r / angle)


def by_where(r, angle):
    return np.where(angle > 0, r / angle, 0.0)


def by_divisor(r, angle):
    return r / np.where(angle == 0, 1.0, angle)


def by_if(r, angle):
    return r / angle if angle > 0 else r


@pytest.mark.parametrize("unit", [by_nan, by_where, by_divisor, by_if])
def test_a_rotation_vector_at_zero(unit):
    def turned(r):
        angle = np.linalg.norm(r)
        axis = unit(r, angle)
        once = np.cross(axis, CLOUD)
        return CLOUD + np.sin(angle) * once + (1 - np.cos(angle)) * np.cross(axis, once)

    zero, system = np.zeros(3), lifter.freeze(turned, np.ones(3), compile=True)
    want = np.einsum("kij,pj->pik", TURNS, CLOUD).reshape(12, 3)
    assert_close(system.jacobian(zero), want, 1e-12)
    half = np.einsum("pi,kij,ljm,pm->kl", CLOUD[::-1], TURNS, TURNS, CLOUD) / 2
    assert_close(system.hessian(zero, CLOUD[::-1].ravel()), half + half.T, 1e-9)
    if unit is by_nan:
        target = Rotation.from_rotvec([0.1, -0.2, 0.3]).apply(CLOUD)
        fit = lifter.least_squares(lambda r: (turned(r) - target).ravel(), zero)
        assert_close(fit.x, [0.1, -0.2, 0.3], 1e-6)


def test_a_limit_that_is_not_found_is_nan():
    jacobian = lifter.jacobian(lambda x: (np.sqrt(x[0] + 1j * x[1]) ** 2).real)
    assert np.isnan(jacobian(np.zeros(2)).data).all()


def test_a_squared_length_at_zero():
    def f(x):
        return np.sqrt(x[0] ** 2 + x[1] ** 2) ** 2 + 3 * np.hypot(x[0], x[1]) ** 2

    assert_close(lifter.gradient(f)(np.zeros(2)), [0, 0])
    assert_close(lifter.hessian(f)(np.zeros(2)), 8 * np.eye(2), 1e-12)


def test_one_kink_in_a_large_array():
    x = np.linspace(1, 2, 3001)
    x[-1] = 0
    system = lifter.freeze(lambda x: soft(x) + x, x + 1, compile=True)
    assert_close(system.jacobian(x).diagonal(), 1 / (1 + x) + 1, 1e-14)
    assert_close(lifter.gradient(lambda x: np.sum(soft(x)))(0 * x), np.ones(x.size), 1e-14)


def test_a_scalar_loop():
    def f(x):
        return [math.copysign(math.log1p(abs(v)), v) + abs(v - 1) for v in x]

    for matrix in jacobians(f, [0, 1, 0, 3]):
        assert_close(matrix, np.diag([0, 0.5, 0, 1.25]), 1e-14)


def test_a_kink_that_is_undone_beyond_a_running_sum():
    for matrix in jacobians(lambda x: np.cbrt(np.cumsum(x) ** 3), np.zeros(5)):
        assert_close(matrix, np.tri(5), 1e-12)

    def f(x):
        return np.append(np.sign(x[0]) * np.cumsum(abs(x[0]) * (1 + x)), abs(x[1]))

    for matrix in jacobians(f, np.zeros(3)):
        assert_close(matrix, np.outer([1, 2, 3, 0], [1, 0, 0]), 1e-12)


def test_a_hessian_through_a_wide_sum():
    x = np.zeros(100)
    assert_close(lifter.hessian(lambda x: abs(np.sum(x)) ** 2)(x), np.full((100, 100), 2), 1e-12)
    assert_close(lifter.hessian(lambda x: np.cos(np.linalg.norm(x)))(x), -np.eye(100), 1e-12)


def test_a_lifted_system():
    @lifter.lift("s")
    def f(x):
        s = np.sum(soft(x))
        return np.cbrt(x**3) + soft(s)

    assert_close(
        lifter.freeze(f, [1, 2]).jacobian(np.zeros(3)), [[1, 0, 1], [0, 1, 1], [-1, -1, 1]]
    )


def test_factors_are_refused_only_where_they_would_be_wrong():
    with pytest.raises(lifter.TraceError, match="beside it"):
        lifter.factors(soft, [0.0, 1.0])
    assert_close(lifter.factors(abs, [0.0, 1.0]).jacobian(), np.diag([0, 1]))


@pytest.mark.parametrize("compiled", [False, True])
def test_plain_kinks_need_no_series_and_other_points_no_rays(compiled, monkeypatch):
    def f(u):
        upwind = np.maximum(u[1:], 0) * np.diff(u)
        return upwind + abs(u[1:]) / (1 + u[:-1] ** 2) + np.sqrt(1 + u[1:] ** 2)

    system = lifter.freeze(f, np.ones(203), compile=compiled)
    monkeypatch.delattr(Rays, "follow")
    assert not system.jacobian(np.zeros(203)).data.any()
    monkeypatch.delattr(Rays, "may_mend")
    system.jacobian(np.linspace(1, 2, 203))


def test_a_kink_that_the_next_pass_of_a_recurrence_undoes():
    def f(x):
        s, out = 0.0, []
        for v in x:
            s = np.cbrt(v + 0.5 * s**3)
            out.append(s**3)
        return out

    x, k = np.zeros(30), np.arange(30)
    want = np.tril(0.5 ** (k[:, None] - k))
    assert_close(lifter.jacobian(f)(x), want)
    assert_close(lifter.linearize(f, x) @ k, want @ k)
    assert_close(lifter.hessian(lambda x: sum(r * r for r in f(x)))(x), 2 * want.T @ want)
