"""Finishes a solver's run with Newton's method, and decides whether it ended at a minimum.

A solver's tolerances depend on how its problem was scaled. The length of Newton's step, as a share
of each unknown, doesn't. So x is stationary when that step is negligible. Where it isn't clear
which limits are active, a negligible duality gap will do. Then x is a minimum if no direction of
negative or vanishing curvature leads to a lower feasible point.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from lifter_runtime.solvers.optimization.active_set import ActiveSet, KKTStep
from lifter_runtime.solvers.optimization.candidate import Candidate
from lifter_runtime.solvers.optimization.criteria import Criteria, duality_gap
from lifter_runtime.solvers.optimization.probing import SURPRISE, Finding, Prober
from lifter_runtime.solvers.optimization.run import SearchStatus, Tally
from lifter_runtime.solvers.optimization.units import Units

_MOST_STEPS = 100  # at a degenerate minimum, as of x⁴, each gains only a constant factor
_CONTRACTION = 0.95
# Each step that fails to contract brings the next damping, and the last ends the attempt. In a
# level valley, rounding errors divided by the damping keep x moving.
_DAMPINGS = (1e-12, 3e-11, 1e-9, 3e-8)
# If that fails, count only limits as active whose multipliers are this much more convincing.
_STRICTER = 1e3


class Judge:
    def __init__(self, criteria: Criteria, progress: Tally) -> None:
        self._criteria, self._progress = criteria, progress

    def finish(self, first: Candidate, units: Units) -> Finding:
        """The verdict on the end of a run, at the point that Newton's method leads to from it."""
        found = self._iterate(first, units)
        if found.status is not None or not first.statement.num_inequalities:
            return found
        if found.point is first:
            found = self._iterate(first, replace(units, objective=_STRICTER * units.objective))
        if found.status is not None:
            return found
        settled = self.by_gap(found.point, units, is_last=False)
        # Newton's steps can overshoot towards a singular bound, where slopes overstate the gap.
        if not (settled or found.point is first or self._criteria.is_lower(found.point, first)):
            settled = self.by_gap(first, units, is_last=False)
        return settled or found

    def by_gap(self, point: Candidate, units: Units, is_last: bool) -> Finding | None:
        """The verdict, if the gap is negligible beside the objective's change over x's own size.

        The test is looser when another run, in fresh units, has gained nothing.
        """
        criteria, lengths = self._criteria, np.maximum(abs(point.x), units.unknowns)
        sizes = criteria.loose_tol * lengths if is_last else criteria.tol * abs(point.x)
        gap = duality_gap(point, lengths)
        if not (gap <= abs(point.gradient) @ sizes and criteria.is_feasible(point)):
            return None
        step = KKTStep(np.zeros(point.x.size), point.multipliers, gap, False)
        return self._second_order(point, ActiveSet(point, units, _DAMPINGS[-1]), step, units)

    def confirmed(self, found: Finding) -> Finding:
        """The finding with the values of a plain call, which must bear out a success."""
        criteria, traced, point = self._criteria, found.point, copy(found.point)
        point.values = point.statement.call.plain(point.x.reshape(point.statement.shape)).copy()
        allowed = criteria.loose_tol * criteria.scale(traced) + traced.noise
        agrees = abs(point.objective - traced.objective) <= allowed and criteria.is_feasible(point)
        if found.status is SearchStatus.CONVERGED and not agrees:
            return Finding(point, SearchStatus.DIFFERENT)
        return found._replace(point=point)

    def _iterate(self, first: Candidate, units: Units) -> Finding:
        """Take Newton's steps for as long as they shrink."""
        criteria, is_feasible = self._criteria, self._criteria.is_feasible
        point, shortest, setbacks, was_short = first, np.inf, 0, False
        active: ActiveSet | None = None
        ceiling = np.inf  # Newton's method is as glad to climb to a stationary point
        if is_feasible(first):
            ceiling = (
                first.objective + criteria.loose_tol**0.5 * criteria.scale(first) + first.noise
            )
        for _ in range(_MOST_STEPS):
            try:
                active = ActiveSet(point, units, _DAMPINGS[setbacks], active)
                step = active.step()
            except np.linalg.LinAlgError:
                break
            length = abs(step.x / active.lengths).max()
            setbacks += not length < _CONTRACTION * shortest
            shortest = min(shortest, length)
            is_lost = setbacks == len(_DAMPINGS) or not length <= 1
            moved = None if is_lost else self._moved(point, step)
            if moved and moved.objective > ceiling:
                moved = None
            is_short = criteria.is_short(active, step)
            if is_short and (was_short or not step.releases):
                last = moved if moved and is_feasible(moved) else active.point
                is_expected = point.objective - last.objective <= SURPRISE * step.gain + last.noise
                if is_expected and (last is moved or is_feasible(last)):
                    if last is moved and length > criteria.tol and self._progress.has_room:
                        self._progress.step(last.x, last.objective)
                    return self._second_order(last, active, step, units)
            if moved is None:
                if found := self._without_contraction(active, step, units):
                    return found
                break
            point, was_short = moved, is_short
            if not self._progress.has_room:
                return Finding(point, SearchStatus.LIMIT)
            if not self._progress.step(point.x, point.objective):
                return Finding(point, SearchStatus.STOPPED)
        is_better = point.objective < first.objective or not is_feasible(first)
        return Finding(point if is_better and is_feasible(point) else first, None)

    def _moved(self, point: Candidate, step: KKTStep) -> Candidate | None:
        statement = point.statement
        x = statement.bounds.stepped(point.x, step.x)
        if not np.isfinite(statement.tried(point.system, x)).all():
            return None
        self._progress.nfev += 1
        self._progress.njev += 1
        moved = Candidate(statement, point.system, x, step.multipliers)
        return moved if moved.is_finite else None

    def _without_contraction(
        self, active: ActiveSet, step: KKTStep, units: Units
    ) -> Finding | None:
        point = active.point
        if not (self._criteria.is_feasible(point) and np.isfinite(step.x).all()):
            return None
        prober = Prober(self._criteria, point, active, step)
        if found := prober.along_step():
            return found
        if step.gain > point.noise or step.releases:
            return None
        # The objective is as low as its digits can show.
        found = prober.retreat(self._criteria.long_moves(point, step))
        return found or self._second_order(point, active, step, units)

    def _second_order(
        self, point: Candidate, active: ActiveSet, step: KKTStep, units: Units
    ) -> Finding:
        try:
            found = Prober(self._criteria, point, active, step).around(units.objective)
        except np.linalg.LinAlgError:
            return Finding(point, None)
        return found or Finding(point, SearchStatus.CONVERGED)
