"""The nodes of an opaque function: its values, its Jacobian's entries, and their own slopes."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NoReturn

import numpy as np
from scipy.sparse import csr_array, issparse

from lifter_runtime import costs
from lifter_runtime.derivatives.differences import Differences, MissingEntry
from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import Kind, Supplied
from lifter_runtime.linalg.patterns import entry_keys, entry_rows
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.planning.recording import record
from lifter_runtime.rules.opaque_calls import OpaqueCall
from lifter_runtime.rules.wrappers import Function
from lifter_runtime.tracing.trace import Call
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import ARITHMETIC_ERRORS, real
from lifter_runtime.tracing.values.primitives import sum_into

_WIDEN = "Mark every entry that can be nonzero at any point, or leave sparsity out"


class _Patterned(Supplied):
    pattern: csr_array  # of its Jacobian

    @cached_property
    def rows(self) -> Index:
        return Index.of(entry_rows(self.pattern))

    @cached_property
    def columns(self) -> Index:
        return Index.of(self.pattern.indices)

    @cached_property
    def keys(self) -> Array:
        return entry_keys(self.pattern)

    def placed(self, matrix: Any) -> tuple[Array, tuple[int, int] | None]:
        """A matrix's entries in the order of the pattern, and where one lies outside it, if any."""
        if not issparse(matrix):
            if matrix.size == self.keys.size:
                return matrix.astype(float).ravel(), None
            keys = np.flatnonzero(matrix)
            data = matrix.ravel()[keys]
        else:
            matrix.sum_duplicates()
            keys, data = entry_keys(matrix), matrix.data
        places = _places(self.keys, keys)
        entries = np.bincount(places, data, self.keys.size + 1)[:-1].astype(float, copy=False)
        is_outside = (places == self.keys.size) & (data != 0)
        if not np.isfinite(entries).all():  # 0 × ∞ may have spread over a dense matrix
            is_outside &= ~np.isnan(data)
        outside = keys[is_outside]
        return entries, divmod(int(outside[0]), matrix.shape[1]) if outside.size else None


def _places(listed: Array, keys: Array) -> Array:
    """Where each key is among the listed ones, which are sorted, or their count if it isn't."""
    places = np.searchsorted(listed, keys)
    return np.where(np.append(listed, -1)[places] == keys, places, listed.size)


@dataclass(frozen=True, eq=False)
class OpaqueValues(_Patterned):
    call: OpaqueCall
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pattern: csr_array

    def evaluate(self, *operands: Array) -> Array:
        try:
            return self.values(*operands)
        except ARITHMETIC_ERRORS:  # as for `math.log`. A guard may be about to reject this path.
            return np.full(prod(self.shape), np.nan)

    def values(self, *operands: Array) -> Array:
        values = self.call.values(*operands)
        if values.shape != self.shape:
            self.call.refuse(
                f"{self} gave the shape {self.shape} when it was traced, and now {values.shape}",
                "Give the same shape for all values of its argument",
            )
        return values.astype(float, copy=False).ravel()

    @property
    def slopes(self) -> Supplied:
        return _OpaqueSlopes(self)

    @cached_property
    def differences(self) -> Differences:
        coarsest = max(np.finfo(t).eps for t in (self.dtype, np.result_type(self.call.dtype, 1.0)))
        return Differences(self.pattern, float(coarsest))

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, OpaqueValues)
            and (self.call, self.shape, self.dtype) == (other.call, other.shape, other.dtype)
            and (self.pattern is other.pattern or np.array_equal(self.keys, other.keys))
        )

    def __hash__(self) -> int:
        return hash((self.call.identity, self.shape))

    def __str__(self) -> str:
        return str(self.call)


@dataclass(frozen=True)
class PatternGuard:
    """Whether a sparse Jacobian that came with no `sparsity` still fits the pattern it had."""

    of: OpaqueValues

    def __call__(self, point: Array, *operands: Array) -> bool:
        try:
            matrix = self.of.call.matrix(self.of.shape, point.ravel(), *operands)
        except ARITHMETIC_ERRORS:
            return True  # there are no slopes here, which whoever asks for them will be told
        return self.of.placed(matrix)[1] is None


@dataclass(frozen=True)
class _OpaqueSlopes(_Patterned):
    of: OpaqueValues

    def evaluate(self, *operands: Array) -> Array:
        (point, *others), of, call = operands, self.of, self.of.call
        if callable(call.jacobian):
            entries, outside = of.placed(call.matrix(of.shape, *operands))
            if outside:
                call.refuse(
                    f"the Jacobian of {call} has the entry {outside}, {_NOT_LISTED}", _WIDEN
                )
            return entries
        try:
            with np.errstate(all="ignore"):
                return of.differences.entries(lambda moved: of.values(moved, *others), point)
        except MissingEntry as missing:
            row = missing.args[0]
        call.refuse(f"result {row} of {call} reads a value {_NOT_LISTED}", _WIDEN)

    @cached_property
    def pattern(self) -> csr_array:  # type: ignore[override]
        """An entry can only change with the values that its own row reads."""
        first, call = self.of.pattern, self.of.call
        if not callable(call.jacobian):
            self.refuse("differences give only the first")
        count = int(np.square(np.diff(first.indptr), dtype=float).sum())
        if count > costs.MAX_OPAQUE_CURVATURE:
            self.refuse(f"there would be {count:,} of them")
        return first[entry_rows(first)]

    @property
    def slopes(self) -> Kind:  # type: ignore[override]
        return _OpaqueCurvature(self)

    def refuse(self, reason: str) -> NoReturn:
        self.of.call.refuse(
            f"a Hessian needs the second derivatives of {self.of.call}, but {reason}",
            "Give it a sparse Jacobian that can be traced or is itself opaque, or use a method "
            "that needs no Hessian",
        )


_NOT_LISTED = "that its sparsity leaves out"


@dataclass(frozen=True)
class _OpaqueCurvature(Kind):
    """Second derivatives, from a checked trace of the Jacobian at each point."""

    of: _OpaqueSlopes

    def evaluate(self, *operands: Array) -> Array:
        (point, *others), first = operands, self.of.of
        call, constants = first.call, first.call.constants.with_operands(others)
        args = call.jacobian, constants.positional(), constants.keywords(), first.keys
        try:
            x = point.reshape(call.shape).copy()
            branch, recorded = record(Call(_entries, args, {}, 0), x, Mode(named=False))
            matrix = branch.jacobian(recorded.point)
        except TraceError as error:
            self.of.refuse(f"tracing its Jacobian failed: {error.message.partition('. ')[0]}")
        entries, outside = self.of.placed(matrix)
        if outside:
            call.refuse(f"the Jacobian of {call} changes in an entry {_NOT_LISTED}", _WIDEN)
        return entries


def _entries(x: Any, jacobian: Function, args: Any, kwargs: Any, listed: Any) -> Any:
    """The listed entries of the Jacobian, then an uneven sum of the rest, which must stay zero."""
    matrix, listed = jacobian(x, *args, **kwargs), real(listed)
    if issparse(real(matrix)):
        from lifter_runtime.rules.scipy.sparse_entries import read

        pattern, data = read(matrix)
        keys = entry_keys(pattern)
    else:
        data = asarray(matrix).ravel()
        keys = np.arange(data.size)
    places = _places(listed, keys)
    weights = np.where(places < listed.size, 1.0, 2 + np.cos(keys))
    return sum_into(data * weights, places, listed.size + 1)
