"""A mixture that separates into two phases, by finite elements: a mass matrix and a constraint.

The Allen-Cahn equation u′ = ε² Δu + u - u³ - λ would let one phase take over. The multiplier λ
stops that by holding the integral of u constant. Differentiated in time, that constraint reads
∫(u - u³ - λ) = 0, which contains λ, so the DAE has index 1. It needs the extras `ode` and `plot`.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy import sparse

import lifter

WIDTH, END = 0.015, 300.0  # ε, and the last time


def bilinear_elements(side: int) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The mass and stiffness matrices of the unit square, with `side` nodes along each edge."""
    h, cells = 1 / (side - 1), np.r_[1.0, np.full(side - 2, 2.0), 1.0]  # that touch each node
    layout = {"offsets": [-1, 0, 1], "shape": (side, side)}
    mass = sparse.diags_array([1.0, 2 * cells, 1.0], **layout) * h / 6
    stiffness = sparse.diags_array([-1.0, cells, -1.0], **layout) / h
    both_ways = sparse.kron(mass, stiffness) + sparse.kron(stiffness, mass)
    return sparse.kron(mass, mass).tocsr(), both_ways.tocsr()


def rhs(t: float, y: np.ndarray, M: sparse.csr_array, K: sparse.csr_array) -> np.ndarray:
    u, multiplier = y[:-1], y[-1]
    reaction = M @ (u - u**3 - multiplier)
    return np.append(reaction - WIDTH**2 * (K @ u), np.sum(reaction))


def main(side: int) -> None:
    M, K = bilinear_elements(side)
    u0 = -0.2 + 0.5 * np.random.default_rng(0).uniform(-1, 1, side**2)
    mass = sparse.block_diag([M, [[0.0]]])  # the row of zeros makes the last equation algebraic
    times = np.r_[0, np.geomspace(0.1, END, 60)]
    result = lifter.integrate(
        rhs,
        (0, END),
        np.append(u0, 0),
        args=(M, K),
        mass=mass,
        t_eval=times,
        rtol=1e-4,
        verbose=True,
    )
    if not result.success:
        sys.exit(result.message)
    u, multiplier = result.y[:-1], result.y[-1]
    integral = M.sum(axis=0) @ u
    print(f"The integral of u starts at {integral[0]:.6f} and moves by {np.ptp(integral):.0e}.")

    figure, axes = plt.subplots(1, 4, figsize=(12, 3), layout="constrained")
    for panel, k in zip(axes, times.searchsorted([5, 30, END]), strict=False):
        field = u[:, k].reshape(side, side)
        image = panel.imshow(field, "RdBu_r", vmin=-1, vmax=1, interpolation="bilinear")
        panel.set(title=f"t = {times[k]:.0f}", xticks=[], yticks=[])
    figure.colorbar(image, ax=axes[:3], label="u")
    axes[3].semilogx(times[1:], integral[1:], label="integral of u")
    axes[3].semilogx(times[1:], multiplier[1:], label="multiplier λ")
    axes[3].set_xlabel("t")
    axes[3].legend()
    figure.savefig("phase_separation.png", dpi=80)


if __name__ == "__main__":
    main(24 if "--quick" in sys.argv else 80)
