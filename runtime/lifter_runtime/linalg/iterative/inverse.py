"""Solving with a matrix that is known by its products: GMRES, on the best preconditioner found."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import product as pairs
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.factoring import NotConverged, SingularMatrix
from lifter_runtime.linalg.iterative.krylov import Map, gmres
from lifter_runtime.linalg.iterative.spectral import circulant_inverse, layouts
from lifter_runtime.linalg.lifted import LiftedMatrix

EXACT = 1e-13  # the residual, as a share of the right-hand side, of a solve that must be accurate
_PASS, _STALLED = 1e-5, 0.1  # the share that one pass aims to leave, and one that shows rounding
_HEATS, _MOST_STEPS = (12, 60), 2000  # the iterations that each preconditioner gets, in turn
_SWEEPS, _SWEEP, _FAINT = 4, 1e-4, 0.05  # in the search for a null vector
_FORMABLE = 8192  # up to this order, the matrix is formed and factored if the iteration is slow


@dataclass
class Experience:
    """What has been learnt from one matrix, for the next of its kind."""

    choice: int | None = None  # among the preconditioners
    method: str = "GMRES"
    is_formed: bool = False
    steps: int = 0
    last_steps: int = 0


class OperatorInverse:
    """For an `OperatorMatrix`. `given` takes the place of the search for a preconditioner."""

    def __init__(
        self, matrix: Any, given: Map | None = None, experience: Experience | None = None
    ) -> None:
        self._matrix, self._given = matrix, given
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
                    return self._refined(b, share, weights)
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

    def _refined(self, b: np.ndarray, share: float, weights: Any) -> np.ndarray:
        """With an ill-conditioned matrix, only several passes of GMRES get near rounding."""
        scale = np.abs(b).max(initial=0.0) or 1.0
        x, b = np.zeros(b.size), b / scale
        residual, first = b, np.linalg.norm(weights * b)
        before = first
        while True:
            wanted = share * first / (before or 1.0)
            x += self._pass(residual, max(wanted, _PASS), weights)
            if wanted >= _PASS:
                return x * scale
            residual = b - self._matrix.times(x)
            now = np.linalg.norm(weights * residual)
            if now <= share * first or now > _STALLED * before:  # the rest is rounding
                return x * scale
            before = now

    def _pass(self, b: np.ndarray, share: float, weights: Any) -> np.ndarray:
        """By the preconditioner in use, or else by the first to get there in a race."""
        matrix, experience = self._matrix, self.experience
        # Forming the matrix takes a product for each column.
        most = max(_HEATS[-1], b.size // 4) if b.size <= _FORMABLE else _MOST_STEPS

        def attempt(precondition: Map, limit: int) -> np.ndarray:
            if matrix.is_definite:
                x, steps = _conjugate_gradients(matrix.times, precondition, b, share, limit)
            elif np.ndim(weights):
                maps = (lambda v: weights * matrix.times(v)), lambda r: precondition(r / weights)
                x, steps = gmres(*maps, weights * b, share, limit)
            else:
                x, steps = gmres(matrix.times, precondition, b, share, limit)
            experience.steps, experience.last_steps = experience.steps + steps, steps
            return x

        if self._given is not None:
            return attempt(self._given, most)
        failure = NotConverged()
        # The last winner goes first, with about the time that it took.
        order = sorted(range(len(self._candidates)), key=lambda number: number != experience.choice)
        limits = [limit for limit in _HEATS if limit > experience.last_steps]
        for limit, number in pairs((*limits, most), order):
            name, make = self._candidates[number]
            try:
                x = attempt(make(), limit)
            except np.linalg.LinAlgError as error:
                failure = NotConverged(f"{error}. Give solve a preconditioner")
            else:
                experience.choice, experience.method = (
                    number,
                    ("CG" if matrix.is_definite else "GMRES") + name,
                )
                return x
        raise failure

    @cached_property
    def _candidates(self) -> list[tuple[str, Callable[[], Map]]]:
        """Words for each preconditioner, and what makes it."""
        matrix = self._matrix
        spectral = [
            (" with a spectral preconditioner", cache(partial(fields.inverse_of, matrix.times)))
            for basis in matrix.transforms
            for fields in layouts(matrix.shape[0], basis)
        ]
        sparse = " with the sparse part's factors", lambda: matrix.by_sparse_part
        found: list[tuple[str, Callable[[], Map]]] = [sparse, *spectral, ("", lambda: np.positive)]
        if not (spectral or matrix.is_definite):
            circulant = cache(partial(circulant_inverse, matrix.times, matrix.shape[0]))
            found.append((" with a circulant preconditioner", circulant))
        return found


def _conjugate_gradients(
    product: Map, precondition: Map, b: np.ndarray, share: float, limit: int
) -> tuple[np.ndarray, int]:
    """As `gmres`, for a positive definite matrix. A step costs the same however many there are."""
    from scipy.sparse.linalg import LinearOperator, cg

    A, M = (LinearOperator((b.size,) * 2, each, dtype=float) for each in (product, precondition))
    steps: list[None] = []
    x, code = cg(A, b, rtol=share, maxiter=limit, M=M, callback=lambda _: steps.append(None))
    if code or not np.isfinite(x).all():
        raise NotConverged(f"conjugate gradients didn't converge in {limit} iterations")
    return x, len(steps)
