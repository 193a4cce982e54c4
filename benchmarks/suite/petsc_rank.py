"""One rank's part in a solve of heating on a cube. `petsc_heating` starts it, under mpiexec."""

import argparse
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse import block_array, diags_array, kronsum

import lifter
from suite.isolation import megabytes
from suite.repository import example
from suite.timing import timed

LAM = 2.0
heating = example("heating_3d").heating


@dataclass
class Solution:
    root: np.ndarray
    iterations: list[int]  # of the Krylov method, in each step


def direct(side: int) -> Solution:
    result = lifter.solve(heating, np.zeros((side,) * 3), (LAM,))
    assert result.success, result.message
    return Solution(result.x.ravel(), [])


def petsc(side: int) -> Solution:
    result = lifter.solve(heating, np.zeros((side,) * 3), (LAM,), linear_solver="petsc")
    assert result.success, result.message
    return Solution(result.x.ravel(), [count for _, count in result.linear_solves])


def by_hand(side: int) -> Solution:
    """Plain Newton on one rank, with the same options, and one multigrid set-up for all steps."""
    from petsc4py import PETSc

    from lifter_runtime.solvers.petsc.library import default_options
    from lifter_runtime.solvers.petsc.methods import multigrid

    n, h = side**3, 1 / (side + 1)
    line = diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(side, side)) / h**2
    laplacian = kronsum(kronsum(line, line), line, format="csr")
    ones = np.ones((n, 1))
    J = block_array([[laplacian, ones], [ones.T, np.ones((1, 1))]], format="csr")
    J.sort_indices()
    diagonal = np.flatnonzero(J.indices == np.repeat(np.arange(n + 1), np.diff(J.indptr)))[:n]
    arrays = J.indptr.astype(PETSc.IntType), J.indices.astype(PETSc.IntType), J.data
    A = PETSc.Mat().createAIJWithArrays(J.shape, arrays)  # it shares J.data
    step, b = A.createVecs()
    x, iterations = np.zeros(n), []
    with default_options(multigrid(has_wide=True).options, ""):
        ksp = PETSc.KSP().create()
        ksp.setOperators(A)
        ksp.setFromOptions()
        fields = ("x", PETSc.IS().createStride(n, 0, 1)), ("s", PETSc.IS().createStride(1, n, 1))
        ksp.getPC().setFieldSplitIS(*fields)
        while not iterations or np.abs(step.array_r[:n]).max() > 1e-8 * x.max():
            e = np.exp(-x)
            s = e.sum()
            source = LAM * e / (h**3 * s) ** 2
            J.data[diagonal] = -6 / h**2 - source
            J.data[J.indptr[1:-1] - 1] = -2 * source / s
            J.data[J.indptr[n] : -1] = e
            A.assemble()
            b.setArray(np.append(-(laplacian @ x + source), 0.0))
            ksp.solve(b, step)
            assert ksp.getConvergedReason() > 0
            ksp.getPC().setReusePreconditioner(True)
            iterations.append(ksp.getIterationNumber())
            x += step.array_r[:n]
    return Solution(x, iterations)


CASES: dict[str, Callable[[int], Solution]] = {f.__name__: f for f in (direct, petsc, by_hand)}


def main() -> None:
    from petsc4py import PETSc

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, required=True)
    parser.add_argument("--side", type=int, required=True)
    parser.add_argument("--folder", type=Path, required=True, help="gets a file from each rank")
    options = parser.parse_args()

    solve = CASES[options.case]
    solve(4)  # imports
    PETSc.COMM_WORLD.barrier()
    before = megabytes()
    seconds, solution = timed(lambda: solve(options.side))
    result = {
        "seconds": seconds,
        "root": solution.root,
        "iterations": max(solution.iterations, default=0),
        "memory": megabytes(),
        "bytes per unknown": 1e6 * (megabytes() - before) / solution.root.size,
    }
    (options.folder / str(PETSc.COMM_WORLD.rank)).write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    main()
