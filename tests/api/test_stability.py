"""`eigenvalues` and shifted solves, against closed forms. Most are too large for dense methods."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.signal import fftconvolve

import lifter

N = 5000
MODES = -4 * (N + 1) ** 2 * np.sin(np.pi * np.arange(1, 5) / (2 * N + 2)) ** 2


def diffusion(u):
    return np.diff(np.pad(u, 1), 2) * (len(u) + 1) ** 2


def at_rest(f, shape=N):
    return lifter.linearize(f, np.zeros(shape))


def derivative(u, order):
    return np.fft.irfft((1j * np.arange(len(u) // 2 + 1)) ** order * np.fft.rfft(u))


def advected(u):
    return diffusion(u) - 500 * (N + 1) * (np.pad(u, 1)[2:] - np.pad(u, 1)[:-2])


def torus(u):
    return sum(np.roll(u, by, axis) - u for by in (1, -1) for axis in range(u.ndim))


def pairs(real, *imaginary):
    return [real + sign * 1j * part for part in imaginary for sign in (1, -1)]


MEAN = np.sqrt((N + 1) ** 4 - (500 * (N + 1)) ** 2)  # of the two neighbours' weights
KNOWN = {
    "many unstable": (lambda u: diffusion(u) + 1e6 * u, N, MODES + 1e6),
    "tiny rates": (lambda u: 1e-40 * diffusion(u), N, 1e-40 * MODES),
    "advection": (advected, N, MEAN * (2 + MODES / (N + 1) ** 2) - 2 * (N + 1) ** 2),
    "upwind": (lambda u: np.pad(u, 1)[:-2] - u, N, [-1, -1]),
    "singular torus": (torus, (70, 70), [0, *[2 * np.cos(np.pi / 35) - 2] * 4]),
    "on the bound": (lambda u: torus(u) + 5 * u, (70, 70), [5]),
    "sum": (lambda u: 3 * u.mean() - u, N, [2, -1, -1]),
    "running sum": (lambda u: np.cumsum(u) / N - u, N, [1 / N - 1] * 2),
    "damped string": (
        lambda y: np.stack([y[1], diffusion(y[0]) - 0.2 * y[1]]),
        (2, N),
        pairs(-0.1, *np.sqrt(-MODES[:2] - 0.01)),
    ),
    "transforms": (
        lambda u: 0.01 * derivative(u, 2) + derivative(u, 1) + 2 * u,
        4096 + 512,
        [2, *pairs(1.99, 1)],
    ),
    "zero": (lambda u: 0 * u, N, [0, 0]),
    "one unknown": (lambda u: 3 * u, 1, [3]),
    "all": (lambda y: [-y[1], 4 * y[0], y[0] + y[2]], 3, [1, *pairs(0, 2)]),
}


@pytest.mark.parametrize("name", KNOWN)
def test_closed_forms(name):
    f, shape, exact = KNOWN[name]
    found = at_rest(f, shape).eigenvalues(len(exact))
    assert found.dtype == complex
    assert_allclose(found, exact, rtol=1e-7, atol=1e-8 * np.abs(exact).max())


def test_a_convolution():
    kernel, n = np.exp(-(np.linspace(-3, 3, 801) ** 2)), 1300
    J = at_rest(lambda u: fftconvolve(u, kernel, "same") - u, n)
    dense = sp.diags_array(kernel, offsets=range(-400, 401), shape=(n, n)).toarray()
    assert_allclose(J.T.eigenvalues(2), np.linalg.eigvalsh(dense)[:-3:-1] - 1)


@pytest.mark.parametrize("side", [10, 70])
def test_a_penalty_does_not_swamp_the_slow_modes(side):
    edge = np.pad(np.zeros((side - 2, side - 2)), 1, constant_values=1e25)
    found = at_rest(lambda u: torus(u) + u - edge * u, (side, side)).eigenvalues(1)
    assert_allclose(found, 4 * np.cos(np.pi / (side - 1)) - 3)


def test_a_slow_oscillation_beside_very_fast_decay():
    J = at_rest(lambda y: np.append(-1e18 * y[:3], [y[3] - y[4], y[3] + y[4]]), 5)
    assert_allclose(J.eigenvalues(3), [1 + 1j, 1 - 1j, -1e18])


def test_a_finite_element_mass():
    mass = sp.diags_array([1 / 6, 4 / 6, 1 / 6], offsets=[-1, 0, 1], shape=(N, N))
    exact = MODES / (1 + MODES / (6 * (N + 1) ** 2))
    assert_allclose(at_rest(diffusion).eigenvalues(4, mass=mass), exact, rtol=1e-7)


def test_a_constraint_of_index_two():
    J = at_rest(lambda y: np.append(diffusion(y[:-1]) + y[-1], y[:-1].mean()), N + 1)
    mass = sp.diags_array(np.append(np.ones(N), 0))
    assert_allclose(J.eigenvalues(1, mass=mass), MODES[1], rtol=1e-7)


@pytest.mark.parametrize("shift", [-2.5, 1 + 3j])
@pytest.mark.parametrize("n", [7, 256], ids=["stored", "operator"])
def test_shifted_solves(shift, n):
    def f(u):
        return np.fft.irfft(np.fft.rfft(np.roll(u, 1) * np.arange(n) / n), n) + u.mean() + u

    J, b = at_rest(f, n), np.cos(np.arange(n))
    dense = np.column_stack([f(column) for column in np.eye(n)])
    for mass in (None, np.eye(n) + 0.3 * np.eye(n, k=1), 2 * np.eye(n) + 0.3 * np.eye(n, k=1)):
        M = np.eye(n) if mass is None else mass
        assert_allclose((dense - shift * M) @ J.solve(b, shift, mass=mass), b, atol=1e-9)
        assert_allclose((dense.T - shift * M) @ J.T.solve(b, shift, mass=mass), b, atol=1e-9)


def test_a_crowded_spectrum_is_refused():
    damping = np.linspace(0, 1, 2100)
    J = at_rest(lambda y: np.stack([y[1], diffusion(y[0]) - damping * y[1]]), (2, 2100))
    with pytest.raises(np.linalg.LinAlgError, match=r"rule out.*coarser grid"):
        J.eigenvalues(2)


def test_eigenvalues_that_rounding_decides_are_refused():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(30, 30)))[0]
    jordan = turn @ (np.eye(30, k=1) - 0.1 * np.eye(30)) @ turn.T
    with pytest.raises(np.linalg.LinAlgError, match="rounding decides"):
        at_rest(lambda u: jordan @ u, 30).eigenvalues(1)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda J: J.eigenvalues(0), "from 1 to 3"),
        (lambda J: J.eigenvalues(4), "from 1 to 3"),
        (lambda J: J.eigenvalues(1.5), "integer"),
        (lambda J: J.eigenvalues(3, mass=np.diag([1, 1, 0])), "only 2"),
        (lambda J: J.eigenvalues(1, mass=np.eye(2)), "mass has shape"),
        (lambda J: J.solve(np.ones(3), shift=2), "is an eigenvalue"),
        (lambda J: J.solve(np.ones(3), shift=[1, 2]), "one real or complex number"),
        (lambda J: J.solve(np.ones(3), shift=np.nan), "finite"),
        (lambda J: at_rest(np.diff, 3).eigenvalues(1), "square"),
        (lambda J: at_rest(np.sqrt, 3).eigenvalues(1), "infinite"),
        (lambda J: at_rest(lambda u: u * [1, 0], 2).eigenvalues(1, mass=np.diag([1, 0])), "every"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call(at_rest(lambda u: 2 * u, 3))
