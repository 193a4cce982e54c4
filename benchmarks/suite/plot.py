"""Time against n: a panel for each workload, and a line for each tool."""

from pathlib import Path

from suite.peer_tables import LABELS, PeerResults

COLOURS = {
    "lifter": "#d55e00",
    "casadi-sx": "#56b4e9",
    "casadi-mx": "#0072b2",
    "asdex": "#009e73",
    "sparsediffpy": "#8c6bb1",
}
MARKERS = {"lifter": "o", "casadi-sx": "s", "casadi-mx": "^", "asdex": "D", "sparsediffpy": "v"}
FIGURES = {"warm": "Warm Jacobian", "setup": "Set-up to the first Jacobian"}
COLUMNS = 6


def draw(results: PeerResults, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = len(results) // COLUMNS + 1  # with room for the legend
    picture = Figure(figsize=(2.1 * COLUMNS, 2.5 * rows * len(FIGURES)), layout="constrained")
    halves = picture.subfigures(2, squeeze=False).ravel()
    for half, (figure, title) in zip(halves, FIGURES.items(), strict=True):
        half.suptitle(title, fontweight="bold")
        half.supxlabel("unknowns, n", fontsize="medium")
        half.supylabel("seconds", fontsize="medium")
        panels = half.subplots(rows, COLUMNS, sharex=True, sharey=True).ravel()
        for panel, (name, by_size) in zip(panels, results.items(), strict=False):
            for tool, label in LABELS.items():
                panel.loglog(
                    list(by_size),
                    [case[tool].get(figure, float("nan")) for case in by_size.values()],
                    label=label,
                    color=COLOURS[tool],
                    marker=MARKERS[tool],
                    markersize=4,
                    linewidth=2.4 if tool == "lifter" else 1.2,
                    zorder=3 if tool == "lifter" else 2,
                )
            if figure == "warm":
                floors = [case["lifter"].get("floor", float("nan")) for case in by_size.values()]
                panel.loglog(list(by_size), floors, ":", color="grey", label="floor")
            panel.set_title(name.replace("_", " "), fontsize="medium")
            panel.minorticks_off()
            panel.grid(alpha=0.25)
        for panel in panels[len(results) :]:
            panel.set_axis_off()
        panels[-1].legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    picture.savefig(path, dpi=100)
