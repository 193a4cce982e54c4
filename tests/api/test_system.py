"""The promises of `freeze` and its `System`."""

import collections
import functools
import math
import types

import numpy as np
import pytest

import lifter
from lifter_runtime.planning.cache import plans
from lifter_runtime.tracing.trace import Call
from oracles import assert_close, differences, schur_complement

SLOPE = 3.0


def heating(x, lam=2.0):
    h = 1 / (len(x) + 1)
    s = np.sum(np.exp(-x))
    u = np.pad(x, 1)
    return (u[:-2] - 2 * x + u[2:]) / h**2 + lam * np.exp(-x) / (h * s) ** 2


def switch(x):
    return np.array([x[0] ** 2 if x[0] > 0 else 3 * x[1], x[1]])


def test_a_returned_matrix_is_the_callers_own():
    system, x = lifter.freeze(lambda x: x * np.roll(x, 1), np.ones(5)), np.arange(5.0)
    first = system.jacobian(x)
    want = first.toarray()
    for spoiled in (system.jacobian(2 * x), system.sparsity):
        spoiled.data[:], spoiled.indices[:], spoiled.indptr[1:] = 7, 0, 0
    assert_close(first, want)
    assert_close(system.jacobian(x), want)


@pytest.mark.parametrize("compiled", [False, True])
def test_out_has_every_entry_written(compiled):
    system = lifter.freeze(heating, np.zeros(50), auto=True, compile=compiled)
    z, out = system.expand(np.linspace(0, 1, 50)), system.sparsity
    for _ in range(2):
        out.data[:] = np.nan
        assert system.jacobian(z, out=out) is out
        assert_close(out, differences(system.residual, z))


def test_an_index_edited_anywhere_in_out_is_seen_at_any_call():
    z = np.ones(5000)
    system = lifter.freeze(np.diff, z)
    out = system.sparsity
    for _ in range(5):
        system.jacobian(z, out=out)
    out.indices[[4000, 4001]] = out.indices[[4001, 4000]]
    with pytest.raises(lifter.PatternChanged):
        system.jacobian(z, out=out)


def test_a_new_branch_grows_the_pattern_and_outdates_out():
    system = lifter.freeze(switch, [1, 1])
    out = system.jacobian([1, 1], out=system.sparsity)
    with pytest.raises(lifter.PatternChanged):
        system.jacobian([-1, 1], out=out)
    assert out.data.tolist() == [2, 1]
    out = system.sparsity
    assert system.jacobian([-1, 1], out=out).data.tolist() == [0, 3, 1]
    assert system.jacobian([2, 1], out=out).data.tolist() == [4, 0, 1]


@pytest.mark.parametrize("out", [np.zeros((2, 2)), lifter.jacobian(switch)([1, 1]).astype(int)])
def test_an_unusable_out_is_refused(out):
    with pytest.raises(TypeError, match="out must"):
        lifter.freeze(switch, [1, 1]).jacobian([1, 1], out=out)


def test_a_new_branch_uses_the_frozen_values(monkeypatch):
    class Model:
        shift = 1.0

        def __init__(self):
            self.table, self.options = np.ones(4), {"inner": types.SimpleNamespace(k=2.0)}

        def other_side(self, x):
            return SLOPE * self.options["inner"].k * self.table[2:] * (x + self.shift) ** 2

    def f(x, model, scale):
        return x if x[0] > 0 else scale[0] * model.other_side(x)

    model, scale, z = Model(), [5.0], np.array([-2.0, 3.0])
    system, want = lifter.freeze(f, [1, 1], (model, scale)), f(z, model, scale)
    model.table[:], model.options["inner"].k, Model.shift, scale[0] = 9, 9, 9, 9
    monkeypatch.setitem(globals(), "SLOPE", 9.0)
    assert_close(system.residual(z), want)
    assert model.table.tolist() == [9] * 4


@pytest.mark.parametrize(
    ("holder", "key"),
    [(np.ones(1, [("k", float)]), "k"), (collections.UserDict(k=1.0), "k"), (np.ma.ones(1), 0)],
)
def test_other_containers_are_frozen_too(holder, key):
    system = lifter.freeze(lambda x: x if x[0] > 0 else 2 * x * holder[key], [1.0])
    holder[key] = 9
    assert_close(system.residual([-1]), [-2])


def test_a_snapshot_stays_out_of_other_packages():
    def f(x):
        assert x[0] > 0  # pytest rewrites this to call into its own modules
        return x

    names = Call(f, (), {}, 0).snapshot().function.__globals__
    assert names is not globals() and names["@pytest_ar"] is globals()["@pytest_ar"]


def test_a_branch_that_changes_the_size_raises():
    system = lifter.freeze(lambda x: x[x > 0], [1, 2])
    with pytest.raises(lifter.SizeChanged, match="1 outputs"):
        system.residual([1, -2])


def test_masks_flip_without_a_new_trace():
    def f(x):
        r = np.zeros(len(x))
        r[x > 0] = np.log1p(x[x > 0])
        r[x < -0.5] -= x[x < -0.5] ** 2
        return r + [max(v, 0.1) for v in x]

    system, rng = lifter.freeze(f, np.ones(100)), np.random.default_rng(0)
    builds = plans.builds
    for x in rng.standard_normal((5, 100)):
        assert_close(system.jacobian(x), differences(f, x, 1e-6))
    assert plans.builds == builds


def test_wrt_and_the_other_arguments():
    def rhs(t, y, k, *, gain=1.0):
        return gain * k * t * y**2

    y = np.array([[1.0, 2.0]])
    for wrt in ("y", 1):
        assert_close(lifter.jacobian(rhs, wrt)(2, y, 3, gain=5), np.diag([60, 120]))
        assert_close(lifter.jacobian(rhs, wrt)(k=3, y=y, t=2), np.diag([12, 24]))
        system = lifter.freeze(rhs, y, (2, 3), kwargs={"gain": 5}, wrt=wrt)
        assert_close(system.residual(y), [30, 120])
        assert system.split(system.expand(y))[0].shape == (1, 2)
    with pytest.raises(ValueError, match="t, y, k, gain"):
        lifter.jacobian(rhs, "z")
    with pytest.raises(ValueError, match="z has 3 values"):
        system.residual(np.ones(3))


def test_a_partial_keeps_the_unknown():
    @lifter.lift("s", wrt="y")
    def rhs(t, y, k=1.0):
        s = y.sum()
        return k * t * s * y

    want = [[4, 1], [2, 5]]
    assert_close(lifter.jacobian(functools.partial(rhs, k=2))(0.5, [1, 2]), want)
    assert_close(lifter.jacobian(functools.partial(rhs, 1))([1, 2]), want)
    assert_close(lifter.jacobian(functools.partial(lambda t, y: rhs(t, y), t=1))(y=[1, 2]), want)


def test_a_sparse_hessian_through_a_running_sum_stays_linear():
    hessian = lifter.hessian(lambda x: np.sum(np.cumsum(x**2)))(np.ones(100_000))
    assert_close(hessian.data, 2.0 * np.arange(100_000, 0, -1))


def test_a_jacobian_too_large_to_store_is_refused():
    with pytest.raises(MemoryError, match=r"1,000,000,000,000.*lift"):
        lifter.jacobian(heating)(np.zeros(1_000_000))


def shooting(u):
    y, path = np.array([0.1, 0.0]), []
    for push in u:
        y = y + 0.05 * np.array([y[1], push - math.sin(y[0])])
        path.append(y[1])
    return path


def stepping(u):
    for _ in range(40):
        u = u + 0.1 * np.tanh(np.roll(u, 1) - 2 * u + np.roll(u, -13))
    return u


def low_rank(x):
    basis = np.cos(np.outer(np.arange(len(x)), [0.1, 0.2, 0.3]))
    return x + basis @ np.tanh(basis.T @ x)


DENSE = [
    heating,
    shooting,
    low_rank,
    lambda x: x / np.sqrt(np.sum(x**2)),
    lambda x: np.cumsum(x[::-1] ** 2) * x,
    lambda x: np.cumprod(1 + x / 50),
    lambda x: x - np.max(x) * np.prod(1 + x / 100),
]


@pytest.mark.parametrize("f", DENSE)
def test_automatic_lifts_save_entries_and_keep_the_jacobian(f):
    x0, x = np.random.default_rng(0).random((2, 150))
    want = differences(f, x)
    plain, system = lifter.freeze(f, x0), lifter.freeze(f, x0, auto=True)
    z = system.expand(x)
    assert system.sparsity.nnz < plain.sparsity.nnz
    assert_close(plain.jacobian(x), want)
    assert_close(system.residual(z), np.r_[f(x), np.zeros(z.size - 150)], 1e-12)
    assert_close(schur_complement(system.jacobian(z), 150, 150), want)


@pytest.mark.parametrize("f", DENSE)
@pytest.mark.parametrize("n", [40, 700])
def test_gradient_and_hessian_through_cuts(f, n):
    def objective(x):
        return np.log(np.sum(np.sin(np.asarray(f(x)) / n**2) ** 2) + 1e-9)

    x, direction = np.random.default_rng(1).random((2, n))
    gradient = lifter.gradient(objective)
    along = differences(lambda t: objective(x + t * direction), [0.0])
    assert_close([[gradient(x) @ direction]], along, 1e-5)
    along = differences(lambda t: gradient(x + t * direction), [0.0])
    assert_close(lifter.hessian(objective)(x) @ direction[:, None], along, 1e-5)


def test_a_long_recurrence_over_arrays_is_cut():
    x, direction = np.random.default_rng(0).random((2, 1500))
    plain, system = lifter.freeze(stepping, x), lifter.freeze(stepping, x, auto=True)
    assert system.sparsity.nnz < plain.sparsity.nnz / 2
    want = differences(lambda t: stepping(x + t * direction), [0.0])
    assert_close(plain.jacobian(x) @ direction[:, None], want)


def fixed_point(x):
    roots = []
    for v in x:
        y = v
        for _ in range(15):
            y = math.cos(y) * v
        roots.append(y)
    return roots


@pytest.mark.parametrize(
    "f",
    [
        fixed_point,
        lambda x: np.append(np.diff(x) ** 2, np.sqrt(np.sum(x**2))),
        lambda x: np.cumsum(x**2)[-1],
        lambda x: np.ones((100, 100)) @ np.tanh(np.ones((100, 100)) @ x),
    ],
)
def test_a_lift_that_saves_nothing_is_not_taken(f):
    assert lifter.freeze(f, np.ones(100), auto=True).expand(np.ones(100)).size == 100


def test_an_automatic_lift_is_named_after_its_variable_or_its_line():
    def f(x):
        level = np.mean(x**2) * 3
        return x * level + x / np.sum(x)

    system = lifter.freeze(f, np.ones(50), auto=True)
    line = f"{__file__}:{f.__code__.co_firstlineno + 2}"
    assert system.split(system.expand(np.full(50, 2.0)))[1] == {"level": 12, line: 100}


def test_scalar_loops_become_a_graph_that_doesnt_grow():
    def f(x):
        n, s = len(x), 0.0
        for v in x:
            s += math.exp(-v)
        return [(x[i - 1] if i else 0.0) - 2 * x[i] + math.exp(-x[i]) / s for i in range(n)]

    small, large = (lifter.freeze(f, np.zeros(n), auto=True)._plan for n in (100, 3000))
    assert len(large.jacobian.program.varying) == len(small.jacobian.program.varying) < 60


def test_a_gradient_through_a_long_recurrence_stays_linear():
    def final(u):
        y = 0.0
        for push in u:
            y = 0.9999 * y + push
        return y

    assert_close(lifter.gradient(final)(np.ones(20_000)), 0.9999 ** np.arange(20_000)[::-1])
