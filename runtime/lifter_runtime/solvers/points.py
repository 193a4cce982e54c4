"""The user's function as a solver sees it: values at points, and Jacobians there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.api.system import System
from lifter_runtime.derivatives.zeros import settled_matrix
from lifter_runtime.errors import PatternChanged, SizeChanged
from lifter_runtime.linalg.lifted import LiftedMatrix, LiftedPattern
from lifter_runtime.linalg.patterns import with_data
from lifter_runtime.solvers.analyses import analysis_for

EPSILON = float(np.finfo(float).eps)
# The two ways in which the math module words a domain error.
_DOMAIN_ERRORS = ("math domain error", "expected a ")


def norm(v: np.ndarray) -> float:
    """The 2-norm, without overflow or underflow."""
    length = float(np.sqrt(v @ v))
    if 1e-140 < length < 1e140:
        return length
    size = largest(v)
    return size * float(np.linalg.norm(v / size)) if 0 < size < np.inf else size


def largest(v: np.ndarray) -> float:
    return abs(float(np.maximum(v.max(initial=0.0), -v.min(initial=0.0))))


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

    @cached_property
    def floor(self) -> np.ndarray:
        """How large each entry of F can be from rounding x and u alone: 10 ε |J| |z|."""
        sizes, magnitudes = with_data(self.matrix, np.abs(self.matrix.data)), np.abs(self.point.z)
        lifted = magnitudes[self.columns :]
        if lifted.size:
            # A sum that cancels is only as accurate as its terms.
            lifted[~np.isfinite(lifted)] = 0.0
            lifted[:] = (sizes @ magnitudes)[self.rows :]
        magnitudes *= 10 * EPSILON
        return (sizes @ magnitudes)[: self.rows]

    def excess(self, point: Point) -> float:
        """The norm of the part of F that rounding can't account for."""
        return norm(np.maximum(np.abs(point.F) - self.floor, 0.0))


class Problem:
    """Evaluates f, and freezes it again when a branch changes the lifted unknowns."""

    def __init__(self, freeze_at: Callable[[Any], System], x0: Any) -> None:
        if np.iscomplexobj(x0):
            raise ValueError("x0 must be real: make its real and imaginary parts separate unknowns")
        x = np.asarray(x0, dtype=float)
        _require_finite(x.ravel(), "x0 is not finite: entry {} is {}")
        self._freeze_at, self._shape = freeze_at, x.shape
        self._matrix: tuple[System, csr_array] | None = None
        self.start = _consistent_point(freeze_at(x), x)
        _require_finite(self.start.F, "F is not finite at x0: entry {} is {}. Start elsewhere")

    def at(self, x: np.ndarray, near: Point, refreeze: bool = True) -> Point | None:
        """The consistent point at x, or None if F is not defined and finite there."""
        if not np.isfinite(x).all():
            return None
        x = x.reshape(self._shape)

        def evaluate() -> Point | None:
            try:
                return _consistent_point(near.system, x)
            except SizeChanged:
                return _consistent_point(self._freeze_at(x), x) if refreeze else None

        point = _unless_undefined(evaluate)
        fits = point is not None and point.F.size == near.F.size and np.isfinite(point.norm)
        return point if fits else None

    def at_lifted(self, z: np.ndarray, near: Point) -> Point | None:
        """The point at z, whose u is free, or None if G is not defined and finite there."""
        point = _unless_undefined(lambda: Point(near.system, z, near.system.residual(z), False))
        return point if point is not None and np.isfinite(point.G).all() else None

    def linearize(self, point: Point) -> LocalModel:
        system, last = point.system, self._matrix
        try:
            matrix = system.jacobian(point.z, out=last[1] if last and last[0] is system else None)
        except PatternChanged:
            matrix = system.jacobian(point.z)
        self._matrix = system, matrix
        return LocalModel(point, matrix)


def _consistent_point(system: System, x: np.ndarray) -> Point:
    z = system.expand(x)
    G = system.residual(z)
    G[system.num_outputs :] = 0.0
    return Point(system, z, G, True)


def _unless_undefined(evaluate: Callable[[], Point | None]) -> Point | None:
    """A trial point may lie outside f's domain. Any other exception is for the user to see."""
    try:
        return evaluate()
    except ArithmeticError, np.linalg.LinAlgError, SizeChanged:
        return None
    except ValueError as error:
        if str(error).startswith(_DOMAIN_ERRORS):
            return None
        raise


def _require_finite(values: np.ndarray, message: str) -> None:
    if not (finite := np.isfinite(values)).all():
        raise ValueError(message.format(finite.argmin(), values[finite.argmin()]))
