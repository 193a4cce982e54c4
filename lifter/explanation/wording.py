"""A report as paragraphs, and those as plain text or HTML. Backticks in prose mark code."""

import html
import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lifter.explanation.findings import Cause, Faults, Findings, Quotation, Standing, Summary

_WIDTH = 88
_MOST_CAUSES, _MOST_EXCERPTS = 12, 6
_TINY = 12  # with so few rows or columns, no value is shared widely enough to lift


@dataclass
class Prose:
    text: str
    is_heading: bool = False
    is_detail: bool = False  # it belongs to the heading above


@dataclass
class Code:
    text: str
    caption: str = ""


@dataclass
class Table:
    rows: list[list[str]]


Paragraph = Prose | Code | Table


def as_text(findings: Findings) -> str:
    parts = []
    for paragraph in _paragraphs(findings):
        if isinstance(paragraph, Table):
            parts.append("\n" + _aligned(paragraph.rows))
        elif isinstance(paragraph, Code):
            body = textwrap.indent(paragraph.text, "    ")
            parts.append(f"  {paragraph.caption}\n{body}".rstrip() if paragraph.caption else body)
        else:
            indent = "  " * paragraph.is_detail
            parts.append(("" if indent else "\n") + _wrapped(paragraph.text, indent))
    return "\n".join(parts).lstrip("\n")


def _wrapped(text: str, indent: str) -> str:
    """Code stays on one line, so that it can be pasted."""
    pieces = text.split("`")
    pieces[1::2] = [piece.replace(" ", "\0") for piece in pieces[1::2]]
    lines = textwrap.wrap(
        "`".join(pieces), _WIDTH - len(indent), break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(indent + line.replace("\0", " ") for line in lines)


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=False)])
        for row in rows
    )


def as_html(findings: Findings) -> str:
    parts = []
    for paragraph in _paragraphs(findings):
        if isinstance(paragraph, Table):
            header, *rows = paragraph.rows
            parts += ["<table>", _row(header, "th"), *[_row(r, "td") for r in rows], "</table>"]
        elif isinstance(paragraph, Code):
            if paragraph.caption:
                parts.append(f"<div><small>{html.escape(paragraph.caption)}</small></div>")
            if paragraph.text:
                parts.append(f'<pre style="margin-left:1.5em">{html.escape(paragraph.text)}</pre>')
        else:
            pieces = html.escape(paragraph.text).split("`")
            pieces[1::2] = [f"<code>{piece}</code>" for piece in pieces[1::2]]
            text = "".join(pieces)
            parts.append(f"<p><b>{text}</b></p>" if paragraph.is_heading else f"<p>{text}</p>")
    return "\n".join(["<div>", *parts, "</div>"])


def _row(cells: list[str], tag: str) -> str:
    joined = "".join(f'<{tag} style="text-align:right">{html.escape(c)}</{tag}>' for c in cells)
    return f"<tr>{joined}</tr>"


def _paragraphs(findings: Findings) -> Iterator[Paragraph]:
    causes, plain, lifted = findings.causes, findings.plain, findings.lifted
    yield Prose(_verdict(findings), is_heading=True)
    rows = [["", "size", "entries", "colours"], ["without lifting", *figures(plain)]]
    yield Table([*rows, ["with lifting", *figures(lifted)]] if causes else rows)
    notes = []
    if not (plain.entries_are_exact and all(cause.saves_is_exact for cause in causes)):
        notes.append('Counts marked "about" are estimated from sampled rows and columns.')
    if causes and lifted.wide_rows:
        wide = counted(lifted.wide_rows, "wide row")
        notes.append(f"The lifted columns are coloured with {wide} set aside.")
    if notes:
        yield Prose(" ".join(notes))
    for cause in causes[:_MOST_CAUSES]:
        yield from _cause(cause, len(causes) > 1)
    if len(causes) > _MOST_CAUSES:
        yield Prose(f"`.causes` has {len(causes) - _MOST_CAUSES:,} more.")
    if findings.stays_dense and findings.busiest and min(plain.shape) > _TINY:
        yield Prose(
            f"{'It is still dense with lifting. ' * bool(causes)}No few values carry what the rows "
            "share. Most terms are combined here:"
        )
        yield from _excerpts(findings.busiest)
        yield Prose("If that multiplies by a matrix of low rank, multiply by its factors in turn.")
    if new := {cause.name for cause in causes if cause.status is Standing.SUGGESTED}:
        place = f"above `def {findings.function}`"
        is_first = new.issuperset(findings.suggested)
        yield Prose(f"Paste this {place}:" if is_first else f"Replace the `@lift` {place} with:")
        yield Code(findings.decorator)
    if any(cause.status is Standing.AUTOMATIC for cause in causes):
        yield Prose(
            "`solve` and `freeze(auto=True)` make all these lifts with no change to the code."
        )
    yield from _faults(findings.faults, plain.shape)


def _faults(faults: Faults, shape: tuple[int, int]) -> Iterator[Paragraph]:
    if faults.nan:
        yield Prose(faults.nan, is_heading=True)
        yield from _excerpts(faults.excerpts)
        yield Prose("So the Jacobian's rank wasn't looked at.", is_detail=True)
        return
    if faults.singularity:
        fault = "is singular" if shape[0] == shape[1] else "has rows or columns that add nothing"
        yield Prose(f"At this x, the Jacobian {fault}.", is_heading=True)
        yield Prose(str(faults.singularity), is_detail=True)
    if not faults.rank_is_known:
        yield Prose(
            "Dependent rows weren't looked for, since factoring this Jacobian would be slow. "
            "Explain a smaller case to find them."
        )


def _verdict(findings: Findings) -> str:
    subject = f"The Jacobian of `{findings.function}`"
    causes = [cause for cause in findings.causes if cause.saves > 0]
    if not causes and not findings.stays_dense:
        return f"{subject} is sparse as it is, so no lift would save entries."
    if not causes and min(findings.plain.shape) <= _TINY:
        return f"{subject} has too few rows or columns for lifting to save entries."
    if not causes:
        return f"{subject} is dense, and lifting can't make it sparse."
    names = list(dict.fromkeys(filter(None, map(_title, causes))))
    if unnamed := sum(not (cause.name or cause.solver) for cause in causes):
        names.append("an unnamed value" if unnamed == 1 else f"{unnamed:,} unnamed values")
    verdict = f"{subject} is dense because of {_listed(names)}"
    if all(cause.status is Standing.LIFTED for cause in causes):
        return f"{verdict}, which {'is' if len(names) == 1 else 'are'} lifted already."
    return f"{verdict}."


def _title(cause: Cause) -> str:
    if cause.name and cause.solver:
        return f"`{cause.name}`, the answer of `{cause.solver}`"
    return f"`{label}`" if (label := cause.name or cause.solver) else ""


def _cause(cause: Cause, has_others: bool) -> Iterator[Paragraph]:
    title = _title(cause) or "An unnamed value"
    yield Prose(title + " (lifted already)" * (cause.status is Standing.LIFTED), is_heading=True)
    yield from _excerpts(cause.excerpts)
    reads, readers = counted(cause.reads, "unknown"), counted(cause.readers, "row")
    if cause.size == 1:
        role = f"It reads {reads}, and is read by {readers}."
    else:
        chained = f"{'depend' if cause.solver else 'build'} on one another, " * cause.is_recurrence
        role = f"Its {cause.size:,} values {chained}read {reads}, and are read by {readers}."
    saving = "no entries at this size"
    if cause.saves > 0:
        saving = f"{_estimate(cause.saves, cause.saves_is_exact)} entries"
    opening = "With the others lifted, lifting" if has_others else "Lifting"
    yield Prose(f"{role} {opening} it saves {saving}.", is_detail=True)
    if cause.advice:
        yield Prose(cause.advice, is_detail=True)


def _excerpts(excerpts: Sequence[Quotation]) -> Iterator[Code]:
    for excerpt in excerpts[:_MOST_EXCERPTS]:
        place = excerpt.filename.removeprefix(os.getcwd() + os.sep)
        yield Code(excerpt.text, f"{place}:{excerpt.line}, in {excerpt.function}")


def figures(summary: Summary) -> list[str]:
    """The size, entries and colours, as they are printed."""
    return [
        "{:,} x {:,}".format(*summary.shape),
        _estimate(summary.entries, summary.entries_are_exact),
        f"{'' if summary.colors_are_exact else 'at least '}{summary.colors:,}",
    ]


def _estimate(count: int, is_exact: bool) -> str:
    return f"{count:,}" if is_exact else f"about {int(float(f'{count:.3g}')):,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _listed(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
