"""Finds where the bordered Jacobian A turns singular between two points: at a branch point.

The sign of det A would miss two at once, as in a symmetric problem, and an iteration gives no
determinant. But (1 - s) A₀ + s A₁ is singular at s = 1 / (1 - κ), for each eigenvalue κ of A₀⁻¹ A₁.
So each negative κ is a branch point between the two, and a small positive one warns of one ahead.
No κ depends on the units of x or F. See Huitfeldt and Ruhe (1990), "A new algorithm for numerical
path following applied to an example from hydrodynamical flow".
"""

import math
from functools import lru_cache

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.continuation.equations import BorderedJacobian, StepFailed

_CHANCE = 1e-4  # that the random start hides an eigenvalue
_MOST_VECTORS = 40
_NEAR_ZERO = 0.1  # a Ritz value nearer to zero than this is judged as if it were this far
_REAL = 0.1  # rounding splits a double eigenvalue, perhaps into a complex pair


def pencil_eigenvalues(
    first: BorderedJacobian,
    second: BorderedJacobian,
    normal: Array,
    units: Array,
    chance: float = _CHANCE,
) -> Array:
    """Those that stand out, by Arnoldi's method. A multiple one may be given only once.

    Most are close to 1, so a few solves find the others. The start has a share of about 1 / √n
    along each eigenvector. The method ends when less than that is left, once the eigenvalues that
    were found have been filtered out by a polynomial that is not small on the negative axis.
    """
    size = units.size
    scales = np.where(units > 0, units, 1.0)
    most = min(size - 1, _MOST_VECTORS)
    basis, hessenberg = np.empty((most + 1, size)), np.zeros((most + 1, most))
    start = _random(size) * scales
    start -= first.velocity * (normal.dot(start) / normal.dot(first.velocity))
    start /= scales
    basis[0], left = start / np.linalg.norm(start), 1.0
    for count in range(1, most + 1):
        v, known = basis[count - 1] * scales, basis[:count]
        w = first.solve(second.times(v) - first.times(v), normal) / scales
        for _ in range(2):
            parts = known @ w
            w -= parts @ known
            hessenberg[:count, count - 1] += parts
        length = hessenberg[count, count - 1] = math.sqrt(w.dot(w))
        if not math.isfinite(length):
            break
        values = 1 + np.linalg.eigvals(hessenberg[:count, :count])
        left *= length
        bound = chance / math.sqrt(size) * np.maximum(np.abs(values), _NEAR_ZERO).prod()
        if left <= bound or count == size - 1:
            return values
        basis[count] = w / length
    raise StepFailed("The Jacobian changes abruptly there.")


def crossings(ratios: Array) -> list[float]:
    """The values of s between 0 and 1 at which A is singular, in order."""
    return sorted(1 / (1 - k.real) for k in ratios if abs(k.imag) < -_REAL * k.real)


@lru_cache(maxsize=1)
def _random(size: int) -> Array:
    return np.random.default_rng(0).standard_normal(size)
