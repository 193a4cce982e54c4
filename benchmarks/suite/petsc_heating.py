"""`linear_solver="petsc"` on nonlocal heating in a cube. It needs petsc4py and MPICH.

Every solve is the first of its size in a new process, with one thread per rank, so lifter's times
include tracing and planning. The large cases take turns, and each one's best time counts. Give
SciPy OpenBLAS or MKL: with BLIS the direct solver is three times slower, which flatters PETSc.
"""

import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from suite.isolation import Result, environment
from suite.session import WHOLE_SECTION, Report, Session
from suite.tables import Row, comparison, cost_row, memory, number, speedup_row, times, value_row

LOCAL_ONLY = {"UCX_TLS": "self,sm", "MPIR_CVAR_CH4_NETMOD": "ucx", "FI_PROVIDER": "shm"}
LOOPBACK = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]  # for MPICH


def launch(case: str, side: int, ranks: int = 1) -> Result:
    """The result of the rank that used the most memory."""
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    launcher = [mpiexec, *LOOPBACK, "-n", str(ranks)] if ranks > 1 else []
    with tempfile.TemporaryDirectory() as folder:
        options = ["--case", case, "--side", str(side), "--folder", folder]
        command = [*launcher, sys.executable, "-m", "suite.petsc_rank", *options]
        subprocess.run(command, env=environment(OMP_NUM_THREADS="1", **LOCAL_ONLY), check=True)
        results = [pickle.loads(path.read_bytes()) for path in Path(folder).iterdir()]
    assert len(results) == ranks, "mpiexec belongs to another MPI than PETSc's"
    return max(results, key=lambda result: result["memory"])


def compare(launches: dict[str, Callable[[], Result]], repeats: int) -> Result:
    """The quickest result of each, with the most by which any of their roots differ."""
    rounds = [{name: start() for name, start in launches.items()} for _ in range(repeats)]
    best = {name: min((r[name] for r in rounds), key=lambda r: r["seconds"]) for name in launches}
    difference = np.ptp([result.pop("root") for result in best.values()], axis=0).max()
    assert difference <= 1e-8, f"the roots differ by {difference:.0e}"
    return {name: result | {"difference": difference} for name, result in best.items()}


def measure(small: int, large: int, repeats: int) -> Result:
    on_small = {
        "small": partial(launch, "petsc", small),
        "direct": partial(launch, "direct", small),
    }
    on_large = {
        "one rank": partial(launch, "petsc", large),
        "by hand": partial(launch, "by_hand", large),
        "two ranks": partial(launch, "petsc", large, ranks=2),
    }
    return compare(on_small, 1) | compare(on_large, repeats)


def _rows(result: Result, small: int, large: int) -> list[Row]:
    few, one, two = result["small"], result["one rank"], result["two ranks"]
    return [
        speedup_row(f"{small}³: PETSc, against the direct solver", few, result["direct"]),
        value_row("the difference of their roots", f"{few['difference']:.0e}"),
        cost_row(f"{large}³: against a hand-written Jacobian", one, result["by hand"]),
        speedup_row(f"{large}³: two ranks, against one", two, one),
        [
            f"{large}³: most iterations in a step, against {small}³",
            str(one["iterations"]),
            str(few["iterations"]),
            times(one["iterations"] / few["iterations"]),
        ],
        value_row(f"{large}³: peak memory, one rank", memory(one["memory"])),
        value_row(f"{large}³: bytes per unknown, one rank", number(one["bytes per unknown"])),
        value_row(
            f"{large}³: bytes per unknown, the fuller of two", number(two["bytes per unknown"])
        ),
    ]


def run(session: Session) -> Report:
    small, large, repeats = (8, 16, 1) if session.quick else (40, 100, 3)
    key = ("petsc_heating",)
    result = session.measure(key, measure, small, large, repeats, seconds=WHOLE_SECTION)
    if "failed" in result:
        rows = [value_row("heating on a cube", result["failed"])]
    else:
        rows = _rows(result, small, large)
    return Report(comparison(rows), packages=("petsc4py",), page="clusters.md")
