"""The true slopes of a smooth function that passes through a kink.

At x = 0 the rules for `sign` and `abs` give `sign(x) * log1p(abs(x))` the slope 0, but on both
sides it is 1. So when a kernel reports an operation that is exactly at its kink, each entry of the
matrix is followed along some *rays*, z + t d as t → 0⁺. If its limits all agree, and the function
doesn't jump there, the limit replaces it. At a true kink they differ, and the rule's value stays.

Limits are found with power series. As those are slow, small finite steps first rule out what they
can, wherever rounding lets them.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import POINT, WEIGHTS, Kind
from lifter_runtime.kernels.limits import joined, run_on_series
from lifter_runtime.kernels.program import Program
from lifter_runtime.kernels.series import LENGTHS, PowerSeries
from lifter_runtime.linalg.patterns import entry_rows
from lifter_runtime.planning.plan import Plan

_EQUAL = 1e-10  # the relative difference within which two values are the same
_ASIDE = 2.0**-5  # how fast the other unknowns move, along a ray that favours some
# Finite steps, as a share of an unknown and for one that is zero. The second pair is for when the
# first is lost to rounding, as in `abs(exp(x) - 1)`.
_STEPS = ((2.0**-42, 2.0**-200), (2.0**-32, 2.0**-32))
# Hidden cuts may have unbounded entries, so they are eliminated at this t and not in the limit.
_TINY = 2.0**-100
FLOOR = 1e-20  # what that leaves of an entry whose limit is zero is below this


class Side(NamedTuple):
    """A matrix's entries along one ray."""

    values: Array
    unknown: Array | None = None  # a mask of those whose limit wasn't found


class Rays:
    """The rays from one point, which holds the carried scalars too."""

    def __init__(self, plan: Plan, z: Array, bind: Callable[[Program], list[Array]]) -> None:
        self.plan, self.z, self._bind = plan, z, bind
        random = np.random.default_rng(0).uniform(-1, 1, z.size)
        self.direction = random + np.copysign(0.5, random)
        self._lengths = LENGTHS

    def series(
        self, program: Program, point: PowerSeries, weights: Array | None = None
    ) -> PowerSeries:
        inputs: dict[Kind, PowerSeries] = {POINT: point}
        if weights is not None:
            inputs[WEIGHTS] = PowerSeries.constant(weights)
        return run_on_series(program, self._bind(program), inputs)

    def follow(
        self, direction: Array, evaluate: Callable[[PowerSeries], PowerSeries]
    ) -> PowerSeries:
        """A function along a ray, with as many terms as it takes to know its limits."""
        for length in self._lengths:
            point = PowerSeries({0.0: self.z, 1.0: direction}, np.full(self.z.size, np.inf), length)
            result = evaluate(point)
            if result.is_known.all():
                break
        self._lengths = LENGTHS[LENGTHS.index(length) :]  # the next ray will need as many
        return result

    def with_hidden(self, point: PowerSeries, hidden: Program) -> PowerSeries:
        return joined([point, self.series(hidden, point)]) if hidden.size else point

    def jacobian(self, direction: Array) -> PowerSeries:
        """The Jacobian's entries, with those of the hidden cuts."""
        program, hidden = self.plan.whole_jacobian.program, self.plan.hidden_values
        return self.follow(direction, lambda at: self.series(program, self.with_hidden(at, hidden)))

    def jumps(self, value: Array) -> Array:
        """A mask of the rows that don't tend to their value, from where they are defined."""
        found = ~np.isfinite(value)
        for direction in (self.direction, -self.direction):
            side = self.follow(direction, lambda point: self.series(self.plan.residual, point))
            sizes = abs(value) + abs(side.terms.get(1.0, 0.0)) * abs(self.z).max()
            found |= side.is_known & (abs(side.limit - value) > _EQUAL * sizes)
        return found

    def may_mend(
        self,
        local: Array,
        pattern: csr_array,
        evaluate: Callable[[Array, list[bool]], Array],
        divisors: Callable[[Array], Array],
    ) -> bool:
        """Whether finite steps leave any entry in doubt. They fail beside a division by zero."""
        z, direction = self.z, self.direction
        for share, at_zero in _STEPS:
            step, fired = np.where(z == 0, at_zero, share * abs(z)), list[bool]()
            first = evaluate(z + step * direction, fired)
            if not fired:
                break
        near, far = divisors(z + step * direction), divisors(z + 2 * step * direction)
        if (abs(far - near) > 1e-3 * abs(near)).any() or not np.isfinite(first).all():
            return True
        # An entry that merely drifts from its local value goes twice as far in two steps.
        drift = abs(evaluate(z + 2 * step * direction, []) - first)
        first = np.where(drift > 0.2 * abs(first - local), local, first)

        def side(d: Array) -> Side:
            return Side(first if d is direction else evaluate(z + step * d, []))

        return bool(self.agreed(local, pattern, side, slack=0.05)[0].any())

    def by_steps(
        self, local: Array, pattern: csr_array, evaluate: Callable[[Array, list[bool]], Array]
    ) -> tuple[Array, Array]:
        """Limits from finite steps, where a tiny and a short one agree.

        A series takes each carried scalar to move like t. That is wrong for `s = cbrt(x)`.
        """
        z = self.z
        tiny = np.where(z == 0, _STEPS[0][1], _STEPS[0][0] * abs(z))
        found, limits = self.agreed(
            local, pattern, lambda d: Side(evaluate(z + tiny * d, [])), slack=1e-6, floor=FLOOR
        )
        if found.any():
            short = evaluate(z + 2.0**-30 * np.where(z == 0, 1.0, abs(z)) * self.direction, [])
            found &= abs(short - limits) <= 1e-2 * abs(limits - np.nan_to_num(local))
        return found, limits

    def agreed(
        self,
        local: Array,
        pattern: csr_array,
        side: Callable[[Array], Side],
        slack: float = 0.0,
        floor: float = 0.0,
    ) -> tuple[Array, Array]:
        """A mask of the entries on which all rays agree against `local`, and their values.

        Rays may differ by `slack` times their distance from `local`, and in any case by `floor`.
        A value is NaN if no limit was found, and nothing speaks for the local one.
        """
        rows, (first, unknown) = entry_rows(pattern), side(self.direction)
        allowed = _EQUAL * abs(first) + floor
        found = np.isfinite(first) & ~(abs(first - local) <= allowed)
        if unknown is not None:
            found, first = np.where(unknown, np.isfinite(local), found), first.copy()
            first[unknown] = np.nan
        if not found.any():
            return found, first
        sizes = np.zeros(pattern.shape[0])
        np.maximum.at(sizes, rows[found], np.nan_to_num(abs(first[found])))
        allowed += slack * np.nan_to_num(abs(first - local), posinf=0.0) + 1e-13 * sizes[rows]
        negligible = max(1e-2 * slack, _EQUAL) * sizes[rows]
        is_kinked, crowded = np.zeros(sizes.size, bool), np.zeros(found.size, bool)
        for direction in self._others(found, crowded, rows, pattern.indices):
            values, unsure = side(direction)
            sure = np.ones(found.size, bool) if unsure is None else ~unsure
            gap = np.where(values == first, 0.0, abs(values - first))
            apart = sure & ~(gap <= allowed)
            if unknown is not None:
                apart &= ~unknown | ~np.isfinite(values) | (values == local)
            is_kinked[rows[apart & ~(gap <= negligible)]] = True
            found &= ~apart & ~(crowded & is_kinked[rows])
            if not found.any():
                break
        return found, first

    def _others(self, found: Array, crowded: Array, rows: Array, columns: Array) -> Iterator[Array]:
        """The opposite ray, then pairs that favour each class of the columns still in question.

        Opposite rays aren't enough: an entry of `max(x)` is 0 along nearly every ray but that of
        its own unknown. Entries that share a row and a class have no ray of their own, and are
        marked as `crowded`. They count only if their whole row agrees.
        """
        yield -self.direction
        entries = np.flatnonzero(found)
        distinct, ranks = np.unique(columns[entries], return_inverse=True)
        count = min(distinct.size, costs.RAY_CLASSES)
        places = rows[entries].astype(np.intp) * count + ranks % count
        crowded[entries] = np.bincount(places)[places] > 1
        for number in range(count if self.z.size > 1 else 0):
            favoured = distinct[number::count]
            direction = _ASIDE * self.direction
            for sign in (1, -1):
                direction[favoured] = sign * self.direction[favoured]
                yield direction.copy()


def limits_of(series: PowerSeries) -> Side:
    """A pole that is far smaller than the constant term is what rounding left of cancelled ones."""
    noise = 1e-9 * abs(series.terms.get(0.0, np.zeros(1)))
    terms = {
        e: np.where(abs(c) < noise, 0.0, c) if e < 0 and e % 1 == 0 else c
        for e, c in series.terms.items()
    }
    series = PowerSeries(terms, series.order, series.length)
    return Side(series.limit, ~series.is_known)


def near_limits_of(series: PowerSeries) -> Array:
    return np.where(series.is_known, series.at(_TINY), np.nan)
