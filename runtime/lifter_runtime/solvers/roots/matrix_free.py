"""Newton's linear solver for a Jacobian with operators: GMRES, as loosely as each step allows."""

from typing import Any

import numpy as np

from lifter_runtime.linalg.factoring import Factorization
from lifter_runtime.linalg.iterative.inverse import Experience, OperatorInverse
from lifter_runtime.linalg.iterative.krylov import Map
from lifter_runtime.solvers.linear import DirectSolver, Weights
from lifter_runtime.solvers.operators import InexactInverse, OperatorModel
from lifter_runtime.solvers.points import LocalModel, Point

# The share of F that a step may leave falls as F does, which keeps Newton's method quadratic
# (Dembo, Eisenstat and Steihaug, 1982). The tightest is what the test of a root needs.
_TIGHTEST, _LOOSEST = 1e-4, 3e-2
_UNEVEN = 1e3


class MatrixFreeSolver(DirectSolver):
    is_direct = False

    def __init__(self, preconditioner: Map | None = None) -> None:
        super().__init__()
        self._preconditioner, self._experience = preconditioner, Experience()
        self._weights: Any = None

    def begin(self, start: Point) -> None:
        self._first = start.norm or 1.0

    def factor(self, local: LocalModel, weights: Weights | None) -> Factorization:
        if not isinstance(local, OperatorModel):
            return super().factor(local, weights)
        inverse = OperatorInverse(local.operator, self._preconditioner, self._experience)
        share = float(np.clip(local.point.norm / self._first, _TIGHTEST, _LOOSEST))
        if self._weights is None:
            self._weights = _row_weights(local)
        return InexactInverse(inverse, share, self._weights, self.log)


def _row_weights(local: LocalModel) -> Any:
    """Rows with very different units would hide each other from GMRES."""
    sizes = np.abs(local.point.x)
    rows = local.sizes @ (sizes + (sizes.mean() or 1.0))
    least = rows.min(initial=np.inf, where=rows > 0)
    return 1 / np.maximum(rows, least) if rows.max() > _UNEVEN * least else 1.0
