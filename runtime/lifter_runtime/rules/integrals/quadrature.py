"""QUADPACK's integrals, differentiated under the integral sign.

The range is split wherever the integrand switches. Each part then has ends that may move with x.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.integrals.crossings import MARGIN, Crossing
from lifter_runtime.rules.integrals.integration import Integration
from lifter_runtime.rules.integrals.jets import Jets, change_in
from lifter_runtime.rules.integrals.piecewise import NoDerivative, OnJets, Regimes

_NO_STATE = np.empty(0)
_TOLERANCE, _LEAST_TOLERANCE = 1.49e-8, 1e-13  # SciPy's default, and about its least
_SUBINTERVALS = 500
_LENIENCE = 100  # QUADPACK warns of rounding when its estimate is only a little too large
# An end is regular if the integrand changes by less than a share of itself over a short distance.
_INSIDE, _REGULAR = 1e-7, 1e-2
_MOST_CROSSINGS = 10_000
_WAVES = ("cos", "sin")

Terms = dict[Any, Array]  # jets, by the weight that each is to be multiplied by


class _Edge(NamedTuple):
    """Where one part of the range ends and the next begins."""

    before: float
    after: float
    delay: Array


class Quadrature(Integration):
    """`quad`. The inputs are `a`, `b`, and any `points` and `wvar`."""

    def call_library(self) -> None:
        value, error, details, *message = integrate.quad(
            lambda t: self._sampled(t)[0], **self._arguments(), full_output=1
        )
        self.result, self.values = (value, error, details, *message), np.array([value])
        if message and not _is_usable(error, self._allowed(value), message[0]):
            self.fault = f"it reports: {' '.join(message[0].split()).partition('. ')[0]}"

    def _arguments(self) -> dict[str, Any]:
        self._samples: list[float] = []
        return self.settings | {name: value.tolist() for name, value in self.given.items()}

    def _sampled(self, t: float) -> Array:
        self._samples.append(t)
        return self.functions[0](t, _NO_STATE)

    def _tolerances(self) -> tuple[float, float]:
        return self.settings.get("epsabs", _TOLERANCE), self.settings.get("epsrel", _TOLERANCE)

    def _allowed(self, value: Any) -> Any:
        absolute, relative = self._tolerances()
        return np.maximum(absolute, max(relative, _LEAST_TOLERANCE) * np.abs(value))

    def error_of(self, reading: Any, times: Array) -> Array:
        return np.minimum(self._allowed(self.values), self.result[1])

    def jet_of_results(self, solution: Any, reading: Any, times: Array) -> tuple[Jets, Array]:
        return solution

    def integrate(self, on: OnJets) -> tuple[Jets, Array]:
        a, b = (on.inputs[:, self.places[name]] for name in "ab")
        sign, a, b = (-1.0, b, a) if b[0, 0] < a[0, 0] else (1.0, a, b)
        low, high = a.item(0), b.item(0)
        edges = [_Edge(end.item(0), end.item(0), change_in(end)) for end in (a, b)]
        if self.settings.get("weight") is None:
            for place in self.places.get("points", ()):
                if low < (t := self.inputs[place]) < high:
                    edges.append(_Edge(t, t, change_in(on.inputs[:, [place]])))
        samples = [*self._samples, *_near_ends(low, high)]
        regimes, samples = Regimes(self.functions[0]), [t for t in samples if low < t < high]
        crossings = self._crossings(on, regimes, samples)
        while True:
            parts = _Parts(self, on)
            apart = [e for e in edges[2:] if not _touches(e, crossings)]
            inner = sorted([*crossings, *apart], key=lambda edge: edge.before)
            total = sum(parts.between(*pair) for pair in pairwise([edges[0], *inner, edges[1]]))
            if parts.have_moved:  # then even a jump at a fixed place passes through the points
                regimes = Regimes(self.functions[0], every=True)
            more = [edge for seen in parts.samples for edge in self._crossings(on, regimes, seen)]
            more = [e for e in more if not _touches(e, inner + edges[:2])]
            if not more:
                if parts.fault:
                    raise NoDerivative(parts.fault)
                return on.jets, sign * total
            crossings += more

    def _crossings(self, on: OnJets, regime: Regimes, samples: list[float]) -> list[_Edge]:
        """Those between some points. Only the ones that matter, if there is a weight."""
        if not regime.can_differ:
            return []
        edges: list[_Edge] = []
        state, points = on.jets.constant(_NO_STATE), sorted(set(samples))
        regimes = [regime(t, _NO_STATE) for t in points]
        for (start, end), (first, last) in zip(pairwise(points), pairwise(regimes), strict=True):
            while first != last:
                crossing = Crossing(on, regime, lambda t: state, start, end)
                start = crossing.after
                first = regime(start, _NO_STATE)
                try:
                    delay = crossing.delay()
                except NoDerivative:
                    if crossing.orders_that_jump()[1]:
                        raise
                    delay = on.jets.constant(0.0)
                if self.settings.get("weight") in (None, *_WAVES):
                    edges.append(_Edge(*crossing.bracket, delay))
                elif delay.any() and crossing.orders_that_jump()[1]:
                    raise NoDerivative(f"a jump at {start:.6g} moves with x, under a weight")
                if len(edges) > _MOST_CROSSINGS:
                    raise NoDerivative("its integrand switches without end")
        return edges

    def slope(self, function: Callable[[float], float], unit: float, **call: Any) -> float | None:
        """The integral of one derivative, or None if that fails."""
        absolute, relative = self._tolerances()
        relative = max(min(relative, _TOLERANCE * _LENIENCE), _LEAST_TOLERANCE)
        limit = max(_SUBINTERVALS, self.settings.get("limit", 0))
        value, error, details, *message = integrate.quad(
            function, **call, full_output=1, epsabs=absolute / unit, epsrel=relative, limit=limit
        )
        # A slope may cancel to nothing, and leave the rounding of its parts.
        parts = np.abs(details.get("rlist", [value])[: details.get("last", 1)]).sum()
        allowed = max(absolute / unit, relative * max(parts, np.abs(self.values).max() / unit))
        is_usable = not message or _is_usable(error, allowed, message[0])
        return value if is_usable and np.isfinite(value) else None


class VectorQuadrature(Quadrature):
    """`quad_vec`, on a ravelled integrand."""

    def call_library(self) -> None:
        self.result = integrate.quad_vec(self._sampled, **self._arguments(), full_output=True)
        value, error, details = self.result
        self.values = np.ravel(value)
        if not (details.success or error <= _LENIENCE * self._allowed(np.linalg.norm(value))):
            self.fault = f"it reports: {details.message}"

    def _tolerances(self) -> tuple[float, float]:
        return self.settings.get("epsabs", 1e-200), self.settings.get("epsrel", 1e-8)


def _is_usable(error: float, allowed: float, message: str) -> bool:
    return "divergent" not in message and bool(error <= _LENIENCE * allowed)


def _near_ends(low: float, high: float) -> list[float]:
    """A point just inside each finite end, as a switch may lie beyond the outermost node."""
    margin = 10 * MARGIN * max([abs(end) for end in (low, high) if np.isfinite(end)] or [0.0])
    return [t for t in (low + margin, high - margin) if low < t < high]


def _touches(edge: _Edge, others: list[_Edge]) -> bool:
    near = 4 * MARGIN * abs(edge.before) + 2 * (edge.after - edge.before)
    return any(abs(edge.before - o.before) <= near + o.after - o.before for o in others)


class _Parts:
    """The jets of the integral over parts of the range, in which the integrand doesn't switch."""

    def __init__(self, quadrature: Quadrature, on: OnJets) -> None:
        self._quadrature, self._jets = quadrature, on.jets
        self._integrand, self._state = on.wherever(quadrature.functions[0]), on.inputs[:, :0]
        self._units = on.jets.units(quadrature.sources)
        self._weight, self._wvar = quadrature.settings.get("weight"), quadrature.given.get("wvar")
        if self._weight in _WAVES:
            self._frequency = on.inputs[:, quadrature.places["wvar"]]
        self.samples: list[list[float]] = []
        self.fault: str | None = None
        self.have_moved = False

    def _terms(self, time: Array, stretch: Array | None = None) -> Terms:
        """The integrand, times 1 + stretch. A wave whose phase moves is a sum of two that don't."""
        jets, jet = self._jets, self._integrand(time, self._state)
        if not jet[0].all():  # far out in a tail, a divisor has overflowed
            jet[np.isnan(jet) & (jet[0] == 0)] = 0.0
        if stretch is not None:
            jet = jet + jets.times(stretch, jet)
        if self._weight not in _WAVES:
            return {self._weight: jet}
        phase = jets.times(change_in(time), self._frequency)
        phase += change_in(self._frequency) * time[0]
        turned = jets.times(phase, jet)
        kept = jet - jets.times(phase / 2, turned)
        if self._weight == "cos":
            return {"cos": kept, "sin": -turned}
        return {"sin": kept, "cos": turned}

    def _whole(self, time: Array) -> Array:
        return sum(
            jet * (getattr(np, weight)(self._wvar * time[0]) if weight else 1.0)
            for weight, jet in self._terms(time).items()
        )

    def _end_term(self, end: float, other: float, delay: Array) -> Array | None:
        """Leibniz's term for an end that moves, or None if the integrand is singular there."""
        jets, t = self._jets, np.nextafter(end, other)
        here = self._whole(jets.constant(t))
        if end != other:
            width = other - end if np.isfinite(other) else np.copysign(1 + abs(end), other)
            inside = self._whole(jets.constant(end + _INSIDE * width))
            if not (np.abs(here - inside) <= _REGULAR * np.abs(inside)).all():
                return None
        if jets.order == 2:
            here = self._whole(jets.constant(t) + delay / 2)
        return jets.times(delay, here)

    def between(self, left: _Edge, right: _Edge) -> Array:
        jets, (low, high) = self._jets, (left.after, max(right.before, left.after))
        total, delays = jets.constant(np.zeros(self._quadrature.values.size)), []
        if high - low <= 8 * np.spacing(abs(low)):  # too short to have an inside
            low = high = (low + high) / 2
        for sign, end, other, delay in ((-1, low, high, left.delay), (1, high, low, right.delay)):
            term = self._end_term(end, other, delay) if delay.any() and np.isfinite(end) else 0.0
            delays.append(delay * (term is None))
            total += 0.0 if term is None else sign * term
        return total if low == high else total + self._inside(low, high, *delays)

    def _inside(self, low: float, high: float, first: Array, last: Array) -> Array:
        """The points move with the singular ends, so that the singularity stays where it is."""
        jets, quadrature, moves = self._jets, self._quadrature, first.any() or last.any()
        seen: list[Terms] = []
        self.have_moved |= moves
        self.samples.append(samples := _near_ends(low, high))

        @cache
        def terms(t: float) -> Terms:
            time, stretch = jets.constant(t), None
            if moves and np.isfinite(high - low):
                stretch = (last - first) / (high - low)
                time += first + (t - low) * stretch
            elif moves:
                time += first + last
            samples.append(t)
            seen.append(self._terms(time, stretch))
            return seen[-1]

        def slope(weight: Any, row: int, column: int) -> float:
            options = {"weight": weight, "wvar": self._wvar} if weight else {}
            function = lambda t: terms(t)[weight][row, column]  # noqa: E731
            value = quadrature.slope(function, self._units[row], a=low, b=high, **options)
            if value is None:
                self.fault = "the integral of its slope doesn't converge"
            return value or 0.0

        # The values are integrated too, as their points show where the slopes have weight.
        total = jets.constant(np.zeros(quadrature.values.size))
        for weight in _WAVES if self._weight in _WAVES else [self._weight]:
            fault = self.fault
            slope(weight, 0, 0)
            self.fault, done = fault, np.zeros(total.shape, bool)
            done[0] = True
            while not self.fault:
                due = np.argwhere(np.any([each[weight] != 0 for each in seen], axis=0) & ~done)
                if not due.size:
                    break
                for row, column in due.tolist():
                    total[row, column] += slope(weight, row, column)
                    done[row, column] = True
        return total
