"""Generated Jacobians with hard spectra. Each family gives a sparse matrix of about n unknowns."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigvals

from lifter_runtime.linalg.lifted import LiftedMatrix


def line(n, lower=1.0, middle=-2.0, upper=1.0, periodic=False):
    matrix = sp.diags_array([lower, middle, upper], offsets=[-1, 0, 1], shape=(n, n))
    if periodic:
        matrix = matrix + sp.diags_array([upper, lower], offsets=[1 - n, n - 1], shape=(n, n))
    return matrix


def grid(n, dimensions, periodic=False):
    side = round(n ** (1 / dimensions))
    one = matrix = line(side, periodic=periodic) * side**2
    for _ in range(dimensions - 1):
        matrix = sp.kronsum(matrix, one)
    return matrix


def bump(rng, n):
    return np.exp(-(((np.linspace(0, 1, n) - rng.random()) / rng.uniform(0.03, 0.5)) ** 2))


def power(rng, low, high):
    return 10 ** rng.uniform(low, high)


def reaction(rng, n):
    return grid(n, 1) + sp.diags_array(power(rng, 0, 5) * bump(rng, n))


def symmetric_grid(rng, n):
    matrix = grid(n, rng.integers(1, 4), rng.random() < 0.5)
    return matrix + rng.choice([0, 50, 500]) * sp.eye_array(matrix.shape[0])


def far_pair(rng, n):
    """An oscillator, weakly tied to a stiff line."""
    growth, frequency = rng.choice([-30, -1, 1e-3, 5]), power(rng, 0, 6)
    matrix = sp.block_diag([grid(n, 1), [[growth, frequency], [-frequency, growth]]], "lil")
    matrix[n, n // 3], matrix[n // 2, n + 1] = rng.normal(size=2)
    return matrix


def two_species(rng, n):
    m, (a, b) = n // 2, (2, rng.uniform(3, 7))
    L, one = grid(m, 1, rng.random() < 0.3) * power(rng, -5, -1), sp.eye_array(m)
    local = sp.diags_array(1 + rng.choice([0, 0.3]) * bump(rng, m))
    blocks = [[L + (b - 1) * one, a * a * local], [-b * one, power(rng, -1, 1) * L - a * a * local]]
    return sp.block_array(blocks)


def advection(rng, n):
    speed = power(rng, 0, 1.3) * n / 2
    matrix = line(n, n * n + speed, -2.0 * n * n, n * n - speed)
    return matrix + sp.diags_array(power(rng, 0, 3) * bump(rng, n))


def ring(rng, n):
    diffusion = power(rng, -3, 0) * n * n
    matrix = line(n, diffusion + n / 2, -2 * diffusion, diffusion - n / 2, periodic=True)
    return matrix + sp.diags_array(rng.choice([0, 3]) * bump(rng, n))


def swirl(rng, n):
    side = round(n**0.5)
    x, slope = sp.diags_array(np.linspace(-1, 1, side)), line(side, -0.5, 0.0, 0.5) * side
    drift = rng.uniform(0, 10) * sp.kron(slope, sp.eye_array(side))
    return grid(n, 2) + power(rng, 0, 2) * (sp.kron(x, slope) - sp.kron(slope, x)) + drift


def waves(rng, n):
    m = n // 2
    L, one = grid(m, 1), sp.eye_array(m)
    damping = [0 * one, -0.3 * one, -20 * one, 1e-2 * L, -sp.diags_array(bump(rng, m))]
    stiffness = sp.diags_array(1 + bump(rng, m)) @ L + rng.choice([0, 60]) * one
    return sp.block_array([[None, one], [stiffness, damping[rng.integers(5)]]])


def network(rng, n):
    matrix = sp.random_array((n, n), density=4 / n, rng=rng, data_sampler=rng.standard_normal)
    return matrix - sp.diags_array(10 ** rng.uniform(0, rng.choice([0, 2, 6]), n))


def oscillators(rng, n):
    m = n // 2
    rates, turns = -(10 ** rng.uniform(-1, 3, m)), 10 ** rng.uniform(-1, 3, m)
    rates[rng.integers(m)] *= -1
    return sp.kron(sp.diags_array(rates), np.eye(2)) + sp.kron(
        sp.diags_array(turns), [[0, 1], [-1, 0]]
    )


def copies(rng, n):
    size = rng.integers(1, 6)
    return sp.kron(sp.eye_array(n // size), rng.normal(size=(size, size)))


def cluster(rng, n):
    return sp.diags_array(rng.normal() - np.linspace(0, 1, n) ** rng.integers(1, 5))


def pattern_forming(rng, n):
    L = grid(n, 1, rng.random() < 0.5) / rng.uniform(20, 100) ** 2 + sp.eye_array(n)
    return rng.uniform(-0.2, 0.3) * sp.eye_array(n) - L @ L


FAMILIES = [
    reaction,
    symmetric_grid,
    far_pair,
    two_species,
    advection,
    ring,
    swirl,
    waves,
    network,
    oscillators,
    copies,
    cluster,
    pattern_forming,
]


def generated(family, seed, n):
    """A lifted matrix in odd units, maybe with sums and a mass, and its finite eigenvalues."""
    rng = np.random.default_rng(seed)
    A = sp.csr_array(family(rng, n))
    n, rank = A.shape[0], rng.choice([0, 0, 1, 3, 12])
    B, C = rng.normal(size=(n, rank)) * power(rng, -1, 2), rng.normal(size=(rank, n)) / n
    whole = sp.block_array([[A, sp.csr_array(B)], [sp.csr_array(C), sp.eye_array(rank)]])
    J, mass, kind = A.toarray() - B @ C, None, rng.integers(8)
    tied = np.arange(n) % 5 == 2
    if kind == 0:
        mass = line(n, 1 / 6, 4 / 6, 1 / 6)
        J = np.linalg.solve(mass.toarray(), J)
    elif kind == 1:
        mass = sp.diags_array(1 + bump(rng, n))
        J = J / mass.diagonal()[:, None]
    elif kind == 2 and np.linalg.cond(J[tied][:, tied]) < 1e6:
        mass, free = sp.diags_array(1.0 * ~tied), ~tied
        response = np.linalg.solve(J[tied][:, tied], J[tied][:, free])
        J = J[free][:, free] - J[free][:, tied] @ response
    time = rng.choice([1, 1, 1e-30, 1e12])
    units = np.ones(n + rank)
    units[:n] = [1, 10 ** rng.uniform(-4, 4, n), np.where(np.arange(n) < n // 2, 1e7, 1)][
        rng.integers(3)
    ]
    rows = sp.diags_array(np.where(np.arange(n + rank) < n, time, 1) / units)
    whole = sp.csr_array(rows @ whole @ sp.diags_array(units)).sorted_indices()
    if mass is not None:
        mass = sp.diags_array(1 / units[:n]) @ mass @ sp.diags_array(units[:n])
    return LiftedMatrix.of(whole, (n, n)), mass, time * eigvals(J)


def mismatch(found, exact, k):
    """How far they are from being the k rightmost, as a multiple of what rounding explains."""
    exact = exact[np.argsort(-exact.real)]
    allowed = 1e-6 * np.abs(exact[: k + 2]).max() + 1e-11 * np.abs(exact).max()
    if found.size != k:
        return np.inf
    distances = np.abs(found[:, None] - exact).min(axis=1) - 1e-6 * np.abs(found)
    return max(np.abs(found.real - exact[:k].real).max(), distances.max()) / allowed
