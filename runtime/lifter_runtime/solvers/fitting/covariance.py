"""The result of a fit, which can give the covariance of its unknowns."""

from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.memory import machine_bytes
from lifter_runtime.solvers.marquardt import with_lifted
from lifter_runtime.solvers.points import reciprocal
from lifter_runtime.solvers.progress import Result

# (JᵀJ + μ)⁻¹ is found for two dampings. A variance that follows them is one that the data don't
# determine: with columns of length one, it lies along a singular value below 1e-11.
_DAMPINGS = 1e-26, 1e-22


class Fit(Result):
    _jacobian: tuple[Any, tuple[int, int]]

    def keep(self, jacobian: LiftedMatrix) -> None:
        """Outside the dictionary, so that it is pickled but not printed."""
        object.__setattr__(self, "_jacobian", (jacobian.whole.copy(), jacobian.shape))

    def covariance(self, indices: Any = None) -> Array:
        """(JᵀJ)⁻¹ times the residuals' variance, 2 cost / (m - n), as `curve_fit` gives it.

        `indices` are positions in the ravelled x; by default, all. The row and the column of an
        unknown that the data don't determine are infinite.
        """
        jacobian = LiftedMatrix.of(*self._jacobian)
        rows, columns = jacobian.shape
        chosen = np.arange(columns)[slice(None) if indices is None else np.asarray(indices)].ravel()
        if (needed := 24 * chosen.size**2) > machine_bytes():
            raise MemoryError(
                f"the covariance of {chosen.size:,} unknowns needs {needed / 1e9:,.0f} GB. "
                "Ask for some of them, as in covariance([0, 1])"
            )
        if rows == columns or not jacobian.is_finite:
            return np.full((chosen.size,) * 2, np.inf)
        with np.errstate(all="ignore"):
            units = reciprocal(jacobian.column_norms())
            fine, coarse = (_inverse(jacobian, units, mu, chosen) for mu in _DAMPINGS)
            free = ~((np.diag(fine) > 0) & (np.diag(fine) < 2 * np.diag(coarse)))
            fine = (fine + fine.T) * (self["cost"] / (rows - columns))
        fine[free], fine[:, free] = np.inf, np.inf
        return fine


def _inverse(jacobian: LiftedMatrix, units: Array, mu: float, chosen: Array) -> Array:
    _, inverse = jacobian.pattern.damped.factor(jacobian.whole, with_lifted(jacobian, units), mu)
    result, unknowns = np.empty((chosen.size,) * 2), np.arange(units.size)
    for row, k in zip(result, chosen, strict=True):
        row[:] = inverse(1.0 * (unknowns == k))[chosen]
    return result
