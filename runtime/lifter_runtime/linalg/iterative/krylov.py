"""Flexible GMRES: Saad (1993), "A flexible inner-outer preconditioned GMRES algorithm".

SciPy's preconditions on the left, so that it minimises something other than the residual, and it
can't be told to give up early.
"""

import math
from collections.abc import Callable

import numpy as np

from lifter_runtime.linalg.factoring import NotConverged

type Map = Callable[[np.ndarray], np.ndarray]

# A long basis converges in fewer iterations, but each costs more. So large systems restart sooner.
_BASIS_ENTRIES, _SHORTEST_BASIS, _LONGEST_BASIS = 4_000_000, 30, 200
_CANCELLED = 0.01  # a vector that orthogonalising shrinks so much is orthogonalised again
# Convergence often speeds up. So it has this many iterations, and this share of the limit, to show
# its rate, and is given up only if that rate would overshoot the limit by this factor.
_FEWEST, _TRIAL, _OVERSHOOT = 4, 0.25, 1.5


def gmres(
    product: Map, precondition: Map, b: np.ndarray, tolerance: float, limit: int
) -> tuple[np.ndarray, int]:
    """A real vector x with |b - product(x)| ≤ tolerance |b|, and the iterations that it took.

    `precondition` approximates the inverse of `product`. Neither may change its argument. The
    residual of the answer is computed anew, and not taken from the recurrence.

    Raises:
        NotConverged: after `limit` iterations, or once it is plain that they won't be enough.
    """
    x, scale = np.zeros(b.size), np.abs(b).max(initial=0.0)
    if not scale:
        return x, 0
    residual = b = b / scale  # so that no square overflows or underflows
    history = [float(np.linalg.norm(b))]
    target = tolerance * history[0]
    while not history[-1] <= target:
        _require_hope(history, target, limit)
        before = history[-1]
        x += _cycle(product, precondition, residual, history, target, limit)
        residual = b - product(x)
        history[-1] = float(np.linalg.norm(residual))
        if history[-1] >= before:  # so the next cycle would do no better
            limit = 0
    return x * scale, len(history) - 1


def _cycle(
    product: Map, precondition: Map, b: np.ndarray, history: list[float], target: float, limit: int
) -> np.ndarray:
    """The iterations up to a restart. Each adds the norm of its residual to `history`."""
    from scipy.linalg import solve_triangular

    length = min(max(_BASIS_ENTRIES // b.size, _SHORTEST_BASIS), _LONGEST_BASIS, limit)
    basis, directions = np.empty((length, b.size)), np.empty((length, b.size))
    # Givens rotations keep the Hessenberg matrix triangular, and are applied to `right` too.
    triangle, right = np.zeros((length, length)), [history[-1]]
    rotations: list[tuple[float, float]] = []
    vector, size = b, history[-1]
    for k in range(length):
        np.divide(vector, size, out=basis[k])
        directions[k] = precondition(basis[k])
        vector, column, size = _orthogonalised(product(directions[k]), basis[: k + 1])
        for i, (cos, sin) in enumerate(rotations):
            upper, lower = column[i : i + 2]
            column[i : i + 2] = cos * upper + sin * lower, cos * lower - sin * upper
        pivot = math.hypot(column[k], size)
        if not 0 < pivot < math.inf:
            raise NotConverged("GMRES broke down: the matrix or its preconditioner is singular")
        cos, sin = column[k] / pivot, size / pivot
        rotations.append((cos, sin))
        triangle[: k + 1, k] = *column[:k], pivot
        right[k:] = cos * right[k], -sin * right[k]
        history.append(abs(right[-1]))
        if history[-1] <= target:
            break
        _require_hope(history, target, limit)
    count = len(rotations)
    weights = solve_triangular(triangle[:count, :count], right[:count], check_finite=False)
    return weights @ directions[:count]


def _orthogonalised(vector: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, list[float], float]:
    """By classical Gram-Schmidt: what is left, the parts removed, and the norm of what is left."""
    parts = basis @ vector
    vector = vector - parts @ basis
    if np.linalg.norm(vector) < _CANCELLED * np.linalg.norm(parts):
        more = basis @ vector
        vector -= more @ basis
        parts += more
    return vector, parts.tolist(), float(np.linalg.norm(vector))


def _require_hope(history: list[float], target: float, limit: int) -> None:
    count, now = len(history) - 1, history[-1]
    has_hope = count < limit and math.isfinite(now)
    if has_hope and count >= max(_FEWEST, _TRIAL * limit):
        recent = count // 2
        rate = min(now / history[-1 - recent], 1.0) ** (1 / recent)
        has_hope = now * rate ** (_OVERSHOOT * limit - count) <= target
    if not has_hope:
        raise NotConverged(
            f"GMRES left {now / history[0]:.2g} of the residual after {count} iterations"
        )
