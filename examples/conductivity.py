"""Recover a plate's conductivity from noisy temperatures, through a plain `spsolve`.

Each temperature depends on every conductivity, so the fit's Jacobian is dense. lifter makes the
temperatures unknowns, with the linear system as their equations, and all stays sparse.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

import lifter

SIDE = 16 if "--quick" in sys.argv else 48
NOISE = 2e-4
SMOOTHING = 5.0  # weighs the field's roughness against the misfit, in units of the noise

# The difference across each face of the grid, whose edge is held at zero.
step = sparse.eye_array(SIDE + 1, SIDE) - sparse.eye_array(SIDE + 1, SIDE, k=-1)
same = sparse.eye_array(SIDE)
ACROSS = sparse.vstack([sparse.kron(step, same), sparse.kron(same, step)]).tocsr()
MEANS = sparse.diags_array(1 / abs(ACROSS).sum(axis=1)) @ abs(ACROSS)


def temperatures(log_conductivity):
    faces = sparse.diags_array(np.exp(MEANS @ log_conductivity))
    matrix = (SIDE + 1) ** 2 * ACROSS.T @ faces @ ACROSS
    return spsolve(matrix.tocsc(), np.ones(SIDE**2))


def misfit(log_conductivity, measured):
    errors = (temperatures(log_conductivity) - measured) / NOISE
    return errors, SMOOTHING * (ACROSS @ log_conductivity)


def main() -> None:
    x, y = np.meshgrid(*[np.linspace(0, 1, SIDE)] * 2)
    true = np.ravel(
        np.exp(-40 * ((x - 0.3) ** 2 + (y - 0.35) ** 2))
        - np.exp(-40 * ((x - 0.7) ** 2 + (y - 0.7) ** 2))
    )
    measured = temperatures(true) + np.random.default_rng(0).normal(0, NOISE, true.size)

    fit = lifter.least_squares(misfit, np.zeros(true.size), args=(measured,))
    assert fit.success, fit.message
    error = np.linalg.norm(fit.x - true) / np.linalg.norm(true)
    print(f"{true.size:,} conductivities in {fit.nit} steps, to within {error:.0%}")

    _, panels = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
    pictures = {"measured temperature": measured, "true conductivity": np.exp(true)}
    pictures["recovered conductivity"] = np.exp(fit.x)
    for panel, (title, values) in zip(panels, pictures.items(), strict=True):
        limits = {} if values is measured else {"vmin": 0.3, "vmax": 2.8}
        image = panel.imshow(values.reshape(SIDE, SIDE), origin="lower", **limits)
        panel.set(title=title, xticks=[], yticks=[])
        plt.colorbar(image)
    plt.savefig("conductivity.png", dpi=80)
    plt.show()


if __name__ == "__main__":
    main()
