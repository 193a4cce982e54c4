"""Arguments that stay inputs of a `System`, against the function frozen anew for each value."""

import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from scipy.sparse.linalg import spsolve

import lifter
from oracles import assert_close, differences

U = np.linspace(0.1, 1, 60)


def bratu(u, lam=1.0, source=0.0):
    return np.diff(np.pad(u, 1), 2) + lam * np.exp(u) + source


@lifter.lift("s")
def named(u, a, b):
    s = np.sum(np.exp(-a * u))
    return bratu(u, b**2 / s, math.sin(a))


def unnamed(u, a, b):
    return u * np.mean(np.exp(a * u)) + b * np.cumsum(u * b)


def recurrence(u, a, b):
    y, out = b, []
    for value in np.tile(u, 10):
        y = y + 0.01 * np.sin(a * y + value)
        out.append(y)
    return out[9::10]


def inner_root(u, a, b):
    shift = optimize.brentq(lambda m: np.mean(np.tanh(a * u + m)) - 0.1 * b, -9, 9, xtol=1e-15)
    return u - np.tanh(u + shift * b)


def inner_matrix(u, a, b):
    matrix = sparse.diags_array([2 + a * u, -b / 9 + 0 * u[1:]], offsets=[0, 1]).tocsc()
    return u - spsolve(matrix, np.exp(b * u))


def branching(u, a, b):
    return u * a**2 + b if a > 1 else np.roll(u, 1) * a * b


def catching(u, a, b):
    try:
        return u * math.log(a - 1) + b
    except ValueError:
        return u * a * b


MODELS = [named, unnamed, recurrence, inner_root, inner_matrix, branching, catching]


@pytest.mark.parametrize("auto", [False, True])
@pytest.mark.parametrize("f", MODELS, ids=lambda f: f.__name__)
def test_other_values(f, auto):
    first = lifter.freeze(f, U, (2, 3), auto, parameters=("a", "b"))
    before = first.residual(first.expand(U))
    for a, b in (1.5, 0.4), (0.7, 3):
        system, fresh = first.at(a=a).at(b=b), lifter.freeze(f, U, (a, b), auto)
        assert_allclose(system.expand(U), fresh.expand(U))
        z = fresh.expand(U) + 0.01
        assert_allclose(system.residual(z), fresh.residual(z), atol=1e-13)
        assert_close(system.jacobian(z), fresh.jacobian(z).toarray(), 1e-11)
        want = differences(lambda p, z=z: first.at(a=p[0], b=p[1]).residual(z), [a, b])
        assert_close(system.parameter_jacobian(z), want, 1e-7)
    assert first.parameters == {"a": 2, "b": 3}
    assert_allclose(first.residual(first.expand(U)), before, atol=1e-13)


@pytest.mark.parametrize("compile", [False, True])
def test_f_runs_only_on_a_new_branch(compile):
    calls = []

    def f(u, a, b=1.0):
        calls.append(a)
        return branching(u, a, b) ** 2

    system = lifter.freeze(f, U, (2.0,), parameters="a", compile=compile)
    structure, entries = system.structure, system.sparsity.nnz
    other = system.at(a=0.5)
    other.jacobian(U)
    calls.clear()
    for a in 0.3, 3.0, 0.6:
        moved = system.at(a=a)
        assert_allclose(moved.residual(U), branching(U, a, 1) ** 2)
        assert moved.structure is (structure if a > 1 else other.structure)
        want = differences(lambda u, moved=moved: moved.jacobian(u).T @ U, U)
        assert_close(moved.hessian(U, U), want, 1e-7)
        moved.parameter_jacobian(U)
        assert lifter.least_squares(moved, U, maxiter=2).nit
    assert not calls and system.sparsity.nnz == entries


def test_a_field_stays_sparse_through_a_lift():
    n = 50_000
    u, k = np.ones(n), np.linspace(1, 2, n)
    system = lifter.freeze(lambda u, k: k * u / (k @ u), u, (0 * k + 1,), True, parameters="k")
    matrix = system.at(k=k).parameter_jacobian(system.at(k=k).expand(u))
    assert matrix.shape == (n + 1, n) and matrix.nnz == 2 * n
    assert_allclose(matrix.diagonal(), 1 / k.sum())


@dataclass
class Material:
    rates: list
    passes: int = 2
    k: float = 1
    name: str = "steel"


def relax(u, material):
    for _ in range(material.passes):
        u = u * material.k + np.polyval(material.rates * 2, u)
    return u


def test_nested_parameters_and_counts():
    system = lifter.freeze(relax, U, (Material([0.1, 0]),), parameters="material")
    system = pickle.loads(pickle.dumps(system))
    other = Material([0.2, -0.1], 3, 0.5)
    moved = system.at(material=other)
    assert moved.parameters == {"material": other}
    assert_allclose(moved.residual(U), relax(U, other))
    want = differences(lambda p: relax(U, Material([*p[:2]], 3, p[3])), [0.2, -0.1, 3, 0.5])
    assert_close(moved.parameter_jacobian(U), want, 1e-7)
    with pytest.raises(ValueError, match="must stay 'steel'"):
        system.at(material=Material([0.1, 0], name="iron"))


def test_a_parameter_that_decides_a_size():
    system = lifter.freeze(lambda u, n: u[:n], U, (3,), parameters="n")
    with pytest.raises(lifter.SizeChanged):
        system.at(n=4).residual(U)
    system = lifter.freeze(lambda u, n: u - np.arange(n), [0], (3,), parameters="n")
    assert_allclose(lifter.least_squares(system.at(n=5), [0]).x, 2)


class Cached:
    def __init__(self):
        self.key = None

    def __call__(self, u, dt):
        if self.key is None or not np.allclose(dt, self.key):
            self.key, self.decay = dt, np.exp(-dt)
        return u * self.decay + dt


def test_a_cache_keyed_on_a_parameter():
    f = Cached()
    f(U, 0.5)
    system = lifter.freeze(f, 0 * U, (0.5,), parameters="dt")
    for dt in 0.5, 2.0:
        assert_allclose(system.at(dt=dt).residual(U), U * np.exp(-dt) + dt)
        slopes = system.at(dt=dt).parameter_jacobian(U).toarray().ravel()
        assert_allclose(slopes, 1 - U * np.exp(-dt))


def test_a_leak_that_only_a_parameter_shows():
    state = [None]
    reader = (state[0] for _ in iter(int, 1))

    def f(u, lam):
        state[0] = lam
        return u * next(reader)

    f(U, 2.0)
    with pytest.raises(lifter.TraceError, match="holds here for lam"):
        lifter.freeze(f, 0 * U, (2.0,), parameters="lam")


SPECIAL = {
    "skipped term": (lambda u, p: u + p * u**2 if p else u, U**2),
    "limit": (lambda u, p: (u**p - 1) / p if p != 0 else np.log(u), np.log(U) ** 2 / 2),
    "smooth kink": (lambda u, p: u * np.sign(p) * np.log1p(abs(p)), U),
    "mode": (lambda u, p: u if p == 0 else -u, 0 * U),
    "one side": (lambda u, p: u + math.sqrt(p) ** 2 * u if p else u, U),
}


@pytest.mark.parametrize("name", SPECIAL)
def test_a_value_that_is_singled_out(name):
    f, want = SPECIAL[name]
    for start in 0.0, 0.5:
        system = lifter.freeze(lambda u, p, q=2: f(u, p) + q, U, (start,), parameters=("p", "q"))
        slopes = system.at(p=0).parameter_jacobian(U).toarray()
        assert_allclose(slopes, np.c_[want, np.ones(U.size)], atol=1e-6)


def test_a_point_that_is_singled_out():
    def f(u, lam):
        return [np.sin(lam * u[0]) / u[0] if u[0] else lam * 1.0 + 0 * u[0], u[1] * lam]

    system = lifter.freeze(f, [0.0, 3.0], (2.0,), parameters="lam")
    assert_allclose(system.at(lam=5).parameter_jacobian([0.0, 3.0]).toarray(), [[1], [3]], 1e-6)


def test_bisection_on_a_parameter_has_values_but_no_slope():
    def f(u, lam):
        low, high = 0.0, 4.0
        for _ in range(25):
            middle = (low + high) / 2
            low, high = (middle, high) if middle**2 < lam else (low, middle)
        return u * low + lam

    system = lifter.freeze(f, U, (2.0,), parameters="lam")
    assert_allclose(system.at(lam=3).residual(U), f(U, 3))
    with pytest.raises(lifter.TraceError, match="no derivative in lam"):
        system.parameter_jacobian(U)


def truncating(u, lam):
    weights = np.full(u.size, lam)
    weights[0] = 0.5
    return u * weights


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda s: s.at(source=1), ValueError, r"parameters=\('lam', 'source'\)"),
        (lambda s: s.at(lam=U), ValueError, r"lam has the shape \(60,\)"),
        (lambda s: s.at(lam=1j), ValueError, "lam is complex"),
        (lambda s: s.at(lam="2"), TypeError, "lam must be numbers"),
        (lambda s: lifter.solve(s, U, (2.0,)), TypeError, "System.at"),
        (
            lambda s: lifter.freeze(lambda u: lifter.solve(s, u).x, U),
            lifter.TraceError,
            "frozen from",
        ),
        (lambda s: lifter.solve(s, U[1:]), ValueError, "x0 has 59"),
        (lambda s: lifter.freeze(bratu, U).parameter_jacobian(U), ValueError, "no parameters"),
        (lambda s: lifter.freeze(bratu, U, parameters="u"), ValueError, "holds x"),
        (lambda s: lifter.freeze(bratu, U, parameters="mu"), ValueError, "not a parameter"),
        (lambda s: lifter.freeze(truncating, U, (1,), parameters="lam"), TypeError, "plain floats"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(lifter.freeze(bratu, U, parameters="lam"))
