"""A reaction-diffusion equation whose stiffest term is nonlocal.

A controller of high gain holds the mean of y² at a moving target. It acts on every point and reads
every point, so the Jacobian is dense. Its fast mode lies wholly in that dense part: with only the
tridiagonal part, an implicit method is no better than an explicit one.
"""

import time
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp
from scipy.sparse import csc_array, diags_array

import lifter

DIFFUSION, GAIN = 0.01, 1e5


def excess(t: float, y: np.ndarray) -> float:
    return np.sum(y**2) / (len(y) + 1) - 0.2 - 0.1 * np.sin(6 * t)


def rhs(t: float, y: np.ndarray, gain: float) -> np.ndarray:
    u = np.pad(y, 1)
    diffusion = DIFFUSION * (len(y) + 1) ** 2 * (u[:-2] - 2 * y + u[2:])
    return diffusion + y * (1 - y) - gain * excess(t, y) * y


def tridiagonal_part(t: float, y: np.ndarray, gain: float) -> csc_array:
    """The Jacobian with the sum held fixed, as one might write it to keep it sparse."""
    side = np.full(len(y) - 1, DIFFUSION * (len(y) + 1) ** 2)
    middle = -2 * side[0] + 1 - 2 * y - gain * excess(t, y)
    return diags_array([side, middle, side], offsets=[-1, 0, 1], format="csc")


def integrate(label: str, n: int, end: float, **options: Any) -> None:
    y0 = np.sqrt(0.4) * np.sin(np.pi * np.arange(1, n + 1) / (n + 1))
    start = time.perf_counter()
    result = solve_ivp(rhs, (0, end), y0, args=(GAIN,), rtol=1e-6, atol=1e-9, **options)
    seconds = time.perf_counter() - start
    if not result.success:
        raise RuntimeError(result.message)
    print(
        f"{label:30} {n:7,} {end:5} {result.t.size - 1:6,} {result.nlu:8,} {seconds:8.2f}"
        f" {result.y[:, -1].max():9.6f}"
    )


if __name__ == "__main__":
    print(f"{'':30} {'n':>7} {'to t':>5} {'steps':>6} {'factors':>8} {'seconds':>8} {'max y':>9}")
    integrate("SciPy's BDF, tridiagonal part", 200, 0.02, method="BDF", jac=tridiagonal_part)
    integrate("lifter.BDF", 200, 0.02, method=lifter.BDF)
    integrate("lifter.BDF", 10_000, 1, method=lifter.BDF)
    integrate("lifter.Radau", 10_000, 1, method=lifter.Radau)
