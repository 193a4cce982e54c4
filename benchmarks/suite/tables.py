"""Figures as Markdown."""

from collections.abc import Iterable, Sequence
from math import log10

from suite.isolation import Result

Row = list[str]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Padded, to be read in a terminal too. The first column is set left and the rest right."""
    lines = [header, *rows]
    first, *rest = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    cells = [
        [line[0].ljust(first), *map(str.rjust, line[1:], rest, strict=False)] for line in lines
    ]
    cells.insert(1, ["-" * first, *["-" * (width - 1) + ":" for width in rest]])
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def comparison(rows: Iterable[Row]) -> str:
    """The table for the rows that this module makes."""
    return table(["What", "lifter", "Against", "Ratio"], rows)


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
    return f"1e{exponent}" if n == 10**exponent and n > 1000 else f"{n:,}" if n > 9999 else str(n)


def part(result: Result, name: str) -> Result:
    """One of the cases that a result holds. A failure passes through."""
    return result if "failed" in result else result[name]


def figure(result: Result, name: str) -> Result:
    """One of a result's several times, in the form that the rows take. A failure passes through."""
    return result if "failed" in result else {"seconds": result[name]}


def speedup_row(what: str, ours: Result, theirs: Result) -> Row:
    """Against another way to do the same work."""
    if failure := ours.get("failed") or theirs.get("failed"):
        return value_row(what, failure)
    ratio = theirs["seconds"] / ours["seconds"]
    outcome = f"{times(ratio)} the speed" + (": slower" if ratio < 1 else "")
    return [what, duration(ours["seconds"]), duration(theirs["seconds"]), outcome]


def cost_row(what: str, ours: Result, unit: Result) -> Row:
    """Against other work, as a yardstick."""
    if failure := ours.get("failed") or unit.get("failed"):
        return value_row(what, failure)
    ratio = ours["seconds"] / unit["seconds"]
    return [what, duration(ours["seconds"]), duration(unit["seconds"]), f"{times(ratio)} the time"]


def memory_row(what: str, megabytes: float, unit: float) -> Row:
    ratio = f"{times(megabytes / unit)} the memory" if unit else ""
    return [what, memory(megabytes), memory(unit), ratio]


def value_row(what: str, value: str) -> Row:
    return [what, value, "", ""]
