"""What `minimize` calls a success: the same in any units, and only at a minimum."""

import re
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.optimize import Bounds, NonlinearConstraint

import lifter

T = np.linspace(0, 4, 50)
PACKAGES = {"uno": "unopy", "ipopt": "ipyopt", "trust-constr": "scipy"}


@pytest.fixture(params=PACKAGES)
def method(request):
    if not find_spec(PACKAGES[request.param]):
        pytest.skip(f"{PACKAGES[request.param]} is not installed")
    return request.param


def solved(result):
    assert result.success, result.message
    return result.x


def equal(f):
    return {"type": "eq", "fun": f}


def at_least_zero(f):
    return {"type": "ineq", "fun": f}


def convex_problem(rng, kind):
    """A strictly convex problem that is built around its solution and multipliers."""
    n, m = 5, 3 * (kind == "constraints")
    solution, mixing = rng.normal(size=n), rng.normal(size=(n + 2, n))
    lower, upper, force = np.full(n, -np.inf), np.full(n, np.inf), np.zeros(n)
    if kind != "free":
        lower[:3], upper[2:4] = solution[:3] - [0, 1, 2], np.add(solution[2:4], [1, 0])
        force[[0, 3]] = rng.uniform(0.5, 2, 2) * [1, -1]
    normals = rng.normal(size=(m, n))
    force -= np.array([rng.normal(), rng.uniform(0.5, 2), 0])[:m] @ normals

    def objective(x):
        y = mixing @ (x - solution)
        return np.sum(np.sqrt(1 + y**2) + 0.1 * y**2) + force @ (x - solution)

    def rows(x):  # an equality, an active inequality and an idle one
        return normals @ (x - solution) + np.array([0, 0.3, 0.1]) * np.sum((x - solution) ** 2)

    start = np.clip(solution + rng.normal(size=n), lower, upper)
    return objective, rows, start, lower, upper, solution


def in_random_units(seed, kind, method, decades=12):
    rng = np.random.default_rng(seed)
    objective, rows, start, lower, upper, solution = convex_problem(rng, kind)
    unit, row_unit, scale = (10 ** rng.uniform(-decades, decades, n) for n in (5, 3, None))
    limits = [0, -np.inf, -np.inf], [0, 0, row_unit[2]]
    constraint = NonlinearConstraint(lambda x: row_unit * rows(x / unit), *limits)
    result = lifter.minimize(
        lambda x: scale * objective(x / unit),
        start * unit,
        bounds=Bounds(lower * unit, upper * unit),
        constraints=[constraint] * (kind == "constraints"),
        method=method,
    )
    return result, abs(result.x / unit - solution).max()


KINDS = ["free", "bounds", "constraints"]


def test_minima_in_random_units(method):
    runs = [in_random_units(seed, KINDS[seed % 3], method) for seed in range(21)]
    errors = [error for result, error in runs if result.success]
    assert len(errors) >= 20 and max(errors) < 1e-7


@pytest.mark.parametrize("kind", KINDS)
def test_units_change_no_step(method, kind):
    plain, scaled = (in_random_units(0, kind, method, decades)[0] for decades in (0, 12))
    assert abs(plain.nit - scaled.nit) <= 1


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("lower", [None, 0])
def test_a_start_at_zero_takes_its_unit_from_the_derivatives(method, unit, lower):
    def objective(x):
        return np.sum(np.exp(x / unit) - [3, 5] * x / unit)

    result = lifter.minimize(objective, [0, 0], bounds=[(lower, None)] * 2, method=method)
    assert_allclose(solved(result), unit * np.log([3, 5]), rtol=1e-8)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_a_start_at_zero_takes_its_unit_from_the_constraints(method, unit):
    def arrival(x):  # it reads x only through lifted values
        return np.sum(np.sin(np.cumsum(x / unit) / 40)) - 1

    plain = lifter.minimize(
        lambda x: x @ x, np.zeros(40), constraints=equal(lambda x: arrival(x * unit)), method=method
    )
    scaled = lifter.minimize(
        lambda x: x @ x, np.zeros(40), constraints=equal(arrival), method=method
    )
    assert_allclose(solved(scaled), unit * solved(plain), rtol=1e-7)
    on_circle = equal(lambda x: circle(x / unit))
    result = lifter.minimize(np.sum, [0, 0], constraints=on_circle, method=method)
    assert_allclose(solved(result), -unit / 2**0.5, rtol=1e-7)


@pytest.mark.parametrize("start", [1e-9, 1e9])
def test_a_start_of_the_wrong_size(method, start):
    def objective(x):
        return (x[0] ** 2 - 4) ** 2 + (x[1] - 1) ** 2

    result = lifter.minimize(objective, [start, 3], bounds=[(0, None)] * 2, method=method)
    assert_allclose(solved(result), [2, 1], rtol=1e-8)


def test_nanoamps_with_bounds(method):
    def decay(a, k, c):
        return a * np.exp(-k * T) + c

    current = decay(3e-9, 0.8, 5e-10)
    result = lifter.minimize(
        lambda p: np.sum((decay(*p) - current) ** 2),
        [2e-9, 0.5, 1e-9],
        bounds=Bounds(0, np.inf),
        method=method,
    )
    assert_allclose(solved(result), [3e-9, 0.8, 5e-10], rtol=1e-8)


def test_many_bounds_that_barely_hold(method):
    data = 1e-3 * np.linspace(-0.5, 0.5, 501)
    result = lifter.minimize(
        lambda x: np.mean((x - data) ** 2), 0 * data, bounds=Bounds(0, np.inf), method=method
    )
    assert_allclose(solved(result), np.maximum(data, 0), atol=1e-12)


def circle(x):
    return x @ x - 1


# The objective, x0, other arguments, and the least value.
NOT_YET_MINIMA = {
    "saddle": (lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2, [1, 0], {}, 0),
    "maximum": (lambda x: (x @ x - 1) ** 2, [0, 0, 0], {}, 0),
    "tiny maximum": (lambda x: (x[0] ** 2 * 1e24 - 1) ** 2, [0], {}, 0),
    "inflection": (lambda x: x[0] ** 3 + x[0] ** 4, [1], {}, -27 / 256),
    "flat maximum": (lambda x: x[0] ** 2 + x[1] ** 6 - 1.5 * x[1] ** 4, [1, 0], {}, -0.5),
    "one flat axis": (
        lambda x: np.sum(x[1:] ** 4) + x[0] ** 6 - 1.5 * x[0] ** 4,
        [0] * 5,
        {},
        -0.5,
    ),
    "on a circle": (lambda x: x[1], [0, 1], {"constraints": equal(circle)}, -1),
    "outside a circle": (
        lambda x: x[0] ** 2 + 4 * x[1] ** 2,
        [0, 2],
        {"constraints": at_least_zero(circle)},
        1,
    ),
    "repeated row": (
        lambda x: np.arange(1, 221) @ x**2,
        np.eye(220)[5],
        {"constraints": [equal(circle)] * 2},
        1,
    ),
    "lifted": (lambda x: (np.sum(x**2) - 1) ** 2 + np.sum(x[1:] ** 2), np.zeros(220), {}, 0),
    "one of many": (
        lambda x: np.sum(np.diff(x[1:]) ** 2) + x[1] ** 2 + (x[0] ** 2 - 1) ** 2,
        np.arange(220) / 220,
        {},
        0,
    ),
}


@pytest.mark.parametrize("name", NOT_YET_MINIMA)
def test_it_goes_on_downhill_from_a_stationary_point(method, name):
    objective, x0, more, least = NOT_YET_MINIMA[name]
    result = lifter.minimize(objective, x0, method=method, **more)
    assert result.success and result.fun == pytest.approx(least, abs=1e-10)


POSITIVE = {"bounds": Bounds(0, np.inf)}
AWKWARD_MINIMA = {
    "quartic": (lambda x: np.sum(x**4), [1, 2], {}, 0),
    "valley": (lambda x: (x[0] * x[1] - 2) ** 2, [1, 3], {}, 0),
    "unused unknown": (lambda x: (x[0] - 1) ** 2, [3, 4], {}, 0),
    "hinge": (lambda x: np.sum(np.maximum(x, 0) ** 2), [3, -4], {}, 0),
    "offset": (lambda x: 1e12 + optimize.rosen(x), [-1.2, 1], {}, 1e12),
    "very steep": (lambda x: np.exp(x[0]) - x[0], [600], {}, 1),
    "at the start": (optimize.rosen, [1, 1], {}, 0),
    "infinite slope": (lambda x: np.sum(np.sqrt(x)), [1, 2], POSITIVE, 0),
    "no objective": (lambda x: 0.0, [1, 2], {"constraints": equal(circle)}, 0),
    "repeated row": (lambda x: x[1], [1, -1], {"constraints": [equal(circle)] * 2}, -1),
    "a whole edge": (np.sum, [1, 2], {"constraints": at_least_zero(lambda x: np.sum(x) - 1)}, 1),
    "cusp": (  # Hock and Schittkowski's problem 13, which has no multipliers
        lambda x: (x[0] - 2) ** 2 + x[1] ** 2,
        [-2, -2],
        {"constraints": at_least_zero(lambda x: (1 - x[0]) ** 3 - x[1]), **POSITIVE},
        1,
    ),
}


@pytest.mark.parametrize("name", AWKWARD_MINIMA)
def test_an_awkward_minimum_is_a_success(method, name):
    objective, x0, more, least = AWKWARD_MINIMA[name]
    result = lifter.minimize(objective, x0, method=method, **more)
    assert result.success, result.message
    assert result.fun == pytest.approx(least, rel=1e-14, abs=1e-5)


NO_MINIMA = {
    "logarithm": (lambda x: np.log(x[0]), [1], {"bounds": [(0, 1)]}, "unbounded"),
    "faint slope": (lambda x: 1e-12 * x[0], [1], {}, "unbounded"),
    "cubic": (lambda x: x[0] ** 3, [1], {}, "unbounded"),
    "saddle": (lambda x: x[0] * x[1], [0, 0], {}, "unbounded"),
    "parabola": (
        lambda x: -x[0],
        [1, 1],
        {"constraints": equal(lambda x: x[1] - x[0] ** 2)},
        "unbounded",
    ),
    "decay": (lambda x: (x[0] - 1) ** 2 + np.exp(-x[1]), [0, 1], {}, r"plateau.*x\[1\]"),
    "reciprocal": (lambda x: 1 + 1 / x[0], [1], POSITIVE, "plateau"),
    "underflow": (lambda x: -np.exp(-((x[0] - 1e6) ** 2)), [1], {}, "plateau"),
    "faint row": (np.sum, [1, 1], {"constraints": equal(lambda x: 1e-9 * (x @ x + 1))}, "feasible"),
    "conflict": (
        lambda x: x @ x,
        [3e-9, 1e-9],
        {"constraints": [at_least_zero(lambda x: x[0] - 2e-9), equal(lambda x: x[0] - 1e-9)]},
        "feasible",
    ),
}


@pytest.mark.parametrize("name", NO_MINIMA)
def test_no_minimum_is_a_failure_with_its_cause(method, name):
    if name == "parabola" and method != "uno":
        pytest.skip("it takes thousands of iterations to follow the curve")
    objective, x0, more, cause = NO_MINIMA[name]
    result = lifter.minimize(objective, x0, method=method, **more)
    assert not result.success and re.search(cause, result.message), result.message


def test_shares_that_span_many_decades(method):
    cost = np.linspace(-30, 30, 40)
    result = lifter.minimize(
        lambda x: np.sum(x * np.log(x) + cost * x),
        np.full(40, 1 / 40),
        bounds=Bounds(0, 1),
        constraints=equal(lambda x: np.sum(x) - 1),
        method=method,
    )
    assert result.success and result.fun == pytest.approx(-np.logaddexp.reduce(-cost), rel=1e-6)


def test_the_origin_is_no_minimum_under_complementarity(method):
    result = lifter.minimize(
        lambda x: np.sum((x - 1) ** 2),
        [1, 1],
        bounds=Bounds(0, np.inf),
        constraints=equal(lambda x: x[0] * x[1]),
        method=method,
    )
    assert result.fun == pytest.approx(1, abs=1e-5)


def test_a_best_fit_whose_active_limits_are_hard_to_tell(method):
    if method == "trust-constr":
        pytest.skip("its projections are too inexact for rows that are so nearly parallel")
    powers, target = np.vander(T / 4, 6), np.exp(T / 4)
    rows = np.block([[powers, np.ones((50, 1))], [-powers, np.ones((50, 1))]])
    limits = np.concatenate([target, -target])
    within = optimize.LinearConstraint(rows, limits)
    result = lifter.minimize(lambda p: p[-1], np.zeros(7), constraints=within, method=method)
    best = optimize.linprog(np.eye(7)[-1], -rows, -1e6 * limits, bounds=(None, None)).fun / 1e6
    assert result.success and result.fun == pytest.approx(best, abs=1e-8)


def test_a_success_is_no_worse_than_a_feasible_start(method):
    def objective(x):  # a narrow well beside the bound, out of which a barrier pushes x
        return (x[0] - 2) ** 2 - 5 * np.exp(-(((x[0] - 1.001) / 0.002) ** 2))

    result = lifter.minimize(objective, [1], bounds=[(1, 3)], method=method)
    assert result.success and result.fun < objective([1])


def test_the_last_word_is_a_plain_call(method):
    target = np.ones(2)

    def objective(x):
        return np.sum((x - target) ** 2)

    result = lifter.minimize(objective, [3, 4], method=method, callback=lambda x: target.fill(2))
    assert result.fun == objective(result.x)
    assert not result.success and "other values" in result.message


def test_a_callback_that_returns_true_stops_it(method):
    result = lifter.minimize(
        optimize.rosen, [0, 0], method=method, callback=lambda x, state: state.nit == 2
    )
    assert (result.success, result.status, result.nit) == (False, 5, 2)


def test_crossed_bounds_are_refused_before_any_call():
    with pytest.raises(ValueError, match=r"between 2\.0 and 1\.0"):
        lifter.minimize(pytest.fail, [0], bounds=[(2, 1)])


def test_a_saddle_that_falls_only_along_a_curve():
    def peano(p):
        x, y = p
        return (y - x**2) * (y - 2 * x**2) + x**6

    result = lifter.minimize(peano, [0.0, 0.0])
    # Along y = 1.5 x² it is x⁶ - x⁴ / 4, which is least at x² = 1 / 6.
    assert result.success and result.fun == pytest.approx(-1 / 432)


@pytest.mark.parametrize("start", [[0.1, 0.2], [-0.3, 0.6]])
def test_the_edge_of_a_domain_is_no_minimum_if_it_leads_lower(method, start):
    with np.errstate(invalid="ignore"):
        result = lifter.minimize(lambda x: np.sqrt(1 - x @ x) + 0.3 * x[0], start, method=method)
    assert not result.success or result.fun < -0.3 + 1e-6
