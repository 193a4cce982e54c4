"""The sum of products of two arrays over labelled axes, which every product comes down to.

The constant zeros of a matrix make no terms, and so no entries in the Jacobian. Those of a vector
or of an elementwise coefficient do, so that the pattern doesn't change with their values.
"""

from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.graph.index import Array
from lifter_runtime.rules.numpy.complex_numbers import join, split
from lifter_runtime.rules.numpy.pairs import bilinear
from lifter_runtime.rules.numpy.reductions import summed
from lifter_runtime.rules.operands import convert, nonzeros, transposed, unboxed
from lifter_runtime.tracing.values import scalar
from lifter_runtime.tracing.values.array import TracedArray, asarray, assemble
from lifter_runtime.tracing.values.dispatch import any_depends, current_tape, depends
from lifter_runtime.tracing.values.primitives import product

Labels = Sequence[Hashable]


class Factor(NamedTuple):
    """An array with a different label on each axis."""

    array: TracedArray
    labels: Labels

    def arranged(self, labels: Labels) -> TracedArray:
        """A view with its axes in this order, and an axis of one for each label that it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        values = self.array.__values__.transpose(order)
        key = [slice(None) if label in self.labels else None for label in labels]
        return TracedArray(values[(*key, ...)], self.array.__storage__)

    def summed_to(self, wanted: Labels) -> Factor:
        axes = tuple(i for i, label in enumerate(self.labels) if label not in wanted)
        if not axes:
            return self
        return Factor(asarray(summed(self.array, axes)), [k for k in self.labels if k in wanted])


def contract(a: Factor, b: Factor, labels: Labels) -> Any:
    """The products of `a` and `b`, summed over the axes whose labels are not among `labels`."""
    a, b = _without_broadcast_axes(a, b), _without_broadcast_axes(b, a)
    a, b = a.summed_to([*labels, *b.labels]), b.summed_to([*labels, *a.labels])
    inner = [label for label in a.labels if label not in labels]
    if not inner:
        return a.arranged(labels) * b.arranged(labels)

    def of_parts(p: TracedArray, q: TracedArray) -> Any:
        return _real_contraction(Factor(p, a.labels), Factor(q, b.labels), labels, inner)

    return in_parts(of_parts, a.array, b.array)


def in_parts(multiply: Callable[..., Any], a: TracedArray, b: TracedArray) -> Any:
    """A product of any two arrays, in the type that NumPy gives it, from that of real ones."""
    dtype = np.result_type(a.dtype, b.dtype)
    result = join(bilinear(multiply, split(a), split(b))) if dtype.kind == "c" else multiply(a, b)
    return convert(result, dtype)


def _without_broadcast_axes(factor: Factor, other: Factor) -> Factor:
    sizes = dict(zip(other.labels, other.array.shape, strict=True))
    own = list(zip(factor.labels, factor.array.shape, strict=True))
    if any(n != 1 and sizes.get(label, 1) not in (1, n) for label, n in own):
        raise ValueError(f"shapes {factor.array.shape} and {other.array.shape} are not aligned")
    axes = tuple(i for i, (label, n) in enumerate(own) if n == 1 != sizes.get(label, 1))
    if not axes:
        return factor
    kept = [label for i, label in enumerate(factor.labels) if i not in axes]
    return Factor(factor.array.squeeze(axes), kept)


def _real_contraction(a: Factor, b: Factor, labels: Labels, inner: Labels) -> Any:
    if depends(a.array) and not depends(b.array):
        a, b = b, a
    batch = [label for label in labels if label in a.labels and label in b.labels]
    rows = [label for label in labels if label not in b.labels]
    columns = [label for label in labels if label not in a.labels]
    left, right = a.arranged([*batch, *rows, *inner]), b.arranged([*columns, *batch, *inner])
    if not batch and len(inner) == 1 and is_small_product(left, right.T):
        result = small_product(left, right.T)
        return result if [*rows, *columns] == list(labels) else result.T.copy()
    in_left = _entries(left, range(len(batch))) if rows else None
    in_right = _entries(right, range(len(columns), len(columns) + len(batch))) if columns else None
    depth = prod(left.shape[-len(inner) :])
    is_thin = min(depth, left.size // (depth or 1)) <= costs.SHORT_SUM
    is_constant_map = bool(rows) and not batch and not is_thin and not depends(left)
    if not (left.size and right.size) or (
        in_left is None and in_right is None and not is_constant_map
    ):
        every = [*labels, *inner]
        terms = a.arranged(every) * b.arranged(every)
        return summed(terms, tuple(range(len(labels), len(every))))
    shape = right.shape[: len(columns)] + left.shape[: len(batch) + len(rows)]
    batches = prod(left.shape[: len(batch)])
    flat = _sparse_product(left.reshape(batches, -1, depth), right.ravel(), in_left, in_right)
    order = [[*columns, *batch, *rows].index(label) for label in labels]
    result = transposed(flat.reshape(shape), order)
    return unboxed(result if result.flags.c_contiguous else result.copy())


def _entries(matrix: TracedArray, batch_axes: range) -> Array | None:
    """Which entries of a matrix make terms, in C order, or None if all do."""
    storage = matrix.__storage__
    if storage.tape is not None and storage.listed is None and storage.pending is None:
        return None
    present = nonzeros(matrix)
    if batch_axes and not present.all():
        # In a stack, each matrix is the coefficient of one element. Only shared zeros count.
        present = np.logical_or.reduce(present, tuple(batch_axes), keepdims=True)
    return None if present.all() else np.broadcast_to(present, matrix.shape).ravel()


def _sparse_product(
    matrices: TracedArray, vectors: TracedArray, in_matrices: Array | None, in_vectors: Array | None
) -> TracedArray:
    """A block-diagonal matrix, given as a stack, times several vectors that lie end to end."""
    batches, height, depth = matrices.shape
    entries = matrices.ravel()
    if in_matrices is None:
        counts = np.full(batches * height, depth)
        columns = np.tile(np.arange(depth), batches * height)
    else:
        kept = np.flatnonzero(in_matrices)
        rows, columns = np.divmod(kept, depth)
        counts, entries = np.bincount(rows, minlength=batches * height), entries[kept]
    if batches > 1:
        columns += np.repeat(np.arange(batches * height) // height * depth, counts)
    copies = vectors.size // (batches * depth)
    if copies > 1:
        columns = np.add.outer(np.arange(0, vectors.size, batches * depth), columns).ravel()
        counts, entries = np.tile(counts, copies), np.tile(entries, copies)
    starts = np.concatenate(([0], np.cumsum(counts)))
    if in_vectors is not None:
        kept = np.flatnonzero(in_vectors[columns])
        starts, columns, entries = np.searchsorted(kept, starts), columns[kept], entries[kept]
    entries = convert(entries, float)
    matrix = csr_array((entries.__values__, columns, starts), (counts.size, vectors.size))
    return product(matrix, vectors, entries if depends(entries) else None)


def is_small_product(a: TracedArray, b: TracedArray) -> bool:
    """Whether `small_product` takes these operands, and should."""
    if not (
        0 < a.ndim < 3
        and 0 < b.ndim < 3
        and a.size
        and b.size
        and a.size * b.size < 2 * costs.SMALL_ARRAY**2
    ):
        return False
    if a.dtype.kind + b.dtype.kind not in ("ff", "fi", "if") or not any_depends((a, b)):
        return False
    terms = a.size * b.size // b.shape[0]
    return terms <= costs.SMALL_PRODUCT and current_tape().is_small(max(a.size, b.size))


def small_product(a: TracedArray, b: TracedArray) -> Any:
    """`a @ b` by scalar operations, which a loop of such products needs to be regrouped."""
    values, depth = a.__values__ @ b.__values__, b.shape[0]
    left, right = _scalars(a), _scalars(b)
    width = len(right) // depth
    addresses = []
    for start in range(0, len(left), depth):
        row = left[start : start + depth]
        for j in range(width):
            result = None
            for p, q in zip(row, right[j::width], strict=True):
                if p is not None and q is not None:
                    result = p * q if result is None else result + p * q
            addresses.append(getattr(result, "__address__", 0))
    listed = np.array(addresses, float).reshape(values.shape) if values.ndim else addresses[0]
    return assemble(values, listed, current_tape())


def _scalars(array: TracedArray) -> list[Any]:
    """The entries in C order, with None for the constant zeros of a matrix."""
    values = array.__values__.ravel().tolist()
    constants = [value or None for value in values] if array.ndim == 2 else values
    if array.__storage__.tape is None:
        return constants
    tape, addresses = array.__tape__, array.__addresses__.ravel().tolist()
    return [
        scalar.make(value, int(address), tape) if address else constant
        for value, address, constant in zip(values, addresses, constants, strict=True)
    ]
