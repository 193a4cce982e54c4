"""Complex intermediates and Fourier transforms."""

import cmath

import numpy as np
import pytest
import scipy.fft
import scipy.fftpack
from scipy import special

import lifter
from oracles import assert_close, check_derivatives

X = np.array([0.7, -1.3, 0.4, 0.9, 0.6, -0.8])
W = np.array([0.3 + 1j, 2.0, -1j])


def on_parts(function):
    def f(x):
        value = np.asarray(function(x[:3] + 1j * x[3:], x))
        return np.concatenate([np.real(value).ravel(), np.imag(value).ravel()]) * x[0]

    return f


UNARY = (
    *(np.negative, np.positive, np.conj, np.reciprocal, np.square, np.abs, np.sign, np.rint),
    *(np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p, np.sqrt, np.angle),
    *(np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh, np.real_if_close, np.emath.sqrt),
    *(np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh),
    *(special.erf, special.erfc, special.erfi, special.erfcx, special.wofz, special.exp1),
    *(special.expi, special.lambertw, special.wrightomega),
)
FORMULAS = {
    "arithmetic": lambda z, x: (z + W) * (2 - z) / (z[::-1] - x[:3]) - 1 / z + z / 2 + z / 1j,
    "powers": lambda z, x: z**2 + z**-3 + z**0 + z**0.5 + z**1.7 + z ** x[:3] + z**W + 2**z,
    "order": lambda z, x: np.maximum(z, W) + np.minimum(z, W) * (z > W) + (z == W) + (z != W),
    "tests": lambda z, x: z * np.isfinite(z) + np.isnan(z) + np.logical_and(z, W) + np.iscomplex(z),
    "where": lambda z, x: np.where(x[:3] > 0, z, W * z),
    "unit": lambda z, x: np.exp(1j * x) + np.exp(-1j * x) * 2j + np.angle(z, deg=True).sum(),
    "scalars": lambda z, x: [z[0] * z[1] / (1 + 1j * x[2]), complex(x[0], x[1]) ** 2, abs(z[2])],
    "cmath": lambda z, x: [
        cmath.exp(z[0]) + cmath.sqrt(x[1]) + cmath.log(z[1], 3) + cmath.acos(z[2]),
        cmath.rect(*cmath.polar(z[1])) + cmath.phase(z[0]) + cmath.tanh(x[0]),
    ],
    "emath": lambda z, x: np.emath.sqrt(x) + np.emath.log(x),
    "bessel": lambda z, x: special.jv(1, z) + special.kv(0.5, z) + special.iv([0, 1, 2], z),
    "hankel": lambda z, x: (
        special.hankel1(0, x[:3] ** 2) + special.hankel2(1, z) + special.h1vp(1, z)
    ),
    "branch of W": lambda z, x: special.lambertw(-0.1 * x**2, k=-1),
    "large": lambda z, x: (np.tile(z, 2000) * np.exp(1j * np.tile(x, 1000)))[::700],
}


@pytest.mark.parametrize("function", UNARY, ids=lambda f: f.__name__)
def test_function(function):
    check_derivatives(on_parts(lambda z, x: function(z)), X)


@pytest.mark.parametrize("name", FORMULAS)
def test_formula(name):
    check_derivatives(on_parts(FORMULAS[name]), X)


TRANSFORMS = {
    "fft": lambda m, z, x: m.ifft(m.fft(z, 4) ** 2, norm="ortho"),
    "rfft": lambda m, z, x: m.irfft(1j * np.arange(4) * m.rfft(x**2)) + m.irfft(z, n=6),
    "hfft": lambda m, z, x: m.ihfft(m.hfft(z)),
    "2d": lambda m, z, x: m.ifft2(m.fftshift(m.fft2(x.reshape(2, 3))) * W),
    "real 2d": lambda m, z, x: m.irfftn(m.rfft2(x.reshape(2, 3)) ** 2, (2, 3), (0, 1)),
    "axis": lambda m, z, x: m.fftn(x.reshape(3, 2), axes=[0]) + m.fft(x.reshape(3, 2), axis=0),
}


@pytest.mark.parametrize("module", [np.fft, scipy.fft], ids=["numpy", "scipy"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(name, module):
    check_derivatives(on_parts(lambda z, x: TRANSFORMS[name](module, z, x)), X)


@pytest.mark.parametrize("module", [scipy.fft, scipy.fftpack], ids=["fft", "fftpack"])
def test_sine_and_cosine_transforms(module):
    def f(x):
        grid = module.idctn(module.dstn(x.reshape(2, 3), type=1) ** 2, norm="ortho")
        return module.dct(x, 3) + module.idst(x) + grid.ravel() + module.fft(x).imag

    check_derivatives(f, X)


def test_the_imaginary_unit_keeps_the_parts_apart():
    assert lifter.jacobian(lambda x: (x[:3] + 1j * x[3:]).real)(X).nnz == 3


def test_zeros():
    def f(x):
        z = x[0] + 1j * x[1]
        return [abs(z) ** 2, (z**2).real, (z**2.5).real, (z**0).real, special.lambertw(z).real]

    assert_close(lifter.jacobian(f)(np.zeros(2)), [[0, 0]] * 4 + [[1, 0]])


def test_a_selection_stays_whole():
    def f(x):
        r, mask = np.zeros(6), x > 0
        r[mask] = np.exp(1j * x[mask]).imag
        return r

    check_derivatives(f, X, elsewhere=-X)
