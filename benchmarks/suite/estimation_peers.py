"""The estimation problem for CasADi, Uno and sparsediffpy, lifted by hand."""

from collections.abc import Callable
from typing import Any

import casadi
import numpy as np
import sparsediffpy
import unopy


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


def sparsediffpy_hessian(data: np.ndarray, multipliers: np.ndarray) -> Callable[[np.ndarray], Any]:
    """The Hessian of the Lagrangian, as a function of z."""
    n = data.size
    sd, zero = sparsediffpy, np.zeros((1, 1))
    x, lam, s = sd.Variable(n, 1), sd.Variable(1, 1), sd.Variable(1, 1)
    e, u = sd.exp(-x), sd.vstack([zero, x, zero])
    rows = [u[:-2] - 2 * x + u[2:] + (lam * s**-2) * e, s - sd.sum(e)]
    problem = sd.Problem(sd.sum((x - data[:, np.newaxis]) ** 2), rows)

    def hessian(z: np.ndarray) -> Any:
        problem.set_values(z)
        return problem.hessian(1.0, multipliers)

    return hessian
