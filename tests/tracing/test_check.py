"""Every derivative is the function's own or is refused, and no correct program is refused."""

import contextlib
import ctypes
import enum
import io
import itertools
import logging
import math
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg

import lifter
from lifter_runtime.planning.recording import FrozenCall
from oracles import assert_close, differences

X = np.array([0.3, 0.7, 1.1])
INTERFACES = {
    "jacobian": lambda f, x: lifter.jacobian(f)(x),
    "gradient": lambda f, x: lifter.gradient(lambda v: np.sum(f(v)))(x),
    "hessian": lambda f, x: lifter.hessian(lambda v: np.sum(f(v)))(x),
    "freeze": lifter.freeze,
    "linearize": lifter.linearize,
    "factors": lifter.factors,
    "explain": lifter.explain,
    "solve": lifter.solve,
    "least_squares": lifter.least_squares,
    "minimize": lambda f, x: lifter.minimize(lambda v: np.sum(f(v)), x),
    "BDF": lambda f, x: lifter.BDF(lambda t, y: f(y), 0, x, 1),
}


def through_text(x):
    return x * float(f"{x[0]:.17g}")


def by_bisection(x):
    low, high = 0.0, 4.0
    for _ in range(55):
        middle = (low + high) / 2
        low, high = (middle, high) if middle**3 < x[0] else (low, middle)
    return x + 1e-3 * middle


def keyed_on_text(table):
    return lambda x: x + table.setdefault(str(x), np.exp(x))


class Hidden:
    """Reaches the real model by a route that no copy can follow."""

    level = 0.3

    def __call__(self, x):
        self.level = x[0]
        return x + next(self.levels)

    def __init__(self):
        self.levels = (self.level for _ in iter(int, 1))


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize(
    ("f", "cause"),
    [(through_text, "became text"), (by_bisection, "bisection"), (Hidden(), "can't follow")],
    ids=["text", "bisection", "generator"],
)
def test_a_lost_dependence_is_refused_everywhere(f, cause, interface):
    f(X)
    with pytest.raises(lifter.TraceError, match=rf"test_check.py:\d+: .*in F.*{cause}"):
        INTERFACES[interface](f, X)


def test_a_structure_checked_for_one_function_is_checked_again_for_another():
    model = Hidden()
    lifter.jacobian(lambda x: x + 0.3)(X)
    with pytest.raises(lifter.TraceError):
        lifter.jacobian(model)(X)


def test_a_cache_keyed_on_text():
    f = keyed_on_text({})
    for _ in range(2):
        assert_close(lifter.jacobian(f)(X), np.diag(1 + np.exp(X)))


def test_a_new_branch_is_checked_too():
    system = lifter.freeze(lambda x: x if x[1] > 0 else through_text(x), X)
    with pytest.raises(lifter.TraceError, match="text"):
        system.jacobian(-X)


def test_rounded_text_does_not_go_stale():
    system = lifter.freeze(lambda x: x * float(f"{x[0]:.1f}"), X)
    assert_close(system.jacobian(2 * X), 0.6 * np.eye(3))


def test_a_frozen_system_notices_what_it_could_not_copy(monkeypatch):
    monkeypatch.setenv("STIFFNESS", "2")
    system = lifter.freeze(lambda x: float(os.environ["STIFFNESS"]) * (x if x[0] > 0 else -x), X)
    monkeypatch.setenv("STIFFNESS", "5")
    with pytest.raises(lifter.TraceError, match="Freeze it again"):
        system.residual(-X)


def remembering_everything():
    seen = []

    def f(x):
        for point, value in seen:
            if np.array_equal(point, x):
                return value
        seen.append((x.copy(), np.exp(x)))
        return seen[-1][1]

    return f


def test_a_cache_that_never_forgets():
    f = remembering_everything()
    f(X)
    for _ in range(2):
        assert_close(lifter.jacobian(f)(X), np.diag(np.exp(X)), 1e-14)
    assert_close(lifter.freeze(f, X).jacobian(X), np.diag(np.exp(X)), 1e-14)


def relative_growth(x):
    return 1.0 if x[0] == 0 else (np.exp(x[0]) - 1) / x[0]


def caught_at_zero(x):
    try:
        return math.expm1(x[0]) / float(x[0])
    except ZeroDivisionError:
        return 1.0


@pytest.mark.parametrize("f", [relative_growth, caught_at_zero])
def test_a_special_case_at_one_point_has_the_slopes_around_it(f):
    assert_close(lifter.jacobian(f)([0.0]), [[0.5]], 1e-6)
    for start in (0.0, 1.0):
        system = lifter.freeze(f, [start])
        assert system.residual([0.0]) == 1
        assert_close(system.jacobian([0.0]), [[0.5]], 1e-6)
        assert_close(system.jacobian([1.0]), [[1.0]], 1e-14)


class Counter:
    calls = 0

    def __call__(self, x):
        self.calls += 1
        return x**2 + self.calls


class Stepper:
    before = np.zeros(3)

    def __call__(self, x):
        change, self.before = x - self.before, x.copy()
        return x**2 + change - x


def with_noise(draw):
    return lambda x: x**2 + 0.1 * draw()


HILBERT = scipy.linalg.hilbert(9)
SQUARES = np.diag(2 * X)
CORRECT = {
    "float32": (lambda x: x.astype(np.float32) ** 2, X, SQUARES, 1e-6),
    "float32 offset": (lambda x: (x.astype(np.float32) + 3000) - 3000, X, np.eye(3), 1e-6),
    "float16": (lambda x: x.astype(np.float16) * 2, X, 2 * np.eye(3), 1e-6),
    "ill-conditioned": (
        lambda x: np.linalg.solve(HILBERT, np.resize(x, 9))[:3],
        X,
        scipy.linalg.invhilbert(9)[:3] @ np.tile(np.eye(3), (3, 1)),
        1e-3,
    ),
    "cancelling": (
        lambda x: sum(np.tile(x, 9) / 7) - 9 * x.sum() / 7 + x[0],
        X,
        np.eye(1, 3),
        1e-14,
    ),
    "edges of the domain": (
        lambda x: [math.sqrt(x[0] - 1) ** 3 + x[0], math.sqrt(1 - x[1]) ** 3 + x[1]],
        [1.0, 1.0],
        np.eye(2),
        1e-14,
    ),
    "jump": (lambda x: x**2 + (5 if x[0] >= 0.3 else 0), X, SQUARES, 1e-14),
    "jump at one point": (lambda x: x**2 + (5 if x[0] == 0.3 else 0), X, SQUARES, 1e-14),
    "kinks everywhere": (
        lambda x: [a - b if a > b else 3 * (a - b) for a, b in itertools.pairwise(x)],
        np.ones(9),
        3 * (np.eye(8, 9) - np.eye(8, 9, 1)),
        1e-14,
    ),
    "tiny units": (lambda x: np.exp(x * 1e12), 1e-12 * X, np.diag(1e12 * np.exp(X)), 1e-14),
    "counter": (Counter(), X, SQUARES, 1e-14),
    "previous point": (Stepper(), X, SQUARES, 1e-14),
    "own generator": (with_noise(np.random.default_rng(0).normal), X, SQUARES, 1e-14),
    "NumPy's generator": (with_noise(lambda: np.random.rand(3)), X, SQUARES, 1e-14),
    "Python's generator": (with_noise(lambda: random.random()), X, SQUARES, 1e-14),
    "entropy": (with_noise(lambda: np.random.default_rng().random(3)), X, SQUARES, 1e-14),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_program_is_not_refused(name):
    f, x, want, tolerance = CORRECT[name]
    for matrix in (*[lifter.jacobian(f)(x) for _ in range(2)], lifter.freeze(f, x).jacobian(x)):
        assert_close(matrix, want, tolerance)


def test_a_sum_of_many_kinks_is_not_refused():
    x = 1 + 1e-3 * np.random.default_rng(0).standard_normal(2000)
    gradient = lifter.gradient(lambda x: sum(v - 1 if v > 1 else 0.5 * (v - 1) for v in x))(x)
    assert_close(gradient, np.where(x > 1, 1, 0.5))


def test_how_often_the_function_is_called():
    points = []

    def f(x):
        points.append(x.copy())
        return x**3 * np.cos(x)

    jacobian = lifter.jacobian(f)
    jacobian(X)
    assert len(points) == 2 and 0 < abs(points[0] / X - 1).max() <= 1e-4
    jacobian(2 * X)
    system = lifter.freeze(f, X)
    system.jacobian(3 * X)
    assert np.array_equal(points[1:], [X, 2 * X, X])


def test_minimize_calls_its_function_only_inside_the_bounds():
    def f(x):
        assert x[0] >= 1 and x[1] == 2
        return np.sum(x**2)

    assert lifter.minimize(f, [1 + 1e-9, 2], bounds=[(1, 3), (2, 2)]).success


def test_a_trace_prints_logs_and_saves_nothing(tmp_path, capsys, caplog, monkeypatch):
    log, logger = io.StringIO(), logging.getLogger("model")

    def f(x):
        print(f"at {x[0]:.3f}", x)
        logger.warning(f"at {x}")
        log.write(f"{x[1]}\n")
        with open(tmp_path / "points", "a") as file:
            file.write("%g\n" % x[0])  # noqa: UP031
        return x**2

    system = lifter.freeze(f, X)
    monkeypatch.delattr(FrozenCall, "record")
    assert_close(system.jacobian(2 * X), 2 * SQUARES)
    texts = capsys.readouterr().out, caplog.text, log.getvalue(), (tmp_path / "points").read_text()
    assert [text.count("\n") for text in texts] == [2] * 4


def test_a_failed_trace_changes_nothing():
    small, large, table = np.zeros(3), np.zeros(10_000), {"calls": 0}

    def f(x):
        small[:], large[:3] = x, x
        np.add.at(large, [5], 1)
        table["calls"] += 1
        return {x[0]: 1}[x[0]]

    with pytest.raises(lifter.TraceError, match="key"):
        lifter.jacobian(f)(X)
    assert not small.any() and not large.any() and table == {"calls": 0}


def test_a_large_buffer_is_copied_once_it_is_written():
    work = np.zeros((2, 5000))
    first = work[0]

    def f(x):
        try:
            work[:] = np.outer([1, 2], x**2)
        except ValueError:
            return x
        return first + work[1]

    x = np.linspace(1, 2, 5000)
    for _ in range(2):
        assert_close(lifter.jacobian(f)(x).diagonal(), 6 * x)


def test_an_error_of_the_tracers_own_is_a_trace_error():
    def f(x):
        return x + len(memoryview(x))

    line = f.__code__.co_firstlineno + 1
    with pytest.raises(lifter.TraceError, match=rf"test_check.py:{line}: .* raised TypeError"):
        lifter.jacobian(f)(X)


def test_work_on_another_thread_is_right_or_refused():
    with ThreadPoolExecutor(1) as pool, pytest.raises(lifter.TraceError):
        lifter.jacobian(lambda x: pool.submit(np.exp, x).result())(X)


def test_a_handler_costs_no_trace_until_it_is_reached(monkeypatch):
    def f(x):
        try:
            return [math.sqrt(x[0]) + 1 / (1 / float(x[1])), math.exp(x[2]) > 0]
        except ValueError, ZeroDivisionError, OverflowError:
            return [7 * x[0], x[1]]

    system, record, traces = lifter.freeze(f, X), FrozenCall.record, []
    monkeypatch.setattr(FrozenCall, "record", lambda *a: traces.append(1) or record(*a))
    assert_close(system.jacobian(2 * X), differences(f, 2 * X))
    assert not traces
    for x in ([-1, 1, 1], [1, 0, 1], [1, 1, 1000]):
        assert_close(system.residual(x), f(np.array(x, float)))


class Grid:
    def __init__(self, x):
        self.u = 1.0 * x

    def normalise(self):
        self.u /= self.u.sum()


def aliased(x):
    grid = Grid(x)
    s = grid.u
    t = s * x
    grid.normalise()
    return t + s


def test_a_lifted_name_that_shares_memory_gives_the_same_function():
    f = lifter.lift("s")(aliased)
    system = lifter.freeze(f, X)
    assert_close(system.residual(system.expand(2 * X))[:3], aliased(2 * X), 1e-14)
    assert_close(lifter.jacobian(f)(X), differences(aliased, X))


def test_a_traced_value_has_no_attribute_that_numpys_lacks():
    def f(x):
        for value in (x, x[0], x[x > 0.5], x > 0, x[0] > 0, x[0] * 1j):
            names = ("values", "value", "storage", "tape", "address", "mask", "full", "decided")
            assert not any(hasattr(value, name) for name in names)
        assert {name for name in dir(x) if name[0] != "_"} <= set(dir(np.ones(1)))
        assert {name for name in dir(x[0]) if name[0] != "_"} <= set(dir(np.float64(1)))
        return x

    lifter.jacobian(f)(X)


BUFFER = np.zeros(3)


class Law(enum.Enum):
    SINE = 1

    def of_buffer(self):
        return np.sin(BUFFER)


def through_the_buffer(read):
    def sine(x):
        BUFFER[:] = x
        return read()

    return sine


def with_a_cache(is_same):
    last = [np.zeros(3), np.zeros(3)]

    def sine(x):
        if not is_same(x, last[0]):
            last[:] = x.copy(), np.sin(x)
        return last[1]

    return sine


def reading(view):
    return lambda: np.sin([view[0], view[1], view[2]])


@pytest.mark.parametrize(
    "sine",
    [
        with_a_cache(np.array_equal),
        with_a_cache(lambda a, b: np.allclose(a, b, rtol=1e-12, atol=0)),
        through_the_buffer((np.sin(BUFFER) for _ in itertools.count()).__next__),
        through_the_buffer(map(np.sin, itertools.repeat(BUFFER)).__next__),
        through_the_buffer(reading(memoryview(BUFFER))),
        through_the_buffer(reading(BUFFER.ctypes.data_as(ctypes.POINTER(ctypes.c_double)))),
        through_the_buffer(Law.SINE.of_buffer),
        through_the_buffer(lambda: Law(1).of_buffer()),
    ],
)
def test_a_lost_term_is_noticed_when_its_coefficient_stops_being_zero(sine):
    def f(x, k):
        return x * x + k * sine(x)

    jacobian = lifter.jacobian(f)
    for step, k in enumerate([0.0, 0.0, 1.0, 1.0]):
        x = X + 0.01 * step
        f(x, k)  # as a solver does, which leaves the stale value right
        with contextlib.suppress(lifter.TraceError):
            assert_close(jacobian(x, k), np.diag(2 * x + k * np.cos(x)))


@pytest.mark.parametrize("f", [np.sort, lambda x: x[np.argsort(x)], np.unique, sorted])
def test_a_sort_of_values_closer_than_the_step_is_not_taken_for_a_search(f):
    x = 1 + np.random.default_rng(0).random(30_000)
    assert (lifter.jacobian(f)(x).indices == np.argsort(x)).all()
