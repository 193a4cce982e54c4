"""lifter's Jacobians beside those of CasADi, asdex and sparsediffpy."""

import subprocess
import sys
import tempfile
from functools import partial

import numpy as np

from suite import peer_tables
from suite.isolation import Result, capped, environment, megabytes
from suite.namespaces import ComplexNumpy
from suite.plot import draw
from suite.session import Report, Session, reason_to_skip
from suite.tables import size_label
from suite.timing import least, timed
from suite.tools import DRIVERS, Prepared, lifted_by_hand
from suite.workloads import WORKLOADS, Workload

SIZES, QUICK_SIZES = (100, 10_000, 100_000, 1_000_000), (10_000,)
HEADLINE_SIZE = 100_000
IMPORT = (
    "import numpy, scipy.sparse; from suite.timing import timed; "
    "seconds, _ = timed(lambda: __import__('lifter')); print(seconds)"
)


def two_points(workload: Workload) -> np.ndarray:
    points = np.random.default_rng(1).uniform(0.1, 0.2, (2, workload.size + len(workload.lifts)))
    points[:, workload.size :] *= workload.size  # the lifted quantities are sums
    return points


def is_right(prepared: Prepared, workload: Workload, points: np.ndarray) -> bool:
    """Whether every row of J v agrees with a complex step, the one reference for all the tools."""
    for k, z in enumerate(points):
        matrix = prepared.to_scipy(prepared.evaluate(k))
        v = np.random.default_rng(k).uniform(0.5, 1.5, z.size)
        expected = 1e30 * lifted_by_hand(workload, ComplexNumpy(), z + 1e-30j * v).imag
        if matrix.shape != (expected.size, z.size):
            return False
        if not (abs(matrix @ v - expected) <= 1e-9 * (abs(matrix.copy()) @ v) + 1e-13).all():
            return False
    return True


def measure(tool: str, name: str, n: int, cap: float) -> Result:
    set_up = DRIVERS[tool]()
    tiny = Workload(lambda x, xp: x[1:] * x[:-1], 7)  # for what a tool loads on its first use
    set_up(tiny, two_points(tiny)).evaluate(0)
    workload = WORKLOADS[name](n)
    points = two_points(workload)

    def first() -> Prepared:
        prepared = set_up(workload, points)
        prepared.evaluate(0)
        return prepared

    def nine_more() -> None:
        for count in range(1, 10):
            prepared.evaluate(count % 2)

    with capped(cap):
        setup, prepared = timed(first)
        more, _ = timed(nine_more)
    prepared.evaluate(0)
    result = {"setup": setup, "ten": setup + more}
    result |= {"warm": least(prepared.evaluate), "memory": megabytes()}

    if not is_right(prepared, workload, points):
        return {"failed": "wrong", "error": "the Jacobian differs from the reference"}
    if tool == "lifter":
        result["floor"] = least(np.empty_like(prepared.evaluate(0).data).fill, 0.05)
    return result


def import_time() -> Result:
    """With cached bytecode, as after an install, even where the environment forbids writing it."""
    with tempfile.TemporaryDirectory() as cache:
        variables = environment(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=cache)
        command = [sys.executable, "-c", IMPORT]
        runs = [subprocess.check_output(command, env=variables) for _ in range(6)]
    return {"seconds": min(map(float, runs))}


def run(session: Session) -> Report:
    sizes = QUICK_SIZES if session.quick else SIZES
    results: peer_tables.PeerResults = {name: {n: {} for n in sizes} for name in WORKLOADS}
    for name, by_size in results.items():
        for n in sizes:
            for tool in DRIVERS:
                earlier = {size: by_size[size][tool] for size in sizes if size < n}
                by_size[n][tool] = session.measure(
                    ("peers", name, tool, size_label(n)),
                    measure,
                    *(tool, name, n, session.seconds),
                    skip=reason_to_skip(earlier, "ten", n, session.seconds),
                    ours=tool == "lifter",
                )
    imported = session.measure(("peers", "import", "lifter"), import_time)
    return Report(
        peer_tables.summary(results, imported),
        details=peer_tables.every_figure(results),
        packages=("CasADi", "asdex", "JAX", "sparsediffpy"),
        draw=partial(draw, results),
        headline=peer_tables.headline(results, max(sizes) if session.quick else HEADLINE_SIZE),
    )
