"""Running sums get a recurrence for an equation, and stay right where they can't."""

from collections.abc import Callable
from types import ModuleType

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lifting.checks import LiftedSystem, X, check

Load = Callable[[str], ModuleType]
PROGRAM = """
from scipy import integrate
from scipy.integrate import cumulative_trapezoid
from numpy import cumsum

@lift("s")
def f(x, c=0.5, axis=1, t=np.arange(6) ** 1.5):
    a, m = np.sin(x), np.sin(x).reshape(2, 3)
    {}
    return np.ravel(s) ** 2
"""
RECURRENCES = [
    "s = np.cumsum(a)",
    "s = cumsum(a * x)",
    "s = (a * x).cumsum()",
    "s = np.add.accumulate(m)",
    "s = np.cumsum([v * v for v in x]) * 2",
    "s = np.cumsum(m)",
    "s = m.cumsum(0)",
    "s = np.cumsum(m, axis=1) / 3",
    "s = np.cumsum(m, -2)",
    "s = c * np.cumsum(m, axis=axis)",
    "s = np.cumsum(a[::-1])[::-1]",
    "s = np.flip(np.cumsum(np.flip(m, 1), axis=1), 1) * c",
    "s = -(np.cumsum(m[:, ::-1], axis=-1) * c)[:, ::-1]",
    "s = 0 * np.cumsum(a)",
    "s = 1 - (c + 1) * (np.cumsum(a) - a / 2) / len(x)",
    "s = x[0] + np.cumsum(a[::-1])[::-1]",
    "s = a; s = s.cumsum()",
    "s = np.cumsum(a); a = 3.0; s *= a; s = s[::-1]",
    "s = np.concatenate(([0], np.cumsum(a) * c))",
    "s = np.r_[0.0, a.cumsum()] / 2",
    "s = np.insert(np.cumsum(a), 0, 0)",
    "s = np.ones(7); s[1:] = 1 + c * np.cumsum(a)",
    "s = np.zeros(7); s[:-1] = np.cumsum(a[::-1])[::-1]",
    "s = cumulative_trapezoid(a)",
    "s = cumulative_trapezoid(list(a), t, initial=0)",
    "s = integrate.cumulative_trapezoid(a[::-1], dx=c, initial=0)[::-1]",
    "s = cumulative_trapezoid(m.T, t[:3], axis=0, initial=0)",
    "s = cumulative_trapezoid(m, x=t[:3], axis=axis)",
    "if c > 0: s = np.cumsum(a)\n    else: s = np.cumsum(x)",
    "for k in range(2): s = np.cumsum(a + k)",
]
PLAIN_EQUATIONS = [
    "s = t * np.cumsum(a)",
    "s = np.cumsum(a) / (1 + t)",
    "s = np.cumsum(a) * t[:2, None]",
    "s = np.cumsum(a[:1]) + t",
    "s = np.cumsum(m, axis=0) + np.ones((2, 1, 1))",
    "axis = None; s = np.cumsum(m, axis=axis)",
    "t = None; s = cumulative_trapezoid(a, t)",
    "s = cumulative_trapezoid(m, m**2, axis=0)",
    "s = np.cumsum(a); s *= s",
    "s = np.cumsum(a); a *= 2; s += a",
    "s = np.cumsum(a); s[0] = 1",
    "s = np.sin(x); a = s[:-1]; s[1:] = np.cumsum(a)",
    "s = np.zeros((3, 6)); s[1:] = np.cumsum(a)",
    "s = 1 / (9 + np.cumsum(a))",
    "s = np.cumsum(a)[1:]",
    "xp = np; s = xp.cumsum(a)",
]


def widest_equation(system: LiftedSystem) -> int:
    equations = system.jacobian()[X.size - system.z.size :, : X.size]
    return int((abs(equations) > 1e-8).sum(axis=1).max())


@pytest.mark.parametrize("statement", RECURRENCES)
def test_recurrence_is_right_and_sparse(statement: str, load: Load) -> None:
    system = check(load(PROGRAM.format(statement)).f)
    assert widest_equation(system) <= 2
    assert np.count_nonzero(system.jacobian()[-1, X.size :]) <= 2


@pytest.mark.parametrize("statement", PLAIN_EQUATIONS)
def test_other_forms_stay_right(statement: str, load: Load) -> None:
    check(load(PROGRAM.format(statement)).f)


@pytest.mark.parametrize("factor", [0.0, np.arange(6.0), np.zeros(6)])
def test_factor_that_turns_out_zero_or_an_array(factor: object, load: Load) -> None:
    check(load(PROGRAM.format("s = np.cumsum(a) * c")).f, X, factor)


def test_equation_is_the_documented_recurrence(load: Load) -> None:
    u = np.arange(6.0) ** 2
    _, equation = load(PROGRAM.format("s = np.cumsum(a)")).f.lifted(X, u)
    assert_allclose(equation, u - np.r_[0, u[:-1]] - np.sin(X))


def test_terms_are_evaluated_once(load: Load) -> None:
    f = load(PROGRAM.format("s = np.cumsum(a * next(c)) * next(c)")).f
    _, equation = f.lifted(X, np.cumsum(np.sin(X)) * 6, iter([2, 3]))
    assert_allclose(equation, 0, atol=1e-14)


def test_module_without_numpy(load: Load) -> None:
    module = load("""
        del np

        @lift("s")
        def f(x):
            np = 2
            s = x.cumsum()
            return s**np
    """)
    assert widest_equation(check(module.f)) == 1
