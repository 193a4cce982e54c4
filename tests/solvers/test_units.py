"""Roots and fits in random units up to 1e±12: no false success, and few failures."""

import numpy as np
import pytest
import scipy.optimize
from scipy import special

import lifter
from solvers import mgh

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
T = np.linspace(0.1, 4, 40)


def units(random, size):
    return 10.0 ** random.uniform(-12, 12, size)


def monotone_system(random):
    """It has one root, which may have entries that are zero, as may its start."""
    n = random.integers(1, 9)
    A = random.normal(size=(n, n)) * (random.random((n, n)) < 0.6)
    A = A - A.T + np.diag(random.uniform(0.1, 2, n))
    g = (np.sinh, np.arctan, lambda x: x**3, np.exp)[random.integers(4)]
    root, x0 = (size * random.normal(size=n) * (random.random(n) < 0.8) for size in (1, 3))
    return (lambda x: A @ (x - root) + g(x) - g(root)), x0, root


def test_roots():
    random, solved = np.random.default_rng(0), 0
    for _ in range(SAMPLES := 60):
        f, x0, root = monotone_system(random)
        R, C = units(random, x0.size), units(random, x0.size)
        result = lifter.solve(lambda y, f, R, C: R * f(y / C), C * x0, (f, R, C))
        if result.success:
            np.testing.assert_allclose(result.x / C, root, atol=1e-9)
            solved += not result.singular
    assert solved == SAMPLES


def test_no_root_where_one_row_has_none():
    random = np.random.default_rng(1)
    rootless = (lambda v: v * v + 1e-9, lambda v: v + 1e-6 * np.sign(v) + 1e-7, np.cosh, np.exp)
    for k in range(12):
        f, x0, _ = monotone_system(random)
        R, C = units(random, x0.size + 1), units(random, x0.size + 1)

        def whole(y, f=f, R=R, C=C, last=rootless[k % 4]):
            x = y / C
            return R * np.append(f(x[:-1]) + 0.1 * x[-1], last(x[-1] - 0.5))

        assert not lifter.solve(whole, C * np.append(x0, 2.0), maxiter=60).success


def test_standard_systems():
    random, solved = np.random.default_rng(2), 0
    for f, start in mgh.STANDARD:
        R, C = units(random, len(start)), units(random, len(start))
        result = lifter.solve(lambda y, f, R, C: R * f(y / C), C * start, (f, R, C))
        assert not result.success or np.abs(f(result.x / C)).max() < 1e-9
        solved += result.success
    assert solved >= len(mgh.STANDARD) - 2  # one has no root, and one a local minimum in the way


MODELS = [
    lambda p: p[0] * np.exp(-p[1] * T) + p[2],
    lambda p: p[0] * T / (p[1] + T) + p[2] * T**2,
    lambda p: 3 * p[0] * np.exp(-(((T - 2 * p[1]) / p[2]) ** 2)),
    lambda p: 3 * p[0] / (1 + np.exp(-2 * p[1] * (T - 2 * p[2]))),
]


@pytest.mark.parametrize("options", [{}, {"bounds": (0.05, 1.2)}, {"loss": "soft_l1"}])
def test_fits(options):
    random, solved = np.random.default_rng(3), 0
    for k in range(SAMPLES := 20):
        model, true = MODELS[k % 4], random.uniform(0.7, 1.4, 3)
        data = model(true) + random.choice([0, 0.02]) * random.normal(size=T.size)
        x0, R, C = random.uniform(0.4, 1.2, 3), units(random, None), units(random, 3)
        lower, upper = options.get("bounds", (-np.inf, np.inf))
        scaled = options | {"bounds": (C * lower, C * upper), "f_scale": 0.02 * R}

        def f(p, model=model, data=data):
            return model(p) - data

        result = lifter.least_squares(lambda y, f, R, C: R * f(y / C), C * x0, (f, R, C), **scaled)
        if result.success:
            tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "f_scale": 0.02}
            want = scipy.optimize.least_squares(f, x0, "cs", **tight, **options)
            np.testing.assert_allclose(np.abs(result.x / C), np.abs(want.x), rtol=1e-5)
            solved += 1
    assert solved == SAMPLES


@pytest.mark.parametrize("bias", [0.0, 0.5, -2.0])
def test_a_diode_in_physical_units(bias):
    """Undamped Newton takes 6 to 11 steps."""
    q, eps, Vt, ni, tau, h = 1.602e-19, 1.036e-12, 0.02585, 1e10, 1e-4, 5e-6
    doping = np.where(np.arange(401) < 200, -1e16, 1e16)
    n0 = np.where(doping > 0, 1e16, 1e4)
    start = np.array([Vt * np.log(n0 / ni), n0, ni**2 / n0])

    def currents(psi, n, p):
        forward, backward = (
            1 / special.exprel(np.diff(psi) / Vt),
            1 / special.exprel(-np.diff(psi) / Vt),
        )
        return 36 * q / h * (n[1:] * forward - n[:-1] * backward), 12 * q / h * (
            p[:-1] * forward - p[1:] * backward
        )

    def f(z):
        (psi, n, p), (Jn, Jp), r = z, currents(*z), z - start
        lost = (q * (n * p - ni**2) / (tau * (n + p + 2 * ni)))[1:-1]
        r[:, 1:-1] = (
            eps * np.diff(psi, 2) / h**2 + q * (p - n + doping)[1:-1],
            np.diff(Jn) / h - lost,
            np.diff(Jp) / h + lost,
        )
        r[0, 0] -= bias
        return r

    result = lifter.solve(f, start)
    assert result.success and result.nit <= 25
    if bias == 0.5:
        np.testing.assert_allclose(sum(currents(*result.x))[200], 0.01955, rtol=2e-3)


def test_powers_of_two_change_no_iterate():
    C, paths = 2.0 ** np.array([40, -40]), []
    for rows, columns in ((1, 1), (C[::-1], C)):
        seen = []

        def f(y, rows=rows, columns=columns):
            x = y / columns
            return rows * np.array([np.arctan(x[0] - 3) + 0.1 * x[1], np.exp(x[1]) - x[0] / 3])

        assert lifter.solve(f, columns * np.array([9.0, 2.0]), callback=seen.append).success
        paths.append(np.array(seen) / columns)
    np.testing.assert_allclose(*paths, atol=1e-12)


@pytest.mark.parametrize("load", [np.sin(T * np.pi / 4) ** 2, np.exp(-20 * T**2)])
@pytest.mark.parametrize("coupling", [np.mean, lambda v: np.roll(v, 10)])
@pytest.mark.parametrize("share", [0.0, 0.9])
def test_rows_of_no_size_may_gain_a_coupling_that_the_start_hides(share, coupling, load):
    def f(u):
        return u + coupling((u - share * load) ** 2) / 2 - load

    result, expected = lifter.solve(f, share * load), load
    for _ in range(200):
        expected = expected - f(expected)
    assert result.success
    np.testing.assert_allclose(result.x, expected, atol=1e-10)
