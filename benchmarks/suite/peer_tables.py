"""The comparison with the peers, as tables. Every ratio is the best peer's figure over lifter's."""

from collections.abc import Callable, Collection
from statistics import geometric_mean

from suite.isolation import Result
from suite.tables import Row, duration, memory, size_label, table, times

Case = dict[str, Result]  # by tool
PeerResults = dict[str, dict[int, Case]]  # by workload, then size

LABELS = {
    "lifter": "lifter",
    "casadi-sx": "CasADi SX",
    "casadi-mx": "CasADi MX",
    "asdex": "asdex",
    "sparsediffpy": "sparsediffpy",
}
PEERS = tuple(tool for tool in LABELS if tool != "lifter")
# At the smallest size CasADi's calls cost least, so the others get a row of their own.
SMALL, OTHER_PEERS = 100, ("asdex", "sparsediffpy")
MEMORY_SIZE = 1_000_000
MAX_NAMES = 3  # in one cell


def best_peer(case: Case, figure: str, peers: Collection[str] = PEERS) -> str | None:
    finished = [tool for tool in peers if figure in case[tool]]
    return min(finished, key=lambda tool: case[tool][figure], default=None)


def ratio(case: Case, figure: str, peers: Collection[str] = PEERS) -> float | None:
    peer = best_peer(case, figure, peers)
    return (
        case[peer][figure] / case["lifter"][figure] if peer and figure in case["lifter"] else None
    )


def leader_is_absent(by_size: dict[int, Case], n: int) -> bool:
    """Whether a peer that was fastest warm at a smaller size didn't finish at this one."""
    leaders = [best_peer(case, "warm") for size, case in by_size.items() if SMALL < size < n]
    return any(leader and "failed" in by_size[n][leader] for leader in leaders)


def summary(results: PeerResults, imported: Result) -> str:
    import_time = imported.get("failed") or duration(imported["seconds"])
    parts = [
        _overview(results),
        f"`import lifter`, after NumPy and `scipy.sparse`: {import_time}.",
        "### Warm Jacobian",
        _warm(results),
        "### Set-up to the first Jacobian",
        _by_size(results, "setup"),
        "### Set-up plus ten Jacobians",
        _by_size(results, "ten"),
    ]
    if MEMORY_SIZE in _sizes(results):
        rows = [
            [name, *_each_tool(r[MEMORY_SIZE], "memory", memory)] for name, r in results.items()
        ]
        parts += ["### Peak memory, n = 1e6", table(["Workload", *LABELS.values()], rows)]
    return "\n\n".join(parts)


def headline(results: PeerResults, n: int) -> dict[str, str]:
    warm, setup = _ratios(results, n, "warm"), _ratios(results, n, "setup")
    if "heating" not in warm:
        return {}
    heating = duration(results["heating"][n]["lifter"]["warm"])
    size = f"n = {size_label(n)}"
    return {
        f"a Jacobian, {size}": (
            f"{_mean(warm)} in the geometric mean, {times(min(warm.values()))} at worst; "
            f"{times(warm['heating'])} on heating ({heating})"
        ),
        f"set-up to the first Jacobian, {size}": f"{_mean(setup)} in the geometric mean",
    }


def every_figure(results: PeerResults) -> str:
    rows = [
        [f"{name}, {size_label(n)}", figure, *_each_tool(case, figure, show)]
        for figure, show in (("setup", duration), ("ten", duration), ("memory", memory))
        for name, by_size in results.items()
        for n, case in by_size.items()
    ]
    return table(["Workload, n", "Figure", *LABELS.values()], rows)


def _sizes(results: PeerResults) -> list[int]:
    return list(next(iter(results.values())))


def _each_tool(case: Case, figure: str, show: Callable[[float], str]) -> list[str]:
    return [case[tool].get("failed") or show(case[tool][figure]) for tool in LABELS]


def _ratios(
    results: PeerResults, n: int, figure: str, peers: Collection[str] = PEERS
) -> dict[str, float]:
    return {name: r for name, by_size in results.items() if (r := ratio(by_size[n], figure, peers))}


def _mean(ratios: dict[str, float]) -> str:
    return times(geometric_mean(ratios.values()))


def _loses(case: Case, figure: str, peers: Collection[str]) -> bool:
    """Whether a peer did better, or finished where lifter didn't."""
    if (measured := ratio(case, figure, peers)) is not None:
        return measured < 1
    return best_peer(case, figure, peers) is not None and case["lifter"]["failed"] != "not run"


def _overview(results: PeerResults) -> str:
    def row(what: str, n: int, figure: str, peers: Collection[str] = PEERS) -> Row:
        ratios = _ratios(results, n, figure, peers)
        lost = [name for name, by_size in results.items() if _loses(by_size[n], figure, peers)]
        mark = " †" * (figure == "warm" and any(leader_is_absent(r, n) for r in results.values()))
        return [
            f"{what}, n = {size_label(n)}",
            *([_mean(ratios) + mark, times(min(ratios.values()))] if ratios else ["", ""]),
            f"{len(lost)} of {len(results)}"
            if len(lost) > MAX_NAMES
            else ", ".join(lost) or "none",
        ]

    sizes = _sizes(results)
    rows = [row("warm Jacobian", n, "warm") for n in sizes]
    if SMALL in sizes:
        rows.append(row("warm, against asdex and sparsediffpy", SMALL, "warm", OTHER_PEERS))
    rows += [row("set-up", n, "setup") for n in sizes]
    rows += [row("set-up plus ten Jacobians", n, "ten") for n in sizes]
    if MEMORY_SIZE in sizes:
        rows.append(row("peak memory", MEMORY_SIZE, "memory"))
    return table(["What", "Geometric mean", "Worst", "lifter loses on"], rows)


def _warm(results: PeerResults) -> str:
    rows = []
    for name, by_size in results.items():
        for n, case in by_size.items():
            measured, floor = ratio(case, "warm"), case["lifter"].get("floor")
            rows.append(
                [
                    f"{name}, {size_label(n)}",
                    duration(floor) if floor else "",
                    *_each_tool(case, "warm", duration),
                    times(measured) + " †" * leader_is_absent(by_size, n) if measured else "",
                ]
            )
    return table(["Workload, n", "Floor", *LABELS.values(), "Ratio"], rows)


def _by_size(results: PeerResults, figure: str) -> str:
    def cell(case: Case) -> str:
        ours, measured = case["lifter"], ratio(case, figure)
        against = times(measured) if measured else "no peer"
        return ours.get("failed") or f"{duration(ours[figure])}, {against}"

    rows = [[name, *map(cell, by_size.values())] for name, by_size in results.items()]
    return table(["lifter's time, ratio", *[f"n = {size_label(n)}" for n in _sizes(results)]], rows)
