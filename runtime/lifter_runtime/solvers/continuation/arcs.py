"""The piece of a branch between two of its points."""

from functools import cached_property

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.continuation.corrector import Corrector, Station
from lifter_runtime.solvers.continuation.equations import StepFailed
from lifter_runtime.solvers.continuation.singularities import pencil_eigenvalues

MOST_BEND = 0.2  # radians between a chord and a tangent
STILL = 1e-13  # a smaller share of the parameter is lost in rounding
_ASTRAY = 0.1  # of an arc's length: how far its points may lie from its cubic
_DIP = 0.5  # if dp/ds falls to this share of that at the ends, it may change sign unseen
SHARP_TURN = "It turns too sharply there."


class Arc:
    """Hermite's cubic stands for it. s goes from 0 to 1, evenly along the chord."""

    def __init__(self, start: Station, end: Station, corrector: Corrector) -> None:
        self.start, self.end, self.corrector = start, end, corrector
        self.chord, metric = end.y - start.y, corrector.metric
        self.length, self.normal = metric.length(self.chord), metric.normal(self.chord)
        self._first, self._last = (t / self.normal.dot(t) for t in (start.tangent, end.tangent))
        self.slopes = float(self._first[-1]), float(self._last[-1])  # dp/ds at the ends

    def at(self, s: float) -> Array:
        y = self.start.y + s * s * (3 - 2 * s) * self.chord
        y += s * (1 - s) ** 2 * self._first
        y -= s * s * (1 - s) * self._last
        return y

    def place(self, y: Array) -> float:
        return float(self.normal.dot(y - self.start.y))

    def station(self, s: float, guide: Arc | None = None) -> Station:
        """The branch's own point at s. `guide` is a shorter arc around that, for a better guess."""
        guess = self.at(s) if guide is None else guide.at(guide.place(self.at(s)))
        guess += (s - self.place(guess)) * self.chord
        found = self.corrector(guess, self.normal, self.chord)
        if self.corrector.metric.length(found.y - guess) > _ASTRAY * self.length + 10 * found.noise:
            raise StepFailed(SHARP_TURN)
        return found

    def between(self, start: Station, end: Station) -> Arc:
        return Arc(start, end, self.corrector)

    @property
    def resolution(self) -> float:
        """The change in s that the tolerance, or else rounding, amounts to."""
        noise = 10 * max(self.start.noise, self.end.noise)
        return max(self.corrector.tol, noise) / self.length

    @cached_property
    def bend(self) -> float:
        angle = self.corrector.metric.angle
        return max(angle(self.chord, self.start.tangent), angle(self.chord, self.end.tangent))

    @cached_property
    def cubic(self) -> Array:
        """The coefficients of the parameter's change in s, from the highest power down."""
        (first, last), change = self.slopes, self.chord[-1]
        return np.array([first + last - 2 * change, 3 * change - 2 * first - last, first, 0.0])

    @property
    def is_vertical(self) -> bool:
        return max(map(abs, self.slopes)) <= STILL * abs(self.end.y[-1]) * self.length

    @property
    def turns_back(self) -> bool:
        return (self.slopes[0] > 0) != (self.slopes[1] > 0) and not self.is_vertical

    @property
    def may_hide_folds(self) -> bool:
        """Whether the parameter gains so little between the ends that it may go back and forth."""
        if self.turns_back or abs(self.slopes[0]) <= 10 * STILL * abs(self.end.y[-1]):
            return False
        a, b, c, _ = self.cubic * np.sign(self.slopes[0])
        return bool(0 < -b < 3 * a and c - b * b / (3 * a) < _DIP * min(map(abs, self.slopes)))

    @cached_property
    def ratios(self) -> Array:
        """See `pencil_eigenvalues`."""
        derivatives = self.start.derivative, self.end.derivative
        return pencil_eigenvalues(*derivatives, self.normal, self.corrector.metric)
