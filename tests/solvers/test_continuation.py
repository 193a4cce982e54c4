"""Branches whose folds, Hopf points and branch points have closed forms or published values."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, minimize_scalar
from scipy.sparse import diags_array

import lifter
from lifter import continuation

FOLD = 2 / 27**0.5  # of p = x³ - x


def second_difference(u):
    return np.diff(np.pad(u, 1), 2) * (len(u) + 1) ** 2


def mode(k, n):
    """An eigenvalue of minus the second difference."""
    return (2 * (n + 1) * np.sin(k * np.pi / (2 * n + 2))) ** 2


def bratu(u, lam):
    laplacian = sum(np.diff(u, 2, axis, prepend=0, append=0) for axis in range(u.ndim))
    return laplacian * (len(u) + 1) ** 2 + lam * np.exp(u)


def above(level):
    def callback(x):
        if np.max(x) > level:
            raise StopIteration

    return callback


def assert_events(branch, expected, atol=5e-8):
    assert branch.success, branch.message
    assert [event.kind for event in branch.events] == [kind for kind, _ in expected]
    assert_allclose([e.parameter for e in branch.events], [p for _, p in expected], 1e-8, atol)


def changes(counts):
    return [counts[0], *counts[1:][np.diff(counts) != 0]]


def rotation(growth, frequency, x):
    return [growth * x[0] - frequency * x[1], frequency * x[0] + growth * x[1]]


def folds(*values):
    return [("fold", value) for value in values]


# Each has f, x0, the span, the events, and the last x.
SCALARS = {
    "an S": (lambda x, p: p + x - x**3, -2, (-6, 6), folds(FOLD, -FOLD), 2),
    "descending": (lambda x, p: p + x - x**3, 1e10, (6, -6), folds(-FOLD, FOLD), -2),
    "an S far from zero": (
        lambda x, p: p + (x - 1e4) - (x - 1e4) ** 3, 9990, (-6, 6), folds(FOLD, -FOLD), 10_002
    ),
    "an S in a long span": (
        lambda x, p: p + x - x**3, -90, (-999_900, 999_900), folds(FOLD, -FOLD), 100
    ),
    "a cusp": (lambda x, p: p - x**3, -2, (-8, 8), [], 2),
    "back out": (lambda x, p: x * x + p * p - 1, 1, (0, 2), folds(1), -1),
    "short of a fold": (lambda x, p: x * x + p - 1, 1, (0, 1 - 1e-6), [], 1e-3),
    "a pitchfork": (lambda x, p: p * x - x**3, 0, (-1, 1), [("branch", 0)], 0),
    "its side": (lambda x, p: p * x - x**3, 1, (1, -1), [("branch", 0)], -1),
    "from it": (lambda x, p: p * x - x**3, 0, (0, 1), [], 0),
    "an imperfect one": (lambda x, p: p * (x - p) - (x - p) ** 3 + 1e-8, -1, (-1, 1), [], 2),
    "a shallow crossing": (
        lambda x, p: (x - np.sin(p)) * (x - np.sin(p) - 0.01 * (p - 0.2)),
        np.sin(-1), (-1, 1), [("branch", 0.2)], np.sin(1),
    ),
    "two close ones": (
        lambda x, p: x * ((p - 0.3) ** 2 - 1e-6) - x**3,
        0, (-1, 1), [("branch", 0.299), ("branch", 0.301)], 0,
    ),
    "a pole in a factor": (lambda x, p: (x - p) / (p - 0.3), 0, (0, 1), [], 1),
    "corners": (
        lambda x, p: p - (x if x < 1 else 2 - x if x < 1.5 else 3 * x - 4),
        0, (0, 2), folds(1, 0.5), 2,
    ),
    "from a kink": (lambda x, p: p - x - 9 * np.maximum(x, 0), 0, (0, 1), [], 0.1),
    "to a kink": (lambda x, p: p - np.maximum(x, 10 * x - 9), 0, (0, 1.00001), [], 1.000001),
    "to a domain's edge": (lambda x, p: x - np.sqrt(p), 1, (1, 0), [], 0),
    "an inner solve": (
        lambda x, p: brentq(lambda y: y**3 + y - x, -50, 50) ** 2 + p - 1, 2, (0, 2), folds(1), -2
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", SCALARS)
def test_one_unknown(name):
    f, x0, span, events, last = SCALARS[name]
    branch = continuation(f, x0, "p", span, stability=False)
    assert_events(branch, events)
    assert branch.parameter[0] == span[0] and branch.parameter[-1] in span
    assert_allclose(branch.x[-1], last, 1e-8, 1e-12)
    assert branch.unstable is None


def test_a_narrow_s_is_not_stepped_over():
    branch = continuation(lambda x, p: p + 1e-4 * x - x**3, -2, "p", (-5, 5))
    assert_events(branch, folds(1e-6 * FOLD, -1e-6 * FOLD), atol=1e-14)
    assert_allclose([e.x for e in branch.events], np.array([-1, 1]) * (1e-4 / 3) ** 0.5, 1e-6)
    assert changes(branch.unstable) == [0, 1, 0]


def test_an_isola_closes():
    branch = continuation(lambda x, p: x * x + p * p - 1, 0.9, "p", (-2, 2), start=0)
    assert_events(branch, folds(1, -1))
    assert "closed" in branch.message and (branch.x[-1], branch.parameter[-1]) == (branch.x[0], 0)
    assert_allclose(branch.x**2 + branch.parameter**2, 1, 1e-12)


def test_bratu_takes_the_same_steps_in_any_units_and_on_any_grid():
    fine = continuation(bratu, np.zeros(5000), "lam", (0, 10), callback=above(4))
    assert_events(fine, folds(3.513830719), atol=1e-7)
    assert changes(fine.unstable) == [0, 1] and fine.unstable[fine.events[0].index] == 1
    coarse = continuation(
        lambda u, q: 1e-12 * bratu(1e-7 * u, 1e5 * q),
        *(np.zeros(200), "q", (0, 1e-4)),
        callback=above(4e7),
        stability=False,
    )
    assert_allclose(1e5 * coarse.parameter, fine.parameter, atol=0.01)


@pytest.mark.parametrize("last", [1e6, np.inf])
def test_a_span_that_is_far_too_long(last):
    branch = continuation(
        bratu, np.zeros(1000), "lam", (0, last), callback=above(2), stability=False
    )
    assert_events(branch, folds(3.513830719), atol=3e-6)


def test_the_fold_on_a_square_approaches_the_published_one():
    coarse, fine = (
        continuation(bratu, np.zeros((n, n)), "lam", (0, 10), callback=above(2), stability=False)
        .events[0]
        .parameter
        for n in (19, 39)
    )
    assert_allclose((4 * fine - coarse) / 3, 6.808124423, atol=1e-5)


def test_double_branch_points_of_a_square():
    branch = continuation(
        lambda u, lam: bratu(u, 0) + lam * np.sin(u),
        np.zeros((12, 12)),
        "lam",
        (0, 99),
        stability=False,
    )
    modes = (1, 1), (1, 2), (2, 2), (1, 3)
    assert_events(branch, [("branch", mode(j, 12) + mode(k, 12)) for j, k in modes])


def test_a_beam_buckles():
    def beam(w, load):
        stretch = np.sum(np.diff(np.pad(w, 1)) ** 2) * (len(w) + 1)
        return -second_difference(second_difference(w) + (load - stretch) * w)

    straight = continuation(beam, np.zeros(50), "load", (0, 50))
    assert_events(straight, [("branch", mode(1, 50)), ("branch", mode(2, 50))])
    assert changes(straight.unstable) == [0, 1, 2]
    bent = continuation(beam, np.sin(np.pi * np.arange(1, 51) / 51), "load", (15, 0))
    assert_events(bent, [("branch", mode(1, 50))], atol=1e-6)
    assert_allclose(bent.x[-1], -bent.x[0])


def test_turing_points_where_x_is_zero_but_for_rounding_and_has_mixed_units():
    n, units, diffusion = 60, np.array([[1e-6], [1e5]]), np.array([[0.002], [0.016]])

    def ring(y, b):
        u, v = y / units + np.array([[2], [b / 2]])
        spread = (np.roll(y, 1, 1) - 2 * y + np.roll(y, -1, 1)) * n**2 * diffusion
        return spread + units * [2 - (b + 1) * u + u * u * v, b * u - u * u * v]

    du, dv = diffusion * (2 * n * np.sin(np.pi * np.arange(1, n // 2) / n)) ** 2
    onsets = np.sort((1 + du) * (1 + 4 / dv))
    branch = continuation(ring, np.zeros((2, n)), "b", (1, 3.5), stability=False)
    assert_events(branch, [("branch", b) for b in onsets[onsets < 3.5]])


def test_lorenz():
    def lorenz(s, sigma, r, beta=8 / 3):
        x, y, z = s
        return [sigma * (y - x), x * (r - z) - y, x * y - beta * z]

    branch = continuation(lorenz, [8, 8, 27], "r", (30, 0), args=(10,))
    assert_events(branch, [("hopf", 470 / 19), ("branch", 1), ("hopf", 470 / 19)])
    assert_allclose(branch.events[0].frequency, (8 / 3 * (10 + 470 / 19)) ** 0.5)
    assert changes(branch.unstable) == [2, 0, 2]


def test_a_stirred_tank():
    """Uppal, Ray and Poore's. On the branch, T = 14 c / 3."""

    def tank(state, damkohler):
        rate = damkohler * (1 - state["c"]) * np.exp(1e-3 * state["T"])
        return {"c": rate - state["c"], "T": 14e3 * rate - 3 * state["T"]}

    def load(c):
        return c / (1 - c) * np.exp(-14 * c / 3)

    turns = np.sort(np.roots([14 / 3, -14 / 3, 1]))
    hopf = brentq(lambda c: 14 * c - 3 - 1 / (1 - c), 0.7, 0.99)
    branch = continuation(tank, {"c": 0, "T": 0}, "damkohler", (0, 0.3))
    assert_events(branch, [*folds(*load(turns)), ("hopf", load(hopf))], atol=1e-9)
    assert_allclose(branch.events[2].x["c"], hopf)
    assert_allclose([load(x["c"]) for x in branch.x], branch.parameter, atol=1e-12)


@pytest.mark.parametrize(
    ("f", "size", "values"),
    [
        (lambda x, p: [x[0] + x[1], x[0] + (p - 1) * x[1]], 2, []),
        (lambda x, p: rotation(1e-6 - (p - 0.3) ** 2, 1, x), 2, [0.299, 0.301]),
        (lambda x, p: rotation(p, 1, x) + rotation(1e-4 - p, 2, x[2:]), 4, [0, 1e-4]),
        (lambda x, p: rotation(p, 1, x) + rotation(p, 1, x[2:]), 4, [0]),
        (lambda x, p: [x[2], x[3], -x[0] - (p + 1) * x[1], (p + 1) * x[0] - 4 * x[1]], 4, [0.5]),
    ],
    ids=["a neutral saddle", "there and back", "one in and one out", "double", "flutter"],
)
def test_hopf_points(f, size, values):
    assert_events(continuation(f, np.zeros(size), "p", (-1, 1)), [("hopf", p) for p in values])


def test_a_conservative_system_has_only_its_fold():
    branch = continuation(lambda x, p: [x[1], p - np.sin(x[0])], [0, 0], "p", (0, 2))
    assert_events(branch, folds(1))
    assert changes(branch.unstable) == [0, 1]


def test_a_brusselator_with_an_algebraic_equation():
    n = 30

    def reactor(y, length):
        u, v, w = y
        du, dv = second_difference(u - 2) / length**2, second_difference(v - 2.725) / length**2
        return [0.016 * du + 2 * (2 - 6.45 * u + w), 0.004 * dv + 5.45 * u - w, u * u * v - w]

    start, mass = np.repeat([[2], [2.725], [10.9]], n, 1), diags_array(np.repeat([2.0, 1, 0], n))
    branch = continuation(reactor, start, "length", (0.3, 0.7), mass=mass)
    assert_events(branch, [("hopf", (mode(1, n) * 0.012 / 0.45) ** 0.5)])


@pytest.mark.parametrize("seed", range(2))
def test_against_the_eigenvalues_of_a_random_system(seed):
    random, n = np.random.default_rng(seed), 5
    A, B, Q = random.normal(size=(3, n, n))
    units, reach = 10.0 ** random.integers(-5, 6, n), seed % 2

    def f(x, p):
        d = x / units - reach * np.sin(p + np.arange(n))
        return units * (A @ d + p * (B @ d) + (Q @ d) * d)

    def spectrum(p):
        return np.sort(np.linalg.eigvals(A + p * B))[::-1]

    grid = np.linspace(-2, 2, 801)
    counts, expected = np.array([(spectrum(p).real > 0).sum() for p in grid]), []
    for k in np.flatnonzero(np.diff(counts)):
        j = counts[k : k + 2].min()
        p = brentq(lambda p, j=j: spectrum(p)[j].real, *grid[k : k + 2])
        expected.append(("hopf" if spectrum(p)[j].imag else "branch", p))
    branch = continuation(f, units * reach * np.sin(np.arange(n) - 2), "p", (-2, 2))
    assert_events(branch, expected)
    assert list(branch.unstable) == [(spectrum(p).real > 0).sum() for p in branch.parameter]


def heating(u, lam):
    s = (np.sum(np.exp(-u)) + 1) / (len(u) + 1)
    return second_difference(u) + lam * np.exp(-u) / s**3


@pytest.mark.parametrize("f", [heating, lifter.lift("s")(heating)], ids=["automatic", "named"])
def test_nonlocal_heating(f):
    best = minimize_scalar(lambda a: -8 * np.sin(a / 2) ** 2 * np.sin(a) / a, bounds=(1, 3))
    branch = continuation(f, np.zeros(3000), "lam", (0, 9), callback=above(1.5))
    assert_events(branch, folds(-best.fun), atol=2e-6)
    assert changes(branch.unstable) == [0, 1]


def test_a_sum_that_is_skipped_at_the_start():
    def f(x, p):
        return 1 - x + p * np.mean(x * x) if p != 0 else 1 - x

    assert_events(continuation(f, np.ones(200), "p", (0, 1), callback=above(3)), folds(0.25))


def test_fourier_operators():
    n = 1024

    def f(u, lam):
        symbol = np.fft.rfftfreq(n, 1 / n) ** 2 + 1
        return np.fft.irfft(-symbol * np.fft.rfft(u), n) + lam * np.exp(u)

    branch = continuation(f, np.zeros(n), "lam", (0, 1), callback=above(2.1), stability=False)
    assert_events(branch, [("fold", 1 / np.e), ("branch", 2 / np.e**2)])


def test_a_complex_unknown():
    branch = continuation(
        lambda w, p: (1j * (p - abs(w) ** 2) - 0.1) * w + 0.3, 0.1j, "p", (0, 10), stability=False
    )
    power = np.abs(branch.x) ** 2
    assert_allclose(((branch.parameter - power) ** 2 + 0.01) * power, 0.09)
    assert [event.kind for event in branch.events] == ["fold", "fold"]


def test_a_system_and_every_place_of_the_parameter():
    def f(a, p, x, *, b=0.0):
        return x * x + a * p - b

    system = lifter.freeze(f, 1.0, (2.0, 0.0), kwargs={"b": 1.0}, wrt="x", parameters=("b", "p"))
    assert_events(continuation(system, 1.0, "p", (0, 1)), folds(0.5))
    assert_events(continuation(f, 1.0, "p", (0, 1), (4,), kwargs={"b": 1}, wrt="x"), folds(0.25))
    assert_events(continuation(f, 1.0, "b", (3, 0), (1, 2), wrt="x"), folds(2))


@pytest.mark.parametrize(
    ("f", "reached", "cause"),
    [
        (lambda x, p: x - p + (x > 1), 1, "F may jump"),
        (lambda x, p: np.sqrt(2 - x) - 1.5 + p, 1.5, "test_continuation.py"),
        (lambda x, p: x * (1 - p) - 1, 1, "x moves on"),
    ],
)
def test_a_branch_that_ends(f, reached, cause):
    branch = continuation(f, 0.1, "p", (0, 2), stability=False)
    assert not branch.success and not branch.events
    assert cause in branch.message and "at p = " in branch.message
    assert_allclose(branch.parameter[-1], reached, 1e-6)
    assert len(branch.x) == len(branch.parameter) > 5


def test_no_first_point():
    branch = continuation(lambda x, p: x * x + 1 + p, [1.0], "p", (0, 1))
    assert not branch.success and "No root was found near x0 at p = 0" in branch.message
    assert branch.x.shape == (0, 1)
    branch = continuation(lambda x, p: [x[0] - p * x[1], p * x[1] - x[0]], [1, 1], "p", (1, 2))
    assert not branch.success and "dependent" in branch.message


def test_the_limit_on_steps_and_the_callbacks(capsys):
    seen = []
    options = {"max_steps": 3, "verbose": True}
    branch = continuation(
        lambda x, p: x - p, 0, "p", (0, 1), callback=lambda x, p: seen.append(p), **options
    )
    assert not branch.success and "max_steps" in branch.message
    assert seen == list(branch.parameter[1:]) and capsys.readouterr().out.count("step") == 4

    def at_the_first_event(intermediate_result):
        if intermediate_result.events:
            raise StopIteration

    branch = continuation(bratu, np.zeros(9), "lam", (0, 9), callback=at_the_first_event)
    assert branch.success and branch.events[0].index == len(branch.x) - 1


def test_bad_arguments():
    x0 = np.zeros(3)
    for arguments, options, words in [
        (("mu", (0, 1)), {}, "the function has: u, lam"),
        (("u", (0, 1)), {}, "holds x"),
        (("lam", (1, 1)), {}, "two different numbers"),
        (("lam", 1), {}, "two numbers"),
        (("lam", (0, 1)), {"start": 2}, "within span"),
        (("lam", (0, 1)), {"mass": np.eye(2)}, "mass has shape"),
        (("lam", (0, 1)), {"max_steps": -1}, "max_steps"),
    ]:
        with pytest.raises(ValueError, match=words):
            continuation(bratu, x0, *arguments, **options)
    with pytest.raises(ValueError, match="square"):
        continuation(lambda x, p: x[1:] - p, x0, "p", (0, 1))
    with pytest.raises(KeyError, match="mine"):
        continuation(lambda x, p: x - p if x < 1 else {}["mine"], 0, "p", (0, 2))


def test_the_diagram():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    branch = pickle.loads(pickle.dumps(continuation(lambda x, p: p + x - x**3, -2, "p", (-6, 6))))
    assert branch.plot(ax=figure.subplots()) is figure and "fold" in repr(branch)
    low, middle, high, *marks = figure.axes[0].lines
    assert [line.get_linestyle() for line in (low, middle, high)] == ["-", "--", "-"]
    assert_allclose(middle.get_xdata()[[0, -1]], [FOLD, -FOLD])
    assert_allclose([mark.get_ydata()[0] for mark in marks], [-(3**-0.5), 3**-0.5], 1e-7)
    p, x = middle.get_data()
    assert_allclose(p, x**3 - x, atol=0.01)
