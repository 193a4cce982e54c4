"""The patterns without and with lifting, side by side."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from lifter.explanation.findings import Findings, Summary
from lifter.explanation.wording import figures
from lifter_runtime.derivatives.coloring import Coloring
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedPattern
from lifter_runtime.linalg.patterns import entry_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CELLS, _FEWEST_CELLS = 100, 16  # along an axis; a larger matrix has a block to a cell
_AFFORDABLE = 20_000_000  # cells times lifted unknowns
_INK, _RULE = "#4a5260", "#9aa1ad"
_PALETTE = (
    *("#2f7ed8", "#f2a428", "#27a87c", "#d9484f", "#8e63c7"),
    *("#56c4e0", "#e887bd", "#9c6b45", "#a9bd3a", "#1d4b8f"),
)


@dataclass
class Patterns:
    plain: csr_array | None  # None if it is too large to form
    lifted: csr_array
    coloring: Coloring  # of the lifted pattern's columns
    lifts: list[tuple[str, int]]  # the label and size of each run of lifted unknowns


def draw(findings: Findings, patterns: Patterns) -> Figure:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plot needs matplotlib: pip install 'sparse-lifter[plot]'") from error
    margins = {"left": 0.08, "right": 0.96, "top": 0.84, "bottom": 0.13, "wspace": 0.22}
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9.6, 5.35), gridspec_kw=margins)
    _draw_plain(left, findings.plain, patterns)
    _draw_lifted(right, findings, patterns)
    return figure


class _Axis:
    """Maps rows or columns to cells. Each lift has cells of its own, however small it is."""

    def __init__(self, own: int, lifts: list[tuple[str, int]], most: int = _MOST_CELLS) -> None:
        sizes = [own, *[size for _, size in lifts]]
        scale = min(1.0, most / max(sum(sizes), 1))
        self.widths = [max(1, round(size * scale)) for size in sizes]
        self.starts = np.cumsum([0, *self.widths])
        self.count, self.own, self.is_exact = int(self.starts[-1]), own, scale == 1
        self.labels = [label for label, _ in lifts]
        runs = zip(self.starts, self.widths, sizes, strict=False)
        self.cells = np.concatenate([s + np.arange(n) * w // max(n, 1) for s, w, n in runs])

    def ticks(self) -> tuple[list[float], list[str]]:
        places, labels = [0.5], ["0"]
        if self.widths[0] > self.count / 4 and self.own > 2:
            places.append(self.cells[self.own // 2] + 0.5)
            labels.append(f"{self.own // 2:,}")
        own = len(places)
        for label, start, width in zip(self.labels, self.starts[1:], self.widths[1:], strict=False):
            if len(places) > own and start + width / 2 - places[-1] < self.count / 12:
                labels[-1] += f"\n{label}" if labels[-1].count("\n") < 3 else ""
            else:
                places.append(start + width / 2)
                labels.append(label)
        return places, labels


def _draw_plain(axes: Any, summary: Summary, patterns: Patterns) -> None:
    pattern, (height, width) = patterns.plain, summary.shape
    most = _MOST_CELLS
    if pattern is None:
        pattern = patterns.lifted
        most = int(np.clip(_AFFORDABLE // (pattern.shape[1] - width), _FEWEST_CELLS, most))
    rows, columns = _Axis(height, [], most), _Axis(width, [], most)
    # Merging rows and columns into cells first leaves only a small matrix to eliminate into.
    lifted = np.arange(pattern.shape[1] - width)
    cells = (
        np.append(rows.cells, rows.count + lifted)[entry_rows(pattern)],
        np.append(columns.cells, columns.count + lifted)[pattern.indices],
    )
    shape = rows.count + lifted.size, columns.count + lifted.size
    merged = csr_array((np.ones(pattern.nnz), cells), shape=shape)
    if lifted.size:
        merged = LiftedPattern(merged, (rows.count, columns.count)).elimination.pattern
    _show(axes, np.where(merged.toarray() != 0, 0, -1), [_INK], rows, columns)
    _caption(axes, "Without lifting", summary, rows, columns)


def _draw_lifted(axes: Any, findings: Findings, patterns: Patterns) -> None:
    from matplotlib import colormaps
    from matplotlib.patches import Patch

    pattern, summary = patterns.lifted, findings.lifted
    rows, columns = (_Axis(size, patterns.lifts) for size in findings.plain.shape)
    palette: list[Any] = list(_PALETTE[: summary.colors])
    if summary.colors > len(_PALETTE):
        palette = list(colormaps["turbo"](np.linspace(0.05, 0.95, min(summary.colors, 256))))
    entries = entry_rows(pattern)
    shades = patterns.coloring.colors[pattern.indices] * len(palette) // summary.colors
    shades[np.isin(entries, patterns.coloring.wide_rows)] = len(palette)
    image = np.full((rows.count, columns.count), -1)
    # A cell with several entries takes the colour of one of them, chosen without bias.
    order = np.random.default_rng(0).permutation(pattern.nnz)
    image[rows.cells[entries[order]], columns.cells[pattern.indices[order]]] = shades[order]
    _show(axes, image, [*palette, _INK], rows, columns)
    if patterns.lifts:
        axes.axhline(rows.starts[1], color=_RULE, linewidth=0.8)
        axes.axvline(columns.starts[1], color=_RULE, linewidth=0.8)
    names = ", ".join(dict.fromkeys(label for label, _ in patterns.lifts))
    title = (
        f"With {names} lifted" if len(names) <= 24 and "unnamed" not in names else "With lifting"
    )
    _caption(axes, title if names else "Nothing to lift", summary, rows, columns)

    word = "colour " if summary.colors <= 6 else ""
    keys = [Patch(color=color, label=f"{word}{i}") for i, color in enumerate(palette)]
    keys = keys if summary.colors <= len(_PALETTE) else []
    if summary.wide_rows:
        keys.append(Patch(color=_INK, label="wide row, set aside"))
    if keys:
        axes.figure.legend(
            handles=keys,
            loc="lower right",
            bbox_to_anchor=(0.97, 0),
            ncols=11,
            frameon=False,
            handlelength=0.8,
            handletextpad=0.4,
            columnspacing=1.1,
        )


def _show(axes: Any, image: Array, palette: list[Any], rows: _Axis, columns: _Axis) -> None:
    """`image` holds a place in the palette for each cell, or -1 if it is empty."""
    from matplotlib.colors import to_rgba_array

    pixels = to_rgba_array([*palette, "white"])[image]
    extent = 0, columns.count, rows.count, 0
    axes.imshow(pixels, extent=extent, interpolation="nearest", aspect="auto")
    axes.set_box_aspect(np.clip(rows.count / columns.count, 0.25, 1.25))
    if rows.is_exact and columns.is_exact and max(image.shape) <= 60:
        axes.hlines(range(1, rows.count), 0, columns.count, color="white", linewidth=0.9)
        axes.vlines(range(1, columns.count), 0, rows.count, color="white", linewidth=0.9)
    axes.set_xticks(*columns.ticks(), parse_math=False)
    axes.set_yticks(*rows.ticks(), parse_math=False)
    axes.tick_params(length=0)
    axes.spines[:].set_color(_RULE)


def _caption(axes: Any, title: str, summary: Summary, rows: _Axis, columns: _Axis) -> None:
    size, entries, colors = figures(summary)
    axes.set_title(title, loc="left", fontweight="bold", fontsize=13, pad=36, parse_math=False)
    blocks = "" if rows.is_exact and columns.is_exact else ", drawn in blocks"
    counts = f"{entries} entries, {colors} colour{'s' * (summary.colors != 1)}"
    text = f"{size.replace('x', '×')}{blocks}\n{counts}"
    axes.annotate(text, (0, 1), (0, 5), "axes fraction", "offset points", va="bottom", color=_INK)
