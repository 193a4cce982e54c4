"""Locates the folds and the branch points on an arc."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import brentq

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.continuation.arcs import MOST_BEND, SHARP_TURN, Arc
from lifter_runtime.solvers.continuation.corrector import Station
from lifter_runtime.solvers.continuation.equations import StepFailed
from lifter_runtime.solvers.continuation.singularities import crossings, pencil_eigenvalues

# Newton's method is singular at a branch point. On an arc this short, the cubic is exact enough.
_SHORT = 2e-3
_MARGIN = 0.05  # of an arc, on each side of where a branch point is expected
_SECANTS = 4
_POLE = 1e3  # the growth of the Jacobian within a step that only a pole explains
_EXACT = 1e-13  # a Newton step that changes nothing
_PRECISE = 1e-9  # see `pencil_eigenvalues`
_SAME = 100  # times the resolution: rounding splits a double branch point by less
_AT_BRANCH_POINT = 0.02  # of a short arc. The side of a pitchfork turns back there, with no fold


class Sighting(NamedTuple):
    kind: Literal["fold", "hopf", "branch"]
    y: Array
    frequency: float | None = None


def singular_points(arc: Arc, whole: Arc | None = None) -> list[Sighting]:
    """Raises `StepFailed` if the arc's ends turn out to be on two branches that pass close by."""
    places = crossings(arc.ratios)
    if not places:
        return [_fold(arc)] if arc.turns_back else []
    if arc.resolution >= 1:
        return [] if whole and _is_pole(arc, whole) else [Sighting("branch", arc.start.y)]
    if arc.length <= _SHORT and (found := _on_the_cubic(arc, places)) is not None:
        return found
    margin = _MARGIN if arc.length <= _SHORT else max(_MARGIN, 0.3 * _SHORT / arc.length)
    cuts = [s for s in (places[0] - margin, places[0] + margin) if margin / 2 < s < 1 - margin / 2]
    ends = [arc.start, *map(arc.station, cuts), arc.end]
    pieces = [arc.between(*pair) for pair in pairwise(ends)]
    if any(piece.bend > 2 * MOST_BEND for piece in pieces):
        raise StepFailed(SHARP_TURN)
    return [event for piece in pieces for event in singular_points(piece, whole or arc)]


def zero_of(
    arc: Arc, test: Callable[[float, Station], float], first: float, last: float
) -> Station:
    """Where a function of s and of the point changes sign, given its values at the ends."""
    seen = {0.0: (arc.start, first), 1.0: (arc.end, last)}
    resolution = 0.1 * arc.resolution

    def value(s: float) -> float:
        if s not in seen:
            below, above = max(t for t in seen if t < s), min(t for t in seen if t > s)
            is_long = above - below > _SAME * resolution
            station = arc.station(
                s, arc.between(seen[below][0], seen[above][0]) if is_long else None
            )
            seen[s] = station, test(s, station)
        return 0.0 if abs(seen[s][1]) <= resolution * abs(last - first) else seen[s][1]

    return seen[brentq(value, 0.0, 1.0, xtol=resolution, disp=False)][0]


def _fold(arc: Arc) -> Sighting:
    def slope(s: float, station: Station) -> float:
        return station.tangent[-1] / arc.normal.dot(station.tangent)

    return Sighting("fold", zero_of(arc, slope, *arc.slopes).y)


def _is_pole(arc: Arc, whole: Arc) -> bool:
    """The Jacobian jumps past being singular on a tiny arc: at a kink, or else through infinity."""
    return bool(np.abs(whole.between(whole.start, arc.end).ratios).max() > _POLE)


def _polished(arc: Arc, end: Station) -> Station:
    """A tangent is from before Newton's last step, and is sensitive to that near a branch point."""
    return end if end.noise <= _EXACT else arc.corrector(end.y, arc.normal, arc.chord)


def _on_the_cubic(arc: Arc, places: list[float]) -> list[Sighting] | None:
    """The events of a short arc, or None if a shorter one is needed."""
    arc = arc.between(_polished(arc, arc.start), _polished(arc, arc.end))
    found: list[float] = []
    for place in places:
        if (s := _refined(arc, place)) is None:
            return None
        if all(abs(s - other) > min(_SAME * arc.resolution, _AT_BRANCH_POINT) for other in found):
            found.append(s)
    events = [Sighting("branch", arc.at(s)) for s in found]
    if arc.turns_back:
        turn = brentq(np.poly1d(arc.cubic).deriv(), 0.0, 1.0)
        if all(abs(turn - s) > _AT_BRANCH_POINT for s in found):
            events.append(Sighting("fold", arc.at(turn)))
    return events


def _refined(arc: Arc, s: float) -> float | None:
    """By secants, with no solve at the singular point. None if that isn't a root of F."""
    corrector, start = arc.corrector, arc.start.derivative
    for _ in range(_SECANTS):
        point = corrector.family.evaluate(y := arc.at(s))
        here = corrector.family.derivative(y, point)
        ratios = pencil_eigenvalues(start, here, arc.normal, corrector.metric, _PRECISE)
        least = ratios[np.abs(ratios).argmin()]
        last, s = s, s / (1 - least.real)
        if not -_MARGIN <= s <= 1 + _MARGIN:
            return None
        if last * abs(least) <= arc.resolution:
            error = corrector.metric.size(start.solve(point.F, arc.normal))
            is_root = error <= corrector.tol or start.shows_zero(point, y, None)
            return s if is_root else None
    return None
