"""Solves with D, the lifted equations' Jacobian in the lifted unknowns.

An intermediate is computed from earlier ones, which gives D a row of a unit triangle. An inner
solve brings its own equations, in their own units, and its unknowns may all depend on each other.
Such unknowns form a *block*, and D is block triangular in some order (Duff and Reid, 1978).
Only the blocks are factored, so the links between them cause no fill.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array, vstack

from lifter_runtime.linalg.diagonal_blocks import (
    Inverse,
    LargeBlocks,
    SmallBlocks,
    is_within_blocks,
)
from lifter_runtime.linalg.factoring import SingularBlock
from lifter_runtime.linalg.patterns import (
    entry_rows,
    nonzeros,
    off_diagonal,
    row_range,
    select_entries,
    with_data,
)
from lifter_runtime.linalg.reachability import cyclic_blocks, longest_paths, merged

if TYPE_CHECKING:
    from lifter_runtime.linalg.automatic import AutomaticSolver

_SMALL_BLOCK = 16  # up to this order, one call inverts a stack faster than a loop can factor it

type Analyse = Callable[[csr_array], AutomaticSolver]
type Coupling = tuple[int, csr_array]  # another stage, and the entries that join it to this one


class BlockTriangular:
    """What all matrices with one pattern share. The entries of `matrix` are positions in data."""

    def __init__(self, matrix: csr_array, analyse: Analyse) -> None:
        self.matrix, self._analyse = matrix, analyse
        self.labels = cyclic_blocks(matrix)  # None if it is triangular

    def factor(self, data: np.ndarray) -> Inverse:
        """Raises `SingularBlock`. The data must not change while the result is in use."""
        if self.labels is not None and self.is_explicit(data):
            return SmallBlocks(self._present(data), None).factor(data)
        return self._method.factor(data)

    def is_explicit(self, data: np.ndarray) -> bool:
        """Whether it is unit triangular, so that each row gives one unknown from earlier ones."""
        if self._diagonal.size < self.matrix.shape[0] or not (data[self._diagonal] == 1).all():
            return False
        # Two branches may order the intermediates differently, so that zeros close the cycles.
        return self.labels is None or cyclic_blocks(self._present(data)) is None

    @cached_property
    def within_blocks(self) -> csr_array:
        """The entries that join each unknown to its own equations."""
        return select_entries(self.matrix, is_within_blocks(self.matrix, self.labels))

    def _present(self, data: np.ndarray) -> csr_array:
        return select_entries(self.matrix, data[self.matrix.data] != 0)

    @cached_property
    def _diagonal(self) -> np.ndarray:
        return self.matrix.data[self.matrix.indices == entry_rows(self.matrix)]

    @cached_property
    def _method(self) -> SmallBlocks | _Stages:
        if self.labels is None or np.bincount(self.labels).max() <= _SMALL_BLOCK:
            return SmallBlocks(self.matrix, self.labels)
        return _Stages(self.matrix, self.labels, self._analyse)


class _Stages:
    """Takes turns between large blocks that don't read each other, and small blocks.

    A block's stage follows from the most large blocks on any path to it.
    """

    def __init__(self, matrix: csr_array, labels: np.ndarray, analyse: Analyse) -> None:
        is_large = np.bincount(labels) > _SMALL_BLOCK
        self._order: np.ndarray | None = None
        stages = np.ones(labels.size, np.intp)
        if is_large.size > 1:
            between = off_diagonal(merged(matrix, labels, labels))
            stages = (2 * longest_paths(between, is_large) - is_large)[labels]
            # Small blocks keep their order, in which a recurrence is a narrow band.
            self._order = order = np.lexsort([np.where(is_large[labels], labels, 0), stages])
            matrix, labels, stages = matrix[order][:, order], labels[order], stages[order]
            matrix.sort_indices()
        self._bounds = bounds = np.r_[0, np.flatnonzero(np.diff(stages)) + 1, stages.size].tolist()
        stages = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        self._blocks: list[SmallBlocks | LargeBlocks] = []
        self._reads: list[list[Coupling]] = []
        solvers: dict[tuple[bytes, bytes], AutomaticSolver] = {}

        def solver_for(pattern: csr_array) -> AutomaticSolver:
            key = pattern.indptr.tobytes(), pattern.indices.tobytes()
            return solvers.get(key) or solvers.setdefault(key, analyse(pattern))

        for start, stop in pairwise(bounds):
            rows = row_range(matrix, start, stop)
            earlier = np.unique(stages[rows.indices[rows.indices < start]]).tolist()
            self._reads.append([(k, rows[:, bounds[k] : bounds[k + 1]]) for k in earlier])
            own = rows if stop - start == labels.size else rows[:, start:stop]
            distinct, local = np.unique(labels[start:stop], return_inverse=True)
            if is_large[distinct[0]]:
                self._blocks.append(LargeBlocks(own, local, solver_for))
            else:
                self._blocks.append(SmallBlocks(own, local if distinct.size < local.size else None))

    def factor(self, data: np.ndarray) -> Inverse:
        known: dict[Any, Any] = {}
        inverses = []
        for start, blocks in zip(self._bounds, self._blocks, strict=False):
            with self._renumbering(start):
                if isinstance(blocks, LargeBlocks):
                    inverses.append(blocks.factor(data, known))
                else:
                    inverses.append(blocks.factor(data))
        reads = [
            [(k, nonzeros(with_data(part, data[part.data]))) for k, part in couplings]
            for couplings in self._reads
        ]
        return _Staged(inverses, reads, self._bounds, self._order)

    @contextmanager
    def _renumbering(self, start: int) -> Iterator[None]:
        try:
            yield
        except SingularBlock as error:
            place = start + error.unknown
            raise SingularBlock(place if self._order is None else int(self._order[place])) from None


class _Staged:
    """Block substitution: forwards through the stages, or backwards for the transpose."""

    def __init__(
        self,
        inverses: list[Inverse],
        reads: list[list[Coupling]],
        bounds: list[int],
        order: np.ndarray | None,
    ) -> None:
        self._inverses, self._reads, self._bounds, self._order = inverses, reads, bounds, order

    @cached_property
    def _readers(self) -> list[list[Coupling]]:
        readers: list[list[Coupling]] = [[] for _ in self._reads]
        for stage, couplings in enumerate(self._reads):
            for earlier, part in couplings:
                readers[earlier].append((stage, part.T))
        return readers

    def dense(self, B: np.ndarray, transpose: bool) -> np.ndarray:
        if self._order is None:
            return self._inverses[0].dense(B, transpose)
        X = np.empty(B.shape, np.result_type(B, float))
        X[self._order] = np.concatenate(self._substitute(B[self._order], transpose))
        return X

    def sparse(self, B: csr_array, transpose: bool) -> csr_array:
        if self._order is None:
            return self._inverses[0].sparse(B, transpose)
        return vstack(self._substitute(B[self._order], transpose), "csr")[np.argsort(self._order)]

    def _substitute(self, B: Any, transpose: bool) -> list[Any]:
        parts = [B[start:stop] for start, stop in pairwise(self._bounds)]
        for stage in range(len(parts))[:: -1 if transpose else 1]:
            right, inverse = parts[stage], self._inverses[stage]
            for other, coupling in (self._readers if transpose else self._reads)[stage]:
                right = right - coupling @ parts[other]
            solve: Any = inverse.dense if isinstance(B, np.ndarray) else inverse.sparse
            parts[stage] = solve(right, transpose)
        return parts
