"""Guards against a Jacobian that is far steeper than the function.

SUNDIALS and LSODA take one small Newton correction for convergence. With too steep a Jacobian every
correction is small, so the state freezes while each step passes. That happens at a cusp, such as
sqrt's at 0, and when a stiff term has been switched off since the Jacobian was made. So the change
in f over a small move of y, the *probe*, is compared with what the Jacobian predicts.
"""

from functools import lru_cache

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.solvers.time.dynamics import Dynamics, Jacobian
from lifter_runtime.solvers.time.mass import Mass
from lifter_runtime.solvers.time.start import Tolerance

_LONGEST, _SPREAD = 0.1, 20  # the share of its tolerance that an unknown moves, and its range
_GOLDEN = (5**0.5 - 1) / 2  # whose multiples give neighbours unlike shares
_FLATTER = 0.1  # a row whose change is less than this share of the prediction is at fault
_CLEAR = 0.25  # of its terms. A prediction that has cancelled to less shows nothing
_STIFF = 3  # a row that moves its unknown by fewer times the probe in one step can't freeze it
_COLLAPSED = 1e-3  # as `_FLATTER`, between two probes that are many steps apart


def probe_at(y: Array, tolerance: Tolerance) -> Array:
    """Away from zero, where a domain usually ends."""
    return np.copysign(_shares(y.size) * tolerance.at(y), y)


@lru_cache(maxsize=1)
def _shares(size: int) -> Array:
    return _LONGEST * _SPREAD ** -(np.arange(size) * _GOLDEN % 1)


def change_over(dynamics: Dynamics, t: float, y: Array, f: Array, probe: Array) -> Array:
    """f mustn't be the function's own buffer. Outside the domain, the change is NaN."""
    try:
        with np.errstate(all="ignore"):
            change = dynamics(t, y + probe) - f
            return np.abs(change, out=change)
    except ArithmeticError, ValueError:
        return np.full(y.size, np.nan)


class ProbedJacobian:
    """The Jacobian at y, or beside y if it is too steep there."""

    def __init__(
        self,
        dynamics: Dynamics,
        mass: Mass | None,
        t: float,
        y: Array,
        tolerance: Tolerance,
        step: float,
    ) -> None:
        self._dynamics, self._mass, self.probe = dynamics, mass, probe_at(y, tolerance)
        self._take(dynamics.jacobian(t, y))
        if self.is_too_steep(t, y, dynamics(t, y).copy(), step):
            self._take(dynamics.jacobian(t, y + self.probe))

    def _take(self, matrix: Jacobian) -> None:
        self.matrix, predicted = matrix, np.abs(matrix.times(self.probe))
        if isinstance(matrix, LiftedMatrix):
            terms = matrix.row_terms(np.abs(matrix.with_response(self.probe)))[: predicted.size]
            predicted[predicted < _CLEAR * terms] = 0.0
        self._least = _FLATTER * predicted

    def is_too_steep(self, t: float, y: Array, f: Array, step: float) -> bool:
        """In any row that is stiff for a step of this length."""
        is_flat = change_over(self._dynamics, t, y, f, self.probe) < self._least
        if not np.count_nonzero(is_flat):
            return False
        moved = np.abs(self.probe if self._mass is None else self._mass.matrix @ self.probe)
        return bool((self._least > _STIFF * _FLATTER / step * moved)[is_flat].any())


class Collapse:
    """For a library that keeps its Jacobian to itself: compares each probe with the last."""

    def __init__(self, dynamics: Dynamics, y: Array, tolerance: Tolerance, time: float) -> None:
        self._dynamics, self._tolerance, self._time = dynamics, tolerance, time
        self._probe = probe_at(y, tolerance)
        self._last, self._change = (0.0, y, y), np.zeros(y.size)

    def has_happened(self, t: float, y: Array, f: Array) -> bool:
        earlier, self._last = self._last, (t, y.copy(), f)
        before, self._change = self._change, change_over(self._dynamics, t, y, f, self._probe)
        if not np.count_nonzero(rows := self._collapsed(before, self._change, self._probe)):
            return False
        # The probe was sized at the start, and by now may give too much weight to a row's other
        # unknowns. So it is repeated on the rows' own unknowns, and in the sizes that they had.
        sized = probe_at(earlier[1], self._tolerance)
        for probe in (sized * rows, sized):
            before, after = (
                change_over(self._dynamics, *at, probe) for at in (earlier, self._last)
            )
            if (self._collapsed(before, after, sized) | np.isnan(before + after))[rows].any():
                return True
        return False

    def _collapsed(self, before: Array, after: Array, probe: Array) -> Array:
        if not np.count_nonzero(rows := after < _COLLAPSED * before):
            return rows
        return rows & (_COLLAPSED * self._time * before > np.abs(probe))
