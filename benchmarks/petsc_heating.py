"""`linear_solver="petsc"` on nonlocal heating in a cube, as a Markdown table. It needs petsc4py.

    python benchmarks/petsc_heating.py [--small 40] [--large 100] [--repeats 3]

Every solve is the first of its size in a new process, with one thread per rank, so lifter's times
include tracing and planning. The large cases take turns, and each one's best time counts. Give
SciPy OpenBLAS or MKL: with BLIS the direct solver is three times slower, which flatters PETSc.
"""

import argparse
import os
import pickle
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import block_array, diags_array, kronsum

sys.path.append(str(Path(__file__).parents[1] / "examples"))

from heating_3d import heating

import lifter

LAM = 2.0
LOCAL_ONLY = {"UCX_TLS": "self,sm", "MPIR_CVAR_CH4_NETMOD": "ucx", "FI_PROVIDER": "shm"}
LOOPBACK = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]  # for MPICH
Solution = tuple[np.ndarray, list[int]]  # the root, and each step's Krylov iterations


def direct(side: int) -> Solution:
    result = lifter.solve(heating, np.zeros((side,) * 3), (LAM,))
    assert result.success, result.message
    return result.x.ravel(), []


def petsc(side: int) -> Solution:
    result = lifter.solve(heating, np.zeros((side,) * 3), (LAM,), linear_solver="petsc")
    assert result.success, result.message
    return result.x.ravel(), [count for _, count in result.linear_solves]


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
    return x, iterations


CASES: dict[str, Callable[[int], Solution]] = {f.__name__: f for f in (direct, petsc, by_hand)}


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def work(case: str, side: str, folder: str) -> None:
    from petsc4py import PETSc

    CASES[case](4)  # imports
    PETSc.COMM_WORLD.barrier()
    before, start = peak_bytes(), time.perf_counter()
    x, iterations = CASES[case](int(side))
    report = {"seconds": time.perf_counter() - start, "x": x, "iterations": iterations}
    report |= {"peak": peak_bytes(), "per unknown": (peak_bytes() - before) / x.size}
    Path(folder, str(PETSc.COMM_WORLD.rank)).write_bytes(pickle.dumps(report))


def measure(case: str, side: int, ranks: int) -> dict[str, Any]:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    launcher = [mpiexec, *LOOPBACK, "-n", str(ranks)] if ranks > 1 else []
    with tempfile.TemporaryDirectory() as folder:
        command = [*launcher, sys.executable, __file__, "--work", case, str(side), folder]
        subprocess.run(command, env=os.environ | LOCAL_ONLY | {"OMP_NUM_THREADS": "1"}, check=True)
        reports = [pickle.loads(path.read_bytes()) for path in Path(folder).iterdir()]
    assert len(reports) == ranks, "mpiexec belongs to another MPI than PETSc's"
    return max(reports, key=lambda report: report["peak"])


def compare(runs: list[tuple[str, int, int]], repeats: int) -> list[dict[str, Any]]:
    rounds = [[measure(*run) for run in runs] for _ in range(repeats)]
    best = [min(tries, key=lambda r: r["seconds"]) for tries in zip(*rounds, strict=True)]
    for report in best:
        report["difference"] = np.abs(report["x"] - best[0]["x"]).max()
        assert report["difference"] <= 1e-8
    return best


def ratio(first: dict[str, Any], second: dict[str, Any]) -> str:
    a, b = first["seconds"], second["seconds"]
    return f"{a / b:.2f}x ({a:.2f} s / {b:.2f} s)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("--small", 40), ("--large", 100), ("--repeats", 3):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--work", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(*options.work)
    small, large = options.small, options.large
    few, lu = compare([("petsc", small, 1), ("direct", small, 1)], 1)
    one, hand, two = compare(
        [("petsc", large, 1), ("by_hand", large, 1), ("petsc", large, 2)], options.repeats
    )
    most, most_small = max(one["iterations"]), max(few["iterations"])
    print(f"""\
| What | Target | Measured |
|---|---|---|
| {small}³: direct solver's time / PETSc's | 10x or more; same root to 1e-8 \
| {ratio(lu, few)}; {lu["difference"]:.0e} |
| {large}³: peak memory; iterations per step / those at {small}³ | under 4 GB; 2x or less \
| {one["peak"] / 1e9:.2f} GB; {most / most_small:.2f}x ({most} / {most_small}) |
| {large}³: time / that with a hand-written Jacobian | 1.5x or less | {ratio(one, hand)} |
| {large}³: one rank's time / two ranks' | 1.4x or more | {ratio(one, two)} |

Peak bytes per unknown on the fullest rank: {one["per unknown"]:.0f} with one rank, \
{two["per unknown"]:.0f} with two.""")


if __name__ == "__main__":
    main()
