"""The bounds of `solve` and `least_squares`."""

from typing import Any, NamedTuple

import numpy as np

from lifter_runtime.diagnosis.naming import entries
from lifter_runtime.graph.index import Array


class Box(NamedTuple):
    """A limit on either side of each entry of the ravelled x."""

    lower: Array
    upper: Array

    @classmethod
    def around(cls, x0: Array, bounds: Any) -> Box | None:
        """From SciPy's `(lower, upper)` or `Bounds`. None if they limit nothing."""
        if bounds is None:
            return None
        try:
            lower, upper = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
            box = cls(_limits(lower, -np.inf, x0), _limits(upper, np.inf, x0))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"bounds must be (lower, upper), each a number or an array shaped like x0: {error}"
            ) from None
        x = x0.ravel()
        for faulty, cause in (
            (np.isnan(box.lower) | np.isnan(box.upper), "a bound is NaN"),
            (box.lower > box.upper, "the bounds cross: the lower is above the upper"),
            (box.clip(x) != x, "x0 is outside the bounds"),
        ):
            if faulty.any():
                raise ValueError(f"{cause} for {entries('x', np.flatnonzero(faulty), x0.shape)}")
        return box if np.isfinite(box).any() else None

    def clip(self, x: Array) -> Array:
        return np.clip(x, self.lower, self.upper)

    def approach(self, x: Array, target: Array, share: Any) -> Array:
        """The target, but each entry that it puts outside goes this share of the way to its bound.

        Many a model is singular on a bound, as at a concentration of zero.
        """
        edge = self.clip(target)
        return np.where(edge == target, target, edge + (1 - share) * (x - edge))

    def holds(self, x: Array, gradient: Array) -> Array:
        """Which entries are on a bound that stops them from going downhill."""
        is_low, is_high = x <= self.lower, x >= self.upper
        return (is_low & (gradient > 0)) | (is_high & (gradient < 0)) | (is_low & is_high)


def _limits(given: Any, missing: float, x0: Array) -> Array:
    values = np.asarray(given)
    if values.dtype == object:
        values = np.where(np.equal(values, None), missing, values)
    shape = x0.size if values.shape == (x0.size,) else x0.shape
    return np.broadcast_to(values.astype(float), shape).ravel()
