"""Counts the unstable eigenvalues, and locates where a complex pair of them crosses over.

The pair itself is followed, so two real eigenvalues ±λ, a neutral saddle, are never taken for one.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.spectra.rightmost import EigenvaluesNotFound, SpectrumTracker
from lifter_runtime.solvers.continuation.arcs import Arc
from lifter_runtime.solvers.continuation.corrector import Station
from lifter_runtime.solvers.continuation.events import Sighting, zero_of

_NEUTRAL = 1e-9  # a smaller share of an eigenvalue is rounding, as in a conservative system
_SAME = 1e-6  # relative: what rounding splits a double eigenvalue by
_ALL_UP_TO, _STABLE = 40, 2  # the order up to which all are watched, and else how many stable ones
_DRIFT = 0.3  # the share by which a frequency may change on an arc, and be taken for the same
_ARRIVED = 1e-3  # the share that is left of a real part at its zero, unless it has jumped
_COLLIDING = 1e-5  # the length of an arc within which eigenvalues may be too sensitive to find
_FOLLOWED = 6  # halvings of a step, after which a pair that can't be followed is taken to jump


class Stability:
    """Each method may raise `EigenvaluesNotFound`."""

    def __init__(self, mass: csr_array | None) -> None:
        self._tracker = SpectrumTracker(mass)

    def count(self, station: Station) -> int:
        return int(np.count_nonzero(_is_unstable(self._eigenvalues(station))))

    def distance_ahead(self, arc: Arc) -> float:
        """To the nearest Hopf point that the arc's trend leads to, in multiples of the arc."""
        first, last = self._matched(arc)
        nears = _is_spiral(last) & (first.real / last.real > 1)
        return (last.real / (first.real - last.real))[nears].min(initial=np.inf)

    def hopf_points(self, arc: Arc, singular: list[Sighting], depth: int = 0) -> list[Sighting]:
        """The arc is halved until it has one crossing, beside those of its `singular` points."""
        first, last = self._matched(arc)
        crosses = _is_unstable(first) != _is_unstable(last)
        # In a conservative system, a neutral pair turns real as it passes through zero.
        is_real = ~(_is_spiral(first) | _is_spiral(last))
        inside = [event.kind for event in singular if 0 <= arc.place(event.y) <= 1]
        is_explained = "branch" in inside or np.count_nonzero(crosses & is_real) <= len(inside)
        pairs = _distinct(first[crosses & ~is_real], last[crosses & ~is_real])
        if is_explained and not pairs:
            return []
        frequencies = [float(b.imag) for a, b in pairs if _is_complex(a) and _is_complex(b)]
        at_the_end = [Sighting("hopf", arc.end.y, each) for each in frequencies]
        if arc.resolution >= 1:
            return at_the_end
        is_single = is_explained and len(pairs) == 1 and depth < _FOLLOWED
        if is_single and (found := self._followed(arc, *pairs[0])):
            return [found]
        middle = arc.station(0.5)
        try:
            self._eigenvalues(middle)
        except EigenvaluesNotFound:  # as where two pairs collide, which is how flutter sets in
            if arc.length > _COLLIDING:
                raise
            return at_the_end
        halves = arc.between(arc.start, middle), arc.between(middle, arc.end)
        return [event for half in halves for event in self.hopf_points(half, singular, depth + 1)]

    def _followed(self, arc: Arc, first: complex, last: complex) -> Sighting | None:
        if not abs(first.imag - last.imag) < _DRIFT * min(first.imag, last.imag):
            return None
        if not (_is_spiral(first) and _is_spiral(last)):  # a neutral pair has no one zero
            return None
        values = {arc.start: first, arc.end: last}

        def growth(s: float, station: Station) -> float:
            guess = first + s * (last - first)
            values[station] = self._tracker.nearest(station.derivative.matrix, guess)[0]
            return values[station].real

        found = zero_of(arc, growth, first.real, last.real)
        value = values[found]
        if abs(value.real) > _ARRIVED * abs(first.real - last.real) or not _is_complex(value):
            return None
        return Sighting("hopf", found.y, abs(float(value.imag)))

    def _eigenvalues(self, station: Station) -> Array:
        """Each is mirrored into the upper half-plane."""
        if station.eigenvalues is None:
            matrix = station.derivative.matrix
            stable = matrix.shape[0] if matrix.shape[0] <= _ALL_UP_TO else _STABLE
            values = self._tracker.unstable(matrix, stable).values
            station.eigenvalues = values.real + 1j * np.abs(values.imag)
        return station.eigenvalues

    def _matched(self, arc: Arc) -> tuple[Array, Array]:
        """The eigenvalues at both ends, in pairs. One that has no partner gets a NaN."""
        first, last = self._eigenvalues(arc.start), self._eigenvalues(arc.end)
        rows, columns = linear_sum_assignment(np.abs(first[:, None] - last))
        only_first, only_last = np.delete(first, rows), np.delete(last, columns)
        return (
            np.concatenate([first[rows], only_first, np.nan * only_last]),
            np.concatenate([last[columns], np.nan * only_first, only_last]),
        )


def _is_unstable(values: Array) -> Array:
    return values.real > _NEUTRAL * np.abs(values)


def _is_complex(values: Array) -> Array:
    return np.abs(values.imag) > _SAME * np.abs(values)


def _is_spiral(values: Array) -> Array:
    """Whether each is complex, and grows or decays."""
    return _is_complex(values) & (np.abs(values.real) > _NEUTRAL * np.abs(values))


def _distinct(first: Array, last: Array) -> list[tuple[complex, complex]]:
    pairs: list[tuple[complex, complex]] = []
    for pair in zip(first, last, strict=True):
        if not any(np.allclose(pair, other, _SAME, 0.0, equal_nan=True) for other in pairs):
            pairs.append(pair)
    return pairs
