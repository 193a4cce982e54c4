"""The user's own lines and variable names at a site."""

import linecache
import textwrap
from collections.abc import Iterable
from itertools import dropwhile, islice, takewhile

from lifter_runtime.systems.report.findings import Excerpt
from lifter_runtime.tracing.sites import Site, Step, instructions

_MOST_LINES = 4
_STORES = ("STORE_FAST", "STORE_DEREF")

# The same for a site of a function and of its lifted form, whose bytecode differs.
Lines = tuple[tuple[str, int], ...]


def lines_of(site: Site) -> Lines:
    return tuple((step.filename, step.line) for step in site.steps)


def excerpts(sites: Iterable[Site]) -> tuple[Excerpt, ...]:
    """Each distinct line on the way to the sites."""
    found: dict[tuple[str, int], Excerpt] = {}
    for step in (step for site in sites for step in site.steps):
        last = max(_span(step)[1] or 0, step.line)
        numbers = range(step.line, min(last + 1, step.line + _MOST_LINES))
        text = "".join(linecache.getline(step.filename, number) for number in numbers)
        excerpt = Excerpt(
            step.filename, step.line, step.code.co_name, textwrap.dedent(text).rstrip()
        )
        found.setdefault((step.filename, step.line), excerpt)
    return tuple(found.values())


def has_source(step: Step) -> bool:
    return bool(linecache.getline(step.filename, step.line))


def expression(step: Step) -> str | None:
    """The text of the very expression that is running, if it is on one line."""
    first, last, start, end = _span(step)
    if first is None or first != last or start is None or end is None:
        return None
    return (
        linecache.getline(step.filename, first).encode()[start:end].decode(errors="ignore") or None
    )


def _span(step: Step) -> tuple[int | None, ...]:
    return next(islice(step.code.co_positions(), step.offset // 2, None))


def assigned_here(step: Step) -> list[str]:
    """The variables that the running statement assigns: several, if it unpacks a tuple."""
    if step.statement_target is None:
        return []
    following = (i for i in instructions(step.code) if i.offset > step.offset)
    from_first = dropwhile(lambda i: not i.opname.startswith("STORE_"), following)
    stores = takewhile(lambda i: i.opname.startswith(("STORE_", "UNPACK_")), from_first)
    names = [name for i in stores if i.opname.startswith(_STORES) for name in _names(i.argval)]
    return list(dict.fromkeys([step.statement_target, *names]))


def assigned_later(step: Step) -> list[str]:
    """The variables that the function assigns further down."""
    stores = (i for i in instructions(step.code) if i.opname.startswith(_STORES))
    return [name for i in stores if i.offset > step.offset for name in _names(i.argval)]


def _names(argument: str | tuple[str, ...]) -> tuple[str, ...]:
    """From Python 3.13, one instruction may have two variables."""
    return (argument,) if isinstance(argument, str) else argument
