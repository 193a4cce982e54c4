"""The units in which a problem is well scaled, from its point, bounds and derivatives.

Each unit is proportional to the quantity that it measures. So if an unknown, a constraint or the
objective is multiplied by a constant, the problem in these units stays the same.
"""

from dataclasses import dataclass

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.patterns import entry_rows
from lifter_runtime.solvers.optimization.candidate import Candidate

_GROWTH = 10.0  # how far a unit may exceed its unknown, unless Newton's step is longer still
_SWEEPS = 3  # from rows to the unknowns in them, for those that start at zero
# The objective's steepest slope in its unit, which makes a barrier's first weight mild.
SLOPE = 10.0
_CURVATURE_SHARE = 1e-4  # near a minimum the slopes vanish, and this much of the curvature counts
# At a zero, a length beyond this or its reciprocal comes from a singularity such as x log x.
_PLAUSIBLE = 1e30


@dataclass(frozen=True)
class Units:
    unknowns: Array
    objective: float
    constraints: Array

    @classmethod
    def at(cls, point: Candidate, unknowns: Array) -> Units:
        """A function's unit is how much it changes when the unknowns move by theirs."""
        point = point.unconstrained
        slope = _finite(abs(point.gradient) * unknowns).max()
        lengths = point.extended(unknowns)
        curvature = (lengths * (abs(point.hessian) @ lengths))[: unknowns.size].max()
        objective = _first(max(slope, _CURVATURE_SHARE * curvature), abs(point.objective), 1.0)
        terms = (point.magnitudes @ lengths)[1 : point.values.size]
        constraints = _first(np.maximum(terms, _distances(point)), 1.0)
        return cls(unknowns, float(objective) / SLOPE, constraints)


def unknown_units(point: Candidate, sizes: Array, earlier: Array | None = None) -> Array:
    """How far each unknown must move to matter as much as the others do, and at least its size.

    `sizes` is |x|, with zero for an unknown that starts at zero. `earlier` are the last units.
    """
    point = point.unconstrained
    slope, curvature = abs(point.gradient), abs(point.hessian.diagonal()[: sizes.size])
    newton = slope / curvature
    is_zero = sizes == 0

    def plausible(lengths: Array) -> Array:
        is_singular = is_zero & ~((lengths > 1 / _PLAUSIBLE) & (lengths < _PLAUSIBLE))
        return np.where(is_singular, 0.0, _finite(lengths))

    known = _first(sizes, plausible(newton), 0.0)
    to_mend = np.zeros(sizes.size) if known.any() else plausible(_by_violations(point))
    known = _first(known, to_mend, 0.0)
    changes = _finite(known * (slope + curvature * known))
    changes = changes[changes > 0]
    typical = np.quantile(changes, 0.5, method="higher") if changes.size else abs(point.objective)
    by_objective = plausible(_reach(slope, curvature, typical))
    by_curvature = np.where(curvature > 0, by_objective, 0.0)
    known = _first(sizes, by_curvature, 0.0)
    for _ in range(_SWEEPS):
        by_rows = plausible(_by_rows(point, known))
        known = _first(known, by_rows, 0.0)
        if known.all():
            break

    bounds = point.statement.bounds
    width = bounds.upper - bounds.lower
    last_resort = _first(width, abs(bounds.lower), abs(bounds.upper), 1.0)
    most = np.fmax(np.where(is_zero, np.inf, _GROWTH * sizes), _finite(newton))
    if earlier is not None:
        last_resort, most = earlier, np.fmax(most, earlier)
    lengths = _first(
        by_curvature, by_rows, to_mend, by_objective, sizes if earlier is None else 0.0
    )
    lengths = np.minimum(_first(lengths, last_resort), most)
    return _first(np.maximum(np.minimum(lengths, width), sizes), last_resort)


def _reach(slope: Array, curvature: Array, change: float) -> Array:
    """The length at which slope * length + curvature * length² = change."""
    return 2 * change / (slope + np.sqrt(slope**2 + 4 * curvature * change))


def _by_violations(point: Candidate) -> Array:
    """The move that changes the violated constraints by about as much as they are violated."""
    limits, values = point.statement.limits, point.constraints
    weights = np.append(0.0, _finite(1 / (values - np.clip(values, limits.lower, limits.upper))))
    hessian = point.system.hessian(point.z, point.lifted.with_multipliers(weights))
    slope = point.lifted.transposed_times(weights)
    return _reach(abs(slope), abs(hessian.diagonal()[: slope.size]), 1.0)


def _by_rows(point: Candidate, known: Array) -> Array:
    """The move that changes a constraint by a typical term: the geometric mean over them all."""
    matrix, count = point.magnitudes, point.values.size
    lengths = point.extended(known)
    rows = entry_rows(matrix)
    terms = matrix.data * lengths[matrix.indices]
    sizes = np.bincount(rows, terms, matrix.shape[0])
    sizes = sizes / np.bincount(rows, terms > 0, matrix.shape[0])
    sizes[0], sizes[1:count] = (
        0.0,
        _first(np.fmax(sizes[1:count], point.violations), _distances(point), 0.0),
    )
    logarithms = np.log(sizes[rows] / matrix.data)
    is_known = lengths[matrix.indices] > 0
    usable = abs(logarithms) < np.where(is_known, np.inf, np.log(_PLAUSIBLE))
    columns = matrix.indices[usable]
    total = np.bincount(columns, logarithms[usable], lengths.size)
    return np.exp(total / np.bincount(columns, minlength=lengths.size))[: known.size]


def _distances(point: Candidate) -> Array:
    """From each constraint to its nearer limit."""
    limits, values = point.statement.limits, point.constraints
    return _finite(np.minimum(abs(values - limits.lower), abs(limits.upper - values)))


def _first(*choices: Array | float) -> Array:
    """In each place, the first choice that is positive and finite, or else the last."""
    chosen = np.asarray(choices[-1])
    for choice in choices[-2::-1]:
        chosen = np.where((choice > 0) & (choice < np.inf), choice, chosen)
    return chosen


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)
