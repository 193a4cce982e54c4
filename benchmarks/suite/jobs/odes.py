"""Stiff ODEs, against LSODA, CVODE and CasADi. CVODE is given the pattern for nothing.

Each model is `rhs(y, xp)`, where `xp` is NumPy or its likeness in CasADi.
"""

from collections.abc import Callable
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import integrate, sparse

import lifter

type Tools = dict[str, Callable[[], float]]

NUMPY = SimpleNamespace(
    exp=np.exp, concatenate=np.concatenate, array=np.array, constant=lambda A: A
)
RTOL, ATOL, MOST_STEPS = 1e-6, 1e-9, 10**5
DENSE, SCALAR_GRAPH = 20, 3000  # sizes up to which a dense Jacobian, and CasADi's SX, are quicker


def routes(
    rhs: Callable[..., Any],
    y0: np.ndarray,
    end: float,
    repeats: int = 1,
    band: int | None = None,
    krylov: bool = False,
) -> Tools:
    """`band` is the Jacobian's half width. With `krylov`, CVODE also runs without any matrix."""

    def f(t: float, y: np.ndarray) -> Any:
        return rhs(y, NUMPY)

    def ours() -> np.ndarray:
        result = lifter.integrate(f, (0, end), y0, t_eval=[end], rtol=RTOL, atol=ATOL)
        if not result.success:
            raise ArithmeticError(result.message)
        return result.y

    def lsoda() -> np.ndarray:
        options = {"rtol": RTOL, "atol": ATOL, "mxstep": MOST_STEPS, "ml": band, "mu": band}
        return integrate.odeint(f, y0, [0, end], tfirst=True, **options)[-1]

    def cvode(**options: Any) -> np.ndarray:
        from sksundae.cvode import CVODE

        options |= {"rtol": RTOL, "atol": ATOL, "max_num_steps": MOST_STEPS}
        solver = CVODE(lambda t, y, out: np.copyto(out, f(t, y)), **options)
        return solver.solve(np.linspace(0, end, 3), y0).y[-1]

    def casadi() -> np.ndarray:
        import casadi as ca

        xp = SimpleNamespace(exp=ca.exp, concatenate=ca.vcat, array=ca.vcat, constant=ca.DM)
        y = (ca.SX if y0.size < SCALAR_GRAPH else ca.MX).sym("y", y0.size)
        options = {"reltol": RTOL, "abstol": ATOL, "max_num_steps": MOST_STEPS}
        run = ca.integrator("run", "cvodes", {"x": y, "ode": rhs(y, xp)}, 0, end, options)
        return run(x0=y0)["xf"].full()

    runs: dict[str, Callable[[], np.ndarray]] = {"lifter": ours}
    if y0.size <= DENSE or band:
        runs["LSODA"] = lsoda
    if find_spec("sksundae"):
        matrix: dict[str, Any] = {}
        if y0.size > DENSE:
            pattern = abs(lifter.jacobian(f, wrt=1)(0.0, y0 + 0.1))
            matrix = {"linsolver": "sparse", "sparsity": sparse.csc_matrix(pattern)}
        runs["CVODE"] = lambda: cvode(**matrix)
        if krylov:
            runs["CVODE with GMRES"] = lambda: cvode(linsolver="gmres")
    if find_spec("casadi"):
        runs["CasADi"] = casadi
    return {
        name: lambda run=run: sum(np.linalg.norm(run()) for _ in range(repeats))
        for name, run in runs.items()
    }


def three_species() -> Tools:
    """Robertson's reaction, 30 times."""

    def rhs(y: Any, xp: Any) -> Any:
        slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return xp.array([-slow, slow - fast, fast])

    return routes(rhs, np.array([1.0, 0, 0]), 1e5, repeats=30)


def reacting_line(n: int = 20_000) -> Tools:
    a = (n + 1) ** 2 / 50

    def rhs(y: Any, xp: Any) -> Any:
        u, v, one = y[:n], y[n:], np.ones(1)
        U, V, r = xp.concatenate([one, u, one]), xp.concatenate([3 * one, v, 3 * one]), u * u * v
        du, dv = U[:n] - 2 * u + U[2:], V[:n] - 2 * v + V[2:]
        return xp.concatenate([1 + r - 4 * u + a * du, 3 * u - r + a * dv])

    wave = np.sin(2 * np.pi * np.arange(1, n + 1) / (n + 1))
    return routes(rhs, np.r_[1 + wave, np.full(n, 3.0)], 10)


def reacting_square(n: int = 64) -> Tools:
    ring = sparse.diags_array([1.0, 1, -2, 1, 1], offsets=[1 - n, -1, 0, 1, n - 1], shape=(n, n))
    laplacian, grid = sparse.csc_matrix(0.1 * n * n * sparse.kronsum(ring, ring)), np.arange(n) / n

    def rhs(y: Any, xp: Any) -> Any:
        u, v, D = y[: n * n], y[n * n :], xp.constant(laplacian)
        r = u * u * v
        return xp.concatenate([1 + r - 4.4 * u + D @ u, 3.4 * u - r + D @ v])

    bump = (grid * (1 - grid)) ** 1.5
    return routes(rhs, np.r_[22 * np.repeat(bump, n), 27 * np.tile(bump, n)], 11.5, krylov=True)


def line_as_a_loop(n: int = 200) -> Tools:
    a = (n + 1) ** 2 / 50

    def rhs(y: Any, xp: Any) -> Any:
        slopes = []
        for i in range(n):
            u, v = y[2 * i], y[2 * i + 1]
            u0, v0 = (y[2 * i - 2], y[2 * i - 1]) if i else (1.0, 3.0)
            u1, v1 = (y[2 * i + 2], y[2 * i + 3]) if i < n - 1 else (1.0, 3.0)
            slopes.append(1 + u * u * v - 4 * u + a * (u0 - 2 * u + u1))
            slopes.append(3 * u - u * u * v + a * (v0 - 2 * v + v1))
        return xp.array(slopes)

    wave = np.sin(2 * np.pi * np.arange(1, n + 1) / (n + 1))
    return routes(rhs, np.column_stack([1 + wave, np.full(n, 3.0)]).ravel(), 10, band=2)


def relaxation_oscillator() -> Tools:
    """Van der Pol's triode over two periods, 10 times."""

    def rhs(y: Any, xp: Any) -> Any:
        return xp.array([y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]])

    return routes(rhs, np.array([2.0, 0]), 3000, repeats=10)


def nerve_fibre(n: int = 10_000) -> Tools:
    """A pulse on FitzHugh and Nagumo's cable."""
    x, h = np.linspace(0, 60, n, retstep=True)

    def rhs(y: Any, xp: Any) -> Any:
        v, w = y[:n], y[n:]
        V = xp.concatenate([v[:1], v, v[n - 1 :]])
        spread = (V[:n] - 2 * v + V[2:]) / h**2
        return xp.concatenate([spread + v * (1 - v) * (v - 0.1) - w, 0.005 * (v - 2.5 * w)])

    return routes(rhs, np.r_[np.exp(-((x / 6) ** 2)), np.zeros(n)], 80)


def _walled(n: int, dimensions: int) -> Any:
    """The Laplacian on a unit box whose walls are held at zero."""
    line = total = sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(n, n))
    for _ in range(dimensions - 1):
        total = sparse.kronsum(total, line)
    return sparse.csc_matrix((n + 1) ** 2 * total)


def smouldering_cube(n: int = 24) -> Tools:
    """Frank-Kamenetskii's self-heating, just short of ignition."""
    laplacian = _walled(n, 3)

    def rhs(y: Any, xp: Any) -> Any:
        return xp.constant(laplacian) @ y + 9.5 * xp.exp(y)

    return routes(rhs, np.zeros(n**3), 2, krylov=True)


def groundwater(n: int = 150) -> Tools:
    """Boussinesq's equation for a water table under rain."""
    laplacian = _walled(n, 2)
    rain = np.kron(*[np.exp(-40 * (np.linspace(0, 1, n) - 0.4) ** 2)] * 2)

    def rhs(y: Any, xp: Any) -> Any:
        return xp.constant(laplacian) @ (0.1 * y + y * y / 2) + 20 * rain

    return routes(rhs, np.zeros(n * n), 3, krylov=True)


def distillation_as_a_loop(trays: int = 400) -> Tools:
    """A binary column with constant molar flows, fed at its middle."""
    feed, vapour, reflux, purity = trays // 2, 3.0, 2.5, 0.5

    def rhs(x: Any, xp: Any) -> Any:
        boiled = [1.05 * x[i] / (1 + 0.05 * x[i]) for i in range(trays)]
        slopes = [vapour * (boiled[1] - x[0]) / 10]
        for i in range(1, trays - 1):
            above, below = reflux + (i > feed), reflux + (i >= feed)
            liquid = above * x[i - 1] - below * x[i] + (purity if i == feed else 0.0)
            slopes.append(liquid + vapour * (boiled[i + 1] - boiled[i]))
        last = trays - 1
        leaving = (reflux + 1 - vapour) * x[last] + vapour * boiled[last]
        return xp.array([*slopes, ((reflux + 1) * x[last - 1] - leaving) / 10])

    return routes(rhs, np.full(trays, purity), 20_000, band=1)


JOBS = {
    f"ode/{job.__name__}": job
    for job in (
        *(three_species, reacting_line, reacting_square, line_as_a_loop),
        *(relaxation_oscillator, nerve_fibre, smouldering_cube, groundwater),
        distillation_as_a_loop,
    )
}
