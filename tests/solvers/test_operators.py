"""The solvers on spectral and nonlocal models, against closed forms and the plain functions."""

import pickle

import numpy as np
import pytest
from scipy import fft, ndimage, signal
from scipy.optimize import NonlinearConstraint

import lifter
from oracles import assert_close, differences

N = 2**14  # too many for the matrix to be formed
T, K = np.linspace(0, 2 * np.pi, N, endpoint=False), np.arange(N // 2 + 1)
BELL = np.exp(-(np.linspace(-4, 4, 601) ** 2)) / 133


def filtered(u, symbol):
    return np.fft.irfft(symbol * np.fft.rfft(u))


def stiff(u, load=1.0):
    return filtered(u, K**2.0) + u + u**3 - load * (2 * np.sin(T) + np.sin(T) ** 3)


def test_a_spectral_root_needs_no_preconditioner():
    result = lifter.solve(stiff, np.zeros(N))
    assert result.success
    assert not result.singular
    assert_close(result.x, np.sin(T), 1e-8, 1.0)
    slope = differences(lambda p: lifter.solve(stiff, result.x, (p[0],)).x, [1.0], 1e-2)
    assert_close(result.sensitivity("load"), np.ravel(slope), 1e-5, 1.0)


def test_the_direct_solver_forms_the_matrix():
    def f(u):
        return filtered(u, K[:201]) + u + u**3 - np.linspace(0, 1, 400)

    direct, auto = (lifter.solve(f, np.zeros(400), linear_solver=s) for s in ("direct", "auto"))
    assert_close(auto.x, direct.x, 1e-11, 1.0)
    assert "GMRES" in str(auto.linear_solves)
    assert "GMRES" not in str(direct.linear_solves)


def test_coupled_and_complex_fields():
    def pair(s):
        u, v = s["u"], s["v"]
        return filtered(u, K**2.0) + v + u**3 - np.sin(T), 1e-7 * (filtered(v, 1.0 + K) - u)

    def wave(psi):
        k = np.fft.fftfreq(N, 1 / N)
        return np.fft.ifft((1j * k**2 + 1) * np.fft.fft(psi)) + 1j * abs(psi) ** 2 * psi - np.cos(T)

    for f, start in ((pair, {"u": 0 * T, "v": 0 * T}), (wave, 0j * T)):
        result = lifter.solve(f, start)
        assert result.success
        assert abs(np.array(f(result.x))).max() < 1e-6


def test_insulated_ends_and_a_lifted_name():
    @lifter.lift("s")
    def f(u):
        s = np.mean(np.exp(u))
        return fft.idct(np.arange(N) ** 1.5 * fft.dct(u)) + np.exp(u) * s - 2 - np.cos(T)

    result = lifter.solve(f, np.zeros(N), bounds=(-9, 9))
    assert result.success
    assert_close(result.lifted["s"], 2**0.5, 1e-9)


def test_a_stiff_stencil_with_a_nonlocal_term():
    def f(u):
        return np.diff(np.pad(u, 1), 2) * N**2 - signal.fftconvolve(u, BELL, "same") ** 3 + 20

    result = lifter.solve(f, np.zeros(N))
    assert result.success
    assert abs(f(result.x)).max() < 1e-5


@pytest.mark.parametrize("n", [256, 1024, N])
def test_no_root_is_no_success(n):
    def f(u):
        return filtered(u, 1 / (1.0 + K[: n // 2 + 1])) ** 2 + u**2 + 1

    assert not lifter.solve(f, np.ones(n), maxiter=8).success


@pytest.mark.parametrize("n", [256, 1024])
def test_a_singular_root_warns(n):
    t = np.linspace(0, 2 * np.pi, n, endpoint=False) + 0.3
    with pytest.warns(lifter.SingularWarning):
        result = lifter.solve(lambda u: filtered(u, K[: n // 2 + 1] * 1.0) - np.sin(t), np.zeros(n))
    assert_close(result.x - result.x.mean(), np.sin(t), 1e-8, 1.0)


BLUR, SHARP = np.exp(-((K / 300) ** 2)), 1.0 * (np.sin(5 * T) > 0.5)
BLURRED = filtered(SHARP, BLUR)
WIENER = filtered(BLURRED, BLUR / (BLUR**2 + 1e-2))


def misfit(u):
    return filtered(u, BLUR) - BLURRED, 0.1 * u


def cost(u):
    return sum(np.sum(part**2) for part in misfit(u))


@pytest.mark.parametrize("solver", ["least_squares", "minimize"])
def test_a_deconvolution(solver):
    f = misfit if solver == "least_squares" else cost
    result = getattr(lifter, solver)(f, np.zeros(N))
    assert result.success
    assert_close(pickle.loads(pickle.dumps(result)).x, WIENER, 1e-3, 1.0)
    bounded = getattr(lifter, solver)(
        f, np.full(N, 0.5), bounds=(0, 2) if f is misfit else [(0, 2)]
    )
    assert bounded.success
    slope = lifter.gradient(cost)(bounded.x)
    assert abs(np.where(bounded.x < 1e-9, np.minimum(slope, 0), slope)).max() < 1e-5


def test_a_few_parameters_through_a_large_transform():
    def f(p):
        return filtered(p[0] * SHARP, np.exp(-((K / p[1]) ** 2))) - BLURRED

    fit = lifter.least_squares(f, [0.5, 200.0])
    assert_close(fit.x, [1, 300])
    assert fit.covariance().shape == (2, 2)


def test_a_ground_state_on_the_unit_sphere():
    n = 2048
    x = np.linspace(-16, 16, n, endpoint=False)
    k2 = (2 * np.pi * np.fft.rfftfreq(n, 32 / n)) ** 2

    def energy(u):
        return u @ (filtered(u, np.minimum(k2, 200)) + x**2 * u) / 2

    sphere = NonlinearConstraint(lambda u: u @ u, 1, 1)
    result = lifter.minimize(energy, np.exp(-abs(x)), constraints=sphere)
    assert result.success
    assert_close([result.fun, *result.multipliers], [0.5, -0.5], 1e-6)


def test_a_saddle_a_plateau_and_a_slope_are_no_minima():
    def smooth(u):
        return filtered(u, 1 / (1.0 + K[:1025]))

    start = np.zeros(2048)
    wells = lifter.minimize(lambda u: np.sum((u**2 - 1) ** 2 + 0.1 * smooth(u) ** 2), start)
    assert wells.success
    assert wells.fun < 100
    assert not lifter.minimize(lambda u: np.sum(np.exp(-smooth(u))), start, maxiter=300).success
    assert not lifter.minimize(lambda u: np.sum(smooth(u)), start).success


def test_a_separable_blur_is_applied():
    load = np.sin(np.arange(4900)).reshape(70, 70)

    def f(u):
        return u + u**3 + ndimage.gaussian_filter(u, 2) / 2 - load

    result = lifter.solve(f, np.zeros(load.shape))
    assert "GMRES" in str(result.linear_solves)
    assert_close(f(result.x), np.zeros(load.shape), 1e-10, 1.0)
