"""log |det A| for a matrix too large to eliminate in a trace. Its slopes are those of A⁻ᵀ."""

from dataclasses import dataclass
from math import prod
from typing import Any, NoReturn

import numpy as np

from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import Supplied
from lifter_runtime.graph.sites import users_place
from lifter_runtime.tracing.values.array import TracedArray
from lifter_runtime.tracing.values.primitives import stepwise, supplied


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

    def _refuse(self) -> NoReturn:
        raise TraceError(
            f"the determinant of a matrix of order {self.shape[-1]} has only first derivatives. If "
            "it is positive definite, its logarithm is 2 * log(cholesky(a).diagonal()).sum().",
            *self.place or (),
        )

    rows = columns = slopes = property(_refuse)  # type: ignore[assignment]
