"""The sample programs' times as tables: all of them, and a summary with the outliers."""

from collections.abc import Sequence
from statistics import median

from suite.isolation import Result
from suite.tables import duration, number, size_label, table, times

InterfaceResults = dict[str, dict[str, dict[int, Result]]]  # by program, interface and size

ROWS = {
    "`freeze`, to the first Jacobian": ("freeze", "first"),
    "`System.jacobian`": ("freeze", "again"),
    "`jacobian`, first": ("jacobian", "first"),
    "`jacobian`, again": ("jacobian", "again"),
    "`.lifted_jacobian`, first": ("lifted_jacobian", "first"),
    "`.lifted_jacobian`, again": ("lifted_jacobian", "again"),
    "`System.hessian`, first": ("hessian", "first"),
    "`System.hessian`, again": ("hessian", "again"),
    "`linearize`, first": ("linearize", "first"),
    "`linearize`, again": ("linearize", "again"),
    "`explain`": ("explain", "first"),
    "`solve`": ("solve", "first"),
}
NOT_APPLICABLE = ("no lifts", "dense", "not run")
# Ten times the data falls out of a cache, so growth is an outlier only past this factor.
GROWTH_MARGIN = 2


def every_figure(results: InterfaceResults) -> str:
    def cell(result: Result, plain: Result) -> str:
        if failure := result.get("failed") or plain.get("failed"):
            return failure
        figures = [result[figure] for figure in ("first", "again") if figure in result]
        return " / ".join(number(seconds / plain["again"]) for seconds in figures)

    rows = [
        [
            f"{name}, {size_label(n)}",
            plain.get("failed") or duration(plain["again"]),
            *[cell(by_size[n], plain) for key, by_size in program.items() if key != "plain"],
        ]
        for name, program in results.items()
        for n, plain in program["plain"].items()
    ]
    return table(["Plain calls, first / again", *next(iter(results.values()))], rows)


def summary(results: InterfaceResults, size_names: Sequence[str]) -> str:
    rows = [
        [label, *[_spread(results, interface, figure, rank) for rank in range(len(size_names))]]
        for label, (interface, figure) in ROWS.items()
    ]
    parts = [table(["Plain calls: median, worst", *size_names], rows)]
    if len(size_names) > 2:
        outliers = _growth_outliers(results)
        header = ["Growth outlier", "Program", "Time grew", "Yardstick grew"]
        parts.append(table(header, outliers) if outliers else "There is no growth outlier.")
    if failures := _failures(results):
        parts.append(table(["No result", "Interface", "From n", "Why"], failures))
    return "\n\n".join(parts)


def _spread(results: InterfaceResults, interface: str, figure: str, rank: int) -> str:
    """Over the programs, each at its own `rank`-th smallest size."""
    costs = {}
    for name, program in results.items():
        n = sorted(program["plain"])[rank]
        plain = program["plain"][n]
        if figure in program[interface][n] and "again" in plain:
            costs[name] = program[interface][n][figure] / plain["again"]
    if not costs:
        return ""
    worst = max(costs, key=costs.__getitem__)
    return f"{number(median(costs.values()))}, {number(costs[worst])} ({worst})"


def _growth_outliers(results: InterfaceResults) -> list[list[str]]:
    rows = []
    for label, (interface, figure) in ROWS.items():
        for name, program in results.items():
            *_, (n, before), (larger, after) = program[interface].items()
            if "failed" in before or "failed" in after:
                continue
            growth, output = after[figure] / before[figure], after["output"] / before["output"]
            if interface == "solve":  # a step, against SuperLU
                *_, small, large = program["superlu"].values()
                if "failed" in small or "failed" in large:
                    continue
                growth, output = growth / output, large["first"] / small["first"]
            yardstick = max(output, larger / n)
            if growth > GROWTH_MARGIN * yardstick:
                rows.append([label, name, times(growth), times(yardstick)])
    return rows


def _failures(results: InterfaceResults) -> list[list[str]]:
    rows = []
    for name, program in results.items():
        for interface, by_size in program.items():
            failed = {n: result["failed"] for n, result in by_size.items() if "failed" in result}
            if failed and (why := failed[min(failed)]) not in NOT_APPLICABLE:
                rows.append([name, interface, size_label(min(failed)), why])
    return rows
