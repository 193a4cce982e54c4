"""log |det A| by LAPACK, where elimination is slow to trace. Its slopes are the entries of A⁻ᵀ."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NoReturn

import numpy as np

from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import Supplied
from lifter_runtime.graph.sites import users_place
from lifter_runtime.linalg.memory import require_memory
from lifter_runtime.tracing.values.array import TracedArray
from lifter_runtime.tracing.values.primitives import stepwise, supplied

_MOST_CURVED = 120  # the order up to which its n⁴ second derivatives may fit in memory


def sign_and_logarithm(a: TracedArray) -> tuple[Any, Any]:
    """As `np.linalg.slogdet`, for real matrices."""
    kind = _LogDeterminant(a.shape, users_place())
    logarithm = np.asarray(np.linalg.slogdet(a.__values__).logabsdet)
    return stepwise(_sign, a), supplied(kind, logarithm, a)


def _sign(a: Array) -> Array:
    return np.linalg.slogdet(a).sign


@dataclass(frozen=True)
class _LogDeterminant(Supplied):
    shape: tuple[int, ...]
    place: tuple[str, int] | None

    def evaluate(self, *operands: Array) -> Array:
        return np.ravel(np.linalg.slogdet(operands[0].reshape(self.shape)).logabsdet)

    @property
    def rows(self) -> Index:
        return Index.strided(0, (prod(self.shape[:-2]), prod(self.shape[-2:])), (1, 0))

    @property
    def columns(self) -> Index:
        return Index.range(prod(self.shape))

    @property
    def slopes(self) -> Supplied:
        return _InverseTranspose(self.shape, self.place)


@dataclass(frozen=True)
class _InverseTranspose(Supplied):
    shape: tuple[int, ...]
    place: tuple[str, int] | None

    def evaluate(self, *operands: Array) -> Array:
        try:
            return np.linalg.inv(operands[0].reshape(self.shape).mT).ravel()
        except np.linalg.LinAlgError:
            return np.full(operands[0].size, np.nan)

    @cached_property
    def _entries(self) -> tuple[int, ...]:
        """Each entry of an inverse changes with each entry of its matrix."""
        count, order = prod(self.shape[:-2]), self.shape[-1]
        if order > _MOST_CURVED:
            self.refuse("second")
        require_memory(count * order**4)
        return count, order**2, order**2

    @property
    def rows(self) -> Index:
        return Index.strided(0, self._entries, (self._entries[1], 1, 0))

    @property
    def columns(self) -> Index:
        return Index.strided(0, self._entries, (self._entries[1], 0, 1))

    @property
    def slopes(self) -> Supplied:
        return _SlopesOfInverse(self)

    def refuse(self, which: str) -> NoReturn:
        raise TraceError(
            f"the determinant of a matrix of order {self.shape[-1]} has no {which} derivatives. If "
            "it is positive definite, its logarithm is 2 * log(cholesky(a).diagonal()).sum().",
            *self.place or (),
        )


@dataclass(frozen=True)
class _SlopesOfInverse(Supplied):
    of: _InverseTranspose

    def evaluate(self, *operands: Array) -> Array:
        X = self.of.evaluate(*operands).reshape(self.of.shape)
        return np.einsum("...il,...kj->...ijkl", -X, X).ravel()

    def _refuse(self) -> NoReturn:
        self.of.refuse("third")

    rows = columns = slopes = property(_refuse)  # type: ignore[assignment]
