"""Which of a function's own variables to lift, and what to write where none will do.

The automatic lifts show where to look. A name is suggested only if `lift` accepts it and the
function, lifted with it, needs fewer automatic lifts than before.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lifter.decorator import lift
from lifter.explanation import source
from lifter_runtime.errors import LiftError, TraceError
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.record import Trace
from lifter_runtime.graph.sites import Frame, Site
from lifter_runtime.lifts import Wrt
from lifter_runtime.planning.branch import Branch
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.planning.plan import Plan
from lifter_runtime.planning.recording import record
from lifter_runtime.tracing.trace import Call

_MOST_TRIALS = 24
_SLACK = 4  # how many times larger than the automatic lifts a variable may be, or make the matrix


@dataclass
class Trial:
    """The function with some more names lifted, and with automatic lifts for whatever is left."""

    call: Call
    names: tuple[str, ...]
    branch: Branch
    trace: Trace

    @classmethod
    def run(cls, call: Call, x: Array, names: tuple[str, ...] = ()) -> Trial:
        branch, recorded = record(call, x, Mode(auto=True))
        if branch.plan.has_operators:
            raise TraceError(
                "the Jacobian is dense because of a Fourier transform or a wide convolution, which "
                "is too large to explain. Nothing needs lifting: the solvers, lifter.linearize and "
                "lifter.gradient apply it without forming it.",
                *call.place_in_source or (),
            )
        return cls(call, names, branch, recorded)

    @property
    def plan(self) -> Plan:
        return self.branch.plan

    @property
    def unnamed(self) -> int:
        return sum(found.layout.size for found in self.plan.automatic)

    @property
    def entries(self) -> int:
        return self.plan.whole_jacobian.whole.nnz


class NameSearch:
    def __init__(self, call: Call, x: Array, wrt: Wrt) -> None:
        self._call, self._x, self._wrt = call, x, wrt
        self.first = Trial.run(call, x)
        self.refusals: dict[str, LiftError] = {}

    def best(self) -> Trial:
        """The trial that leaves the least to automatic lifts."""
        sites = [found.site for found in self.first.plan.automatic]
        nested = [pair for site in sites for pair in enumerate(site.frames)]
        frames = [frame for _, frame in sorted(nested, key=lambda pair: (pair[0], pair[1].line))]
        near = self._plausible(name for frame in frames for name in source.assigned_here(frame))
        # Usually the statements that need the lifts assign just the right names.
        best = self.first
        if len(near) > 1 and (trial := self._try(near)) and not trial.unnamed:
            return self._pruned(trial)
        later = (name for frame in frames for name in source.assigned_later(frame))
        for name in self._candidates(near, later):
            trial = self._try((*best.names, name))
            if trial and trial.unnamed < best.unnamed:
                best = trial
            if not best.unnamed:
                break
        return self._pruned(best)

    def _candidates(self, near: Sequence[str], later: Iterable[str]) -> Iterable[str]:
        yield from near
        yield from self._plausible(name for name in later if name not in near)

    def _pruned(self, trial: Trial) -> Trial:
        """Without the names that the others make needless."""
        if len(trial.names) < 2:
            return trial
        sizes = {layout.key: layout.size for layout in trial.plan.layouts}
        if sum(sizes.get(name, 0) for name in trial.names) <= self.first.unnamed - trial.unnamed:
            return trial
        for name in sorted(trial.names, key=lambda name: -sizes.get(name, 0)):
            fewer = self._try([other for other in trial.names if other != name])
            if fewer and fewer.unnamed <= trial.unnamed:
                trial = fewer
        return trial

    def _plausible(self, names: Iterable[str]) -> list[str]:
        """Those that `lift` accepts, less arrays that are too large to be the shared values."""
        trace, smallest = self.first.trace, dict[str | None, int]()
        sizes = [instruction.size for instruction in trace.structure.instructions]
        computed = {*zip(trace.instruction_sites, sizes, strict=True)}
        for site, size in computed | {(site, 1) for site in set(trace.scalar_sites)}:
            name = trace.sites[site].name
            smallest[name] = min(size, smallest.get(name, size))
        limit, known = _SLACK * self.first.unnamed, getattr(self._call.function, "names", ())
        fitting = (
            n for n in dict.fromkeys(names) if smallest.get(n, 0) <= limit and n not in known
        )
        return [name for name in fitting if self._lifted([name])][:_MOST_TRIALS]

    def _lifted(self, names: Sequence[str]) -> Call | None:
        try:
            function = lift(*names, wrt=self._wrt)(self._call.function)
        except LiftError as error:
            self.refusals[",".join(names)] = error
            return None
        return dataclasses.replace(self._call, function=function)

    def _try(self, names: Sequence[str]) -> Trial | None:
        call = self._lifted(names)
        if call is None:
            return None
        try:
            with np.errstate(all="ignore"):
                trial = Trial.run(call, self._x, tuple(names))
        except Exception:  # the plain function ran, so whatever failed is due to these names
            return None
        return trial if trial.entries <= _SLACK * self.first.entries else None


def advice(site: Site, is_recurrence: bool, search: NameSearch) -> str:
    """What to write so that `lift` can reach a site that no suggested name does."""
    functions = [frame for frame in site.frames if not frame.code.co_name.startswith("<")]
    if not site.frames or not all(map(source.has_source, functions or site.frames)):
        return "There is no source for `lift` to rewrite."
    innermost, holder = site.frames[-1], site.holder
    # A running sum becomes a recurrence only where the rewriter sees it being computed.
    if holder is not None and holder in functions and (holder is innermost or not is_recurrence):
        name, function = str(holder.stored_as), holder.code.co_name
        if function != getattr(search.first.call.function, "__name__", None):
            return f'Put `@lift("{name}")` above `def {function}`.'
        if name in search.refusals:
            return f"`lift` refuses `{name}`: {search.refusals[name].message}."
        return f"Keep the value in a variable that holds nothing else, unlike `{name}`; lift that."
    if innermost.code.co_name == "<lambda>" or not functions:
        return f"Turn the lambda into a `def`, {_naming(innermost)} and lift that."
    return (
        f"In `{functions[-1].code.co_name}`, {_naming(innermost)} and put "
        f'`@lift("{_free_name(innermost)}")` above the `def`.'
    )


def _naming(frame: Frame) -> str:
    example = f"{_free_name(frame)} = {source.expression(frame) or '...'}"
    return f"give the value a variable of its own, as in `{example}`,"


def _free_name(frame: Frame) -> str:
    code, name = frame.code, "shared"
    while name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars, *code.co_names):
        name += "_"
    return name
