"""Solves with the diagonal blocks of D: small ones by their inverses, and large ones by factors.

Each class is made from a square matrix whose entries are positions in a data array, and the block
of each unknown. Its `factor(data)` gives an `Inverse`, or raises `SingularBlock`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.direct.lapack import reciprocal_sizes
from lifter_runtime.linalg.factoring import SingularBlock, SingularMatrix
from lifter_runtime.linalg.patterns import (
    Gather,
    compact_indices,
    entry_rows,
    nonzeros,
    ones_like,
    select_entries,
    transposed,
    with_data,
)
from lifter_runtime.linalg.triangular import Substitution

if TYPE_CHECKING:
    from lifter_runtime.linalg.automatic import AutomaticSolver
    from lifter_runtime.linalg.factoring import TwoWayFactorization

# A condition number at which rounding the entries leaves no digit of the solution.
_SINGULAR = 0.25 / np.finfo(float).eps
_SUSPECT = 1e-4 * _SINGULAR  # a random vector may show this little of the condition number


class Inverse(Protocol):
    """Multiplies by the inverse of one matrix, or of its transpose."""

    def dense(self, B: np.ndarray, transpose: bool) -> np.ndarray:
        """For a 2-D B. The result may be B itself."""

    def sparse(self, B: csr_array, transpose: bool) -> csr_array:
        """With work that follows the entries reached."""


def is_within_blocks(matrix: csr_array, labels: np.ndarray | None) -> np.ndarray:
    """For each entry. With no `labels`, each unknown is a block of its own."""
    rows, columns = entry_rows(matrix), matrix.indices
    return rows == columns if labels is None else labels[rows] == labels[columns]


class SmallBlocks:
    """A matrix E + L, where E has small diagonal blocks and the links L between them form no cycle.

    E⁻¹(E + L) is unit triangular.
    """

    def __init__(self, matrix: csr_array, labels: np.ndarray | None) -> None:
        inside = is_within_blocks(matrix, labels)
        self._links = select_entries(matrix, ~inside)
        self.has_links = self._links.nnz > 0
        self._sides: dict[bool, tuple[csr_array, Substitution]] = {}
        self._stacks: _Stacks | None = None
        if labels is None:
            self._diagonal = Gather(matrix.data[inside], matrix.indices[inside], matrix.shape[0])
        else:
            self._stacks = _Stacks(select_entries(matrix, inside), labels)

    def side(self, transpose: bool) -> tuple[csr_array, Substitution]:
        """The positions of L, and what solves with I + E⁻¹L, or the same for the transpose."""
        if transpose not in self._sides:
            links = reach = transposed(self._links) if transpose else self._links
            if self._stacks is not None:
                reach = ones_like(self._stacks.positions, bool) @ ones_like(links, bool)
            self._sides[transpose] = links, Substitution(reach)
        return self._sides[transpose]

    def factor(self, data: np.ndarray) -> Inverse:
        if self._stacks is not None:
            return _Substituted(self, data, self._stacks.inverted(data))
        diagonal = self._diagonal(data)
        if (diagonal == 1).all():
            return _Substituted(self, data, None)
        if not diagonal.all():
            raise SingularBlock(int(np.argmin(diagonal != 0)))
        steps = np.arange(diagonal.size + 1, dtype=self._links.indices.dtype)
        with np.errstate(over="ignore"):
            scales = csr_array((1 / diagonal, steps[:-1], steps), shape=self._links.shape)
        return _Substituted(self, data, scales)


class _Substituted:
    def __init__(self, blocks: SmallBlocks, data: np.ndarray, inverse: csr_array | None) -> None:
        self._blocks, self._data = blocks, data
        self._inverse = None if inverse is None else nonzeros(inverse)
        self._sides: dict[bool, tuple[csr_array | None, csr_array, Substitution]] = {}

    def _side(self, transpose: bool) -> tuple[csr_array | None, csr_array, Substitution]:
        if transpose not in self._sides:
            inverse, (positions, substitution) = self._inverse, self._blocks.side(transpose)
            links = nonzeros(with_data(positions, -self._data[positions.data]))
            if inverse is not None:
                inverse = transposed(inverse) if transpose else inverse
                links = inverse @ links
            self._sides[transpose] = inverse, links, substitution
        return self._sides[transpose]

    def dense(self, B: np.ndarray, transpose: bool) -> np.ndarray:
        if self._inverse is None and not self._blocks.has_links:
            return B
        inverse, links, substitution = self._side(transpose)
        if not np.isfinite(links.data).all():
            return self.sparse(csr_array(B), transpose).toarray()
        return substitution.dense(links, B if inverse is None else inverse @ B)

    def sparse(self, B: csr_array, transpose: bool) -> csr_array:
        inverse, links, substitution = self._side(transpose)
        return substitution.sparse(links, B if inverse is None else inverse @ nonzeros(B))


class _Stacks:
    """Inverts a block diagonal matrix, all blocks of one size at a time."""

    def __init__(self, matrix: csr_array, labels: np.ndarray) -> None:
        sizes, rows = np.bincount(labels)[labels], entry_rows(matrix)
        order, slots = np.lexsort([labels, sizes]), np.empty(labels.size, np.intp)
        self._stacks, entries = [], []
        for size in np.unique(sizes).tolist():
            members = order[sizes[order] == size]
            slots[members] = np.arange(members.size)
            own = sizes[rows] == size
            places = slots[rows[own]] * size + slots[matrix.indices[own]] % size
            members = members.reshape(-1, size)
            self._stacks.append((members, Gather(matrix.data[own], places, members.size * size)))
            entries.append([np.repeat(members, size), np.tile(members, size).ravel()])
        i, j = np.concatenate(entries, axis=1)
        self.positions = compact_indices(csr_array((np.arange(i.size), (i, j)), matrix.shape))

    def inverted(self, data: np.ndarray) -> csr_array:
        parts = []
        for members, gather in self._stacks:
            with np.errstate(all="ignore"):
                inverses, singular = _inverted(gather(data).reshape(*members.shape, -1))
            if singular.any():
                raise SingularBlock(int(members[singular.argmax(), 0]))
            parts.append(inverses.ravel())
        return with_data(self.positions, np.concatenate(parts)[self.positions.data])


def _inverted(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses, NaN for a matrix that isn't finite, and which matrices are singular."""
    if stack.shape[1] == 1:
        return 1 / stack, stack.ravel() == 0
    finite = np.isfinite(stack).all(axis=(1, 2))
    stack[~finite] = np.eye(stack.shape[1])
    scales = reciprocal_sizes(np.abs(stack).max(axis=2))
    stack *= scales[:, :, None]
    try:
        inverses = np.linalg.inv(stack)
    except np.linalg.LinAlgError:
        return stack, np.linalg.slogdet(stack).sign == 0
    # The diagonal of |A⁻¹| |A| is a condition number that no choice of units changes.
    condition = np.einsum("kij,kji->ki", np.abs(inverses), np.abs(stack)).max(axis=1)
    inverses[~finite] = np.nan
    return inverses * scales[:, None, :], ~(condition < _SINGULAR)


class LargeBlocks:
    """A block diagonal matrix, whose `labels` ascend from zero.

    Equal blocks, as a solve with several right-hand sides makes, share one factorisation.
    """

    def __init__(
        self,
        matrix: csr_array,
        labels: np.ndarray,
        solver_for: Callable[[csr_array], AutomaticSolver],
    ) -> None:
        self._positions, self._labels, self._solver_for = matrix, labels, solver_for
        self._solvers: dict[int, AutomaticSolver] = {}
        count = int(labels[-1]) + 1
        order = labels.size // count
        is_repeated = (
            count > 1
            and _repeats(labels - np.arange(labels.size) // order, count)
            and _repeats(np.diff(matrix.indptr), count)
            and _repeats(matrix.indices % order, count)
        )
        self._copies = count if is_repeated else 1
        self._first = matrix[:order, :order] if is_repeated else matrix

    def factor(self, data: np.ndarray, known: dict[Any, Any]) -> Inverse:
        """`known` has each solver's last matrix, which the next step of a time loop may repeat."""
        values = data[self._positions.data]
        if not np.isfinite(values).all():
            return _FactoredBlocks(None, self._labels, 1)
        copies = self._copies if _repeats(values, self._copies) else 1
        pattern = self._first if copies > 1 else self._positions
        matrix = with_data(pattern, values[: pattern.nnz])
        if copies not in self._solvers:
            self._solvers[copies] = self._solver_for(pattern)
        solver = self._solvers[copies]
        last, factors = known.get(solver, (None, None))
        if last is None or not np.array_equal(last, matrix.data):
            try:
                factors = solver.factor(matrix.data)
                _require_regular(matrix, factors)
            except SingularBlock:
                raise
            except SingularMatrix:
                raise SingularBlock(0) from None
            known[solver] = matrix.data, factors
        return _FactoredBlocks(factors, self._labels, copies)


def _repeats(values: np.ndarray, count: int) -> bool:
    """Whether they are `count` equal parts."""
    if values.size % count:
        return False
    parts = values.reshape(count, -1)
    return bool((parts[1:] == parts[0]).all())


def _require_regular(matrix: csr_array, factors: TwoWayFactorization) -> None:
    """Rounding usually leaves a singular matrix a tiny pivot, and then a solve gives garbage."""
    sizes, size = with_data(matrix, np.abs(matrix.data)), matrix.shape[0]
    probe = np.random.default_rng(0).uniform(-0.5, 1.0, size) * (sizes @ np.ones(size))
    x = np.abs(factors.solve(probe, refine=False))
    worst = int(x.argmax())
    if x[worst] < _SUSPECT:
        return
    # Units alone may make x large. Skeel's (1979) condition number of this entry has none.
    row = factors.solve(1.0 * (np.arange(size) == worst), True, refine=False)
    if not np.abs(row) @ (sizes @ (x / x[worst])) < _SINGULAR:
        raise SingularBlock(worst)


class _FactoredBlocks:
    def __init__(
        self, factors: TwoWayFactorization | None, labels: np.ndarray, copies: int
    ) -> None:
        self._factors, self._labels, self._copies = factors, labels, copies

    def dense(self, B: np.ndarray, transpose: bool) -> np.ndarray:
        if self._factors is None or not B.size:
            return np.where(B.any(axis=0), np.full(B.shape, np.nan), 0.0)
        copies, (height, width) = self._copies, B.shape
        side_by_side = B.reshape(copies, -1, width).swapaxes(0, 1).reshape(height // copies, -1)
        X = self._factors.solve(side_by_side, transpose)
        return X.reshape(-1, copies, width).swapaxes(0, 1).reshape(B.shape)

    def sparse(self, B: csr_array, transpose: bool) -> csr_array:
        """Each block packs the columns that reach it to the left, so that all share the solves."""
        B, labels = nonzeros(B), self._labels
        if not B.nnz:
            return B
        rows, width = entry_rows(B), np.int64(B.shape[1])
        pairs, which = np.unique(labels[rows] * width + B.indices, return_inverse=True)
        counts = np.bincount(pairs // width, minlength=labels[-1] + 1)
        firsts = np.cumsum(counts) - counts
        packed = np.zeros((B.shape[0], counts.max()))
        packed[rows, which - firsts[labels[rows]]] = B.data
        rows, places = np.nonzero(np.arange(packed.shape[1]) < counts[labels, None])
        columns = (pairs % width)[firsts[labels[rows]] + places]
        parts = (
            self.dense(packed, transpose)[rows, places],
            columns,
            np.r_[0, counts[labels].cumsum()],
        )
        return nonzeros(compact_indices(csr_array(parts, shape=B.shape)))
