"""Bounds on the unknowns, as `solve` and `least_squares` use them."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from lifter_runtime.diagnosis.naming import entries
from lifter_runtime.graph.index import Array
from lifter_runtime.tracing.nesting import Form, Leaf, Nesting, is_named


class Box(NamedTuple):
    """A limit on either side of each entry of the ravelled x."""

    lower: Array
    upper: Array

    @classmethod
    def around(cls, x: Array, form: Form, bounds: Any) -> Box | None:
        """From SciPy's `(lower, upper)` or `Bounds`, or pairs by name. None if all are infinite."""
        if bounds is None:
            return None
        try:
            box = cls(*limits(bounds, form, are_pairs=has_pairs_by_name(bounds, form)))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"bounds must be (lower, upper), each a number or shaped like x0: {error}"
            ) from None
        for faulty, cause in (
            (np.isnan(box.lower) | np.isnan(box.upper), "a bound is NaN"),
            (box.lower > box.upper, "the bounds cross: the lower is above the upper"),
            (box.clip(x) != x, "x0 is outside the bounds"),
        ):
            if faulty.any():
                raise ValueError(f"{cause} for {entries('x', np.flatnonzero(faulty), form)}")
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


def has_pairs_by_name(bounds: Any, form: Form) -> bool:
    """Whether they are like `{"T": (0, None)}`, and not a named tuple of a lower and an upper."""
    if not (isinstance(form, Nesting) and is_named(bounds)) or hasattr(bounds, "lb"):
        return False
    return not isinstance(bounds, tuple) or type(bounds) is form.root_class


def limits(bounds: Any, form: Form, are_pairs: bool) -> tuple[Array, Array]:
    """The lower and the upper limits of the ravelled x. `are_pairs` if each field has its two."""
    if are_pairs:
        assert isinstance(form, Nesting)
        pairs = [(None, None) if p is None else p for p in form.parts(bounds, "bounds", True)]
        if any(not np.iterable(pair) or len(pair) != 2 for pair in pairs):
            raise ValueError("each field of the bounds must be a pair, (lower, upper)")
        lower, upper = zip(*pairs, strict=True)
        return _of_leaves(lower, -np.inf, form), _of_leaves(upper, np.inf, form)
    lower, upper = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    return _side(lower, -np.inf, form), _side(upper, np.inf, form)


def _side(given: Any, missing: float, form: Form) -> Array:
    if not isinstance(form, Nesting):
        return _of_array(given, missing, form).astype(float)
    if type(given) is np.ndarray and given.shape == (1,):  # as `Bounds` keeps anything but arrays
        given = given[0]
    if type(given) is np.ndarray and given.shape == (form.size,) and given.dtype.kind in "iuf":
        return given.astype(float)
    return _of_leaves(form.parts(given, "bounds", is_loose=True), missing, form)


def _of_leaves(parts: Any, missing: float, nesting: Nesting) -> Array:
    pairs = zip(parts, nesting.leaves, strict=True)
    return np.concatenate([_of_leaf(part, missing, leaf) for part, leaf in pairs])


def _of_leaf(given: Any, missing: float, leaf: Leaf) -> Array:
    """A real limit on a complex number holds for both of its parts."""
    try:
        values = _of_array(given, missing, leaf.shape)
    except ValueError:
        raise ValueError(f"a bound doesn't fit x{leaf.path}, of shape {leaf.shape}") from None
    if leaf.is_complex and values.dtype.kind == "c":
        return values.astype(complex).view(float)
    return np.repeat(values.astype(float), 1 + leaf.is_complex)


def _of_array(given: Any, missing: float, shape: tuple[int, ...]) -> Array:
    values, size = np.asarray(given), prod(shape)
    if values.dtype == object:
        values = np.where(np.equal(values, None), missing, values)
    return np.broadcast_to(values, size if values.shape == (size,) else shape).ravel()
