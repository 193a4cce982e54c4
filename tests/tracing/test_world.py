"""What a trace reads from the user's objects, what it leaves in them, and what it refuses."""

import collections
import math
import struct
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.optimize
import scipy.special

import lifter
from lifter_runtime.costs import MAX_PLANS
from lifter_runtime.planning.cache import plans
from oracles import assert_close, differences

GAIN = 1.0
LAST = None


class Recorder:
    instances = 0

    def __init__(self):
        self.work, self.history, self.cache, self.calls = np.zeros(3), [], {}, 0

    def __call__(self, x, fail=False):
        global LAST
        self.calls += 1
        Recorder.instances += 1
        self.work[:] = x**2
        self.history.append((x[0], x.copy()))
        self.cache["latest"] = types.SimpleNamespace(total=x.sum(), parts=[x[1] * 2])
        self.later = lambda: x[2]
        LAST = 3 * x
        if fail:
            raise KeyError("the user's own")
        return self.work


@pytest.mark.parametrize("fail", [False, True])
def test_the_last_call_is_a_plain_one_at_x(fail):
    model, x, before = Recorder(), np.array([1.0, 2, 3]), Recorder.instances
    work = model.work
    if fail:
        with pytest.raises(KeyError, match="the user's own"):
            lifter.jacobian(model)(x, fail=True)
    else:
        lifter.jacobian(model)(x)
    assert model.work is work and work.tolist() == [1, 4, 9]
    calls = 1 if fail else 2
    assert (model.calls, Recorder.instances, len(model.history)) == (calls, before + calls, calls)
    first, whole = model.history[-1]
    latest = model.cache["latest"]
    scalars = [first, latest.total, latest.parts[0], model.later()]
    assert scalars == [1, 6, 4, 3] and set(map(type, scalars)) == {np.float64}
    assert type(whole) is type(LAST) is np.ndarray and LAST.tolist() == [3, 6, 9]
    assert sys.modules[__name__].np is np and x.tolist() == [1, 2, 3]


def test_thread_locals_and_wrapped_dicts_hold_buffers_too():
    local, table = threading.local(), collections.UserDict(work=np.zeros(2))
    local.work, layers = np.zeros(2), collections.ChainMap({}, table)

    def f(x):
        local.work[:] = x**2
        table["work"][:] = local.work * x
        local.last = layers["last"] = x + 1
        return dict(layers)["work"]

    assert_close(lifter.jacobian(f)([1, 2]), np.diag([3, 12]))
    assert type(local.last) is type(layers["last"]) is np.ndarray


def test_a_function_that_a_library_kept_still_works():
    holder = types.SimpleNamespace()

    def f(x):
        holder.law = np.vectorize(lambda v: math.exp(GAIN * v))
        return x * holder.law(np.zeros(2))

    lifter.jacobian(f)([1, 2])
    assert type(holder.law) is np.vectorize and holder.law([0, 1]).tolist() == [1, math.e]


def test_results_follow_whatever_changed(monkeypatch):
    table, holder, power = np.ones(3), types.SimpleNamespace(shift=0.0), 2

    def f(x, factor):
        return GAIN * factor * table[: len(x)] * (x + holder.shift) ** power

    jacobian, x = lifter.jacobian(f), np.array([1.0, 2, 3])

    def check(x, factor):
        assert_close(jacobian(x, factor), differences(lambda v: f(v, factor), x))

    check(x, 1)
    check(x, 0)
    check(x[:2], 2)
    table[1] = 5
    check(x, 1)
    holder.shift = 0.5
    check(x, 1)
    power = 3
    check(x, 1)
    monkeypatch.setitem(globals(), "GAIN", -2.0)
    check(x, 1)


def test_new_numbers_reuse_the_plan():
    def step(u, previous, dt):
        return u - previous - dt * (np.roll(u, 1) - u * np.exp(u))

    jacobian, rng = lifter.jacobian(step), np.random.default_rng(0)
    jacobian(np.zeros(500), np.zeros(500), 0.0)
    builds = plans.builds
    for _ in range(5):
        jacobian(rng.random(500), rng.random(500), rng.random())
        lifter.freeze(step, rng.random(500), (rng.random(500), 2))
    assert plans.builds - builds <= 1


def test_large_parameters_are_followed_one_by_one():
    a, b, x = np.ones((3, 5000))
    jacobian = lifter.jacobian(lambda x, rate: np.sqrt(a)[::-1] * (rate * (b * x)))
    for changed, rate in ((a, 1), (a, 1), (x, 2), (b, 2), (a, 3), (x, 3)):
        changed[7] += 1
        assert_close(jacobian(x, rate).data, np.sqrt(a)[::-1] * rate * b)


def test_loop_constants_that_were_equal_may_come_apart():
    jacobian = lifter.jacobian(lambda x, k: [k[i] * x[i] ** 2 for i in range(20)])
    for k in (np.ones(20), np.arange(20.0), np.full(20, 2.0)):
        assert_close(jacobian(np.ones(20), k), np.diag(2 * k))


def test_the_cache_of_plans_is_bounded():
    jacobian = lifter.jacobian(np.sin)
    for n in range(1, 3 * MAX_PLANS):
        jacobian(np.ones(n))
    assert len(plans._plans) <= MAX_PLANS


def test_threads_trace_and_evaluate_at_once():
    def f(x, k):
        r = np.zeros(len(x))
        for i in range(len(x)):
            r[i] = k * math.exp(x[i])
        return r

    jacobian, system = lifter.jacobian(f), lifter.freeze(f, np.zeros(300), (1.0,), compile=True)

    def work(seed):
        x = np.random.default_rng(seed).random(300)
        assert_close(jacobian(x, seed).diagonal(), seed * np.exp(x))
        assert_close(system.jacobian(x).diagonal(), np.exp(x))

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(work, range(40)))) == 40


@pytest.mark.parametrize(
    "is_same",
    [
        lambda a, b: np.linalg.norm(a - b) < 1e-12,
        lambda a, b: list(a) == list(b),
        lambda a, b: a[0] == b[0],
    ],
)
def test_a_cached_result_is_not_taken_for_a_constant(is_same):
    last = {"x": np.ones(2)}

    def f(x):
        if not is_same(x, last["x"]):
            last.update(x=x.copy(), value=x**2)
        return last["value"] * x

    x = np.array([0.3, 0.7])
    assert_close(lifter.jacobian(f)(x), np.diag(3 * x**2))
    assert_close(lifter.jacobian(f)(x), np.diag(3 * x**2))


def test_a_start_at_the_previous_state_is_no_cache():
    holder = types.SimpleNamespace(old=np.array([0.3, 0.7]))

    def f(x):
        holder.change = x - holder.old
        return x if abs(holder.change).max() < 1e-9 else x**2

    assert_close(lifter.jacobian(f)(holder.old), np.eye(2))


def test_a_penalty_at_a_bound_is_a_constant():
    assert lifter.jacobian(lambda x: [1e6] if x[0] <= 0 else np.log(x))([0.0]).nnz == 0


def swallows(x):
    try:
        return scipy.special.kolmogi(x / 4)
    except Exception:
        return x


def stores_in_integers(x):
    r = np.zeros(3, dtype=int)
    r[:] = x
    return r


COEFFICIENTS = np.ones(3)
SPLINE = scipy.interpolate.BSpline(np.arange(5.0), COEFFICIENTS, 1)


def fills_a_spline(x):
    COEFFICIENTS[:] = x
    return SPLINE([1.5, 2.5])


REFUSED = {
    "shares memory": (fills_a_spline, 2),
    "kolmogi": (swallows, 2),
    "int64": (stores_in_integers, 2),
    "tanhsinh": (lambda x: scipy.integrate.tanhsinh(np.sin, 0, x[0]).integral, 0),
    "plain float": (lambda x: struct.unpack("d", struct.pack("d", x[0])), 0),
    "key": (lambda x: {x[0]: 1.0}[x[0]], 0),
    "complex values": (lambda x: 1j * x, 0),
    "None": (lambda x: None, 0),
}


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_cause_and_the_line(cause):
    f, offset = REFUSED[cause]
    with pytest.raises(lifter.TraceError, match=cause) as raised:
        lifter.jacobian(f)([1.0, 2.0, 3.0])
    assert str(raised.value).startswith(f"{__file__}:{f.__code__.co_firstlineno + offset}: ")
