"""`explain`: why a Jacobian is dense, and what to lift."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from lifter.explanation import wording
from lifter.explanation.causes import Group, busiest, describe, group_lifts
from lifter.explanation.counts import summarize_lifted, summarize_plain
from lifter.explanation.faults import find_faults
from lifter.explanation.findings import Findings, Summary
from lifter.explanation.plot import Patterns, draw
from lifter.explanation.suggestions import NameSearch
from lifter_runtime.api.arguments import Unknown
from lifter_runtime.derivatives.coloring import Coloring
from lifter_runtime.lifts import Lifted, Wrt

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SPARSE_WIDTH = 40  # entries to a row or column


def explain(
    f: Callable[..., Any],
    x: Any,
    args: tuple[Any, ...] = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    wrt: Wrt = None,
) -> Explanation:
    """A report on the Jacobian of `f` at x: the lines that make it dense, and what to lift.

    It also names the line that first makes a NaN, and the rows and unknowns that make the Jacobian
    singular. A large dense Jacobian is never formed. `f` is called again for each set of names
    tried.
    """
    unknown = Unknown(f, wrt)
    call, x = unknown.at(x, args, kwargs, allows_complex=True)
    position, name = unknown.slots[0]
    parameter: Wrt = None if position == 0 else name
    if unknown.is_several:
        parameter = tuple(slot.name for slot in unknown.slots if slot.name)
    search = NameSearch(call, x, parameter)
    best = search.best()

    pattern = best.plan.jacobian.pattern
    plain, formed = summarize_plain(pattern, (best.plan.num_outputs, x.size))
    coloring = Coloring.of(pattern)
    lifted = summarize_lifted(pattern, coloring)
    groups = group_lifts(search.first, best)
    suggested = (*(f.names if isinstance(f, Lifted) else ()), *best.names)
    stays_dense = _is_dense(lifted, has_lifts=bool(groups))
    findings = Findings(
        _name(best.call.function),
        plain,
        lifted,
        tuple(describe(group, pattern, plain, search) for group in groups),
        suggested,
        _decorator(suggested, parameter),
        stays_dense,
        busiest(search.first.trace) if stays_dense else (),
        find_faults(search.first, x),
    )
    return Explanation(findings, Patterns(formed, pattern, coloring, _runs(groups)))


class Explanation:
    """What `explain` found. Print it, or leave it as the last value of a notebook's cell."""

    def __init__(self, findings: Findings, patterns: Patterns) -> None:
        self._findings, self._patterns = findings, patterns
        self.suggested = findings.suggested  # every name to give `lift`, those it has included
        self.decorator = findings.decorator
        self.plain, self.lifted = findings.plain, findings.lifted
        self.causes, self.faults = findings.causes, findings.faults

    def plot(self) -> Figure:
        """The pattern without lifting, and beside it the lifted one with its columns coloured."""
        return draw(self._findings, self._patterns)

    def __repr__(self) -> str:
        return wording.as_text(self._findings)

    def _repr_html_(self) -> str:
        return wording.as_html(self._findings)


def _name(f: Callable[..., Any]) -> str:
    while isinstance(f, functools.partial):
        f = f.func
    return getattr(f, "__name__", type(f).__name__)


def _is_dense(summary: Summary, has_lifts: bool) -> bool:
    rows, columns = summary.shape
    is_mostly_full = not has_lifts and 2 * summary.entries > rows * columns
    return is_mostly_full or summary.entries > _SPARSE_WIDTH * max(rows, columns)


def _decorator(names: tuple[str, ...], wrt: Wrt) -> str:
    arguments = [f'"{name}"' for name in names] + [f"wrt={wrt!r}".replace("'", '"')] * (
        wrt is not None
    )
    return f"@lift({', '.join(arguments)})" if names else ""


def _runs(groups: list[Group]) -> list[tuple[str, int]]:
    """The lifted unknowns in the order of their columns, as runs with one label."""
    spans = sorted((span.start, len(span), g.name or "unnamed") for g in groups for span in g.spans)
    runs: list[tuple[str, int]] = []
    for _, size, label in spans:
        runs.append((label, size + (runs.pop()[1] if runs and runs[-1][0] == label else 0)))
    return runs
