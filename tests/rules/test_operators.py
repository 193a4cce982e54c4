"""Transforms and wide convolutions that stay operators, against the plain functions."""

from functools import partial

import numpy as np
import pytest
from scipy import fft, fftpack, integrate, ndimage, optimize, signal, sparse
from scipy.sparse.linalg import spsolve

import lifter
from lifter_runtime.planning.cache import plans
from oracles import assert_close, differences

RANDOM = np.random.default_rng(0)
KERNEL, PATCH = RANDOM.random(301), RANDOM.random((13, 12))


def as_reals(result):
    return np.ravel([result.real, result.imag])


def twisted(x):
    return x + 1j * np.flip(x)


def transforms():
    for module in (np.fft, fft):
        for norm in (None, "ortho", "forward"):
            for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
                function = partial(getattr(module, name), norm=norm)
                takes = np.asarray if name in ("rfft", "ihfft") else twisted
                for n in (None, 171, 290):
                    yield (200,), lambda x, f=function, t=takes, n=n: f(t(x), n)
                yield (151, 2), partial(function, axis=0)
    for name in ("fft2", "ifft2", "rfft2", "irfft2", "fftn", "rfftn", "irfftn"):
        yield (2, 15, 14), getattr(np.fft, name)
        yield (15, 2, 14), partial(getattr(fft, name), s=(17, 13), axes=(2, 0))
    for module in (fft, fftpack):
        for name in ("dct", "idct", "dst", "idst"):
            for number in (1, 2, 3, 4):
                for norm in (None, "ortho"):
                    yield (140,), partial(getattr(module, name), type=number, norm=norm)
                yield (13, 12), partial(getattr(module, name + "n"), type=number)
    yield (140,), lambda x: fft.idct(twisted(x), 3, 150, norm="forward", orthogonalize=True)
    yield (200,), signal.hilbert
    yield (200,), partial(signal.resample, num=333)
    yield (140,), partial(fft.dst, norm="ortho", orthogonalize=False)


def convolutions():
    for mode in ("full", "same", "valid"):
        for function in (np.convolve, np.correlate, signal.fftconvolve, signal.correlate):
            yield (4000,), lambda x, f=function, m=mode: f(x, KERNEL, m)
        yield (100, 90), lambda x, m=mode: signal.fftconvolve(twisted(x), PATCH, m)
        yield (100, 90), lambda x, m=mode: signal.convolve2d(x, PATCH, m, "wrap")
    yield (
        (4000,),
        lambda x: signal.oaconvolve(x[:300], x, "same") / 300 + signal.fftconvolve(x, x)[:300],
    )
    yield (4000,), lambda x: np.convolve(x, x[:400] ** 2, "same")
    yield (400, 10), lambda x: signal.fftconvolve(x, KERNEL[:, None], "same", axes=0)
    yield (4000,), lambda x: ndimage.convolve1d(x, KERNEL, mode="reflect")
    yield (100, 90), lambda x: ndimage.gaussian_filter(x, 20.0)
    yield (100, 90), lambda x: ndimage.correlate(x, PATCH)


def check_products(f, x, tolerance=1e-7):
    """Both products agree with the plain function's change along a line."""
    plans.clear()
    J, v = lifter.linearize(f, x), RANDOM.standard_normal(x.size)
    assert any(plan.has_operators for _, plan in plans._plans.values())
    want = differences(lambda t: f(x + t * v.reshape(x.shape)), [0.0], 1e-3).ravel()
    assert_close(J @ v, np.asarray(want), tolerance, abs(want).max())
    w = RANDOM.standard_normal(want.size)
    assert_close((J.T @ w) @ v, w @ (J @ v), 1e-11, np.linalg.norm(want))


@pytest.mark.parametrize(("shape", "linear"), [*transforms(), *convolutions()])
def test_each_map_and_its_transpose(shape, linear):
    check_products(lambda x: as_reals(linear(np.sin(x))), RANDOM.random(shape))


def smoothed(u):
    return np.fft.irfft(np.fft.rfft(u) / (1 + np.arange(u.size // 2 + 1)), u.size)


LINE = sparse.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(200, 200)).tocsc()


def stepped(u):
    for _ in range(30):
        u = u + 0.1 * smoothed(np.tanh(u))
    return u


def recurrent(u):
    state, states = 0.0, []
    for value in smoothed(u):
        state = 0.5 * np.sin(state) + value
        states.append(state)
    return smoothed(np.array(states))


MODELS = {
    "a mean": lambda u: smoothed(u - u.mean()) * np.sum(u**2) + u,
    "running sums": lambda u: np.cumsum(smoothed(np.cumprod(1 + u / 99))) + u,
    "a sparse solve": lambda u: smoothed(spsolve(LINE, smoothed(u) ** 2)) + LINE @ u,
    "a root": lambda u: (
        u * optimize.brentq(lambda m: smoothed(u * m)[0] + m**3 - 1, 0, 9, xtol=1e-15)
    ),
    "an inner solve": lambda u: lifter.solve(lambda y: y + y**3 + smoothed(y) - u, 0 * u).x,
    "a side that is NaN": lambda u: smoothed(np.where(u > 0.5, np.sqrt(u - 0.5 + 1e-2), u)),
    "steps": stepped,
    "a recurrence": recurrent,
    "an energy's gradient": lifter.gradient(lambda u: np.sum(smoothed(u) ** 4 + u**2)),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", MODELS)
def test_operators_among_other_things(name):
    f, x = MODELS[name], np.round(RANDOM.random(200), 2) + 0.005
    check_products(f, x, 1e-6)
    J, b = lifter.linearize(f, x), RANDOM.standard_normal(200)
    assert_close(J @ J.solve(b), b, 1e-7, 1.0)
    assert_close(J.T @ J.T.solve(b), b, 1e-7, 1.0)
    assert_close(lifter.gradient(lambda u: b @ f(u))(x), J.T @ b, 1e-9, 1.0)


def test_a_smooth_function_through_a_kink():
    x, v = np.zeros(200), RANDOM.standard_normal(200)
    J = lifter.linearize(lambda u: smoothed(np.cbrt(u**3)) + abs(np.fft.fft(u)) ** 2, x)
    assert_close(J @ v, smoothed(v), 1e-9, 1.0)


def test_a_direct_convolution_keeps_the_digits_of_its_tails():
    x, window = np.exp(-np.linspace(0, 300, 4000)), KERNEL

    def f(u):
        return np.sum(np.log(np.convolve(u, window, "same")))

    want = np.correlate(1 / np.convolve(x, window, "same"), window, "same")
    assert_close(lifter.gradient(f)(x), want, 1e-10)


def test_a_large_one_is_formed_when_that_is_asked_for():
    t = np.linspace(0, 1, 6000)

    def f(p):
        return smoothed(np.exp(p[0] * t) * p[1])[::500] ** 2

    p = np.array([0.3, 2.0])
    assert_close(lifter.jacobian(f)(p), differences(f, p))
    total = lifter.gradient(lambda p: f(p).sum())
    assert_close(lifter.hessian(lambda p: f(p).sum())(p), differences(total, p))
    for compiled in (False, True):
        assert_close(lifter.freeze(f, p, compile=compiled).jacobian(2 * p), differences(f, 2 * p))


@pytest.mark.parametrize("report", [lifter.factors, lifter.explain])
def test_what_needs_each_entry_is_refused(report):
    with pytest.raises(lifter.TraceError, match="Fourier transform"):
        report(smoothed, np.ones(6000))


def test_a_transform_in_a_rate():
    def f(p):
        def rate(t, u):
            return -p[0] * smoothed(u) - p[1] * u**3

        start = np.linspace(0, 1, 130)
        return integrate.solve_ivp(rate, (0, 1), start, rtol=1e-10, atol=1e-12).y[:, -1].sum()

    assert_close(lifter.gradient(f)([1.0, 2.0]), differences(f, [1.0, 2.0]).ravel(), 1e-6)


def test_one_too_large_to_form_is_refused():
    with pytest.raises(MemoryError):
        lifter.jacobian(smoothed)(np.ones(1_000_000))
