"""Everything about a traced function's derivatives that doesn't depend on its numbers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.derivatives.cuts import Differentiated, Policy, differentiate, substitute
from lifter_runtime.derivatives.forward import Forward
from lifter_runtime.derivatives.matrix import stored_values, transposed_product
from lifter_runtime.derivatives.tangent import Tangent
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.nodes import Graph, Node
from lifter_runtime.kernels.program import Program
from lifter_runtime.linalg.elimination import Elimination, estimate_entries
from lifter_runtime.structure.build import Rows, build
from lifter_runtime.structure.chains import find_sums
from lifter_runtime.structure.listing import Listing
from lifter_runtime.structure.recurrences import carried_scalars
from lifter_runtime.structure.regroup import regroup
from lifter_runtime.tracing.sites import Site
from lifter_runtime.tracing.trace import LiftLayout, Trace

# Cuts that users don't see are joined again numerically, which repays only for much fill.
HIDDEN = Policy(width=12, entries=300_000)
HIDDEN_CURVATURE = Policy(width=12, entries=1000, curvature=True)
# The depth of scalar recurrence past which it is cut: to lift it, and just to regroup it.
LIFTED_RECURRENCE, HIDDEN_RECURRENCE = 12, 150


@dataclass(frozen=True)
class Mode:
    named: bool = True  # whether lifted names are unknowns
    auto: bool = False  # whether cuts that save entries are unknowns too
    curvature: bool = False  # whether entries of the Hessian count


@dataclass(frozen=True)
class AutomaticLift:
    layout: LiftLayout
    site: Site


class SparseMatrix:
    """A Jacobian whose trailing rows and columns, if any, belong to hidden cuts."""

    def __init__(self, graph: Graph, tangents: list[Tangent], num_columns: int) -> None:
        self.whole, values = stored_values(graph, tangents, num_columns)
        self.program = Program(values, self.whole.nnz)
        self.pattern = self.whole
        self.elimination: Elimination | None = None
        self._lock = threading.Lock()

    def hide(self, count: int) -> SparseMatrix:
        with self._lock:
            if count and self.elimination is None:
                rows, columns = self.whole.shape
                self.elimination = Elimination(self.whole, rows - count, columns - count)
                self.pattern = self.elimination.pattern
        return self


@dataclass
class Curvature:
    """The Hessian of w · G, as the Jacobian of its gradient.

    With hidden cuts h and their multipliers m, it is that of the Lagrangian's gradient in z, once
    h and m are eliminated by the cuts' equations and by the gradient in h.
    """

    hessian: SparseMatrix
    hidden: Program
    jacobian: SparseMatrix | None  # with the hidden cuts, to find their multipliers


class Plan:
    """The unknowns are x, the named lifts, the carried scalars, and the graph's cuts.

    Those that users see, z, come first. The rest are computed from z and then eliminated.
    """

    def __init__(
        self, trace: Trace, mode: Mode, locate: Callable[[], Trace], samples: Array
    ) -> None:
        self.structure, self.samples = trace.structure, samples
        self.listing = Listing(trace.structure)
        self.num_inputs, self.num_outputs = self.listing.num_inputs, self.listing.outputs.size
        self._sums = find_sums(self.listing)
        if mode.auto:
            self._lift_automatically(locate(), mode)
        else:
            self._build(trace, locate, HIDDEN_RECURRENCE)
            self._differentiate(HIDDEN, ())
            self._choose_visible([], False)
        del self._sums
        self.graph.forget()

    def _build(self, trace: Trace, locate: Callable[[], Trace], longest: int) -> None:
        listing, sums = self.listing, self._sums
        columns = listing.named_columns[0]
        groups = regroup(listing, sums, columns)
        self.carried = np.empty(0, np.intp)
        self._carried_lifts: list[tuple[Site, int]] = []
        if len(set(groups.depths)) > longest and (located := locate()).structure == self.structure:
            carried = carried_scalars(listing, sums, located, longest)
            if carried.size:
                self._order_carried(carried, located)
                columns = columns.copy()
                columns[self.carried] = listing.num_named + np.arange(carried.size)
                groups = regroup(listing, sums, columns)
        self.equations = build(listing, sums, groups, columns, trace, self.samples)
        self.graph, self.sites = self.equations.graph, trace.sites
        self.num_traced = listing.num_named + self.carried.size

    def _order_carried(self, carried: Array, located: Trace) -> None:
        sites = np.array(located.scalar_sites)[carried]
        self.carried = carried[np.argsort(sites, kind="stable")]
        numbers, counts = np.unique(sites, return_counts=True)
        self._carried_lifts = [
            (located.sites[n], int(c)) for n, c in zip(numbers, counts, strict=True)
        ]

    def _differentiate(self, policy: Policy | None, cuts: Sequence[Node]) -> None:
        found = differentiate(self.equations.rows, self.num_traced, policy, self.sites, cuts)
        self.cuts, self.num_colors = found.cuts, found.colours
        self.num_all = self.num_traced + sum(cut.size for cut in found.cuts)
        self._jacobian = SparseMatrix(self.graph, found.tangents, self.num_all)

    def _lift_automatically(self, trace: Trace, mode: Mode) -> None:
        policy = Policy(min(12, max(4, self.num_inputs // 2)), 0, mode.curvature)
        self._build(trace, lambda: trace, LIFTED_RECURRENCE)
        self._differentiate(policy, ())
        show_carried = self._saves(self.listing.num_named, self.carried.size)
        if self.carried.size and not show_carried:
            self._build(trace, lambda: trace, HIDDEN_RECURRENCE)
            self._differentiate(policy, ())
        visible = self.cuts if mode.curvature else self._cuts_that_save()
        if visible != self.cuts:
            self._differentiate(HIDDEN, visible)
        # A cut can be read from z only if the carried scalars, which may follow from it, are too.
        self._choose_visible(visible, show_carried or bool(visible) or mode.curvature)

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
        whole = self._jacobian.whole
        rows = columns + (self.num_outputs - self.num_inputs)
        reads = np.bincount(whole.indices, minlength=whole.shape[1])[columns] - 1.0
        if ((np.diff(whole.indptr)[rows] - 1) * reads).max() > whole.nnz:
            return True
        orders = [
            np.concatenate([np.delete(np.arange(size), last), last])
            for size, last in zip(whole.shape, (rows, columns), strict=True)
        ]
        permuted = csr_array(whole[orders[0]][:, orders[1]])
        permuted.sort_indices()
        return (
            estimate_entries(permuted, *(size - columns.size for size in whole.shape)) > whole.nnz
        )

    def _choose_visible(self, cuts: list[Node], carried: bool) -> None:
        self.visible_cuts, self.shows_carried = cuts, carried
        found = list(self._carried_lifts) if carried else []
        found += [(self.sites[cut.site or 0], cut.size) for cut in cuts]
        keys = [layout.key for layout in self.structure.layouts]
        self.automatic: list[AutomaticLift] = []
        repeats: dict[str, int] = {}
        for key in keys:
            repeats[key.partition("#")[0]] = repeats.get(key.partition("#")[0], 0) + 1
        for site, size in found:
            name = site.name or site.place
            repeats[name] = repeats.get(name, 0) + 1
            key = name if repeats[name] == 1 else f"{name}#{repeats[name]}"
            layout = LiftLayout(key, False, ((size,) if size > 1 else (),), size)
            self.automatic.append(AutomaticLift(layout, site))
        self.layouts = (*self.structure.layouts, *[lift.layout for lift in self.automatic])
        self.num_unknowns = self.num_inputs + sum(layout.size for layout in self.layouts)
        self.num_rows = self.num_outputs + self.num_unknowns - self.num_inputs

    @cached_property
    def jacobian(self) -> SparseMatrix:
        return self._jacobian.hide(self.num_all - self.num_unknowns)

    @property
    def whole_jacobian(self) -> SparseMatrix:
        """The Jacobian in all the unknowns, which is sparse even where `jacobian` can't be stored."""
        return self._jacobian

    def _program(self, rows: Rows) -> Program:
        return Program(self.graph.concatenate(rows), sum(size for size, _ in rows))

    def _after_visible_cuts(self, rows: Rows) -> tuple[Rows, Rows]:
        image, equations = substitute(
            [node for _, node in rows], self.visible_cuts, self.num_traced
        )
        return [(size, image[node]) for size, node in rows], equations

    @cached_property
    def residual(self) -> Program:
        rows = self.equations.rows
        if self.carried.size and not self.shows_carried:
            rows = rows[:-1]
        rows, equations = self._after_visible_cuts(rows)
        return self._program(rows + equations)

    @cached_property
    def mismatches(self) -> Program | None:
        node = self.equations.mismatches
        return None if node is None else Program(node, 1)

    @cached_property
    def named_values(self) -> Program:
        return self._program(self.equations.definitions)

    @cached_property
    def visible_values(self) -> Program:
        return self._program([(cut.size, cut) for cut in self.visible_cuts])

    @cached_property
    def hidden_values(self) -> Program:
        return self._values_of(self.cuts[len(self.visible_cuts) :])

    def _values_of(self, hidden: list[Node]) -> Program:
        return self._program(self._after_visible_cuts([(cut.size, cut) for cut in hidden])[0])

    @cached_property
    def curvature(self) -> Curvature:
        graph = self.graph
        found: Differentiated = differentiate(
            self.equations.rows, self.num_traced, HIDDEN_CURVATURE, (), self.visible_cuts
        )
        shown = self.num_unknowns
        total = self.num_traced + sum(cut.size for cut in found.cuts)
        hidden = total - shown
        # The visible rows' weights are given. The hidden rows' are further unknowns.
        weights, equations, start = [], [], 0
        for size, node in found.rows:
            if start < self.num_rows or not size:
                weights.append(graph.input(Index.range(size, start), slot=1))
            else:
                weights.append(graph.input(Index.range(size, total + start - self.num_rows)))
                equations.append((size, node))
            start += size
        gradient = transposed_product(graph, found.tangents, weights, total)
        rows = [(shown, graph.take(gradient, Index.range(shown))), *equations]
        if hidden:
            rows.append((hidden, graph.take(gradient, Index.range(hidden, shown))))
        hessian = SparseMatrix(graph, Forward().run(rows), total + hidden).hide(2 * hidden)
        jacobian = SparseMatrix(graph, found.tangents, total) if hidden else None
        values = self._values_of(found.cuts[len(self.visible_cuts) :])
        graph.forget()
        return Curvature(hessian, values, jacobian)

    def accepts(self, trace: Trace) -> bool:
        """Whether the constants that this plan keeps once are still equal."""
        first, second = trace.numbers[-2][self.equations.shared_constants]
        return bool((first == second).all())
