"""The result of `continuation`, and its picture."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from lifter_runtime.api.arguments import as_vector
from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.points import reciprocal
from lifter_runtime.solvers.progress import Result
from lifter_runtime.tracing.nesting import Form

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PIECES, _LEAST_CHORD = 8, 1e-9  # that a line is drawn in, and what keeps equal points apart
_STATES, _LINE = ("stable", "unstable"), "#1d4b8f"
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

        corners, labels = self._corners(measure)
        curve, first = _smoothed(corners), 0
        for label, run in groupby(labels):
            last = first + _PIECES * len(list(run))
            style = "--" if label == "unstable" else "-"
            draw(curve[first : last + 1], label, color=_LINE, linestyle=style)
            first = last
        for event in self["events"]:
            label, marker, color = _MARKS[event.kind]
            place = event.parameter, float(measure(event.x))
            draw([place], label, marker=marker, color=color, linestyle="", zorder=3)
        ax.set_xlabel(self._name)
        if labelled - {None}:
            ax.legend()
        return ax.figure

    def _corners(self, measure: Callable[[Any], float]) -> tuple[Array, list[str | None]]:
        """The places of the points and events in order, and the label of each line between them."""
        corners, labels, counts = [], [], self["unstable"]
        for index, point in enumerate(zip(self["parameter"], self["x"], strict=True)):
            events = [(e.parameter, e.x) for e in self["events"] if e.index == index]
            corners += [(value, float(measure(x))) for value, x in (*events, point)]
            sides = [index - 1] + [index] * len(events) if index else []
            labels += [None if counts is None else _STATES[bool(counts[k])] for k in sides]
        return np.reshape(corners, (-1, 2)), labels

    def _only_entry(self, x: Any) -> float:
        return as_vector(x, self._form).item()

    def _largest_entry(self, x: Any) -> float:
        return np.abs(as_vector(x, self._form)).max()


def _smoothed(corners: Array) -> Array:
    """By cubics that don't overshoot (Fritsch and Butland, 1984), so a fold is the curve's tip."""
    from scipy.interpolate import PchipInterpolator

    if len(corners) < 2:
        return corners
    is_finite = np.isfinite(corners)
    known = np.where(is_finite, corners, 0.0)
    chords = np.hypot(*(np.diff(known, axis=0) * reciprocal(np.ptp(known, axis=0))).T)
    knots = np.cumulative_sum(chords + _LEAST_CHORD, include_initial=True)
    samples = np.arange(_PIECES * chords.size + 1) / _PIECES, np.arange(knots.size)
    curve = PchipInterpolator(knots, known)(np.interp(*samples, knots))
    curve[::_PIECES] = corners
    curve[np.interp(*samples, is_finite.all(axis=1)) < 1] = np.nan
    return curve
