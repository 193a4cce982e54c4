"""A dense J, by LAPACK: Cholesky's method on JᵀJ where that is accurate, and otherwise QR."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.squares.solver import Damped, SolveLog, logged

# The reciprocal condition number of JᵀJ, with a unit diagonal, that leaves a step six digits.
_WELL_CONDITIONED = 1e-10
_SAFE_SQUARES = 1e-200, 1e200  # sums of squares that have neither underflowed nor overflowed
_WORKSPACE = 64  # for each column, so that LAPACK can work in blocks


class DenseSolver:
    def __init__(self, J: np.ndarray, log: SolveLog) -> None:
        self._J, self._log = J, log

    def times(self, v: np.ndarray) -> np.ndarray:
        return self._J @ v

    def transposed_times(self, w: np.ndarray) -> np.ndarray:
        return w @ self._J

    def column_norms(self) -> np.ndarray:
        return self._products[0]

    def damped(self, units: np.ndarray, mu: float, accuracy: float) -> Damped:
        norms, cosines = self._products
        lengths = units * norms
        diagonal = np.hypot(lengths, mu**0.5)
        shares, scales = lengths / diagonal, units / diagonal
        matrix = cosines * shares * shares[:, None]
        matrix.flat[:: units.size + 1] = 1.0
        R, failed = lapack.dpotrf(matrix)
        if failed or not lapack.dpocon(R, 1.0)[0] > _WELL_CONDITIONED:
            return self._by_qr(units, mu)

        def inverse(g: np.ndarray) -> np.ndarray:
            return scales * lapack.dpotrs(R, scales * g)[0]

        step = logged(lambda F: -inverse(F @ self._J), "dense Cholesky", self._log)
        return Damped(step, inverse)

    def _by_qr(self, units: np.ndarray, mu: float) -> Damped:
        """J is factored once. Each damping then needs only its triangle, with √μ I beneath."""
        free = np.flatnonzero(units)
        R, project = self._qr
        R, project_damped = _householder(
            np.vstack([R[:, free] * units[free], mu**0.5 * np.eye(free.size)])
        )

        def in_units(found: np.ndarray) -> np.ndarray:
            if not np.isfinite(found).all():
                raise SingularMatrix
            result = np.zeros(units.size)
            result[free] = found
            return units * result

        def step(F: np.ndarray) -> np.ndarray:
            right = project_damped(np.append(project(F), np.zeros(free.size)))
            return in_units(-lapack.dtrtrs(R, right)[0])

        return Damped(
            logged(step, "dense QR", self._log),
            lambda g: in_units(lapack.dpotrs(R, (units * g)[free])[0]),
        )

    @cached_property
    def _qr(self) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        return _householder(self._J)

    @cached_property
    def _products(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns' lengths, and the cosines of the angles between them."""
        J, sizes = self._J, 1.0
        gram = J.T @ J
        squares, (least, most) = gram.diagonal(), _SAFE_SQUARES
        if not least < squares.min() <= squares.max() < most:
            sizes = np.maximum(np.abs(J).max(axis=0), np.finfo(float).tiny)
            J = J / sizes
            gram = J.T @ J
        norms = np.sqrt(gram.diagonal())
        divisors = np.maximum(norms, least)
        return sizes * norms, gram / divisors / divisors[:, None]


def _householder(matrix: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """R, and what multiplies by Qᵀ, for the thin factors Q R of a tall matrix."""
    width = matrix.shape[1]
    packed, tau, *_ = lapack.dgeqrf(matrix, _WORKSPACE * width)
    return np.triu(packed[:width]), lambda v: lapack.dormqr("L", "T", packed, tau, v, 1)[0][:width]
