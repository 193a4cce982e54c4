"""The estimation of examples/estimation.py, against CasADi, hand-written code and sparsediffpy.

Every solve is timed from nothing, tracing and analysis included; only imports are left out.
"""

import gc
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import Bounds

import lifter
from lifter_runtime.planning.cache import plans
from suite.isolation import Result, megabytes
from suite.repository import example
from suite.session import WHOLE_SECTION, Report, Session
from suite.tables import comparison, figure, memory_row, part, size_label, speedup_row, value_row
from suite.timing import in_turn, least

EXAMPLE = example("estimation")
heating = lifter.lift("s")(EXAMPLE.heating)

LABELS = {"casadi": "CasADi MX with Ipopt", "uno": "Uno with hand-written derivatives"}
SIZES = {"casadi": (1000, 4000), "uno": (4000, 20_000)}
QUICK_SIZES = {"casadi": (200,), "uno": (200,)}
ROUNDS, HESSIAN_CALLS = 5, 200


def observed(n: int) -> np.ndarray:
    _, data = EXAMPLE.measurements(n)
    return data


def with_lifter(data: np.ndarray) -> float:
    n = data.size
    result = lifter.minimize(
        lambda p: np.sum((p[:n] - data) ** 2),
        np.append(np.zeros(n), 1.0),
        bounds=Bounds(np.append(np.full(n, -np.inf), 0.0), np.inf),
        constraints={"type": "eq", "fun": lambda p: heating(p[:n], p[n])},
    )
    assert result.success, result.message
    return result.x[n]


def start_afresh() -> None:
    plans.clear()
    gc.collect()


def compare_solves(peer: Callable[[np.ndarray], float], n: int) -> Result:
    data = observed(n)
    ours: list[float] = []
    theirs: list[float] = []
    solves = {
        "seconds": lambda: ours.append(with_lifter(data)),
        "peer": lambda: theirs.append(peer(data)),
    }
    result = in_turn(solves, ROUNDS, before=start_afresh)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)
    return result


def compare_hessians(peer: Callable[..., Callable[[np.ndarray], Any]], n: int) -> Result:
    rng = np.random.default_rng(0)
    data, multipliers = rng.random(n), rng.standard_normal(n + 1)
    weights = np.append(1.0, multipliers)

    def stacked(p: np.ndarray) -> np.ndarray:
        return np.append(np.sum((p[:n] - data) ** 2), heating(p[:n], p[n]))

    system = lifter.freeze(stacked, np.ones(n + 1))
    points = [system.expand(p) for p in 0.1 + rng.random((2, n + 1))]
    out = system.hessian(points[0], weights)
    theirs = peer(data, multipliers)
    assert abs(system.hessian(points[1], weights, out=out) - theirs(points[1])).max() < 1e-10
    return {
        "seconds": least(lambda k: system.hessian(points[k], weights, out=out), 0, HESSIAN_CALLS),
        "peer": least(lambda k: theirs(points[k]), 0, HESSIAN_CALLS),
    }


def measure(sizes: dict[str, tuple[int, ...]], hessian_size: int) -> Result:
    # Imported here, to keep the peers out of the processes whose memory is measured.
    from suite.estimation_peers import sparsediffpy_hessian, with_casadi, with_uno

    peers = {"casadi": with_casadi, "uno": with_uno}
    for solve in (with_lifter, *peers.values()):
        solve(observed(50))
    solves = {f"{name} {n}": compare_solves(peers[name], n) for name in peers for n in sizes[name]}
    return solves | {"hessian": compare_hessians(sparsediffpy_hessian, hessian_size)}


def measure_memory(n: int) -> Result:
    """How far one `minimize` raises the peak of a process that has done its imports."""
    EXAMPLE.estimate(heating, observed(20))
    data = observed(n)
    before = megabytes()
    EXAMPLE.estimate(heating, data)
    return {"memory": megabytes() - before}


def run(session: Session) -> Report:
    sizes, large = (QUICK_SIZES, 10_000) if session.quick else (SIZES, 100_000)
    less, more = (
        session.measure(("estimation", "memory", "lifter", size_label(n)), measure_memory, n)
        for n in (large // 5, large)
    )
    what = f"added peak memory, n = {size_label(large)}, against n = {size_label(large // 5)}"
    if failure := more.get("failed") or less.get("failed"):
        rows = [value_row(what, failure)]
    else:
        rows = [memory_row(what, more["memory"], less["memory"])]

    result = session.measure(("estimation",), measure, sizes, large, seconds=WHOLE_SECTION)
    cases = {
        f"{name} {n}": f"`minimize`, n = {size_label(n)}, against {label}"
        for name, label in LABELS.items()
        for n in sizes[name]
    }
    cases["hessian"] = f"warm Lagrangian Hessian, n = {size_label(large)}, against sparsediffpy"
    for name, what in cases.items():
        case = part(result, name)
        rows.append(speedup_row(what, case, figure(case, "peer")))
    return Report(comparison(rows), packages=("CasADi", "sparsediffpy", "unopy"))
