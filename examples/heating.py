"""Nonlocal Ohmic heating, u'' + λ exp(-u) / (∫ exp(-u))² = 0, at a million unknowns."""

import time

import numpy as np

import lifter
from lifter import lift


@lift("s")
def heating(x, lam=2.0):
    h = 1 / (len(x) + 1)
    s = np.sum(np.exp(-x))  # every row reads s, and s reads every x
    u = np.pad(x, 1)
    return (u[:-2] - 2 * x + u[2:]) / h**2 + lam * np.exp(-x) / (h * s) ** 2


def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def dense_newton(n):
    """The un-lifted program, with its dense Jacobian by complex steps: nothing of lifter's."""
    x = np.zeros(n)
    for _ in range(6):
        jacobian = np.array([heating(x + 1e-30j * e).imag / 1e-30 for e in np.eye(n)]).T
        x -= np.linalg.solve(jacobian, heating(x))
    return x, jacobian


def main(n=1_000_000, small=500):
    print(heating.source)

    x0 = np.zeros(n)
    system, set_up = timed(lambda: lifter.freeze(heating, x0, compile=True))
    z, matrix = system.expand(x0), system.sparsity
    _, first = timed(lambda: system.jacobian(z, out=matrix))
    warm = min(timed(lambda: system.jacobian(z, out=matrix))[1] for _ in range(5))
    # A full matrix has n² entries, and no two of its columns can share a colour.
    print(f"n = {n:,}{'entries':>26}{'colours':>12}")
    print(f"without lifting{n**2:>24,}{n:>12,}")
    print(f"with s lifted  {matrix.nnz:>24,}{system.num_colors:>12,}\n")

    result, solving = timed(lambda: lifter.solve(heating, x0, verbose=True))
    assert result.success, result.message
    print(f"\nset-up and compilation  {set_up + first:8.3f} s")
    print(f"one Jacobian after that {warm:8.4f} s")
    print(f"solve, {result.nit} steps          {solving:8.3f} s")
    print(f"peak {result.x.max():.7f}; the exact solution has ln(4/3) = {np.log(4 / 3):.7f}\n")

    root, jacobian = dense_newton(small)
    a = heating.lifted_jacobian(root).toarray()
    schur = a[:-1, :-1] - np.outer(a[:-1, -1], a[-1, :-1])
    root_error = abs(lifter.solve(heating, np.zeros(small)).x - root).max()
    jacobian_error = abs(schur - jacobian).max() / abs(jacobian).max()
    print(f"Against the un-lifted program at n = {small}, the root differs by {root_error:.0e},")
    print(f"and the Schur complement from its dense Jacobian by {jacobian_error:.0e} (relative).")
    assert max(root_error, jacobian_error) < 1e-9


if __name__ == "__main__":
    main()
