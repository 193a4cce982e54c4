"""`solve` claims a root when there is one, at any scale, and never otherwise."""

import math

import numpy as np
import pytest

import lifter

pytestmark = pytest.mark.filterwarnings("ignore::lifter.SingularWarning")


def second_difference(x, mode="constant"):
    u = np.pad(x, 1, mode)
    return u[:-2] - 2 * x + u[2:]


ROOTLESS = {
    "small step from a steep start": (lambda x: np.sqrt(x) + 1, [1e-20]),
    "infinite slope": (lambda x: np.sqrt(x - 1) + 1, [1.0]),
    "towards an infinite slope": (lambda x: np.sqrt(x - 1) + 1, [3.0]),
    "cusp": (lambda x: np.sqrt(np.abs(x - 1)) + 1, [1 + 1e-15]),
    "kink": (lambda x: np.abs(x) + 1e-6, [1.0]),
    "parabola": (lambda x: x**2 + 1, [0.7]),
    "parabola from afar": (lambda x: x**2 + 1, [1e10]),
    "parabola from its vertex": (lambda x: x**2 + 1, [0.0]),
    "narrow parabola": (lambda x: (1e10 * x) ** 2 + 1, [1.0]),
    "tiny parabola": (lambda x: 1e-20 * (x**2 + 1), [3.0]),
    "near miss": (lambda x: (x - 1) ** 2 + 1e-12, [3.0]),
    "steep exponential": (lambda x: np.exp(1e10 * (x - 1)) + 1, [1 + 1e-9]),
    "decay": (lambda x: np.exp(-x), [0.0]),
    "underflow": (lambda x: np.exp(-(x**2)), [24.0]),
    "reciprocal": (lambda x: 1 / x, [1.0]),
    "leap into underflow": (lambda x: [x[0] * math.exp(-(x[0] ** 2))], [0.7072]),
    "just above zero": (lambda x: x**2 + 1e-40, [1.0]),
    "dry friction": (lambda x: 2e11 * x + 1000 * np.where(x > 0, 1, -1) - 300, [1e-3]),
    "jump": (lambda x: [2e13 * (x[0] - 1) + (700 if x[0] > 1 else -1300)], [3.0]),
    "pole": (lambda x: 1 / np.cos(x), [np.pi / 2]),
    "thrown to a huge x": (lambda x: np.sin(x) + 2, [np.pi / 2]),
    "constant": (lambda x: 0 * x + 1, [1.0, 2.0]),
    "parallel lines": (lambda x: [x[0] + x[1] - 1, x[0] + x[1] - 2], [0.0, 0.0]),
    "nearly exact parallels": (lambda x: [0.1 * x[0] + 0.3 * x[1], x[0] + 3 * x[1] - 1], [1, 1]),
    "one small rootless row": (lambda x: [1e12 * (x[0] - 1), 1e-9 * (x[1] ** 2 + 1)], [0, 2]),
    "insulated with a source": (lambda x: second_difference(x, "edge") * 1e7 + 1, np.ones(3000)),
    "past the fold": (lambda x: second_difference(x) * 201**2 + 4 * np.exp(x), np.zeros(200)),
}

ROOTS = {
    "integer start": (lambda x: x**2 / 4 - 0.5, [1, 3], 2**0.5),
    "far start": (lambda x: x**3 - 8, [1e5], 2),
    "tiny residual": (lambda x: 1e-200 * (x**3 - 8), [1.0], 2),
    "huge residual": (lambda x: 1e200 * (x**3 - 8), [1.0], 2),
    "tiny root": (lambda x: x**2 - 1e-20, [1.0], 1e-10),
    "root far below the start": (lambda x: x**2 - 1e-36, [1.0], 1e-18),
    "huge root": (lambda x: x**2 - 1e40, [1e18], 1e20),
    "root far beyond the start": (lambda x: 1e-20 * x - 1, [0.0], 1e20),
    "mixed scales": (lambda x: [x[0] ** 2 - 2, np.log(x[1] / 1e-12)], [1, 2e-12], [2**0.5, 1e-12]),
    "mixed rows": (
        lambda x: [1e15 * (x[0] ** 2 - 2), np.arctan(x[1] - 1)],
        [2**0.5, 9],
        [2**0.5, 1],
    ),
    "overshoot": (lambda x: np.arctan(x - 1), [10.0], 1),
    "overflow": (lambda x: np.exp(x) - 1000, [-10.0], np.log(1000)),
    "outside the domain": (lambda x: np.log(x) - 1, [30.0], np.e),
    "lands on an infinite slope": (lambda x: np.sqrt(x) - 0.5 - x / 16 + 1 / 64, [1.9375], 0.25),
    "singular start": (lambda x: [x[0] * x[1] - 2, x[0] - 1], [0, 0], [1, 2]),
    "root at a kink": (lambda x: np.maximum(x - 0.1, 5 * (x - 0.1)), [1.0], 0.1),
}


@pytest.mark.parametrize("name", ROOTLESS)
def test_no_false_success(name):
    result = lifter.solve(*ROOTLESS[name])
    assert not result.success
    assert result.status > 0
    assert np.isfinite(result.x).all()


@pytest.mark.parametrize("name", ROOTS)
def test_finds_the_root_to_rounding(name):
    f, x0, root = ROOTS[name]
    result = lifter.solve(f, x0)
    assert result.success, result.message
    np.testing.assert_allclose(result.x, root, rtol=1e-12)


@pytest.mark.parametrize("f", [np.sin, np.square, lambda x: x**3, lambda x: np.exp(x) - 1])
def test_root_at_zero(f):
    result = lifter.solve(f, [0.7])
    assert result.success, result.message
    assert abs(result.x[0]) < 1e-12


def test_double_root():
    result = lifter.solve(lambda x: (x - 1) ** 2, [3.0])
    assert result.success, result.message
    assert result.x[0] == pytest.approx(1, rel=3e-8)


def test_rounding_that_the_jacobian_does_not_show():
    target = np.linspace(-1e-3, 1e-3, 101)
    result = lifter.solve(lambda x: np.sqrt(1e6 + x) ** 2 - 1e6 - target, np.ones(101))
    assert result.success, result.message
    np.testing.assert_allclose(result.x, target, atol=1e-9)


def test_ill_conditioned_system():
    hilbert = 1 / (np.arange(9)[:, None] + np.arange(9) + 1)
    result = lifter.solve(lambda x: np.sum(hilbert * x, axis=1) - hilbert.sum(axis=1), np.zeros(9))
    assert result.success, result.message
    np.testing.assert_allclose(result.x, 1, atol=1e-3)


def test_singular_system_with_a_line_of_roots():
    result = lifter.solve(lambda x: [x[0] + x[1] - 0.3, 2 * (x[0] + x[1]) - 0.6], [1.0, 2.0])
    assert result.success, result.message
    assert result.x.sum() == pytest.approx(0.3, abs=1e-14)


@pytest.mark.parametrize(("f", "root"), [(np.sqrt, 0.0), (lambda x: x**2 - 2, 2**0.5)])
def test_start_at_the_root(f, root):
    result = lifter.solve(f, [root])
    assert (result.success, result.nit, result.x[0]) == (True, 0, root)


def test_an_infinite_entry_is_named():
    result = lifter.solve(lambda x: [np.sqrt(x[0]) + 2 * x[1], x[1]], [0.0, 1.0])
    assert not result.success
    assert "row 0, column 0 is inf" in result.message


def test_singularity_is_named():
    assert "singular" in lifter.solve(*ROOTLESS["parallel lines"]).message


@pytest.mark.parametrize("gap", [1e-7, 1e-10])
def test_a_kink_just_above_zero_is_no_root(gap):
    assert not lifter.solve(lambda x: abs(x) + gap, [3.0]).success


def test_tails_that_fall_far_below_rounding():
    source = np.arange(3000) == 0
    result = lifter.solve(lambda u: second_difference(u) - u * (1 + u) + source, np.ones(3000))
    assert result.success and result.nit < 10
    assert result.x[21] / result.x[20] == pytest.approx((3 - 5**0.5) / 2)


def test_a_function_in_float32():
    result = lifter.solve(lambda x: np.exp(x.astype(np.float32)) - np.float32(2.3), [1.0])
    assert result.success and result.x[0] == pytest.approx(np.log(2.3))


def test_the_function_itself_has_the_last_word():
    target, random = [2.0], np.random.default_rng(0)
    result = lifter.solve(lambda x: x**2 - target[0], [1.0], callback=lambda x: target.insert(0, 9))
    assert result.success and result.x[0] == pytest.approx(3)
    for solver in (lifter.solve, lifter.least_squares):
        result = solver(lambda x: x - 1 + 1e-3 * random.normal(), [0.0])
        assert not result.success and "other values each time" in result.message


def insulated(x, extra):
    flux = np.pad(np.linspace(1, 2, x.size - 1) * np.diff(x), 1)
    return np.diff(flux) * x.size**2 + np.cos(np.pi * (np.arange(x.size) + 0.5) / x.size) + extra


@pytest.mark.parametrize(
    ("f", "x0", "named"),
    [
        (lambda u: np.r_[u[0], np.diff(u, 2) * 199**2 + 1, 0], np.zeros(200), r"F\[199\]"),
        (lambda x: insulated(x, 0), np.zeros(1000), "997 more"),
        (lambda x: [x[0, 0] * x[0, 1] - 2] * np.array([1, 0.1]), [[1.0, 5.0]], r"x\[0, 1\]"),
        (lambda x: 1 - np.cos(x), [1.0], "multiple root"),
    ],
)
def test_a_singular_root_warns(f, x0, named):
    with pytest.warns(lifter.SingularWarning, match=named):
        result = lifter.solve(f, x0)
    assert result.success and result.singular and np.abs(f(result.x)).max() < 1e-7


def test_a_slight_inconsistency_is_not_lost_in_rounding():
    result = lifter.solve(insulated, np.zeros(1000), (1e-4,))
    assert not result.success and "dependent" in result.message


def test_a_nan_is_traced_to_its_line():
    def f(x):
        source = np.log(x - 1)
        return x - 0.1 * source

    with pytest.raises(ValueError, match=r"np.log\(x - 1\)"):
        lifter.solve(f, np.zeros(3))
