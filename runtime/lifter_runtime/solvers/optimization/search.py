"""Runs a solver as often as it takes: after a change of branch, to polish, and in another form."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lifter_runtime.api.system import System
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedPattern
from lifter_runtime.solvers.optimization.optimality import Candidate
from lifter_runtime.solvers.optimization.problem import LiftedProblem
from lifter_runtime.solvers.optimization.reduced import ReducedProblem
from lifter_runtime.solvers.optimization.run import (
    Restart,
    RunOutcome,
    SearchStatus,
    Settings,
    Tally,
)
from lifter_runtime.solvers.optimization.statement import Statement

# Solvers test a scaled problem, so the check of their answer allows this much more than `tol`.
_LEEWAY = 100
_TOLERANCES = ("tol", "gtol", "primal_tolerance", "dual_tolerance")  # among the solvers' options
_POLISHES = 4
_RECURRENCE = 12  # lifted values that read each other this often are the states of a recurrence
_FINAL = (SearchStatus.CONVERGED, SearchStatus.LIMIT, SearchStatus.STOPPED)


class Answer(NamedTuple):
    point: Candidate
    status: SearchStatus
    detail: str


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
        self._tol = _LEEWAY * max(settings.tol, *[settings.options.get(n, 0) for n in _TOLERANCES])

    def best(self) -> Answer:
        """The answer from the form that suits the problem, or if that fails, from the other."""
        system = self._statement.system
        forms: list[type[LiftedProblem]] = [ReducedProblem, LiftedProblem]
        if system.num_outputs > 1 and _is_recurrent(system):
            forms.reverse()  # free states make multiple shooting of single shooting
        first = self._attempt(forms[0])
        if first.status in _FINAL or system.shape[1] == system.num_inputs:
            return first
        second = self._attempt(forms[1])
        return second if second.status in (SearchStatus.CONVERGED, SearchStatus.STOPPED) else first

    def _attempt(self, form: type[LiftedProblem]) -> Answer:
        system, x = self._statement.system, self._statement.start
        for _ in range(_POLISHES):
            system, outcome = self._through_branches(form, system, x)
            point = Candidate(self._statement, system, outcome.z[: x.size], outcome.multipliers)
            status = self._judge(point, outcome.status)
            if outcome.status is not SearchStatus.CONVERGED or status not in (
                SearchStatus.STALLED,
                SearchStatus.INFEASIBLE,
            ):
                break
            # A solver scales by the slopes at its start, so from a steep one it stops too early.
            form, system, x = ReducedProblem, point.system, point.x
        return Answer(point, status, outcome.detail)

    def _through_branches(
        self, form: type[LiftedProblem], system: System, x: Array
    ) -> tuple[System, RunOutcome]:
        """Run the solver to its end, starting again wherever the pattern or the unknowns change."""
        z, progress, limit = system.expand(x), self._progress, self._settings.maxiter
        while True:
            before = progress.nit
            settings = replace(self._settings, maxiter=max(limit - before, 0))
            try:
                return system, self._run(form(self._statement, system, z, progress), settings)
            except Restart as restart:
                x = restart.z[: x.size]
                if restart.resized:
                    form = ReducedProblem
                system, z = self._statement.lift(system, x)
                if form is LiftedProblem and z.size == restart.z.size:
                    z = restart.z
            progress.nit = max(progress.nit, before + 1)
            if progress.nit >= limit:
                multipliers = np.zeros(system.num_outputs - 1)
                return system, RunOutcome(
                    z, multipliers, SearchStatus.LIMIT, "the branch kept changing"
                )

    def _judge(self, point: Candidate, claimed: SearchStatus) -> SearchStatus:
        if self._progress.stopped:
            return SearchStatus.STOPPED
        if claimed not in (SearchStatus.CONVERGED, SearchStatus.STALLED):
            return claimed
        if not point.is_finite:
            return SearchStatus.NOT_FINITE
        if not point.is_feasible(self._tol):
            return SearchStatus.INFEASIBLE
        if point.is_running_away(self._tol):
            return SearchStatus.UNBOUNDED
        return SearchStatus.CONVERGED if point.is_stationary(self._tol) else SearchStatus.STALLED


def _is_recurrent(system: System) -> bool:
    if system.shape[1] - system.num_inputs < _RECURRENCE:
        return False
    pattern = LiftedPattern(system.sparsity, (system.num_outputs, system.num_inputs))
    return pattern.links.nnz >= _RECURRENCE
