"""Nonlocal heating on a cube, solved by multigrid on PETSc.

    python examples/heating_3d.py [points per side]
    OMP_NUM_THREADS=1 mpiexec -n 2 python examples/heating_3d.py 100

The function is ordinary NumPy, and knows nothing of ranks. The script needs petsc4py, and on
several ranks mpi4py: see docs/clusters.md.
"""

import sys

import numpy as np

import lifter
from lifter import lift


@lift("s")
def heating(x, lam=2.0):
    h = 1 / (len(x) + 1)
    s = np.sum(np.exp(-x))  # every row reads s, and s reads every x
    u = np.pad(x, 1)
    neighbours = (
        u[:-2, 1:-1, 1:-1]
        + u[2:, 1:-1, 1:-1]
        + u[1:-1, :-2, 1:-1]
        + u[1:-1, 2:, 1:-1]
        + u[1:-1, 1:-1, :-2]
        + u[1:-1, 1:-1, 2:]
    )
    return (neighbours - 6 * x) / h**2 + lam * np.exp(-x) / (h**3 * s) ** 2


def main(side: int = 30) -> None:
    result = lifter.solve(heating, np.zeros((side,) * 3), linear_solver="petsc", verbose=True)

    from petsc4py import PETSc  # its Print writes from rank 0 only

    PETSc.Sys.Print(
        f"{result.message} {result.x.size:,} unknowns, ranks: {PETSc.COMM_WORLD.size}\n"
        f"Krylov iterations per step: {[count for _, count in result.linear_solves]}\n"
        f"The temperature at the centre is {result.x.max():.6f}"
    )
    if not result.success:
        sys.exit(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
