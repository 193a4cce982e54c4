"""Large roots, against an expert's Newton loop with MKL Pardiso or with one PyAMG hierarchy.

That loop gets its Jacobian from lifter, in place of a hand-written one, so only the linear algebra
and the care in stopping differ. Multigrid is a peer only where it converges.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.linalg import LinearOperator, gmres
from suite.repository import problem

import lifter

type Model = tuple[Callable[..., np.ndarray], np.ndarray, tuple[Any, ...]]
type Step = Callable[[csr_matrix, np.ndarray], np.ndarray]

MOST_STEPS = 40


def with_lifter(f: Callable[..., np.ndarray], x0: np.ndarray, args: tuple[Any, ...]) -> float:
    result = lifter.solve(f, x0, args)
    if not result.success:
        raise ArithmeticError(result.message)
    return float(np.linalg.norm(result.x))


def by_hand(
    stepper: Callable[[int], Step], f: Callable[..., np.ndarray], x0: np.ndarray, args: Any
) -> float:
    """Newton's method, in which a large step is halved until the residual falls."""
    system, solve = lifter.freeze(f, x0, args, auto=True), stepper(x0.size)
    x = x0.flatten()
    for _ in range(MOST_STEPS):
        z = system.expand(x)
        G = system.residual(z)
        full = step = -solve(csr_matrix(system.jacobian(z)), G)[: x.size]
        if abs(full).max() > 1e-4 * abs(x).max():
            for _ in range(10):
                if np.linalg.norm(system.residual(system.expand(x + step))) < np.linalg.norm(G):
                    break
                step = step / 2
        x += step
        if abs(full).max() < 1e-8 * abs(x).max():
            return float(np.linalg.norm(x))
    raise ArithmeticError("Newton's method didn't converge")


def pardiso(_: int) -> Step:
    """Only the first matrix is analysed. The wrapper has no public way to ask for that."""
    from pypardiso import PyPardisoSolver

    solver, phases = PyPardisoSolver(), iter([13])

    def solve(matrix: csr_matrix, b: np.ndarray) -> np.ndarray:
        solver.set_phase(next(phases, 23))
        return solver._call_pardiso(matrix, b.reshape(-1, 1).copy()).ravel()

    return solve


def multigrid(size: int) -> Step:
    """GMRES to four digits, with a cycle for the first matrix's local block on the right."""
    from pyamg import ruge_stuben_solver

    cycle = None

    def precondition(v: np.ndarray) -> np.ndarray:
        return np.concatenate([cycle @ v[:size], v[size:]])

    def solve(matrix: csr_matrix, b: np.ndarray) -> np.ndarray:
        nonlocal cycle
        cycle = cycle or ruge_stuben_solver(matrix[:size, :size]).aspreconditioner()
        product = LinearOperator(matrix.shape, lambda v: matrix @ precondition(v), dtype=float)
        return precondition(gmres(product, b, rtol=1e-4, restart=40, maxiter=2)[0])

    return solve


def sample_program(name: str, size: int) -> Model:
    module = problem(name)
    return module.residual, *module.problem(size)


def second_differences(padded: np.ndarray) -> list[np.ndarray]:
    """Along each axis, at the inner points."""
    inner = [slice(1, -1)] * padded.ndim
    return [
        np.diff(padded[(*inner[:axis], slice(None), *inner[axis + 1 :])], 2, axis)
        for axis in range(padded.ndim)
    ]


def laplacian(u: np.ndarray) -> np.ndarray:
    """On the unit square or cube, with zero at its sides."""
    return sum(second_differences(np.pad(u, 1))) * (len(u) + 1) ** 2


def heating_3d(side: int) -> Model:
    def residual(T: np.ndarray) -> np.ndarray:
        source = np.exp(-T)
        return laplacian(T) + 3 * source / (source.sum() / (side + 1) ** 3) ** 2

    return residual, np.zeros((side,) * 3), ()


def stirred_box(n: int = 128, reynolds: float = 100.0) -> Model:
    """Flow under a sliding lid, on a staggered grid. No pressure appears in its own row."""
    faces = n * (n - 1)

    def residual(z: np.ndarray) -> np.ndarray:
        u, v = np.zeros((n + 1, n + 2)), np.zeros((n + 2, n + 1))
        u[1:-1, 1:-1] = z[:faces].reshape(n - 1, n)
        v[1:-1, 1:-1] = z[faces : 2 * faces].reshape(n, n - 1)
        p = z[2 * faces :].reshape(n, n)
        u[:, 0], u[:, -1] = -u[:, 1], 2 - u[:, -2]
        v[0], v[-1] = -v[1], -v[-2]
        along_x = p + (u[1:, 1:-1] + u[:-1, 1:-1]) ** 2 / 4
        along_y = p + (v[1:-1, 1:] + v[1:-1, :-1]) ** 2 / 4
        across = (u[:, 1:] + u[:, :-1]) * (v[1:] + v[:-1]) / 4
        drag_x, drag_y = (sum(second_differences(w)) * n * n / reynolds for w in (u, v))
        force_x = n * (np.diff(along_x, axis=0) + np.diff(across[1:-1], axis=1)) - drag_x
        force_y = n * (np.diff(along_y, axis=1) + np.diff(across[:, 1:-1], axis=0)) - drag_y
        outflow = n * (np.diff(u[:, 1:-1], axis=0) + np.diff(v[1:-1], axis=1))
        outflow[0, 0] = p[0, 0]
        return np.concatenate([force_x, force_y, outflow], axis=None)

    return residual, np.zeros(2 * faces + n * n), ()


def swirling_dye(n: int = 400) -> Model:
    """A dye that reacts in a vortex, by upwind differences at a Péclet number of 500."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, n)] * 2, indexing="ij")
    vx, vy = 500 * y * (1 - x**2), -500 * x * (1 - y**2)
    source = 300 * np.exp(-20 * ((x - 0.4) ** 2 + y**2))

    def residual(c: np.ndarray) -> np.ndarray:
        padded = np.pad(c, 1)
        dx, dy = np.diff(padded[:, 1:-1], axis=0), np.diff(padded[1:-1], axis=1)
        carried = vx * np.where(vx > 0, dx[:-1], dx[1:]) + vy * np.where(
            vy > 0, dy[:, :-1], dy[:, 1:]
        )
        return (n + 1) * carried - laplacian(c) + 20 * c**2 - source

    return residual, np.zeros((n, n)), ()


def layered_aquifer(n: int = 42) -> Model:
    """Seepage through random strata, a hundred times slower across them than along."""
    strata = 10 ** np.random.default_rng(0).uniform(-1, 1, n)

    def residual(head: np.ndarray) -> np.ndarray:
        xx, yy, zz = second_differences(np.pad(head + head**3 / 3, 1))
        return (strata * (xx + yy) + 0.01 * zz) * (n + 1) ** 2 + 5 - head

    return residual, np.zeros((n, n, n)), ()


def sagging_sheet(n: int = 200) -> Model:
    """A clamped square of triangles of springs, which turn as it sags under its weight."""
    x, y = np.meshgrid(*[np.arange(n + 2.0)] * 2, indexing="ij")
    rest = np.stack([x + y / 2, y * 0.75**0.5])
    low, high, every = slice(-1), slice(1, None), slice(None)
    springs = [
        ((low, every), (high, every)),
        ((every, low), (every, high)),
        ((high, low), (low, high)),
    ]

    def residual(moves: np.ndarray) -> np.ndarray:
        places = rest + np.pad(moves, ((0, 0), (1, 1), (1, 1)))
        forces = np.zeros_like(places)
        for start, end in springs:
            span = places[:, *end] - places[:, *start]
            pull = span * (1 - 0.9 / np.hypot(*span))
            forces[:, *start] += pull
            forces[:, *end] -= pull
        forces[1] -= 0.1 / n
        return forces[:, 1:-1, 1:-1]

    return residual, np.zeros((2, n, n)), ()


def kerr_cavity(n: int = 350) -> Model:
    """Light in a medium whose index grows with the intensity. The Jacobian is indefinite."""
    x, y = np.meshgrid(*[np.linspace(0, 1, n)] * 2)
    lamp = 300 * np.exp(-200 * ((x - 0.3) ** 2 + (y - 0.6) ** 2))
    return lambda u: laplacian(u) + 930 * (1 + 0.02 * u**2) * u + lamp, np.zeros((n, n)), ()


def oscillator_network(n: int = 12_000) -> Model:
    """The phases of locked oscillators, on a random network with hubs."""
    random = np.random.default_rng(0)
    i = np.repeat(np.arange(1, n), 3)
    j = (i * random.random(i.size) ** 2).astype(int)
    coupling, rates = random.uniform(0.5, 2, i.size), random.uniform(-1, 1, n)

    def residual(phases: np.ndarray) -> np.ndarray:
        pull = coupling * np.sin(phases[j] - phases[i])
        drift = rates - rates.mean() + np.bincount(i, pull, n) - np.bincount(j, pull, n)
        drift[0] = phases[0]
        return drift

    return residual, np.zeros(n), ()


def catalyst_cube(n: int = 28) -> Model:
    """Two reactants and the temperature in a porous cube, as departures from their outer values."""

    def residual(fields: np.ndarray) -> np.ndarray:
        a, b, T = fields
        rate = 20 * (1 + a) * (1 + b) * np.exp(5 * T / (1 + T))
        return np.stack([laplacian(a) - rate, 2 * laplacian(b) - rate, laplacian(T) + 0.2 * rate])

    return residual, np.zeros((3, n, n, n)), ()


def tools(make: Callable[[], Model], **peers: Callable[[int], Step]) -> dict[str, Any]:
    model = make()
    others = {name: partial(by_hand, stepper, *model) for name, stepper in peers.items()}
    return {"lifter": partial(with_lifter, *model), **others}


def job(make: Callable[..., Model], *args: Any, suits_multigrid: bool = True) -> Any:
    peers = {"pypardiso": pardiso} | ({"pyamg": multigrid} if suits_multigrid else {})
    return partial(tools, partial(make, *args), **peers)


JOBS = {
    "root/heating_2d": job(sample_program, "nonlocal_heating_2d", 250_000),
    "root/reaction_step": job(sample_program, "brusselator_periodic", 131_072),
    "root/freezing_3d": job(sample_program, "freezing_block_3d", 64_000),
    "root/finite_elements": job(
        sample_program, "fem_nonlinear_diffusion", 200_000, suits_multigrid=False
    ),
    "root/stirred_box": job(stirred_box, suits_multigrid=False),
    "root/heating_3d": job(heating_3d, 46),
    "root/swirling_dye": job(swirling_dye),
    "root/layered_aquifer": job(layered_aquifer),
    "root/sagging_sheet": job(sagging_sheet, suits_multigrid=False),
    "root/kerr_cavity": job(kerr_cavity, suits_multigrid=False),
    "root/oscillator_network": job(oscillator_network, suits_multigrid=False),
    "root/catalyst_cube": job(catalyst_cube),
}
