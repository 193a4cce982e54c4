"""Comparing one trace with plain calls of the function, at its own point and nearby.

If a graph equals f around x, its derivative is f's. So nothing here is differenced: both are
evaluated at the same points, and must agree to far less than they change from one to the next.
"""

from functools import cached_property
from types import CodeType
from typing import Any, NamedTuple, Protocol

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.record import Trace
from lifter_runtime.structure.listing import Listing
from lifter_runtime.tracing.trace import Call, inside_bounds

STEP = 1e-4  # relative to each unknown
# Two values agree to within this share of their size, plus this share of their change over a step.
_OF_SIZE, _OF_CHANGE = 1e-12, 1e-6
# Over a step too short to cross a kink, rounding is a larger share of the change.
_SHORT, _OF_SHORT_CHANGE = 1e-4, 1e-3
_OF_KINKS = 0.05  # the share of a row's change that the kinks within one step may explain
_ANTISYMMETRY = 0.05
# A difference is noise if it is within this many times the scatter about a parabola at these uneven
# shares of a step. Far past that, no further sample would excuse it.
_SCATTER, _FAR_PAST = 15, 100
_SHARES = np.array([0.31, 0.97, 0.12, 0.68, 0.45, 0.83, 0.22, 0.56])
_PARABOLAS = np.linalg.qr(np.vander(_SHARES, 3))[0]
_UNEVEN = 0.5 + 0.5 * (np.arange(1, 1022) ** 2 * 0.6180339887 % 1)


class Passed(NamedTuple):
    """What is kept of a check that a structure has passed for one function."""

    noise: Any  # how far each row may differ through rounding or randomness alone
    codes: tuple[CodeType, ...]  # the function's, which keep their ids from being used again


class Checkable(Protocol):
    """The path that one trace took."""

    @property
    def passed(self) -> dict[frozenset[int], Passed]:
        """Shared by all paths with this structure. A key is the ids of a function's code."""

    @property
    def listing(self) -> Listing: ...

    def outputs_at(self, x: Array) -> tuple[Array, Array]:
        """F at a ravelled x, and a mask of the guards that fail there."""

    def at(self, parameters: Array) -> Checkable:
        """The same path for other values of the parameters. Only those of a `System` need it."""

    def as_limit(self, trace: Trace, offset: Array | None) -> Any:
        """This path, to stand for another trace's at its point, as the mean at x ± offset."""


class Verdict(NamedTuple):
    """What the points around x showed."""

    differing: Array  # a mask of the rows that differed from the function's, and never agreed
    on_its_path: bool = False  # whether they did so where every guard held
    is_isolated: bool = False  # whether one guard failed on both sides of x, as `x == 0` does
    is_complete: bool = True  # whether every row was seen, on this path, so that the result stands


def step_from(x: Array, first: int = 0) -> Array:
    """Towards zero, where most functions stay defined, and up from zero itself.

    No two entries move by the same share, nor any two vectors with another `first`.
    """
    sizes = np.abs(x)
    largest = sizes.max()
    if not np.isfinite(largest):
        largest = sizes.max(initial=0.0, where=np.isfinite(x))
    # The change of an unknown that is all but zero would be lost in the rounding of F.
    least = 1e-6 * max(largest, 1.0)
    tiny = (sizes < least).nonzero()[0]
    step = np.multiply(x, -STEP, out=sizes)
    if tiny.size:
        from_zero = max(min(largest, 1.0) or 1.0, least)
        step[tiny] = STEP * np.where(x[tiny] == 0, from_zero, np.copysign(least, x[tiny]))
    uneven = np.roll(_UNEVEN, -first) if first else _UNEVEN
    whole, rest = divmod(x.size, uneven.size)
    step[: x.size - rest].reshape(whole, uneven.size)[...] *= uneven
    step[x.size - rest :] *= uneven[:rest]
    return step


def _only(failed: Array, among: Array) -> bool:
    """Whether some guards have failed, and all are among these."""
    return bool(failed.any()) and np.count_nonzero(failed) == failed[: among.size][among].sum()


class Comparison:
    def __init__(self, call: Call, x: Array, value: Array, path: Checkable, noise: Any) -> None:
        self.call, self.x, self.path = call, x, path
        self.value = np.asarray(value, dtype=float).ravel()
        self.noise = noise if np.size(noise) in (1, self.value.size) else 0.0

    @cached_property
    def step(self) -> Array:
        return step_from(self.x.ravel())

    def point(self, share: float) -> Array:
        """x moved by a share of the step, and by no means out of its bounds."""
        x = self.x.ravel()
        moved = share * self.step
        moved += x
        if share < 0:  # no unknown changes its sign on the way back
            moved = np.where((moved * x <= 0) & (x != 0), x * (1 + share * STEP), moved)
        return self.inside_bounds(moved)

    def inside_bounds(self, point: Array) -> Array:
        return inside_bounds(self.call.bounds, self.x.ravel(), point)

    def traced(self, point: Array) -> tuple[Array, Array]:
        return self.path.outputs_at(point)

    def called(self, point: Array) -> Array:
        return self.call.plain(self.shaped(point))

    def shaped(self, point: Array) -> Array:
        order: Any = "C" if self.x.flags.c_contiguous else "F"
        return np.asarray(point.reshape(self.x.shape), order=order)

    def plain(self, point: Array) -> Array:
        """The function at a point of our choosing, and NaN if it has no such value there."""
        try:
            value = self.called(point)
        except Exception:
            value = np.empty(0)
        return value if value.size == self.value.size else np.full(self.value.size, np.nan)

    def differs(self, mine: Array, plain: Array, change: Any, share: float = _OF_CHANGE) -> Array:
        allowed = _OF_SIZE * np.abs(plain) + share * np.nan_to_num(change, posinf=0.0) + self.noise
        same = (mine == plain) | (np.isnan(mine) & np.isnan(plain))
        return ~(same | (np.isfinite(plain) & (np.abs(mine - plain) <= allowed)))

    def at_x(self, plain: Array) -> Array:
        """A mask of the rows in which the traced value is not the function's."""
        if plain.size != self.value.size:
            return np.ones(max(self.value.size, 1), bool)
        rows = self.value != plain
        if not np.count_nonzero(rows):
            return rows
        with np.errstate(all="ignore"):
            rows = self.differs(self.value, plain, 0.0)
            if rows.any():  # a row may be small only because its terms cancel
                change = np.abs(self.traced(self.point(1))[0] - self.value)
                rows = self.differs(self.value, plain, change)
        return rows

    def at_x_beyond_noise(self, plain: Array) -> Array:
        """The same, once the noise has been measured. That takes plain calls at other points."""
        rows = self.at_x(plain)
        for scale in (1.0, -1.0, 100.0):
            if rows.any() and plain.size == self.value.size:
                self._measure_noise(scale)
                rows = self.at_x(plain)
        return rows

    def around(self, rows: Array | None = None) -> Verdict:
        """Compare these rows, or all, at as few points near x as will show each to agree."""
        open_rows = np.isfinite(self.value) if rows is None else rows.copy()
        differing, slight = np.zeros_like(open_rows), np.ones_like(open_rows)
        failed, misses = [], []
        for share in (1.0, -1.0):
            point = self.point(share)
            (mine, guards), plain = self.traced(point), self.plain(point)
            if (mine == plain).all() and np.isfinite(plain).all():
                return Verdict(np.zeros_like(open_rows), is_complete=not guards.any())
            known = open_rows & np.isfinite(plain)
            change = np.fmax(np.abs(mine - self.value), np.abs(plain - self.value))
            wrong = known & self.differs(mine, plain, change)
            slight &= ~(known & self.differs(mine, plain, change, _OF_KINKS))
            if wrong.any() and not guards.any():
                wrong = self._beyond_noise(wrong, share)
                if wrong.any():
                    return Verdict(wrong, on_its_path=True)
            elif wrong.any() and _only(guards, self.path.listing.guards_an_integration):
                wrong = self._beyond_noise(wrong, share)  # rounding alone can change its steps
            open_rows &= ~known | wrong
            differing = (differing | wrong) & open_rows
            failed.append(guards)
            misses.append(mine - plain)
            if not open_rows.any():
                return Verdict(differing, is_complete=not np.all(failed, axis=0).any())
        is_isolated = bool(np.logical_and(*failed).any())
        # A sum of many terms crosses some of their kinks in any step but a very short one.
        # A difference that changes sign with the step is no kink's, but a slope that is missing.
        is_slope = np.abs(np.add(*misses)) < _ANTISYMMETRY * np.abs(np.subtract(*misses))
        excusable = open_rows & slight & ~(differing & (is_isolated | is_slope))
        # Close values change places all along the step. That hides no slope, as a search can.
        if _only(np.logical_or(*failed), self.path.listing.guards_an_order):
            excusable = open_rows
        if excusable.any():
            point = self.point(_SHORT)
            mine, plain = self.traced(point)[0], self.plain(point)
            agrees = ~self.differs(mine, plain, np.abs(plain - self.value), _OF_SHORT_CHANGE)
            open_rows &= ~(excusable & agrees & np.isfinite(plain))
            differing |= open_rows & np.isfinite(plain) & ~agrees
        return Verdict(
            differing & open_rows, False, is_isolated, not (open_rows.any() or is_isolated)
        )

    def _beyond_noise(self, rows: Array, side: float) -> Array:
        """Those of the rows whose difference is smooth, and so isn't rounding or randomness."""
        scale = side
        for _ in range(3):
            excess, is_flat = self._measure_noise(scale)
            rows = rows & (excess > 1)
            if not rows.any() or (rows & ~is_flat & (excess > _FAR_PAST)).any():
                break
            # In float32 a row may not change at all over a short step.
            scale *= 30 if (rows & is_flat).any() else 0.7
        return rows

    def _measure_noise(self, scale: float) -> tuple[Array, Array]:
        """Raise `noise` to what several points show.

        Gives each row's largest difference, in units of what is allowed, and whether the function
        gave one value twice.
        """
        points = [self.point(scale * share) for share in _SHARES]
        plain = np.array([self.plain(point).copy() for point in points])
        mine = np.array([self.traced(point)[0] for point in points])
        differences = np.where(np.isfinite(plain), mine - plain, 0.0)
        smooth = _PARABOLAS @ (_PARABOLAS.T @ differences)
        scatter = np.nan_to_num(np.abs(differences - smooth).max(axis=0), posinf=0.0)
        self.noise = np.maximum(self.noise, _SCATTER * scatter)
        sizes = np.nan_to_num(plain, posinf=0.0, neginf=0.0)
        allowed = _OF_SIZE * np.abs(sizes).max(axis=0) + _OF_CHANGE * np.ptp(sizes, axis=0)
        allowed += self.noise + np.finfo(float).tiny
        excess = np.nan_to_num(np.abs(differences).max(axis=0) / allowed, nan=np.inf)
        return excess, (np.diff(np.sort(plain, axis=0), axis=0) == 0).any(axis=0)
