"""The cost of `linearize`'s products and of `factors`, in plain calls of the function."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import lifter


def heating(x: np.ndarray, lam: float = 2.0) -> np.ndarray:
    h = 1 / (len(x) + 1)
    s = np.sum(np.exp(-x))
    u = np.pad(x, 1)
    return (u[:-2] - 2 * x + u[2:]) / h**2 + lam * np.exp(-x) / (h * s) ** 2


def bratu(x: np.ndarray, lam: float = 2.0) -> list[float]:
    n = len(x)
    h = 1 / (n + 1)
    return [
        ((x[i - 1] if i else 0.0) - 2 * x[i] + (x[i + 1] if i + 1 < n else 0.0)) / h**2
        + lam * math.exp(x[i])
        for i in range(n)
    ]


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def row(
    what: str, work: Callable[[], Any], plain: Callable[[], Any], repeats: int, target: str = ""
) -> None:
    """Time the two in turn, so that both see the same machine, and keep the best of each."""
    ours, theirs = np.min([(seconds(work), seconds(plain)) for _ in range(repeats)], axis=0)
    print(f"| {what} | {1e3 * ours:,.1f} | {1e3 * theirs:,.1f} | {ours / theirs:.1f} | {target} |")


def main() -> None:
    print("| What | ms | Plain call, ms | Plain calls | Target |\n|---|--:|--:|--:|--:|")
    random = np.random.default_rng(0)
    x, v = random.random((2, 1_000_000))
    J = lifter.linearize(heating, x)
    for what, work, repeats, target in [
        ("`J @ v`", lambda: J @ v, 15, "3"),
        ("`J.T @ w`", lambda: J.T @ v, 15, "3"),
        ("`J.solve(b)`, once factored", lambda: J.solve(v), 4, ""),
        ("`J.T.solve(g)`, once factored", lambda: J.T.solve(v), 4, ""),
        ("`linearize` at a new point", lambda: lifter.linearize(heating, v), 4, ""),
    ]:
        row(f"{what}, heating, n = 1e6", work, lambda: heating(x), repeats, target)

    y = random.random(100_000)
    problem = "scalar-loop Bratu, n = 1e5"
    row(f"`factors`, {problem}", lambda: lifter.factors(bratu, y), lambda: bratu(y), 3, "50")
    row(f"its `.jacobian()`, {problem}", lifter.factors(bratu, y).jacobian, lambda: bratu(y), 3)


if __name__ == "__main__":
    main()
