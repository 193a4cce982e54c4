"""Pseudo-arclength steps along a branch, and the control of their length.

A step is refused if the branch bends too much over it. The next is kept from going far past any
event that the last one's trend predicts, so two that are close together are met one at a time.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.continuation.arcs import MOST_BEND, SHARP_TURN, STILL, Arc
from lifter_runtime.solvers.continuation.corrector import Corrector, Station
from lifter_runtime.solvers.continuation.equations import (
    BorderedJacobian,
    StepFailed,
    refusing_the_step,
)
from lifter_runtime.solvers.continuation.events import Sighting, singular_points
from lifter_runtime.solvers.continuation.stability import Stability

# Lengths, as `Metric` measures them.
_FIRST, _LONGEST, _SHORTEST = 0.02, 0.25, 1e-9
FINE = 1e-4  # events that are closer together may go unseen
_PAST_CORNER = 1e-6
_FEWEST_STEPS = 24.7  # across the span; not a whole number, as events often lie at round values
_GROWTH, _OVERSHOOT = 2.0, 1.4
_SHRINKINGS = 25  # of the units, by a quarter each, in search of a first step
_IDLE = 5  # steps that don't move the parameter, after which none is expected to


class Stride(NamedTuple):
    station: Station
    events: list[Sighting]
    ending: str | None = None  # if the branch is complete


class BranchEnds(Exception):
    """Its text is the cause."""


class Stepper:
    def __init__(
        self,
        corrector: Corrector,
        stability: Stability | None,
        start: Station,
        span: tuple[float, float],
    ) -> None:
        self._corrector, self._metric, self._stability = corrector, corrector.metric, stability
        self._lowest, self._highest = sorted(span)
        self._origin, self._here = start.y, start
        self._last: Arc | None = None
        self._length = _FIRST

    def strides(self) -> Iterator[Stride]:
        """Until the branch is complete, or `BranchEnds`."""
        stride, idle = self._first(), 0
        while not stride.ending:
            y, change = stride.station.y, stride.station.y[-1] - self._here.y[-1]
            yield stride
            self._here = stride.station
            self._metric.include(y)
            is_idle = abs(change) <= STILL * max(abs(y[-1]), self._metric.units[-1])
            idle = idle + 1 if is_idle and self._length > FINE else 0
            if idle >= _IDLE:
                name = self._corrector.family.name
                raise BranchEnds(
                    f"x moves on, to a size of {abs(y[:-1]).max():.3g}, but {name} no longer does."
                )
            stride = self._next()
        yield stride

    def _first(self) -> Stride:
        """The units are a guess from the tangent, and shrink until a step succeeds."""
        start, corrector, width = self._here, self._corrector, self._highest - self._lowest
        width = width if width < np.inf else abs(start.y[-1]) or 1.0
        for _ in range(_SHRINKINGS):
            ranges = start.tangent * (width / abs(start.tangent[-1]))
            self._metric.expect(ranges)
            try:
                return self._step(_FIRST * min(self._metric.length(ranges), 1.0))
            except StepFailed as error:
                width, failure = width / 4, error
            corrector.allow_for_rounding(start, start.y + _FIRST * ranges)
            with suppress(StepFailed):  # the start may be on a kink, which has no one tangent
                start.derivative = self._past_corner(ranges)
                velocity = start.derivative.velocity
                start.tangent = velocity * np.sign(velocity[-1] * ranges[-1])
        raise BranchEnds(corrector.family.cause(failure))

    def _next(self) -> Stride:
        length, growth = self._length, _GROWTH
        while length >= _SHORTEST:
            try:
                return self._step(length, growth)
            except StepFailed as error:
                if length == self._length:
                    self._corrector.allow_for_rounding(self._here, self._here.y)
                self._last, length, growth, failure = None, length / 2, 1.0, error
        try:
            return self._round_corner()
        except StepFailed:
            raise BranchEnds(self._corrector.family.cause(failure)) from None

    def _step(self, length: float, growth: float = _GROWTH) -> Stride:
        arc, ending = self._arc(length)
        is_short = arc.length <= FINE
        # The tangent at the span's very end may be infinite, or be that of a branch point.
        if not (arc.bend <= MOST_BEND or (ending and is_short)):
            raise StepFailed(SHARP_TURN)
        if arc.may_hide_folds and not is_short:
            raise StepFailed(SHARP_TURN)
        with refusing_the_step():
            events = singular_points(arc) if arc.bend <= MOST_BEND else []
            ahead = _distance_ahead(arc)
        if any(self._is_outside(event.y[-1]) for event in events):
            raise StepFailed(SHARP_TURN)  # it leaves the span and returns
        if self._stability:
            events += self._stability.hopf_points(arc, events)
            ahead = min(ahead, self._stability.distance_ahead(arc))
        wanted = arc.length * min(growth, 0.5 * MOST_BEND / (arc.bend or STILL))
        wanted = min(wanted, max(_OVERSHOOT * ahead * arc.length, FINE), _LONGEST)
        self._last, self._length = arc, max(wanted, _SHORTEST)
        return Stride(arc.end, sorted(events, key=lambda event: arc.place(event.y)), ending)

    def _arc(self, length: float) -> tuple[Arc, str | None]:
        """To the next point, which is on the span's edge or at the start if those come first."""
        here, corrector = self._here, self._corrector
        guess = self._predicted(length)
        if self._lowest < guess[-1] < self._highest:
            end = corrector(guess, self._metric.normal(here.tangent), here.tangent)
            if self._lowest < (guess := end.y)[-1] < self._highest:
                return self._closed(Arc(here, end, corrector))
        arc, closing = self._closed(Arc(here, self._on_the_edge(guess, here.tangent), corrector))
        return arc, closing or self._ending(arc.end)

    def _on_the_edge(self, beyond: Array, heading: Array) -> Station:
        """Where the branch leaves the span, on its way to this."""
        here, edge = self._here.y, float(np.clip(beyond[-1], self._lowest, self._highest))
        if edge == here[-1]:
            raise StepFailed(SHARP_TURN)
        guess = here + (beyond - here) * ((edge - here[-1]) / (beyond[-1] - here[-1]))
        fixed = np.zeros(guess.size)
        guess[-1], fixed[-1] = edge, 1.0
        return self._corrector(guess, fixed, heading)

    def _ending(self, end: Station) -> str | None:
        if self._lowest < end.y[-1] < self._highest:
            return None
        return f"The branch was followed to {self._corrector.family.name} = {end.y[-1]:.15g}."

    def _predicted(self, length: float) -> Array:
        here, last = self._here, self._last
        heading = here.tangent / self._metric.length(here.tangent)
        length = min(length, (self._highest - self._lowest) / _FEWEST_STEPS / abs(heading[-1]))
        if last is None or last.length < FINE:
            return here.y + length * heading
        return last.at(1 + length * last.normal.dot(heading))

    def _closed(self, arc: Arc) -> tuple[Arc, str | None]:
        """The arc as far as the branch's start, if it passes through that."""
        s, distance = arc.place(self._origin), self._metric.length
        if arc.start.y is self._origin or not 0 < s <= 1:
            return arc, None
        if distance(arc.at(s) - self._origin) > MOST_BEND * arc.length:
            return arc, None
        end = arc.station(s)
        if distance(end.y - self._origin) > 100 * arc.resolution * arc.length:
            return arc, None
        end.y = self._origin
        return arc.between(arc.start, end), "The branch is a closed curve."

    def _past_corner(self, heading: Array) -> BorderedJacobian:
        y = self._here.y + heading * (_PAST_CORNER / self._metric.length(heading))
        with refusing_the_step():
            return self._corrector.derivative(y, self._corrector.family.evaluate(y), -heading)

    def _round_corner(self) -> Stride:
        """At a kink in F, the tangent jumps. The new one is taken from just past it."""
        here, corrector, metric = self._here, self._corrector, self._metric
        velocity = self._past_corner(here.tangent).velocity
        move = velocity * (FINE / metric.length(velocity))
        for heading in (move, -move):
            try:
                end = corrector(here.y + heading, metric.normal(heading), heading)
            except StepFailed:
                continue
            turn, chord = metric.angle(end.tangent, here.tangent), end.y - here.y
            is_new = min(turn, np.pi - turn) > metric.angle(end.tangent, heading) + _PAST_CORNER
            if is_new and metric.angle(chord, heading) < MOST_BEND:
                self._last, self._length = None, 10 * FINE
                end = self._on_the_edge(end.y, heading) if self._ending(end) else end
                turns_back = heading[-1] * here.tangent[-1] < 0
                events = [Sighting("fold", here.y)] if turns_back else []
                return Stride(end, events, self._ending(end))
        raise StepFailed

    def _is_outside(self, value: float) -> bool:
        slack = self._corrector.tol * self._metric.units[-1]
        return not self._lowest - slack <= value <= self._highest + slack


def _distance_ahead(arc: Arc) -> float:
    """To the nearest fold or branch point that the arc's trend leads to, in multiples of it."""
    (first, last), ratios = arc.slopes, arc.ratios.real
    if first and not arc.is_vertical:
        ratios = np.append(ratios, last / first)
    nearing = ratios[(ratios > 0) & (ratios < 1)]
    return (nearing / (1 - nearing)).min(initial=np.inf)
