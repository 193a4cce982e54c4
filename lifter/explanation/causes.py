"""From the lifts of a trial to the causes that a report lists."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array

from lifter.explanation import source
from lifter.explanation.counts import eliminated
from lifter.explanation.findings import Cause, Quotation, Standing, Summary
from lifter.explanation.suggestions import NameSearch, Trial, advice
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.inner import INNER_SOLVERS
from lifter_runtime.graph.record import Trace
from lifter_runtime.graph.sites import Site
from lifter_runtime.linalg.lifted import LiftedPattern
from lifter_runtime.linalg.patterns import column_counts


@dataclass
class Group:
    """Lifted unknowns that have one name, or none, and come from the same lines."""

    name: str | None
    status: Standing
    sites: list[Site]
    solver: str = ""
    spans: list[range] = field(default_factory=list)

    @property
    def columns(self) -> Array:
        return np.concatenate([np.arange(span.start, span.stop) for span in self.spans])


def group_lifts(first: Trial, best: Trial) -> list[Group]:
    """The lifts of `best`, at the sites that `first` found in the function as it is written."""
    plan = best.plan
    written = {source.lines_of(lift.site): lift.site for lift in first.plan.automatic}
    left = {source.lines_of(lift.site) for lift in plan.automatic}
    covered = [site for lines, site in written.items() if lines not in left]
    covered = covered or list(written.values())
    groups: dict[tuple[str | None, source.Lines], Group] = {}
    solvers = {s.place: s.name for s in first.trace.numbers.get(INNER_SOLVERS, ())}

    def solver_at(site: Site) -> str:
        return next((solvers[p] for f in site.frames if (p := (f.filename, f.line)) in solvers), "")

    end = plan.num_inputs
    for number, layout in enumerate(plan.layouts):
        span = range(end, end := end + layout.size)
        if not span:
            continue
        automatic = number - len(plan.structure.layouts)
        if automatic >= 0:
            site = plan.automatic[automatic].site
            if first is not best:
                site = _as_written(site, first)
            group = Group(site.name, Standing.AUTOMATIC, [site], solver_at(site))
        else:
            site = _site_of_named(best, number)
            group = Group(layout.key.partition("#")[0], Standing.LIFTED, [site], solver_at(site))
            if layout.key in best.names:
                own = [s for s in covered if layout.key in _assigned(s)]
                unclaimed = [s for s in covered if not _assigned(s).intersection(best.names)]
                sites = own or [*unclaimed, site]
                group = Group(layout.key, Standing.SUGGESTED, sites, solver_at(sites[0]))
        groups.setdefault((group.name, source.lines_of(site)), group).spans.append(span)
    return list(groups.values())


def _as_written(site: Site, first: Trial) -> Site:
    """The rewritten function keeps the author's lines, but not always the columns."""
    same = {
        a.site for a in first.plan.automatic if source.lines_of(a.site) == source.lines_of(site)
    }
    return same.pop() if len(same) == 1 else site


def _assigned(site: Site) -> set[str]:
    return {name for frame in site.frames for name in source.assigned_here(frame)}


def _site_of_named(trial: Trial, number: int) -> Site:
    listing, trace = trial.plan.listing, trial.trace
    unit = int(listing.units(listing.unknowns[number].array[-1:])[0])
    scalar = unit - len(listing.instructions)
    return trace.sites[trace.instruction_sites[unit] if scalar < 0 else trace.scalar_sites[scalar]]


def describe(group: Group, lifted: csr_array, plain: Summary, search: NameSearch) -> Cause:
    """Measure a group in the lifted pattern."""
    own = LiftedPattern(lifted, plain.shape).lifting_only(group.columns)
    if own.shape == plain.shape:
        entries, is_exact = plain.entries, plain.entries_are_exact
    else:
        entries, formed = eliminated(own)
        is_exact = formed is not None
    parts = own.partition
    is_recurrence = parts.links.nnz > 0
    # No name would help an inner solve, as its equation isn't in the source.
    needs_advice = group.status is Standing.AUTOMATIC and not group.solver
    return Cause(
        group.name,
        group.status,
        source.excerpts(group.sites),
        size=parts.C.shape[0],
        reads=int(np.count_nonzero(column_counts(parts.C))),
        readers=int(np.count_nonzero(np.diff(parts.B.indptr))),
        is_recurrence=is_recurrence,
        saves=entries - lifted.nnz,
        saves_is_exact=is_exact,
        advice=advice(group.sites[0], is_recurrence, search) if needs_advice else "",
        solver=group.solver,
    )


def busiest(trace: Trace) -> tuple[Quotation, ...]:
    """The first place that combines about as many terms as any does."""
    terms = Counter(trace.scalar_sites)
    for site, instruction in zip(
        trace.instruction_sites, trace.structure.instructions, strict=True
    ):
        terms[site] += max((index.size for index in instruction.operands), default=0)
    most = max(terms.values())
    return source.excerpts([trace.sites[min(s for s, n in terms.items() if 2 * n >= most)]])
