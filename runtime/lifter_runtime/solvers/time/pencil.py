"""The matrices aI + bJ of an implicit integrator, factored without forming J."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.direct.bordered import BorderedSolver, Factorization, SingularMatrix
from lifter_runtime.linalg.patterns import as_pattern, entry_keys, ones_like


class ShiftedPattern:
    """A lifted Jacobian's pattern, with a diagonal in the rows of the first `num_states`."""

    def __init__(self, pattern: csr_array, num_states: int) -> None:
        self.source, self.num_states, self.size = pattern, num_states, pattern.shape[0]
        states = np.arange(num_states)
        identity = csr_array((np.ones(num_states), (states, states)), shape=pattern.shape)
        union = as_pattern(ones_like(pattern) + identity)
        keys = entry_keys(union)
        self._places = np.searchsorted(keys, entry_keys(pattern))
        self._diagonal = np.searchsorted(keys, states * (self.size + 1))
        self._state_entries, self._nnz = int(union.indptr[num_states]), union.nnz
        self._solver = BorderedSolver(union)

    def factor(self, a: complex, b: complex, values: Array) -> Factorization:
        """Factor the matrix whose Schur complement is aI + bJ. The lifted rows stay as they are."""
        data = np.zeros(self._nnz, np.result_type(a, b, float))
        data[self._places] = values
        data[: self._state_entries] *= b
        data[self._diagonal] += a
        return self._solver.factor(data)


@dataclass(frozen=True)
class Pencil:
    """aI + bJ, with just the arithmetic that SciPy's integrators apply to their I and J."""

    a: complex
    b: complex = 0.0
    jacobian: tuple[ShiftedPattern, Array] | None = None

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
        self._pattern, values = pencil.jacobian
        self._is_checked = False
        self._factors: Factorization | None
        try:
            self._factors = self._pattern.factor(pencil.a, pencil.b, values)
        except SingularMatrix:
            self._factors = None

    def solve(self, b: Array) -> Array:
        if b.size < self._pattern.num_states:  # a complex state, which was traced as real pairs
            return self.solve(np.ascontiguousarray(b, complex).view(float)).view(complex)
        padded = np.zeros(self._pattern.size, b.dtype)
        padded[: b.size] = b
        if self._factors is not None:
            # One checked solve vouches for the factors. Newton's iteration refines the others.
            refine, self._is_checked = not self._is_checked, self._is_checked or bool(b.any())
            try:
                return np.ascontiguousarray(self._factors.solve(padded, refine=refine)[: b.size])
            except SingularMatrix:
                self._factors = None
        return np.full_like(b, np.nan)
