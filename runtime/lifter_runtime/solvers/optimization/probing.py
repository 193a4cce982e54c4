"""Looks beyond the derivatives, by trying the objective along chosen lines.

Each search gives a lower feasible point to go on from, the cause of a failure, or None.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.optimization.active_set import ActiveSet, KKTStep
from lifter_runtime.solvers.optimization.candidate import ROUNDING, Candidate
from lifter_runtime.solvers.optimization.criteria import Criteria
from lifter_runtime.solvers.optimization.run import SearchStatus

SURPRISE = 10  # a fall of this many times the predicted one is not explained by Newton's model
_FLAT = 1e-4  # a curvature is doubted below this share of the objective's unit
_LEVEL = 1e-10  # and taken for none below this share
_RATIO = 4.0  # between the lengths tried along a line
_TRIALS, _FLAT_TRIALS = 30, 8  # their number: where a fall is expected, and where it is not
_AXES = 12  # the most unknowns that are tried one at a time
_CORRECTIONS = 8  # of a trial point, towards the active constraints
_RETREATS, _RETREAT_RATIO = 200, 0.75  # small enough steps to land in a function's tail


class Finding(NamedTuple):
    point: Candidate
    status: SearchStatus | None  # None: not a minimum, but a solver may get further from here
    detail: str = ""


class Prober:
    """Searches from `point`, where `step` was Newton's last."""

    def __init__(
        self, criteria: Criteria, point: Candidate, active: ActiveSet, step: KKTStep
    ) -> None:
        self._criteria, self._point, self._active, self._step = criteria, point, active, step
        self._statement, self._allowed = point.statement, criteria.allowed_violations(point)

    def along_step(self) -> Finding | None:
        """Where Newton's steps don't shrink: ever farther along one, until the objective rises."""
        point, free, bounds = self._point, self._active.free, self._statement.bounds
        is_long = self._criteria.long_moves(point, self._step)
        move = np.where(is_long | ~free, self._step.x, 0.0)
        if point.gradient @ move > 0:  # the curvature is negative
            move = np.where(free, -move, move)
        if (abs(move) > self._active.lengths).any():  # it is nearly zero
            move = self._active.normalized(move) / _RATIO**2
        x, lowest, falls, best = point.x, point.objective, [], None
        for length in _RATIO ** np.arange(_TRIALS):
            x = bounds.stepped(x, point.x + length * move - x)
            objective, violations = self._tried(x)
            # Far below a steep start, rounding has shrunk with the objective.
            noise = point.noise * (lowest / point.objective if point.objective > lowest > 0 else 1)
            if not (objective <= lowest + noise and (violations <= length * self._allowed).all()):
                break
            falls.append(lowest - objective)
            lowest = objective
            is_lower = lowest < point.objective - point.noise - self._doubt(violations)
            if is_lower and (violations <= self._allowed).all():
                best = x
            if lowest == -np.inf:
                break
        along = f"along {self._statement.names(abs(move) / self._active.lengths)}"
        is_endless = len(falls) == _TRIALS
        if lowest == -np.inf or (is_endless and falls[-1] > max(falls[1] / 2, point.noise)):
            return Finding(point, SearchStatus.UNBOUNDED, along)
        is_spent = point.objective - lowest <= self._criteria.loose_tol * self._criteria.scale(
            point
        )
        if is_endless and is_spent and (is_long & np.isinf(bounds.room(point.x, move))).any():
            return self.retreat(is_long) or Finding(point, SearchStatus.PLATEAU, along)
        return None if best is None else self._lower(best)

    def around(self, objective_unit: float) -> Finding | None:
        """At a stationary point: in the directions where curvature doesn't prove a minimum."""
        point, active = self._point, self._active
        if self._is_bottomless():
            return Finding(point, SearchStatus.UNBOUNDED, "at a limit")
        if self._is_at_an_edge():
            return Finding(point, SearchStatus.NOT_FINITE, "just downhill of x")
        forces = abs(point.weights) @ point.magnitudes + abs(active.point.hessian).sum(axis=0)
        if found := self.retreat(active.free & (forces[: point.x.size] == 0)):
            return found
        changes = []
        for move, trials in self._doubtful_moves(objective_unit):
            x, change = self._search(move, trials)
            if change < 0:
                return self._lower(x)
            changes.append(change)
        if found := self._along_valley(objective_unit):
            return found
        is_alone = active.free.all() and not active.rows.any()
        if changes and not any(changes) and is_alone and point.jacobian.indptr[1]:
            return Finding(point, SearchStatus.PLATEAU, "in every direction tried")
        return None

    def retreat(self, idle: Array) -> Finding | None:
        """With unknowns that have lost their effect taken back towards the start.

        If the objective is level where it still has a slope, it only seemed flat by rounding, as
        exp(-x) does and max(x, 0) doesn't.
        """
        point, criteria, start = self._point, self._criteria, self._criteria.start
        away = np.where(idle, point.x - start.x, 0.0)
        margin = criteria.tol * abs(start.objective - point.objective) + point.noise
        lowest, best, level = point.objective - point.noise, None, None
        for _ in range(_RETREATS):
            if (abs(away) <= criteria.units.unknowns / 10).all():
                break
            away *= _RETREAT_RATIO
            x = np.where(idle, start.x + away, point.x)
            objective, violations = self._tried(x)
            if (violations <= self._allowed).all():
                if objective < lowest:
                    lowest, best = objective, x
                if objective <= point.objective + margin:
                    level = x
        if best is not None:
            return self._lower(best)
        if level is not None:
            slopes = abs(Candidate(self._statement, point.system, level).gradient * idle * level)
            if slopes.any():
                along = f"along {self._statement.names(slopes)}"
                return Finding(point, SearchStatus.PLATEAU, along)
        return None

    def _along_valley(self, objective_unit: float) -> Finding | None:
        """Peano's (y - x²)(y - 2x²) rises along every line from zero, and falls on a curve."""
        point, active, statement = self._point, self._active, self._statement
        valley, curvature = active.flattest()
        if not (abs(curvature) <= _LEVEL * objective_unit and valley.any()):
            return None
        for move in (sign * valley / _RATIO**k for k in range(4) for sign in (1, -1)):
            x = statement.bounds.kept(point.x + move)
            if np.isfinite(self._tried(x)[0]):
                slope = Candidate(statement, point.system, x, point.multipliers).slope
                x, change = self._trial(move + active.across(valley, slope))
                if change < 0:
                    return self._lower(x)
        return None

    def _is_at_an_edge(self) -> bool:
        """Whether a steep fall ends where the functions do, as at a square root's zero or a fold.

        Newton's steps are short there, though x may slide along the edge to lower values.
        """
        point, active, criteria = self._point, self._active, self._criteria
        slope = np.where(active.free, point.slope, 0.0)
        unopposed = abs(point.gradient * active.free) @ active.lengths / 2
        if abs(slope) @ active.lengths <= max(criteria.scale(point), unopposed):
            return False
        move = -np.sign(slope) * criteria.loose_tol * active.lengths
        return bool(np.isnan(self._tried(self._statement.bounds.kept(point.x + move))[0]))

    def _is_bottomless(self) -> bool:
        """Whether only rounding ends the fall, as beside the zero of a logarithm."""
        point, criteria = self._point, self._criteria
        least = criteria.tol * criteria.scale(point)
        if self._step.gain + point.noise <= least:
            return False
        back = 100 * ROUNDING * (criteria.start.x - point.x)
        near, far = (self._tried(point.x + k * back)[0] for k in (1, _RATIO**2))
        return near - point.objective > max(least, far - near) and far - near > least

    def _doubtful_moves(self, objective_unit: float) -> Iterator[tuple[Array, int]]:
        """Each with the number of lengths to try."""
        point, active, step, lengths = self._point, self._active, self._step, self._active.lengths
        if (concave := active.most_concave()) and concave[1] < 0:
            yield from ((sign * concave[0], _TRIALS) for sign in (1, -1))
        flattest, curvature = active.flattest()
        flat = _FLAT * max(objective_unit, self._criteria.units.objective)
        if curvature < flat:
            # An inflection, as of x³, is approached along the direction that leads down from it.
            for direction in filter(np.any, (flattest, active.normalized(step.x * active.free))):
                yield from ((sign * direction, _FLAT_TRIALS) for sign in (1, -1))
            # Among many flat unknowns, one that leads down is lost in a mixture of them all.
            curvatures = abs(active.point.hessian.diagonal()[: lengths.size]) * lengths**2
            for axis in np.flatnonzero(active.free & (curvatures < flat))[:_AXES]:
                move = np.where(np.arange(lengths.size) == axis, lengths, 0.0)
                yield from (
                    (sign * move, _FLAT_TRIALS) for sign in (1, -1) if not active.rows.any()
                )
        # A constraint that has lost its slope, as x y = 0 at the origin, may hold along an axis.
        slopes = point.terms(lengths)[1:]
        if (active.rows & (slopes < _FLAT * self._criteria.units.constraints)).any():
            for axis in np.argsort(-abs(point.gradient) * lengths)[:_AXES]:
                move = np.where(active.free, 0.0, -np.sign(active.point.slope) * lengths)
                move[axis] = -np.sign(point.gradient[axis]) * lengths[axis]
                yield move, _FLAT_TRIALS

    def _search(self, move: Array, trials: int) -> tuple[Array, float]:
        """Lengthen a move until the objective changes, or shorten it until the objective falls."""
        x, change = self._trial(move)
        if change == 0:  # perhaps by chance, with a dip on the way
            x, change = self._trial(move / 2)
        ratio = _RATIO if change == 0 else 1 / _RATIO
        for _ in range(trials):
            if change < 0 or (change != 0 and ratio > 1):
                break
            move = move * ratio
            found = self._trial(move)
            if found[1] == 0 and ratio < 1:
                break
            x, change = found
        return x, change

    def _trial(self, move: Array) -> tuple[Array, float]:
        """Move, and come back to the active constraints, which may be curved.

        Gives the point and the objective's change: zero if it is negligible, NaN if not feasible.
        """
        point, statement, allowed = self._point, self._statement, self._allowed
        margin = SURPRISE * self._step.gain + point.noise
        x, previous = point.x, np.inf
        for _ in range(_CORRECTIONS):
            x = statement.bounds.kept(x + move)
            values = statement.tried(point.system, x)
            gaps, violations = self._active.gaps_of(values), statement.limits.violation(values[1:])
            if (violations <= allowed).all():
                change = values[0] - point.objective
                if abs(change) <= margin + self._doubt(violations):
                    return x, 0.0
                if not change > 0 or (abs(gaps) <= allowed).all():
                    return x, change
            error = np.nan_to_num(abs(gaps) / allowed).max(initial=0.0)
            if not 0 < error < previous:
                break
            move, previous = self._active.correction(values), error
        return x, np.nan

    def _doubt(self, violations: Array) -> float:
        """How far the objective may fall merely by using up the tolerance on the constraints."""
        point = self._point
        return 2 * float(abs(point.multipliers) @ (violations - point.violations).clip(0))

    def _tried(self, x: Array) -> tuple[float, Array]:
        values = self._statement.tried(self._point.system, x)
        return float(values[0]), self._statement.limits.violation(values[1:])

    def _lower(self, x: Array) -> Finding:
        point = self._point
        return Finding(Candidate(self._statement, point.system, x, point.multipliers), None)
