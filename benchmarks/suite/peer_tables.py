"""The comparison with the peers, as tables. Every ratio is the best peer's figure over lifter's."""

from collections.abc import Callable, Collection
from statistics import geometric_mean

from suite.isolation import Result
from suite.tables import duration, memory, size_label, table, times, verdict

Case = dict[str, Result]  # by tool
Results = dict[str, dict[int, Case]]  # by workload, then size

LABELS = {
    "lifter": "lifter",
    "casadi-sx": "CasADi SX",
    "casadi-mx": "CasADi MX",
    "asdex": "asdex",
    "sparsediffpy": "sparsediffpy",
}
PEERS = tuple(LABELS)[1:]
SMALL_PEERS = ("asdex", "sparsediffpy")  # the warm target at n = 100 leaves CasADi out
SMALL, SET_UP_SIZE, MEMORY_SIZE = 100, 100_000, 1_000_000
NEAR_FLOOR = 1.5


def best_peer(case: Case, figure: str, peers: Collection[str] = PEERS) -> str | None:
    finished = [tool for tool in peers if figure in case[tool]]
    return min(finished, key=lambda tool: case[tool][figure], default=None)


def ratio(case: Case, figure: str, peers: Collection[str] = PEERS) -> float | None:
    peer = best_peer(case, figure, peers)
    return (
        case[peer][figure] / case["lifter"][figure] if peer and figure in case["lifter"] else None
    )


def meets(case: Case, figure: str, target: float, peers: Collection[str] = PEERS) -> bool | None:
    """None until every tool has been tried."""
    if any(case[tool].get("failed") == "not run" for tool in ("lifter", *peers)):
        return None
    ours, measured = case["lifter"], ratio(case, figure, peers)
    if measured is None:
        return figure in ours
    return measured >= target or (figure == "warm" and ours["warm"] <= NEAR_FLOOR * ours["floor"])


def leader_is_absent(by_size: dict[int, Case], n: int) -> bool:
    """Whether a peer that was fastest warm at a smaller size didn't finish at this one."""
    leaders = [best_peer(case, "warm") for size, case in by_size.items() if SMALL < size < n]
    return any(leader and "failed" in by_size[n][leader] for leader in leaders)


def summary(results: Results, imported: Result) -> str:
    parts = [
        _targets(results, imported),
        "### Warm Jacobian",
        _warm(results),
        "### Set-up to the first Jacobian",
        _by_size(results, "setup", duration),
        "### Set-up plus ten Jacobians",
        _by_size(results, "ten", duration),
    ]
    if MEMORY_SIZE in _sizes(results):
        rows = [
            [name, *_each_tool(r[MEMORY_SIZE], "memory", memory)] for name, r in results.items()
        ]
        parts += ["### Peak memory, n = 1e6", table(["Workload", *LABELS.values()], rows)]
    return "\n\n".join(parts)


def every_figure(results: Results) -> str:
    rows = [
        [f"{name}, {size_label(n)}", figure, *_each_tool(case, figure, show)]
        for figure, show in (("setup", duration), ("ten", duration), ("memory", memory))
        for name, by_size in results.items()
        for n, case in by_size.items()
    ]
    return table(["Workload, n", "Figure", *LABELS.values()], rows)


def _sizes(results: Results) -> list[int]:
    return list(next(iter(results.values())))


def _each_tool(case: Case, figure: str, show: Callable[[float], str]) -> list[str]:
    return [case[tool].get("failed") or show(case[tool][figure]) for tool in LABELS]


def _ratios(results: Results, n: int, figure: str, peers: Collection[str] = PEERS) -> list[float]:
    return [r for by_size in results.values() if (r := ratio(by_size[n], figure, peers))]


def _targets(results: Results, imported: Result) -> str:
    def row(
        what: str, n: int, figure: str, each: int, mean: int = 0, peers: Collection[str] = PEERS
    ) -> list[str]:
        ratios = _ratios(results, n, figure, peers)
        outcomes = {name: meets(r[n], figure, each, peers) for name, r in results.items()}
        missed = [name for name, outcome in outcomes.items() if outcome is False]
        met = not missed and (not ratios or geometric_mean(ratios) >= mean)
        mark = " †" * (figure == "warm" and any(leader_is_absent(r, n) for r in results.values()))
        return [
            f"{what}, n = {size_label(n)}",
            f"{each}x on each" + (f", {mean}x mean" if mean else ""),
            *([times(geometric_mean(ratios)) + mark, times(min(ratios))] if ratios else ["", ""]),
            ", ".join(missed) if len(missed) <= 3 else f"{len(missed)} of {len(results)}",
            verdict(None if None in outcomes.values() else met),
        ]

    sizes = _sizes(results)
    rows = [row("warm Jacobian", n, "warm", 2, 4) for n in sizes if n != SMALL]
    if SMALL in sizes:
        rows.append(row("warm, against asdex and sparsediffpy", SMALL, "warm", 1, 0, SMALL_PEERS))
    if SET_UP_SIZE in sizes:
        rows.append(row("set-up", SET_UP_SIZE, "setup", 1, 2))
    rows += [row("set-up plus ten Jacobians", n, "ten", 1) for n in sizes]
    if MEMORY_SIZE in sizes:
        rows.append(row("peak memory", MEMORY_SIZE, "memory", 1))
    taken = imported.get("failed") or duration(imported["seconds"])
    met = verdict(imported.get("seconds", 1) <= 0.05)
    rows.append(
        [f"`import lifter` after NumPy and `scipy.sparse`: {taken}", "50 ms", "", "", "", met]
    )
    return table(["What", "Target", "Geometric mean", "Worst", "Missed on", "Met"], rows)


def _warm(results: Results) -> str:
    rows = []
    for name, by_size in results.items():
        for n, case in by_size.items():
            target, peers = (1, SMALL_PEERS) if n == SMALL else (2, PEERS)
            measured, floor = ratio(case, "warm", peers), case["lifter"].get("floor")
            rows.append(
                [
                    f"{name}, {size_label(n)}",
                    duration(floor) if floor else "",
                    *_each_tool(case, "warm", duration),
                    times(measured) + " †" * leader_is_absent(by_size, n) if measured else "",
                    verdict(meets(case, "warm", target, peers)),
                ]
            )
    return table(["Workload, n", "Floor", *LABELS.values(), "Ratio", "Met"], rows)


def _by_size(results: Results, figure: str, show: Callable[[float], str]) -> str:
    def cell(case: Case) -> str:
        ours, measured = case["lifter"], ratio(case, figure)
        if measured is None:
            return ours.get("failed") or f"{show(ours[figure])}, no peer"
        return f"{show(ours[figure])}, " + ("{}" if measured >= 1 else "**{}**").format(
            times(measured)
        )

    sizes = _sizes(results)
    rows = [[name, *map(cell, by_size.values())] for name, by_size in results.items()]
    means = [_ratios(results, n, figure) for n in sizes]
    rows.append(["geometric mean", *[times(geometric_mean(r)) if r else "" for r in means]])
    return table(["lifter's time, ratio", *[f"n = {size_label(n)}" for n in sizes]], rows)
