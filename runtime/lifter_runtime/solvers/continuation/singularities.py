"""Finds where the bordered Jacobian A turns singular between two points: at a branch point.

The sign of det A would miss two at once, as in a symmetric problem, and an iteration gives no
determinant. But (1 - s) A₀ + s A₁ is singular at s = 1 / (1 - κ), for each eigenvalue κ of A₀⁻¹ A₁.
So each negative κ is a branch point between the two, and a small positive one warns of one ahead.
No κ depends on the units of x or F. See Huitfeldt and Ruhe (1990), "A new algorithm for numerical
path following applied to an example from hydrodynamical flow".
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.continuation.equations import BorderedJacobian, StepFailed
from lifter_runtime.solvers.continuation.metric import Metric

_CHANCE = 1e-4  # that the random start hides an eigenvalue
_MOST_VECTORS = 40
_ABRUPT = "The Jacobian changes abruptly there."
_NEAR_ZERO = 0.1  # a Ritz value nearer to zero than this is judged as if it were this far
_REAL = 0.1  # rounding splits a double eigenvalue, perhaps into a complex pair


def pencil_eigenvalues(
    first: BorderedJacobian,
    second: BorderedJacobian,
    normal: Array,
    metric: Metric,
    chance: float = _CHANCE,
) -> Array:
    """All of a small system's, and else those that stand out. A multiple one may come only once."""

    def change(v: Array) -> Array:
        """A₀⁻¹ A₁ - I, of a vector or of each column."""
        return first.solve(second.times(v) - first.times(v), normal)

    size = normal.size
    if size <= _MOST_VECTORS:
        matrix = change(np.eye(size))
        if not np.isfinite(matrix).all():
            raise StepFailed(_ABRUPT)
        return 1 + np.linalg.eigvals(matrix)
    scales = metric.balanced(lambda mask: change(mask * _random(size)))
    return _outliers(lambda v: change(v * scales) / scales, size, chance)


def _outliers(change: Callable[[Array], Array], size: int, chance: float) -> Array:
    """By Arnoldi's method. Most eigenvalues are close to 1, so a few solves find the others.

    The start has a share of about 1 / √n along each eigenvector. The method ends when less than
    that is left of it by a filter: a polynomial that is zero at the eigenvalues found so far, and
    not small on the negative axis.
    """
    basis = np.empty((_MOST_VECTORS + 1, size))
    hessenberg = np.zeros((_MOST_VECTORS + 1, _MOST_VECTORS))
    basis[0], left = _random(size) / np.linalg.norm(_random(size)), 1.0
    for count in range(1, _MOST_VECTORS + 1):
        w, known = change(basis[count - 1]), basis[:count]
        for _ in range(2):
            parts = known @ w
            w -= parts @ known
            hessenberg[:count, count - 1] += parts
        length = hessenberg[count, count - 1] = math.sqrt(w.dot(w))
        if not math.isfinite(length):
            break
        values = 1 + np.linalg.eigvals(hessenberg[:count, :count])
        left *= length
        if left <= chance / math.sqrt(size) * np.maximum(np.abs(values), _NEAR_ZERO).prod():
            return values
        np.divide(w, length, out=basis[count])
    raise StepFailed(_ABRUPT)


def crossings(ratios: Array) -> list[float]:
    """The values of s between 0 and 1 at which A is singular, in order."""
    return sorted(1 / (1 - k.real) for k in ratios if abs(k.imag) < -_REAL * k.real)


@lru_cache(maxsize=1)
def _random(size: int) -> Array:
    return np.random.default_rng(0).standard_normal(size)
