"""`linear_solver="petsc"` on one rank and on two, against the direct solver.

Each run is a process of its own, so that MPI never starts inside pytest. With LIFTER_REQUIRE_PETSC
set, a test that would be skipped fails.
"""

import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lifter
from solvers import petsc_scenarios as scenarios

# Shared memory between the ranks, and the loopback interface for the launcher.
LOCAL_ONLY = {"UCX_TLS": "self,sm", "MPIR_CVAR_CH4_NETMOD": "ucx", "FI_PROVIDER": "shm"}
LOOPBACK = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
HERE = Path(__file__).parent


def unavailable(reason):
    (pytest.fail if os.environ.get("LIFTER_REQUIRE_PETSC") else pytest.skip)(reason)


def launcher(ranks):
    if importlib.util.find_spec("petsc4py") is None:
        unavailable("petsc4py is not installed; .ci/petsc installs it and runs these tests")
    if ranks == 1:
        return []
    if importlib.util.find_spec("mpi4py") is None:
        unavailable("two ranks need mpi4py; .ci/petsc installs it and runs these tests")
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not mpiexec or b"HYDRA" not in subprocess.check_output([mpiexec, "--version"]):
        unavailable("two ranks need MPICH's mpiexec, which can be kept to the loopback interface")
    return [mpiexec, *LOOPBACK, "-n", str(ranks)]


def run(ranks, *arguments, options=""):
    settings = {"OMP_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": "240", "PETSC_OPTIONS": options}
    return subprocess.run(
        [*launcher(ranks), sys.executable, *arguments],
        env=os.environ | LOCAL_ONLY | settings,
        stdin=subprocess.DEVNULL,
        cwd=HERE,
        capture_output=True,
        text=True,
        timeout=200,
    )


@pytest.fixture(scope="module", params=[1, 2], ids=["one rank", "two ranks"])
def ranks(request, tmp_path_factory):
    """What each rank got in each scenario."""
    folder = tmp_path_factory.mktemp("ranks")
    done = run(request.param, "petsc_scenarios.py", folder)
    assert done.returncode == 0, done.stderr
    return [pickle.loads((folder / f"{r}.pickle").read_bytes()) for r in range(request.param)]


def agreed(ranks, name):
    first, last = ranks[0][name], ranks[-1][name]
    assert not isinstance(first, str), first
    np.testing.assert_equal(dict(last), dict(first))
    return first


def assert_same_root(result, expected):
    assert result.success and expected.success, result.message
    np.testing.assert_allclose(result.x, expected.x, rtol=0, atol=1e-9)


def preconditioners(result):
    return {name for name, _ in result.linear_solves}


def iterations(result):
    return max(count for _, count in result.linear_solves)


@pytest.mark.parametrize("name", scenarios.PROBLEMS)
def test_finds_the_direct_solvers_root(ranks, name):
    f, x0, options, method = scenarios.PROBLEMS[name]
    result, expected = agreed(ranks, name), lifter.solve(f, x0, **options)
    assert_same_root(result, expected)
    assert result.nit <= expected.nit + 1
    assert result.lifted.keys() == expected.lifted.keys()
    if method is not None:
        assert preconditioners(result) <= ({"hypre", "gamg"} if method == "multigrid" else {method})


def test_iterations_hardly_grow_with_the_grid(ranks):
    assert iterations(agreed(ranks, "finer cube")) <= iterations(agreed(ranks, "cube")) + 4 <= 15


@pytest.mark.parametrize(
    ("name", "preconditioner"),
    [
        ("direct", "lu"),
        ("no split", "bjacobi"),
        ("inner", "fieldsplit"),
        ("loose", "fieldsplit"),
        ("few iterations", "lu"),
    ],
)
def test_options_override_the_defaults(ranks, name, preconditioner):
    result = agreed(ranks, name)
    assert_same_root(result, lifter.solve(scenarios.heating, scenarios.CUBE))
    assert preconditioners(result) == {preconditioner}


def test_options_reach_the_inner_solvers_and_none_are_left(ranks):
    counts = [iterations(agreed(ranks, name)) for name in ("loose", "cube", "inner")]
    assert counts[0] < counts[1] < counts[2]
    assert not ranks[0]["options left"]


@pytest.mark.parametrize(
    ("name", "cause"), [("diverges", "DIVERGED"), ("claims to converge", "relative residual")]
)
def test_a_failed_linear_solve_is_no_step(ranks, name, cause):
    result = agreed(ranks, name)
    assert (result.success, result.status, result.nit) == (False, 6, 0)
    assert cause in result.message and not result.x.any()


def test_no_root(ranks):
    result = agreed(ranks, "no root")
    assert not result.success and "no root" in result.message


def test_only_the_first_rank_prints(ranks):
    assert len(ranks[0]["printed"].splitlines()) == agreed(ranks, "verbose").nit
    assert not any(rank["printed"] for rank in ranks[1:])


def test_a_callback_on_one_rank_stops_all(ranks):
    result = agreed(ranks, "stopped")
    assert (result.status, result.nit) == (5, 1)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("in tracing", "OSError: no data"),
        ("on a branch", "KeyError: 'too hot'"),
        ("in the callback", "LinAlgError: bad plot"),
        ("unpicklable", "Unpicklable: one of a kind"),
        ("misspelt", "nonsense"),
    ],
)
def test_an_exception_on_one_rank_is_raised_on_all(ranks, name, message):
    assert all(message in rank[name] for rank in ranks)
    assert agreed(ranks, "after errors").success


@pytest.mark.parametrize("name", ["other start", "other argument"])
def test_ranks_must_have_the_same_problem(ranks, name):
    for rank in ranks:
        assert "not solving the same problem" in rank[name] if ranks[1:] else rank[name].success


@pytest.mark.parametrize("first_import", ["petsc4py", "mpi4py.MPI"])
@pytest.mark.parametrize(
    "fault",
    ["fail()", "matrix.DistributedMatrix._make_solver = fail"],
    ids=["between solves", "while the other rank is inside PETSc"],
)
def test_an_exception_that_cannot_be_passed_on_ends_the_job(fault, first_import):
    program = f"""
import {first_import}
from petsc4py import PETSc
from lifter_runtime.solvers.petsc import matrix, ranks
from petsc_scenarios import solve
ranks._PATIENCE = 1
def fail(*arguments):
    raise MemoryError("out of " + "room")
solve()
if PETSc.COMM_WORLD.rank == 1:
    print("last words", end="")
    {fault}
solve()
"""
    done = run(2, "-c", program)
    assert done.returncode != 0 and "MemoryError: out of room" in done.stderr
    assert "last words" in done.stdout


def test_a_rank_that_fails_between_solves_runs_its_exit_handlers():
    program = """
import atexit
from petsc4py import PETSc
from lifter_runtime.solvers.petsc import ranks
from petsc_scenarios import raises, solve
ranks._PATIENCE = 1
atexit.register(print, "saved", flush=True)
solve()
raises(KeyError(), PETSc.COMM_WORLD.rank == 1)
solve()
"""
    done = run(2, "-c", program)
    assert done.returncode != 0 and "saved" in done.stdout


def test_an_exception_after_a_ranks_last_collective_call_is_raised_on_all():
    program = """
from petsc4py import PETSc
from lifter_runtime.solvers.petsc.ranks import Gatherer
from petsc_scenarios import raises, solve
gather, is_last = Gatherer.__call__, PETSc.COMM_WORLD.rank == 1
Gatherer.__call__ = lambda *arguments: (gather(*arguments), raises(KeyError(), is_last))[0]
try:
    solve()
except KeyError:
    Gatherer.__call__ = gather
    print(solve().success)
"""
    done = run(2, "-c", program)
    assert done.returncode == 0 and done.stdout.count("True") == 2, done.stderr


def test_the_program_may_start_mpi_itself():
    program = "from mpi4py import MPI; from petsc_scenarios import solve; assert solve().success"
    done = run(2, "-m", "mpi4py", "-c", program)
    assert done.returncode == 0, done.stderr


def test_only_several_ranks_need_mpi4py():
    program = """
import sys
sys.modules["mpi4py"] = None
from petsc_scenarios import solve
try:
    print(solve().message)
except ImportError as error:
    print(error)
"""
    assert "A root was found" in run(1, "-c", program).stdout
    done = run(2, "-c", program)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("conda install -c conda-forge mpi4py") == 2


def test_direct_solves_that_are_large_or_too_large_say_so():
    program = """
import numpy as np
from lifter_runtime.solvers.petsc import matrix, solver
from petsc_scenarios import laplacian, solve
matrix._LARGE, solver.machine_bytes = 1000, lambda: 2 * 10**6
cube = np.zeros((16, 16, 16))
print(solve(lambda x: np.abs(x) + 1 + 1e-6 * laplacian(x), cube).message)
solve(lambda x: laplacian(x) + 3000 * x + 1, cube)
"""
    done = run(2, "-c", program)
    assert "Levenberg-Marquardt step needs a direct solve with 8,192" in done.stderr
    assert "no Levenberg-Marquardt step: its factors don't fit" in done.stdout
    assert "Newton step needs a direct solve with 4,096" in done.stderr
    assert "the factors of a system with 4,096 unknowns don't fit" in done.stderr
    assert done.returncode != 0


def test_the_example_on_two_ranks_with_options_from_the_environment():
    done = run(2, HERE.parents[1] / "examples/heating_3d.py", "12", options="-ksp_converged_reason")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("A root was found. 1,728 unknowns, ranks: 2") == 1
    assert "CONVERGED_RTOL" in done.stdout
    centre = lifter.solve(scenarios.heating, np.zeros((12, 12, 12)), (2 * (13 / 12) ** 6,)).x.max()
    assert f"centre is {centre:.6f}" in done.stdout


def test_without_petsc4py_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "petsc4py", None)
    assert lifter.solve(np.sin, 3.0).success
    with pytest.raises(ImportError, match=r"needs petsc4py.*conda install"):
        lifter.solve(np.sin, 3.0, linear_solver="petsc")
