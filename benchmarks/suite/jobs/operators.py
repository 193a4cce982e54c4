"""Spectral and nonlocal models, against SciPy's `newton_krylov` with the same preconditioner."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import fft, optimize, signal
from scipy.sparse.linalg import LinearOperator

import lifter


def routes(f: Callable[..., Any], x0: np.ndarray, inverse: Any = None) -> dict[str, Any]:
    M = inverse and LinearOperator((x0.size,) * 2, inverse, dtype=float)

    def ours() -> float:
        result = lifter.solve(f, x0, preconditioner=M)
        if not result.success:
            raise ArithmeticError(result.message)
        return np.linalg.norm(result.x)

    def theirs() -> float:
        return np.linalg.norm(optimize.newton_krylov(f, x0, inner_M=M, f_tol=1e-9))

    return {"lifter": ours, "newton_krylov": theirs}


def nonlocal_kernel(n: int = 100_000) -> dict[str, Any]:
    t, h = np.linspace(-50, 50, n, retstep=True)
    bell, load = h * np.exp(-((h * np.arange(-6000, 6001)) ** 2) / 2), 3 * np.exp(-(t**2) / 4)
    return routes(
        lambda u: u + u**3 + 0.3 * signal.fftconvolve(u, bell, "same") - load, np.zeros(n)
    )


def spectral(side: int = 256) -> dict[str, Any]:
    angles, k = np.linspace(0, 2 * np.pi, side, endpoint=False), np.fft.fftfreq(side, 1 / side)
    squares, load = np.add.outer(k**2, k**2), 6 * np.outer(np.sin(angles), np.cos(2 * angles))

    def balance(u: np.ndarray) -> np.ndarray:
        return np.fft.ifft2(squares * np.fft.fft2(u)).real + u + u**3 - load

    def inverse(r: np.ndarray) -> np.ndarray:
        return np.fft.ifft2(np.fft.fft2(r.reshape(side, side)) / (1 + squares)).real.ravel()

    return routes(balance, np.zeros((side, side)), inverse)


def neural_field(side: int = 384) -> dict[str, Any]:
    """Amari's equation on a sheet, with near excitation and far inhibition."""
    r2 = np.add.outer(*[np.linspace(-4, 4, 81) ** 2] * 2)
    weights = 0.01 * (np.exp(-r2) - 0.4 * np.exp(-r2 / 4))
    x, y = np.meshgrid(*[np.linspace(-1, 1, side)] * 2)
    stimulus = np.cos(7 * x) * np.exp(-3 * y**2)

    def balance(u: np.ndarray) -> np.ndarray:
        return signal.fftconvolve(1 / (1 + np.exp(-2 * u)), weights, "same") + stimulus - u

    return routes(balance, np.zeros((side, side)))


def fractional_diffusion(n: int = 2**17) -> dict[str, Any]:
    """A fractional Laplacian between insulated ends, by cosine transforms."""
    symbol = (np.pi * np.arange(n) / 200) ** 0.8
    source = 2 + np.sign(np.sin(np.linspace(0, 20, n)))

    def balance(u: np.ndarray) -> np.ndarray:
        return fft.idct(symbol * fft.dct(u)) + np.sinh(u) - source

    return routes(balance, np.zeros(n), lambda r: fft.idct(fft.dct(r.ravel()) / (1 + symbol)))


JOBS = {
    f"free/{job.__name__}": job
    for job in (nonlocal_kernel, spectral, neural_field, fractional_diffusion)
}
