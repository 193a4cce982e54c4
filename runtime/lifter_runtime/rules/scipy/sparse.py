"""Making, converting and reducing sparse matrices whose entries depend on x."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from lifter_runtime.rules.numpy.complex_numbers import by_parts
from lifter_runtime.rules.operands import convert, narrowed, setting
from lifter_runtime.rules.scipy import (
    sparse_in_numpy,  # noqa: F401 (it registers its rules)
    sparse_indexing,  # noqa: F401
)
from lifter_runtime.rules.scipy.dense_matrix import dense_result
from lifter_runtime.rules.scipy.sparse_algebra import scaled, sparse_method, to_dense
from lifter_runtime.rules.scipy.sparse_entries import (
    BY_POSITION,
    Numbering,
    attach,
    is_sparse,
    is_tidy,
    moved,
    overwrite,
    read,
    stored,
    write,
)
from lifter_runtime.rules.scipy.sparse_zeros import drop_zeros, mark_padded, tracking_zeros
from lifter_runtime.tracing.values.array import TracedArray, asarray, decided
from lifter_runtime.tracing.values.dispatch import (
    RULES,
    adopt,
    call,
    method_rule,
    real,
    refuse,
    rule,
)
from lifter_runtime.tracing.values.primitives import sum_into
from lifter_runtime.tracing.values.scalar import is_scalar
from lifter_runtime.tracing.values.subclass import bare
from lifter_runtime.tracing.world.foreign_objects import STORAGE_IS_READ

FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")


def _in_class(cls: type, matrix: Any, **options: Any) -> Any:
    return (
        write(read(matrix), cls(real(matrix).shape))
        if not options
        else moved(partial(cls, **options), matrix)
    )


def _construct(
    cls: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False, **options: Any
) -> Any:
    shape, arg1 = setting(shape), bare(arg1)
    if is_sparse(arg1):
        source = _astype(arg1, dtype, copy=copy)
        if real(source).format == cls._format not in BY_POSITION and not options:
            return attach(cls(real(source)), stored(source))
        return _in_class(cls, source, **options)
    if not isinstance(arg1, tuple):
        return mark_padded(moved(lambda a: cls(a, shape, **options), convert(asarray(arg1), dtype)))
    data, *places = convert(asarray(arg1[0]), dtype), *[_indices(part) for part in arg1[1:]]
    if len(places) == 1 and cls._format not in ("coo", "dia"):
        return _in_class(cls, _construct(sparse.coo_array, (data, *places), shape), **options)
    data = data.copy() if copy else data
    target = cls((data.__values__, *places), shape, **options)
    if np.may_share_memory(target.data, data.__values__):
        return attach(target, TracedArray(target.data, data.__storage__))
    return attach(target, data.ravel()[: target.data.size].reshape(target.data.shape).copy())


def _indices(part: Any) -> Any:
    return tuple(map(setting, part)) if isinstance(part, tuple) else setting(part)


@sparse_method("copy")
def _copy(matrix: Any) -> Any:
    return scaled(matrix, TracedArray.copy)


@sparse_method("astype")
def _astype(matrix: Any, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Any:
    if dtype is None or real(dtype) == real(matrix).dtype:
        return _copy(matrix) if copy else matrix
    return scaled(matrix, lambda data: convert(data, dtype))


@sparse_method("asformat")
def _as_format(matrix: Any, format: str | None, copy: bool = False, **options: Any) -> Any:
    target = real(matrix)
    if format in (None, target.format) and not options:
        return _copy(matrix) if copy else matrix
    kind = "matrix" if isinstance(target, sparse.spmatrix) else "array"
    return _in_class(getattr(sparse, f"{format}_{kind}"), matrix, **options)


def _to(format: str, matrix: Any, copy: bool = False, **options: Any) -> Any:
    return _as_format(matrix, format, copy, **options)


for _format in FORMATS:
    sparse_method(f"to{_format}")(partial(_to, _format))
    for _kind in ("array", "matrix"):
        _class = getattr(sparse, f"{_format}_{_kind}")
        RULES[_class] = tracking_zeros(partial(_construct, _class))

_QUERIES = (
    sparse.issparse,
    sparse.isspmatrix,
    *[getattr(sparse, f"isspmatrix_{f}") for f in FORMATS],
)
RULES.update({query: lambda x, query=query: query(real(x)) for query in _QUERIES})
sparse_method("dtype")(lambda matrix: real(matrix).dtype)
sparse_method("asfptype")(lambda matrix: matrix)
sparse_method("toarray", "A")(lambda matrix, order=None: to_dense(matrix).copy(order or "C"))
sparse_method("todense")(lambda matrix: dense_result(matrix, to_dense(matrix)))
sparse_method("getH", "H")(lambda matrix: matrix.conj().T)
for _name in ("__repr__", "__str__", "get_shape"):
    sparse_method(_name)(lambda matrix, name=_name: getattr(real(matrix), name)())


@sparse_method("transpose", "T")
def _transpose(matrix: Any, axes: None = None, copy: bool = False) -> Any:
    if real(matrix).format in ("csr", "csc", "coo"):
        source = _copy(matrix) if copy else matrix
        return attach(real(source).T, stored(source))
    return moved(lambda a: a.T, matrix)


def _moving_method(name: str, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    return moved(lambda a: getattr(a, name)(*setting(args), **setting(kwargs)), matrix)


for _name in ("diagonal", "reshape", "getrow", "getcol"):
    sparse_method(_name)(partial(_moving_method, _name))
sparse_method("trace")(lambda matrix, offset=0: call(np.sum, matrix.diagonal(offset)))


@sparse_method("sum_duplicates", "sort_indices", "prune")
def _tidy(matrix: Any) -> None:
    if not is_tidy(real(matrix)):
        overwrite(matrix, write(read(matrix), real(matrix)))


@sparse_method("eliminate_zeros")
def _eliminate_zeros(matrix: Any) -> None:
    """An entry that is zero only at this x stays, until the storage is read."""
    overwrite(matrix, write(read(matrix), real(matrix)))
    mark_padded(matrix)


for _owner in (sparse.sparray, sparse.spmatrix):
    method_rule(_owner, STORAGE_IS_READ)(drop_zeros)


@sparse_method("getnnz")
def _count_stored(matrix: Any, axis: int | None = None) -> Any:
    drop_zeros(matrix)
    return adopt(real(matrix).getnnz(axis))


def _of_nonzeros(name: str, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    decided(read(matrix).data != 0)
    return adopt(getattr(real(matrix).copy(), name)(*setting(args), **setting(kwargs)))


for _name in ("nonzero", "count_nonzero"):
    sparse_method(_name)(partial(_of_nonzeros, _name))


def _one_axis(axis: Any) -> Any:
    """A matrix has two axes, so a tuple of them means one or all."""
    return axis if not isinstance(axis, tuple) else axis[0] if len(axis) == 1 else None


@sparse_method("sum")
def _sum(matrix: Any, axis: Any = None, dtype: Any = None) -> Any:
    entries, target, axis = read(matrix), real(matrix), _one_axis(axis)
    if dtype is not None and np.dtype(real(dtype)).kind in "biu" and target.dtype.kind in "fc":
        refuse(  # SciPy's releases differ in whether they round the terms or the sum
            "a sum of a sparse matrix of floats in integers has no derivative rule",
            "Convert the matrix or the sum with .astype",
        )
    if axis is None or target.ndim == 1:
        return convert(call(np.sum, entries.data), dtype)
    kept = 1 - axis % 2
    targets = entries.columns if kept else entries.rows
    sums = by_parts(lambda part: sum_into(part, targets, target.shape[kept]), entries.data)
    sums = convert(narrowed(sums, np.zeros(0, target.dtype).sum().dtype), dtype)
    if isinstance(target, sparse.spmatrix):
        return dense_result(matrix, sums[None] if kept else sums[:, None])
    return sums


@sparse_method("mean")
def _mean(matrix: Any, axis: Any = None, dtype: Any = None) -> Any:
    shape, axis = real(matrix).shape, _one_axis(axis)
    return _sum(matrix / float(np.prod(shape) if axis is None else shape[axis]), axis, dtype)


def _numbered(numbering: Numbering, parts: Any, depth: int) -> Any:
    """Matrices or diagonals in lists nested `depth` deep, as numbers."""
    is_nested = isinstance(parts, list | tuple) or getattr(parts, "dtype", None) == np.dtype(object)
    if depth and is_nested and not all(map(is_scalar, parts)):
        return [_numbered(numbering, part, depth - 1) for part in parts]
    return numbering.of(bare(parts))


def _arranging(function: Any, depth: int, first: str) -> None:
    """Register a function that only places the values in its first argument."""

    @rule(function)
    @tracking_zeros
    def traced(*args: Any, dtype: Any = None, **kwargs: Any) -> Any:
        numbering, (parts, *rest) = Numbering(), args or (kwargs.pop(first),)
        numbered = function(
            _numbered(numbering, parts, depth), *setting(tuple(rest)), **setting(kwargs)
        )
        result = _astype(adopt(numbering.resolve(numbered)), dtype, copy=False)
        # Values that come as dense arrays lose their zeros on the way.
        return mark_padded(result) if numbering.has_dense else result


for _function, _depth, _first in (
    (sparse.diags, 1, "diagonals"),
    (sparse.diags_array, 1, "diagonals"),
    (sparse.spdiags, 1, "data"),
    (sparse.hstack, 1, "blocks"),
    (sparse.vstack, 1, "blocks"),
    (sparse.block_diag, 1, "mats"),
    (sparse.bmat, 2, "blocks"),
    (sparse.block_array, 2, "blocks"),
    (sparse.tril, 0, "A"),
    (sparse.triu, 0, "A"),
):
    _arranging(_function, _depth, _first)
