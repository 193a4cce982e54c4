"""Slopes in a parameter whose very value the function singles out, as by `if source != 0`.

The operations on that path don't show how G changes. The formula that holds beside it does, if it
meets G there.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.checking.parameters import steps_by_leaf
from lifter_runtime.errors import SizeChanged, TraceError
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import PARAMETERS
from lifter_runtime.linalg.patterns import as_pattern, entry_keys, entry_rows, ones_like, with_data
from lifter_runtime.planning.branch import Branch
from lifter_runtime.planning.slopes import parameter_jacobian
from lifter_runtime.tracing.nesting import Nesting

_TINY = 1e-7  # the share of a step over which only a special case leaves its path
_SAME = 1e-6  # the relative error of a slope that is the mean of those a step away
_ROUNDING = 1e-13  # of a row's terms
_UNEXPLAINED = 0.01  # the share of a row's change that its slopes may miss


def with_special_cases(
    matrix: csr_array,
    branch: Branch,
    z: Array,
    nesting: Nesting,
    branch_at: Callable[[Array], Branch],
    terms: Callable[[], Array],
) -> csr_array:
    """A branch's slopes in the parameters, with true columns for those that it singles out.

    `branch_at` gives the branch at z for other values, and `terms` the size of each row's terms.
    """
    steps = steps_by_leaf(nesting, branch.numbers[PARAMETERS])
    if not (branch.doubted or _is_singled_out(branch, z, steps)):
        return matrix
    for number, (leaf, span) in enumerate(nesting.spans()):
        step = np.zeros(steps.size)
        step[span] = steps[span]
        if step.any() and (number in branch.doubted or _is_singled_out(branch, z, step)):
            found = _from_around(matrix, branch, z, step, branch_at, _ROUNDING * terms())
            if found is None:
                raise TraceError(
                    f"the function has no derivative in {leaf.path} here: it changes by taking "
                    "other branches, as bisection or a search of a table does. Make the searched "
                    "value an unknown with its own equation, or find it with scipy.optimize.brentq."
                )
            matrix = found
    return matrix


def _is_singled_out(branch: Branch, z: Array, step: Array) -> bool:
    values = branch.numbers[PARAMETERS]
    return not any(branch.at(values + share * step).holds(z) for share in (_TINY, -_TINY))


class _Neighbour(NamedTuple):
    step: Array
    change: Array  # of G
    slopes: csr_array
    slopes_here: csr_array  # by its formula, at the special value


@np.errstate(all="ignore")
def _from_around(
    matrix: csr_array,
    branch: Branch,
    z: Array,
    step: Array,
    branch_at: Callable[[Array], Branch],
    rounding: Array,
) -> csr_array | None:
    """The matrix with new columns for the parameters that `step` moves, or None if G has none."""
    values, value = branch.numbers[PARAMETERS], branch.residual(z)
    sides = []
    for move in (step, -step):
        try:
            other = branch_at(values + move)
        except TraceError, SizeChanged, MemoryError:
            raise
        except Exception:  # the function isn't defined there
            continue
        if np.isfinite(change := other.residual(z) - value)[np.isfinite(value)].all():
            slopes = parameter_jacobian(other, z)
            sides.append(_Neighbour(move, change, slopes, parameter_jacobian(other.at(values), z)))
    if not sides:
        return matrix
    pattern = as_pattern(sum((ones_like(side.slopes) for side in sides), ones_like(matrix)))
    keys, rows = entry_keys(pattern), entry_rows(pattern)

    def spread(part: csr_array) -> Array:
        data = np.zeros(keys.size)
        data[keys.searchsorted(entry_keys(part))] = part.data
        return data

    is_moved = step[pattern.indices] != 0

    def times(data: Array, vector: Array) -> Array:
        return with_data(pattern, np.where(is_moved, data, 0.0)) @ vector

    beside = np.array([spread(side.slopes) for side in sides])
    exact = np.mean([spread(side.slopes_here) for side in sides], axis=0)
    # Where the formula is 0 / 0, or nearly so, the mean of the two sides is its limit.
    mean = beside.mean(axis=0)
    gap = np.ptp(beside, axis=0) + _SAME * np.abs(mean) if len(sides) > 1 else np.inf
    is_sound = np.isfinite(exact) & (np.abs(exact - mean) <= gap)
    slopes = np.where(is_sound, exact, mean)

    # Each side's change must be what the slopes along the way add up to.
    missed = [s.change - times(b + slopes, s.step) / 2 for s, b in zip(sides, beside, strict=True)]
    allowed = (
        rounding
        + _ROUNDING * np.abs(value)
        + sum(times(_UNEXPLAINED * np.abs(b) + np.abs(b - slopes), np.abs(step)) for b in beside)
    )
    jumps = (np.abs(missed) > allowed).any(axis=0)
    # A row with one special value, as at `if order == 2`, is constant on the side that it takes.
    if (jumps & (np.ptp(missed, axis=0) > 2 * allowed)).any():
        return None
    return with_data(pattern, np.where(is_moved & ~jumps[rows], slopes, spread(matrix)))
