"""Whether a Jacobian is singular, and which rows and unknowns make it so.

J = A - B D⁻¹ C is never formed. D is invertible, so the null vectors of the lifted matrix are
those of J, followed by the lifted values' response.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lifter_runtime.diagnosis.naming import entries
from lifter_runtime.diagnosis.nullspace import free_columns
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.factoring import Factorization
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.patterns import transposed
from lifter_runtime.linalg.vectors import all_finite, all_true
from lifter_runtime.tracing.nesting import Form

# A singular matrix of n rows cancels by 1 / (ε √n) or more, times a normal random number. A second
# difference on a million points cancels by 1e9.
SUSPECT_CANCELLATION = 1e10
_SUSPECT_RESIDUAL = 1e-3  # of a row's right-hand side: no solution was found


@dataclass(frozen=True, eq=False)
class Singularity:
    """Positions in the ravelled F and x. A row or an unknown is in one list at most."""

    input_form: Form
    output_form: Form
    empty_rows: Array
    unread_unknowns: Array
    dependent_rows: Array
    free_unknowns: Array  # those that move along a null vector

    def __str__(self) -> str:
        F, x = ("F", self.output_form), ("x", self.input_form)
        sentences = (
            (self.empty_rows, F, "No unknown changes {}."),
            (self.unread_unknowns, x, "No row changes with {}."),
            (self.dependent_rows, F, "The rows {} are dependent."),
            (self.free_unknowns, x, "F stays the same along a direction that moves {}."),
        )
        return " ".join(
            sentence.format(entries(name, positions, form))
            for positions, (name, form), sentence in sentences
            if positions.size
        )


@np.errstate(all="ignore")
def singularity(jacobian: LiftedMatrix, input_form: Form, output_form: Form) -> Singularity | None:
    """What keeps J from full rank, to working precision. None if nothing does, or J isn't finite.

    A tall J always has dependent rows, and a wide one free unknowns, so those aren't listed.
    Raises `FactorsTooLarge` if the matrix can't be factored.
    """
    height, width = jacobian.shape
    if not (jacobian.is_finite and height and width):
        return None
    free, dependent = np.zeros(width, bool), np.zeros(height, bool)
    if height >= width:
        free = free_columns(jacobian.whole)[:width]
    if height < width or (height == width and free.any()):
        dependent = free_columns(transposed(jacobian.whole))[:height]
    if not (free.any() or dependent.any()):
        return None
    empty, unread = _disconnected(jacobian)
    # A null vector with one entry is a row or a column whose lifted terms cancel.
    for zeros, involved in (empty, dependent), (unread, free):
        if np.count_nonzero(involved & ~zeros) == 1:
            zeros |= involved
    masks = empty, unread, dependent & ~empty, free & ~unread
    return Singularity(input_form, output_form, *map(np.flatnonzero, masks))


def zero_lines(jacobian: LiftedMatrix, input_form: Form, output_form: Form) -> Singularity | None:
    """Only the rows and columns of zeros, which need no factorisation. J may have full rank."""
    empty, unread = map(np.flatnonzero, _disconnected(jacobian))
    if not (empty.size or unread.size):
        return None
    return Singularity(input_form, output_form, empty, unread, empty[:0], unread[:0])


def _disconnected(jacobian: LiftedMatrix) -> tuple[Array, Array]:
    """Masks of the rows that read no unknown, and of the unknowns that no row reads."""
    edges, inputs, outputs = jacobian.pattern.as_graph()
    edges = edges.only(jacobian.data != 0)
    return ~edges.reached(inputs)[outputs], ~edges.reversed().reached(outputs)[inputs]


def _drawn_signs(count: int) -> Array:
    """Each times a random size from 1 to 2."""
    random = np.random.default_rng(0).uniform(-1, 1, count)
    return random + np.copysign(1.0, random)


_FEW_ROWS = 10_000  # up to which seeding a generator takes much of the time
_kept_signs = lru_cache(maxsize=1)(_drawn_signs)


def random_signs(count: int) -> Array:
    return (_kept_signs if count <= _FEW_ROWS else _drawn_signs)(count)


@np.errstate(all="ignore")
def seems_singular(jacobian: LiftedMatrix, factorization: Factorization) -> bool:
    """A screen for `singularity`, by one solve with the factors of the whole lifted matrix M.

    If wᵀM = 0 to rounding and M y = b, then wᵀb is at most ε |w|ᵀ|M||y|. So for a random b, the
    terms of some row must be about 1 / ε times their sum. That holds in any units.
    """
    matrix, (height, width) = jacobian.whole, jacobian.whole.shape
    terms = jacobian.row_terms
    # The nearer b is to the rows' own units, the fewer the false alarms.
    units = terms(1.0 / jacobian.column_terms(1.0 / terms(np.ones(width))))
    if not (all_finite(units) and all_true(units)):
        return True
    b = units * random_signs(height)
    try:
        y = factorization.solve(b, refine=False)
    except np.linalg.LinAlgError:
        return True
    is_solved = np.abs(matrix @ y - b) <= _SUSPECT_RESIDUAL * units
    return not all_true(is_solved & (terms(np.abs(y)) <= SUSPECT_CANCELLATION * units))
