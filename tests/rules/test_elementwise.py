"""`lifter.elementwise`."""

import math
import pickle

import numpy as np
import pytest

import lifter
from oracles import assert_close, check_derivatives

X = np.array([0.7, 1.3, 0.4, 0.9])


def opaque(values):
    """The values by way of raw memory, as compiled code reads them."""
    return np.frombuffer(np.asarray(values, float).tobytes()).reshape(np.shape(values))


def cube(a):
    return opaque(a) ** 3


cube = lifter.elementwise(cube, lifter.elementwise(lambda a: 3 * opaque(a) ** 2, lambda a: 6 * a))
law = lifter.elementwise(
    lambda a, b: opaque(a) * np.sin(opaque(b)), lambda a, b: np.sin(b), lambda a, b: a * np.cos(b)
)
one_at_a_time = lifter.elementwise(
    lambda a: math.exp(a) if a > 1 else math.e * a, lambda a: math.exp(a) if a > 1 else math.e
)
table = lifter.elementwise(
    lambda name, a, k, *, unit=1.0: unit * {"water": [2.0, 3.0]}[name][k] * opaque(a),
    None,
    lambda name, a, k, *, unit=1.0: unit * {"water": [2.0, 3.0]}[name][k],
)

PROGRAMS = {
    "arrays": lambda x: cube(x) * x,
    "broadcast": lambda x: law(x[:, None], x[:3]) + law(2.0, x[0]) + law(x[1], [1, 2, 3]),
    "loop": lambda x: [law(cube(x[i - 1]), x[i]) for i in range(len(x))],
    "scalar code": lambda x: [one_at_a_time(v) * v for v in x],
    "options": lambda x: [table("water", v, i % 2, unit=0.5) for i, v in enumerate(x)],
    "made inside": lambda x: lifter.elementwise(np.sin, lambda a: np.cos(a))(x),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_derivatives(name):
    check_derivatives(PROGRAMS[name], X)


def test_it_is_the_plain_function_outside_a_trace():
    assert (cube(2.0), cube.__name__) == (8.0, "cube")
    assert pickle.loads(pickle.dumps(cube)) is cube
    assert pickle.loads(pickle.dumps(lifter.elementwise(np.sin, np.cos)))(X[0]) == np.sin(X[0])


def test_solving_at_size():
    assert_close(lifter.solve(lambda x: cube(x) - 8, np.ones(50_000)).x, np.full(50_000, 2.0))


def test_unselected_values_are_never_seen():
    def checked(function):
        def on_positive(a):
            assert np.all(opaque(a) > 0)
            return function(a)

        return on_positive

    slope = lifter.elementwise(checked(np.reciprocal), checked(lambda a: -1 / a**2))
    log = lifter.elementwise(checked(np.log), slope)

    def f(x):
        r, mask = x.copy(), x > 0
        r[mask] = log(x[mask])
        return r

    check_derivatives(f, X * [1, -1, 1, -1], elsewhere=X * [-1, 1, 1, -1])


def test_a_coefficient_that_the_partials_read_may_change():
    k = [1.0]
    f = lifter.elementwise(lambda a: k[0] * opaque(a) ** 2, lambda a: 2 * k[0] * a)
    slopes, curvature = lifter.jacobian(f), lifter.hessian(lambda x: f(x).sum())
    for k[0] in (1.0, 5.0):
        assert_close(slopes(X), np.diag(2 * k[0] * X))
        assert_close(curvature(X), 2 * k[0] * np.eye(4))


WEIGHTED = lifter.elementwise(lambda a: X * opaque(a), lambda a: X)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: table("water", 1.0, x[0]), "argument 3 .* no partial"),
        (lambda x: table("water", x, 0, unit=x[0]), "argument unit"),
        (lambda x: cube(1j * x), "real values"),
        (lambda x: WEIGHTED(x), "further argument"),
        (lambda x: lifter.elementwise(lambda a: a * x, np.cos)(x), "local variables"),
    ],
)
def test_refusal(f, message):
    with pytest.raises(lifter.TraceError, match=f"test_elementwise.py:.*{message}"):
        lifter.jacobian(f)(X)


def test_a_hessian_needs_a_partial_that_can_be_differentiated():
    f = lifter.elementwise(np.sin, lambda a: np.cos(opaque(a)))
    with pytest.raises(lifter.TraceError, match="second derivative"):
        lifter.hessian(lambda x: f(x).sum())(X)


@pytest.mark.parametrize("coefficient", [lambda x: x[0], lambda x: 3.0])
def test_a_variable_that_the_call_assigns_is_refused(coefficient):
    class Model:
        def __init__(self):
            self.k = 1.0
            self.law = lifter.elementwise(lambda a: self.k * a * a, lambda a: 2 * self.k * a)

        def __call__(self, x):
            self.k = coefficient(x)
            return self.law(x)

    with pytest.raises(lifter.TraceError, match="this call has changed"):
        lifter.jacobian(Model())(X)
