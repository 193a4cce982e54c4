import math
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from scipy import optimize
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from scipy.sparse import csr_array

import lifter
from lifter_runtime.solvers.optimization.problem import LiftedProblem
from oracles import assert_close, differences, term_sizes

CENTRE = np.random.default_rng(0).standard_normal(40)


@pytest.fixture(params=["uno", "ipyopt", "cyipopt", "trust-constr"])
def method(request, monkeypatch):
    package = {"uno": "unopy", "trust-constr": "scipy"}.get(request.param, request.param)
    if not find_spec(package):
        pytest.skip(f"{package} is not installed")
    if package == "ipyopt":
        monkeypatch.setitem(sys.modules, "cyipopt", None)
    return "ipopt" if package.endswith("yopt") or package == "cyipopt" else request.param


@pytest.fixture
def problems(monkeypatch):
    """The sizes of the Jacobian and the Hessian in each run of a solver."""
    sizes, original = [], LiftedProblem.__init__

    def recording(self, *args):
        original(self, *args)
        sizes.append((self.jacobian_entries[0].size, self.hessian_entries[0].size))

    monkeypatch.setattr(LiftedProblem, "__init__", recording)
    return sizes


def equal(f, **more):
    return {"type": "eq", "fun": f, **more}


def at_least_zero(f):
    return {"type": "ineq", "fun": f}


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def log_sum_exp(x):
    return np.log(np.sum(np.exp(x)))


def heating(x, lam):
    s = np.sum(np.exp(-x))
    u = np.pad(x, 1)
    return u[:-2] - 2 * x + u[2:] + lam * np.exp(-x) / s**2


def assert_stationary(result, objective, constraints=None, tolerance=1e-5):
    assert result.success, result.message
    gradient = differences(objective, result.x)
    assert_close(result.jac.reshape(1, -1), gradient)
    total = gradient[0] + result.bound_multipliers.ravel()
    if constraints:
        slopes = differences(constraints, result.x)
        total += result.multipliers @ slopes
        assert_close(
            result.constr, np.ravel(constraints(result.x)), 1e-12, term_sizes(slopes, result.x)
        )
    assert abs(total).max() < tolerance
    assert result.fun == pytest.approx(objective(result.x), rel=1e-12, abs=1e-14)


def test_no_constraints(method):
    x0 = np.zeros(6)
    result = lifter.minimize(rosenbrock, x0, method=method)
    assert (result.success, result.method, result.multipliers.size) == (True, method, 0)
    assert_close(result.x, np.ones(6), 1e-6)
    assert not x0.any()
    assert "success: True" in repr(result)


def test_hock_schittkowski_71(method):
    def objective(x):
        return x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2]

    def both(x):
        return [x[0] * x[1] * x[2] * x[3], np.sum(x**2)]

    constraint = NonlinearConstraint(both, [25, 40], [np.inf, 40])
    result = lifter.minimize(objective, [1, 5, 5, 1], (), [(1, 5)] * 4, constraint, method)
    assert_close(result.x, [1, 4.7429996, 3.8211500, 1.3794083], 1e-6)
    assert_stationary(result, objective, both)
    assert result.multipliers[0] < 0 and result.bound_multipliers[0] < 0


def test_signs_and_order_of_multipliers(method):
    result = lifter.minimize(
        lambda x: np.sum(x**2),
        np.zeros(6),
        bounds=[(None, -1), (2, None), *[(None, None)] * 4],
        constraints=[
            at_least_zero(lambda x: x[2] - 3),
            NonlinearConstraint(lambda x: x[3:5], -np.inf, [-4, 9]),
            equal(lambda x, level: x[5] - level, args=(5.0,)),
        ],
        method=method,
    )
    assert_close(result.x, [-1, 2, 3, -4, 0, 5], 1e-6, scale=1)
    assert_close(result.multipliers, [-6, 8, 0, -10], 1e-6, scale=1)
    assert_close(result.bound_multipliers, [2, -4, 0, 0, 0, 0], 1e-6, scale=1)


@pytest.mark.parametrize("kind", [np.array, csr_array])
def test_linear_programme(method, kind):
    constraint = LinearConstraint(kind([[1, 1], [1, -1]]), [1, -np.inf], [np.inf, 0.5])
    result = lifter.minimize(
        lambda x: x[0] + 2 * x[1], [0, 0], (), Bounds(0, np.inf), constraint, method
    )
    assert_close(result.x, [0.75, 0.25], 1e-6)
    assert_close(result.multipliers, [-1.5, 0.5], 1e-6)


def test_shapes_and_arguments(method):
    def distance(scale, x, *, target):
        return scale * np.sum((x - target) ** 2)

    target = np.arange(6.0).reshape(2, 3)
    result = lifter.minimize(
        distance,
        np.zeros((2, 3)),
        args=(2.0,),
        kwargs={"target": target},
        wrt="x",
        bounds=Bounds([0.5, 0.5, 3], [4, 3.5, 3]),
        method=method,
    )
    assert_close(result.x, [[0.5, 1, 3], [3, 3.5, 3]], 1e-6)
    assert_close(result.bound_multipliers, -4 * (result.x - target), 1e-6)
    scalar = lifter.minimize(lambda x: math.exp(x) - 2 * x, 0, method=method)
    assert_close(scalar.x, math.log(2), 1e-6)


def test_a_function_that_changes_its_x_does_not_disturb_the_others(method):
    def objective(x):
        x -= 1
        return np.sum(x**2)

    result = lifter.minimize(objective, [0, 0], constraints=equal(lambda x: x[0]), method=method)
    assert_close(result.x, [0, 1], 1e-6, scale=1)


@pytest.mark.parametrize("named, auto", [(True, False), (False, True), (False, False)])
def test_estimation(method, problems, named, auto):
    n = 30

    def profile(lam):
        return optimize.fsolve(heating, np.zeros(n), args=(lam,), xtol=1e-12)

    data = profile(2.0) + 0.03 * CENTRE[:n]
    best = optimize.minimize_scalar(lambda lam: np.sum((profile(lam) - data) ** 2), (1.5, 2.5))
    model = lifter.lift("s")(heating) if named else heating

    def misfit(p):
        return np.sum((p[:n] - data) ** 2)

    result = lifter.minimize(
        misfit,
        np.append(np.zeros(n), 1.0),
        bounds=[(None, None)] * n + [(0, None)],
        constraints=equal(lambda p: model(p[:n], p[n])),
        method=method,
        auto=auto,
    )
    assert result.x[n] == pytest.approx(best.x, abs=1e-5)
    assert_stationary(result, misfit, lambda p: heating(p[:n], p[n]), 1e-4)
    if named or auto:
        assert result.lifted == {"s": pytest.approx(np.exp(-result.x[:n]).sum())}
        assert problems[0] == (6 * n - 1, 3 * n + 2)
    else:
        assert problems[0][0] == n * (n + 1)


SUMS = {
    "log-sum-exp": (lambda x: log_sum_exp(x) + np.sum((x - CENTRE) ** 2), None, 0 * CENTRE),
    "a sum of 1e30": (lambda x: log_sum_exp(10 * x) + 0.05 * np.sum(x**2), None, 3 * CENTRE),
    "a sum of 1e13": (lambda x: np.sqrt(np.sum((x - 1e6 * CENTRE) ** 2) + 1e12), None, 0 * CENTRE),
    "ball": (lambda x: np.sum(CENTRE * x), lambda x: 1 - np.sqrt(np.sum(x**2)), 3 + 0 * CENTRE),
    "shared": (
        lambda x: np.sum((x - CENTRE) ** 2) + log_sum_exp(x) ** 2,
        lambda x: 1 - log_sum_exp(x),
        3 * CENTRE,
    ),
    "running sum": (lambda x: np.sum((np.cumsum(x) - CENTRE) ** 4 + x**2), None, 0 * CENTRE),
}


@pytest.mark.parametrize("name", SUMS)
def test_sums_are_lifted_for_the_hessian(method, problems, name):
    objective, constraint, x0 = SUMS[name]
    constraints = [at_least_zero(constraint)] if constraint else []
    result = lifter.minimize(objective, x0, constraints=constraints, method=method)
    assert_stationary(result, objective, constraint)
    assert result.constr_violation < 1e-7
    assert max(map(max, problems)) <= 3 * x0.size


def test_lifting_keeps_newtons_steps(method):
    if method == "trust-constr":
        pytest.skip("its trust region covers the lifted values too")

    def objective(x):
        return 1e3 * log_sum_exp(x + 9) + np.sum((x - CENTRE) ** 2)

    lifted, dense = [], []
    lifter.minimize(objective, 0 * CENTRE, method=method, callback=lifted.append)
    lifter.minimize(objective, 0 * CENTRE, method=method, callback=dense.append, auto=False)
    assert_close(lifted[:2], dense[:2], 1e-9)


def test_a_large_problem_stays_sparse(problems):
    n = 5000
    centre = np.sin(np.arange(n))
    result = lifter.minimize(lambda x: n * log_sum_exp(x) + np.sum((x - centre) ** 2), np.zeros(n))
    assert result.success and problems[0] == (n + 1, n + 1)
    assert_close(n * np.exp(result.x - log_sum_exp(result.x)), 2 * (centre - result.x), 1e-6)


def test_a_recurrence_in_the_constraints(method, problems):
    def arrival(torques):
        angle = speed = 0.0
        for torque in torques:
            angle, speed = angle + 0.1 * speed, speed + 0.1 * (torque - math.sin(angle))
        return [angle - 1, speed]

    def effort(torques):
        return np.sum(torques**2)

    result = lifter.minimize(effort, np.zeros(60), constraints=equal(arrival), method=method)
    assert_stationary(result, effort, arrival)
    assert result.constr_violation < 1e-7 and max(problems[0]) < 600


def test_functions_are_evaluated_only_inside_the_bounds(method):
    def entropy(x):
        if (x <= 0).any():
            raise AssertionError("outside the bounds")
        return np.sum(x * np.log(x) + 3 * CENTRE * x)

    total = equal(lambda x: np.sum(x) - 1)
    result = lifter.minimize(entropy, np.zeros(40), (), Bounds(0, np.inf), total, method)
    assert result.success
    # A barrier holds the small shares off their bound by an amount that doesn't shrink with them.
    assert_close(result.x, np.exp(-3 * CENTRE - log_sum_exp(-3 * CENTRE)), 1e-6, scale=1)


def test_a_step_out_of_the_domain_is_shortened(method):
    result = lifter.minimize(lambda x: np.sum(x - np.log(x)), [10, 30], method=method)
    assert_close(result.x, [1, 1], 1e-6)


def test_a_steep_start_does_not_loosen_the_tolerance(method):
    result = lifter.minimize(lambda x: np.sum(np.exp(x) - 2 * x), [40], method=method)
    assert result.success
    assert_close(result.x, [math.log(2)], 1e-6)


def test_a_branch_that_adds_entries(method, problems):
    def coupling(x):
        return (x[0] - 1) ** 3 * x[1] ** 2 if x[0] > 1 else 0.0

    def objective(x):
        return np.sum((x - 3) ** 2) + coupling(x)

    def constraint(x):
        return 1 - x[2] - coupling(x)

    result = lifter.minimize(objective, np.zeros(3), constraints=equal(constraint), method=method)
    assert_stationary(result, objective, constraint)
    assert result.x[0] > 1
    assert (problems[0], problems[-1]) == ((1, 3), (3, 4))


def test_a_branch_that_changes_the_lifts(method):
    def objective(x):
        distance = np.sum((x - 1) ** 2)
        return distance + (x[0] - 0.5) ** 3 * np.sqrt(np.sum(x**2)) if x[0] > 0.5 else distance

    result = lifter.minimize(objective, np.zeros(40), method=method)
    assert_stationary(result, objective)
    assert result.lifted


@pytest.mark.parametrize("kind", [ValueError, ZeroDivisionError, KeyError, KeyboardInterrupt])
@pytest.mark.parametrize("place", ["objective", "constraint", "callback"])
def test_an_exception_reaches_the_user(method, kind, place):
    def guarded(x, here):
        if here == place and x[0] > 0.5:
            raise kind("too far")
        return x

    with pytest.raises(kind, match="too far"):
        lifter.minimize(
            lambda x: np.sum((guarded(x, "objective") - 2) ** 4),
            [0, 0],
            constraints=equal(lambda x: guarded(x, "constraint")[1]),
            callback=lambda x: guarded(x, "callback"),
            method=method,
        )


FAILURES = {
    "infeasible": (lambda x: x[0], equal(lambda x: np.sum(x**2) + 1), "feasible|limit"),
    "unbounded": (lambda x: x[0], equal(lambda x: x[0] - x[1]), "unbounded"),
    "a fading slope": (lambda x: x[1] ** 2 - np.log(x[0]), (), "unbounded"),
    "undefined": (lambda x: np.sqrt(-np.sum(x)), (), "np.sqrt(-np.sum(x))"),
    "a kink": (lambda x: np.sum(abs(x - np.pi)) + 0.1 * x[0], (), "kink|limit"),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_says_why(method, name):
    objective, constraints, words = FAILURES[name]
    result = lifter.minimize(objective, [1, 2], constraints=constraints, method=method, maxiter=150)
    assert not result.success and result.status != 0
    assert any(word in result.message for word in words.split("|"))


@pytest.mark.parametrize("limit", [{"maxiter": 3}, {"options": {"maxiter": 3}}])
def test_the_iteration_limit(method, limit):
    result = lifter.minimize(rosenbrock, np.zeros(6), method=method, **limit)
    assert (result.success, result.nit) == (False, 3)
    assert "iteration limit" in result.message


def test_callbacks(method):
    points, states = [], []
    result = lifter.minimize(rosenbrock, [0, 0], method=method, callback=points.append)
    assert len(points) == result.nit
    assert_close(points[-1], result.x)

    def stop(intermediate_result):
        states.append(intermediate_result)
        if intermediate_result.nit == 4:
            raise StopIteration

    result = lifter.minimize(rosenbrock, [0, 0], method=method, callback=stop)
    assert (result.success, result.nit, len(states)) == (False, 4, 4)
    assert "callback" in result.message
    assert result.fun == pytest.approx(states[-1].fun) == pytest.approx(rosenbrock(states[-1].x))


def test_nothing_is_printed(method, capfd):
    lifter.minimize(rosenbrock, [0, 0], bounds=[(0, 0.5)] * 2, method=method)
    assert capfd.readouterr() == ("", "")


def test_the_default_is_the_first_solver_installed(monkeypatch):
    for packages, name in ((["unopy"], "uno"), (["cyipopt", "ipyopt"], "ipopt")):
        if any(map(find_spec, packages)):
            assert lifter.minimize(rosenbrock, [0, 0]).method == name
        for package in packages:
            monkeypatch.setitem(sys.modules, package, None)
        with pytest.raises(ImportError, match="pip install"):
            lifter.minimize(rosenbrock, [0, 0], method=name)
    assert lifter.minimize(rosenbrock, [0, 0]).method == "trust-constr"


def test_options_reach_uno():
    pytest.importorskip("unopy")
    result = lifter.minimize(rosenbrock, [0, 0], options={"preset": "filtersqp", "TR_radius": 1})
    assert_close(result.x, [1, 1], 1e-6)
    with pytest.raises(ValueError, match="no option 'radius'"):
        lifter.minimize(rosenbrock, [0, 0], options={"radius": 1})


@pytest.mark.parametrize(
    "change, kind, words",
    [
        ({"method": "BFGS"}, ValueError, "'uno', 'ipopt', 'trust-constr'"),
        ({"fun": lambda x: x}, ValueError, "must be a scalar"),
        ({"fun": lambda x: None}, lifter.TraceError, "test_minimize.py.*returned None"),
        ({"x0": [np.nan, 0]}, ValueError, "finite"),
        ({"x0": []}, ValueError, "empty"),
        ({"bounds": [(0, 1)] * 3}, ValueError, "3 limits for 2 values"),
        ({"bounds": (0, 1)}, ValueError, "pair"),
        ({"bounds": [(0, 1), (2, 1)]}, ValueError, "index 1"),
        ({"constraints": [rosenbrock]}, TypeError, "NonlinearConstraint"),
        ({"constraints": rosenbrock}, TypeError, "NonlinearConstraint"),
        ({"constraints": {"type": "<", "fun": rosenbrock}}, ValueError, "'eq' or 'ineq'"),
        ({"constraints": LinearConstraint([[1, 1, 1]], 0)}, ValueError, "3 columns"),
        ({"constraints": equal(lambda x: x[:1] if x[0] > 0.8 else x[:0])}, ValueError, "at x0"),
        ({"tol": -1}, ValueError, "tol"),
    ],
)
def test_mistakes_are_explained(change, kind, words):
    with pytest.raises(kind, match=words):
        lifter.minimize(**{"fun": rosenbrock, "x0": [0.6, 0], **change})


@pytest.mark.parametrize(
    ("make_bounds", "expected"),
    [
        (lambda: zip([0, 0], [2, 2], strict=True), [1, 2]),
        (lambda: ((None, top) for top in (0.5, None)), [0.5, 3]),
        (lambda: [(np.zeros(1), np.full(1, 2.0))] * 2, [1, 2]),
        (lambda: [(None, np.full(1, 2.0))] * 2, [1, 2]),
        (list, [1, 3]),
    ],
)
def test_bounds_in_the_looser_forms_that_scipy_takes(make_bounds, expected):
    result = lifter.minimize(lambda x: np.sum((x - [1, 3]) ** 2), [0, 0], bounds=make_bounds())
    assert result.success
    assert_close(result.x, expected, 1e-6)
