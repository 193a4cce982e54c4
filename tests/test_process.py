"""A System and its process: collection, forks, memory, pickling, and the matrices it is handed."""

import copy
import enum
import functools
import gc
import os
import pickle
import subprocess
import sys
import textwrap
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, sparse, special
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

import lifter
from lifter_runtime.graph.index import Index
from lifter_runtime.graph.nodes import Graph
from lifter_runtime.kernels import runs
from lifter_runtime.kernels.schedule import Loop
from lifter_runtime.linalg.memory import cgroup_limits
from oracles import assert_close, differences

X = np.array([0.3, 0.7, 1.1, 1.6])


def run_script(folder, text, **modules):
    for name, source in {"script": text, **modules}.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(source))
    command = [sys.executable, folder / "script.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


# Machine code


def test_an_engine_is_freed_before_its_context(monkeypatch):
    llvm = pytest.importorskip("llvmlite.binding")
    from lifter_runtime.kernels.machine import MachineCode

    MachineCode("")  # which frees what earlier tests left
    gc.collect()
    cycle, closed = [MachineCode("")], []
    cycle.append(cycle)
    for kind in (llvm.ExecutionEngine, llvm.ContextRef):

        def close(self, kind=kind, close=kind.close):
            if not self.closed:
                closed.append(kind)
            close(self)

        monkeypatch.setattr(kind, "close", close)
    del cycle
    gc.collect()
    MachineCode("")
    assert closed == [llvm.ExecutionEngine, llvm.ContextRef]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_holds_locks(tmp_path):
    script = """
        import itertools, os, signal, threading, time
        import numpy as np, lifter
        from lifter_runtime.planning.cache import plans

        def work(n):
            x = np.ones(n)
            lifter.freeze(lambda x: np.diff(x) * np.exp(x[1:]), x, compile=True).jacobian(x)

        def fork():
            if not (child := os.fork()):
                signal.alarm(20)
                work(77)
                os._exit(0)
            if os.waitpid(child, 0)[1]:
                os._exit(1)

        def hold():
            with plans._lock:
                threading.Event().wait()

        threading.Thread(target=lambda: any(map(work, itertools.count(100))), daemon=True).start()
        for _ in range(6):
            time.sleep(0.02)
            fork()
        threading.Thread(target=hold, daemon=True).start()
        time.sleep(0.05)
        fork()
        os._exit(0)
    """
    run_script(tmp_path, script)


def test_tables_hold_positions_past_32_bits():
    graph = Graph()
    positions = np.random.default_rng(0).permutation(64) * 2**27
    index, source = Index.of(positions), graph.input(Index.range(2**33))
    layout = runs.Layout(Loop(64, 0, source, [(source, index, (source, index))]))
    assert (layout.streams[index].table[:64] == positions).all()
    assert (layout.bundles[0].table.ravel() == positions).all()


def test_kernels_read_wide_tables(monkeypatch):
    monkeypatch.setattr(runs, "index_type", lambda largest: np.int64)
    a, b = np.random.default_rng(1).integers(0, 53, (2, 211))
    x = np.linspace(1, 2, 53)

    def f(x):
        return np.bincount(a, x[a] * x[b] ** 2, 53)

    system = lifter.freeze(f, x, compile=True)
    assert_allclose(system.residual(x), f(x))
    assert_close(system.jacobian(x), differences(f, x))


# Memory


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_the_limit_on_address_space_counts(tmp_path):
    script = """
        import resource, sys
        import numpy as np, lifter

        lifter.jacobian(np.exp)([1.0])
        assert "psutil" not in sys.modules and "cloudpickle" not in sys.modules
        import psutil

        limit = psutil.Process().memory_info().vms + 10**9
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        try:
            lifter.jacobian(np.exp, dense=True)(np.ones(int((limit / 40) ** 0.5)))
        except MemoryError as error:
            sys.exit("may use" not in str(error))
        sys.exit("no error")
    """
    run_script(tmp_path, script)


@pytest.mark.parametrize(
    ("groups", "top", "kind", "name"),
    [
        ("0::/slurm/job/step", "/", "cgroup2", "memory.max"),
        ("0::/box/slurm/job/step", "/box", "cgroup2", "memory.max"),
        ("5:cpu:/other\n4:memory:/slurm/job/step\n0::/", "/", "cgroup", "memory.limit_in_bytes"),
    ],
)
def test_the_limits_of_a_control_group_and_its_ancestors(tmp_path, groups, top, kind, name):
    assert list(cgroup_limits(tmp_path)) == []
    (tmp_path / "cgroup").write_text(groups)
    mounts = f"1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:2 {top} {tmp_path} rw - {kind} none rw"
    (tmp_path / "mountinfo").write_text(mounts)
    for group, limit in {"slurm": 9, "slurm/job": 4, "slurm/job/step": "max", "other": 1}.items():
        (tmp_path / group).mkdir()
        (tmp_path / group / name).write_text(f"{limit}\n")
    assert list(cgroup_limits(tmp_path)) == [4, 9]


# out=


def ring(x):
    return x**2 * np.roll(x, 1)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_out_that_overlaps_the_point_or_the_weights(compiled):
    x, weights = np.arange(1.0, 41), np.linspace(1, 2, 40)
    system = lifter.freeze(ring, x, compile=compiled)
    for view in (lambda a: a[:40], lambda a: np.frombuffer(a.data)[:40]):
        out = system.sparsity
        out.data[:40] = x
        assert_close(system.jacobian(view(out.data), out=out), differences(ring, x))
    out = system.hessian(x, weights)
    wanted = out.toarray()
    out.data[:80] = np.r_[x, weights]
    assert_allclose(system.hessian(out.data[:40], out.data[40:80], out=out).toarray(), wanted)


def test_an_out_in_another_format():
    system = lifter.freeze(ring, X)
    out = system.jacobian(X, out=system.sparsity)
    for other in (out.tocsc().tocoo(), out.T, out.tolil()):
        with pytest.raises(TypeError, match="csr_array"):
            system.jacobian(X, out=other)
    assert_close(system.jacobian(X, out=sparse.csr_matrix(out)), differences(ring, X))


def drop_an_entry(matrix):
    matrix.data[matrix.nnz // 2] = 0
    matrix.eliminate_zeros()


def swap(matrix, k):
    matrix.indices[[k, k + 1]] = matrix.indices[[k + 1, k]]


@pytest.mark.parametrize("n", [40, 4000])
@pytest.mark.parametrize(
    ("uses", "change"),
    [
        (5, drop_an_entry),
        (5, lambda out: drop_an_entry(out.T)),
        (5, lambda out: np.add(out.indices, 1, out=out.indices)),
        (5, lambda out: swap(out, 0)),
        (5, lambda out: out.resize(out.shape[0], out.shape[1] - 1)),
        (1, lambda out: swap(out, out.nnz // 2)),
    ],
)
def test_an_out_whose_indices_changed(n, uses, change):
    x = np.linspace(1, 2, n)
    system = lifter.freeze(ring, x)
    out = system.sparsity
    for _ in range(uses):
        system.jacobian(x, out=out)
    change(out)
    with pytest.raises(lifter.PatternChanged):
        system.jacobian(x, out=out)


def test_an_out_stays_an_ordinary_matrix():
    system = lifter.freeze(ring, X)
    out = system.jacobian(X, out=system.sparsity)
    spsolve(out, X), connected_components(out), out.eliminate_zeros(), out.setdiag(1)
    out *= 2
    assert_close(system.jacobian(X, out=out), differences(ring, X))


# Pickling


def reloaded(value):
    return pickle.loads(pickle.dumps(value))


def energy(x, k=1.0):
    return k * np.sum(x**3)


@lifter.lift("s")
def shares(x):
    s = np.sum(x**2)
    return x / s if x[0] > 0 else x * s


class Spring:
    def force(self, x):
        return x**3

    stiffness = lifter.jacobian(force)


def test_derivative_functions_can_be_pickled():
    assert_allclose(reloaded(lifter.gradient(energy))(X, k=2), 6 * X**2)
    assert_allclose(reloaded(lifter.hessian(energy, dense=True))(X), np.diag(6 * X))
    assert_close(reloaded(lifter.jacobian(shares))(X), differences(shares, X))
    assert_close(reloaded(Spring().stiffness)(X), np.diag(3 * X**2))


def recurrence(x):
    y, total = 0.1, []
    for k in range(600):
        y = 0.9 * y + np.sin(x[k % 4] * y) * 0.05 + 0.01
        total.append(y)
    return np.array(total[::150]) * x


SPLINE = interpolate.CubicSpline([-2, 0, 1, 2], [1, 0, 2, 1])
SINH = lifter.elementwise(np.sinh, np.cosh)
Pair = namedtuple("Pair", "a b")


@dataclass(frozen=True, slots=True)
class Key:
    name: str


class Power(enum.IntEnum):
    SQUARE = 2

    def of(self, x):
        return x**self.value


class Base:
    def rate(self, x):
        return Power.SQUARE.of(x)


class Attributes(dict):
    def __init__(self):
        self.__dict__ = self


class Buffered(Base):
    def __init__(self):
        self.last = Attributes()
        self.padded = np.zeros(6)
        self.inside = self.padded[1:-1]
        self.table = {Key("a"): Pair(2.0, 3.0), self: 5.0}

    @functools.cached_property
    def scale(self):
        return self.table[Key("a")].b * self.table[self]

    @np.errstate(all="ignore")
    def __call__(self, x):
        self.last.x = x
        self.inside[:] = self.last["x"]
        return super().rate(x) if x[0] > 0 else self.scale * self.padded[2:] * x


@pytest.mark.parametrize(
    ("f", "options"),
    [
        (shares, {}),
        (Buffered(), {}),
        (recurrence, {}),
        (recurrence, {"auto": True}),
        (lambda x: np.linalg.eigvalsh(np.diag(x) + 0.1), {}),
        (ring, {"compile": True, "method": "colors"}),
        (lambda x: np.tile(x, 9) * np.sum(np.exp(x)), {"auto": True}),
        (lambda x: SPLINE(x) * special.erf(x) + np.sort(x) ** -2 + np.interp(x, X, X**2), {}),
        (lambda x: SINH(x) if x[0] > 0 else SINH(x) * SPLINE(x[::-1]), {}),
    ],
)
def test_a_system_can_be_pickled(f, options):
    system = lifter.freeze(f, X, **options)
    system.jacobian(system.expand(X), out=system.sparsity)
    twice = copy.deepcopy(reloaded(system))
    assert repr(twice) == repr(system)
    for x in (0.9 * X, -0.9 * X):
        z = twice.expand(x)
        assert_allclose(z, system.expand(x))
        assert_allclose(twice.residual(z)[: twice.num_outputs], f(x))
        assert_close(twice.jacobian(z), differences(system.residual, z))
    assert (reloaded(twice).sparsity != twice.sparsity).nnz == 0


def test_a_system_is_the_same_function_in_a_pool(tmp_path):
    model = """
        import numpy as np
        import settings

        WEIGHTS = np.ones(2)

        class Law:
            power = 2

        def linear(x):
            return WEIGHTS * x

        def f(x):
            from late import shift
            return x if x[0] > 0 else settings.k * WEIGHTS * x**Law.power + shift
    """
    script = """
        import multiprocessing
        import numpy as np, lifter
        import late, model, settings

        def fix(k, weight, power, shift):
            settings.k, model.WEIGHTS[:], model.Law.power, late.shift = k, weight, power, shift

        def local(x):
            return np.where(x > 0, x, 0) if x[0] > 0 else SCALE * x

        if __name__ == "__main__":
            fix(2, 3, 4, 5)
            SCALE, x = 7, np.ones(2)
            systems = [lifter.freeze(f, x) for f in (model.f, model.linear, local)]
            fix(0, 0, 0, 0)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                got = [pool.apply(system.residual, (-2 * x,))[0] for system in systems]
                assert got == [2 * 3 * 16 + 5, -6, -14], got
                assert pool.apply(systems[0].jacobian, (-x,)).sum() == -48
                assert pool.apply(lifter.jacobian(model.linear), (x,)).sum() == 2
    """
    run_script(tmp_path, script, model=model, settings="k = 1", late="shift = 0")
