"""The result of a fit, which can give the covariance of its unknowns."""

from contextlib import suppress
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.memory import machine_bytes
from lifter_runtime.linalg.squares.choice import SquaresMethods
from lifter_runtime.linalg.squares.solver import SquaresSolver
from lifter_runtime.solvers.points import EPSILON, reciprocal
from lifter_runtime.solvers.progress import Result

_FEW, _MOST_DENSE = 500, 10**8  # the columns and the entries of a J that LAPACK takes
_NULL = 1e-13  # a singular value that rounding explains, with columns of length one
# A larger J gets (JᵀJ + μ)⁻¹ for two dampings, by the first pair that can be factored.
_DAMPINGS = (1e-26, 1e-22), (1e-18, 1e-16), (1e-13, 1e-11)
_ACCURACY = 1e-10


class Fit(Result):
    _jacobian: Any

    def keep(self, jacobian: LiftedMatrix) -> None:
        """Outside the dictionary, so that it is pickled but not printed."""
        kept = (jacobian.whole, jacobian.shape) if isinstance(jacobian, LiftedMatrix) else jacobian
        object.__setattr__(self, "_jacobian", kept)

    def covariance(self, indices: Any = None) -> Array:
        """(JᵀJ)⁻¹ times the residuals' variance, 2 cost / (m - n), as `curve_fit` gives it.

        `indices` are positions in the ravelled x; by default, all. The row and the column of an
        unknown that the data don't determine are infinite.
        """
        kept = self._jacobian
        if kept is None:
            raise ValueError("a fit through a large transform loses its covariance when pickled")
        jacobian = LiftedMatrix.of(*kept) if isinstance(kept, tuple) else kept
        rows, columns = jacobian.shape
        chosen = np.arange(columns)[slice(None) if indices is None else np.asarray(indices)].ravel()
        if (needed := 24 * chosen.size**2) > machine_bytes():
            raise MemoryError(
                f"the covariance of {chosen.size:,} unknowns needs {needed / 1e9:,.0f} GB. "
                "Ask for some of them, as in covariance([0, 1])"
            )
        if rows == columns or not jacobian.is_finite:
            return np.full((chosen.size,) * 2, np.inf)
        is_small = columns <= _FEW and rows * columns <= _MOST_DENSE
        with np.errstate(all="ignore"):
            fine, coarse = (_by_svd if is_small else _by_solves)(jacobian, chosen)
            # A variance that follows the damping is one that the data don't determine.
            free = ~((np.diag(fine) > 0) & (np.diag(fine) < 2 * np.diag(coarse)))
            fine = (fine + fine.T) * (self["cost"] / (rows - columns))
        fine[free], fine[:, free] = np.inf, np.inf
        return fine


def _by_svd(jacobian: LiftedMatrix, chosen: Array) -> list[Array]:
    J = jacobian.times(np.eye(jacobian.shape[1]))
    units = reciprocal(np.hypot.reduce(J))
    _, values, vectors = np.linalg.svd(np.linalg.qr(J * units, "r"))
    V = (vectors * units)[:, chosen]
    # An unknown that takes no part in a null vector still has rounding in it.
    V[(values < _NULL)[:, None] & (np.abs(vectors[:, chosen]) < EPSILON**0.5)] = 0.0
    return [V.T / (values**2 + mu) @ V for mu in ((_NULL / 100) ** 2, _NULL**2)]


def _by_solves(jacobian: LiftedMatrix, chosen: Array) -> list[Array]:
    solver = SquaresMethods()(jacobian)
    units = reciprocal(solver.column_norms())
    for pair in _DAMPINGS:
        with suppress(SingularMatrix):
            return [_inverse(solver, units, mu, chosen) for mu in pair]
    raise SingularMatrix(
        "the covariance can't be computed, as the Jacobian is too near to singular"
    )


def _inverse(solver: SquaresSolver, units: Array, mu: float, chosen: Array) -> Array:
    inverse = solver.damped(units, mu, _ACCURACY).inverse
    result, unknowns = np.empty((chosen.size,) * 2), np.arange(units.size)
    for row, k in zip(result, chosen, strict=True):
        row[:] = inverse(1.0 * (unknowns == k))[chosen]
    return result
