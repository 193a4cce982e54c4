"""The short cut for small systems, against the Newton loop, which a callback makes `solve` use."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lifter
from lifter_runtime.solvers.roots import search
from solvers import mgh


def assert_same_as_the_loop(f, x0, **options):
    with warnings.catch_warnings(action="ignore"):
        quick = lifter.solve(f, x0, **options)
        full = lifter.solve(f, x0, callback=lambda x: None, **options)
    assert (quick.status, quick.singular) == (full.status, full.singular)
    assert type(quick.nit) is int
    assert abs(quick.nit - full.nit) <= 1
    np.testing.assert_allclose(quick.x, full.x, rtol=1e-7, atol=1e-12 * np.abs(full.x).max())
    return quick


@lifter.lift("s")
def heating(x):
    s = np.mean(np.exp(-x))
    return np.diff(np.pad(x, 1), 2) * 21**2 + 2 * np.exp(-x) / s**2


EASY = {
    "scalars": (lambda x: [x[0] ** 2 + x[1] ** 2 - 3, np.exp(x[0]) + x[1] - 1], [1.0, -1.0]),
    "lifted": (heating, np.zeros(20)),
    "guarded": (lambda x: x**3 - 2 if x[0] > 0 else x, [1.0, 1.5]),
    "complex": (lambda z: z**3 - 1, np.array([-0.6 + 0.8j])),
}


@pytest.mark.parametrize("name", EASY)
def test_an_easy_system_never_enters_the_loop(name, monkeypatch):
    expected = assert_same_as_the_loop(*EASY[name])
    monkeypatch.delattr(search.Newton, "run")
    result = lifter.solve(*EASY[name])
    assert result.success
    assert result.linear_solves == [("direct", 0)] * expected.nit


@pytest.mark.parametrize(
    ("f", "x0"),
    [
        (lambda x: (x - 1) ** 2, [2.0]),
        (lambda x: [x[0] + x[1] ** 3 - 2, 0.1 * (x[0] + x[1] ** 3 - 2)], [1.5, 1.1]),
        (lambda x: np.sin(x) - 2, [1e17]),
        (lambda x: 1e12 * (x - 1) + np.sign(x - 1) + (x == 1), [1.5]),
        (lambda x: np.tan(x) - 1e20, [1.5]),
        (np.arctan, [1.39]),
        (np.log, [3.0]),
        (lambda x: x - 5 if x[0] < 3 else x**2 - 16, [0.0]),
        (lambda x: np.abs(x) + x / 2 - 1, [0.0]),
    ],
)
def test_a_doubtful_system_gets_the_verdict_of_the_loop(f, x0):
    assert_same_as_the_loop(f, x0)


@pytest.mark.parametrize("options", [{"maxiter": 2}, {"tol": 1e-2}, {"tol": 1e-14}, {"tol": 0}])
def test_options(options):
    assert_same_as_the_loop(*EASY["scalars"], **options)


def test_standard_problems():
    for f, start in mgh.STANDARD:
        assert_same_as_the_loop(f, np.array(start, float))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 6), st.integers(0, 2**32), st.sampled_from([0, 8]))
def test_random_systems_in_any_units(n, seed, units):
    random = np.random.default_rng(seed)
    A, B = random.normal(size=(2, n, n))
    root, (rows, columns) = random.normal(size=n), 10 ** random.uniform(-units, units, (2, n))

    def f(y):
        x = y / columns
        return rows * (A @ (x - root) + B @ (np.sin(x) - np.sin(root)))

    assert_same_as_the_loop(f, columns * (root + random.normal(size=n) / 3))
