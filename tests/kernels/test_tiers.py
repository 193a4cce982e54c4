"""Compiled kernels against NumPy: the same numbers, on any processor and in any process."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

import lifter
from lifter_runtime.graph.operations import OPERATIONS
from lifter_runtime.kernels import machine, threads
from lifter_runtime.kernels.vector_code import EMITTERS
from lifter_runtime.planning.cache import plans
from oracles import assert_close

AWKWARD = [0.0, -0.0, 0.5, -2.5, 1.0, 5e-324, 1e308, -745.0, 709.7, 709.8, np.inf, -np.inf, np.nan]
UFUNCS = [ufunc for ufunc, operation in OPERATIONS.items() if operation in EMITTERS]
MESH = np.random.default_rng(0).integers(0, 900, (2, 3000))

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def grid(x):
    u = np.pad(x.reshape(-1, 30), 1)
    return (u[2:, 1:-1] * u[:-2, 1:-1] + np.exp(u[1:-1, 2:]) - u[1:-1, :-2] ** 3).T


def fluxes(x):
    r = x * x
    flow = np.sin(x[1:]) / (2 + x[:-1])
    r[:-1] -= flow
    r[1:] += flow
    return r


def mesh(x):
    r = np.zeros(len(x))
    np.add.at(r, MESH[0], np.tanh(x[MESH[0]] * x[MESH[1]]))
    return r


def interleaved(x):
    r = np.empty(len(x))
    r[0::3], r[1::3], r[2::3] = x[0::3] * x[1::3], x[::-3] ** 2, np.roll(x[2::3], 1) * x[0]
    return r


LAYOUTS = [grid, fluxes, mesh, interleaved, lambda x: x[::10] * x[5::10], lambda x: x[::-1]]


def both_tiers(f, x):
    systems = [lifter.freeze(f, x, compile=compiled) for compiled in (False, True)]
    results = [(system.residual(x), system.jacobian(x)) for system in systems]
    assert systems[1]._plan.residual.compiled is not None
    return zip(*results, strict=True)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_nan_and_infinity_fall_the_same_way(ufunc):
    x = np.array(np.meshgrid(AWKWARD, AWKWARD)).reshape(2, -1)
    for slow, fast in both_tiers(lambda x: 1.0 * ufunc(*x[: ufunc.nin]), x):
        slow, fast = (a.data if a.ndim == 2 else a for a in (slow, fast))
        np.testing.assert_allclose(fast, slow, rtol=5e-16, atol=0)


def test_exp_is_within_two_units_in_the_last_place():
    x = np.concatenate([np.linspace(-745, 709.7, 50_001), np.linspace(-1, 1, 50_001)])
    values = lifter.freeze(np.exp, x, compile=True).residual(x)
    assert (abs(values - np.exp(x)) <= 2 * np.spacing(np.exp(x))).all()


@pytest.mark.parametrize("n", [900, 300_000])
@pytest.mark.parametrize("f", LAYOUTS)
def test_layouts(f, n):
    for slow, fast in both_tiers(f, np.random.default_rng(1).random(n)):
        assert_close(fast, slow, 1e-14)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 processors")
@pytest.mark.parametrize("name", ["x86-64", "haswell"])
def test_older_processors(monkeypatch, name):
    if name == "haswell" and "+avx2" not in machine.processor()[1]:
        pytest.skip("this processor can't run AVX2")
    machine.processor()
    monkeypatch.setattr(machine, "processor", lambda: (name, ""))
    monkeypatch.setattr(plans, "_plans", type(plans._plans)())
    for f in [*LAYOUTS, lambda x: np.floor(9 * x) * np.maximum(x, 0.5)]:
        for slow, fast in both_tiers(f, np.random.default_rng(1).random(900)):
            assert_close(fast, slow, 1e-14)


def test_a_program_compiles_once_that_repays():
    system, x = lifter.freeze(lambda x: np.exp(x) * x[::-1], np.ones(50_001)), np.ones(50_001)
    program = system._plan.jacobian.program
    system.jacobian(x)
    assert program.compiled is None
    for _ in range(300):
        system.jacobian(x)
    assert program.compiled is not None


def test_omp_num_threads_is_respected(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.thread_count() == 1


def run(script):
    prelude = "import os, sys\nimport numpy as np\nx = np.linspace(0, 1, 400_000)\n"
    subprocess.run([sys.executable, "-W", "ignore", "-c", prelude + script], check=True, timeout=60)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_kernels_work_after_fork():
    run("""
import lifter
system = lifter.freeze(np.exp, x, compile=True)
system.jacobian(x)
if os.fork() == 0:
    fresh = lifter.freeze(np.square, x, compile=True)
    right = np.allclose(system.jacobian(-x).data, np.exp(-x))
    os._exit(not (right and np.allclose(fresh.jacobian(x).data, 2 * x)))
assert os.wait()[1] == 0
""")


def test_everything_works_without_llvmlite_which_like_libcst_loads_late():
    run("""
import lifter
assert not {"llvmlite", "libcst", "scipy.optimize"} & sys.modules.keys()
sys.modules["llvmlite"] = None
assert np.allclose(lifter.freeze(np.exp, x, compile=True).jacobian(x).data, np.exp(x))
""")
