"""The user's own lines and variable names at a site."""

import linecache
from collections.abc import Iterable
from itertools import dropwhile, takewhile

from lifter.explanation.findings import Quotation
from lifter_runtime.graph.sites import Frame, Site, instructions

_STORES = ("STORE_FAST", "STORE_DEREF")

# The same for a site of a function and of its lifted form, whose bytecode differs.
Lines = tuple[tuple[str, int], ...]


def lines_of(site: Site) -> Lines:
    return tuple((frame.filename, frame.line) for frame in site.frames)


def excerpts(sites: Iterable[Site]) -> tuple[Quotation, ...]:
    """Each distinct line on the way to the sites."""
    found: dict[tuple[str, int], Quotation] = {}
    for frame in (frame for site in sites for frame in site.frames):
        found.setdefault((frame.filename, frame.line), quoted(frame))
    return tuple(found.values())


def quoted(frame: Frame) -> Quotation:
    return Quotation(frame.filename, frame.line, frame.code.co_name, frame.text)


def has_source(frame: Frame) -> bool:
    return bool(linecache.getline(frame.filename, frame.line))


def expression(frame: Frame) -> str | None:
    """The text of the very expression that is running, if it is on one line."""
    first, last, start, end = frame.span
    if first is None or first != last or start is None or end is None:
        return None
    return (
        linecache.getline(frame.filename, first).encode()[start:end].decode(errors="ignore") or None
    )


def assigned_here(frame: Frame) -> list[str]:
    """The variables that the running statement assigns: several, if it unpacks a tuple."""
    if frame.statement_target is None:
        return []
    following = (i for i in instructions(frame.code) if i.offset > frame.offset)
    from_first = dropwhile(lambda i: not i.opname.startswith("STORE_"), following)
    stores = takewhile(lambda i: i.opname.startswith(("STORE_", "UNPACK_")), from_first)
    names = [name for i in stores if i.opname.startswith(_STORES) for name in _names(i.argval)]
    return list(dict.fromkeys([frame.statement_target, *names]))


def assigned_later(frame: Frame) -> list[str]:
    """The variables that the function assigns further down."""
    stores = (i for i in instructions(frame.code) if i.opname.startswith(_STORES))
    return [name for i in stores if i.offset > frame.offset for name in _names(i.argval)]


def _names(argument: str | tuple[str, ...]) -> tuple[str, ...]:
    """One instruction may have two variables."""
    return (argument,) if isinstance(argument, str) else argument
