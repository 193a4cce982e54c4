"""A tridiagonal Jacobian from three forward directions, whatever its size.

Columns that share no row get one colour. The seed matrix S has a column for each colour, and the
compressed matrix J S still holds every entry of J on its own.
"""

import timeit

import numpy as np

import lifter


def f(x):
    u = np.pad(x, 1)
    left, right = u[:-2], u[2:]
    return left - 2 * x + right + left * right + 0.1 * np.exp(x)


def seed_matrix(system: lifter.System) -> np.ndarray:
    return np.eye(system.num_colors)[system.coloring.colors]


def show(n: int) -> None:
    x = np.linspace(0, 1, n)
    system = lifter.freeze(f, x, method="colors")
    colors, seeds = system.coloring.colors, seed_matrix(system)
    compressed = lifter.linearize(f, x) @ seeds

    rows, columns = system.sparsity.nonzero()
    decompressed = np.zeros((n, n))
    decompressed[rows, columns] = compressed[rows, colors[columns]]
    assert np.allclose(decompressed, system.jacobian(x).toarray())

    with np.printoptions(precision=2, suppress=True):
        print(f"colours\n{colors}\n\nseed matrix S\n{seeds.astype(int)}\n")
        print(f"compressed matrix J S\n{compressed}\n\nJ, decompressed\n{decompressed}\n")


def race(n: int) -> None:
    x = np.linspace(0, 1, n)
    J, seeds, identity = lifter.linearize(f, x), seed_matrix(lifter.freeze(f, x)), np.eye(n)
    ways = {
        f"{seeds.shape[1]} forward directions": lambda: J @ seeds,
        f"{n:,} forward directions": lambda: J @ identity,
        f"{n:,} reverse directions": lambda: J.T @ identity,
    }
    seconds = {name: min(timeit.repeat(way, number=1, repeat=3)) for name, way in ways.items()}
    print(f"All of J at n = {n:,}")
    for name, taken in seconds.items():
        print(f"{name:>26}{1e3 * taken:10.3f} ms{taken / min(seconds.values()):8,.0f}x")


if __name__ == "__main__":
    show(7)
    race(3000)
