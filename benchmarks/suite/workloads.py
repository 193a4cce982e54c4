"""The functions that every tool differentiates, each written once against a `Namespace`.

Their coefficients don't grow with n, or the stencil would hide a wrong nonlinear term from the
check. Those on square grids are unchanged by transposing the grid, so that row-major and
column-major tools have the same Jacobian.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.namespaces import Namespace

DIFFUSION = 25.0


@dataclass
class Workload:
    function: Callable[[Any, Namespace], Any]
    size: int
    lifts: tuple[str, ...] = ()  # the names that the function passes through `xp.shared`
    as_loop: Callable[[Any, Namespace], Any] | None = None  # what lifter gets in its place


def diffusion_1d(u: Any, xp: Namespace) -> Any:
    wall = xp.constant(np.zeros(1))
    walled = xp.join([wall, u, wall])
    return DIFFUSION * (walled[2:] + walled[:-2] - 2 * u)


def heating(n: int) -> Workload:
    def function(u: Any, xp: Namespace) -> Any:
        source = xp.exp(-u)
        s = xp.shared(xp.sum(source))
        return diffusion_1d(u, xp) + xp.divide(2.0 * n * n, s**2) * source

    return Workload(function, n, ("s",))


def bratu(n: int) -> Workload:
    return Workload(lambda u, xp: diffusion_1d(u, xp) + xp.exp(u), n)


def brusselator(n: int) -> Workload:
    side = math.isqrt(n // 2)
    cells = side * side

    def spread(a: Any, xp: Namespace) -> Any:
        around = xp.roll(a, 1, 0) + xp.roll(a, -1, 0) + xp.roll(a, 1, 1) + xp.roll(a, -1, 1)
        return DIFFUSION * (around - 4 * a)

    def function(x: Any, xp: Namespace) -> Any:
        u, v = xp.square_grid(x[:cells], side), xp.square_grid(x[cells:], side)
        reaction = u * u * v
        rates = spread(u, xp) + reaction - 4.4 * u + 1, spread(v, xp) - reaction + 3.4 * u
        return xp.join([xp.flatten(rate) for rate in rates])

    return Workload(function, 2 * cells)


def minimal_surface(n: int) -> Workload:
    side = math.isqrt(n)

    def function(x: Any, xp: Namespace) -> Any:
        height = xp.square_grid(x, side)
        corner = height[:-1, :-1]
        down, across = height[1:, :-1] - corner, height[:-1, 1:] - corner
        cosine = xp.divide(1.0, xp.sqrt(1 + down**2 + across**2))
        p, q = cosine * down, cosine * across
        return xp.flatten(p[1:, 1:] - p[:-1, 1:] + q[1:, 1:] - q[1:, :-1])

    return Workload(function, side * side)


def weno(n: int) -> Workload:
    def weight(ideal: float, curvature: Any, slope: Any, xp: Namespace) -> Any:
        return xp.divide(ideal, (1e-6 + 13 / 12 * curvature**2 + 0.25 * slope**2) ** 2)

    def function(u: Any, xp: Namespace) -> Any:
        flux = 0.5 * u**2
        f0, f1, f2, f3, f4 = [flux[k : n - 4 + k] for k in range(5)]
        left = weight(0.1, f0 - 2 * f1 + f2, f0 - 4 * f1 + 3 * f2, xp)
        middle = weight(0.6, f1 - 2 * f2 + f3, f1 - f3, xp)
        right = weight(0.3, f2 - 2 * f3 + f4, 3 * f2 - 4 * f3 + f4, xp)
        blend = (
            left * (2 * f0 - 7 * f1 + 11 * f2)
            + middle * (5 * f2 - f1 + 2 * f3)
            + right * (2 * f2 + 5 * f3 - f4)
        )
        face = xp.divide(blend, 6 * (left + middle + right))
        return face[1:] - face[:-1]

    return Workload(function, n)


def graph(n: int) -> Workload:
    """Kuramoto oscillators on 3n random edges."""
    random = np.random.default_rng(0)
    tails = random.integers(n, size=3 * n)
    heads = (tails + random.integers(1, n, size=3 * n)) % n
    coupling = random.uniform(0.5, 1.5, 3 * n)

    def function(phase: Any, xp: Namespace) -> Any:
        flow = xp.constant(coupling) * xp.sin(xp.gather(phase, heads) - xp.gather(phase, tails))
        return xp.scatter(flow, tails, n) - xp.scatter(flow, heads, n)

    return Workload(function, n)


def finite_elements(n: int) -> Workload:
    """Nonlinear diffusion on linear triangles: a jittered grid, cut along random diagonals."""
    side, random = math.isqrt(n), np.random.default_rng(0)
    nodes = np.arange(side * side)
    a = nodes.reshape(side, side)[:-1, :-1].ravel()
    b, c, d = a + 1, a + side + 1, a + side
    flipped = random.random(a.size) < 0.5
    halves = np.where(flipped, [a, b, d], [a, b, c]), np.where(flipped, [b, c, d], [a, c, d])
    corners = np.stack(halves, axis=-1).reshape(3, -1)
    px, py = (np.divmod(nodes, side) + random.uniform(-0.2, 0.2, (2, nodes.size)))[:, corners]
    # The shape functions' gradients, each times the root of its triangle's area.
    dx, dy = py[[1, 2, 0]] - py[[2, 0, 1]], px[[2, 0, 1]] - px[[1, 2, 0]]
    scale = np.sqrt(2 * abs(dx[0] * dy[1] - dx[1] * dy[0]))
    dx, dy = dx / scale, dy / scale

    def function(u: Any, xp: Namespace) -> Any:
        u0, u1, u2 = [xp.gather(u, corner) for corner in corners]
        bx, by = [xp.constant(row) for row in dx], [xp.constant(row) for row in dy]
        conductivity = 1 + ((u0 + u1 + u2) / 3) ** 2
        qx = conductivity * (bx[0] * u0 + bx[1] * u1 + bx[2] * u2)
        qy = conductivity * (by[0] * u0 + by[1] * u1 + by[2] * u2)
        loads = [xp.scatter(bx[k] * qx + by[k] * qy, corners[k], nodes.size) for k in range(3)]
        return loads[0] + loads[1] + loads[2]

    return Workload(function, nodes.size)


def chemistry(n: int) -> Workload:
    """A flame of four fields, with three modified Arrhenius rates and fractional orders."""
    cells = n // 4

    def function(x: Any, xp: Namespace) -> Any:
        fields = [x[k * cells : (k + 1) * cells] for k in range(4)]
        fuel, oxygen, radical, heat = fields
        t = 1 + heat
        coldness = xp.divide(1.0, t)
        start = 40 * t**0.6 * xp.exp(-4 * coldness) * fuel**0.7 * oxygen**1.3
        branch = 90 * t**2.7 * xp.exp(-2 * coldness) * fuel * radical
        end = 30 * t**-0.8 * xp.exp(-0.3 * coldness) * radical**2 * (1 - xp.exp(-5 * oxygen))
        sources = -start - branch, -start - end, 2 * start + branch - 2 * end, 3 * end + branch
        return xp.join([diffusion_1d(fields[k], xp) + sources[k] for k in range(4)])

    return Workload(function, 4 * cells)


def three_lifts(n: int) -> Workload:
    """A nonlocal reaction in which every cell reads three sums."""
    position = np.linspace(0, 1, n)

    def function(u: Any, xp: Namespace) -> Any:
        squares, t = u * u, xp.constant(position)
        mass = xp.shared(xp.sum(u))
        energy = xp.shared(xp.sum(squares))
        moment = xp.shared(xp.sum(t * xp.sin(u)))
        growth = xp.divide(mass, energy) * u - (moment / n) * (squares * u)
        return diffusion_1d(u, xp) + growth

    return Workload(function, n, ("mass", "energy", "moment"))


def stencil_3d(n: int) -> Workload:
    """Seven-point diffusion whose conductivity depends on the unknown."""
    side = round(n ** (1 / 3))
    inner = (slice(1, -1),) * 3
    shifts = slice(None, -2), slice(2, None)
    neighbours = [
        (*inner[:axis], shift, *inner[axis + 1 :]) for axis in range(3) for shift in shifts
    ]

    def function(u: Any, xp: Namespace) -> Any:
        k = 1 + u * u
        u_here, k_here = xp.cube_part(u, side, inner), xp.cube_part(k, side, inner)
        fluxes = [
            (xp.cube_part(k, side, part) + k_here) * (xp.cube_part(u, side, part) - u_here)
            for part in neighbours
        ]
        return xp.flatten(sum(fluxes[1:], fluxes[0]))

    return Workload(function, side**3)


def scalar_loop(n: int) -> Workload:
    """Bratu again. lifter gets a Python loop; the peers get it vectorised, their fastest route."""

    def loop(u: Any, xp: Namespace) -> Any:
        rows = np.empty(n)
        for i in range(n):
            left = u[i - 1] if i > 0 else 0.0
            right = u[i + 1] if i < n - 1 else 0.0
            rows[i] = DIFFUSION * (left + right - 2 * u[i]) + math.exp(u[i])
        return rows

    return Workload(bratu(n).function, n, as_loop=loop)


WORKLOADS = {
    make.__name__: make
    for make in (
        heating,
        bratu,
        brusselator,
        minimal_surface,
        weno,
        graph,
        finite_elements,
        chemistry,
        three_lifts,
        stencil_3d,
        scalar_loop,
    )
}
