"""Each function marks the line that should be blamed."""

import inspect
import math

import numpy as np
import pytest
from scipy import sparse

import lifter
from lifter_runtime.diagnosis.nans import first_nan
from lifter_runtime.tracing.trace import Call

X = np.arange(100.0)
K = np.where(X == 77, np.nan, 1)


def constant(x):
    source = K * np.exp(-x)  # here
    return x - 0.1 * source


def discarded(x):
    safe = np.where(x > 50, np.log(x - 50), 0)
    pole = 1 / (x - 9)  # here
    return safe + pole


def earliest(x):
    late = 1 / (x - 90)  # here
    return np.log(x) + late


def loop(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        gap = abs(x[i] - 5) - 0.5
        out[i] = np.sqrt(gap)  # here
    return out + math.pi


def loop_constant(x):
    return [x[i] * K[i] for i in range(len(x))]  # here


def helper(x):
    def rate(y):
        return np.exp(10 * y)  # here

    r = rate(x)
    return (r - r).reshape(10, 10)


@lifter.lift("s")
def lifted(x):
    e = np.arcsin(x / 98)  # here
    s = np.sum(e)
    return x / s


def moved(x):
    y = np.log(98.5 - x)  # here
    return sparse.eye_array(100, format="csr") @ np.floor(np.roll(y, 3))


def looked_up(x):
    y = np.log(98.5 - x)  # here
    return np.interp(y, [0, 1, 9], [1, 2, 4])


def running(x):
    total = np.cumprod(1e10 + x)  # here
    return total - x


def steep(x):
    flat = np.sqrt(np.maximum(x - 200, 0)) + x * np.sqrt(x)
    root = np.cbrt(x - 3)  # here
    return flat + root


def overflowing_slope(x):
    y = 1e200 * np.sin(1e-9 * x)
    wave = np.sin(1e108 * (1e100 * np.sin(y)))  # here
    return wave


@pytest.mark.parametrize(
    "f, words",
    [
        (constant, "F[77] is not finite, because NaN comes in with constant data"),
        (discarded, "F[9] is not finite, because divide(1, 0) gives inf"),
        (earliest, "F[90] is"),
        (loop, "F[5] is not finite, because sqrt(-0.5) gives NaN"),
        (loop_constant, "F[77] is not finite, because NaN comes in with constant data"),
        (helper, "F[7, 1] is not finite, because exp(710) gives inf"),
        (lifted, "F[0], F[1], F[2] and 97 more are"),
        (moved, "F[2] is"),
        (looked_up, "F[99] is"),
        (running, "F[30], F[31]"),
        (steep, "The slope of F[3] is not finite, because that of cbrt(0)"),
        (overflowing_slope, "The slope of F[0]"),
    ],
)
def test_the_line_and_the_entry(f, words):
    lines, first = inspect.getsourcelines(inspect.unwrap(f))
    ((number, line),) = [pair for pair in enumerate(lines, first) if "# here" in pair[1]]
    found = first_nan(Call(f, (), {}, 0), X)
    assert words in found and f"{__file__}:{number}: `{line.strip()}`" in found


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x,
        lambda x: np.where(x > 0, np.log(x), 0),
        lambda x: 1 / (1 + np.exp(10 * x)),
        lambda x: np.linalg.norm(x - X) ** 2,
        lambda x: x.no_such_attribute,
    ],
)
def test_nothing_to_report(f):
    assert first_nan(Call(f, (), {}, 0), X) is None


def test_a_nan_that_no_line_makes():
    assert first_nan(Call(lambda x: 2 * x, (), {}, 0), K).endswith("x[77] is NaN.")
    assert "F[1] is" in first_nan(Call(lambda x: [x[0], np.nan], (), {}, 0), X)
