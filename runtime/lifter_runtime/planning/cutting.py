"""Choosing a traced function's unknowns: where to cut it, and which cuts users see.

A *visible* cut is an automatic lift, and part of z. A *hidden* one only saves work: its value is
computed from z, and its row and column are eliminated from the matrix before users see it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lifter_runtime import costs
from lifter_runtime.derivatives.forward import differentiable_operands
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import SCALAR_CONSTANTS
from lifter_runtime.graph.nodes import Node, ancestry
from lifter_runtime.graph.record import LiftLayout, Trace
from lifter_runtime.graph.sites import Site, SiteKey
from lifter_runtime.linalg.lifted import LiftedPattern
from lifter_runtime.planning.cuts import differentiate, running_sums, with_cuts
from lifter_runtime.planning.matrix import SparseMatrix
from lifter_runtime.planning.routes import by_colors_alone, choose_route
from lifter_runtime.structure.build import build
from lifter_runtime.structure.chains import find_sums
from lifter_runtime.structure.listing import Listing
from lifter_runtime.structure.recurrences import carried_scalars
from lifter_runtime.structure.regroup import regroup

if TYPE_CHECKING:
    from lifter_runtime.planning.operators import OperatorPrograms


@dataclass(frozen=True)
class Mode:
    named: bool = True  # whether lifted names are unknowns
    auto: bool = False  # whether cuts that save entries are unknowns too
    curvature: bool = False  # whether entries of the Hessian count
    method: str | None = None  # the route to the Jacobian's values, if it isn't left to us
    operators: bool = (
        False  # whether the Jacobian is only applied, so that transforms needn't be formed
    )
    barred: frozenset[SiteKey] = frozenset()  # where no automatic lift may be made

    def __post_init__(self) -> None:
        if self.method not in ("colors", "blocks", None):
            raise ValueError(f"method must be 'colors', 'blocks' or None, not {self.method!r}")


@dataclass(frozen=True)
class AutomaticLift:
    layout: LiftLayout
    site: Site


class Cutting:
    """The unknowns are x, the named lifts, the inner solves, the carried scalars, and the cuts.

    Those that users see, z, come first. The rest are computed from z and then eliminated.
    """

    def __init__(
        self, trace: Trace, mode: Mode, locate: Callable[[], Trace], samples: Array
    ) -> None:
        self.structure, self.samples = trace.structure, samples
        self._mode, self._trace = mode, _without_numbers(trace)
        self._located = self._trace
        self.listing = Listing(trace.structure)
        self.num_inputs, self.num_outputs = self.listing.num_inputs, self.listing.outputs.size
        self._sums = find_sums(self.listing)
        self.has_operators = self.listing.has_operators
        if self.has_operators:
            self._build(trace, locate, costs.HIDDEN_RECURRENCE_DEPTH)
            self._cut_for_products()
        elif mode.auto:
            self._located = _without_numbers(locate())
            self._lift_automatically(self._located, mode)
            choose_route(self.whole_jacobian, self.cut_rows, mode.method)
        else:
            self._build(trace, locate, costs.HIDDEN_RECURRENCE_DEPTH)
            if not self._color_without_sweep(mode.method):
                self._differentiate(costs.HIDDEN_CUTS, ())
                choose_route(self.whole_jacobian, self.cut_rows, mode.method)
            self._choose_visible([], False)
        del self._sums
        self.graph.forget()

    def __getstate__(self) -> dict[str, Any]:
        """Enough to make the same choices again. The graph is too deep for pickle."""
        return {name: vars(self)[name] for name in ("_trace", "_mode", "_located", "samples")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        trace, mode, located, samples = state.values()
        Cutting.__init__(self, trace, mode, lambda: located, samples)

    def _build(self, trace: Trace, locate: Callable[[], Trace], longest: int) -> None:
        listing, sums = self.listing, self._sums
        columns = listing.scalar_columns
        groups = regroup(listing, sums, columns)
        self.carried = np.empty(0, np.intp)
        self._carried_lifts: list[tuple[Site, int]] = []
        depth = len(set(groups.depths))
        # Many short recurrences side by side are already wide groups.
        is_thin = (
            longest == costs.LIFTED_RECURRENCE_DEPTH
            or listing.num_scalars < costs.WIDE_GROUP * len(groups.depths)
        )
        is_long = depth > (longest if is_thin else costs.WIDE_GROUP_PATIENCE * longest)
        if is_long and (located := locate()).sites and located.structure == self.structure:
            self._located = replace(_without_numbers(located), structure=self.structure)
            carried = carried_scalars(listing, sums, located, longest)
            if carried.size:
                self._order_carried(carried, located)
                columns = columns.copy()
                first = listing.num_named + listing.num_solved
                columns[self.carried] = first + np.arange(carried.size)
                groups = regroup(listing, sums, columns)
        self.equations = build(listing, sums, groups, columns, trace, self.samples)
        self.graph, self.sites = self.equations.graph, trace.sites
        self.num_traced = listing.num_named + listing.num_solved + self.carried.size

    def _order_carried(self, carried: Array, located: Trace) -> None:
        sites = np.array(located.scalar_sites)[carried]
        self.carried = carried[np.argsort(sites, kind="stable")]
        numbers, counts = np.unique(sites, return_counts=True)
        self._carried_lifts = [
            (located.sites[n], int(c)) for n, c in zip(numbers, counts, strict=True)
        ]

    def _differentiate(self, policy: costs.CutPolicy, cuts: Sequence[Node]) -> None:
        found = differentiate(self.equations.all_rows, self.num_traced, policy, self.sites, cuts)
        self.cuts, self.cut_rows = found.cuts, found.rows
        self.num_all = self.num_traced + sum(cut.size for cut in found.cuts)
        # In all the unknowns, so it is sparse even where the Jacobian that users see is not.
        self.whole_jacobian = SparseMatrix.of(self.graph, found.tangents, self.num_all)

    def _cut_for_products(self) -> None:
        """Products need no cut to stay cheap. Only running products and extremes have no rule."""
        rows = self.equations.all_rows
        scans = running_sums(ancestry([node for _, node in rows], differentiable_operands))
        self.cuts = [node for node in scans if node.kind.function is not np.add]  # type: ignore[attr-defined]
        self.cut_rows = with_cuts(rows, self.cuts, self.num_traced)[1]
        self.num_all = self.num_traced + sum(cut.size for cut in self.cuts)
        self._choose_visible([], False)

    @cached_property
    def products(self) -> OperatorPrograms:
        from lifter_runtime.planning.operators import OperatorPrograms

        return OperatorPrograms(self.cut_rows, self.num_all)

    @cached_property
    def whole_jacobian(self) -> SparseMatrix:
        """In all the unknowns. Without operators, it is set at once."""
        from lifter_runtime.planning.operators import FormedMatrix

        return FormedMatrix(self.products)

    def _color_without_sweep(self, method: str | None) -> bool:
        """With few unknowns no fill is large, so colours need no cuts but the running sums."""
        if self.num_traced > costs.FEW_UNKNOWNS:
            return False
        rows = self.equations.all_rows
        cuts = running_sums(ancestry([node for _, node in rows], differentiable_operands))
        total = self.num_traced + sum(cut.size for cut in cuts)
        _, rows = with_cuts(rows, cuts, self.num_traced)
        matrix = by_colors_alone(self.graph, rows, total, method)
        if matrix is not None:
            self.cuts, self.cut_rows, self.num_all, self.whole_jacobian = cuts, rows, total, matrix
        return matrix is not None

    def _lift_automatically(self, trace: Trace, mode: Mode) -> None:
        policy = costs.automatic_lifts(self.num_inputs, mode.curvature)
        self._build(trace, lambda: trace, costs.LIFTED_RECURRENCE_DEPTH)
        self._differentiate(policy, ())
        # A few parameters of a large inner solve have a small Hessian, however it is lifted.
        is_reduced = self.num_inputs <= costs.FEW_UNKNOWNS < self.listing.num_solved
        hides_carried = self._carries_barred or (mode.curvature and is_reduced)
        show_carried = not hides_carried and self._saves(
            self.listing.num_named, self.num_traced - self.listing.num_named
        )
        if self.carried.size and not show_carried:
            self._build(trace, lambda: trace, costs.HIDDEN_RECURRENCE_DEPTH)
            self._differentiate(policy, ())
        visible = self.cuts if mode.curvature else self._cuts_that_save()
        visible = [cut for cut in visible if self.sites[cut.site or 0].key not in mode.barred]
        if hides_carried:
            visible = []
        if visible != self.cuts:
            self._differentiate(costs.HIDDEN_CUTS, visible)
        # A cut can be read from z only if the carried scalars, which may follow from it, are too.
        show_carried = show_carried or bool(visible) or mode.curvature
        self._choose_visible(visible, show_carried and not hides_carried)

    @property
    def _carries_barred(self) -> bool:
        return any(site.key in self._mode.barred for site, _ in self._replayed_lifts)

    @property
    def _replayed_lifts(self) -> list[tuple[Site, int]]:
        """The unknowns that only a replay of the tape computes: the solved, then the carried."""
        listing, located = self.listing, self._located
        solved = []
        for index in listing.solved:
            unit = int(listing.units(index.array[:1])[0]) - len(listing.instructions)
            site = located.scalar_sites[unit] if unit >= 0 else located.instruction_sites[unit + 1]
            solved.append((located.sites[site], index.size))
        return solved + self._carried_lifts

    def _cuts_that_save(self) -> list[Node]:
        """The cuts, less those of any place in the source where together they save nothing."""
        starts = np.cumsum([self.num_traced] + [cut.size for cut in self.cuts])
        columns: dict[int | None, list[Array]] = {}
        for cut, start in zip(self.cuts, starts, strict=False):
            columns.setdefault(cut.site, []).append(np.arange(start, start + cut.size))
        saving = {site for site, parts in columns.items() if self._saves_at(np.concatenate(parts))}
        return [cut for cut in self.cuts if cut.site in saving]

    def _saves(self, start: int, count: int) -> bool:
        return count > 0 and self._saves_at(np.arange(start, start + count))

    def _saves_at(self, columns: Array) -> bool:
        """Whether the Jacobian would have more entries if these unknowns were eliminated."""
        whole = self.whole_jacobian.whole
        rows = columns + (self.num_outputs - self.num_inputs)
        reads = np.bincount(whole.indices, minlength=whole.shape[1])[columns] - 1.0
        if ((np.diff(whole.indptr)[rows] - 1) * reads).max() > whole.nnz:
            return True
        lifted = LiftedPattern(whole, (self.num_outputs, self.num_inputs))
        return lifted.lifting_only(columns).estimate_entries() > whole.nnz

    def _choose_visible(self, cuts: list[Node], carried: bool) -> None:
        self.visible_cuts, self.shows_carried = cuts, carried
        self.hides_solves = bool(self.listing.num_solved) and not carried
        found = self._replayed_lifts if carried else []
        found += [(self.sites[cut.site or 0], cut.size) for cut in cuts]
        self.automatic: list[AutomaticLift] = []
        repeats = Counter(layout.key.partition("#")[0] for layout in self.structure.layouts)
        for site, size in found:
            name = site.name or site.place
            repeats[name] += 1
            key = name if repeats[name] == 1 else f"{name}#{repeats[name]}"
            layout = LiftLayout(key, False, ((size,) if size > 1 else (),), size)
            self.automatic.append(AutomaticLift(layout, site))
        self.layouts = (*self.structure.layouts, *[lift.layout for lift in self.automatic])
        self.num_unknowns = self.num_inputs + sum(layout.size for layout in self.layouts)
        self.num_rows = self.num_outputs + self.num_unknowns - self.num_inputs

    def accepts(self, trace: Trace) -> bool:
        """Whether the constants that this plan keeps once are still equal."""
        first, second = trace.numbers[SCALAR_CONSTANTS][self.equations.shared_constants]
        return bool((first == second).all())


def _without_numbers(trace: Trace) -> Trace:
    return replace(trace, numbers={}, point=np.empty(0), value=np.empty(0), codes=())
