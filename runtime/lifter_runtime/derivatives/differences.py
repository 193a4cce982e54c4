"""Finite differences, for the one case in which users ask for them.

Columns that share no row are moved together, as in Curtis, Powell and Reid's method, so the number
of calls follows the colours of the pattern. Central differences over two steps are
extrapolated to fourth order, and their gap estimates the error.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.derivatives.coloring import color_columns
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.patterns import entry_rows, with_data

VectorFunction = Callable[[Array], Array]

# A step is a share of its value. For a value outside these sizes, a share of 1 is tried too: 1e-9
# may be a concentration or a rounded zero, and 1e5 a pressure or an angle.
_ORDINARY = 1e-2, 1e2
_FAR = 3**0.5  # the longer step. At a whole multiple, both would often round alike.
_ACCURATE = 1e-6  # the relative error of an estimate that is believed without a second opinion
_ROUNDINGS = 100  # how many units of rounding a row may move by without reading what moved
_MOST_SUSPECTS = 4  # rows that are searched for a missing entry, at one call each


class MissingEntry(Exception):
    """The function's row `args[0]` reads a value that the pattern doesn't list for it."""


class Differences:
    """The entries of Jacobians with one pattern. `epsilon` is the precision of the function."""

    def __init__(self, pattern: csr_array, epsilon: float) -> None:
        self.pattern, self.rows, self.epsilon = pattern, entry_rows(pattern), epsilon
        self._is_full = pattern.nnz == pattern.shape[0] * pattern.shape[1]

    @cached_property
    def _groups(self) -> list[tuple[Array, Array]]:
        """The columns of each colour, and their entries."""
        colors = np.arange(self.pattern.shape[1]) if self._is_full else color_columns(self.pattern)
        count = int(colors.max()) + 1

        def split(keys: Array) -> list[Array]:
            ends = np.cumsum(np.bincount(keys, minlength=count))
            return np.split(np.argsort(keys, kind="stable"), ends[:-1])

        return list(zip(split(colors), split(colors[self.pattern.indices]), strict=True))

    def entries(self, function: VectorFunction, point: Array) -> Array:
        sizes, share = np.abs(point), 2 * np.cbrt(self.epsilon)
        typical = min(sizes.max(initial=0.0, where=np.isfinite(sizes)), 1.0)
        sizes[sizes < 1e-200] = typical if typical > 1e-200 else 1.0
        is_unusual = (sizes < _ORDINARY[0]) | (sizes > _ORDINARY[1])
        scales = [share * sizes]
        slopes, errors = self._estimate(function, point, scales[0])
        if is_unusual.any():
            scales.append(share * is_unusual)
            others, their_errors = self._estimate(_or_nan(function, self.pattern), point, scales[1])
            refines = (their_errors < errors) & (np.abs(others - slopes) <= 10 * errors)
            known_to = np.fmin(errors / np.abs(slopes), _ACCURATE)
            slopes = np.where(refines | (their_errors / np.abs(others) < known_to), others, slopes)
        if not self._is_full:
            for steps in scales:
                self._require_complete(_or_nan(function, self.pattern), point, steps, slopes)
        return slopes

    def _estimate(self, function: VectorFunction, point: Array, steps: Array) -> Array:
        """The entries and their errors, which are NaN in the columns whose step is zero."""
        found = np.full((2, self.pattern.nnz), np.nan)
        for columns, entries in self._groups:
            if not steps[columns].any():
                continue
            rows, places, quotients = self.rows[entries], self.pattern.indices[entries], []
            for multiple in (_FAR, 1):
                above, below = point.copy(), point.copy()
                above[columns] += multiple * steps[columns]
                below[columns] -= multiple * steps[columns]
                widths = (above - below)[places]
                high, low = function(above)[rows], function(below)[rows]
                quotients.append((high - low) / widths)
            far, near = quotients
            rounding = self.epsilon * (np.abs(high) + np.abs(low)) / widths
            found[:, entries] = near + (near - far) / (_FAR**2 - 1), np.abs(near - far) + rounding
        return found

    def _require_complete(
        self, function: VectorFunction, point: Array, steps: Array, slopes: Array
    ) -> None:
        """Move every value at once, and see whether the entries predict the change.

        A kink spoils that prediction too, so a row is blamed only if it also moves when all that
        the pattern lists for it stays.
        """
        steps = np.copysign(steps, point) * (0.5 + np.arange(1, point.size + 1) * 0.6180339887 % 1)
        above, below = point + steps, point - steps
        high, low = function(above), function(below)
        matrix = with_data(self.pattern, slopes)
        terms = np.abs(high) + abs(matrix) @ np.abs(point)
        noise = _ROUNDINGS * self.epsilon * terms + np.finfo(float).tiny
        excess = np.nan_to_num(np.abs(high - low - matrix @ (above - below)) / noise)
        suspects = np.flatnonzero(excess > 1)
        if not suspects.size:
            return
        # The worst rows, and some from all over, in case the worst are only kinks.
        suspects = suspects[np.argsort(-excess[suspects], kind="stable")]
        spread = suspects[:: -(-suspects.size // _MOST_SUSPECTS)]
        value, (starts, indices) = function(point), (self.pattern.indptr, self.pattern.indices)
        # A transform or a solve inside the function spreads its rounding over all rows.
        noise += _ROUNDINGS * self.epsilon * np.median(np.nan_to_num(terms))
        for row in np.union1d(suspects[:_MOST_SUSPECTS], spread):
            moved, listed = above.copy(), indices[starts[row] : starts[row + 1]]
            moved[listed] = point[listed]
            if abs(function(moved)[row] - value[row]) > noise[row]:
                raise MissingEntry(int(row))


def _or_nan(function: VectorFunction, pattern: csr_array) -> VectorFunction:
    """For steps of our own choosing, which may leave the function's domain."""

    def tolerant(point: Array) -> Array:
        with suppress(Exception):
            return function(point)
        return np.full(pattern.shape[0], np.nan)

    return tolerant
