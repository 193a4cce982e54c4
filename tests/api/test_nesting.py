"""Unknowns and residuals that aren't one real array, against the same model written flat."""

import pickle
from collections import OrderedDict, namedtuple
from dataclasses import dataclass, field
from enum import Enum
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

import lifter
from oracles import assert_close, complex_steps

Pair = namedtuple("Pair", "c T")


@dataclass(frozen=True, slots=True)
class State:
    c: np.ndarray
    T: float
    name: str = "reactor"

    def rate(self):
        out = np.zeros(3)
        out[:] = self.c * np.exp(-1 / self.T)
        return out


@dataclass
class Checked:
    c: np.ndarray
    T: float
    beta: float = field(init=False)

    def __post_init__(self):
        assert self.T > 0
        self.c, self.beta = np.asarray(self.c, dtype=float), 1 / self.T


class Species(Enum):
    C, T = 1, 2


# How to hold the two fields, and how to get them back.
KINDS = {
    "dict": (lambda c, T: {"c": c, "T": T}, lambda s: (s["c"], s["T"])),
    "ordered": (lambda c, T: OrderedDict(c=c, T=T), lambda s: (s["c"], s["T"])),
    "enum": (lambda c, T: {Species.C: c, Species.T: T}, lambda s: (s[Species.C], s[Species.T])),
    "namedtuple": (Pair, lambda s: (s.c, s.T)),
    "dataclass": (State, lambda s: (s.c, s.T)),
    "namespace": (lambda c, T: SimpleNamespace(c=c, T=T), lambda s: (s.c, s.T)),
    "ragged": (lambda c, T: (c, T), tuple),
    "deep": (lambda c, T: [{"in": Pair(c, {"T": T})}], lambda s: (s[0]["in"].c, s[0]["in"].T["T"])),
}
X = np.array([0.3, 0.5, 0.8, 1.4])
ROOT = np.array([0, 2, 4, 2.0])


def model(c, T):
    return c + c**3 / 9 - T * np.arange(3) - (T * np.arange(3)) ** 3 / 9, T + np.mean(c) - 4


def flat(x):
    return np.append(*model(x[:3], x[3]))


def energy(x):
    return np.sum(flat(x) ** 2)


@pytest.mark.parametrize("kind", KINDS)
def test_derivatives(kind):
    make, fields = KINDS[kind]
    x, want = make(X[:3], X[3]), complex_steps(flat, X)

    def f(state):
        return make(*model(*fields(state)))

    def scalar(state):
        c, T = fields(state)
        return energy(np.append(c, T))

    assert_close(lifter.jacobian(f)(x), want, 1e-13)
    assert_allclose(lifter.linearize(f, x) @ np.eye(4), want)
    found = lifter.factors(f, x)
    assert_close(found.jacobian(), want, 1e-13)
    assert_allclose(np.append(*fields(found.value)), flat(X))
    gradient = lifter.gradient(scalar)(x)
    assert type(gradient) is type(x)
    assert_allclose(np.append(*fields(gradient)), complex_steps(energy, X)[0])
    assert_allclose(lifter.hessian(scalar, dense=True)(x), lifter.hessian(energy, dense=True)(X))


@pytest.mark.parametrize("solver", [lifter.solve, lifter.least_squares])
@pytest.mark.parametrize("kind", KINDS)
def test_solvers(kind, solver):
    (make, fields), seen = KINDS[kind], []
    x0 = make(X[:3], 1)
    result = solver(lambda s: make(*model(*fields(s))), x0, callback=lambda *a: seen.append(a))
    assert result.success and "success: True" in repr(result)
    for x, fun in (result.x, result.fun), seen[-1]:
        assert type(x) is type(fun) is type(x0)
        assert_allclose(np.append(*fields(x)), ROOT, atol=1e-8)
        assert_allclose(np.append(*fields(fun)), 0, atol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickled_system_takes_a_new_branch(kind):
    make, fields = KINDS[kind]

    def f(state):
        c, T = fields(state)
        return make(*model(c if T > 0 else -c, T))

    system = pickle.loads(pickle.dumps(lifter.freeze(f, make(X[:3], X[3]))))
    z = system.expand(make(X[:3], -1.0))
    assert_allclose(system.residual(z), flat(np.append(-X[:3], -1)))
    assert_allclose(system.expand(z), z)
    x, _ = system.split(z)
    assert type(x) is type(make(0, 0)) and fields(x)[1] == -1


def test_methods_and_derived_fields_follow_x():
    want = complex_steps(lambda x: x[:3] * np.exp(-1 / x[3]), X)
    assert_close(lifter.jacobian(State.rate, wrt="self")(State(X[:3], X[3])), want, 1e-14)
    x = Checked(X[:3], X[3])
    assert_close(lifter.jacobian(lambda s: s.c * np.exp(-s.beta))(x), want, 1e-14)
    assert pytest.approx(-1 / X[3] ** 2) == lifter.gradient(lambda s: s.beta)(x).T
    assert lifter.solve(lambda s: (s.c - 1, s.beta - 0.5), x).x.beta == pytest.approx(0.5)


def test_a_dataclass_that_changes_its_fields():
    @dataclass
    class Kelvin:
        T: float

        def __post_init__(self):
            self.T = self.T + 273

    class Derived(Kelvin):
        def __post_init__(self):
            super().__post_init__()
            self.beta = 1 / self.T

    assert lifter.gradient(lambda s: s.T**2)(Kelvin(27)).T == 600
    with pytest.raises(TypeError, match="'beta' wouldn't follow"):
        lifter.gradient(lambda s: s.beta)(Derived(27))


def test_a_sequence_that_makes_one_array_is_that_array():
    result = lifter.solve(lambda x: (x[0] - 1, x[1] - 2), (np.zeros(3), np.zeros(3)))
    assert result.x.shape == result.fun.shape == (2, 3)


def test_rows_keep_their_order_on_a_branch_that_lists_them_otherwise():
    def f(x):
        return {"a": x[0], "b": 2 * x} if x[0] > 0 else {"b": 3 * x, "a": -x[0]}

    assert_allclose(lifter.freeze(f, np.ones(2)).residual([-1.0, 2.0]), [1, -3, 6])


def test_a_lifted_function():
    @lifter.lift("s")
    def f(state):
        s = np.sum(state["c"])
        return {"c": state["c"] * s - 12, "T": state["T"] - s}

    x = {"c": np.ones(3), "T": 0.0}
    assert f.lifted_jacobian(x).shape == (5, 5)
    result = lifter.solve(f, x)
    assert_allclose([result.x["T"], result.lifted["s"]], 6)


def test_lifting_in_several_arguments():
    def f(a, k, b=2.0):
        s = np.sum(a) * b
        return a * s - k

    found = lifter.explain(f, (2.0, np.ones(200)), (1.0,), wrt=("b", "a"))
    assert found.decorator == '@lift("s", wrt=("b", "a"))'
    lifted = lifter.lift("s", wrt=("b", "a"))(f)
    assert "def f_lifted(a, k, b=2.0, s=None)" in lifted.source
    want = [[0, 8, 0, 1], [0, 0, 8, 3], [-4, -2, -2, 1]]
    assert_allclose(lifted.lifted_jacobian(np.array([1.0, 3]), 1).toarray(), want)


def bratu(u, lam=1.0, source=0.0, *, shift=2):
    return np.diff(np.pad(u, 1), 2) + lam * np.exp(u) + shift * source


def test_wrt_as_a_tuple_and_as_a_default():
    columns = {"u": complex_steps(bratu, X), "lam": np.exp(X), "source": 0 * X + 2, "shift": 0 * X}
    for wrt in ("source", "lam"), ("lam", "u", "shift"), ("shift",):
        want = np.column_stack([columns[name] for name in wrt])
        assert_allclose(lifter.jacobian(bratu, wrt, dense=True)(X), want)
    assert_allclose(lifter.jacobian(bratu, "lam", dense=True)(X).ravel(), np.exp(X))
    assert lifter.gradient(lambda a, b=2, c=3, /: a * b * c**2, wrt=(2, 0))(1.0) == (12, 18)
    slopes = lifter.gradient(lambda a, b: a @ b**2, wrt=("b", "a"))(X, b=2 * X)
    assert type(slopes) is tuple
    assert_allclose(slopes, [4 * X**2] * 2)


def test_solving_for_several_arguments():
    def f(a, k, b):
        return a * b - k, np.sum(a) - 3

    result = lifter.solve(f, (1.0, np.ones(2)), args=(np.array([2.0, 4.0]),), wrt=("b", "a"))
    assert_allclose(np.append(*result.x), [2, 1, 2])


@pytest.mark.parametrize(
    "bounds",
    [
        {"T": (0, None)},
        Pair(None, (0, np.inf)),
        ({"T": 0}, np.inf),
        (Pair(np.full(3, -9), 0), Pair(9, None)),
        Bounds(np.array([-9, -9, -9, 0]), 9),
        (0, 9),
    ],
)
def test_bounds_by_field(bounds):
    def f(s):
        assert s.T >= 0
        return s.c - 1, (s.T + 1) * (s.T - 3)

    assert pytest.approx(3) == lifter.solve(f, Pair(X[:3], 0.5), bounds=bounds).x.T


@pytest.mark.parametrize(
    "make, bounds",
    [
        (Pair, {"T": (None, 1)}),
        (Pair, (None, {"T": 1})),
        (Pair, [(None, None)] * 3 + [(None, 1)]),
        (lambda *both: both, [(None, None), (None, 1)]),
    ],
)
def test_minimize(make, bounds):
    seen = []
    constraints = [
        NonlinearConstraint(lambda s: {"free": s[1], "first": s[0][0]}, {"first": 2}, np.inf),
        LinearConstraint([[0, 1, 0, 0]], 3, 3),
    ]
    result = lifter.minimize(
        lambda s: np.sum(s[0] ** 2) + (s[1] - 2) ** 2,
        make(X[:3], 0.0),
        bounds=bounds,
        constraints=constraints,
        callback=lambda x, state: seen.append(x) or repr(state),
    )
    assert result.success and type(seen[-1]) is type(result.x) is type(make(0, 0))
    assert_allclose(np.append(*result.x), [2, 3, 0, 1], atol=1e-6)
    assert_allclose(np.append(*result.jac), [4, 6, 0, -2], atol=1e-5)
    assert result.bound_multipliers[1] == pytest.approx(2, abs=1e-5)


def test_complex_roots():
    result = lifter.solve(lambda z: z * abs(z) - 4j, np.array([1 + 1j]))
    assert result.success and result.fun.dtype == complex
    assert_allclose(result.x, [2j], atol=1e-12)
    assert lifter.solve(lambda z: z**2 - 4, 1 + 1j).x == pytest.approx(2)
    assert lifter.solve(lambda z: z**2 + 4, 1 + 0.5j, bounds=(0, 9 + 3j)).x == pytest.approx(2j)

    n = 20_000
    want = np.exp(1j * np.linspace(0, 3, n))

    def wave(s):
        u = s["u"]
        return np.diff(np.pad(u, 1), 2) - (3 + s["k"] * np.mean(abs(u) ** 2)) * u.conj() * 1j

    forcing = wave({"u": want, "k": 2.0})
    result = lifter.solve(lambda s: (wave(s) - forcing, s["k"] - 2), {"u": 0.9 * want, "k": 1})
    assert result.success and isinstance(result.x["k"], float)
    assert_allclose(result.x["u"], want)


def test_complex_fits():
    w = np.geomspace(0.1, 10, 20)
    fit = lifter.least_squares(lambda p: p[0] / (1 + 1j * w * p[1]) - 3 / (1 + 2j * w), [1, 1])
    assert fit.success and fit.fun.shape == w.shape and fit.x.dtype == float
    assert_allclose(fit.x, [3, 2])
    A, b = np.exp(1j * np.outer(w, [1, 2])), np.sin(w) + 1j
    fit = lifter.least_squares(lambda z: A @ z - b, np.zeros(2, complex))
    assert_allclose(fit.x, np.linalg.lstsq(A, b)[0], rtol=1e-7)
    assert fit.cost == pytest.approx(np.sum(abs(A @ fit.x - b) ** 2) / 2)
    found = lifter.minimize(lambda z: abs(z - 1 - 2j) ** 2, 0j, bounds=[(None, 1.5)])
    assert found.x == pytest.approx(1 + 1.5j)


def test_messages_name_the_field():
    def f(s):
        return {"species": s.c * [1, 0, 1], "heat": np.log(s.T)}

    assert 'No unknown changes F["species"][1]. No row changes with x.c[1].' in str(
        lifter.explain(f, Pair(X[:3], 1.0))
    )
    with pytest.raises(ValueError, match=r'F\["heat"\] is not finite, because log'):
        lifter.solve(f, Pair(X[:3], -1.0))
    with pytest.raises(ValueError, match=r"outside the bounds for x\.T"):
        lifter.solve(f, Pair(X[:3], 1.0), bounds={"T": (2, 3)})
    with pytest.warns(lifter.SingularWarning, match=r"No row changes with x\[0\]\.imag"):
        lifter.solve(lambda z: z.real - 1 + 0j, [0j])
    with pytest.warns(lifter.SingularWarning, match="No row changes with b"):
        lifter.solve(lambda a, b: [a - 1, 0], (0, 0), wrt=("a", "b"))


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: lifter.jacobian(abs)({"z": 1j}), TypeError, r'x\["z"\] must be real'),
        (lambda: lifter.jacobian(abs)({"a": object()}), TypeError, r'x\["a"\] must be numbers'),
        (lambda: lifter.jacobian(lambda x: {"r": 1j * x})(X), lifter.TraceError, r'in F\["r"\]'),
        (lambda: lifter.jacobian(lambda x: (x, None))(X), lifter.TraceError, r"None in F\[1\]"),
        (lambda: lifter.jacobian(lambda x, k=None: x, "k")(X), TypeError, "not None"),
        (lambda: lifter.jacobian(bratu, ("lam", 1)), ValueError, "each once"),
        (lambda: lifter.solve(bratu, X, wrt=("u", "lam")), ValueError, "each of u, lam"),
        (lambda: lifter.solve(lambda x: x - 1j, X), ValueError, "counts as two"),
        (lambda: lifter.solve(dict, {"a": 1}, bounds={"b": (0, 1)}), ValueError, "fields 'a'"),
        (lambda: lifter.freeze(tuple, Pair(X, 1)).expand(Pair(X[1:], 1)), ValueError, r"x\.c has"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()
