"""What depends on Python's own bytecode, annotations and newer syntax."""

import functools
import inspect

import numpy as np
import pytest

import lifter
from oracles import assert_close, differences


def test_annotations_that_only_a_type_checker_can_read():
    class Model:
        rate: Unimported = 2.0  # noqa: F821

        @lifter.lift("s")
        def f(self, x: Unimported) -> np.Missing:  # noqa: F821
            s = np.sum(x)
            return self.rate * x + s - 1

    def g(x: Unimported):  # noqa: F821
        return np.sum((x - 1) ** 2)

    def callback(x: Unimported):  # noqa: F821
        pass

    assert_close(lifter.jacobian(Model().f)(np.ones(3)), 2 * np.eye(3) + 1)
    assert list(inspect.signature(lifter.jacobian(Model().f)).parameters) == ["x"]
    assert lifter.solve(Model().f, np.ones(3), callback=callback).success
    assert lifter.minimize(g, np.zeros(2), callback=callback, method="trust-constr").success


def on_the_right(x):
    return x * x if (x[0].item() > 0) is True else 3 * x


def on_the_left(x):
    positive = x[0].item() > 0
    return x * x if True is positive else 3 * x


def in_a_pattern(x):
    match x[0].item() > 0:
        case False:
            return 3 * x
    return x * x


@pytest.mark.parametrize("f", [on_the_right, on_the_left, in_a_pattern])
@pytest.mark.parametrize("start", [-1.0, 1.0])
def test_a_comparison_is_true(f, start):
    system = lifter.freeze(f, [start])
    assert [system.jacobian([x]).sum() for x in (2.0, -2.0)] == [4, 3]


def test_a_decorator_above_lift():
    def doubled(f):
        @functools.wraps(f)
        def wrapper(x):
            return 2 * f(x)

        return wrapper

    @doubled
    @lifter.lift("s")
    def shares(x):
        s = np.sum(x**2)
        return x / s

    x = np.array([0.3, 0.7, 1.1])
    assert_close(lifter.jacobian(shares)(x), differences(shares, x))
    system = lifter.freeze(shares, x)
    assert_close(system.residual(system.expand(2 * x))[:3], shares(2 * x))
