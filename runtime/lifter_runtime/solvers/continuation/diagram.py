"""The result of `continuation`, and its picture."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from lifter_runtime.api.arguments import as_vector
from lifter_runtime.solvers.progress import Result
from lifter_runtime.tracing.nesting import Form

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LINE = "#1d4b8f"
_MARKS = {
    "fold": ("fold", "o", "#d9484f"),
    "hopf": ("Hopf point", "s", "#f2a428"),
    "branch": ("branch point", "D", "#27a87c"),
}


@dataclass(frozen=True, eq=False)
class Bifurcation:
    kind: str  # "fold", "hopf" or "branch"
    parameter: float
    x: Any = field(repr=False)
    index: int  # of the first point after it
    frequency: float | None = None  # at a Hopf point, the ω of the eigenvalues ±iω


class Diagram(Result):
    _name: str
    _form: Form

    def label(self, name: str, form: Form) -> None:
        """Outside the dictionary, so that it isn't printed."""
        object.__setattr__(self, "_name", name)
        object.__setattr__(self, "_form", form)

    def plot(self, measure: Callable[[Any], float] | None = None, ax: Any = None) -> Figure:
        """Draw `measure(x)` against the parameter: stable solid, unstable dashed, events marked.

        The measure is by default the largest |x|, or x itself if it is one number. `ax` is the
        Matplotlib axes to draw on, if not those of a new figure.
        """
        try:
            from matplotlib import pyplot
        except ImportError as error:
            raise ImportError("plot needs matplotlib: pip install 'sparse-lifter[plot]'") from error
        ax = ax or pyplot.subplots(layout="constrained")[1]
        if measure is None:
            is_single = all(as_vector(x, self._form).size == 1 for x in self["x"][:1])
            ax.set_ylabel("x" if is_single else "max |x|")
            measure = self._only_entry if is_single else self._largest_entry
        labelled = set(ax.get_legend_handles_labels()[1])

        def draw(places: Any, label: str | None, **style: Any) -> None:
            ax.plot(*np.transpose(places), label=None if label in labelled else label, **style)
            labelled.add(label)

        for label, run in groupby(self._segments(measure), key=lambda segment: segment[0]):
            segments = list(run)
            places = [segments[0][1], *[end for _, _, end in segments]]
            draw(places, label, color=_LINE, linestyle="--" if label == "unstable" else "-")
        for event in self["events"]:
            label, marker, color = _MARKS[event.kind]
            place = event.parameter, float(measure(event.x))
            draw([place], label, marker=marker, color=color, linestyle="", zorder=3)
        ax.set_xlabel(self._name)
        if labelled - {None}:
            ax.legend()
        return ax.figure

    def _segments(self, measure: Callable[[Any], float]) -> list[tuple[str | None, Any, Any]]:
        """Each one's label and its two ends. The style changes at the events themselves."""
        points = [(p, float(measure(x))) for p, x in zip(self["parameter"], self["x"], strict=True)]
        counts, segments = self["unstable"], []
        for index, (start, end) in enumerate(pairwise(points), 1):
            marks = [(e.parameter, float(measure(e.x))) for e in self["events"] if e.index == index]
            for number, ends in enumerate(pairwise([start, *marks, end])):
                count = None if counts is None else counts[index if number else index - 1]
                segments.append(
                    (None if count is None else "unstable" if count else "stable", *ends)
                )
        return segments

    def _only_entry(self, x: Any) -> float:
        return as_vector(x, self._form).item()

    def _largest_entry(self, x: Any) -> float:
        return np.abs(as_vector(x, self._form)).max()
