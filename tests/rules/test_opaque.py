"""`lifter.opaque`."""

import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import sparse

import lifter
from oracles import assert_close, check_derivatives, differences

X = np.array([0.7, 1.3, 0.4, 0.9])


def raw(values):
    """The values by way of raw memory, as compiled code reads them."""
    return np.frombuffer(np.asarray(values, float).tobytes()).reshape(np.shape(values))


def running(v):
    return np.cumsum(raw(v) ** 3).reshape(np.shape(v))


def running_slopes(v):
    return np.tril(np.tile(3 * np.ravel(v) ** 2, (np.size(v), 1)))


def chain(v, k=1.0):
    return k * raw(v)[1:] * raw(v)[:-1] ** 2


def chain_slopes(v, k=1.0):
    bands = [2 * k * v[1:] * v[:-1], k * v[:-1] ** 2]
    return sparse.diags_array(bands, offsets=[0, 1], shape=(len(v) - 1, len(v))).tocsr()


def band(n):
    return sparse.eye_array(n - 1, n) + sparse.eye_array(n - 1, n, k=1)


@dataclass
class Fluid:
    density: float


def law(v, name, order, weights, fluid, *, table):
    return (fluid.density * table[name] * weights * raw(v) ** 2)[order]


def law_slopes(v, name, order, weights, fluid, *, table):
    return np.diag(2 * fluid.density * table[name] * weights * v)[order]


WATER = Fluid(2.0)
dense, banded = lifter.opaque(running, running_slopes), lifter.opaque(chain, chain_slopes)
declared = lifter.opaque(chain, lambda v: chain_slopes(v).toarray(), band(4).toarray())
energy = lifter.opaque(lambda v: float(np.sum(raw(v) ** 4)), lambda v: 4 * v**3)
curve = lifter.opaque(lambda t: [math.sin(t), t * t], lambda t: [math.cos(t), 2 * t])
with_options = lifter.opaque(law, law_slopes)
twice = lifter.opaque(
    lambda v: np.sum(raw(v) ** 3),
    lifter.opaque(lambda v: 3 * raw(v) ** 2, lambda v: np.diag(6 * v)),
)

PROGRAMS = {
    "dense": lambda x: np.sin(dense(x / 2)) + x,
    "matrix": lambda x: dense(x.reshape(2, 2).T) @ x[:2],
    "sparse": lambda x: banded(banded(x, 2.0), k=3) * x[0],
    "declared": lambda x: declared(np.r_[x[:3], 1.0]) * x[1:],
    "scalars": lambda x: [curve(v)[0] * energy(x) + curve(v)[1] for v in x[:2]],
    "selection": lambda x: energy(x[x > 0.5]),
    "constant": lambda x: dense(X) * x,
    "options": lambda x: with_options(x, "a", np.array([2, 0]), X, WATER, table={"a": 3.0}),
    "opaque Jacobian": lambda x: twice(x) * x,
    "made inside": lambda x: lifter.opaque(running, running_slopes)(x),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_derivatives(name):
    check_derivatives(PROGRAMS[name], X)


@pytest.mark.parametrize("sparsity", [None, band(4)])
def test_differences(sparsity):
    wrapped = lifter.opaque(chain, "differences", sparsity)
    check_derivatives(lambda x: wrapped(x * x, 2.0) + x[1:], X, hessian=False)
    assert_close(lifter.jacobian(wrapped)(X), chain_slopes(X), 1e-10)


@pytest.mark.parametrize(
    ("function", "slope", "at"),
    [
        (math.log, lambda t: 1 / t, [1e-12, 1e-3, 1e9]),
        (lambda t: math.exp(t) - 1, np.exp, [0.0, 1e-17, -1e-9, 300.0]),
        (math.sin, np.cos, [1e5, 1e-5]),
        (lambda t: t / (1e-9 + t), lambda t: 1e-9 / (1e-9 + t) ** 2, [0.0, 2e-9]),
        (lambda t: max(t, 0.0), lambda t: 1.0 * (t > 0), [-1e-8, 1e-8]),
    ],
)
def test_differences_at_any_scale(function, slope, at):
    for sparsity in None, np.eye(len(at)):
        wrapped = lifter.opaque(lambda v: [*map(function, v)], "differences", sparsity)
        assert_close(lifter.jacobian(wrapped)(at), np.diag(slope(np.array(at))), 1e-8)


def test_differences_in_single_precision():
    wrapped = lifter.opaque(lambda v: np.exp(raw(v).astype(np.float32)), "differences")
    assert_close(lifter.jacobian(wrapped)(X), np.diag(np.exp(X)), 1e-4)


def test_the_count_of_calls_follows_the_colours():
    calls, counts = [], []
    for n in 10, 10_000:
        x = np.linspace(1, 2, n)
        wrapped = lifter.opaque(lambda v: calls.append(v.size) or chain(v), "differences", band(n))
        system = lifter.freeze(wrapped, x)
        calls.clear()
        assert_close(system.jacobian(x + 1), chain_slopes(x + 1), 1e-9)
        counts.append(len(calls))
    assert counts[0] == counts[1] < 40


def test_a_residual_needs_no_jacobian_and_no_trace():
    def f(x):
        runs.append("f")
        return wrapped(x)

    runs = []
    wrapped = lifter.opaque(chain, lambda v: runs.append("jacobian") or chain_slopes(v), band(4))
    system = lifter.freeze(f, X)
    runs.clear()
    system.residual(-X)
    assert not runs
    system.jacobian(-X)
    assert set(runs) == {"jacobian"}


def test_a_sparse_jacobian_may_change_its_pattern():
    def slopes(v):
        return sparse.csr_array(np.diag(2 * np.maximum(v, 0))[::-1])

    wrapped = lifter.opaque(lambda v: np.maximum(raw(v), 0)[::-1] ** 2, slopes)
    system = lifter.freeze(wrapped, X * [1, -1, -1, -1])
    assert_close(system.jacobian(X), slopes(X))
    assert_close(lifter.solve(lambda x: wrapped(x) + x - 2, -np.ones(4)).x, np.ones(4))


def test_entries_that_are_zero_only_here_have_their_curvature():
    wrapped = lifter.opaque(lambda v: raw(v) ** 2, lambda v: sparse.csr_array(np.diag(2 * v)))
    assert_close(lifter.hessian(lambda x: wrapped(x).sum())(np.zeros(3)), 2 * np.eye(3))


def test_constants_are_those_of_each_call():
    def f(x, order, weights, table):
        return with_options(x, "a", order, weights, WATER, table=table)

    args = np.array([0, 1]), X.copy(), {"a": 1.0}
    system, before = lifter.freeze(f, X, args), differences(lambda x: f(x, *args), X)
    for change in (args[0], 0, 3), (args[1], 1, 5.0), (args[2], "a", 2.0):
        change[0][change[1]] = change[2]
        assert_close(lifter.jacobian(f)(X, *args), differences(lambda x: f(x, *args), X))
    assert_close(system.jacobian(X), before)


def test_a_function_that_reuses_its_arrays():
    buffer = np.zeros(4)

    def square(v):
        return np.square(raw(v), out=buffer)

    wrapped = lifter.opaque(square, "differences")
    check_derivatives(lambda x: wrapped(x).copy() * wrapped(x + 1), X, hessian=False)


def test_a_branch_keeps_the_function_in_its_domain():
    log = lifter.opaque(math.log, lambda t: 1 / t)

    def tested(x):
        return x if x[0] <= 0 or log(x[0]) > 5 else x * log(x[0])

    def caught(x):
        try:
            return x * log(x[0])
        except ValueError:
            return x

    for f in tested, caught:
        assert_close(lifter.freeze(f, X).jacobian(-X), np.eye(4))


@pytest.mark.parametrize("jacobian", [running_slopes, "differences"])
def test_every_interface(jacobian):
    wrapped = lifter.opaque(running, jacobian)

    def f(x):
        return wrapped(x) + x - running(X) - X

    want = running_slopes(X) + np.eye(4)
    assert_close(lifter.factors(f, X).jacobian(), want)
    assert_close(lifter.linearize(f, X).T @ X, want.T @ X)
    assert_close(lifter.gradient(lambda x: f(x).sum())(X), want.sum(0))
    assert_close(lifter.freeze(f, X, auto=True).jacobian(X), want)
    for solver in lifter.solve, lifter.least_squares:
        assert_close(solver(f, np.ones(4)).x, X, 1e-6)


def test_minimize():
    result = lifter.minimize(lambda x: energy(x) - 4 * x @ X**3, np.ones(4))
    assert_close(result.x, X, 1e-5)


def test_lifting_round_it():
    @lifter.lift("s")
    def f(x):
        s = energy(x)
        return banded(x / s)

    system = lifter.freeze(f, X)
    z = system.expand(X) + 0.1
    assert_close(system.jacobian(z), differences(system.residual, z))


def test_it_is_the_plain_function_outside_a_trace():
    assert (dense(2.0), dense.__name__, repr(dense)) == (8.0, "running", "opaque(running)")
    for wrapped in banded, lifter.opaque(chain, "differences", band(4)):
        assert_close(lifter.jacobian(pickle.loads(pickle.dumps(wrapped)))(X), chain_slopes(X))


@pytest.mark.parametrize("jacobian", [chain_slopes, "differences"])
@pytest.mark.parametrize("missing", [(0, 0), (17, 18), (48, 49)])
@pytest.mark.parametrize("scale", [1.0, 1e-6])
def test_a_sparsity_that_misses_an_entry(jacobian, missing, scale):
    sparsity = band(50).toarray()
    sparsity[missing] = 0
    wrapped = lifter.opaque(chain, jacobian, sparsity)
    with pytest.raises(lifter.TraceError, match=rf"test_opaque.py:.*{missing[0]}.*sparsity leaves"):
        lifter.jacobian(lambda x: wrapped(x))(scale * np.linspace(1, 2, 50))


def test_a_sparsity_that_misses_an_entry_only_elsewhere():
    wrapped = lifter.opaque(lambda v: v + np.maximum(v[::-1], 0), "differences", np.eye(4))
    system = lifter.freeze(wrapped, -X)
    assert_close(system.jacobian(-X), np.eye(4))
    with pytest.raises(lifter.TraceError, match="sparsity leaves"):
        system.jacobian(X)


def test_a_kink_is_not_a_missing_entry():
    wrapped = lifter.opaque(
        lambda v: np.hypot(v[1:] - 1, v[:-1] - 1) + v[1:], "differences", band(9)
    )
    assert np.isfinite(lifter.jacobian(wrapped)(np.ones(9) + 1e-6).data).all()


@pytest.mark.parametrize(
    ("jacobian", "sparsity", "message"),
    [
        ("differences", None, "differences give only the first"),
        (lambda v: np.diag(2 * raw(v)), None, "tracing its Jacobian failed"),
        (lambda v: np.diag(2 * v), np.diag([0, 1, 1]), "sparsity leaves"),
    ],
)
def test_a_hessian_is_never_silently_zero(jacobian, sparsity, message):
    wrapped = lifter.opaque(lambda v: raw(v) ** 2, jacobian, sparsity)
    with pytest.raises(lifter.TraceError, match=message):
        lifter.hessian(lambda x: wrapped(x).sum())(np.zeros(3))


@pytest.mark.parametrize(
    ("wrapped", "message"),
    [
        (lifter.opaque(chain, lambda v: chain_slopes(v).T), r"shape \(4, 3\).*\(3, 4\)"),
        (lifter.opaque(running, lambda v: v), r"shape \(4,\)"),
        (lifter.opaque(running, lambda v: None), "gave a NoneType"),
        (lifter.opaque(chain, "differences", np.eye(4)), r"sparsity .* shape \(4, 4\)"),
        (lifter.opaque(np.fft.fft, "differences"), "complex"),
        (lifter.opaque(lambda v: (v, v[0]), "differences"), "one array"),
        (lambda x: banded(x, x[0]), "argument 2 .* only the first"),
        (lambda x: banded(X, k=x[0]), "argument k"),
        (lambda x: banded(v=x), "by position"),
        (lambda x: banded(1j * x).real, "real values"),
        (lambda x: lifter.opaque(lambda v: v * x, "differences")(x), "local variables"),
    ],
)
def test_refusal(wrapped, message):
    with pytest.raises(lifter.TraceError, match=f"test_opaque.py:.*{message}"):
        lifter.jacobian(lambda x: wrapped(x))(X)


@pytest.mark.parametrize("as_argument", [False, True])
def test_x_may_not_come_in_by_another_door(as_argument):
    fluid = Fluid(1.0)
    wrapped = lifter.opaque(lambda v, given=None: (given or fluid).density * raw(v), "differences")

    def f(x):
        fluid.density = x[0]
        return wrapped(x, fluid) if as_argument else wrapped(x)

    with pytest.raises(lifter.TraceError, match="variable that this call has changed"):
        lifter.jacobian(f)(X)


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ((3, "differences"), TypeError),
        ((chain, None), TypeError),
        ((chain, np.eye(3)), TypeError),
        ((chain, "2-point"), ValueError),
        ((chain, "differences", "banded"), TypeError),
        ((chain, "differences", [1, 0]), ValueError),
    ],
)
def test_bad_arguments(args, error):
    with pytest.raises(error, match=r"must|takes"):
        lifter.opaque(*args)


def cubes(v, scale):
    return scale * np.cumsum(v**3)


def cubes_jacobian(v, scale):
    return scale * np.tril(np.ones((v.size, v.size))) * 3 * v**2


@pytest.mark.parametrize(
    "jacobian", [cubes_jacobian, lambda *a: sparse.csr_array(cubes_jacobian(*a)), "differences"]
)
def test_a_pickled_system_follows_a_new_branch(jacobian):
    wrapped = lifter.opaque(cubes, jacobian)

    def f(x):
        return wrapped(x, 2.0) if x[0] > 0 else wrapped(-x, 3.0)

    x = np.array([0.5, 1.0, 2.0])
    system = lifter.freeze(f, x)
    system.jacobian(x)
    loaded = pickle.loads(pickle.dumps(system))
    for point, scale in [(2 * x, 2.0), (-x, -3.0)]:
        assert np.allclose(loaded.residual(point), f(point))
        assert np.allclose(loaded.jacobian(point).toarray(), cubes_jacobian(point, scale))


def test_an_elementwise_function_that_masks_is_refused_where_it_does():
    log = lifter.elementwise(np.ma.log, np.reciprocal)
    system = lifter.freeze(lambda x: np.sum(log(x)), [1.0, 2.0])
    with pytest.raises(lifter.TraceError, match="masks"):
        system.residual([1.0, -2.0])
