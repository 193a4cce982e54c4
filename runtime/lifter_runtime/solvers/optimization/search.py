"""Runs a solver in the problem's own units, and again from wherever it stops short of a minimum."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lifter_runtime.api.system import System
from lifter_runtime.linalg.lifted import LiftedPattern
from lifter_runtime.solvers.optimization.candidate import Candidate
from lifter_runtime.solvers.optimization.criteria import Criteria
from lifter_runtime.solvers.optimization.probing import Finding
from lifter_runtime.solvers.optimization.problem import LiftedProblem
from lifter_runtime.solvers.optimization.reduced import ReducedProblem
from lifter_runtime.solvers.optimization.run import (
    LARGE,
    Restart,
    RunOutcome,
    SearchStatus,
    Settings,
    Tally,
)
from lifter_runtime.solvers.optimization.statement import Statement
from lifter_runtime.solvers.optimization.units import Units, unknown_units
from lifter_runtime.solvers.optimization.verdict import Judge

_TOLERANCES = ("tol", "gtol", "primal_tolerance", "dual_tolerance")  # among the solvers' options
# With few inequalities it is soon clear which are active, and Newton's method can take over early.
_FEW_INEQUALITIES, _HANDOVER = 8, 1e-5
_MOST_RUNS = 20  # each of which must improve on the last
# x diverges when it is this far out in its first units, and this close to feasible for its size.
_FAR, _CLOSE = 1e20, 1e-2
_GROWN = 1e3  # in one run, for the solver's word on that to count
_RECURRENCE = 12  # lifted values that read each other this often are the states of a recurrence
_FINAL = (SearchStatus.CONVERGED, SearchStatus.LIMIT, SearchStatus.STOPPED)


class Search:
    def __init__(
        self,
        statement: Statement,
        run: Callable[[LiftedProblem, Settings], RunOutcome],
        settings: Settings,
        progress: Tally,
    ) -> None:
        self._statement, self._run = statement, run
        self._settings, self._progress = settings, progress
        self._origin, self._start, self._units = _beginning(statement)
        tol = max(settings.tol, *[settings.options.get(name, 0) for name in _TOLERANCES])
        self.criteria = Criteria(self._start, self._units, tol)
        self._judge = Judge(self.criteria, progress)

    def answer(self) -> Finding:
        return self._judge.confirmed(self._best())

    def _best(self) -> Finding:
        """The answer from the form that suits the problem, or if that fails, from the other."""
        start, system, criteria = self._start, self._start.system, self.criteria
        if not start.is_finite:
            return Finding(start, SearchStatus.NOT_FINITE, "at the start")
        forms: list[type[LiftedProblem]] = [ReducedProblem, LiftedProblem]
        # Free states make multiple shooting of single shooting, and spare each step its solves.
        has_large_solves = not start.lifted.is_explicit and start.z.size - start.x.size >= LARGE
        if has_large_solves or (system.num_outputs > 1 and _is_recurrent(system)):
            forms.reverse()
        found = self._descend(forms[0], start, self._settings)
        if found.status not in _FINAL and system.shape[1] > system.num_inputs:
            second = self._descend(forms[1], start, self._settings)
            if second.status in (SearchStatus.CONVERGED, SearchStatus.STOPPED):
                found = second

        def beats(given: Candidate) -> bool:
            is_minimum = found.status is SearchStatus.CONVERGED
            return (
                is_minimum and criteria.is_lower(given, found.point) and criteria.is_feasible(given)
            )

        # A barrier can push x out of the valley that it started in.
        for given in (self._origin, start):
            if beats(given):
                found = self._descend(ReducedProblem, given, replace(self._settings, is_warm=True))
            if beats(given):
                return Finding(given, SearchStatus.STALLED, "every minimum found is above x0")
        return found

    def _descend(self, form: type[LiftedProblem], first: Candidate, settings: Settings) -> Finding:
        """Run the solver, and again in fresh units for as long as that leads somewhere better."""
        is_feasible = self.criteria.is_feasible
        best, units, has_diverged = first, self._units, False
        for count in range(_MOST_RUNS):
            hands_over = not count and self._statement.num_inequalities <= _FEW_INEQUALITIES
            tol = max(settings.tol, _HANDOVER * hands_over)
            end, outcome = self._through_branches(form, best, units, replace(settings, tol=tol))
            point, status, _ = found = self._examine(end, outcome, units)
            if status is not None:
                return found
            diverges = self._diverges(point, outcome, units)
            if diverges and has_diverged:  # once may be the fault of the units
                return Finding(point, SearchStatus.UNBOUNDED, outcome.detail)
            if count and not outcome.is_paused and not self._improves(point, best):
                break
            best, has_diverged, form = point, diverges, ReducedProblem
            units = Units.at(best, unknown_units(best, abs(best.x), units.unknowns))
            settings = replace(settings, is_warm=is_feasible(best) and not outcome.is_paused)
        for point in (best, end):
            settled = self._judge.by_gap(point, units, is_last=True)
            if settled and settled.status is not None:
                return settled
        best = first if self._improves(first, best) else best
        status = SearchStatus.STALLED if is_feasible(best) else SearchStatus.INFEASIBLE
        return Finding(best, status, outcome.detail)

    def _diverges(self, point: Candidate, outcome: RunOutcome, units: Units) -> bool:
        is_far = (abs(point.x) > _FAR * self._units.unknowns).any()
        is_close = (point.violations <= _CLOSE * point.terms(abs(point.x))[1:]).all()
        is_lower = point.objective < self._start.objective and bool(is_close)
        # A solver also says so when it is merely given poor units.
        has_grown = (abs(point.x) > _GROWN * np.maximum(units.unknowns, abs(self._start.x))).any()
        return is_lower and bool(is_far or (has_grown and outcome.status is SearchStatus.UNBOUNDED))

    def _examine(self, point: Candidate, outcome: RunOutcome, units: Units) -> Finding:
        if self._progress.stopped:
            return Finding(point, SearchStatus.STOPPED)
        if outcome.status is SearchStatus.LIMIT:
            return Finding(point, outcome.status, outcome.detail)
        if not point.is_finite:
            is_unbounded = point.objective == -np.inf
            status = SearchStatus.UNBOUNDED if is_unbounded else SearchStatus.NOT_FINITE
            return Finding(point, status, outcome.detail)
        return self._judge.finish(point, units)

    def _improves(self, point: Candidate, best: Candidate) -> bool:
        if self.criteria.is_feasible(best):
            return self.criteria.is_feasible(point) and self.criteria.is_lower(point, best)
        now, before = ((each.violations / self._units.constraints).max() for each in (point, best))
        return self.criteria.is_feasible(point) or now < before / 2

    def _through_branches(
        self, form: type[LiftedProblem], point: Candidate, units: Units, settings: Settings
    ) -> tuple[Candidate, RunOutcome]:
        """Run the solver to its end, starting again wherever the pattern or the unknowns change."""
        statement, progress, z = self._statement, self._progress, point.z
        while progress.has_room:
            before, problem = progress.nit, form(point, z, units, progress)
            try:
                outcome = self._run(problem, replace(settings, maxiter=settings.maxiter - before))
            except Restart as restart:
                point = Candidate(statement, point.system, restart.z[: point.x.size])
                form = ReducedProblem if restart.resized else form
                z = restart.z if form is LiftedProblem else point.z
                progress.nit = max(progress.nit, before + 1)
            else:
                return problem.candidate(outcome), replace(outcome, is_paused=problem.is_paused)
        return point, RunOutcome(z, point.multipliers, SearchStatus.LIMIT, "")


def _beginning(statement: Statement) -> tuple[Candidate, Candidate, Units]:
    """x0, barely inside its bounds; the start, which is well inside; and the units there."""
    system, x0 = statement.system, statement.x0
    x = statement.bounds.kept(x0)
    is_defined = np.array_equal(x, x0) or np.isfinite(statement.tried(system, x)).all()
    origin = Candidate(statement, system, x if is_defined else statement.first_point)
    unknowns = unknown_units(origin, abs(x0))
    x = statement.well_inside(unknowns)
    start = origin if np.array_equal(x, origin.x) else Candidate(statement, origin.system, x)
    return origin, start, Units.at(start, unknowns)


def _is_recurrent(system: System) -> bool:
    if system.shape[1] - system.num_inputs < _RECURRENCE:
        return False
    pattern = LiftedPattern(system.sparsity, (system.num_outputs, system.num_inputs))
    lifts = pattern.lifts
    return lifts.matrix.nnz - lifts.within_blocks.nnz >= _RECURRENCE
