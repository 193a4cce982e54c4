"""Reductions of a vector. On a short one, NumPy's own spend most of their time in setting up."""

import numpy as np


def any_true(mask: np.ndarray) -> bool:
    return bool(np.count_nonzero(mask))


def all_true(mask: np.ndarray) -> bool:
    return int(np.count_nonzero(mask)) == mask.size


def all_finite(values: np.ndarray) -> bool:
    return int(np.count_nonzero(np.isfinite(values))) == values.size


def highest(values: np.ndarray) -> float:
    """The maximum of some real values, which is NaN if any is."""
    return values.item(values.argmax())
