"""`solve` on lifted systems, against dense Newton, exact solutions and SciPy."""

import gc
import math
import pickle
import weakref

import numpy as np
import pytest
from scipy.optimize import fsolve

import lifter
from lifter_runtime.linalg import lifted
from lifter_runtime.solvers.analyses import analysis_for
from oracles import complex_steps
from solvers import mgh

METHODS = ["newton", "lifted"]


@lifter.lift("s")
def heating(x, lam=2.0, scale=1.0):
    h = 1 / (len(x) + 1)
    s = np.sum(np.exp(-x))
    u = np.pad(x, 1)
    return scale * ((u[:-2] - 2 * x + u[2:]) / h**2 + lam * np.exp(-x) / (h * s) ** 2)


def exact_heating(n):
    t, angle = np.arange(1, n + 1) / (n + 1), np.pi / 6
    return 2 * np.log(np.cos(angle * (2 * t - 1)) / np.cos(angle))


def test_iterates_are_those_of_dense_newton():
    x, seen = np.zeros(80), []
    result = lifter.solve(heating, x, callback=seen.append)
    assert len(seen) == result.nit
    for got in seen:
        x = x - np.linalg.solve(complex_steps(heating, x), heating(x))
        np.testing.assert_allclose(got, x, atol=1e-12)
    np.testing.assert_allclose(result.fun, heating(result.x), atol=1e-10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1.0, 1e-10, 1e-30])
def test_heating_at_size_however_the_rows_are_scaled(method, scale):
    n = 100_000
    result = lifter.solve(heating, np.zeros(n), (2.0, scale), method)
    assert result.success, result.message
    assert result.nit <= 5
    np.testing.assert_allclose(result.x, exact_heating(n), atol=1 / n)
    assert result.lifted["s"] == pytest.approx(np.exp(-result.x).sum(), rel=1e-13)


@pytest.mark.parametrize("method", METHODS)
def test_singular_local_block(method):
    n = 20_000
    wave = np.cos(np.pi * (np.arange(n) + 0.5) / n)

    def insulated(x):
        u = np.pad(x, 1, "edge")
        return (u[:-2] - 2 * x + u[2:]) * n**2 + np.pi**2 * wave + np.sum(x**3) / n - 1

    result = lifter.solve(insulated, np.ones(n), method=method)
    assert result.success, result.message
    np.testing.assert_allclose(result.x - result.x.mean(), wave, atol=1e-7)
    assert np.mean(result.x**3) == pytest.approx(1, abs=1e-6)


def test_lifted_method_iterates_on_the_lifted_value():
    @lifter.lift("u")
    def quartic(x):
        u = x**2
        return u**2 - 16

    seen = []
    result = lifter.solve(quartic, [3.0], method="lifted", callback=seen.append)
    z = np.array([3.0, 9.0])
    for got in seen[:3]:
        x, u = z
        z = z - np.linalg.solve([[0, 2 * u], [-2 * x, 1]], [u**2 - 16, u - x**2])
        assert got[0] == pytest.approx(z[0])
    assert result.success
    assert result.x[0] == pytest.approx(2, rel=1e-14)
    stopped = lifter.solve(quartic, [3.0], method="lifted", maxiter=1)
    np.testing.assert_allclose(stopped.fun, quartic(stopped.x))


def test_an_infinite_slope_of_a_lifted_value_that_does_not_move():
    @lifter.lift("s")
    def f(x):
        s = np.sum(x**2)
        return x - 1 + 0.1 * np.sqrt(s)

    result = lifter.solve(f, np.zeros(4))
    assert result.success, result.message
    np.testing.assert_allclose(result.x, 1 / 1.2)


def test_shapes_arguments_and_the_callers_array():
    def f(target, x, *, power):
        return (x**power - target).T

    x0 = np.ones((2, 3))
    result = lifter.solve(f, x0, (8.0,), wrt="x", kwargs={"power": 3})
    np.testing.assert_allclose(result.x, np.full((2, 3), 2.0))
    assert result.fun.shape == (3, 2)
    assert (x0 == 1).all()
    assert lifter.solve(lambda x: x**2 - 4, 1).x.shape == ()


def test_a_trial_outside_the_domain_of_math_is_rejected():
    def f(x):
        return [math.log(x[0]) - 1 if x[0] > 5 else math.log(x[0] / math.e)]

    assert lifter.solve(f, [30.0]).x[0] == pytest.approx(math.e)


def test_other_exceptions_reach_the_caller():
    def f(x):
        if x[0] > 1:
            raise ValueError("off the table")
        return x - 2

    with pytest.raises(ValueError, match="off the table"):
        lifter.solve(f, [0.0])


@pytest.mark.parametrize("method", METHODS)
def test_branches_that_change_the_pattern_or_the_unknowns(method):
    def f(x):
        if x[0] > 3:
            return x - 1.2
        return x**2 + np.sum(x) / len(x) - 2

    result = lifter.solve(f, np.full(200, 5.0), method=method)
    assert result.success, result.message
    np.testing.assert_allclose(result.x, 1)


def test_options(capsys):
    full = lifter.solve(heating, np.zeros(50), verbose=True)
    assert len(capsys.readouterr().out.splitlines()) == full.nit
    loose, tight = (lifter.solve(heating, np.zeros(50), tol=tol) for tol in (1e-2, 0))
    assert loose.success
    assert tight.success
    assert loose.nit < full.nit
    np.testing.assert_allclose(loose.x, tight.x, rtol=1e-2)
    limited = lifter.solve(heating, np.zeros(50), maxiter=1)
    assert (limited.success, limited.nit) == (False, 1)
    assert "maxiter=1" in limited.message
    assert lifter.solve(lambda x: 3 * x - 1, [5.0], maxiter=1).success
    np.testing.assert_allclose(lifter.solve(heating, np.zeros(50), auto=False).x, full.x)
    assert capsys.readouterr().out == ""


def test_results_print_and_pickle():
    for f in (heating, lambda x: x - 1):
        result = pickle.loads(pickle.dumps(lifter.solve(f, np.zeros(3))))
        assert "success: True" in repr(result)


def test_callback_forms():
    pairs = []
    lifter.solve(heating, np.zeros(9), callback=lambda x, fun: pairs.append((x, fun)))
    np.testing.assert_allclose(pairs[0][1], heating(pairs[0][0]))

    def stop(intermediate_result):
        if intermediate_result.nit == 2:
            raise StopIteration

    result = lifter.solve(heating, np.zeros(9), callback=stop)
    assert (result.success, result.nit) == (False, 2)


@pytest.mark.parametrize(
    ("f", "x0", "options", "message"),
    [
        (lambda x: x[:2], [1, 2, 3], {}, "square.*2 equations for 3 unknowns"),
        (np.log, [1, -1], {}, "F is not finite at x0: entry 1"),
        (np.sin, [1, np.inf], {}, "x0 is not finite: entry 1"),
        (np.sin, [1], {"method": "hybr"}, "'newton' or 'lifted'"),
        (np.sin, [1], {"linear_solver": "cg"}, "'direct'"),
        (np.sin, [1], {"tol": -1}, "tol"),
        (np.sin, [1], {"maxiter": -1}, "maxiter"),
    ],
)
def test_bad_input(f, x0, options, message):
    with pytest.raises(ValueError, match=message):
        lifter.solve(f, x0, **options)


def test_time_steps_share_one_analysis(monkeypatch):
    made, analyse = [], lifted.direct_solver
    monkeypatch.setattr(lifted, "direct_solver", lambda a: made.append(1) or analyse(a))
    x = np.zeros(317)
    for _ in range(5):
        x = lifter.solve(lambda y, old: y - old - 0.01 * heating(y), x, (x,)).x
    assert len(made) == 1


def test_an_analysis_is_dropped_with_its_structure():
    structure = type("Structure", (), {})()
    analysis = weakref.ref(analysis_for(structure, "key", lambda: np.zeros(1)))
    assert analysis() is not None
    del structure
    gc.collect()
    assert analysis() is None


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_solves_as_many_standard_problems_as_fsolve():
    ours = theirs = 0
    for f, x0 in mgh.starts():
        result = lifter.solve(f, x0)
        assert not result.success or np.abs(f(result.x)).max() < 1e-9, f.__name__
        ours += result.success
        theirs += np.abs(f(fsolve(f, x0))).max() < 1e-6
    assert ours >= theirs > 0


@pytest.mark.parametrize("n", [30, 200])
@pytest.mark.parametrize(
    "least", [np.minimum, lambda a, b: np.where(a < b, a, b), lambda a, b: -np.maximum(-a, -b)]
)
def test_an_obstacle_whose_two_conditions_have_unlike_units(n, least):
    obstacle = np.exp(-400 * (np.arange(1, n + 1) / (n + 1) - 0.3) ** 2) / 2 - 0.2

    def force(u):
        return 5 - np.diff(np.pad(u, 1), 2) * (n + 1) ** 2

    result = lifter.solve(lambda u: least(force(u), u - obstacle), np.zeros(n))
    assert result.success
    gap, push = result.x - obstacle, force(result.x)
    assert min(gap.min(), push.min()) > -1e-9
    assert abs(gap * push).max() < 1e-9


def test_full_steps_that_do_not_settle_are_forgotten():
    result = lifter.solve(lambda x: np.arctan(np.maximum(x, 2 * x) - 1), [3000.0])
    assert result.success
    assert result.x == pytest.approx(0.5)
