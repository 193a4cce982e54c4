"""A `System` in place of f, and how a root moves with the function's other arguments."""

import copy
import pickle
import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import lifter
from oracles import assert_close, differences

ZEROS = np.zeros(20)


def heating(u, lam=2, source=0.0):
    s = np.mean(np.exp(-u))
    F = np.diff(np.pad(u, 1), 2) * (u.size + 1) ** 2 + lam * np.exp(-u) / s**2
    return F + source if np.any(source) else F


def held(u, lam=2, source=0.0):
    shift = optimize.brentq(lambda m: np.mean(np.tanh(u + m)) - lam / 9, -9, 9, xtol=1e-15)
    return heating(u, lam, source) - shift


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("f", [heating, held])
def test_against_differences_of_scipys_roots(f, is_frozen):
    want = differences(lambda p: optimize.fsolve(f, ZEROS, tuple(p), xtol=1e-12), [2, 0], 1e-2)
    model = lifter.freeze(f, ZEROS, (1,), True, parameters=("lam", "source")).at(lam=2)
    result = lifter.solve(model if is_frozen else f, ZEROS)
    assert result.success and abs(f(result.x)).max() < 1e-10
    got = np.stack([result.sensitivity("lam"), result.sensitivity("source")], axis=1)
    assert_close(got, want, 1e-6)


def test_it_is_linear_in_size():
    n = 50_000
    result = lifter.solve(heating, np.zeros(n))
    tracemalloc.start()
    slope = result.sensitivity("lam")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    above, below = (lifter.solve(heating, result.x, (2 + h,)).x for h in (1e-3, -1e-3))
    assert peak < 2000 * n
    assert_allclose(slope, (above - below) / 2e-3, rtol=1e-4)


def test_shapes():
    A = np.arange(1.0, 7).reshape(2, 3)
    result = lifter.solve(lambda x, A, c: x**2 - A * c[0] - c[1], A, (A, [4, 0]))
    want = (np.eye(6) / np.sqrt(A).ravel()).reshape(2, 3, 2, 3)
    assert_allclose(result.sensitivity("A"), want, atol=1e-14)
    assert_allclose(result.sensitivity("c"), np.dstack([A, A / A]) / (4 * np.sqrt(A))[..., None])

    def f(x, p):
        return x["a"] - p["k"] * A, x["z"] ** 2 - p["w"]

    result = lifter.solve(f, {"a": A, "z": 1 + 1j}, ({"k": 1, "w": -4 + 0j},))
    slopes = result.sensitivity("p")
    assert_allclose(slopes["a"]["k"], A)
    assert slopes["z"] == pytest.approx({"k": 0, "w": 1 / 4j})
    with pytest.raises(ValueError, match="not an analytic function of w"):
        lifter.solve(lambda z, w: z - np.conj(w), 0j, (1j,)).sensitivity("w")


def test_units_do_not_matter():
    def f(x, k):
        return [1e-30 * (x[0] * 1e20 + x[1] * 1e-20 - k), 1e30 * (x[0] * 1e20 - 2e-20 * x[1])]

    slopes = lifter.solve(f, [1e-20, 1e20], (6.0,)).sensitivity("k")
    assert_allclose(slopes, [2e-20 / 3, 1e20 / 3])


def test_arguments_are_those_of_the_solve():
    def f(x, q, options):
        x *= x  # in place
        return x - q * options["gain"]

    q, options = np.array([1.0, 4.0]), {"gain": 4.0}
    result = lifter.solve(f, [1, 1], (q, options))
    q[:], options["gain"], result.x[:] = 9, 1, 0
    assert_allclose(result.sensitivity("q"), np.diag([1, 0.5]))


def test_a_function_that_has_changed_is_refused():
    state = [1.0]
    result = lifter.solve(lambda x, k: x - k * state[0], 0.0, (3.0,))
    state[0] = 2.0
    with pytest.raises(ValueError, match="has changed"):
        result.sensitivity("k")


def test_results_can_be_pickled_copied_and_printed():
    result = lifter.solve(lambda x, k: x**2 - k, 1.0, (4.0,))
    for other in copy.deepcopy(result), pickle.loads(pickle.dumps(copy.copy(result))):
        assert other.sensitivity("k") == pytest.approx(0.25) and repr(other) == repr(result)
    result = lifter.solve(lambda x, k, lock: x**2 - k, 1.0, (4.0, threading.Lock()))
    loaded = pickle.loads(pickle.dumps(result))
    assert loaded.x == pytest.approx(2)
    with pytest.raises(ValueError, match="pickled without its function"):
        loaded.sensitivity("k")


@pytest.mark.filterwarnings("ignore::lifter.SingularWarning")
@pytest.mark.parametrize(
    "f, value, error, words",
    [
        (lambda x, k: x**2 + k, 1.0, ValueError, "no root"),
        (lambda x, k: x**2 + k, 0.0, np.linalg.LinAlgError, "singular"),
        (lambda x, k: x - np.sqrt(k), 0.0, np.linalg.LinAlgError, "not finite"),
        (lambda x, k: x - sum(range(k)), 3, ValueError, "whole number"),
        (lambda x, k: x - len(k), "abc", TypeError, "k must be numbers"),
        (lambda x, j: x - j, 1.0, ValueError, "'k' is not a parameter"),
    ],
)
def test_no_derivative(f, value, error, words):
    result = lifter.solve(f, 1.0, (value,))
    with pytest.raises(error, match=words):
        result.sensitivity("k")


def test_a_system_gets_the_same_verdicts():
    def jump(x, gap):
        return x + np.where(x > 0, gap, -gap)

    system = lifter.freeze(jump, [1.0], (0.0,), parameters="gap")
    assert lifter.solve(system, [1.0]).success
    assert not lifter.solve(system.at(gap=1e-9), [1.0]).success
    with pytest.warns(lifter.SingularWarning, match=r'x\["b"\]'):
        lifter.solve(lifter.freeze(lambda x: [x["a"], 0], {"a": 1, "b": 1}), {"b": 2, "a": 3})
    with pytest.raises(ValueError, match=r"log\(-1\) gives NaN, at .*test_sensitivity"):
        lifter.solve(lifter.freeze(lambda x: np.log(x), [1.0]), [-1.0])
    with pytest.raises(ValueError, match="parameters=\\('gap', 'k'\\)"):
        lifter.solve(system, [1.0]).sensitivity("k")


def test_a_system_whose_lifts_change_on_the_way():
    def f(x, level):
        return x - level if x[0] < 1 else x + np.mean(x) - level - 1

    system = lifter.freeze(f, np.zeros(200), (0.0,), True, parameters="level")
    result = lifter.solve(system.at(level=5), np.zeros(200))
    assert_allclose(result.x, 3)
    assert_allclose(result.sensitivity("level"), 0.5)


def test_a_lift_that_one_value_switches_off():
    def f(x, gain):
        return x - 1 + gain * np.sum(x**2) * x if gain else x - 1

    x0 = np.ones(300)
    for model in f, lifter.freeze(f, x0, (0,), True, parameters="gain"):
        result = lifter.solve(model, x0, (0,) if model is f else ())
        assert_allclose(result.sensitivity("gain"), -300)


def test_a_fit_with_a_system():
    t = np.linspace(0, 2, 30)
    system = lifter.freeze(lambda p, y: p[0] * np.exp(-p[1] * t) - y, [1, 1], (t,), parameters="y")
    y = 3 * np.exp(-1.3 * t) + 0.01 * np.sin(40 * t)
    fit = lifter.least_squares(system.at(y=y), [1, 1], bounds=(0, 9))
    x, covariance = optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), t, y)
    assert_allclose(fit.x, x, rtol=1e-6)
    assert_allclose(fit.covariance(), covariance, rtol=1e-4)
