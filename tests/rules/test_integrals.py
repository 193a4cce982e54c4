"""Integrals and trajectories inside a model, against their closed forms."""

import math
import pickle

import numpy as np
import pytest
from numpy import exp, inf, log, sqrt
from scipy import integrate, interpolate, optimize, sparse, special
from scipy.integrate import odeint, solve_ivp

import lifter
from lifter_runtime.errors import InnerSolveFailed
from lifter_runtime.planning.cache import plans
from oracles import assert_close, check_derivatives, differences

X = np.array([0.7, 1.3])
TIGHT = {"rtol": 1e-9, "atol": 1e-11}
T = np.array([0.0, 0.4, 1.0, 2.0])
STAIRS = interpolate.interp1d([-9, 0, 1, 9], [0, 1, 3, 0], "previous")


def quad(*args, **options):
    return integrate.quad(*args, **options)[0]


def end(rate, span, y0, **options):
    return solve_ivp(rate, span, y0, **TIGHT | options).y[:, -1]


def decay(t, y, k):
    return -k * y**2


def decayed(x, t=T):
    return x[1] / (1 + x[0] * x[1] * t)


def marked(event, **marks):
    vars(event).update(marks)
    return event


def landing(x):
    ground = marked(lambda t, y: y[0], terminal=True, direction=-1)
    found = solve_ivp(lambda t, y: [y[1], -x[0]], (0, 9), [x[1], 0], events=ground, **TIGHT)
    return [found.t_events[0][0], found.y_events[0][0, 1], found.t[-1], found.y[1, -1]]


def dense(x):
    return solve_ivp(decay, (0, 2), x[1:], args=(x[0],), dense_output=True, **TIGHT).sol


def fourier(x):
    return (x[0] + exp(-x[0] * 2) * (x[1] * np.sin(2 * x[1]) - x[0] * np.cos(2 * x[1]))) / (x @ x)


def cubic_root(c):
    return optimize.brentq(lambda r: r**3 - c, 0, 9, xtol=1e-15)


CLOSED_FORMS = {
    "limits": (lambda x: quad(math.sin, x[0], x[1]), lambda x: np.cos(x[0]) - np.cos(x[1])),
    "reversed": (
        lambda x: quad(lambda t, k: exp(k * t), x[1], 0, args=x[0]),
        lambda x: (1 - exp(x[0] * x[1])) / x[0],
    ),
    "empty range": (lambda x: quad(np.exp, 0.7, x[0]), lambda x: exp(x[0]) - exp(0.7)),
    "zero integrand": (
        lambda x: quad(lambda t: (x[0] - 0.7) * np.sin(50 * t), 0, 3),
        lambda x: (x[0] - 0.7) * (1 - np.cos(150)) / 50,
    ),
    "infinite": (
        lambda x: quad(lambda t: exp(-x[0] * t), x[1], inf),
        lambda x: exp(-x[0] * x[1]) / x[0],
    ),
    "gamma": (
        lambda x: quad(lambda t: t ** (x[0] - 1) * exp(-t), 0, inf),
        lambda x: special.gamma(x[0]),
    ),
    "singular end": (
        lambda x: quad(lambda t: t / sqrt(x[0] - t), 0, x[0]),
        lambda x: 4 / 3 * x[0] ** 1.5,
    ),
    "if": (
        lambda x: quad(lambda t: 1.0 if t < x[0] ** 2 else 0.0, 0, 1, points=[x[0] ** 2]),
        lambda x: x[0] ** 2,
    ),
    "where": (
        lambda x: quad(lambda t: np.where(t * t < x[0], t, x[1]), 0, 1, points=[sqrt(x[0])]),
        lambda x: x[0] / 2 + x[1] * (1 - sqrt(x[0])),
    ),
    "kink": (
        lambda x: quad(lambda t: abs(t - x[0]), 0, 1),
        lambda x: (x[0] ** 2 + (1 - x[0]) ** 2) / 2,
    ),
    "floor": (lambda x: quad(lambda t: np.floor(t / x[0]), 0, 2), lambda x: 4 - 3 * x[0]),
    "search": (lambda x: quad(lambda t: 1.0 * np.searchsorted(x, t), 0, 2), lambda x: 4 - x.sum()),
    "overflow in the tail": (
        lambda x: quad(lambda t: t**3 / np.expm1(t / x[0]), 0, inf),
        lambda x: (np.pi * x[0]) ** 4 / 15,
    ),
    "a table's jump": (
        lambda x: quad(lambda t: STAIRS(t - x[0]), 0, 2, points=[x[0], x[0] + 1]),
        lambda x: 4 - 3 * x[0],
    ),
    "remainder": (
        lambda x: quad(lambda t: t % x[0], 0, 1, points=[x[0]]),
        lambda x: (x[0] ** 2 + (1 - x[0]) ** 2) / 2,
    ),
    "wave": (lambda x: quad(lambda t: exp(-x[0] * t), 0, 2, weight="cos", wvar=x[1]), fourier),
    "endless wave": (
        lambda x: quad(lambda t: exp(-x[0] * t), 0, inf, weight="sin", wvar=x[1]),
        lambda x: x[1] / (x @ x),
    ),
    "wave's end": (
        lambda x: quad(lambda t: 1.0, 0, x[0], weight="sin", wvar=x[1]),
        lambda x: (1 - np.cos(x[0] * x[1])) / x[1],
    ),
    "algebraic": (
        lambda x: quad(lambda t: t * x[1], 0, x[0], weight="alg", wvar=(0, -0.5)),
        lambda x: 4 / 3 * x[0] ** 1.5 * x[1],
    ),
    "cauchy": (
        lambda x: quad(lambda t: x[0] * t + x[1] ** 2, 0, 3, weight="cauchy", wvar=1),
        lambda x: 3 * x[0] + (x[0] + x[1] ** 2) * log(2),
    ),
    "complex": (
        lambda x: quad(lambda t: exp(1j * x[0] * t), 0, 1, complex_func=True).imag,
        lambda x: (1 - np.cos(x[0])) / x[0],
    ),
    "dblquad": (
        lambda x: integrate.dblquad(lambda s, t: x[0] * s * t, 0, x[1], 0, lambda t: x[0] * t)[0],
        lambda x: x[0] ** 3 * x[1] ** 4 / 8,
    ),
    "nquad": (
        lambda x: integrate.nquad(lambda s, t, k: k * s * t, [(0, 1), (0, x[1])], (x[0],))[0],
        lambda x: x[0] * x[1] ** 2 / 4,
    ),
    "quad_vec": (
        lambda x: integrate.quad_vec(lambda t: exp(x * t), 0, x[0])[0],
        lambda x: (exp(x * x[0]) - 1) / x,
    ),
    "constant": (
        lambda x: x**2 * quad(math.exp, 0, 1) * end(decay, (0, 1), [1], args=(1,)),
        lambda x: x**2 * (math.e - 1) / 2,
    ),
    "root of an integral": (
        lambda x: optimize.brentq(
            lambda b: quad(lambda t: x[0] * t, 0, b) - x[1], 0.1, 9, xtol=1e-14
        ),
        lambda x: sqrt(2 * x[1] / x[0]),
    ),
    "integral of a root": (
        lambda x: quad(lambda t: cubic_root(x[0] * t), 1, 2),
        lambda x: 0.75 * np.cbrt(x[0]) * (2 ** (4 / 3) - 1),
    ),
    "last column": (
        lambda x: end(decay, (x[0], 1 + x[1]), x[1:], args=(x[0],)),
        lambda x: decayed(x, 1 + x[1] - x[0]),
    ),
    "backwards": (
        lambda x: end(lambda t, y: x[0] * t * y, (x[1], 0), [1.0]),
        lambda x: exp(-x[0] * x[1] ** 2 / 2),
    ),
    "times": (
        lambda x: solve_ivp(decay, (0, 3), x[1:], t_eval=T * x[1], args=(x[0],), **TIGHT).y[0],
        lambda x: decayed(x, T * x[1]),
    ),
    "odeint": (
        lambda x: odeint(lambda y, t, k: -k * y**2, x[1], T * x[0] + x[1], (x[0],), **TIGHT)[:, 0],
        lambda x: decayed(x, T * x[0]),
    ),
    "Dfun": (
        lambda x: odeint(
            decay, x[1], T, (x[0],), lambda t, y, k: [[-2 * k * y[0]]], tfirst=True, **TIGHT
        )[:, 0],
        decayed,
    ),
    "zero state": (
        lambda x: end(lambda t, y: (x[0] - 0.7) * np.cos(9 * t) + 0 * y, (0, 2), [0.0]),
        lambda x: (x[0] - 0.7) * np.sin(18) / 9,
    ),
    "dense output": (lambda x: dense(x)(T * x[0])[0], lambda x: decayed(x, T * x[0])),
    "root of dense output": (
        lambda x: (lambda y: optimize.brentq(lambda t: y(t)[0] - 1, 0, 2))(dense(x)),
        lambda x: (1 - 1 / x[1]) / x[0],
    ),
    "constant dense output": (lambda x: dense([1.0, 1.0])(x)[0], lambda x: 1 / (1 + x)),
    "event": (landing, lambda x: np.tile([sqrt(2 * x[1] / x[0]), -sqrt(2 * x[0] * x[1])], 2)),
    "switch in time": (
        lambda x: end(lambda t, y: -y if t < x[0] else x[1] * y, (0, 1), [1.0]),
        lambda x: exp(x[1] * (1 - x[0]) - x[0]),
    ),
    "switch in state": (
        lambda x: end(lambda t, y: -2 - x[0] * np.sign(y), (0, 1), x[1:]),
        lambda x: (x[0] - 2) * (1 - x[1] / (2 + x[0])),
    ),
    "table": (
        lambda x: end(lambda t, y: x[int(t) % 2] * y, (0, 2.5), [1.0], method="LSODA"),
        lambda x: exp(1.5 * x[0] + x[1]),
    ),
    "shooting": (
        lambda x: optimize.fsolve(lambda y0: end(decay, (0, 0.5), y0, args=(x[0],)) - x[1], [1.0]),
        lambda x: decayed(x, -0.5),
    ),
    "root in a rate": (
        lambda x: end(lambda t, y: -cubic_root(x[0] * y[0] ** 3), (0, 1), x[1:], method="LSODA"),
        lambda x: x[1] * exp(-np.cbrt(x[0])),
    ),
}


def check_against(f, closed, x=X, tolerance=1e-6):
    def flat(x):
        return np.ravel(closed(x))

    system = lifter.freeze(f, x)
    for point in (x, x * [1.02, 0.97]):
        assert_close(system.residual(point), np.ravel(f(point)), 1e-7, scale=1.0)
        assert_close(system.jacobian(point).toarray(), differences(flat, point), tolerance, 1e-2)
    weights = 2 + np.cos(np.arange(flat(x).size))
    curvature = differences(lambda v: weights @ np.asarray(differences(flat, v, 1e-3)), point, 1e-3)
    assert_close(system.hessian(point, weights).toarray(), curvature, 10 * tolerance, 1e-1)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_closed_forms(name):
    check_against(*CLOSED_FORMS[name])


@pytest.mark.parametrize("method", ["RK23", "DOP853", "BDF", "Radau", lifter.BDF, lifter.Radau])
def test_every_method(method):
    def f(x):
        return solve_ivp(decay, (0, 2), x[1:], method, T, args=(x[0],), rtol=1e-5, atol=1e-8).y[0]

    assert_close(lifter.jacobian(f, dense=True)(X), differences(decayed, X), 1e-5)


@pytest.mark.parametrize("form", [np.array, sparse.csc_array])
@pytest.mark.parametrize("is_callable", [True, False])
def test_a_users_jac(form, is_callable):
    def f(x):
        matrix = form(np.diag(-x))
        jac = (lambda t, y: matrix) if is_callable else matrix
        return end(lambda t, y: matrix @ y, (0, 1), [1, 1], method="Radau", jac=jac, rtol=1e-6)

    assert_close(lifter.jacobian(f, dense=True)(X), np.diag(-exp(-X)), 1e-5)


def test_both_routes_and_tiers():
    def f(x):
        states = odeint(decay, x[1], T, (x[0],), tfirst=True, rtol=1e-13, atol=1e-13)[1:, 0]
        return states * quad(lambda t: exp(x[0] * t), 0, x[1])

    check_derivatives(f, X, tolerance=1e-6)


def test_a_system_pickles_and_new_constants_share_a_plan():
    def f(x, k):
        return quad(lambda t: exp(k * x[0] * t) if t < 0.5 else 0.0, 0, x[1], points=[0.5])

    lifter.gradient(f)(X, 1.0)
    builds = plans.builds
    got = lifter.gradient(f)(X, 2.0)
    assert plans.builds == builds
    want = differences(lambda x: np.expm1(x[:1]) / (2 * x[0]), X)
    assert_close(got[np.newaxis], want)
    system = pickle.loads(pickle.dumps(lifter.freeze(f, 1.1 * X, args=(2.0,))))
    assert_close(system.jacobian(X).toarray(), want)


def test_a_loop_of_quadratures():
    x = np.linspace(1, 2, 100)
    J = lifter.jacobian(lambda x: [quad(lambda t, k=k: exp(k * t), 0, 1) for k in x])(x)
    assert_close(J, sparse.diags_array((exp(x) * (x - 1) + 1) / x**2).tocsr())


@pytest.mark.parametrize("method", ["BDF", lifter.BDF])
def test_many_states_follow_from_few_parameters(method):
    n = 1000
    laplacian = sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(n, n)) * (n + 1) ** 2
    mode = np.sin(np.pi * np.arange(1, n + 1) / (n + 1))

    def f(x):
        matrix = x[0] * laplacian.tocsr()
        options = {"jac_sparsity": laplacian, "rtol": 1e-6, "atol": 1e-9}
        return solve_ivp(lambda t, y: matrix @ y, (0, 0.1), x[1] * mode, method, [0.1], **options).y

    rate = 0.1 * (laplacian @ mode)[0] / mode[0]
    want = np.outer(mode, [X[1] * rate, 1]) * exp(rate * X[0])
    assert_close(lifter.jacobian(f, dense=True)(X), want, 1e-5)


@pytest.mark.parametrize("method", ["RK45", "BDF", "Radau"])
@pytest.mark.parametrize("coupling", [np.flip, np.mean])
def test_states_that_are_coupled_far_apart(method, coupling):
    def f(x):
        def rate(t, y):
            return x[0] * coupling(y) - x[1] * y

        return end(rate, (0, 1), np.ones(150), method=method, rtol=1e-5)

    want = np.outer(np.full(150, exp(X[0] - X[1])), [1, -1])
    assert_close(lifter.jacobian(f, dense=True)(X), want, 1e-4)


def test_steps_that_rounding_changes_are_no_fault_of_the_trace():
    def f(x, **options):
        return end(lambda t, y: x[int(t) % 2] * (-1) ** int(t) - y**3, (0, 7.5), [0.0], **options)

    want = differences(lambda x: f(x, method="LSODA", rtol=1e-12, atol=1e-13), X, 1e-2)
    assert_close(lifter.jacobian(f, dense=True)(X, rtol=1e-7, atol=1e-6), want, 1e-4)


NO_DERIVATIVE = {
    "divergent": lambda x: quad(lambda t: x[0] / t**2, 0, 1),
    "step size": lambda x: solve_ivp(decay, (0, 9), x, args=(-1,)).y[:, -1],
    "slides": lambda x: end(lambda t, y: -x[0] * np.sign(y), (0, 2), x[1:], rtol=1e-3, atol=1e-3),
    "outside the time": lambda x: dense(x)(3.0),
    "under a weight": lambda x: quad(lambda t: 1.0 * (t < x[0]), 0, 1, weight="alg", wvar=(1, 1)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("words", NO_DERIVATIVE)
def test_no_derivative(words):
    with pytest.raises(InnerSolveFailed, match=rf"test_integrals.py:\d+: scipy.integrate.*{words}"):
        lifter.jacobian(NO_DERIVATIVE[words])(X)


def test_a_trial_point_that_blows_up_is_rejected():
    def f(x):
        return solve_ivp(decay, (0, 1), [1.0], args=(-x[0],), **TIGHT).y[0, -1] - 10

    result = lifter.solve(f, [0.0])
    assert result.success
    assert_close(result.x, [0.9])


def test_an_error_that_follows_from_a_failure_names_it():
    def f(x):
        return solve_ivp(decay, (0, 2), x[1:], t_eval=T, args=(-x[0],)).y[0] - T

    with pytest.raises(InnerSolveFailed, match="step size"):
        lifter.jacobian(f)(X)


def test_a_latched_switch_is_refused():
    def f(x):
        latch = {"on": True}

        def rate(t, y):
            if y[0] > 1:
                latch["on"] = False
            return [x[0] if latch["on"] else -x[0]]

        return end(rate, (0, 3), [0.0])

    with pytest.raises(lifter.TraceError, match="remembers its earlier calls"):
        lifter.jacobian(f)(X)


def predators(p, **options):
    def rate(t, y):
        return [p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]]

    return solve_ivp(rate, (0, 6), [2.0, 1.0], t_eval=np.linspace(0, 6, 25), **options).y.ravel()


@pytest.mark.parametrize("method", ["RK45", "LSODA"])
def test_a_fit_ends_within_the_integrators_noise(method):
    truth = np.array([1.0, 0.8, 0.6, 1.2])
    data = predators(truth, **TIGHT) + np.random.default_rng(0).normal(0, 0.05, 50)
    want = optimize.least_squares(lambda p: predators(p, method="LSODA", **TIGHT) - data, truth).x
    fit = lifter.least_squares(lambda p: predators(p, method=method) - data, 1.1 * truth)
    assert fit.success, fit.message
    assert_close(fit.x, want, 2e-2)
    lowest = lifter.minimize(
        lambda p: np.sum((predators(p, method=method) - data) ** 2), fit.x * 1.01
    )
    assert lowest.success, lowest.message
    assert_close(lowest.x, want, 2e-2)
