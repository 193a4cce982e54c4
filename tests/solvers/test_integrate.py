import math
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import lifter
from lifter_runtime.linalg.libraries import sksundae
from lifter_runtime.solvers.time import integrate, lsoda, stepper
from lifter_runtime.solvers.time.dynamics import CompiledDynamics

CLOSE = {"rtol": 1e-8, "atol": 1e-11}
needs_sundials = pytest.mark.skipif(not sksundae(), reason="needs scikit-sundae")


@pytest.fixture
def without_sundials(monkeypatch):
    for module in (integrate, stepper):
        monkeypatch.setattr(module, "sksundae", lambda: None)


MAIN_ROUTES = ["small", "large", "large mass"]
every_route = pytest.mark.parametrize(
    "route", [*MAIN_ROUTES, "middling", "banded", "mass", "scipy", "scipy mass"], indirect=True
)


@pytest.fixture(params=MAIN_ROUTES)
def route(request, monkeypatch):
    """Runs a problem by each integrator: as several copies of itself, and with a mass."""
    if "scipy" in request.param:
        request.getfixturevalue("without_sundials")
    if request.param in ("large", "scipy"):
        monkeypatch.setattr(lsoda, "_BANDED_SIZE", 0)
    size = {"small": 1, "mass": 1, "scipy mass": 1, "middling": 20}.get(request.param, 160)

    def run(rhs, span, y0, **options):
        n = len(y0)
        copies = -(-size // n)
        if "mass" in request.param:
            options["mass"] = 2 * sparse.eye_array(n * copies)
        factor = 2 if "mass" in options else 1

        def whole(t, y, *args):
            rows = rhs(t, y.reshape(copies, n).T, *args)
            return factor * np.stack([row + np.zeros(copies) for row in rows], axis=1).ravel()

        return lifter.integrate(whole, span, list(y0) * copies, **options)

    return run


def swing(t, y, w=1.0):
    return [w * y[1], -w * y[0]]


@every_route
def test_times_and_dense_output_backwards(route):
    end = -2.0
    times = np.linspace(0, end, 400)
    only = route(swing, (0, end), [0, 1], t_eval=times, args=[2.0], **CLOSE)
    assert only.success and only.status == 0 and only.sol is None and only.t_events is None
    assert np.array_equal(only.t, times) and only.nfev > 0
    assert_allclose(only.y[0], np.sin(2 * times), atol=1e-5)
    every = route(swing, (0, end), [0, 1], dense_output=True, first_step=1e-6, **CLOSE)
    assert (every.t[0], every.t[-1]) == (0, end)
    assert_allclose(pickle.loads(pickle.dumps(every.sol))(times)[1], np.cos(times), atol=1e-5)
    assert every.sol(end / 3).shape == every.y[:, 0].shape


def test_events_mean_what_they_do_in_scipy(route):
    def down(t, y, w):
        return y[0]

    def third(t, y, w):
        return y[1]

    down.direction, third.terminal = -1, 3
    events = [down, third, lambda t, y, w: y[0] - 2]
    options = {"events": events, "args": (2.0,), "t_eval": np.arange(9.0)}
    ours = route(swing, (0, 9), [0, 1], **options, **CLOSE)
    theirs = solve_ivp(swing, (0, 9), [0, 1], **options, **CLOSE)
    assert ours.keys() == theirs.keys() and (ours.status, ours.message) == (1, theirs.message)
    assert np.array_equal(ours.t, theirs.t)
    for k in range(3):
        assert_allclose(ours.t_events[k], theirs.t_events[k], atol=1e-5)
    assert_allclose(ours.y_events[1][:, :2], theirs.y_events[1], atol=1e-5)


def test_an_endless_span_and_an_empty_one(route):
    def half(t, y):
        return y[0] - 0.5

    half.terminal = True
    run = route(lambda t, y: -y, (0, np.inf), [1], events=half, **CLOSE)
    assert run.t[-1] == pytest.approx(math.log(2), rel=1e-5)
    assert route(lambda t, y: -y, (1, 1), [3]).y[0, -1] == 3


def test_a_pulse_from_rest_and_a_table_in_time(route):
    def rhs(t, y):
        return [(1e6 if 3 < t < 4.5 else 0) - y[0], np.interp(t, [0, 1, 2], [0, 2, 0])]

    run = route(rhs, (0, 10), [0, 0], t_eval=[10], rtol=1e-7, atol=1e-12)
    assert_allclose(run.y[:2, 0], [1e6 * (math.exp(-5.5) - math.exp(-7)), 2], rtol=1e-4)


def test_a_complex_state(route):
    def real_part(t, y):
        return y[0].real

    run = route(
        lambda t, y: 1j * abs(y) * y, (0, 1), [2 + 0j], events=real_part, dense_output=True, **CLOSE
    )
    assert_allclose([run.y[0, -1], run.sol(0.5)[0]], 2 * np.exp([2j, 1j]), atol=1e-5)
    assert_allclose(run.y_events[0][:, 0], [2j], atol=1e-5)


@pytest.mark.parametrize(
    "route, times",
    [("small", None), ("small", [0.5, 1.5]), ("large mass", [0.5, 1.5]), ("scipy", None)],
    indirect=["route"],
)
def test_a_blow_up(route, times, capfd):
    run = route(lambda t, y: y**2, (0, 2), [1], t_eval=times, rtol=1e-4)
    assert (run.success, run.status) == (False, -1) and "blows up" in run.message
    assert "t = 0.99" in run.message or "t = 1," in run.message
    assert run.y[0, 0] == pytest.approx(2 if times else 1, rel=1e-2) and run.t[-1] <= 1
    assert capfd.readouterr() == ("", "")


def test_a_pole_in_time_is_not_crossed(route):
    assert not route(lambda t, y: [1 / (1 - t + 1e-30) ** 2], (0, 2), [0]).success


@pytest.mark.filterwarnings("ignore:invalid value")
def test_leaving_the_domain(route):
    run = route(lambda t, y: [-1, np.sqrt(y[0])], (0, 2), [1, 0], t_eval=[0.5, 2])
    assert not run.success and list(run.t) == [0.5] and "at t = 1" in run.message


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_exception_reaches_the_caller(route, error):
    def rhs(t, y):
        if t > 0.5:
            raise error("mine")
        return -y

    for times in (None, [1]):
        with pytest.raises(error, match="mine"):
            route(rhs, (0, 1), [1], t_eval=times)


@pytest.mark.parametrize("route", ["small", "large", "scipy"], indirect=True)
def test_a_tank_that_runs_dry(route):
    run = route(lambda t, h: -np.sign(h) * np.sqrt(abs(h)), (0, 5), [1], t_eval=[1, 5])
    assert run.success and run.nfev < 20_000
    assert_allclose(run.y[0], [0.25, 0], atol=3e-3)


@every_route
def test_a_steep_start_does_not_freeze(route):
    run = route(lambda t, h: t - np.sign(h) * np.sqrt(abs(h)), (0, 2), [1e-30], rtol=1e-5)
    assert run.y[0, -1] == pytest.approx(1, rel=1e-3)  # h = t² / 4


@every_route
def test_a_stiff_term_that_is_switched_off(route):
    def rhs(t, y):
        return -1e12 * (y - np.cos(t)) if t < 6 else np.ones_like(y)

    def at_rest(t, y):
        return 1 - 1e12 * y * (t < 6)

    for times in (None, [10]):
        assert route(at_rest, (0, 10), [0], t_eval=times).y[0, -1] == pytest.approx(4, rel=1e-2)
        run = route(rhs, (0, 10), [1], t_eval=times)
        assert run.y[0, -1] == pytest.approx(4 + math.cos(6), rel=1e-2)


@pytest.mark.parametrize("times", [None, [1]])
@pytest.mark.parametrize("end", [0.37, 0.645])
def test_no_step_is_frozen_after_a_stiff_spell(end, times):
    def rhs(t, y):
        return [1 - 1e7 * y[0] * (0.345 < t < end), 1]

    run = lifter.integrate(rhs, (0, 1), [0, 0], t_eval=times, rtol=1e-6)
    assert run.y[0, -1] == pytest.approx(1 - end, abs=2e-5)


def chain(t, y, rate=1.0):
    slopes = np.zeros(len(y))
    for i in range(len(y)):
        slopes[i] = (y[i - 1] if i else math.cos(t)) - rate * y[i]
    return slopes


def test_a_loop_runs_as_a_kernel(monkeypatch):
    from_kernel, times = CompiledDynamics._from_kernel, []

    def noting(self, t, y):
        if (values := from_kernel(self, t, y)) is not None:
            times.append(t)
        return values

    monkeypatch.setattr(CompiledDynamics, "_from_kernel", noting)

    def rhs(t, y):
        return chain(t, y, 1.0 if t < 2 else 3.0)

    y0 = np.linspace(0, 1, 400)
    run = lifter.integrate(rhs, (0, 4), y0, **CLOSE)
    assert np.histogram(times, [0, 2, 4])[0].min() > 30  # on both branches
    assert_allclose(run.y[:, -1], solve_ivp(rhs, (0, 4), y0, **CLOSE).y[:, -1], atol=1e-6)


def test_a_branch_that_leaves_the_band():
    def rhs(t, y):
        return -y if t < 1 else -1e5 * (y - y[::-1])

    y0 = np.linspace(0, 2, 200)
    for times in (None, [2]):
        run = lifter.integrate(rhs, (0, 2), y0, t_eval=times, rtol=1e-6)
        assert_allclose(run.y[:, -1], 1 / math.e, atol=1e-4)


def test_a_function_that_keeps_a_history_is_always_called():
    times = []

    def rhs(t, y):
        times.append(t)
        return chain(t, y)

    assert lifter.integrate(rhs, (0, 4), np.ones(400), **CLOSE).nfev <= len(times)


@pytest.mark.parametrize("holder", [{0: 1.0}, np.ones(1)], ids=["dict", "array"])
def test_an_event_that_changes_a_parameter(holder):
    def switch(t, y):
        holder[0] = 0.0 if t > 1 else 1.0
        return 1.0

    def rhs(t, y):
        return [holder[0] * (1 + 0 * value * value * value) for value in y]

    run = lifter.integrate(rhs, (0, 2), np.zeros(400), events=switch, max_step=0.01)
    assert run.y[0, -1] == pytest.approx(1, abs=0.03)


def test_a_function_that_needs_a_plain_time():
    def rhs(t, y):
        return np.frombuffer(np.float64(t).tobytes()) - y

    run = lifter.integrate(rhs, (0, 1), np.zeros(200), **CLOSE)
    assert_allclose(run.y[:, -1], math.exp(-1), rtol=1e-5)


@pytest.mark.parametrize("is_named", [False, True])
def test_a_stiff_sum_at_a_size_where_no_dense_matrix_fits(is_named):
    def rhs(t, y):
        mean = np.mean(y)
        return -1e6 * (mean - np.cos(t)) - (y - mean)

    y0 = np.linspace(0, 2, 20_000)
    function = lifter.lift("mean", wrt="y")(rhs) if is_named else rhs
    run = lifter.integrate(function, (0, 1), y0, t_eval=[1], rtol=1e-6)
    assert_allclose(run.y[:, 0], math.cos(1) + (y0 - 1) / math.e, atol=1e-4)
    assert run.nfev < 1000


def test_a_cube_by_iteration():
    n = 20
    line = sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(n, n)) * (n + 1) ** 2
    laplacian = sparse.kronsum(sparse.kronsum(line, line), line).tocsr()
    wave = np.sin(np.pi * np.arange(1, n + 1) / (n + 1))
    y0, rate = np.kron(wave, np.kron(wave, wave)), 3 * (line @ wave)[0] / wave[0]
    run = lifter.integrate(lambda t, y: laplacian @ y, (0, 0.1), y0, t_eval=[0.1], rtol=1e-5)
    assert_allclose(run.y[:, 0], y0 * math.exp(0.1 * rate), atol=5e-5)


@pytest.mark.parametrize("method", [None, "BDF", "Radau"])
def test_a_fourier_transform(method):
    n = 1024
    x, k = 2 * np.pi * np.arange(n) / n, np.fft.rfftfreq(n, 1 / n)

    def rhs(t, y):
        return np.fft.irfft(-(k**2) * np.fft.rfft(y)) - y

    problem, options = (rhs, (0, 0.2), np.sin(x) + np.cos(3 * x)), {"rtol": 1e-5}
    if method:
        run = solve_ivp(*problem, getattr(lifter, method), **options)
    else:
        run = lifter.integrate(*problem, **options)
    exact = np.sin(x) * math.exp(-0.4) + np.cos(3 * x) * math.exp(-2)
    assert_allclose(run.y[:, -1], exact, atol=2e-4)


def finite_elements(n):
    h = 1 / (n + 1)
    M, K = (
        sparse.diags_array(row, offsets=[-1, 0, 1], shape=(n, n)).tocsr()
        for row in ([1.0, 4, 1], [-1.0, 2, -1])
    )
    return (lambda t, u: -(K @ u) / h), np.sin(np.pi * h * np.arange(1, n + 1)), M * h / 6


@pytest.mark.parametrize("method", [None, "BDF", "Radau"])
def test_a_mass_matrix(method):
    rhs, u0, M = finite_elements(999)
    if method:
        run = solve_ivp(rhs, (0, 0.1), u0, getattr(lifter, method), mass=M, rtol=1e-7)
    else:
        run = lifter.integrate(rhs, (0, 0.1), u0, mass=M, rtol=1e-7)
    assert_allclose(run.y[:, -1], u0 * math.exp(-0.1 * math.pi**2), atol=2e-5)


def test_a_full_mass_with_a_complex_state():
    M, A = np.array([[2, 1], [0.5, 3]]), np.array([[-1, 2j], [1, -3]])
    exact = expm(np.linalg.solve(M, A)) @ [1, 1j]
    for run in (
        lifter.integrate(lambda t, y: A @ y, (0, 1), [1, 1j], mass=M, **CLOSE),
        solve_ivp(lambda t, y: A @ y, (0, 1), [1, 1j], lifter.BDF, mass=M, **CLOSE),
    ):
        assert_allclose(run.y[:, -1], exact, atol=1e-6)


def robertson(t, y):
    slow = 0.04 * y[0] - 1e4 * y[1] * y[2]
    return [-slow, slow - 3e7 * y[1] ** 2, y.sum() - 1]


def test_a_dae_is_never_solved_as_an_ode(without_sundials):
    problem, mass = (robertson, (0, 1), [1, 0, 0]), np.diag([1, 1, 0])
    with pytest.raises(ImportError, match=r"sparse-lifter\[ode\]"):
        lifter.integrate(*problem, mass=mass)
    with pytest.raises(ValueError, match=r"lifter\.integrate"):
        solve_ivp(*problem, lifter.Radau, mass=mass)
    with pytest.raises(TypeError, match=r"lifter\.integrate"):
        solve_ivp(*problem, lifter.BDF, mass=np.eye(3), jac=np.eye(3))


@needs_sundials
class TestAlgebraicEquations:
    def test_the_start_is_corrected(self):
        mass, atol = np.diag([1, 1, 0]), [1e-9, 1e-13, 1e-9]
        run = lifter.integrate(robertson, (0, 40), [1, 0, 0.3], mass=mass, rtol=1e-8, atol=atol)
        assert_allclose(run.y[:, 0], [1, 0, 0], atol=1e-14)
        assert run.y[0, -1] == pytest.approx(0.71582707, rel=1e-6)

    @pytest.mark.parametrize(
        "equation, exact",
        [
            (lambda x, z: z * z - x, 2.0),
            (lambda x, z: 1e-12 * (math.exp(z / 0.025) - 1) - x, 0.025 * math.log(4e12)),
            (lambda x, z: 1e-9 * np.arctan(z - 5 * x), 20.0),
        ],
    )
    def test_a_poor_guess(self, equation, exact):
        run = lifter.integrate(
            lambda t, y: [-y[0], equation(*y)], (0, 1), [4, 0], mass=[[1, 0], [0, 0]]
        )
        assert run.success and run.y[0, 0] == 4 and run.y[1, 0] == pytest.approx(exact, rel=1e-6)

    def test_a_capacitor_between_two_nodes(self):
        def currents(t, u):
            return [1 - u[0], -u[1]]

        run = lifter.integrate(currents, (0, 1), [0, 0], mass=[[3, -3], [-3, 3]], **CLOSE)
        assert_allclose(run.y[1], 0.5 * np.exp(-run.t / 6), atol=1e-6)

    def test_a_floating_network(self):
        n = 600
        difference = sparse.eye_array(n - 1, n) - sparse.eye_array(n - 1, n, k=1)
        wave = np.cos(np.pi * (np.arange(n) + 0.5) / 2)
        mass = difference.T @ difference
        run = lifter.integrate(lambda t, u: 1 - u, (0, 1), wave, mass=mass, **CLOSE)
        assert_allclose(run.y[:, -1], 1 + wave * math.exp(-0.5), atol=1e-5)

    def test_boundary_rows_whose_columns_have_entries(self):
        rhs, u0, M = finite_elements(300)
        inside = np.r_[0, np.ones(298), 0]
        run = lifter.integrate(
            lambda t, u: inside * rhs(t, u) + (1 - inside) * (1 - u),
            (0, 3),
            u0,
            mass=sparse.diags_array(inside) @ M,
        )
        assert_allclose(run.y[[0, -1], 0], 1)
        assert_allclose(run.y[:, -1], 1, atol=1e-3)

    @pytest.mark.parametrize("copies", [1, 100])
    @pytest.mark.parametrize("when", [0.0, 0.7])
    def test_an_algebraic_unknown_that_jumps(self, copies, when, capfd):
        def rhs(t, y):
            x, z = y.reshape(2, -1)
            return np.concatenate([z - x, z - (2 if t > when else 0)])

        mass = sparse.diags_array(np.repeat([1.0, 0], copies))
        run = lifter.integrate(rhs, (0, 2), np.zeros(2 * copies), mass=mass, dense_output=True)
        assert run.success and capfd.readouterr() == ("", "")
        assert_allclose(run.sol(2)[[0, -1]], [2 - 2 * math.exp(when - 2), 2], rtol=5e-3)

    def test_a_relay(self):
        def rhs(t, y):
            return [y[1], y[1] - (1 if y[0] < 1 else 3)]

        run = lifter.integrate(rhs, (0, 2), [0, 0], mass=np.diag([1, 0]), **CLOSE)
        assert run.y[0, -1] == pytest.approx(4, rel=1e-6)

    def test_a_higher_index(self):
        def pendulum(t, y):
            x, z, u, w, force = y
            return [u, w, -force * x, -force * z - 9.8, x * x + z * z - 1]

        run = lifter.integrate(pendulum, (0, 1), [1, 0, 0, 0, 0], mass=np.diag([1, 1, 1, 1, 0]))
        assert not run.success and "index above 1" in run.message and list(run.t) == [0]

    @pytest.mark.parametrize("guess", [0, 3])
    def test_no_consistent_start(self, guess):
        run = lifter.integrate(
            lambda t, y: [1, y[1] ** 2 + 1], (0, 1), [0, guess], mass=np.diag([1, 0]), t_eval=[1]
        )
        assert not run.success and "row 1" in run.message and run.y.shape == (2, 0)

    @pytest.mark.parametrize(
        "equation", [lambda t, z: z * z - (1 - t), lambda t, z: z * (1 - t) - 1]
    )
    def test_a_root_that_ends(self, equation):
        run = lifter.integrate(
            lambda t, y: [1, equation(t, y[1])], (0, 2), [0, 1], mass=np.diag([1, 0]), rtol=1e-6
        )
        assert not run.success and run.t[-1] == pytest.approx(1, abs=1e-4)
        assert "t = 1" in run.message or "t = 0.9999" in run.message


@pytest.mark.parametrize(
    "options, words",
    [
        ({"mass": np.eye(3)}, r"shape \(3, 3\)"),
        ({"atol": [1, 2, 3]}, "atol"),
        ({"t_eval": [2]}, "t_eval"),
        ({"max_step": 0}, "max_step"),
        ({"y0": [[1, 2]]}, "vector"),
        ({"y0": [1, np.nan]}, "not finite"),
        ({"y0": [1, 2, 3]}, "returned 2 values"),
        ({"t_span": (0, 1, 2)}, "two times"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(ValueError, match=words):
        lifter.integrate(swing, **{"t_span": (0, 1), "y0": [0, 1]} | options)


def test_threads_leave_the_output_stream_as_it_was():
    def decay(rate):
        return lifter.integrate(lambda t, y: -rate * y, (0, 1), np.ones(200), rtol=1e-6).y[0, -1]

    stream = sys.stdout
    with ThreadPoolExecutor(3) as pool:
        assert_allclose(list(pool.map(decay, range(4))), np.exp(-np.arange(4)), atol=2e-5)
    assert sys.stdout is stream


def test_the_progress_line(capsys):
    lifter.integrate(swing, (0, 1), [0, 1], t_eval=[1], verbose=True)
    first, *_, last, message = capsys.readouterr().out.splitlines()
    assert first.startswith("step     1") and "100%" in last and "successfully" in message


def test_a_right_hand_side_that_integrates():
    def rhs(t, y):
        return -lifter.integrate(lambda s, v: -v, (0, 1), y, t_eval=[1], **CLOSE).y[:, 0]

    run = lifter.integrate(rhs, (0, 1), [1], t_eval=[1], rtol=1e-5)
    assert run.y[0, 0] == pytest.approx(math.exp(-1 / math.e), rel=1e-4)


@pytest.mark.parametrize("times", [None, [3000]])
def test_a_relaxation_oscillator_is_not_taken_for_a_collapse(times, monkeypatch):
    def rhs(t, y):
        return [y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]]

    monkeypatch.setattr(stepper.TimeStepper, "_begin", lambda *_: pytest.fail("LSODA was given up"))
    run = lifter.integrate(rhs, (0, 3000), [2, 0], t_eval=times, rtol=1e-6, atol=1e-9)
    assert run.y[0, -1] == pytest.approx(
        solve_ivp(rhs, (0, 3000), [2, 0], "LSODA", **CLOSE).y[0, -1], 1e-3
    )
