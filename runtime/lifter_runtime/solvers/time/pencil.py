"""The matrices aI + bJ of an implicit integrator, factored without forming J."""

from dataclasses import dataclass

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.lifted import LiftedMatrix


@dataclass(frozen=True)
class Pencil:
    """aI + bJ, with just the arithmetic that SciPy's integrators apply to their I and J."""

    a: complex
    b: complex = 0.0
    jacobian: LiftedMatrix | None = None

    __array_ufunc__ = None  # makes NumPy's scalars defer to __rmul__

    def __mul__(self, factor: complex) -> Pencil:
        return Pencil(factor * self.a, factor * self.b, self.jacobian)

    __rmul__ = __mul__

    def __sub__(self, other: Pencil) -> Pencil:
        return Pencil(self.a - other.a, self.b - other.b, self.jacobian or other.jacobian)


class PencilFactors:
    """Solves with a pencil. A singular one gives NaN, on which the integrator shortens its step."""

    def __init__(self, pencil: Pencil) -> None:
        assert pencil.jacobian is not None
        self._matrix = pencil.jacobian.shifted(pencil.a, pencil.b)
        self._is_checked = self._is_singular = False

    def solve(self, b: Array) -> Array:
        if b.size < self._matrix.shape[0]:  # a complex state, which was traced as real pairs
            return self.solve(np.ascontiguousarray(b, complex).view(float)).view(complex)
        if not self._is_singular:
            # One checked solve vouches for the factors. Newton's iteration refines the others.
            refine, self._is_checked = not self._is_checked, self._is_checked or bool(b.any())
            try:
                return np.ascontiguousarray(self._matrix.solve(b, refine=refine))
            except SingularMatrix:
                self._is_singular = True
        return np.full_like(b, np.nan)
