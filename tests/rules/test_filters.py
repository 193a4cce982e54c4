"""`scipy.ndimage`, `scipy.signal` and the rules on samples of `scipy.integrate`."""

import numpy as np
import pytest
from scipy import integrate, ndimage, signal

import lifter
from oracles import check_derivatives

X = np.random.default_rng(0).uniform(0.5, 1.5, 12)
KERNEL = np.array([[1.0, -2.0, 0.0], [0.5, 3.0, 4.0]])
TAPS = np.array([0.5, -1.0, 2.0, 0.25])
B, A = signal.butter(2, 0.3)
SOS = signal.butter(3, 0.3, output="sos")
TIMES = np.cumsum(X[::-1])


def check(program, terms=0.0):
    def f(x):
        values = [np.ravel(v) for v in program(x, x.reshape(3, 4))]
        return np.concatenate([np.real(v) + 2 * np.imag(v) for v in values])

    check_derivatives(f, X, hessian=False, terms=terms)


@pytest.mark.parametrize("mode", ["reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap"])
def test_ndimage(mode):
    edge = {"mode": mode, "cval": 0.7}
    check(
        lambda x, u: (
            ndimage.convolve(u, KERNEL, **edge),
            ndimage.correlate(u, KERNEL * x[0], origin=(-1, 1), mode=mode, cval=x[1]),
            ndimage.convolve1d(u, TAPS, axis=0, origin=1, **edge),
            ndimage.correlate1d(x, TAPS * 1j, **edge),
            ndimage.uniform_filter(u, (2, 3), **edge),
            ndimage.gaussian_filter(u, (0.6, 0.4), order=(0, 1), **edge),
            ndimage.gaussian_filter1d(x, 5.0, **edge),
            ndimage.laplace(u, **edge),
            ndimage.sobel(u, 0, **edge) + ndimage.prewitt(u, **edge),
        ),
        # An odd kernel on a mirrored edge gives zero, whatever x is.
        terms=1.0 if mode == "mirror" else 0.0,
    )


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolution(mode):
    check(
        lambda x, u: (
            signal.convolve(x, TAPS, mode),
            signal.convolve(TAPS, x, mode),
            signal.correlate(x, x[:4], mode),
            signal.correlate(TAPS[:3], x, mode),
            signal.fftconvolve(u, KERNEL, mode),
            signal.convolve2d(u, KERNEL, mode, "symm"),
            signal.convolve2d(u, KERNEL.T, mode, fillvalue=2.0),
            signal.correlate2d(u, KERNEL, mode, "wrap"),
            signal.correlate2d(KERNEL, u, mode),
        ),
        # SciPy's FFT leaves rounding in the corner that only the kernel's zero reaches.
        terms=1.0 if mode == "full" else 0.0,
    )


def into_output(x, u):
    out = np.empty((3, 4))
    ndimage.laplace(u, out, mode=["wrap", "nearest"])
    return out, ndimage.gaussian_laplace(u, 0.5), ndimage.gaussian_gradient_magnitude(u, 0.5)


PROGRAMS = {
    "output": into_output,
    "savgol": lambda x, u: (
        signal.savgol_filter(x, 5, 2),
        signal.savgol_filter(x, 4, 2, deriv=1, delta=0.1),
        signal.savgol_filter(u, 3, 1, axis=0, mode="mirror"),
    ),
    "lfilter": lambda x, u: (
        signal.lfilter(TAPS, 2.0, x),
        signal.lfilter(B, A, u, axis=0),
        *signal.lfilter(x[:2], [1, -0.5 * x[2], 0.1], x, zi=x[3:5]),
        *signal.sosfilt(SOS, x, zi=u[:2, :2]),
    ),
    "filtfilt": lambda x, u: (
        signal.filtfilt(B, A, x),
        signal.filtfilt(B, A, u, padtype="even", padlen=2),
        signal.sosfiltfilt(SOS, x, padtype="constant", padlen=3),
        signal.sosfiltfilt(SOS, np.tile(x, 2)),
    ),
    "resampling": lambda x, u: (
        signal.detrend(u),
        signal.detrend(x, bp=[5]),
        signal.detrend(u, 0, "constant"),
        signal.hilbert(x),
        signal.resample(u, 5),
        signal.resample_poly(x, 2, 3),
    ),
    "trapezoid": lambda x, u: (
        integrate.trapezoid(x, TIMES),
        integrate.cumulative_trapezoid(x, np.cumsum(x), initial=0),
        integrate.cumulative_trapezoid(u, dx=x[0], axis=0),
    ),
    "simpson": lambda x, u: [
        *[integrate.simpson(x[:n], x=np.cumsum(x[:n])) for n in (2, 3, 4, 11, 12)],
        *[integrate.cumulative_simpson(x[:n], x=TIMES[:n], initial=x[0]) for n in (2, 5, 6)],
        integrate.simpson(u, dx=0.3, axis=0),
        integrate.cumulative_simpson(u, dx=0.3),
    ],
    "romb": lambda x, u: (
        integrate.romb(x[:9], 0.2),
        integrate.romb(u, axis=0),
        integrate.romb(x[:2]),
    ),
    "fixed_quad": lambda x, u: (
        integrate.fixed_quad(np.sin, x[0], x[1])[0],
        integrate.fixed_quad(lambda t, k: np.exp(k * t), 0, 1, args=(x[2],))[0],
        integrate.fixed_quad(lambda t: np.exp(x[3] * t), 0, 1)[0],
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    check(PROGRAMS[name])


def test_a_stencil_stores_only_its_own_entries():
    cross = np.array([[0, 1.0, 0], [1, -4, 1], [0, 1, 0]])
    for f in (
        lambda u: ndimage.convolve(u, cross, mode="wrap"),
        lambda u: ndimage.laplace(u, mode="wrap"),
    ):
        assert lifter.jacobian(f)(np.ones((100, 100))).nnz == 50_000
