"""Whether each inner solve has a derivative: its answer must be a root, and a simple one.

No solver lands exactly on a multiple root, so the equation's Jacobian D is not quite singular there
and would give a large, meaningless slope. What tells is that D changes by a large share of itself
within the distance to which the root is known. That is the test in Kantorovich's theorem.
"""

import numpy as np

from lifter_runtime.errors import SINGULAR_REMEDY, InnerSolveFailed
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.factoring import SingularBlock
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.patterns import with_data
from lifter_runtime.planning.bound_plan import BoundPlan

# Over a Newton step, the slope changes by a half at a double root, and by more at a higher one.
_STEADY = 0.25
_ROUNDING = 4 * np.finfo(float).eps
_SINGULAR = "its equation is singular at its answer"


def failure_at(bound: BoundPlan, unknown: int, cause: str = _SINGULAR) -> InnerSolveFailed:
    """The error for the inner solve that has this place among the solved unknowns."""
    solver = bound.solvers[_owners(bound).take(unknown, mode="clip")]
    remedy = SINGULAR_REMEDY if solver.tolerance is None else None
    return InnerSolveFailed.of(solver.name, cause, solver.place, remedy)


def _owners(bound: BoundPlan) -> Array:
    sizes = [solver.answer.size for solver in bound.solvers]
    return np.repeat(np.arange(len(sizes)), sizes)


@np.errstate(all="ignore")
def require_regular(bound: BoundPlan, z: Array, lifted: LiftedMatrix) -> None:
    """For a plan that hides its inner solves, and so has them first in `lifted`'s D."""
    plan, solvers = bound.plan, bound.solvers
    owners = _owners(bound)

    def failure(unknown: int, cause: str) -> InnerSolveFailed:
        labels = lifted.pattern.lifts.labels  # a cut may share a block with an inner solve
        first = unknown if labels is None else int(np.argmax(labels == labels[unknown]))
        return failure_at(bound, first, cause)

    if not lifted.is_finite:
        return
    try:
        lifted.solve_lifts(np.zeros(lifted.pattern.num_lifted))
    except SingularBlock as error:
        raise failure(error.unknown, _SINGULAR) from None
    if all(solver.tolerance is None for solver in solvers):
        return
    whole, count = bound.with_hidden(z), owners.size
    errors = np.zeros((lifted.pattern.num_lifted, 2))
    errors[:count, 0] = bound.run(plan.inner_residual, bound.readable(z))
    errors[:count, 1] = _ROUNDING * (lifted.sizes @ np.abs(whole))[plan.num_rows :][:count]
    newton, noise = lifted.solve_lifts(errors)[:count].T
    blocks = _Blocks(lifted, count)

    absolute, relative = np.array([s.tolerance or (np.inf, 0.0) for s in solvers])[owners].T
    answers = whole[z.size :][:count]
    allowed = absolute + relative * blocks.largest(answers) + 1e3 * blocks.largest(noise)
    step = np.where(blocks.largest(newton) > blocks.largest(noise), -newton, noise)
    step[absolute == np.inf] = 0.0
    is_unsteady = blocks.largest(step) > 0
    for side in (1, -1):  # a kink beside the root changes the slope on one side only
        if is_unsteady.any():
            is_unsteady &= _changes_slope(bound, z, lifted, side * step, blocks)
    if is_unsteady.any():
        raise failure(int(is_unsteady.argmax()), _SINGULAR)
    # A solve inherits the errors of those that it reads, which are no fault of its own.
    slack = np.concatenate(
        [np.minimum(allowed, np.finfo(float).max), np.zeros(len(errors) - count)]
    )
    own = lifted.pattern.lifts.within_blocks
    reach = (with_data(own, np.abs(lifted.data[own.data])) @ slack)[:count]
    if (is_far := (np.abs(newton) > allowed) & (np.abs(errors[:count, 0]) > reach)).any():
        raise failure(int(is_far.argmax()), "its answer doesn't satisfy its equation")


class _Blocks:
    """The sets of solved unknowns that all depend on each other."""

    def __init__(self, lifted: LiftedMatrix, count: int) -> None:
        labels = lifted.pattern.lifts.labels
        self._labels = None if labels is None else labels[:count]

    def largest(self, values: Array) -> Array:
        """For each unknown, the largest size in its block."""
        if self._labels is None:
            return np.abs(values)
        sizes = np.zeros(self._labels.max() + 1)
        np.fmax.at(sizes, self._labels, np.abs(values))
        return sizes[self._labels]


def _changes_slope(
    bound: BoundPlan, z: Array, lifted: LiftedMatrix, step: Array, blocks: _Blocks
) -> Array:
    moved, shift = bound.readable(z).copy(), np.zeros(lifted.whole.shape[1])
    moved[z.size :][: step.size] += step
    shift[z.size :][: step.size] = step
    change = (bound.local_lifted(moved, []).whole @ shift - lifted.whole @ shift)[lifted.shape[0] :]
    response = lifted.solve_lifts(np.nan_to_num(change, posinf=0.0, neginf=0.0))[: step.size]
    return blocks.largest(response) > _STEADY * blocks.largest(step)
