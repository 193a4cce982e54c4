"""The stiff nonlocal ODE of examples/stiff_ode.py, against SciPy's BDF with a dense Jacobian."""

import runpy
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp

import lifter

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "stiff_ode.py"))


def dense_jacobian(t: float, y: np.ndarray, gain: float) -> np.ndarray:
    matrix = np.outer(y, y * (-2 * gain / (len(y) + 1)))
    band = EXAMPLE["tridiagonal_part"](t, y, gain).tocoo()
    matrix[band.row, band.col] += band.data
    return matrix


def integrate(n: int, rtol: float = 1e-6, **options: Any) -> tuple[float, np.ndarray]:
    """The seconds taken, tracing and analysis included, and y at t = 1."""
    y0 = np.sqrt(0.4) * np.sin(np.pi * np.arange(1, n + 1) / (n + 1))
    options |= {"args": (EXAMPLE["GAIN"],), "t_eval": [1], "rtol": rtol, "atol": 1e-3 * rtol}
    start = time.perf_counter()
    result = solve_ivp(EXAMPLE["rhs"], (0, 1), y0, **options)
    seconds = time.perf_counter() - start
    assert result.success, result.message
    return seconds, result.y[:, -1]


def main() -> None:
    integrate(100, method=lifter.BDF)  # imports are not timed
    n = 2000
    seconds, y = integrate(n, method=lifter.BDF)
    dense_seconds, dense_y = integrate(n, method="BDF", jac=dense_jacobian)
    reference = integrate(n, 1e-10, method=lifter.Radau)[1]
    error, dense_error = abs(y - reference).max(), abs(dense_y - reference).max()
    assert dense_error < 1e-5 and error < 1.5 * dense_error

    print("| What | lifter.BDF | Against | Ratio | Target |\n|---|--:|--:|--:|--:|")
    print(
        f"| SciPy's BDF, exact dense Jacobian, n = {n:,} (errors {error:.1e} and "
        f"{dense_error:.1e}) | {seconds:.3f} s | {dense_seconds:.2f} s "
        f"| {dense_seconds / seconds:.0f}x faster | 50x |"
    )
    (small, coarse), (large, fine) = (integrate(n, method=lifter.BDF) for n in (10_000, 100_000))
    assert abs(coarse.max() - fine.max()) < 1e-5
    print(
        f"| n = 100,000 against n = 10,000 | {large:.2f} s | {small:.3f} s "
        f"| {large / small:.1f}x the time | about 10x |"
    )


if __name__ == "__main__":
    main()
