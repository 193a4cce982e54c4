"""Finishes a solver's run with Newton's method, and decides whether it ended at a minimum.

A solver's tolerances depend on how its problem was scaled. The length of Newton's step, as a share
of each unknown, doesn't. So x is stationary when that step is negligible, and a minimum when no
direction of negative or vanishing curvature leads to a lower feasible point.
"""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.optimization.active_set import ActiveSet, NewtonStep
from lifter_runtime.solvers.optimization.candidate import ROUNDING, Candidate
from lifter_runtime.solvers.optimization.run import SearchStatus, Tally
from lifter_runtime.solvers.optimization.units import Units

# Nothing converges to zero in a relative sense. An unknown's size counts as at least this share of
# its unit at the start: in the test of a step, and in that of a constraint.
_STEP_FLOOR, _FEASIBILITY_FLOOR = 1e-8, 1e-4
_MOST_STEPS = 100  # at a degenerate minimum, as of x⁴, each gains only a constant factor
_CONTRACTION = 0.95
# Each step that fails to contract brings the next damping, and the last ends the attempt. In a
# level valley, rounding errors divided by the damping keep x moving.
_DAMPINGS = (1e-12, 3e-11, 1e-9, 3e-8)
# If that fails, count only limits as active whose multipliers are this much more convincing.
_STRICTER = 1e3
_SURPRISE = 10  # a fall of this many times the predicted one is not explained by Newton's model
_FLAT = 1e-4  # a curvature is doubted below this share of the objective's unit
_RATIO, _TRIALS = 4.0, 30  # between the lengths tried along a direction, and their number
_FLAT_TRIALS = 8
_CORRECTIONS = 8
_RETREATS, _RETREAT_RATIO = 200, 0.75


class Finding(NamedTuple):
    point: Candidate
    status: SearchStatus | None  # None: not a minimum, but a solver may get further from here
    detail: str = ""


class Judge:
    def __init__(self, start: Candidate, units: Units, tol: float, progress: Tally) -> None:
        self._start, self._first_units, self._progress = start, units, progress
        self._statement, self._tol = start.statement, tol
        # The last step is taken too, and squares the error.
        self._step_tol = max(tol, min(100 * tol, tol**0.5))

    def allowed_violations(self, point: Candidate) -> Array:
        """What moving x by `tol` of its size could mend, or rounding could cause."""
        sizes = abs(point.x) + _FEASIBILITY_FLOOR * self._first_units.unknowns
        return self._tol * point.terms(sizes)[1:] + point.rounding[1:]

    def is_feasible(self, point: Candidate) -> bool:
        violations = point.violations
        return not violations.any() or bool((violations <= self.allowed_violations(point)).all())

    def is_lower(self, point: Candidate, other: Candidate) -> bool:
        """Whether the objective is lower by more than the tolerance accounts for."""
        change = self._step_tol * abs(other.gradient) @ abs(other.x) + other.noise
        return point.objective < other.objective - change

    def bound_multipliers(self, point: Candidate) -> Array:
        room = self._statement.bounds.room(point.x, -point.slope)
        sizes = np.maximum(abs(point.x), self._first_units.unknowns)
        return np.where(room <= self._step_tol * sizes, -point.slope, 0.0)

    def confirmed(self, found: Finding) -> Finding:
        """The finding with the values of a plain call, which must bear out a success."""
        traced, point = found.point, copy(found.point)
        point.values = self._statement.call.plain(point.x.reshape(self._statement.shape)).copy()
        allowed = self._step_tol * self._scale(traced) + traced.noise
        agrees = abs(point.objective - traced.objective) <= allowed
        if found.status is SearchStatus.CONVERGED and not (agrees and self.is_feasible(point)):
            return Finding(point, SearchStatus.DIFFERENT)
        return found._replace(point=point)

    def finish(self, first: Candidate, units: Units) -> Finding:
        """The verdict on the end of a run, at the point that Newton's method leads to from it."""
        found = self._iterate(first, units)
        if found.status is None and found.point is first and self._statement.has_inequalities:
            return self._iterate(first, replace(units, objective=_STRICTER * units.objective))
        return found

    def _iterate(self, first: Candidate, units: Units) -> Finding:
        """Take Newton's steps for as long as they shrink."""
        point, shortest, setbacks, was_short = first, np.inf, 0, False
        for _ in range(_MOST_STEPS):
            try:
                active = ActiveSet(point, units, _DAMPINGS[setbacks])
                step = active.step()
            except np.linalg.LinAlgError:
                break
            length = abs(step.x / active.lengths).max()
            setbacks += not length < _CONTRACTION * shortest
            shortest = min(shortest, length)
            is_lost = setbacks == len(_DAMPINGS) or not length <= 1
            moved = None if is_lost else self._moved(active.point, step.x, step.multipliers)
            is_short = self._is_short(active, step)
            if is_short and (was_short or not step.releases):
                last = moved if moved and self.is_feasible(moved) else active.point
                fall = point.objective - last.objective
                if self.is_feasible(last) and fall <= _SURPRISE * step.gain + last.noise:
                    return self._second_order(last, active, step, units)
            if moved is None:
                if found := self._along_ray(active, step, units):
                    return found
                break
            point, was_short = moved, is_short
            if not self._progress.has_room:
                return Finding(point, SearchStatus.LIMIT)
            if not self._progress.step(point.x, point.objective):
                return Finding(point, SearchStatus.STOPPED)
        is_better = point.objective < first.objective or not self.is_feasible(first)
        return Finding(point if is_better and self.is_feasible(point) else first, None)

    def _moved(self, point: Candidate, move: Array, multipliers: Array) -> Candidate | None:
        x = self._statement.bounds.stepped(point.x, move)
        if not np.isfinite(self._statement.tried(point.system, x)).all():
            return None
        self._progress.nfev += 1
        self._progress.njev += 1
        moved = Candidate(self._statement, point.system, x, multipliers)
        return moved if moved.is_finite else None

    def _long(self, active: ActiveSet, step: NewtonStep) -> Array:
        """Which unknowns the step moves by more than the tolerance."""
        x = active.point.x
        allowed = self._step_tol * (abs(x) + _STEP_FLOOR * self._first_units.unknowns)
        # Beside a singular bound, as that of x log x, steps are short however far the minimum is.
        behind = self._statement.bounds.room(x, -step.x)
        return ~(abs(step.x) <= np.minimum(allowed, behind + ROUNDING * abs(x)))

    def _is_short(self, active: ActiveSet, step: NewtonStep) -> bool:
        """Whether the step is negligible, or has nothing but rounding errors to cause it."""
        point, is_long = active.point, self._long(active, step)
        if not is_long.any() and step.gain <= self._step_tol * self._scale(point) + point.noise:
            return True
        if not (abs(active.gaps) <= point.rounding[1:]).all():
            return False
        forces = abs(point.weights) @ point.magnitudes + abs(point.hessian) @ abs(point.z)
        is_noise = abs(point.slope) <= ROUNDING * forces[: point.x.size]
        return bool(np.where(active.free, is_noise, ~is_long).all())

    def _along_ray(self, active: ActiveSet, step: NewtonStep, units: Units) -> Finding | None:
        """Newton's steps don't shrink. Look farther along the last, till the objective rises."""
        point, is_long = active.point, self._long(active, step)
        if not (self.is_feasible(point) and np.isfinite(step.x).all()):
            return None
        bounds, noise = self._statement.bounds, point.noise
        move = np.where(is_long | ~active.free, step.x, 0.0)
        if point.gradient @ move > 0:  # the curvature is negative
            move = np.where(active.free, -move, move)
        allowed = self.allowed_violations(point)
        x, lowest, falls = point.x, point.objective, []
        for trial in range(_TRIALS):
            ahead = bounds.stepped(x, point.x + _RATIO**trial * move - x)
            values = self._statement.tried(point.system, ahead)
            violations = self._statement.limits.violation(values[1:])
            if not (values[0] <= lowest + noise and (violations <= _RATIO**trial * allowed).all()):
                break
            falls.append(lowest - values[0])
            x, lowest = ahead, values[0]
            if lowest == -np.inf:
                break
        else:
            is_long &= np.isinf(bounds.room(point.x, move))
        farthest = self._statement.names(abs(move) / active.lengths)
        if lowest == -np.inf or (len(falls) == _TRIALS and falls[-1] > max(falls[1] / 2, noise)):
            return Finding(point, SearchStatus.UNBOUNDED, f"along {farthest}")
        is_spent = point.objective - lowest <= self._step_tol * self._scale(point) + noise
        if len(falls) == _TRIALS and is_long.any() and is_spent:
            plateau = Finding(point, SearchStatus.PLATEAU, f"along {farthest}")
            return self._retreat(point, is_long) or plateau
        if lowest < point.objective - noise:
            return Finding(Candidate(self._statement, point.system, x, point.multipliers), None)
        if step.gain <= noise and not step.releases:  # as low as the objective's digits can show
            return self._retreat(point, is_long) or self._second_order(point, active, step, units)
        return None

    def _second_order(
        self, point: Candidate, active: ActiveSet, step: NewtonStep, units: Units
    ) -> Finding:
        """At a stationary point, try the directions in which curvature doesn't prove a minimum."""
        if self._is_bottomless(point, step):
            return Finding(point, SearchStatus.UNBOUNDED, "at a limit")
        if not active.free.any():
            return Finding(point, SearchStatus.CONVERGED)
        forces = abs(point.weights) @ point.magnitudes + abs(active.point.hessian).sum(axis=0)
        if found := self._retreat(point, active.free & (forces[: point.x.size] == 0)):
            return found
        directions = []
        if (concave := active.most_concave()) and concave[1] < 0:
            directions.append((concave[0], _TRIALS))
        flattest, curvature = active.flattest()
        if curvature < _FLAT * max(units.objective, self._first_units.objective):
            # An inflection, as of x³, is approached along the direction that leads down from it.
            onward = step.x * active.free
            onward /= abs(onward / active.lengths).max() or 1.0
            directions += [(each, _FLAT_TRIALS) for each in (flattest, onward) if each.any()]
        margin, is_level = _SURPRISE * step.gain + point.noise, True
        for direction, trials in directions:
            for move in (direction, -direction):
                x, change = self._search(point, active, move, trials, margin)
                if change < 0:
                    lower = Candidate(self._statement, point.system, x, point.multipliers)
                    return Finding(lower, None)
                is_level &= change == 0
        reads_x = point.jacobian.indptr[1] > 0
        if directions and is_level and reads_x and active.free.all() and not active.rows.any():
            return Finding(point, SearchStatus.PLATEAU, "in every direction tried")
        return Finding(point, SearchStatus.CONVERGED)

    def _is_bottomless(self, point: Candidate, step: NewtonStep) -> bool:
        """Whether only rounding ends the fall, as beside the zero of a logarithm."""
        least = self._step_tol * self._scale(point)
        if step.gain + point.noise <= least:
            return False
        back = 100 * ROUNDING * (self._start.x - point.x)
        near, far = (self._statement.tried(point.system, point.x + k * back)[0] for k in (1, 16))
        return bool(near - point.objective > max(least, far - near))

    def _scale(self, point: Candidate) -> float:
        """The objective's size, and how far it has fallen."""
        return abs(point.objective) + abs(self._start.objective - point.objective)

    def _retreat(self, point: Candidate, idle: Array) -> Finding | None:
        """Take unknowns that have lost their effect back towards the start.

        That may find a lower point. If the objective is level where it still has a slope, it only
        seemed flat by underflow, as exp(-x) does and max(x, 0) doesn't.
        """
        statement, start = self._statement, self._start
        away = np.where(idle, point.x - start.x, 0.0)
        margin = self._tol * abs(start.objective - point.objective) + point.noise
        allowed, level = self.allowed_violations(point), None
        lowest, best = point.objective - point.noise, None
        for _ in range(_RETREATS):
            if (abs(away) <= self._first_units.unknowns / 10).all():
                break
            away *= _RETREAT_RATIO
            x = np.where(idle, start.x + away, point.x)
            values = statement.tried(point.system, x)
            if (statement.limits.violation(values[1:]) <= allowed).all():
                if values[0] < lowest:
                    lowest, best = values[0], x
                if values[0] <= point.objective + margin:
                    level = x
        if best is not None:
            return Finding(Candidate(statement, point.system, best, point.multipliers), None)
        if level is not None:
            slopes = abs(Candidate(statement, point.system, level).gradient * idle * level)
            if slopes.any():
                return Finding(point, SearchStatus.PLATEAU, f"along {statement.names(slopes)}")
        return None

    def _search(
        self, point: Candidate, active: ActiveSet, move: Array, trials: int, margin: float
    ) -> tuple[Array, float]:
        """Lengthen a move until the objective changes, or shorten it until the objective falls.

        Gives the point and the change, which is zero within `margin`, and NaN if not feasible.
        """
        x, change = self._trial(point, active, move, margin)
        ratio = _RATIO if change == 0 else 1 / _RATIO
        for _ in range(trials):
            if change < 0 or (change != 0 and ratio > 1):
                break
            move = move * ratio
            found = self._trial(point, active, move, margin)
            if found[1] == 0 and ratio < 1:
                break
            x, change = found
        return x, change

    def _trial(
        self, point: Candidate, active: ActiveSet, move: Array, margin: float
    ) -> tuple[Array, float]:
        """Move, and come back to the active constraints, which may be curved."""
        statement, allowed = self._statement, self.allowed_violations(point)
        x, previous = point.x, np.inf
        for _ in range(_CORRECTIONS):
            x = statement.bounds.stepped(x, move)
            values = statement.tried(point.system, x)
            gaps = active.gaps_of(values)
            if (statement.limits.violation(values[1:]) <= allowed).all():
                # What a violation within the tolerance gains is no gain.
                doubt = 2 * abs(point.multipliers) @ statement.limits.violation(values[1:])
                change = values[0] - point.objective
                if abs(change) <= margin + doubt:
                    return x, 0.0
                if not change > 0 or (abs(gaps) <= allowed).all():
                    return x, change
            error = np.nan_to_num(abs(gaps) / allowed).max(initial=0.0)
            if not 0 < error < previous:
                break
            move, previous = active.correction(values), error
        return x, np.nan
