"""Estimate λ in the nonlocal heating equation from a noisy temperature profile.

Every equation reads the sum s, so written as an expression the constraints' Jacobian and the
Lagrangian's Hessian are dense. With s lifted, both have a few entries for each point.

    python examples/estimation.py [--quick] [--plot FILE]
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
from scipy.optimize import Bounds, OptimizeResult

import lifter

SIZES, QUICK_SIZES = (100, 200, 1000, 2000, 4000), (100,)
LARGEST_EXPRESSION = 1000
TRUE_LAMBDA, NOISE = 2.0, 0.03


def heating(x: np.ndarray, lam: float) -> np.ndarray:
    s = np.sum(np.exp(-x))
    u = np.pad(x, 1)
    return u[:-2] - 2 * x + u[2:] + lam * np.exp(-x) / s**2


def measurements(n: int) -> tuple[np.ndarray, np.ndarray]:
    """The true profile, and the same with noise."""
    truth = lifter.solve(heating, np.zeros(n), args=(TRUE_LAMBDA,)).x
    return truth, truth + NOISE * np.random.default_rng(0).standard_normal(n)


def estimate(model: Callable[..., np.ndarray], data: np.ndarray) -> OptimizeResult:
    """Fit p = (x, λ). `auto=False` lifts nothing but what the model names."""
    n = data.size
    result = lifter.minimize(
        lambda p: np.sum((p[:n] - data) ** 2),
        np.append(np.zeros(n), 1.0),
        bounds=Bounds(np.append(np.full(n, -np.inf), 0.0), np.inf),
        constraints={"type": "eq", "fun": lambda p: model(p[:n], p[n])},
        auto=False,
    )
    if not result.success:
        raise RuntimeError(result.message)
    return result


def peak_megabytes() -> float:
    if sys.platform == "win32":
        return float("nan")
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(form: str, n: int) -> list[float]:
    """λ, the seconds of one `minimize` call, and how far it raises this process's peak memory."""
    model = lifter.lift("s")(heating) if form == "lifted" else heating
    estimate(model, measurements(20)[1])  # so that imports aren't counted
    data = measurements(n)[1]
    memory, start = peak_megabytes(), time.perf_counter()
    lam = estimate(model, data).x[-1]
    return [lam, time.perf_counter() - start, peak_megabytes() - memory]


def cells(form: str, n: int) -> str:
    if form == "expression" and n > LARGEST_EXPRESSION:
        return " | |"
    # A fresh process, because a peak of memory can't be reset.
    command = [sys.executable, __file__, "--measure", form, str(n)]
    lam, seconds, memory = json.loads(subprocess.check_output(command))
    return f"{lam:.4f} | {1e3 * seconds:,.0f} | {memory:,.0f}"


def plot(path: str, n: int = 50) -> None:
    from matplotlib.figure import Figure

    truth, data = measurements(n)
    fit = estimate(lifter.lift("s")(heating), data).x
    position = np.linspace(0, 1, n + 2)
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot(position[1:-1], data, "o", color="0.55", markersize=4, label="data")
    axes.plot(position, np.pad(fit[:n], 1), linewidth=2, label=f"fit, λ = {fit[n]:.3f}")
    axes.plot(position, np.pad(truth, 1), "k--", linewidth=1, label=f"truth, λ = {TRUE_LAMBDA:g}")
    axes.set(xlabel="position", ylabel="temperature x", title=f"Nonlocal heating, n = {n}")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description="Estimate λ, lifted and as an expression.")
    parser.add_argument("--quick", action="store_true", help="only the smallest size")
    parser.add_argument("--plot", metavar="FILE", help="save the data, fit and truth at n = 50")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure[0], int(options.measure[1]))))
        return
    print("| n | lifted: λ | ms | MB | expression: λ | ms | MB |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for n in QUICK_SIZES if options.quick else SIZES:
        print(f"| {n} | {cells('lifted', n)} | {cells('expression', n)} |", flush=True)
    if options.plot:
        plot(options.plot)


if __name__ == "__main__":
    main()
