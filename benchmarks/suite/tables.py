"""Figures and targets as Markdown."""

from collections.abc import Iterable, Sequence
from math import log10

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


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def speedup_row(what: str, ours: float, theirs: float, target: float) -> list[str]:
    ratio = theirs / ours
    figures = duration(ours), duration(theirs), f"{times(ratio)} the speed"
    return [what, *figures, f"≥ {target:g}x", verdict(ratio >= target)]


def cost_row(what: str, ours: float, unit: float, target: float) -> list[str]:
    ratio = ours / unit
    figures = duration(ours), duration(unit), f"{times(ratio)} the time"
    return [what, *figures, f"≤ {target:g}x", verdict(ratio <= target)]


def failed_row(what: str, *results: dict[str, str]) -> list[str] | None:
    """The row to show in place of a comparison, if one of its results is a failure."""
    reasons = [result["failed"] for result in results if "failed" in result]
    return [what, reasons[0], "", "", "", verdict(False)] if reasons else None
