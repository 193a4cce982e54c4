"""The coloured route: its colours, its passes, and its agreement with closed forms and blocks."""

import functools

import numpy as np
import pytest
import scipy.sparse as sp

import lifter
from lifter_runtime import costs
from lifter_runtime.planning.cache import plans
from lifter_runtime.planning.colored import ColoredJacobian
from oracles import assert_close, complex_steps

TIERS = pytest.mark.parametrize("compiled", [False, True])


def tridiagonal(x):
    u = np.pad(x, 1)
    return u[:-2] - 2 * x + u[2:] + u[:-2] * u[2:] + 0.1 * np.exp(x)


@lifter.lift("s")
def heating(x):
    s = np.sum(np.exp(-x))
    return np.diff(np.pad(x, 1), 2) + 2 * np.exp(-x) / s**2


def dense(x):
    return np.tanh(np.cos(np.outer(np.arange(x.size), np.arange(x.size))) @ x / 9)


@lifter.lift("across", "down")
def margins(x):
    table = np.exp(x).reshape(40, -1)
    across = table.sum(axis=1)
    down = table.sum(axis=0)
    return table / across[:, None] / down


@pytest.fixture
def passes(monkeypatch):
    """The numbers of forward and of reverse passes in each evaluation by colours."""
    seen, fill = [], ColoredJacobian.fill

    def counting(self, run, z, out):
        if isinstance(run, functools.partial):  # not the tests' own comparison
            seen.append((len(self.forward), len(self.reverse)))
        fill(self, run, z, out)

    monkeypatch.setattr(ColoredJacobian, "fill", counting)
    plans.clear()
    return seen


@TIERS
@pytest.mark.parametrize(
    ("f", "n", "colors", "wide"),
    [
        (tridiagonal, 20, 3, []),
        (tridiagonal, 100_000, 3, []),
        (heating, 30, 4, [30]),
        (heating, 100_000, 4, [100_000]),
        (dense, 60, 60, []),
        (dense, 90, 90, []),
        (margins, 2000, 3, list(range(2000, 2090))),
        (lambda x: np.sum(np.sin(x)), 100_000, 1, [0]),
    ],
)
def test_one_pass_finds_what_blocks_do(f, n, colors, wide, compiled, passes):
    x = np.linspace(0, 1, n)
    systems = [lifter.freeze(f, x, compile=compiled, method=m) for m in ("colors", "blocks")]
    got, want = (system.jacobian(system.expand(x + 0.1)) for system in systems)
    assert np.array_equal(got.indptr, want.indptr) and np.array_equal(got.indices, want.indices)
    np.testing.assert_allclose(got.data, want.data, rtol=1e-12, atol=1e-15)
    assert passes == [(int(len(wide) < got.shape[0]), int(bool(wide)))]
    for system in systems:
        coloring = system.coloring
        assert (system.num_colors, list(coloring.wide_rows)) == (colors, wide)
        seeds = sp.csr_array(np.eye(colors)[coloring.colors])
        narrow = np.delete(np.arange(got.shape[0]), wide)
        assert (system.sparsity[narrow] @ seeds).data.max(initial=1) == 1
    assert f is margins or lifter.explain(f, x).lifted.colors == colors


def test_a_lifted_sum_of_a_million_against_its_closed_form():
    x = np.linspace(0, 1, 1_000_000)
    system = lifter.freeze(heating, x, method="colors")
    matrix, e = system.jacobian(system.expand(x)), np.exp(-x)
    assert (matrix.nnz, system.num_colors) == (5 * x.size - 1, 4)
    np.testing.assert_allclose(matrix[[-1]].data, np.append(e, 1), rtol=1e-14)
    np.testing.assert_allclose(matrix[:-1, [-1]].data, -4 * e / e.sum() ** 3, rtol=1e-12)


def test_colours_that_would_not_fit_take_several_passes(monkeypatch, passes):
    monkeypatch.setattr(costs, "MAX_PASS_ELEMENTS", 2000)
    x = np.linspace(0, 1, 70)
    assert_close(lifter.jacobian(dense, method="colors")(x), complex_steps(dense, x), 1e-12)
    assert passes == [(3, 0)]


@TIERS
@pytest.mark.parametrize("n", [6, 600])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.log(x) + np.roll(x, 1),
        lambda x: np.sqrt(x) ** 2 + np.roll(x, 1),
        lambda x: x * np.sqrt(x) + np.roll(x, 1),
        lambda x: np.log(x**2) * np.roll(x, 1),
        lambda x: np.append(x * x, np.sum(np.sqrt(np.maximum(x - 1, 0)) + np.sqrt(x))),
    ],
)
def test_a_seeds_zeros_neither_spread_nor_hide_an_infinity(f, n, compiled):
    x = np.arange(float(n))
    with np.errstate(all="ignore"):
        got, want = (
            lifter.freeze(f, x, compile=compiled, method=method).jacobian(x).toarray()
            for method in ("colors", "blocks")
        )
    np.testing.assert_allclose(got, want, rtol=1e-12)
    assert np.count_nonzero(~np.isfinite(got)) <= 2


def time_steps(p):
    u = np.sin(np.linspace(0, 3, 100))
    for _ in range(120):
        rate = p[1] + p[2] * u + p[3] * u**2 + p[4] * u**3
        u = u + 0.1 * p[0] * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) + 0.001 * rate
    return u


def peaks(p):
    t = np.linspace(0, 1, 10_000)
    return sum(a * np.exp(-((t - b) ** 2) / c) for a, b, c in p.reshape(-1, 3))


@pytest.mark.parametrize(
    ("f", "n", "auto", "by_colors"),
    [
        (time_steps, 5, False, True),
        (lambda x: dense(dense(dense(x))), 50, False, True),
        (peaks, 60, False, False),
        (tridiagonal, 50, False, False),
        (heating, 10_000, True, False),
    ],
)
def test_the_default_route(f, n, auto, by_colors, passes):
    x = np.linspace(0.1, 0.9, n)
    system = lifter.freeze(f, x, auto=auto)
    matrix = system.jacobian(system.expand(x))
    assert bool(passes) == by_colors
    if not auto:
        assert_close(matrix, complex_steps(f, x), 1e-11)


def test_the_colouring_follows_a_pattern_that_grows():
    system = lifter.freeze(lambda x: x if x[0] > 0 else tridiagonal(x), np.ones(9), method="colors")
    assert system.num_colors == 1
    assert_close(system.jacobian(-np.ones(9)), complex_steps(tridiagonal, -np.ones(9)), 1e-12)
    assert system.num_colors == 3


@pytest.mark.parametrize("f", [lambda x: np.ones(3), lambda x: x[:0], np.floor])
def test_a_jacobian_with_no_entries(f):
    assert lifter.jacobian(f, method="colors")(np.ones(3)).nnz == 0


def test_an_unknown_method():
    with pytest.raises(ValueError, match="'colors', 'blocks' or None, not 'colours'"):
        lifter.jacobian(tridiagonal, method="colours")
    with pytest.raises(ValueError, match="method must be"):
        lifter.freeze(tridiagonal, np.ones(3), method="forward")
