"""The problem J x = λ M x, and the shifted inverses through which large ones are searched."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.patterns import column_counts
from lifter_runtime.linalg.spectra.enclosure import Enclosure
from lifter_runtime.linalg.spectra.entries import Jacobian, StoredEntries

_ROUNDING = 4 * np.finfo(float).eps  # an eigenvalue's error, as a share of the terms in its rows
# How many rounding errors a shift keeps from an eigenvalue. GMRES needs more room than factors do.
_CLEAR_FOR_FACTORS, _CLEAR_FOR_GMRES = 30, 1e6
_SOUND = 100  # a backward error, in rounding errors, up to which factors need no refinement
_NUDGES = 4
UNDETERMINED = (
    "J - σM is singular for every σ, so the equations don't determine the unknowns. Look for an "
    "unknown that appears in no equation, or an algebraic equation that repeats another"
)


class EigenvaluesNotFound(np.linalg.LinAlgError):
    """The rightmost eigenvalues can't be told from the others."""


class Eigenproblem:
    def __init__(self, matrix: Jacobian, mass: csr_array | None) -> None:
        self.matrix, self.mass, self.size = matrix, mass, matrix.shape[0]
        self.is_stored = isinstance(matrix, LiftedMatrix)
        self.random = np.random.default_rng(0)

    @cached_property
    def entries(self) -> StoredEntries:
        return StoredEntries(self.matrix)

    @cached_property
    def bounds(self) -> Enclosure:
        return Enclosure(self.entries, self.mass)

    @cached_property
    def algebraic(self) -> np.ndarray:
        """The unknowns that have no time derivative."""
        return np.flatnonzero(() if self.mass is None else column_counts(self.mass) == 0)

    @property
    def T(self) -> Eigenproblem:
        return Eigenproblem(self.matrix.T, None if self.mass is None else self.mass.T.tocsr())

    @cached_property
    def noise(self) -> float:
        """The rounding error of a well-conditioned eigenvalue that comes from typical rows."""
        return _ROUNDING * max(float(np.median(self.bounds.rates)), self.bounds.slowest)

    @property
    def least_noise(self) -> float:
        return _ROUNDING * self.bounds.slowest

    def noise_of(self, vector: np.ndarray) -> float:
        """The same for this unit eigenvector."""
        return _ROUNDING * float(self.bounds.rates @ np.abs(vector) ** 2) + _ROUNDING * self.noise

    @property
    def clearance(self) -> float:
        return self.noise * (_CLEAR_FOR_FACTORS if self.is_stored else _CLEAR_FOR_GMRES)

    def inverse(self, shift: complex, complete: bool = False) -> ShiftedInverse:
        """At this shift, or a little to its right if it is an eigenvalue."""
        shift = complex(shift) if shift.imag else float(shift.real)
        for nudge in range(_NUDGES):
            try:
                return ShiftedInverse(self, shift, complete)
            except SingularMatrix:
                shift += (self.clearance + _ROUNDING * abs(shift)) * _CLEAR_FOR_FACTORS**nudge
        raise EigenvaluesNotFound(UNDETERMINED)


class ShiftedInverse:
    """(J - σM)⁻¹ M, which has the eigenvalues 1 / (λ - σ) and the same eigenvectors.

    Unless it is `complete`, its results are zero at the unknowns that M doesn't read. That keeps
    the finite eigenvalues, and drops the multipliers of constraints, which magnify rounding.
    """

    def __init__(self, problem: Eigenproblem, shift: complex, complete: bool) -> None:
        self.shift, self._mass = shift, problem.mass
        self._unread = np.empty(0, int) if complete else problem.algebraic
        shifted = problem.matrix.shifted(-shift, 1.0, problem.mass)
        b = self._weighted(problem.random.standard_normal(problem.size))
        # The image of a random vector, which has tested the factors.
        self.sample: np.ndarray
        self._solve: Callable[[np.ndarray], np.ndarray]
        if isinstance(shifted, LiftedMatrix):
            self._solve, self.sample = _tested_factors(shifted, b)
        else:
            self._solve, self.sample = shifted.solve, shifted.solve(b)
        if not np.isfinite(self.sample).all():
            raise SingularMatrix
        self.sample[self._unread] = 0

    def __call__(self, v: np.ndarray) -> np.ndarray:
        image = self._solve(self._weighted(v))
        image[self._unread] = 0
        return image

    def _weighted(self, v: np.ndarray) -> np.ndarray:
        return v if self._mass is None else self._mass @ v


def _tested_factors(
    matrix: LiftedMatrix, b: np.ndarray
) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
    """What solves, and its answer for b. If that is sound, later ones are not checked."""
    solver, size, padding = matrix.pattern.solver, b.size, np.zeros(matrix.pattern.num_lifted)
    factors, check = solver.factor(matrix.data), solver.direct.check(matrix.data, False)
    column = np.append(b, padding)[:, None]
    x = factors.solve(column, refine=False)
    with np.errstate(all="ignore"):
        refine = not check(x, column - check.matrix @ x) <= _SOUND

    def solve(b: np.ndarray) -> np.ndarray:
        return factors.solve(np.append(b, padding) if padding.size else b, refine=refine)[:size]

    return solve, solve(b) if refine else x[:size, 0]
