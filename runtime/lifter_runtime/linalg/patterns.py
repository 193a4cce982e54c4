"""Small operations on the patterns of CSR matrices."""

from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array, issparse

_FEW_CELLS = 64 * 64  # a dense product of this size takes less than the call of a sparse one


def index_type(largest: int) -> type[np.signedinteger]:
    return np.int32 if largest < 2**31 else np.int64


def with_data(matrix: csr_array, data: np.ndarray) -> csr_array:
    """A matrix with other values, which shares its indices with `matrix`."""
    other = object.__new__(csr_array)  # SciPy's constructor is far slower
    vars(other).update(vars(matrix), data=data)
    return other


def transposed_view(matrix: Any) -> Any:
    """`matrix.T` of a dense or CSR matrix, without the checks that SciPy makes of its indices."""
    if isinstance(matrix, np.ndarray):
        return matrix.T
    other = object.__new__(csc_array)
    vars(other).update(vars(matrix), _shape=matrix.shape[::-1])
    return other


class Products:
    """Gives matrices of one pattern in the form that multiplies vectors most quickly."""

    def __init__(self, pattern: csr_array, dense_share: float = np.inf) -> None:
        """A small matrix is made dense, and so is one with `dense_share` of its entries."""
        self._pattern, cells = pattern, pattern.shape[0] * pattern.shape[1]
        is_dense = cells <= _FEW_CELLS or pattern.nnz >= dense_share * cells
        self._shape, self._places = pattern.shape, entry_keys(pattern) if is_dense else None

    def __call__(self, data: np.ndarray) -> Any:
        if self._places is None:
            return with_data(self._pattern, data)
        matrix = np.zeros(self._shape, data.dtype)
        matrix.put(self._places, data)
        return matrix


def with_values(pattern: csr_array, values: np.ndarray) -> csr_array:
    """A new matrix that shares nothing with the pattern."""
    matrix = with_data(pattern, values)
    matrix.indices, matrix.indptr = pattern.indices.copy(), pattern.indptr.copy()
    return matrix


def ones_like(matrix: csr_array, dtype: Any = float) -> csr_array:
    return with_data(matrix, np.ones(matrix.nnz, dtype))


def numbered(matrix: csr_array) -> csr_array:
    """Each entry holds its own position, so slicing or transposing the result gives a gather."""
    return with_data(matrix, np.arange(matrix.nnz, dtype=index_type(matrix.nnz)))


def row_range(matrix: csr_array, start: int, stop: int | None = None) -> csr_array:
    """`matrix[start:stop]`, without a copy of the entries where that is most of them."""
    if not start and stop in (None, matrix.shape[0]):
        return with_data(matrix, matrix.data)
    indptr = matrix.indptr[start : None if stop is None else stop + 1]
    span = slice(indptr[0], indptr[-1])
    parts = matrix.data[span], matrix.indices[span], indptr - indptr[0] if start else indptr
    return csr_array(parts, shape=(indptr.size - 1, matrix.shape[1]))


def entry_rows(matrix: csr_array) -> np.ndarray:
    """The row of each stored entry."""
    rows = np.arange(matrix.shape[0], dtype=matrix.indices.dtype)
    return np.repeat(rows, np.diff(matrix.indptr))


def entry_keys(matrix: csr_array) -> np.ndarray:
    """The position of each stored entry in the ravelled dense matrix."""
    keys = np.repeat(np.arange(matrix.shape[0]) * np.int64(matrix.shape[1]), np.diff(matrix.indptr))
    keys += matrix.indices
    return keys


def same_pattern(one: csr_array, other: csr_array) -> bool:
    pairs = (one.indptr, other.indptr), (one.indices, other.indices)
    return all(mine is theirs or np.array_equal(mine, theirs) for mine, theirs in pairs)


def column_counts(matrix: csr_array) -> np.ndarray:
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def select_entries(matrix: csr_array, keep: np.ndarray) -> csr_array:
    """The stored entries for which `keep` is true."""
    before = np.zeros(matrix.nnz + 1, matrix.indptr.dtype)
    np.cumsum(keep, out=before[1:])
    parts = (matrix.data[keep], matrix.indices[keep], before[matrix.indptr])
    return csr_array(parts, shape=matrix.shape)


def nonzeros(matrix: csr_array) -> csr_array:
    """The matrix without its stored zeros: itself, if it has none."""
    return matrix if matrix.data.all() else select_entries(matrix, matrix.data != 0)


def off_diagonal(matrix: csr_array) -> csr_array:
    return select_entries(matrix, matrix.indices != entry_rows(matrix))


def transposed(matrix: csr_array) -> csr_array:
    return matrix.T.tocsr()


def compact_indices(matrix: csr_array) -> csr_array:
    """The same matrix with 32-bit indices if they fit, as SciPy's compiled routines want."""
    dtype = index_type(max(matrix.nnz, *matrix.shape))
    indices, indptr = (part.astype(dtype, copy=False) for part in (matrix.indices, matrix.indptr))
    return csr_array((matrix.data, indices, indptr), shape=matrix.shape)


def as_pattern(matrix: Any) -> csr_array:
    """The stored entries of a sparse matrix, or the nonzeros of a dense one, in canonical form."""
    if not issparse(matrix):
        matrix = np.asarray(matrix) != 0
    if matrix.ndim != 2:
        raise ValueError(f"a pattern must be a matrix, but this has shape {matrix.shape}")
    if issparse(matrix) and matrix.format == "dia":  # its conversions drop stored zeros
        matrix = type(matrix)((np.ones(matrix.data.shape), matrix.offsets), shape=matrix.shape)
    pattern = ones_like(csr_array(matrix), bool)
    if not pattern.has_canonical_format:
        pattern = pattern.copy()
        pattern.sum_duplicates()
    return compact_indices(pattern)


class Gather:
    """Fills a flat array of `size` zeros with `array[places] = data[sources]`."""

    def __init__(self, sources: np.ndarray, places: np.ndarray, size: int) -> None:
        self._size = size
        self._places: np.ndarray | None = None
        if 4 * sources.size < 3 * size:
            self._sources, self._places = sources.astype(np.intp), places
        else:  # nearly full: one pass, and then the gaps
            self._sources = np.full(size, -1)
            self._sources[places] = sources
            self._gaps = np.flatnonzero(self._sources < 0)

    @classmethod
    def dense(cls, block: csr_array) -> Gather:
        """For the dense form, in C order, of a block whose entries are positions in the data."""
        return cls(block.data, entry_keys(block), block.shape[0] * block.shape[1])

    def __call__(self, data: np.ndarray) -> np.ndarray:
        if self._places is None:
            array = data[self._sources]
            array[self._gaps] = 0
        else:
            array = np.zeros(self._size, data.dtype)
            array[self._places] = data[self._sources]
        return array
