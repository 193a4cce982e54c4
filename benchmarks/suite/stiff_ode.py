"""The stiff nonlocal ODE of examples/stiff_ode.py, against SciPy, and the cost of a mass matrix."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.integrate import solve_ivp

import lifter
from suite.isolation import Result
from suite.repository import example
from suite.session import WHOLE_SECTION, Report, Session
from suite.tables import comparison, cost_row, figure, size_label, speedup_row
from suite.timing import load_lifter, timed

EXAMPLE = example("stiff_ode")


def dense_jacobian(t: float, y: np.ndarray, gain: float) -> np.ndarray:
    matrix = np.outer(y, y * (-2 * gain / (len(y) + 1)))
    band = EXAMPLE.tridiagonal_part(t, y, gain).tocoo()
    matrix[band.row, band.col] += band.data
    return matrix


def integrate(n: int, rtol: float = 1e-6, **options: Any) -> tuple[float, np.ndarray]:
    """The seconds taken, tracing and analysis included, and y at t = 1."""
    y0 = np.sqrt(0.4) * np.sin(np.pi * np.arange(1, n + 1) / (n + 1))
    options |= {"args": (EXAMPLE.GAIN,), "t_eval": [1], "rtol": rtol, "atol": 1e-3 * rtol}
    seconds, result = timed(lambda: solve_ivp(EXAMPLE.rhs, (0, 1), y0, **options))
    assert result.success, result.message
    return seconds, result.y[:, -1]


def measure(n: int, large: int) -> Result:
    integrate(100, method=lifter.BDF)  # imports are not timed
    seconds, y = integrate(n, method=lifter.BDF)
    dense_seconds, dense_y = integrate(n, method="BDF", jac=dense_jacobian)
    reference = integrate(n, 1e-10, method=lifter.Radau)[1]
    error, dense_error = abs(y - reference).max(), abs(dense_y - reference).max()
    assert dense_error < 1e-5 and error < 1.5 * dense_error

    coarse_seconds, coarse = integrate(large // 10, method=lifter.BDF)
    fine_seconds, fine = integrate(large, method=lifter.BDF)
    assert abs(coarse.max() - fine.max()) < 1e-5
    return {
        "seconds": seconds,
        "error of lifter": error,
        "dense": dense_seconds,
        "error of dense": dense_error,
        "coarse": coarse_seconds,
        "fine": fine_seconds,
    }


def with_mass(n: int, kind: str) -> Result:
    """Reaction and diffusion by linear elements: lumped, with a mass, or with a constraint too."""
    h, x = 1 / (n - 1), np.linspace(0, 1, n)
    weights = h * np.r_[0.5, np.ones(n - 2), 0.5]
    mass = sparse.diags_array([h / 6, 2 * weights / 3, h / 6], offsets=[-1, 0, 1], shape=(n, n))
    y0, scale = 0.1 + 0.5 * np.cos(3 * np.pi * x), 1 / weights if kind == "lumped" else 1.0

    def rhs(t: float, y: np.ndarray) -> np.ndarray:
        u = y[:n]
        growth = weights * (u - u**3)
        balance = np.diff(np.pad(np.diff(u), 1)) * (1e-3 / h) + growth
        if kind == "DAE":
            return np.append(balance - weights * y[n], y[n] - np.sum(growth))
        return scale * (balance - weights * np.sum(growth))

    if kind == "DAE":
        mass, y0 = sparse.block_diag([mass, [[0.0]]]), np.append(y0, 0.0)
    options = {"mass": None if kind == "lumped" else mass, "t_eval": [2], "rtol": 1e-5}
    load_lifter(solvers=False)
    lifter.integrate(lambda t, y: -y, (0, 1), np.ones(200))  # imports are not timed
    seconds, result = timed(lambda: lifter.integrate(rhs, (0, 2), y0, **options))
    assert result.success, result.message
    assert abs(weights @ result.y[:n, 0] - 0.1) < 1e-4
    return {"seconds": seconds}


def mass_rows(session: Session) -> list[Any]:
    sizes = (1000, 10_000) if session.quick else (10_000, 100_000, 1_000_000)
    seconds = {
        (n, kind): figure(
            session.measure(("stiff_ode", str(n), kind), with_mass, n, kind, seconds=WHOLE_SECTION),
            "seconds",
        )
        for n in sizes
        for kind in ("lumped", "mass", "DAE")
    }
    rows = []
    for kind, words in {"mass": "a mass matrix", "DAE": "a DAE"}.items():
        for n in sizes:
            what = f"`integrate` with {words}, n = {size_label(n)}, against the lumped ODE"
            rows.append(cost_row(what, seconds[n, kind], seconds[n, "lumped"]))
        growth = f"the same at n = {size_label(sizes[-1])}, against n = {size_label(sizes[-2])}"
        rows.append(cost_row(growth, seconds[sizes[-1], kind], seconds[sizes[-2], kind]))
    return rows


def run(session: Session) -> Report:
    n, large = (200, 10_000) if session.quick else (2000, 100_000)
    result = session.measure(("stiff_ode",), measure, n, large, seconds=WHOLE_SECTION)
    what = f"n = {size_label(n)}, against SciPy's BDF with an exact dense Jacobian"
    growth = f"n = {size_label(large)}, against n = {size_label(large // 10)}"
    rows = [speedup_row(what, result, figure(result, "dense"))]
    if "failed" not in result:
        errors = f"{result['error of lifter']:.1e}", f"{result['error of dense']:.1e}"
        rows.append(["their errors", *errors, ""])
    rows.append(cost_row(growth, figure(result, "fine"), figure(result, "coarse")))
    return Report(comparison(rows + mass_rows(session)))
