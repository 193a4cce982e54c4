"""Figures and targets as Markdown."""

from collections.abc import Iterable, Sequence
from math import log10

from suite.isolation import Result

Row = list[str]
TARGET_COLUMNS = ("What", "lifter", "Against", "Ratio", "Target", "Met")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Padded, to be read in a terminal too. The first column is set left and the rest right."""
    lines = [header, *rows]
    first, *rest = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    cells = [[line[0].ljust(first), *map(str.rjust, line[1:], rest)] for line in lines]
    cells.insert(1, ["-" * first, *["-" * (width - 1) + ":" for width in rest]])
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def times(ratio: float) -> str:
    return f"{number(ratio)}x"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{number(seconds * scale)} {unit}"


def memory(megabytes: float) -> str:
    return f"{megabytes:,.0f} MB"


def size_label(n: int) -> str:
    exponent = round(log10(n))
    return f"1e{exponent}" if n == 10**exponent and n > 1000 else str(n)


def verdict(met: bool | None) -> str:
    return "" if met is None else "yes" if met else "**no**"


def speedup_row(what: str, ours: Result, theirs: Result, target: float) -> Row:
    if failure := ours.get("failed") or theirs.get("failed"):
        return [what, "", "", failure, f"≥ {target:g}x", verdict(False)]
    ratio = theirs["seconds"] / ours["seconds"]
    figures = duration(ours["seconds"]), duration(theirs["seconds"]), f"{times(ratio)} the speed"
    return [what, *figures, f"≥ {target:g}x", verdict(ratio >= target)]


def cost_row(what: str, ours: Result, unit: Result, target: float) -> Row:
    if failure := ours.get("failed") or unit.get("failed"):
        return [what, "", "", failure, f"≤ {target:g}x", verdict(False)]
    ratio = ours["seconds"] / unit["seconds"]
    figures = duration(ours["seconds"]), duration(unit["seconds"]), f"{times(ratio)} the time"
    return [what, *figures, f"≤ {target:g}x", verdict(ratio <= target)]
