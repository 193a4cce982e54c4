"""The estimation of examples/estimation.py, against CasADi, hand-written code and sparsediffpy.

Every solve is timed from nothing, tracing and analysis included; only imports are left out.
"""

import gc
import json
import runpy
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import casadi
import numpy as np
import sparsediffpy
import unopy
from scipy.optimize import Bounds

import lifter
from lifter_runtime.planning.cache import plans

EXAMPLE_FILE = str(Path(__file__).parents[1] / "examples" / "estimation.py")
EXAMPLE = runpy.run_path(EXAMPLE_FILE)
heating = lifter.lift("s")(EXAMPLE["heating"])


def with_lifter(data: np.ndarray) -> float:
    n = data.size
    result = lifter.minimize(
        lambda p: np.sum((p[:n] - data) ** 2),
        np.append(np.zeros(n), 1.0),
        bounds=Bounds(np.append(np.full(n, -np.inf), 0.0), np.inf),
        constraints={"type": "eq", "fun": lambda p: heating(p[:n], p[n])},
    )
    assert result.success, result.message
    return result.x[n]


def lifted_by_hand(n: int) -> tuple[np.ndarray, np.ndarray]:
    """The start and the lower bounds of z = (x, λ, s)."""
    return np.append(np.zeros(n), [1.0, n]), np.append(np.full(n, -np.inf), [0.0, -np.inf])


def with_casadi(data: np.ndarray) -> float:
    n = data.size
    z = casadi.MX.sym("z", n + 2)
    x, lam, s = z[:n], z[n], z[n + 1]
    e, u = casadi.exp(-x), casadi.vertcat(0, x, 0)
    rows = casadi.vertcat(u[:-2] - 2 * x + u[2:] + lam * e / s**2, s - casadi.sum1(e))
    quiet = {"print_time": False, "ipopt.print_level": 0, "ipopt.sb": "yes"}
    solver = casadi.nlpsol("fit", "ipopt", {"x": z, "f": casadi.sumsqr(x - data), "g": rows}, quiet)
    start, lower = lifted_by_hand(n)
    solution = solver(x0=start, lbx=lower, lbg=0, ubg=0)
    assert solver.stats()["success"]
    return float(solution["x"][n])


def with_uno(data: np.ndarray) -> float:
    n = data.size
    i, at_lam, at_s = np.arange(n), np.full(n, n), np.full(n, n + 1)

    def gradient(z: np.ndarray, out: np.ndarray, _: Any) -> None:
        out[:n], out[n:] = 2 * (z[:n] - data), 0.0

    def constraints(z: np.ndarray, out: np.ndarray, _: Any) -> None:
        x, e = z[:n], np.exp(-z[:n])
        out[:n], out[n] = z[n] / z[n + 1] ** 2 * e - 2 * x, z[n + 1] - e.sum()
        out[1:n] += x[:-1]
        out[: n - 1] += x[1:]

    def jacobian(z: np.ndarray, out: np.ndarray, _: Any) -> None:
        e, lam, s = np.exp(-z[:n]), z[n], z[n + 1]
        out[: 4 * n] = np.concatenate([-2 - lam / s**2 * e, e / s**2, -2 * lam / s**3 * e, e])
        out[4 * n :] = 1.0

    def hessian(z: np.ndarray, sigma: float, mu: np.ndarray, out: np.ndarray, _: Any) -> None:
        e, lam, s = np.exp(-z[:n]), z[n], z[n + 1]
        w = mu[:n] * e
        corner = [-2 * w.sum() / s**3, 6 * lam * w.sum() / s**4]
        diagonal = 2 * sigma + lam / s**2 * w - mu[n] * e
        out[:] = np.concatenate([diagonal, -w / s**2, 2 * lam / s**3 * w, corner])

    start, lower = lifted_by_hand(n)
    model = unopy.Model(unopy.PROBLEM_NONLINEAR, n + 2, lower, np.full(n + 2, np.inf))
    model.set_objective(unopy.MINIMIZE, lambda z, _: np.sum((z[:n] - data) ** 2), gradient)
    rows = np.concatenate([i, i, i, at_lam, i[1:], i[:-1], [n]])
    columns = np.concatenate([i, at_lam, at_s, i, i[:-1], i[1:], [n + 1]])
    zero = np.zeros(n + 1)
    model.set_constraints(n + 1, constraints, zero, zero, rows.size, rows, columns, jacobian)
    rows = np.concatenate([i, at_lam, at_s, [n + 1, n + 1]])
    columns = np.concatenate([i, i, i, [n, n + 1]])
    model.set_lagrangian_hessian(rows.size, unopy.LOWER_TRIANGLE, rows, columns, hessian)
    model.set_lagrangian_sign_convention(unopy.MULTIPLIER_POSITIVE)
    model.set_initial_primal_iterate(start)
    solver = unopy.UnoSolver()
    solver.set_preset("ipopt")
    solver.set_option("linear_solver", "SSIDS")
    solver.set_option("logger", "SILENT")
    result = solver.optimize(model)
    assert result.solution_status.name == "FEASIBLE_KKT_POINT"
    return result.primal_solution[n]


def compare(label: str, peer: Callable[[np.ndarray], float], n: int, target: str) -> None:
    data, seconds = EXAMPLE["measurements"](n)[1], {with_lifter: np.inf, peer: np.inf}
    for _ in range(5):
        estimates = []
        for solve in seconds:
            plans._plans.clear()
            gc.collect()
            start = time.perf_counter()
            estimates.append(solve(data))
            seconds[solve] = min(seconds[solve], time.perf_counter() - start)
        assert abs(estimates[0] - estimates[1]) < 1e-5, estimates
    row(f"`minimize` against {label}, n = {n:,}", seconds[with_lifter], seconds[peer], target)


def compare_hessians(n: int) -> None:
    rng = np.random.default_rng(0)
    data, weights = rng.random(n), np.append(1.0, rng.standard_normal(n + 1))

    def stacked(p: np.ndarray) -> np.ndarray:
        return np.append(np.sum((p[:n] - data) ** 2), heating(p[:n], p[n]))

    system = lifter.freeze(stacked, np.ones(n + 1))
    points = [system.expand(p) for p in 0.1 + rng.random((2, n + 1))]
    out = system.hessian(points[0], weights)

    sd, zero = sparsediffpy, np.zeros((1, 1))
    scope = sd.Scope()
    x, lam, s = scope.Variable(n, 1), scope.Variable(1, 1), scope.Variable(1, 1)
    e, u = sd.exp(-x), sd.vstack([zero, x, zero])
    rows = [u[:-2] - 2 * x + u[2:] + (lam * s**-2) * e, s - sd.sum(e)]
    problem = sd.Problem(sd.sum((x - data[:, np.newaxis]) ** 2), rows)

    def theirs(z: np.ndarray) -> Any:
        scope.set_values(z)
        return problem.hessian(1.0, weights[1:])

    def ours(z: np.ndarray) -> Any:
        return system.hessian(z, weights, out=out)

    assert abs(ours(points[1]) - theirs(points[1])).max() < 1e-10
    seconds = {ours: np.inf, theirs: np.inf}
    for evaluate in seconds:
        for repeat in range(200):  # two points in turn, so that no cache can answer
            start = time.perf_counter()
            evaluate(points[repeat % 2])
            seconds[evaluate] = min(seconds[evaluate], time.perf_counter() - start)
    row(f"warm Lagrangian Hessian against sparsediffpy, n = {n:,}", *seconds.values(), "2x")


def compare_memory(small: int, large: int) -> None:
    command = [sys.executable, EXAMPLE_FILE, "--measure", "lifted"]
    less, more = (
        json.loads(subprocess.check_output([*command, str(n)]))[2] for n in (small, large)
    )
    print(
        f"| added peak memory, n = {large:,} against {small:,} | {more:.0f} MB | {less:.0f} MB "
        f"| {more / less:.1f}x the memory | about {large // small}x |"
    )


def row(label: str, ours: float, theirs: float, target: str) -> None:
    times = f"{1e3 * ours:,.2f} ms | {1e3 * theirs:,.2f} ms"
    print(f"| {label} | {times} | {theirs / ours:.2f}x the speed | {target} |", flush=True)


def main() -> None:
    print("| What | lifter | Against | Ratio | Target |\n|---|--:|--:|--:|--:|")
    compare_memory(20_000, 100_000)  # first: a child's peak starts at this process's
    for solve in (with_lifter, with_casadi, with_uno):
        solve(EXAMPLE["measurements"](50)[1])
    compare("CasADi MX with Ipopt", with_casadi, 1000, "2x")
    compare("CasADi MX with Ipopt", with_casadi, 4000, "10x")
    compare("Uno with hand-written derivatives", with_uno, 4000, "0.67x")
    compare("Uno with hand-written derivatives", with_uno, 20_000, "0.67x")
    compare_hessians(100_000)


if __name__ == "__main__":
    main()
