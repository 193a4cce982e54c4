"""A consistent start: a y that meets the algebraic equations, and its slope y′.

M y keeps its value. With E for the algebraic rows, the equations are M (y - y0) + E f(t, y) = 0.
Their Jacobian M + E J is regular exactly when the index is 1. Newton's method is damped by the
natural monotonicity test of Deuflhard (2004), which doesn't depend on the units of the rows.
"""

from typing import Any, NamedTuple

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.vectors import all_finite
from lifter_runtime.solvers.points import TINY, largest
from lifter_runtime.solvers.time.dynamics import Dynamics
from lifter_runtime.solvers.time.mass import Mass

_MOST_STEPS, _SHORTEST = 200, 1e-12  # an exponential is descended by about one unit a step
_NEGLIGIBLE = 1e-3  # of the tolerance
_LEAST_RTOL = 1e-8  # a step of this relative size leaves only rounding behind
_NUDGE = 1e-2  # off a guess at which the Jacobian is singular, as that of z² is at 0
_MOMENT = 1e-8  # the share of the span over which f is differenced in t

_HIGHER_INDEX = (
    "The algebraic equations don't determine the algebraic unknowns at t = {:.6g}: the DAE has an "
    "index above 1, or one of them repeats another. Differentiate each constraint in time until "
    "it contains an algebraic unknown, and use that form."
)
_INCONSISTENT = (
    "No values of the algebraic unknowns were found that meet the algebraic equations at "
    "t = {:.6g}: row {} of the right-hand side is still {:.3g}. Check that equation, and the "
    "values in y0."
)
_SINGULAR_MASS = (
    "The mass matrix is singular, but has no rows of zeros to show its algebraic equations at "
    "t = {:.6g}. Combine the equations so that each algebraic one has such a row."
)


class Stopped(Exception):
    """The integration can't go on. Its argument says why, and at what time."""


class Tolerance(NamedTuple):
    relative: Any
    absolute: Any

    def at(self, y: Array) -> Array:
        return self.absolute + self.relative * np.abs(y) + TINY


class State(NamedTuple):
    t: float
    y: Array
    slope: Array


def consistent(
    dynamics: Dynamics, mass: Mass | None, t: float, y: Array, tolerance: Tolerance, span: float
) -> State:
    """The state nearest to y. `span` is the signed time over which the solution is wanted."""
    f = dynamics(t, y).copy()
    if not all_finite(f):
        raise Stopped(not_finite(dynamics, t, y, f))
    if mass is None:
        return State(t, y, f)
    if not mass.is_singular:
        try:
            return State(t, y, mass.factors.solve(f))
        except np.linalg.LinAlgError:
            raise Stopped(_SINGULAR_MASS.format(t)) from None
    y, matrix = _Correction(dynamics, mass, t, y, tolerance).run(f)
    f = dynamics(t, y).copy()
    # The algebraic unknowns' slopes only predict the first step, so a difference is enough.
    moment = (t + _MOMENT * (span if np.isfinite(span) else np.sign(span))) - t
    drift = np.nan_to_num(dynamics(t + moment, y) - f) / (moment or 1.0)
    return State(t, y, matrix.solve(np.where(mass.is_algebraic, -drift, f)))


def not_finite(dynamics: Dynamics, t: float, y: Array, f: Array) -> str:
    row = int(np.isfinite(f).argmin())
    found = f"The right-hand side is not finite at t = {t:.6g}: row {row} is {f[row]}."
    cause = dynamics.first_nan(t, y)
    return f"{found} {cause}" if cause else found


class _Correction:
    def __init__(
        self, dynamics: Dynamics, mass: Mass, t: float, y0: Array, tolerance: Tolerance
    ) -> None:
        self._dynamics, self._mass, self._t, self._y0 = dynamics, mass, t, y0
        self._tolerance = tolerance._replace(relative=np.maximum(tolerance.relative, _LEAST_RTOL))

    def run(self, f: Array) -> tuple[Array, Any]:
        """The corrected y, and M + E J near it."""
        y, residual = self._y0, self._residual(self._y0, f)
        was_regular = has_nudged = False
        for _ in range(_MOST_STEPS):
            matrix = self._mass.for_slopes(self._dynamics.jacobian(self._t, y))
            if (step := self._step(matrix, residual)) is None:
                if has_nudged:
                    break
                y, has_nudged = self._nudged(y), True
                residual = self._residual(y)
                continue
            was_regular = True
            units = self._tolerance.at(np.maximum(np.abs(y), np.abs(y + step)))
            if (size := largest(step / units)) <= _NEGLIGIBLE:
                return y + step, matrix
            if (found := self._damped(matrix, y, step, units)) is None:
                if size <= 1:  # what is left is rounding
                    return y, matrix
                break
            y, residual, step = found
            if largest(step / self._tolerance.at(y)) <= _NEGLIGIBLE:
                return y + step, matrix
        if not was_regular:
            raise Stopped(_HIGHER_INDEX.format(self._t))
        row = int(np.abs(np.where(self._mass.is_algebraic, residual, 0.0)).argmax())
        raise Stopped(_INCONSISTENT.format(self._t, row, residual[row]))

    def _residual(self, y: Array, f: Array | None = None) -> Array:
        try:
            with np.errstate(all="ignore"):
                f = self._dynamics(self._t, y) if f is None else f
        except OverflowError:  # a trial far off, in the math module's exp
            return np.full(y.size, np.nan)
        return np.where(self._mass.is_algebraic, f, self._mass.matrix @ (y - self._y0))

    def _step(self, matrix: Any, residual: Array) -> Array | None:
        try:
            step = np.where(self._mass.is_held, 0.0, -matrix.solve(residual))
        except np.linalg.LinAlgError:
            return None
        return step if all_finite(step) and all_finite(residual) else None

    def _nudged(self, y: Array) -> Array:
        shares = _NUDGE * (2 + np.cos(np.arange(y.size)))
        return np.where(self._mass.is_held, y, y + shares * np.where(y == 0, 1.0, np.abs(y)))

    def _damped(
        self, matrix: Any, y: Array, step: Array, units: Array
    ) -> tuple[Array, Array, Array] | None:
        """A point along the step, its residual, and the next step by the same matrix."""
        share, size = 1.0, np.linalg.norm(step / units)
        while share > _SHORTEST:
            residual = self._residual(trial := y + share * step)
            if (left := self._step(matrix, residual)) is not None:
                with np.errstate(over="ignore"):
                    has_fallen = np.linalg.norm(left / units) <= (1 - share / 4) * size
                if has_fallen or not self._dynamics.has_whole_jacobian:
                    return trial, residual, left
            share /= 2
        return None
