"""Solving with a matrix that is known by its products: GMRES, on the best preconditioner found."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.factoring import NotConverged, SingularMatrix
from lifter_runtime.linalg.iterative.krylov import LinearMap, gmres
from lifter_runtime.linalg.iterative.spectral import layouts
from lifter_runtime.linalg.lifted import LiftedMatrix

_EPSILON = float(np.finfo(float).eps)
EXACT = 1e-13  # the residual, as a share of the right-hand side, of a solve that must be accurate
_TRIAL, _GOOD = (
    4,
    0.02,
)  # a preconditioner that leaves this share after so many steps needs no rival
_SWEEPS, _SWEEP, _FAINT = 4, 1e-4, 0.05  # in the search for a null vector
_RESTART, _MOST_STEPS = 60, 3000
_STALLED = 0.9  # the share of the residual that a whole cycle may leave
_FORMABLE = 8192  # up to this order, the matrix is formed and factored if the iteration is slow


@dataclass
class Experience:
    """What has been learnt from one matrix, for the next of its kind."""

    choice: int | None = None  # among the preconditioners
    method: str = "GMRES"
    is_formed: bool = False
    steps: int = 0


class OperatorInverse:
    """For an `OperatorMatrix`. `given` takes the place of the search for a preconditioner."""

    def __init__(
        self, matrix: Any, given: LinearMap | None = None, experience: Experience | None = None
    ) -> None:
        self._matrix, self._precondition = matrix, given
        self.experience = experience or Experience()
        self._formed: LiftedMatrix | None = None

    def solve(self, b: np.ndarray, share: float = EXACT, weights: Any = 1.0) -> np.ndarray:
        """Until the weighted residual is this share of b, or is rounding. Or a `LinAlgError`."""
        size = b.size
        if not np.isfinite(b).all():
            return np.full(size, np.nan)
        if not self.experience.is_formed:
            try:
                with np.errstate(all="ignore"):
                    return self._iterate(b, share, weights)
            except NotConverged:
                if size > _FORMABLE:
                    raise
            self.experience.is_formed, self.experience.method = True, "dense LU"
        if self._formed is None:
            self._formed = LiftedMatrix.of(csr_array(self._matrix.formed()), (size, size))
        return self._formed.solve(b)

    def has_null_vector(self, weights: Any = 1.0) -> bool:
        """Whether part of a random v is lost in J v, so that no solve can get it back."""
        matrix = self._matrix
        lost = np.random.default_rng(0).standard_normal(matrix.shape[1])
        first = np.linalg.norm(weights * (image := matrix.times(lost)))
        for _ in range(_SWEEPS):
            try:
                lost -= self.solve(image, _SWEEP, weights)
            except np.linalg.LinAlgError as error:
                return isinstance(error, SingularMatrix)
            if np.linalg.norm(lost) < _FAINT:  # a null vector would keep a length of about one
                return False
            if np.linalg.norm(weights * (image := matrix.times(lost))) <= EXACT * first:
                return True
        return False

    def _iterate(self, b: np.ndarray, share: float, weights: Any) -> np.ndarray:
        matrix, scale = self._matrix, np.abs(weights * b).max(initial=0.0)
        if not scale:
            return np.zeros(b.size)
        weights = weights / scale  # so that no square overflows or underflows
        is_even = not np.ndim(weights)
        product = matrix.times if is_even else lambda v: weights * matrix.times(v)
        given = residual = weights * b
        before, x = float(np.linalg.norm(given)), np.zeros(b.size)
        target, spent = share * before, 0
        # Forming the matrix takes a product for each column.
        budget = max(_RESTART, b.size // 4) if b.size <= _FORMABLE else _MOST_STEPS

        def cycle(precondition: LinearMap, most: int) -> Any:
            weighted = precondition if is_even else lambda r: precondition(r / weights)
            found = gmres(product, weighted, residual, target, most)
            self.experience.steps += found.steps
            return found

        if self._precondition is None and self.experience.choice is not None:
            self._precondition = self._candidates()[self.experience.choice][1]()
        found = None if self._precondition else self._choose(partial(cycle, most=_TRIAL), before)
        while True:
            assert self._precondition is not None
            is_trial, found = (
                found is not None,
                found or cycle(self._precondition, min(_RESTART, b.size)),
            )
            x, spent = x + found.x, spent + found.steps
            result = x / weights if is_even else x
            if found.residual <= target and share > _EPSILON**0.5:  # far above any drift
                return result
            residual = given - product(x)
            if (now := float(np.linalg.norm(residual))) <= target:
                return result
            if found.residual <= target or not now < _STALLED * before:
                # Three products that should cancel show how far rounding lets the residual fall.
                parts = product(0.3 * x) + product(0.7 * x)
                rounding = 4 * np.linalg.norm(given - residual - parts)
                # A huge x along a null vector would make any residual pass for rounding.
                if now <= min(rounding, 1e-3 * np.linalg.norm(given)):
                    return result
            if not (is_trial or now < _STALLED * before) or spent > budget or np.isnan(now):
                self.experience.choice = None
                raise NotConverged(
                    f"GMRES left {now / np.linalg.norm(given):.1g} of the residual after {spent} "
                    "steps. The Jacobian may be singular, or need a better preconditioner"
                )
            before, found = now, None

    def _choose(self, trial: Callable[[LinearMap], Any], size: float) -> Any:
        """Set the preconditioner that does best in a few steps, and give those steps."""
        best = None
        for number, (name, make) in enumerate(self._candidates()):
            try:
                found = trial(precondition := make())
            except np.linalg.LinAlgError:
                continue
            if best is None or found.residual < best[0].residual or np.isnan(best[0].residual):
                best = found, number, f"GMRES{name}", precondition
            if found.residual <= _GOOD * size:
                break
        if best is None:
            raise NotConverged("the Jacobian's products are not finite")
        found, self.experience.choice, self.experience.method, self._precondition = best
        return found

    def _candidates(self) -> list[tuple[str, Callable[[], LinearMap]]]:
        """Words for each preconditioner, and what makes it."""
        matrix = self._matrix
        spectral = [
            (" with a spectral preconditioner", partial(fields.inverse_of, matrix.times))
            for basis in matrix.transforms
            for fields in layouts(matrix.shape[0], basis)
        ]
        sparse = " with the sparse part's factors", lambda: matrix.by_sparse_part
        return [sparse, *spectral, ("", lambda: np.positive)]
