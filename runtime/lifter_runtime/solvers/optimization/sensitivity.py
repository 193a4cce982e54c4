"""Solves with the block of a lifted Jacobian that ties the lifted values to each other."""

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.direct.bordered import BorderedSolver, SingularMatrix
from lifter_runtime.linalg.patterns import numbered


class Sensitivity:
    """For lifted Jacobians of one pattern, whose leading block has `rows` and `columns`."""

    def __init__(self, pattern: csr_array, rows: int, columns: int) -> None:
        self._rows, self._columns, self.size = rows, columns, pattern.shape[1] - columns
        self._block = numbered(pattern)[rows:, columns:]
        self.links = self._block.nnz - self.size  # how often one lifted value reads another
        self._solver = BorderedSolver(self._block) if self.links else None

    def weights(self, jacobian: csr_array, own: Array) -> Array:
        """`own`, followed by the weights that make `weights @ jacobian` zero in the lifts."""
        weights = np.concatenate([own, np.zeros(self.size)])
        if self.size:
            pull = (jacobian.T @ weights)[self._columns :]
            weights[self._rows :] = self._solve(jacobian, -pull, True)
        return weights

    def response(self, jacobian: csr_array, steps: Array) -> Array:
        """The changes in the lifted values, for each column of changes in x."""
        padded = np.vstack([steps, np.zeros((self.size, steps.shape[1]))])
        return self._solve(jacobian, -(jacobian @ padded)[self._rows :], False)

    def _solve(self, jacobian: csr_array, b: Array, transposed: bool) -> Array:
        values = jacobian.data[self._block.data]
        if self._solver is None:
            return (b.T / values).T
        try:
            return self._solver.factor(values).solve(b, transposed)
        except SingularMatrix:  # it is unit triangular, so it has entries that aren't finite
            return np.full_like(b, np.nan)
