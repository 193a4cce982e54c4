"""A function's value at a point, and its Jacobian there."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.api.system import System
from lifter_runtime.derivatives.zeros import settled_matrix
from lifter_runtime.kernels.rounding import rounding_error
from lifter_runtime.linalg.inexact import inner_error
from lifter_runtime.linalg.lifted import LiftedMatrix, LiftedPattern
from lifter_runtime.linalg.patterns import row_range
from lifter_runtime.solvers.analyses import analysis_for

EPSILON = float(np.finfo(float).eps)
TINY = float(np.finfo(float).tiny)
ROUNDING = 10 * EPSILON  # of a row, as a share of its terms


def largest(v: np.ndarray) -> float:
    """The ∞-norm of a real vector."""
    return abs(max(v.item(v.argmax()), -v.item(v.argmin()))) if v.size else 0.0


def norm(v: np.ndarray) -> float:
    """The 2-norm, without overflow or underflow."""
    length = math.sqrt(v.dot(v))
    if 1e-140 < length < 1e140:
        return length
    size = largest(v)
    return size * float(np.linalg.norm(v / size)) if 0 < size < np.inf else size


def reciprocal(sizes: np.ndarray) -> np.ndarray:
    """Weights that measure things by these sizes. What has no size has no weight."""
    return 1.0 / np.where(sizes > TINY, sizes, np.inf)


@dataclass(eq=False)
class Point:
    """z = (x, u) and G(z). It is `consistent` if u = u(x), so that G = (F(x), 0)."""

    system: System
    z: np.ndarray
    G: np.ndarray
    consistent: bool

    @property
    def x(self) -> np.ndarray:
        return self.z[: self.system.num_inputs]

    @property
    def F(self) -> np.ndarray:
        return self.G[: self.system.num_outputs]

    @cached_property
    def norm(self) -> float:
        return norm(self.F)


class LocalModel:
    """The lifted Jacobian at a point. It is valid until the problem is next linearised."""

    def __init__(self, point: Point, matrix: csr_array) -> None:
        self.point, self.structure = point, point.system.structure
        self.rows, self.columns = shape = point.system.num_outputs, point.system.num_inputs
        pattern = analysis_for(self.structure, "lifted", lambda: LiftedPattern(matrix, shape))
        self.jacobian = settled_matrix(LiftedMatrix(pattern, matrix.data))
        self.matrix = self.jacobian.whole
        self.fault = None if self.jacobian.is_finite else self._describe_fault()

    def _describe_fault(self) -> str:
        data = self.matrix.data
        faults = np.flatnonzero(~np.isfinite(data))
        row = np.searchsorted(self.matrix.indptr, faults[0], side="right") - 1
        column = self.matrix.indices[faults[0]]
        which = "lifted " if row >= self.rows or column >= self.columns else ""
        return (
            f"The {which}Jacobian is not finite: row {row}, column {column} is {data[faults[0]]}."
        )

    @property
    def sizes(self) -> csr_array:
        return self.jacobian.sizes

    @cached_property
    def _lifted_sizes(self) -> csr_array:
        return row_range(self.sizes, self.rows)

    @cached_property
    def floor(self) -> np.ndarray:
        return self.floor_at(self.point)

    def floor_at(self, point: Point) -> np.ndarray:
        """How large each entry of F can be from rounding x and u alone: 10 ε |J| |z|."""
        magnitudes = np.abs(point.z if point.system is self.point.system else self.point.z)
        lifted = magnitudes[self.columns :]
        if lifted.size:
            # A sum that cancels is only as accurate as its terms.
            lifted[~np.isfinite(lifted)] = 0.0
            lifted[:] = self.jacobian.least_moves(self._lifted_sizes @ magnitudes)
        magnitudes *= ROUNDING
        magnitudes += TINY
        return self.jacobian.row_terms(magnitudes)[: self.rows]

    def noise_at(self, point: Point) -> np.ndarray:
        """The same for rounding inside the function and for its inner solves. It is slow."""
        error = 4 * point.system.examine(point.z, rounding_error) + point.system.hidden_error(
            point.z
        )
        own, lifted = error[: self.rows], error[self.rows :]
        if not lifted.size or point.system is not self.point.system:
            return own
        moves = np.concatenate([np.zeros(self.columns), self.jacobian.least_moves(lifted)])
        own += (self.sizes @ moves)[: self.rows]
        if not self.jacobian.is_explicit:
            own += inner_error(self.jacobian, point.z, point.system.residual(point.z)[self.rows :])
        return own

    def reach_of(self, moves: np.ndarray) -> np.ndarray:
        """How far each row's terms change in all, if x moves by these amounts."""
        if self.jacobian.pattern.num_lifted:
            moves = np.abs(self.jacobian.with_response(moves))
        return self.jacobian.row_terms(moves)[: self.rows]

    def excess(self, point: Point) -> np.ndarray:
        """The part of |F| that rounding can't account for."""
        excess = np.abs(point.F)
        excess -= self.floor
        return np.maximum(excess, 0.0, out=excess)

    def weights(self, magnitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weights that free the rows and the unknowns of their units, given sizes for z.

        A row's size is the sum of its terms' sizes. An unknown's is its own or, if that is larger,
        what would make it count in its rows. So one that passes through zero keeps its neighbours'.
        """
        rows = self.jacobian.row_terms(magnitudes)
        rows += np.abs(self.point.G)
        rows = reciprocal(rows)
        return rows, np.minimum(
            self.jacobian.column_terms(rows), 1.0 / np.maximum(magnitudes, TINY)
        )
