"""Newton steps by iteration, each only as accurate as it needs to be.

This is the inexact Newton method of Dembo, Eisenstat and Steihaug (1982). Residuals are weighted as
the line search weights them, so a step that meets its goal goes downhill there.
"""

import numpy as np

from lifter_runtime.linalg.iterative.factors import IteratedFactors
from lifter_runtime.linalg.iterative.refinement import Goal
from lifter_runtime.solvers.points import EPSILON, TINY, LocalModel, largest, norm

_LOOSEST = 1e-3  # which keeps the iterates close to those of exact steps
_FINAL_ERROR = 1e-14  # relative to each unknown: about what rounding F does to an exact step
_OF_SIZE = 0.1  # a step of relative size s leaves an error of about s² anyway
_VANISHING = 0.01  # what a step leaves of an unknown that may be heading for zero
_ROUNDING = 16 * EPSILON
_CHANCE = 1e-4  # that a singular matrix passes for a regular one


class Forcing:
    """The share of its residual that a step may leave, given its relative size."""

    def __init__(self) -> None:
        self._expected = 1.0

    def guess(self) -> float:
        """For the next step, before its size is known."""
        return _share(self._expected)

    def __call__(self, size: float) -> float:
        share = _share(size)
        self._expected = size * max(size, share)
        return share


def _share(size: float) -> float:
    return max(min(_OF_SIZE * size, _LOOSEST), min(_FINAL_ERROR / max(size, TINY), 0.1))


class InexactFactors:
    def __init__(self, local: LocalModel, factors: IteratedFactors, forcing: Forcing) -> None:
        self._local, self._factors, self._forcing = local, factors, forcing

    @property
    def is_exact(self) -> bool:
        return self._factors.factors is not None

    def step(self, b: np.ndarray) -> np.ndarray:
        """A solution that is to be added to the point."""
        local, z = self._local, self._local.point.z

        def allowed(dz: np.ndarray) -> np.ndarray:
            before, after = np.abs(z), np.abs(z + dz)
            sizes, vanishes = np.maximum(before, after), after < _VANISHING * before
            rows, columns = local.weights(sizes)
            columns[vanishes] = 0.0
            size = largest(dz * columns)
            level = self._forcing(size) * min(norm(rows * b) / b.size**0.5, size) + _ROUNDING * size
            if size > _LOOSEST or not vanishes.any():
                return level / rows + TINY
            # An unknown that heads for zero only ever shows that by a step that is exact for it.
            return local.sizes @ (sizes * np.where(vanishes, _ROUNDING, level)) + TINY

        return self._factors.solve_to(b, Goal(allowed, self._forcing.guess(), in_the_mean=True))

    def solve(self, b: np.ndarray, *, refine: bool = True) -> np.ndarray:
        """Without `refine`, just well enough to tell if a random b is in the matrix's range.

        Such a b has about 1 / √n of its length along any one direction.
        """
        if refine or b.ndim > 1 or self.is_exact:
            return self._factors.solve(b, refine=refine)
        share = _CHANCE / b.size**0.5
        goal = Goal(lambda x: share * np.abs(b) + self._factors.rounding(x), share, True)
        return self._factors.solve_to(b, goal)
