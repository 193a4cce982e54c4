"""Where a solution crosses a switch or meets an event, and how that time moves with the inputs.

See Galán, Feehery and Barton (1999), "Parametric sensitivity functions for hybrid
discrete/continuous systems". An integral is the case with no state y.
"""

from collections.abc import Callable, Iterator

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.integrals.jets import Jets
from lifter_runtime.rules.integrals.piecewise import NoDerivative, OnJets, Piece, Regimes

OfJets = Callable[[Array, Array], Array]  # of t and y
_ALONG = Jets(1, 1)  # whose one variable is time, along the solution
MARGIN = 1e-13  # around a crossing, as a share of its time
_WIDER = 1e4  # a smooth change over this many brackets is far larger than over one
_ROUNDING, _TIED = 1e-12, 1e-8


def advanced(jets: Jets, rate: OfJets, t: Array, y: Array, delay: Array) -> Array:
    """y at t + delay, for a delay whose value is zero. The midpoint rule is exact to our order."""
    if not (y.size and delay.any()):
        return y
    slope = rate(t, y)
    if jets.order == 2:
        slope = rate(t + delay / 2, y + jets.times(delay / 2, slope))
    return y + jets.times(delay, slope)


def speeds(on: OnJets, piece: Piece, t: float, y: Array, rate: Array, gauge: bool) -> Array:
    """How fast a piece's results, or its readings, change along the solution."""
    along = OnJets(_ALONG, _ALONG.constant(on.inputs[0]))
    return along.of(piece, gauge)(np.array([[t], [1.0]]), np.array([y, rate]))[1]


def delay_of(jets: Jets, level: OfJets, speed: float, rate: OfJets, t: float, y: Array) -> Array:
    """The change in t that keeps a level constant. Each Newton step gains an order."""
    time, delay = jets.constant(t), jets.constant(0.0)
    for _ in range(jets.order):
        change = level(time + delay, advanced(jets, rate, time, y, delay))[1:]
        delay[1:] -= np.where(change == 0, 0.0, change / speed)
    if not np.isfinite(delay).all():
        raise NoDerivative(f"its solution only touches a switch or an event at {t:.6g}")
    return delay


class Crossing:
    """A place between two times where the regime changes. `state` gives y's jet at any time."""

    def __init__(
        self,
        on: OnJets,
        regimes: Regimes,
        state: Callable[[float], Array],
        start: float,
        end: float,
    ) -> None:
        self._on, self._state = on, state
        first, least = regimes(start, state(start)[0]), 1e-17 * abs(end - start)
        before, after = start, end
        while abs(after - before) > least and before != (t := (before + after) / 2) != after:
            is_before = regimes(t, state(t)[0]) == first
            before, after = (t, after) if is_before else (before, t)
        self.bracket = before, after
        # Rounding may put the function's own jump a little to one side of the switch's.
        margin = np.copysign(MARGIN * max(abs(before), abs(end - start)), end - start)
        low, high = sorted((start, end))
        before, after = (min(max(t, low), high) for t in (before - margin, after + margin))
        self.before, self.after, self._is_at_an_end = before, after, before == start or after == end
        self._pieces = [regimes.function.piece(t, state(t)[0]) for t in (before, after)]
        self._wide = before - _WIDER * margin, after + _WIDER * margin

    def _jumps(self, of: Callable[[int, float], Array]) -> Array:
        """A mask of the values that jump here, given a function of the side and the time."""
        here, there = of(0, self.before), of(1, self.after)
        gap, wide = np.abs(there - here), np.abs(of(1, self._wide[1]) - of(0, self._wide[0]))
        is_rounding = gap <= _ROUNDING * np.abs(here)
        return ~((is_rounding & np.isfinite(gap)) | (2 * gap <= wide))

    def orders_that_jump(self) -> tuple[bool, bool]:
        """Whether any of the function's jet jumps, and whether a moving time then adds a term."""
        jets, sides = self._on.jets, [self._on.of(piece) for piece in self._pieces]
        jumps = self._jumps(lambda side, t: sides[side](jets.constant(t), self._state(t)))
        return bool(jumps.any()), bool(jumps[: 1 if jets.order == 1 else jets.second].any())

    def delay(self) -> Array:
        """The jet of the change in its time."""
        on, t, y = self._on, self.before, self._state(self.before)
        jets, piece = on.jets, self._pieces[0]
        if not piece.formula.formula.switches.sides.size:
            return self._unexplained()
        rate, readings = on.of(piece), on.of(piece, gauge=True)
        rates = [
            on.of(side)(jets.constant(time), self._state(time))[0, : y.shape[1]]
            for side, time in zip(self._pieces, (self.before, self.after), strict=True)
        ]
        speed, speed_after = (speeds(on, piece, t, y[0], each, gauge=True) for each in rates)
        delays = []
        for level in self._levels(readings(jets.constant(t), y), speed):
            if level(speed) * level(speed_after) < 0:
                raise NoDerivative(f"its solution slides along a jump from {t:.6g} on")
            of_jets = lambda t, y, level=level: level(readings(t, y))  # noqa: E731
            delays.append(delay_of(jets, of_jets, level(speed)[0], rate, t, y))
        if not delays:
            return self._unexplained()
        if np.ptp(delays, axis=0).max() > _TIED * np.abs(delays).max():
            raise NoDerivative(f"two jumps that move apart with x meet at {t:.6g}")
        return delays[0]

    def _unexplained(self) -> Array:
        """One time that is singled out, as by `if t == 0`, has no effect on an integral."""
        if not self._is_at_an_end:
            raise NoDerivative(f"its function jumps at {self.before:.6g}, for no known cause")
        return self._on.jets.constant(0.0)

    def _levels(self, jet: Array, speed: Array) -> Iterator[Callable[[Array], Array]]:
        """Those of the switches that cause it, as functions of the readings."""
        piece = self._pieces[0]
        switches = piece.formula.formula.switches

        def readings(side: int, t: float) -> Array:
            return piece.readings(t, self._state(t)[0])

        here, there = readings(0, self.before), readings(1, self.after)
        changed = (here != there) & (here == np.rint(here))
        # A switch whose level jumps only follows another, as `t % 1 < p` does at whole numbers.
        is_smooth = ~self._jumps(readings)
        for place in switches.count + np.flatnonzero(changed[: switches.count]):
            if is_smooth[place]:
                yield lambda a, place=place: a[..., [place]]  # type: ignore[misc]
        for results, operands, reorders in switches.searches:
            every = np.concatenate(operands)
            passing = every[is_smooth[every] & (speed[every] != 0)]
            for number in np.flatnonzero(changed[results]) if passing.size else ():
                keys = [a[number] for a in operands if a.size == results.size]
                keys = [] if reorders else [key for key in keys if key in passing]
                others = np.setdiff1d(every, [a for a in operands if keys and keys[0] in a])
                moving = others[jet[1:, others].any(axis=0) | (speed[others] != 0)]
                if keys and not moving.size:
                    yield lambda a, key=keys[0]: a[..., [key]]  # type: ignore[misc]
                    continue
                gaps = np.abs(here[others] - here[keys[0]]) if keys else np.empty(0)
                tied = others[: gaps.size][gaps <= _TIED * np.abs(here[every]).max()]
                if not tied.size:
                    raise NoDerivative(f"a search makes it jump at {self.before:.6g}")
                for edge in tied:
                    yield lambda a, key=keys[0], edge=edge: a[..., [key]] - a[..., [edge]]  # type: ignore[misc]

    def crossed(self) -> Array:
        """y's jet just after it: followed to the moving time, and then back under the new law."""
        jets, delay = self._on.jets, self.delay()
        early, late = (self._on.of(piece) for piece in self._pieces)
        y = self._state(self.before)
        y = advanced(jets, early, jets.constant(self.before), y, delay)
        y[0] = self._state(self.after)[0]
        return advanced(jets, late, jets.constant(self.after) + delay, y, -delay)
