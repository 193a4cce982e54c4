"""The lifted matrix, which stands for a Jacobian that is too dense to form.

    | A  B |      J = A - B D⁻¹ C
    | C  D |

A has J's shape. The other columns belong to the lifted unknowns, and the other rows to their
equations. D is any nonsingular matrix, and J is its Schur complement. D's entries off the
diagonal are the *links*. Without inner solves, it is unit triangular in some order.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array, eye_array

from lifter_runtime.concurrency import lock_of
from lifter_runtime.linalg.factoring import Factorizer, TwoWayFactorization
from lifter_runtime.linalg.patterns import (
    Products,
    as_pattern,
    compact_indices,
    entry_keys,
    entry_rows,
    nonzeros,
    numbered,
    ones_like,
    row_range,
    same_pattern,
    transposed,
    transposed_view,
    with_data,
    with_values,
)
from lifter_runtime.linalg.vectors import all_finite

if TYPE_CHECKING:
    from lifter_runtime.linalg.automatic import AutomaticSolver
    from lifter_runtime.linalg.block_triangular import BlockTriangular
    from lifter_runtime.linalg.damped import DampedLeastSquares
    from lifter_runtime.linalg.diagonal_blocks import Inverse
    from lifter_runtime.linalg.direct.bordered import BorderedSolver
    from lifter_runtime.linalg.elimination import Elimination
    from lifter_runtime.linalg.partition import Partition
    from lifter_runtime.linalg.reachability import Edges
    from lifter_runtime.linalg.squares.normal import NormalEquations
    from lifter_runtime.linalg.squares.schur import LocalElimination

type _Widened = tuple[LiftedPattern, np.ndarray, np.ndarray]
_PROBES = 8  # random vectors, which give a column's norm to within about a quarter


def direct_solver(pattern: csr_array, symmetric: bool = False) -> BorderedSolver:
    """The `Factorizer` for a square pattern. No other place makes a direct one.

    `symmetric` promises matrices that are symmetric but for rounding, with both triangles stored,
    and that need no pivoting: positive definite or quasi-definite ones. Otherwise it is found out.
    """
    from lifter_runtime.linalg.direct.bordered import BorderedSolver

    return BorderedSolver(pattern, symmetric)


def automatic_solver(pattern: csr_array) -> AutomaticSolver:
    """The same, but it iterates where that is quicker."""
    from lifter_runtime.linalg.automatic import AutomaticSolver

    return AutomaticSolver(direct_solver(pattern))


class LiftedPattern:
    """The pattern of [[A, B], [C, D]] for a J of this shape, and the analyses of that pattern.

    Each analysis is made on first use, and then serves every matrix with this pattern.
    """

    def __init__(self, whole: csr_array, shape: tuple[int, int]) -> None:
        self.whole, self.shape = with_data(whole, np.broadcast_to(1.0, whole.nnz)), shape
        self.num_lifted = whole.shape[1] - shape[1]
        self._last_mass: tuple[csr_array, _Widened] | None = None

    @cached_property
    def lifts(self) -> BlockTriangular:
        """What solves with D. Each entry of its `matrix` is a position in the whole one's data."""
        from lifter_runtime.linalg.block_triangular import BlockTriangular

        rows, columns = self.shape
        first, bottom = self.whole.indptr[rows], row_range(self.whole, rows)
        D = numbered(bottom)[:, columns:]
        return BlockTriangular(with_data(D, D.data.astype(np.intp) + first), automatic_solver)

    @cached_property
    def elimination(self) -> Elimination:
        """What forms J. Its `pattern` is J's."""
        from lifter_runtime.linalg.elimination import Elimination

        return Elimination(self.whole, *self.shape, self.lifts)

    @cached_property
    def products(self) -> Products:
        return Products(self.whole)

    @cached_property
    def solver(self) -> AutomaticSolver:
        return automatic_solver(self.whole)

    @cached_property
    def damped(self) -> DampedLeastSquares:
        return self.damped_by(direct_solver)

    @cached_property
    def normal(self) -> NormalEquations | LocalElimination:
        from lifter_runtime.linalg.squares.normal import NormalEquations
        from lifter_runtime.linalg.squares.schur import local_elimination

        analyse = partial(direct_solver, symmetric=True)
        found = None if self.num_lifted else local_elimination(self.whole, analyse)
        return found or NormalEquations(self.whole, *self.shape, analyse)

    def damped_by(self, analyse: Callable[[csr_array], Factorizer]) -> DampedLeastSquares:
        from lifter_runtime.linalg.damped import DampedLeastSquares

        return DampedLeastSquares(self.whole, *self.shape, analyse)

    def with_mass(self, mass: csr_array | None) -> _Widened:
        """The pattern with a mass's entries in A, and where our entries and the mass's lie.

        None is the identity. The answers for that and for the last other pattern are kept.
        """
        if mass is None:
            return self._with_identity
        kept = self._last_mass
        if kept is None or not same_pattern(kept[0], mass):
            kept = self._last_mass = mass, self._widened(mass)
        return kept[1]

    @cached_property
    def _with_identity(self) -> _Widened:
        return self._widened(eye_array(self.shape[0], format="csr"))

    def _widened(self, mass: csr_array) -> _Widened:
        whole, indptr = self.whole, np.pad(mass.indptr, (0, self.num_lifted), "edge")
        padded = csr_array((np.ones(mass.nnz), mass.indices, indptr), shape=whole.shape)
        union = as_pattern(ones_like(whole) + padded)
        find = entry_keys(union).searchsorted
        return LiftedPattern(union, self.shape), find(entry_keys(whole)), find(entry_keys(padded))

    @property
    def partition(self) -> Partition:
        from lifter_runtime.linalg.partition import Partition

        return Partition.split(ones_like(self.whole), *self.shape)

    def estimate_entries(self) -> int:
        """The number of entries in J: exact when that is cheap, and otherwise from samples."""
        return self.partition.estimate_entries()

    def sample(self, rows: Any) -> csr_array:
        """The pattern of a few rows of J, as a sorted matrix of ones with those rows only."""
        sample = self.partition.sample(np.asarray(rows, dtype=np.intp))
        sample.sort_indices()
        return compact_indices(ones_like(sample))

    def as_graph(self) -> tuple[Edges, np.ndarray, np.ndarray]:
        """An edge for each entry, from what is read to what reads it; the inputs; the outputs."""
        from lifter_runtime.linalg.reachability import Edges

        (outputs, inputs), width = self.shape, self.whole.shape[1]
        # The vertices are the columns, and then the outputs. Any other row defines a column.
        rows = entry_rows(self.whole).astype(np.intp)
        targets = np.where(rows < outputs, rows + width, rows - outputs + inputs)
        edges = Edges(self.whole.indices, targets, width + outputs)
        return edges, np.arange(inputs), np.arange(outputs) + width

    def without_idle_lifts(self) -> tuple[LiftedPattern, Any]:
        """Without lifted unknowns on no path from input to output, and which entries remain."""
        edges, inputs, outputs = self.as_graph()
        rows, columns = self.shape
        on_a_path = edges.reached(inputs) & edges.reversed().reached(outputs)
        live = on_a_path[columns : columns + self.num_lifted]
        if not live.any():  # an empty D would be a case of its own, so one block stays
            labels = self.lifts.labels
            live[0 if labels is None else labels == labels[0]] = True
        if live.all():
            return self, slice(None)
        kept = np.flatnonzero(live)
        smaller = numbered(self.whole)[np.r_[:rows, rows + kept]]
        smaller = csr_array(smaller[:, np.r_[:columns, columns + kept]])
        return LiftedPattern(smaller, self.shape), smaller.data

    def lifting_only(self, columns: np.ndarray) -> LiftedPattern:
        """The same entries, reordered so that D holds these lifted unknowns and no others."""
        whole, (height, width) = self.whole, self.whole.shape
        shape = height - columns.size, width - columns.size
        if columns.min() < shape[1]:
            rows = columns + (height - width)
            whole = ones_like(whole, bool)[np.append(np.delete(np.arange(height), rows), rows)]
            whole = whole[:, np.append(np.delete(np.arange(width), columns), columns)]
            whole.sort_indices()
        return LiftedPattern(whole, shape)


class LiftedMatrix:
    """J, given the values of a lifted pattern. They must not change while it is in use.

    Vectors may be matrices with one in each column. A product skips exact zeros, so that they
    don't turn an infinity into a NaN. It raises `SingularBlock` if D is singular.
    """

    def __init__(self, pattern: LiftedPattern, data: np.ndarray) -> None:
        self.pattern, self.data, self.shape = pattern, data, pattern.shape
        self._factors: TwoWayFactorization | None = None
        # D is factored on first use, and a transpose shares the factors.
        self._factor_lifts, self._is_transpose = _once(lambda: pattern.lifts.factor(data)), False

    @classmethod
    def of(cls, whole: csr_array, shape: tuple[int, int]) -> LiftedMatrix:
        """A matrix that shares its analyses with no other."""
        return cls(LiftedPattern(whole, shape), whole.data)

    @cached_property
    def whole(self) -> csr_array:
        return with_data(self.pattern.whole, self.data)

    @cached_property
    def sizes(self) -> csr_array:
        """The absolute values of the whole matrix."""
        return with_data(self.pattern.whole, np.abs(self.data))

    def row_terms(self, v: np.ndarray) -> np.ndarray:
        """`sizes @ v`, for a finite v."""
        return self._quick_sizes.dot(v)

    def column_terms(self, w: np.ndarray) -> np.ndarray:
        """`w @ sizes`, for a finite w."""
        return transposed_view(self._quick_sizes).dot(w)

    @cached_property
    def _quick_sizes(self) -> Any:
        return self.pattern.products(self.sizes.data)

    @cached_property
    def T(self) -> LiftedMatrix:
        other = LiftedMatrix.of(transposed(self.whole), self.shape[::-1])
        other._factor_lifts, other._is_transpose = self._factor_lifts, not self._is_transpose
        return other

    @cached_property
    def is_finite(self) -> bool:
        return all_finite(self.data)

    def times(self, v: np.ndarray) -> np.ndarray:
        """J v."""
        product = self._top @ self.with_response(v)
        return (
            self.sparse_times(_sparse(v)).toarray().reshape(product.shape)
            if _has_nan(product)
            else product
        )

    def transposed_times(self, w: np.ndarray) -> np.ndarray:
        """Jᵀ w."""
        columns, pulled = self.shape[1], self._top_transposed @ w
        if self.pattern.num_lifted:
            pulled += self._bottom_transposed @ self._multipliers(pulled[columns:])
        product = pulled[:columns]
        return (
            self.T.sparse_times(_sparse(w)).toarray().reshape(product.shape)
            if _has_nan(product)
            else product
        )

    def sparse_times(self, vectors: csr_array) -> csr_array:
        """J V for a sparse V, with work that follows the entries reached."""
        parts, vectors = self._nonzero_parts, nonzeros(vectors)
        shared = self._factor_lifts().sparse(parts.C @ vectors, self._is_transpose)
        product = parts.A @ vectors - parts.B @ nonzeros(shared)
        product.sort_indices()
        return product

    def with_response(self, v: np.ndarray) -> np.ndarray:
        """A change in x, followed by the change in the lifted values that it causes, -D⁻¹ C v."""
        if not self.pattern.num_lifted:
            return v
        step = np.concatenate([v, np.zeros((self.pattern.num_lifted, *v.shape[1:]))])
        step[len(v) :] = self.solve_lifts(-(self._bottom @ step), False)
        return step

    def with_multipliers(self, w: np.ndarray) -> np.ndarray:
        """Weights of J's rows, followed by those of the lifted rows that cancel B: -D⁻ᵀ Bᵀ w."""
        if not self.pattern.num_lifted:
            return w
        return np.concatenate([w, self._multipliers((self._top_transposed @ w)[self.shape[1] :])])

    @cached_property
    def is_explicit(self) -> bool:
        """Whether D is unit triangular, so that each lifted row has the units of its unknown."""
        return not self.pattern.num_lifted or self.pattern.lifts.is_explicit(self.data)

    def least_moves(self, changes: np.ndarray, transposed: bool = False) -> np.ndarray:
        """For each lifted unknown, the least move that changes one of its own equations so much.

        With `transposed`, for each lifted row, the least weight that does so to an entry of Dᵀ w.
        """
        if self.is_explicit:
            return changes
        own, least = self._own_sizes, np.full(changes.size, np.inf)
        given, found = entry_rows(own), own.indices
        given, found = (found, given) if transposed else (given, found)
        np.fmin.at(least, found, changes[given] / own.data)
        return np.where(least < np.inf, least, 0.0)

    def row_units(self, units: np.ndarray) -> np.ndarray:
        """For each lifted row, its largest term in its own unknowns, given their units."""
        if self.is_explicit:
            return units
        own, largest = self._own_sizes, np.zeros(units.size)
        np.fmax.at(largest, entry_rows(own), own.data * units[own.indices])
        return np.where((largest > 0) & (largest < np.inf), largest, 1.0)

    def through_lifts(self, changes: np.ndarray) -> np.ndarray:
        """B D⁻¹ r: the error in J's rows if the lifted equations are out by r."""
        padding = np.zeros((self.shape[1], *changes.shape[1:]))
        return self._top @ np.concatenate([padding, self.solve_lifts(changes, False)])

    def column_norms(self) -> np.ndarray:
        """Of J: exact with few rows or no lifts, and otherwise estimated."""
        rows, width = self.shape
        if not self.pattern.num_lifted:
            squares = np.ones(rows) @ with_data(self.whole, self.data * self.data)
            if 1e-200 < squares.min(initial=1.0) <= squares.max(initial=1.0) < np.inf:
                return np.sqrt(squares)
            columns, sizes = self.whole.indices, np.abs(self.data)
            largest = np.full(width, np.finfo(float).tiny)
            np.maximum.at(largest, columns, sizes)
            return largest * np.sqrt(np.bincount(columns, (sizes / largest[columns]) ** 2, width))
        if rows <= 4 * _PROBES:
            probes = np.eye(rows)
        else:
            probes = np.random.default_rng(0).normal(0, _PROBES**-0.5, (rows, _PROBES))
        return np.hypot.reduce(self.transposed_times(probes), axis=1)

    def scaled(self, rows: np.ndarray, columns: np.ndarray | None = None) -> LiftedMatrix:
        """With the first rows of the whole matrix, and its columns, multiplied by these."""
        whole = self.pattern.whole
        data = self.data.copy() if columns is None else self.data * columns[whole.indices]
        data[: whole.indptr[rows.size]] *= np.repeat(rows, np.diff(whole.indptr[: rows.size + 1]))
        other = LiftedMatrix(self.pattern, data)
        if columns is None and rows.size <= self.shape[0]:
            other._factor_lifts, other._is_transpose = self._factor_lifts, self._is_transpose
        return other

    def shifted(self, a: complex, b: complex, mass: csr_array | None = None) -> LiftedMatrix:
        """aM + bJ, where M is from `checked_mass`. The lifted rows stay as they are."""
        pattern, places, mass_places = self.pattern.with_mass(mass)
        data = np.zeros(pattern.whole.nnz, np.result_type(a, b, float))
        data[places] = self.data
        data[: pattern.whole.indptr[self.shape[0]]] *= b
        data[mass_places] += a if mass is None else a * mass.data
        return LiftedMatrix(pattern, data)

    def factor(self) -> TwoWayFactorization:
        """New factors of the whole matrix, which solve for the lifted unknowns too."""
        return self.pattern.solver.direct.factor(self.data)

    def solve(self, b: np.ndarray, transposed: bool = False, refine: bool = True) -> np.ndarray:
        """J⁻¹ b or J⁻ᵀ b, by factors that the first solve makes. May raise `SingularMatrix`."""
        with lock_of(self):
            if self._factors is None:
                self._factors = self.pattern.solver.factor(self.data)
        padding = np.zeros((self.pattern.num_lifted, *b.shape[1:]))
        return self._factors.solve(np.concatenate([b, padding]), transposed, refine)[: len(b)]

    def eliminated(self) -> csr_array:
        """J itself."""
        pattern = self.pattern.elimination.pattern
        matrix = with_values(pattern, np.empty(pattern.nnz))
        self.pattern.elimination.values(self.data, matrix.data)
        return matrix

    @cached_property
    def _own_sizes(self) -> csr_array:
        positions = self.pattern.lifts.within_blocks
        return nonzeros(with_data(positions, np.abs(self.data[positions.data])))

    @cached_property
    def _top(self) -> csr_array:
        return row_range(self.whole, 0, self.shape[0])

    @cached_property
    def _bottom(self) -> csr_array:
        return row_range(self.whole, self.shape[0])

    @cached_property
    def _top_transposed(self) -> Any:
        return transposed_view(self._top)

    @cached_property
    def _bottom_transposed(self) -> Any:
        return transposed_view(self._bottom)

    @cached_property
    def _nonzero_parts(self) -> Partition:
        from lifter_runtime.linalg.partition import Partition

        return Partition.split(nonzeros(self.whole), *self.shape)

    def _multipliers(self, pulled: np.ndarray) -> np.ndarray:
        return self.solve_lifts(-pulled, True)

    def solve_lifts(self, b: np.ndarray, transposed: bool = False) -> np.ndarray:
        """D⁻¹ b or D⁻ᵀ b."""
        columns = b.reshape(len(b), -1)
        return (
            self._factor_lifts().dense(columns, transposed != self._is_transpose).reshape(b.shape)
        )


def _once(make: Callable[[], Inverse]) -> Callable[[], Inverse]:
    """As `functools.cache`, which takes longer to set up than a small product does."""
    made: list[Inverse] = []

    def get() -> Inverse:
        if not made:
            made.append(make())
        return made[0]

    return get


def _has_nan(values: np.ndarray) -> bool:
    return bool(np.isnan(values.max(initial=0.0)))


def _sparse(vectors: np.ndarray) -> csr_array:
    return csr_array(vectors.reshape(len(vectors), -1))
