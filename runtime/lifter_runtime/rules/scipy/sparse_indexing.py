"""Reading and assigning the entries of sparse matrices by index."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.operands import convert
from lifter_runtime.rules.scipy.dense_matrix import dense_result
from lifter_runtime.rules.scipy.sparse_algebra import sparse_method, to_dense
from lifter_runtime.rules.scipy.sparse_entries import (
    BY_POSITION,
    COMPRESSED,
    is_sparse,
    moved,
    overwrite,
    read,
    stored,
    write,
)
from lifter_runtime.tracing.values.array import asarray, plain_key
from lifter_runtime.tracing.values.dispatch import adopt, depends, real, refuse
from lifter_runtime.tracing.values.primitives import move
from lifter_runtime.tracing.values.scalar import is_scalar
from lifter_runtime.tracing.values.subclass import bare

# Up to this many positions of a `lil` or `dok` matrix are visited one by one, as assembly loops
# need. More are moved by SciPy, at a cost that grows with the whole matrix.
MAX_VISITED = 4096


def _position(target: Any, key: Any) -> tuple[int, int] | None:
    """The one entry that a key names, if it does."""
    if type(key) is tuple and len(key) == 2 and all(isinstance(i, int | np.integer) for i in key):
        target[key]  # raises if it is out of range
        return int(key[0]) % target.shape[0], int(key[1]) % target.shape[1]
    return None


def _stored_at(target: Any, position: tuple[int, int] | None) -> int | None:
    """Where in `data` a compressed matrix keeps an entry, if it is in exactly one place."""
    if position is None or target.format not in COMPRESSED:
        return None
    line, place = position if target.format == "csr" else position[::-1]
    start, stop = target.indptr[line : line + 2]
    (found,) = np.nonzero(target.indices[start:stop] == place)
    return int(start + found[0]) if found.size == 1 else None


def _block(target: Any, key: Any) -> list[Array] | None:
    """The rows and the columns that a key names, if they are worth visiting one by one."""
    if target.format not in BY_POSITION or target.ndim != 2:
        return None
    grids = [np.broadcast_to(i, target.shape)[key] for i in np.indices(target.shape, sparse=True)]
    return grids if grids[0].size <= max(MAX_VISITED, *target.shape) else None


def _positions(block: list[Array]) -> Any:
    return zip(block[0].ravel().tolist(), block[1].ravel().tolist(), strict=True)


@sparse_method("__getitem__")
def _get(matrix: Any, key: Any) -> Any:
    target, key = real(matrix), plain_key(key)
    if not depends(matrix):
        return adopt(target[key])
    position = _position(target, key)
    if position and target.format in BY_POSITION:
        return matrix.__held__.get(position, target[key])
    if (place := _stored_at(target, position)) is not None:
        return stored(matrix)[place]
    if (block := _block(target, key)) is not None and is_sparse(like := target[key]):
        values = like.toarray().ravel()
        items = [matrix.__held__.get(p, v) for p, v in zip(_positions(block), values, strict=True)]
        return write(read(asarray(items).reshape(like.shape)), like)
    return dense_result(matrix, moved(lambda a: a[key], matrix))


def _prepared(matrix: Any, value: Any) -> Any:
    dtype, value = real(matrix).dtype, bare(value)
    if dtype.kind in "biu" and depends(value):
        refuse(
            f"a value that depends on x was stored in a sparse matrix of {dtype}",
            "Create that matrix with dtype=float",
        )
    return (
        value
        if is_sparse(value) or (is_scalar(value) and dtype.char == "d")
        else convert(value, dtype)
    )


def _change(matrix: Any, assign: Callable[[Any, Any], Any], value: Any) -> None:
    def changed(numbered: Any, numbers: Any) -> Any:
        assign(numbered, numbers)
        return numbered

    overwrite(matrix, moved(changed, matrix, value))


@sparse_method("__setitem__")
def _set(matrix: Any, key: Any, value: Any) -> None:
    matrix, target, key, value = (
        adopt(matrix),
        real(matrix),
        plain_key(key),
        _prepared(matrix, value),
    )
    position = (
        _position(target, key) if np.ndim(real(value)) == 0 and not is_sparse(value) else None
    )
    if (place := _stored_at(target, position)) is not None:
        stored(matrix)[place] = value
        return
    if position and target.format in BY_POSITION:
        items = [(position, value if is_scalar(value) else asarray(value)[()])]
    elif (block := _block(target, key)) is not None:
        dense, shape = asarray(to_dense(value) if is_sparse(value) else value), block[0].shape
        same = dense.size == block[0].size
        spread = move(lambda a: a.ravel() if same else np.broadcast_to(a, shape).ravel(), dense)
        items = list(zip(_positions(block), spread, strict=True))
    else:
        _change(matrix, lambda numbered, numbers: numbered.__setitem__(key, numbers), value)
        return
    for place_of_item, item in items:
        target[place_of_item] = real(item)
        if depends(item):
            matrix.__held__[place_of_item] = item
        else:
            matrix.__held__.pop(place_of_item, None)


@sparse_method("setdiag")
def _set_diagonal(matrix: Any, values: Any, k: int = 0) -> None:
    _change(adopt(matrix), lambda a, numbers: a.setdiag(numbers, k), _prepared(matrix, values))
