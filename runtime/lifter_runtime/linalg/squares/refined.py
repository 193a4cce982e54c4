"""A large sparse J, by conjugate gradients that factors of the normal equations precondition.

The iteration multiplies by J itself, so it mends what forming JᵀJ has lost. It also lets the
factors from one point serve at the next. If even new factors fail, the augmented system takes over.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np

from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.squares.solver import AugmentedSolver, Damped, SolveLog, with_lifted

type Product = Callable[[np.ndarray], np.ndarray]

_LEAST_FACTORED = 1e-13  # less damping would be lost in the rounding of JᵀJ
# Kept factors that were damped far more than is now wanted would hide what remains to be solved.
_SLIGHT, _FAR_MORE = 1e-6, 30
# The iterations that cost about as much as new factors, and as the augmented system.
_WITH_KEPT, _WITH_NEW = 12, 40
_ROUNDING = 8 * np.finfo(float).eps  # of Jᵀ F, beside |F|, for columns of length one


@dataclass
class Kept:
    """What the solves of one fit pass on to each other."""

    inverse: Product | None = None
    mu: float = 0.0  # the damping of those factors
    free: np.ndarray | None = None  # a mask of the unknowns that they don't hold
    hopeless: float = 0.0  # the most damping at which new factors have failed


class RefinedSolver(AugmentedSolver):
    def __init__(self, jacobian: LiftedMatrix, log: SolveLog, kept: Kept) -> None:
        super().__init__(jacobian, log)
        self._kept = kept

    def damped(self, units: np.ndarray, mu: float, accuracy: float) -> Damped:
        augmented = cache(lambda: AugmentedSolver.damped(self, units, mu, accuracy))
        kept, jacobian, free = self._kept, self._jacobian, units > 0
        own: list[Product] = []  # factors for this very J and damping, once they are needed

        def multiply(v: np.ndarray) -> np.ndarray:
            return units * self.transposed_times(self.times(units * v)) + mu * v

        def iterate(inverse: Product, g: np.ndarray, noise: float, most: int) -> Found | None:
            scales = np.where(free, units, 1.0)
            return _conjugate_gradients(
                multiply, lambda v: inverse(v / scales) / scales, units * g, accuracy, noise, most
            )

        def solve(g: np.ndarray, noise: float) -> tuple[np.ndarray, str, int] | None:
            suits = kept.mu <= max(_FAR_MORE * mu, _SLIGHT) and np.array_equal(kept.free, free)
            if not own and kept.inverse and suits:
                if found := iterate(kept.inverse, g, noise, _WITH_KEPT):
                    return units * found[0], "kept normal equations", found[1]
            if mu <= kept.hopeless:
                return None
            with suppress(SingularMatrix):
                if not own:
                    kept.inverse = None  # so that two sets of factors needn't fit in memory
                    kept.mu, kept.free = max(mu, _LEAST_FACTORED), free
                    sizes = with_lifted(jacobian, units)
                    kept.inverse = jacobian.pattern.normal.factor(jacobian.whole, *sizes, kept.mu)
                    own.append(kept.inverse)
                if found := iterate(own[0], g, noise, _WITH_NEW):
                    return units * found[0], "normal equations", found[1]
            kept.inverse, kept.hopeless = None, mu
            own.clear()
            return None

        def step(F: np.ndarray) -> np.ndarray:
            if not (found := solve(-self.transposed_times(F), _ROUNDING * np.linalg.norm(F))):
                return augmented().step(F)
            self._log.append(found[1:])
            return found[0]

        def inverse(g: np.ndarray) -> np.ndarray:
            return found[0] if (found := solve(g, 0.0)) else augmented().inverse(g)

        return Damped(step, inverse)


type Found = tuple[np.ndarray, int]


def _conjugate_gradients(
    multiply: Product,
    precondition: Product,
    b: np.ndarray,
    accuracy: float,
    noise: float,
    most: int,
) -> Found | None:
    """The solution and the count of iterations, or None as soon as `most` look too few.

    It also stops at a residual as short as `noise`, which it would otherwise chase along a null
    vector. See Hestenes and Stiefel (1952).
    """
    x = np.zeros(b.size)
    if not (size := np.abs(b).max()):
        return x, 0
    residual = b / size
    direction = precondition(residual)
    energy, gained = residual @ direction, 0.0
    for count in range(1, most + 1):
        image = multiply(direction)
        if not 0 < (length := energy / (direction @ image)) < np.inf:
            return None
        x += length * direction
        residual -= length * image
        gained += length * energy
        if size * np.linalg.norm(residual) <= noise:
            return size * x, count
        improved = precondition(residual)
        energy, last = residual @ improved, energy
        error = np.sqrt(abs(energy) * max(length, 1.0) / gained)
        if error <= accuracy:
            return size * x, count
        if count > 1 and not error <= accuracy ** ((count - most / 6) / most):
            return None
        direction = improved + energy / last * direction
    return None
