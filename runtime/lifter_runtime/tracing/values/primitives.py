"""The few things that can be recorded. Every rule is built from these.

Each takes any array-like, constant or not, and returns what NumPy would: a traced array, or a
scalar where the result has no dimensions. All but `move` are for real numbers only.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.integers import on_integers
from lifter_runtime.graph.kinds import Kind, Product, Scan, Scatter, Stepwise, sum_axes
from lifter_runtime.graph.operations import OPERATIONS, Operation
from lifter_runtime.graph.tape import NO_OPERAND, Tape
from lifter_runtime.tracing.values import scalar
from lifter_runtime.tracing.values.array import TracedArray, asarray, assemble, decided, locate
from lifter_runtime.tracing.values.deferred import deferred_move
from lifter_runtime.tracing.values.dispatch import (
    NUMBERS,
    adopt,
    any_depends,
    current_tape,
    depends,
    real,
)
from lifter_runtime.tracing.values.scalar import SCALARS, value_of
from lifter_runtime.tracing.values.storage import Storage


def apply(operation: Operation, *operands: Any, compute: Callable[..., Any] | None = None) -> Any:
    """An elementwise operation, with broadcasting. `compute` finds its values and their type."""
    compute = compute or operation.function
    if not any_depends(operands):
        return adopt(compute(*real(operands)))
    if len(operands) <= 2 and type(operands[0]) in SCALARS and type(operands[-1]) in SCALARS:
        return scalar.record(operation, compute(*map(value_of, operands)), *operands)
    arrays = [o if type(o) in SCALARS or type(o) is TracedArray else asarray(o) for o in operands]
    values = np.asarray(
        compute(*[value_of(a) if type(a) in SCALARS else a.__values__ for a in arrays])
    )
    tape = current_tape()
    if values.size == 0:
        return adopt(values)
    if operation is ops.add and values.dtype == bool:
        operation = OPERATIONS[np.logical_or]
    elif values.dtype.kind in "iu":
        typed = on_integers(operation, values.dtype)
        if typed is not operation and values.dtype == np.uint64:  # no float holds 2**64 - 1
            for array in arrays:
                decided(array)
            return _unboxed(adopt(values))
        operation = typed
    if tape.is_small(values.size) and (len(arrays) <= 2 or operation is ops.where):
        columns = [_as_lists(array, values.shape) for array in arrays]
        if operation is ops.where:
            addresses = _where_each(tape, *columns)
        else:
            addresses = _apply_each(tape, operation, *columns)
        result = assemble(values, np.array(addresses, float).reshape(values.shape), tape)
        return result if values.ndim else result[()]
    if values.flags.c_contiguous:
        indices = tuple([_locate_operand(tape, a, values.shape) for a in arrays])
    else:
        # NumPy kept its operands' layout. Record in the order of memory, as addresses follow it.
        values = values if values.flags.f_contiguous else values.copy("K")
        axes = np.argsort([-stride for stride in values.strides], kind="stable")
        spread = [
            move(lambda a: np.broadcast_to(a, values.shape).transpose(axes), a) for a in arrays
        ]
        indices = tuple([locate(a, a.shape) for a in spread])
    return _recorded(tape, operation, indices, values)


def _locate_operand(tape: Tape, operand: Any, shape: tuple[int, ...]) -> Index:
    if type(operand) in SCALARS:
        address = (
            tape.parameter(operand) if type(operand) in NUMBERS else operand.__address_on__(tape)
        )
        return Index.strided(address, (prod(shape),), (0,))
    return locate(operand, shape)


def _recorded(tape: Tape, kind: Kind, operands: tuple[Index, ...], values: Array) -> Any:
    first = tape.record(kind, operands, values.size)
    if values.ndim == 0:
        return scalar.make(values[()], first, tape)
    return TracedArray(values, Storage(values, tape, first))


def _unboxed(array: TracedArray) -> Any:
    return array[()] if array.ndim == 0 else array


Column = tuple[list[Any], list[Any]]  # addresses, and the values that count where those are zero


def _as_lists(operand: Any, shape: tuple[int, ...]) -> Column:
    size = prod(shape)
    if type(operand) in SCALARS:
        address = 0 if type(operand) in NUMBERS else operand.__address_on__(current_tape())
        return [address] * size, [value_of(operand)] * size
    traced = operand.__storage__.tape is not None and operand.__tape__
    addresses = _spread(operand.__addresses__, shape, size) if traced else [0] * size
    return addresses, _spread(operand.__values__, shape, size)


def _spread(array: Array, shape: tuple[int, ...], size: int) -> list[Any]:
    if array.size == size:
        return (array if array.ndim == 1 else array.ravel()).tolist()
    return (
        [array.item()] * size if array.size == 1 else np.broadcast_to(array, shape).ravel().tolist()
    )


def _apply_each(tape: Tape, operation: Operation, a: Column, b: Column | None = None) -> list[int]:
    code, constants, results = tape.code, tape.constants, []
    for i, first in enumerate(a[0]):
        second = b[0][i] if b else NO_OPERAND
        if not first and (not b or not second):
            results.append(0)
            continue
        if not first:
            constants.append(a[1][i])
        elif b and not second:
            constants.append(b[1][i])
        code += (operation, first, second)
        results.append(len(code))
    return results


def _where_each(tape: Tape, condition: Column, a: Column, b: Column) -> list[int]:
    """`where` from operations on two scalars: each side is switched off by an exact zero."""
    otherwise = (
        _apply_each(tape, OPERATIONS[np.logical_not], condition),
        [not c for c in condition[1]],
    )
    sides = [
        (
            _apply_each(tape, ops.scale, c, s),
            [v if on else 0.0 for on, v in zip(c[1], s[1], strict=True)],
        )
        for c, s in ((condition, a), (otherwise, b))
    ]
    return _apply_each(tape, ops.add, *sides)


def move(function: Callable[..., Any], *operands: Any) -> Any:
    """Data movement: `function` of the arrays, which may only select, copy or fill with zeros.

    It is applied to the values and to their addresses. It may return views, or a list of arrays.
    """
    arrays = [asarray(operand) for operand in operands]
    views = [(array.__values__, array.__storage__) for array in arrays]
    moved = function(*[values for values, _ in views])
    several = isinstance(moved, (list, tuple))
    addresses, results = None, []
    for position, values in enumerate(moved if several else [moved]):
        viewed = type(values) is np.ndarray and next(
            (
                array.__storage__
                for array in arrays
                if np.may_share_memory(values, array.__values__)
            ),
            None,
        )
        if viewed:
            results.append(TracedArray(values, viewed))
        elif not any_depends(arrays):
            results.append(adopt(values))
        elif not several and (storage := deferred_move(function, views, np.asarray(values))):
            results.append(TracedArray(values, storage))
        else:
            if addresses is None:
                addresses = function(*map(_addresses_of, arrays))
            results.append(
                assemble(values, addresses[position] if several else addresses, current_tape())
            )
    return type(moved)(results) if several else results[0]


def _addresses_of(array: TracedArray) -> Array:
    if array.__storage__.tape is not None and array.__tape__:
        return array.__addresses__
    return np.zeros_like(array.__values__, dtype=complex if array.dtype.kind == "c" else float)


def total(operand: Any, axes: tuple[int, ...]) -> Any:
    """The sum over some axes, each counted from zero."""
    array = asarray(operand)
    values = np.asarray(sum_axes(array.__values__, axes).squeeze(axes), order="C")
    strides, step = [0] * array.ndim, 1
    for axis in reversed(range(array.ndim)):
        if axis not in axes:
            strides[axis], step = step, step * array.shape[axis]
    return _summed(array, Index.strided(0, array.shape, strides), values)


def sum_into(operand: Any, targets: Array, size: int) -> TracedArray:
    """A flat array of `size` sums, in which each value is added at its target, from zero."""
    array = asarray(operand)
    index = Index.of(np.array(targets))
    return _summed(array, index, np.bincount(index.array, array.__values__.ravel(), size))


def _summed(array: TracedArray, targets: Index, values: Array) -> Any:
    if not depends(array):
        return _unboxed(adopt(values))
    tape = array.__tape__
    if not tape.is_small(array.size):
        kind = Scatter(values.size, (targets,))
        return _recorded(tape, kind, (locate(array, array.shape),), values)
    sums, partial_values = np.zeros(values.size), np.zeros(values.size)
    started = set()
    for target, address, value in zip(
        targets.array.tolist(), *_as_lists(array, array.shape), strict=True
    ):
        if target in started:
            so_far = [sums.item(target)], [partial_values.item(target)]
            (address,) = _apply_each(tape, ops.add, so_far, ([address], [value]))
        started.add(target)
        sums[target] = address
        partial_values[target] += value
    return _unboxed(assemble(values, sums.reshape(values.shape), tape))


def product(matrix: csr_array, operand: Any, entries: Any = None) -> TracedArray:
    """A sparse matrix times a flat array. Every stored entry counts, even a zero.

    `entries`, which may depend on x, takes the place of `matrix.data`.
    """
    vector, weights = asarray(operand), asarray(matrix.data if entries is None else entries)
    if entries is not None:
        matrix = csr_array((weights.__values__, matrix.indices, matrix.indptr), matrix.shape)
    values = np.asarray(matrix @ vector.__values__, dtype=float)
    if not any_depends((vector, weights)) or weights.size == 0:
        return adopt(values)
    tape, kind = current_tape(), Product(matrix.shape, matrix.indptr.copy(), matrix.indices.copy())
    if tape.is_small(weights.size):
        return _summed(weights * vector[kind.indices], kind.rows, values)
    return _recorded(
        tape, kind, (locate(weights, weights.shape), locate(vector, vector.shape)), values
    )


def scan(function: np.ufunc, operand: Any, axis: int) -> TracedArray:
    """`function.accumulate` along an axis counted from zero, for a ufunc with a derivative rule."""
    array = asarray(operand)
    values = np.ascontiguousarray(function.accumulate(array.__values__, axis))
    if not depends(array):
        return adopt(values)
    if array.shape[axis] <= costs.FEW_TERMS or array.__tape__.is_small(array.size):
        numbers = array if array.dtype == values.dtype else 1 * array
        layers = list(move(lambda a: np.moveaxis(a, axis, 0), numbers))
        for i in range(1, len(layers)):
            layers[i] = function(layers[i - 1], layers[i])
        return move(lambda *parts: np.stack(parts, axis), *layers)
    shape = prod(array.shape[:axis]), array.shape[axis], prod(array.shape[axis + 1 :])
    return _recorded(array.__tape__, Scan(function, shape), (locate(array, array.shape),), values)


def supplied(kind: Kind, values: Array, *operands: Any) -> Any:
    """A node that comes with its own derivative, and has given these values, in C order."""
    arrays = map(asarray, operands)
    return _recorded(current_tape(), kind, tuple(locate(a, a.shape) for a in arrays), values)


def stepwise(
    function: Callable[..., Any], *operands: Any, reorders: bool = False, **settings: Any
) -> Any:
    """A function that is constant between jumps, such as `searchsorted` or a table look-up.

    It runs again at each evaluation, on float64 copies of the operands, so it needs no guard. It
    must be the same object in every trace, read nothing but its arguments, and keep its shape.
    """
    arrays = [asarray(operand) for operand in operands]
    floats = [array.__values__.astype(float, copy=False) for array in arrays]
    values = np.array(function(*floats, **settings), order="C")
    if not any_depends(arrays) or values.size == 0:
        return _unboxed(adopt(values))
    kind = Stepwise(
        function, tuple(array.shape for array in arrays), tuple(settings.items()), reorders
    )
    return _recorded(current_tape(), kind, tuple(locate(a, a.shape) for a in arrays), values)
