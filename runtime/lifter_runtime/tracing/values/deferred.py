"""Moving a large array without moving its addresses.

To record `np.roll(x, 1)`, the tracer would roll an array of addresses too, which doubles the work.
But most traces only confirm that a structure was seen before. For them it is enough to note which
function moved the data, and the addresses are worked out if the structure turns out to be new.
"""

from collections.abc import Callable, Sequence
from functools import partial
from types import BuiltinFunctionType, CellType, FunctionType, MethodDescriptorType
from typing import Any

import numpy as np

from lifter_runtime import costs
from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import Scatter
from lifter_runtime.graph.tape import Move
from lifter_runtime.tracing.values.dispatch import ATOMS, current_tape
from lifter_runtime.tracing.values.storage import Storage

View = tuple[Array, Storage]
_CONSTANTS = (np.dtype, type, type(np.sum), BuiltinFunctionType, MethodDescriptorType, np.ufunc)


class _NotComparableError(Exception):
    pass


def deferred_move(
    function: Callable[..., Array], views: Sequence[View], moved: Array
) -> Storage | None:
    """The storage of `moved`, which `function` made from the views, if that can be put off."""
    if not _is_large(moved) or not moved.flags.c_contiguous or not all(map(_can_wait, views)):
        return None
    touches = 1 + max(storage.touches for _, storage in views)
    try:
        key, function = _frozen(function)
    except _NotComparableError:
        return None
    if touches > costs.MAX_TOUCHES:
        return None
    storage = Storage(moved)
    _record(storage, Move(key, tuple(values.shape for values, _ in views), function), views)
    storage.touches = touches
    return storage


def deferred_assignment(target: View, source: View) -> bool:
    """Record `target[...] = source`, before the values are written, if that can be put off."""
    view, storage = target
    if not (_is_large(storage.root) and storage.root.flags.forc):
        return False
    if (
        source[1] is storage
        and np.may_share_memory(view, source[0])
        and view.strides != source[0].strides
    ):
        return False  # NumPy may read what it has just written, which only a listing repeats
    if view.shape == source[0].shape and not source[0].flags.c_contiguous:
        axes = np.argsort([-stride for stride in source[0].strides], kind="stable")
        view, source = view.transpose(axes), (source[0].transpose(axes), source[1])
    if storage.listed is not None or storage.touches >= costs.MAX_TOUCHES or not _can_wait(source):
        return False
    storage.touches += 1 if view.size > 1 else 3
    offset, strides = storage.geometry(view)
    places = Index.strided(offset, view.shape, strides)
    if not _as_accumulation(storage, places, source):
        shapes = storage.memory.shape, source[0].shape
        move = Move((places, view.shape), shapes, partial(_assigned, places, view.shape))
        _record(storage, move, [(storage.memory, storage), source])
    return True


def _as_accumulation(storage: Storage, places: Index, source: View) -> bool:
    """Record `a[part] += b` as a sum into all of `a`, which keeps a stencil's blocks whole."""
    tape = current_tape()
    kind, reads, start, size, _ = tape.instructions[-1]
    values, held = source
    is_latest = held.first == start and values.size == size and values.flags.c_contiguous
    if kind not in (ops.add, ops.subtract) or not is_latest or not storage.first:
        return False
    if size != places.size or reads[0] != places.shifted(storage.first):
        return False
    term = reads[1]
    if kind is ops.subtract:
        term = Index.range(size, tape.record(ops.negative, (term,), size))
    count = storage.root.size
    whole = Index.range(count, storage.first)
    total = Scatter(count, (Index.range(count), places))
    storage.renumber(tape, tape.record(total, (whole, term), count))
    return True


def _assigned(places: Index, shape: tuple[int, ...], memory: Array, source: Array) -> Array:
    memory = memory.copy()
    spread = source.reshape(source.shape[-len(shape) :] if shape else ())
    places.put(memory, np.broadcast_to(spread, shape).reshape(-1))
    return memory


def _record(storage: Storage, move: Move, views: Sequence[View]) -> None:
    tape = current_tape()
    listers = [_lister(*view) for view in views]
    reads = [held.locate(v, v.shape) if v.size else Index.range(0) for v, held in views]
    zero = Index.range(1, tape.parameter(0.0))
    first = tape.record(move, (*reads, zero), storage.root.size)
    storage.renumber(tape, first, lambda: move.function(*[each() for each in listers]).ravel())


def _lister(values: Array, storage: Storage) -> Callable[[], Array]:
    """A function that lists the addresses that a view has now."""
    shape = values.shape
    if storage.tape is None or not values.size:
        return partial(np.zeros, shape)
    if storage.listed is not None:
        return storage.addresses(values).copy().view
    offset, strides = storage.geometry(values)
    places, whole = Index.strided(offset, shape, strides), storage.lister()
    return lambda: places.take(whole()).reshape(shape)


def _is_large(array: Array) -> bool:
    return array.size >= costs.LARGE_ARRAY and array.dtype.kind == "f"


def _can_wait(view: View) -> bool:
    values, storage = view
    # A function such as `ravel("K")` follows the layout, and will be given addresses in C order.
    steps = [abs(step) for step, n in zip(values.strides, values.shape, strict=True) if n > 1]
    in_order = steps == sorted(steps, reverse=True)
    return (
        values.dtype.kind != "c"
        and in_order
        and (storage.listed is None or values.size < costs.LARGE_ARRAY)
    )


def _frozen(value: Any) -> tuple[Any, Any]:
    """A key that is equal only for values that act alike, and a copy that can't change."""
    kind = type(value)
    if kind in ATOMS or isinstance(value, _CONSTANTS):
        return (kind, value), value
    if kind in (tuple, list):
        pairs = list(map(_frozen, value))
        return (kind, *[key for key, _ in pairs]), kind([copy for _, copy in pairs])
    if kind is dict:
        key, items = _frozen(list(value.items()))
        return key, dict(items)
    if kind is partial:
        key, (function, args, keywords) = _frozen((value.func, value.args, value.keywords))
        return key, partial(function, *args, **keywords)
    if kind is not FunctionType:
        raise _NotComparableError
    held = [cell.cell_contents for cell in value.__closure__ or ()]
    key, (held, defaults, named) = _frozen((held, value.__defaults__, value.__kwdefaults__))
    cells = tuple(map(CellType, held))
    copy = FunctionType(value.__code__, value.__globals__, None, defaults, cells)
    copy.__kwdefaults__ = named
    return (value.__code__, key), copy
