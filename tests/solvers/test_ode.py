import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import lifter
from lifter_runtime.planning.cache import plans
from oracles import assert_close, complex_steps

TOLERANCES = {"rtol": 1e-6, "atol": 1e-9}


@pytest.fixture(params=["BDF", "Radau"])
def name(request):
    return request.param


def controlled(t, y, gain):
    h = 1 / (len(y) + 1)
    mass = h * np.sum(y**2)
    u = np.pad(y, 1)
    diffusion = 0.01 * (u[:-2] - 2 * y + u[2:]) / h**2
    return diffusion + y * (1 - y) - gain * (mass - 0.2 - 0.1 * np.sin(6 * t)) * y


def start(n):
    return np.sqrt(0.4) * np.sin(np.pi * np.arange(1, n + 1) / (n + 1))


def both(name, rhs, span, y0, exact=None, **options):
    """Ours, and SciPy's with a dense Jacobian, which should take the very same steps."""

    def jacobian(t, y, *args):
        return complex_steps(lambda v: (exact or rhs)(t, v, *args), y)

    ours = solve_ivp(rhs, span, y0, method=getattr(lifter, name), **TOLERANCES, **options)
    options.pop("auto", None)
    theirs = solve_ivp(rhs, span, y0, method=name, jac=jacobian, **TOLERANCES, **options)
    assert ours.success and ours.status == theirs.status
    assert_close(ours.y[:, -1], theirs.y[:, -1], 1e-6)
    for count in ("nfev", "njev", "nlu"):
        assert ours[count] == pytest.approx(theirs[count], rel=0.05, abs=1)
    return ours, theirs


@pytest.mark.parametrize("named, auto", [(True, False), (False, True), (False, False)])
def test_the_steps_are_those_of_an_exact_dense_jacobian(name, named, auto):
    rhs = lifter.lift("mass", wrt="y")(controlled) if named else controlled
    both(name, rhs, (0, 0.3), start(70), args=(1e5,), auto=auto)


def test_the_stiffness_is_nonlocal():
    def local_part(t, y, gain):
        full = complex_steps(lambda v: controlled(t, v, gain), y)
        return full + 2 * gain / (y.size + 1) * np.outer(y, y)

    problem = controlled, (0, 0.01), start(20)
    ours = solve_ivp(*problem, method=lifter.BDF, args=(1e5,), **TOLERANCES)
    local = solve_ivp(*problem, method="BDF", jac=local_part, args=(1e5,), **TOLERANCES)
    assert local.nfev > 20 * ours.nfev


def test_events_t_eval_and_dense_output(name):
    def peak(t, y, gain):
        return y.max() - 0.7

    peak.terminal = True
    options = {"events": peak, "t_eval": np.linspace(0, 1, 21), "dense_output": True}
    ours, theirs = both(name, controlled, (0, 1), start(30), args=[1e4], **options)
    assert ours.status == 1
    assert_close(ours.t_events[0], theirs.t_events[0], 1e-6)
    assert_close(ours.y, theirs.y, 1e-6)
    assert_close(ours.sol(ours.t / 3), theirs.sol(ours.t / 3), 1e-6)


def test_the_structure_is_reused_at_a_size_where_no_dense_matrix_fits(name):
    method, before = getattr(lifter, name), plans.builds
    fine = solve_ivp(controlled, (0, 0.2), start(50_000), method, [0.2], args=(1e5,), rtol=1e-4)
    assert fine.njev > 2 and plans.builds - before <= 2
    coarse = solve_ivp(controlled, (0, 0.2), start(101), name, [0.2], args=(1e5,), rtol=1e-4)
    assert fine.y.max() == pytest.approx(coarse.y.max(), rel=1e-3)


def test_robertson_written_with_scalars(name):
    def rhs(t, y, a, b, c):
        u, v, w = y
        return [-a * u + b * v * w, a * u - b * v * w - c * v**2, c * v**2]

    both(name, rhs, (0, 100), [1, 0, 0], args=np.array([0.04, 1e4, 3e7]))


def test_a_branch_in_t_changes_the_pattern_and_the_lifts(name):
    def rhs(t, y):
        if t < 0.5:
            return -50 * (y - math.cos(t))
        return -50 * y - 1e4 * (np.sum(y**2) - 20) * y

    both(name, rhs, (0, 1), np.linspace(0.5, 1, 30))


def test_no_diagonal_and_backwards(name):
    ours, _ = both(name, lambda t, y: [y[1], -y[0]], (1, 0), [math.sin(1), math.cos(1)])
    assert_close(ours.y[:, -1], [0, 1], 1e-5, scale=1)


def test_a_running_sum(name):
    both(name, lambda t, y: 1 - 300 * y * np.exp(0.05 * np.cumsum(y)), (0, 1), np.ones(80))


def test_a_slope_that_ignores_y(name):
    result = solve_ivp(lambda t, y: 2 * t, (0, 1), [0], getattr(lifter, name), **TOLERANCES)
    assert_close(result.y[:, -1], [1], 1e-5)


def test_a_method_that_reads_its_object(name):
    class Model:
        rates = np.array([1.0, 1e4])

        def rhs(self, t, y):
            return -self.rates * y**3

    both(name, Model().rhs, (0, 1), [1, 1])


def test_vectorized(name):
    def columns(t, y):
        return -1e3 * y * np.sum(y[:, :] ** 2, axis=0) + 1

    def exact(t, y):
        return columns(t, y[:, None])[:, 0]

    both(name, columns, (0, 1), np.linspace(0, 1, 20), exact, vectorized=True)


def test_a_complex_state():
    rates, y0 = -np.arange(1, 21) * (1 + 3j), np.linspace(1, 2j, 20)

    def rhs(t, y):
        return rates * y - 1e4 * np.sum(y)

    ours = solve_ivp(rhs, (0, 0.5), y0, lifter.BDF, **TOLERANCES)
    theirs = solve_ivp(rhs, (0, 0.5), y0, "BDF", jac=np.diag(rates) - 1e4, **TOLERANCES)
    assert abs(ours.y[:, -1] - expm(0.5 * (np.diag(rates) - 1e4)) @ y0).max() < 1e-4
    assert ours.nfev <= 1.05 * theirs.nfev
    with pytest.raises(ValueError, match="complex"):
        solve_ivp(rhs, (0, 0.5), y0, lifter.Radau)


def test_a_complex_slope_need_not_be_analytic():
    def rhs(t, y):
        return 1e5 * (1 - abs(y) ** 2) * y + 1j * y

    result = solve_ivp(rhs, (0, 1), [2 + 0j], lifter.BDF, **TOLERANCES)
    assert abs(result.y[0, -1] - np.exp(1j)) < 1e-4 and result.nfev < 2000


def test_an_infinite_slope_does_not_freeze_the_state(name):
    def rhs(t, y):
        return 1 - np.sqrt(y)

    ours = solve_ivp(rhs, (0, 1), [0], getattr(lifter, name), **TOLERANCES)
    root = math.sqrt(ours.y[0, -1])
    assert -2 * (root + math.log(1 - root)) == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("rtol", [1e-3, 1e-6])
def test_tanks_that_run_dry_or_level(rtol):
    def rhs(t, h):
        heads = np.array([h[0], h[1] - h[2]])
        out, across = np.sign(heads) * np.sqrt(abs(heads))
        return [-out, -across, across]

    result = solve_ivp(rhs, (0, 5), [1, 1, 0.2], lifter.Radau, rtol=rtol, atol=rtol / 1e3)
    assert result.t.size < 300
    assert_close(result.y[:, -1], [0, 0.6, 0.6], 3 * rtol, scale=1)


def test_a_singular_iteration_matrix_shortens_the_step():
    step = 1.185  # makes BDF's first matrix 1 - step / 1.185 zero
    result = solve_ivp(lambda t, y: y, (0, 2), [1], lifter.BDF, first_step=step, **TOLERANCES)
    assert result.y[0, -1] == pytest.approx(math.exp(2), rel=1e-4)


def test_a_blow_up_is_a_failure(name):
    result = solve_ivp(lambda t, y: y**2, (0, 2), [1], getattr(lifter, name))
    assert not result.success and result.t[-1] == pytest.approx(1, rel=0.02)


def test_a_given_jacobian_is_used(name):
    times = []

    def jacobian(t, y, rate):
        times.append(t)
        return [[-rate]]

    method = getattr(lifter, name)
    result = solve_ivp(lambda t, y, rate: -rate * y, (0, 1), [1], method, args=(2,), jac=jacobian)
    assert len(times) == result.njev
    assert result.y[0, -1] == pytest.approx(math.exp(-2), rel=1e-2)


def test_stepping_by_hand(name):
    solver = getattr(lifter, name)(lambda t, y: -y, 0, [1.0], 1, 0.1, jac_sparsity=[[1]])
    while solver.status == "running":
        solver.step()
    assert solver.y[0] == pytest.approx(math.exp(-1), rel=1e-2)


def test_what_cannot_be_traced_names_the_users_line(name):
    def rhs(t, y, rate):
        return -rate * np.frombuffer(y.tobytes())

    with pytest.raises(lifter.TraceError, match=rf"test_ode.py:{rhs.__code__.co_firstlineno + 1}"):
        solve_ivp(rhs, (0, 1), [1.0], getattr(lifter, name), args=(2.0,))
