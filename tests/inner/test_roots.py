"""Root finders and minimisers inside a model, against closed forms and the plain function."""

import inspect
import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from scipy.optimize import elementwise

import lifter
from oracles import assert_close, check_at_two_points, check_derivatives, differences

X = np.array([2.0, 3.0])
TIGHT = {"xtol": 1e-15}


def cubic(y, a):
    return y**3 - a


def cube_roots(solve):
    return lambda x: np.ravel([solve(a) for a in x])


CUBE_ROOTS = {
    **{
        name: cube_roots(lambda a, name=name: getattr(optimize, name)(cubic, 0, 9, args=(a,)))
        for name in ("brentq", "brenth", "ridder", "bisect", "toms748")
    },
    "closure": cube_roots(lambda a: optimize.brentq(lambda y: y**3 - a, 0, a)),
    "full output": cube_roots(lambda a: optimize.brentq(cubic, 0, 9, a, full_output=True)[1].root),
    "secant": cube_roots(lambda a: optimize.newton(cubic, a, args=(a,))),
    "halley": cube_roots(
        lambda a: optimize.newton(
            cubic, 1, lambda y, a: 3 * y * y, (a,), fprime2=lambda y, a: 6 * y
        )
    ),
    "newton on arrays": lambda x: optimize.newton(cubic, np.ones(2), args=(x,)),
    "root_scalar": cube_roots(lambda a: optimize.root_scalar(cubic, (a,), bracket=[0, 9]).root),
    "with its slope": cube_roots(
        lambda a: optimize.root_scalar(lambda y: (y**3 - a, 3 * y * y), x0=1, fprime=True).root
    ),
    "fsolve": lambda x: optimize.fsolve(cubic, [1, 1], x),
    "too tight to succeed": lambda x: optimize.fsolve(cubic, [1, 1], x, xtol=1e-18, full_output=1)[
        0
    ],
    "root": lambda x: optimize.root(lambda y: (y**3 - x, np.diag(3 * y * y)), [1, 1], jac=True).x,
    "lm": lambda x: optimize.root(cubic, [1, 1], (x,), method="lm").x,
    "broyden": lambda x: optimize.broyden1(lambda y: y**3 - x, [1.2, 1.5], f_tol=1e-13),
    "fixed_point": lambda x: optimize.fixed_point(lambda y: (2 * y + x / y**2) / 3, np.ones(2)),
    "find_root": lambda x: elementwise.find_root(cubic, (0, 9), args=(x,)).x,
    "bracket_root": lambda x: (
        elementwise.find_root(
            cubic, elementwise.bracket_root(cubic, 0, args=(x,)).bracket, args=(x,)
        ).x
    ),
    "solve": lambda x: lifter.solve(cubic, np.ones(2), (x,)).x,
    "named": lambda x: lifter.solve(lambda s: {"r": s["y"] ** 3 - x}, {"y": np.ones(2)}).x["y"],
    "least_squares": lambda x: lifter.least_squares(cubic, np.ones(2), (x,)).x,
    "scipy's least_squares": lambda x: optimize.least_squares(cubic, [1, 1], args=(x,)).x,
    "minimize_scalar": cube_roots(lambda a: optimize.minimize_scalar(lambda y: y**4 / 4 - a * y).x),
    "brent": cube_roots(lambda a: optimize.brent(lambda y: y**4 / 4 - a * y)),
    "fminbound": cube_roots(
        lambda a: optimize.fminbound(lambda y: y**4 / 4 - a * y, 0, 9, xtol=1e-9)
    ),
    "find_minimum": lambda x: (
        elementwise.find_minimum(lambda y, a: y**4 / 4 - a * y, (0, 1, 9), args=(x,)).x
    ),
    "minimize": lambda x: (
        optimize.minimize(
            lambda y: np.sum(y**4 / 4 - x * y), [1, 1], jac=lambda y: y**3 - x, tol=1e-9
        ).x
    ),
}


@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_each_solver_gives_the_slopes_of_a_cube_root(name):
    f, other = CUBE_ROOTS[name], 1.3 * X
    assert_close(lifter.jacobian(f)(X), np.diag(X ** (-2 / 3) / 3), 1e-6)
    system = lifter.freeze(f, X)
    assert_close(system.residual(other), f(other), 1e-7)
    assert_close(system.jacobian(other), np.diag(other ** (-2 / 3) / 3), 1e-6)
    assert_close(system.hessian(other, np.ones(2)), np.diag(-2 / 9 * other ** (-5 / 3)), 1e-6)


@dataclass
class Gas:
    attraction: float
    volume: float = np.nan

    def excess(self, v):
        self.volume = v
        return (1 + self.attraction / v**2) * (v - 0.1) - 4


def through_an_attribute(x):
    gas = Gas(x[0] / 3)
    return optimize.brentq(gas.excess, 1, 9, **TIGHT) * x[1]


def with_a_work_buffer(x):
    padded = np.zeros(6)
    padded[0] = x[0]

    def balance(y):
        padded[1:-1] = y
        return np.diff(padded, 2) - y**3 + x[1]

    return optimize.fsolve(balance, np.zeros(4), xtol=1e-13)


def piecewise(y, a):
    return y * a - 1 if y < 0.3 else y**2 + y * a - 1.09


def two_tries(x):
    first = optimize.root(lambda y: y**2 + x[0], 1.0)
    return first.x if first.success else optimize.brentq(cubic, 0, 9, x[1], **TIGHT)


def wider_bracket(x):
    try:
        return optimize.brentq(cubic, 0, 1, x[0] * x[1], **TIGHT)
    except ValueError:
        return optimize.brentq(cubic, 0, 9, x[0] * x[1], **TIGHT)


def nested(x):
    def inner(a):
        return optimize.brentq(lambda b: b**3 + b - a * x[0], -9, 9, **TIGHT)

    return optimize.brentq(lambda a: inner(a) + a - x[1], -5, 5, **TIGHT)


def bratu(u, rate=1.0, source=0.0):
    return np.diff(np.pad(u, 1), 2) * (len(u) + 1) ** 2 + rate * np.exp(u) + source


@lifter.lift("s")
def shared(u, a):
    s = np.mean(np.exp(u))
    return u * s - a * np.linspace(0, 1, u.size)


@pytest.mark.parametrize(
    "f",
    [
        through_an_attribute,
        nested,
        lambda x: optimize.brentq(piecewise, 0, 9, x[0] * x[1] / 4, **TIGHT),
        lambda x: lifter.solve(bratu, np.zeros(20), (x[0], x[1])).x,
    ],
)
def test_both_routes_in_both_tiers(f):
    check_derivatives(f, X)


@pytest.mark.parametrize(
    "f",
    [
        with_a_work_buffer,
        two_tries,
        wider_bracket,
        lambda x: optimize.brentq(lambda y: math.exp(y) - x[0] * x[1], 0, 9, **TIGHT),
        lambda x: optimize.brentq(piecewise, 0, 9, x[0] * x[1] / 3, **TIGHT),
        lambda x: x * optimize.brentq(lambda y: float(y) ** 2 - 2, 0, 2),
        lambda x: lifter.solve(shared, np.zeros(40), (x[0] * x[1],)).x,
        lambda x: lifter.solve(lambda u: u - x if u[0] < 0.5 else u**3 + u - x, np.zeros(2)).x,
        lambda x: abs(lifter.solve(lambda z: z * abs(z) - x[0] - 1j * x[1], np.array([1j])).x + 1),
        lambda x: optimize.brentq(
            lambda a: lifter.solve(bratu, np.zeros(9), (a, x[0])).x.max() - x[1] / 6, 0, 2, **TIGHT
        ),
        lambda x: lifter.solve(lambda u: u + nested(x * u), np.array([-0.1, 0.1])).x,
    ],
)
def test_a_system_is_the_function_also_far_away(f):
    check_at_two_points(f, X, 1.4 * X)


def test_a_system_finds_the_root_that_the_users_solver_finds():
    def f(x):
        return optimize.newton(lambda y: np.sin(y) - x[1] / 9, x[0], tol=1e-14)

    system = lifter.freeze(f, X)
    for start in (0.1, 2.9, 6.0, -3.3):
        assert_close(system.residual([start, 3.0]), [f([start, 3.0])])


def test_a_system_repeats_the_solve_without_calling_the_function():
    calls = []

    def f(x):
        calls.append(1)
        return nested(x)

    system = pickle.loads(pickle.dumps(lifter.freeze(nested, X)))
    assert_close(system.residual(2 * X), [nested(2 * X)])
    system = lifter.freeze(f, X)
    branch = system._branches[0]
    system.jacobian(2 * X)
    assert system._branches == [branch]


@pytest.mark.parametrize("upper", [0.5, 9.0])
def test_a_minimum_on_a_bound_moves_with_the_bound(upper):
    def f(x):
        options = {"bounds": (0, upper * x[1]), "options": {"xatol": 1e-12}}
        result = optimize.minimize_scalar(lambda y: (y - x[0]) ** 2, **options)
        return result.x, result.fun

    want = [[0, 0.5], [1, -0.5]] if upper < 1 else [[1, 0], [0, 0]]
    assert_close(lifter.jacobian(f)(X), want, 1e-6, scale=1.0)


def test_a_robust_fit_with_an_active_bound():
    t = np.linspace(0, 1, 30)

    def f(x):
        def misfit(p):
            return p[0] * np.exp(p[1] * t) - x[0] * t**2 - x[1]

        options = {"bounds": ([0, 0], [9, 0.1 * x[0]]), "loss": "soft_l1", "tol": 1e-13}
        fit = lifter.least_squares(misfit, [1.0, 0.0], **options)
        return np.append(fit.x, fit.cost)

    assert_close(lifter.jacobian(f)(X), differences(f, X, 1e-3), 1e-5)


def test_a_cache_of_the_last_point_hides_no_slope():
    last = {}

    def squared(a):
        if last.get("a") != a:
            last.update(a=a, value=a * a)
        return last["value"]

    def f(x):
        return optimize.brentq(lambda y: y**3 - squared(x[0]) * x[1], 0, 9, **TIGHT)

    f(X)
    assert_close(lifter.jacobian(f)(X), differences(f, X))


FAILURES = [
    ("singular", lambda x: optimize.brentq(lambda y: (y - 1) ** 3 - x[0] + 2, -1, 2.3)),
    ("singular", lambda x: optimize.brentq(lambda y: y**3 - x[0] + 2, -1, 1)),
    ("singular", lambda x: optimize.fsolve(lambda y: (y - 1) ** 2 - x[0] + 2, 3.0)),
    ("singular", lambda x: lifter.solve(lambda y: [y[0] + y[1] - x[0]] * 2, np.ones(2)).x),
    ("good progress", lambda x: optimize.fsolve(lambda y: y**2 + x[0], 3.0)),
    ("no root", lambda x: optimize.root(lambda y: y**2 + x[0], 3.0, method="lm").x),
    ("no root", lambda x: optimize.brentq(lambda y: 1 / (y - x[0] - 0.01), 0, 7)),
    ("no root", lambda x: optimize.brentq(lambda y: y / 9 + np.sign(y - x[0] / 3), 0, 7)),
    ("different signs", lambda x: optimize.brentq(lambda y: y * y + x[0], 0, 7)),
    ("convergence", lambda x: optimize.brentq(cubic, 0, 9, x[0], maxiter=2, disp=False)),
    ("satisfy", lambda x: optimize.minimize_scalar(lambda y: 9 * abs(y - x[0]) + y * y).x),
    ("no root", lambda x: lifter.solve(bratu, np.zeros(9), (9 * x[0],)).x),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("cause", "f"), FAILURES)
def test_a_solve_with_no_derivative_raises_with_its_line(cause, f):
    with pytest.raises(lifter.InnerSolveFailed, match=cause) as raised:
        lifter.jacobian(f)(X)
    assert (raised.value.filename, raised.value.line) == (__file__, inspect.getsourcelines(f)[1])


def test_a_loop_of_roots_is_regrouped():
    def f(x):
        return [optimize.brentq(lambda y, i=i: y**3 + x[i] * y - 1, 0, 9) for i in range(len(x))]

    systems = [lifter.freeze(f, np.linspace(1, 2, n), auto=True) for n in (30, 300)]
    assert systems[1].sparsity.nnz == 300
    assert len({len(s._plan.whole_jacobian.program.varying) for s in systems}) == 1


def with_a_multiplier(x):
    shift = optimize.brentq(lambda m: np.mean(np.tanh(x + m)) - 0.3, -9, 9)
    return bratu(x) - np.tanh(x + shift)


def test_a_root_that_all_rows_read_becomes_an_unknown():
    start = np.zeros(2000)
    assert lifter.freeze(with_a_multiplier, start, auto=True).sparsity.nnz < 6 * start.size
    for method in ("newton", "lifted"):
        result = lifter.solve(with_a_multiplier, start, method=method)
        assert result.success
        assert abs(with_a_multiplier(result.x)).max() < 1e-8
    assert "the answer of `scipy.optimize.brentq`" in str(lifter.explain(with_a_multiplier, start))


@pytest.mark.parametrize("fit", ["least_squares", "minimize"])
def test_a_fit_steps_back_from_where_the_inner_solve_fails(fit):
    def state(p):
        return lifter.solve(bratu, np.zeros(50), tuple(p)).x[::5]

    data = state([3.4, 0.1])  # close to the fold, which a bold step passes
    if fit == "minimize":
        result = lifter.minimize(lambda p: np.sum((state(p) - data) ** 2), [1.0, 0.0], tol=1e-12)
    else:
        result = lifter.least_squares(lambda p: state(p) - data, [1.0, 0.0])
    assert result.success
    assert_close(result.x, [3.4, 0.1], 1e-4)


def test_a_solver_that_follows_another_root_starts_again():
    def f(x):  # from x = 1 on, this start leads to the negative root
        return optimize.newton(lambda y: y * y - 1 - x[0] ** 2, 1 - x[0], lambda y: 2 * y) + x - 5

    result = lifter.solve(f, [0.0])
    assert not result.success or abs(f(result.x)) < 1e-9
    assert_close(result.fun, f(result.x), scale=1.0)


def test_a_root_outside_the_bracket_is_no_root():
    def f(x):
        return optimize.brentq(lambda y: y - x[0], 0, 1) - 2 + 0 * x

    assert not lifter.solve(f, [0.5]).success


TERMS = [np.sin, np.tanh, np.square, lambda a: np.cumsum(a) / 9, lambda a: a * a.mean()]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(TERMS), st.integers(0, 2)), min_size=1, max_size=3))
def test_generated_chains_of_solves(steps):
    def f(x):
        for term, solver in steps:
            a = term(x)

            def excess(y, a=a):
                return y**3 + y - a

            if solver == 0:
                x = x + optimize.newton(
                    excess, np.zeros(x.size), lambda y: 3 * y * y + 1, tol=1e-14
                )
            elif solver == 1:
                x = lifter.solve(lambda y, g=excess: g(y) + np.roll(y, 1) / 3, np.zeros(x.size)).x
            else:
                x = x * optimize.brentq(lambda y, g=excess: g(y).sum(), -9, 9, **TIGHT)
        return x

    x = np.array([0.3, 0.9, 0.5])
    assert_close(lifter.jacobian(f)(x), differences(f, x), 1e-6, scale=1e-3)
