"""A large sparse J, by conjugate gradients that factors of the normal equations precondition.

The iteration multiplies by J itself, so it mends what forming JᵀJ has lost. It also lets the
factors from one point serve at the next. If even new factors fail, the augmented system takes over.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.squares.solver import AugmentedSolver, Damped, SolveLog, with_lifted

_LEAST_FACTORED = 1e-13  # less damping would be lost in the rounding of JᵀJ
# Kept factors that were damped far more than is now wanted would hide what remains to be solved.
_SLIGHT, _FAR_MORE = 1e-6, 30
# The iterations that cost about as much as new factors, and as the augmented system.
_WITH_KEPT, _WITH_NEW = 12, 40
# Factors are tried again while a sample of J's entries has changed by less than this share.
_SAMPLE, _SIMILAR = 1000, 0.01
_PATIENCE = 2  # iterations in which the error needn't fall yet
_ROUNDING = 4 * np.finfo(float).eps  # of Jᵀ F, beside |F|, for columns of length one


class _Preconditioner(NamedTuple):
    inverse: Callable[[np.ndarray], np.ndarray]
    mu: float
    free: np.ndarray  # a mask of the unknowns that it doesn't hold
    sample: np.ndarray


@dataclass
class Kept:
    """What the solves of one fit pass on to each other."""

    factors: _Preconditioner | None = None
    hopeless: float = 0.0  # the most damping at which new factors have failed


class RefinedSolver:
    def __init__(self, jacobian: LiftedMatrix, log: SolveLog, kept: Kept) -> None:
        self._shared = jacobian, log, kept
        self.times, self.transposed_times = jacobian.times, jacobian.transposed_times
        self.column_norms = jacobian.column_norms

    def damped(self, units: np.ndarray, mu: float, accuracy: float) -> Damped:
        solves = _Refinement(*self._shared, units, mu, accuracy)
        return Damped(solves.step, solves.inverse)


@dataclass
class _Refinement:
    jacobian: LiftedMatrix
    log: SolveLog
    kept: Kept
    units: np.ndarray
    mu: float
    accuracy: float
    has_factored: bool = False

    def step(self, F: np.ndarray) -> np.ndarray:
        found = self._solve(-self.jacobian.transposed_times(F), _ROUNDING * np.linalg.norm(F))
        if found is None:
            return self._augmented.step(F)
        self.log.append((f"{'' if self.has_factored else 'kept '}normal equations", found[1]))
        return found[0]

    def inverse(self, g: np.ndarray) -> np.ndarray:
        return found[0] if (found := self._solve(g, 0.0)) else self._augmented.inverse(g)

    @cached_property
    def _augmented(self) -> Damped:
        return AugmentedSolver(self.jacobian, self.log).damped(self.units, self.mu, self.accuracy)

    def _solve(self, g: np.ndarray, noise: float) -> tuple[np.ndarray, int] | None:
        kept, jacobian = self.kept, self.jacobian
        if self._suits(kept.factors) and (found := self._iterate(g, noise)):
            return found
        if self.mu <= kept.hopeless:
            return None
        if not self.has_factored:
            kept.factors = None  # so that two sets needn't fit in memory
            self.has_factored, mu = True, max(self.mu, _LEAST_FACTORED)
            with suppress(SingularMatrix):
                sizes = with_lifted(jacobian, self.units)
                inverse = jacobian.pattern.normal.factor(jacobian.whole, *sizes, mu)
                kept.factors = _Preconditioner(inverse, mu, self.units > 0, self._sample)
                if found := self._iterate(g, noise):
                    return found
        kept.factors, kept.hopeless = None, self.mu
        return None

    def _suits(self, factors: _Preconditioner | None) -> bool:
        return (
            factors is not None
            and factors.mu <= max(_FAR_MORE * self.mu, _SLIGHT)
            and np.array_equal(factors.free, self.units > 0)
            and _mean_change(factors.sample, self._sample) <= _SIMILAR
        )

    @cached_property
    def _sample(self) -> np.ndarray:
        data = self.jacobian.data
        return data[np.random.default_rng(0).integers(data.size, size=min(data.size, _SAMPLE))]

    def _iterate(self, g: np.ndarray, noise: float) -> tuple[np.ndarray, int] | None:
        """The solution and the count of iterations, or None as soon as they look too slow.

        The method is Hestenes and Stiefel's (1952). The units of x cancel out of it.
        """
        assert self.kept.factors is not None
        precondition, factored_mu, free, _ = self.kept.factors
        most, x = _WITH_NEW if self.has_factored else _WITH_KEPT, np.zeros(g.size)
        if not (size := np.abs(self.units * g).max()):
            return x, 0
        # Along a null vector of J the residual is noise, and chasing it would ruin the answer.
        least_energy = (noise / size) ** 2 / factored_mu
        residual, divisors = free * g / size, np.where(free, self.units, 1.0)
        direction = precondition(residual)
        energy, gained = residual @ direction, 0.0
        for count in range(1, most + 1):
            image = free * self.jacobian.transposed_times(self.jacobian.times(direction))
            image += self.mu * (direction / divisors) / divisors
            if not 0 < (length := energy / (direction @ image)) < np.inf:
                break
            x += length * direction
            residual -= length * image
            gained += length * energy
            # The damping alone bounds the error, which often saves a solve.
            if (
                np.linalg.norm(self.units * residual) ** 2
                <= self.accuracy**2 * gained * factored_mu
            ):
                return size * x, count
            improved = precondition(residual)
            energy, last = residual @ improved, energy
            error = np.sqrt(abs(energy) * max(length, 1.0) / gained)
            if error <= self.accuracy or abs(energy) <= least_energy:
                return size * x, count
            if count >= _PATIENCE and not error <= self.accuracy ** ((count - _PATIENCE) / most):
                break
            direction = improved + energy / last * direction
        return None


def _mean_change(old: np.ndarray, new: np.ndarray) -> float:
    """Of each entry beside its own size, so that units don't matter."""
    sizes = np.abs(old) + np.abs(new) + np.finfo(float).tiny
    return float(np.sum(np.abs(new - old) / sizes)) / _SAMPLE
