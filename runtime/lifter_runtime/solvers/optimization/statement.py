"""The user's objective, bounds and constraints, in any of SciPy's forms, as one function."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from scipy.sparse import csr_array

from lifter_runtime import costs
from lifter_runtime.api.arguments import Unknown
from lifter_runtime.api.system import System
from lifter_runtime.errors import SizeChanged
from lifter_runtime.graph.index import Array
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.solvers.box import has_pairs_by_name, limits
from lifter_runtime.tracing.adapters import product, stacked
from lifter_runtime.tracing.nesting import Form, Nesting, entry, is_named, shaped
from lifter_runtime.tracing.trace import Call

# How far a start is moved off a bound, in its unit. Interior-point solvers go as far themselves.
_MARGIN = 1e-2
_LEAST_MARGIN = 1e-150  # beside a bound of zero: its square and reciprocal are still numbers
_ROOM_LEFT = 1e-8  # the share of the way to a bound that a step leaves


@dataclass(frozen=True)
class Range:
    """lower <= values <= upper."""

    lower: Array
    upper: Array

    @cached_property
    def num_inequalities(self) -> int:
        is_limited = np.isfinite(self.lower) | np.isfinite(self.upper)
        return int(np.count_nonzero(is_limited & (self.lower < self.upper)))

    def violation(self, values: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return np.maximum(np.maximum(self.lower - values, values - self.upper), 0.0)

    def room(self, values: Array, direction: Array) -> Array:
        """How far each value is from the limit in its direction."""
        with np.errstate(invalid="ignore"):
            return np.maximum(np.where(direction > 0, self.upper - values, values - self.lower), 0)

    def inside(self, values: Array, margins: Array) -> Array:
        """Values on a limit, moved off it by at most a small share of the range."""
        margins = np.minimum(margins, _MARGIN * (self.upper - self.lower))
        return values + margins * (values == self.lower) - margins * (values == self.upper)

    def kept(self, values: Array) -> Array:
        """The nearest values strictly inside. Functions are often undefined on their bounds."""
        return np.clip(values, *self._interior)

    def stepped(self, values: Array, move: Array) -> Array:
        """values + move, except that each stops just short of its limit."""
        room = (1 - _ROOM_LEFT) * self.room(values, move)
        return self.kept(values + np.clip(move, -room, room))

    @cached_property
    def _interior(self) -> tuple[Array, Array]:
        lower, upper = np.nextafter(self.lower, self.upper), np.nextafter(self.upper, self.lower)
        margin = np.where(self.lower < self.upper, _LEAST_MARGIN, 0.0)
        return lower + margin, upper - margin

    def extended(self, count: int, width: float) -> Range:
        """With `count` more values, each within `width` of zero."""
        more = np.full(count, width)
        return Range(np.concatenate([self.lower, 0.0 - more]), np.concatenate([self.upper, more]))


class Statement:
    """Minimise F[0] for x in `bounds` and F[1:] in `limits`. F is traced at `first_point`."""

    def __init__(
        self, objective: Call, x0: Array, bounds: Any, constraints: Any, auto: bool, may_apply: bool
    ) -> None:
        if not np.isfinite(x0).all():
            raise ValueError("x0 must be finite")
        self.shape, self.form = x0.shape, objective.input_form(x0.shape)
        self.bounds = _bounds(bounds, self.form)
        self.x0 = np.clip(x0.ravel(), self.bounds.lower, self.bounds.upper)
        self.first_point = self.well_inside(np.where(self.x0 == 0, 1.0, abs(self.x0)))
        if isinstance(constraints, Mapping) or not isinstance(constraints, Iterable):
            constraints = [] if constraints is None else [constraints]
        given = [_constraint(each, x0.size) for each in constraints]
        calls = [objective, *[call for call, _, _ in given]]
        fields = tuple((c.function, c.args, dict(c.kwargs), c.place) for c in calls)
        sizes: list[int] = []
        box = self.bounds.lower, self.bounds.upper
        self.call = Call(stacked, (fields, sizes), {}, 0, box, nesting=objective.nesting)
        may_apply &= x0.size > costs.FORMED_HESSIAN
        self._mode = Mode(auto=auto, curvature=auto, operators=True)
        self.system = self.with_names = self._freeze(self.first_point)
        # Whether its Hessian is only multiplied by. Lifted names are then no help.
        self.is_applied = may_apply and self.system.has_operators
        if self.is_applied and self.system.shape[1] > x0.size:
            self._mode = Mode(named=False, operators=True)
            self.system = self._freeze(self.first_point)
        if sizes[0] != 1:
            raise ValueError(f"the objective must be a scalar, but it has {sizes[0]:,} values")
        ranges = [
            _range(*self._limits_of(*constraint), size, f"constraint {number}")
            for number, (constraint, size) in enumerate(zip(given, sizes[1:], strict=True))
        ]
        self.limits = Range(
            np.concatenate([[], *[each.lower for each in ranges]]),
            np.concatenate([[], *[each.upper for each in ranges]]),
        )

    def _limits_of(self, call: Call, lower: Any, upper: Any) -> tuple[Any, Any]:
        """Limits that are given by field are ravelled as the constraint's values are."""
        if not (is_named(lower) or is_named(upper)):
            return lower, upper
        values = call.plain_at(shaped(self.first_point.copy(), self.form))
        return limits((lower, upper), call.output_form(values.shape), are_pairs=False)

    @property
    def num_inequalities(self) -> int:
        return self.bounds.num_inequalities + self.limits.num_inequalities

    def well_inside(self, units: Array) -> Array:
        """x0, moved off its bounds by an amount in these units."""
        return self.bounds.inside(self.x0, _MARGIN * units)

    def tried(self, system: System, x: Array) -> Array:
        """F at a point of our own choosing, and NaN if the functions have no value there."""
        if np.isfinite(x).all():
            with suppress(Exception):
                system, z = self.lift(system, x)
                return system.residual(z)[: system.num_outputs]
        return np.full(system.num_outputs, np.nan)

    def names(self, sizes: Array) -> str:
        """The unknown that has the largest of these sizes, by its index in x's own shape."""
        return entry("x", int(np.argmax(sizes)), self.form)

    def lift(self, system: System, x: Array) -> tuple[System, Array]:
        """A system and its z at x: the given system, unless the unknowns are others there."""
        try:
            return system, system.expand(x)
        except SizeChanged:
            system = self._freeze(x)
            return system, system.expand(x)

    def _freeze(self, x: Array) -> System:
        return System(self.call, x.reshape(self.shape), self._mode)


def _constraint(given: Any, size: int) -> tuple[Call, Any, Any]:
    if isinstance(given, NonlinearConstraint):
        return Unknown(given.fun, None).with_others((), None), given.lb, given.ub
    if isinstance(given, LinearConstraint):
        matrix = csr_array(given.A, dtype=float)
        if matrix.shape[1] != size:
            raise ValueError(
                f"a LinearConstraint has {matrix.shape[1]:,} columns, but x has {size:,} values"
            )
        return Call(product, (matrix,), {}, 0), given.lb, given.ub
    if not isinstance(given, Mapping):
        raise TypeError(
            "a constraint must be a NonlinearConstraint, a LinearConstraint or a dict such as "
            f"{{'type': 'eq', 'fun': f}}, not {type(given).__name__}"
        )
    kind = str(given.get("type")).lower()
    if kind not in ("eq", "ineq") or "fun" not in given:
        raise ValueError("a constraint's dict needs a 'fun', and a 'type' of 'eq' or 'ineq'")
    args = given.get("args", ())
    args = tuple(args) if isinstance(args, list) else args  # SciPy unpacks a list here
    call = Unknown(given["fun"], given.get("wrt")).with_others(args, given.get("kwargs"))
    return call, 0.0, 0.0 if kind == "eq" else np.inf


def _nested_bounds(given: Any, nesting: Nesting) -> Range:
    """A pair for each field, or a lower and an upper x, or else SciPy's for the ravelled x."""
    is_listed = isinstance(given, (list, tuple)) and not is_named(given)
    is_by_name = has_pairs_by_name(given, nesting)
    if is_by_name or isinstance(given, Bounds) or (is_listed and any(map(is_named, given))):
        is_sides = not is_by_name and (not is_listed or nesting.root_class not in (list, tuple))
        return _range(*limits(given, nesting, are_pairs=not is_sides), nesting.size, "bounds")
    if is_listed and nesting.root_class in (list, tuple) and 0 < len(given) != nesting.size:
        return _range(*limits(given, nesting, are_pairs=True), nesting.size, "bounds")
    if is_listed and nesting.tree is None and 2 * len(given) == nesting.size:  # one complex array
        return _range(*limits(zip(*given, strict=True), nesting, False), nesting.size, "bounds")
    return _bounds(given, (nesting.size,))


def _bounds(given: Any, shape: Form) -> Range:
    if isinstance(shape, Nesting):
        return _nested_bounds(given, shape)
    size = int(np.prod(shape))
    if given is None:
        return _range(-np.inf, np.inf, size, "bounds")
    if isinstance(given, Bounds):
        sides = [np.asarray(side) for side in (given.lb, given.ub)]
        if len(shape) > 1:
            sides = [s if s.size == size else np.broadcast_to(s, shape) for s in sides]
        return _range(sides[0], sides[1], size, "bounds")
    pairs = np.array(list(given) if isinstance(given, Iterable) else given, dtype=object)
    if pairs.size == 0:
        return _bounds(None, shape)
    if pairs.shape == (size, 2, 1):  # SciPy takes an array of one value for a limit
        pairs = pairs[..., 0]
    if pairs.ndim < 2 or pairs.shape[-1] != 2:
        raise ValueError("bounds must be a Bounds, or a (lower, upper) pair for each value of x")
    return _range(pairs[..., 0], pairs[..., 1], size, "bounds")


def _range(lower: Any, upper: Any, size: int, name: str) -> Range:
    sides = []
    for given, missing in ((lower, -np.inf), (upper, np.inf)):
        side = np.ravel(given)
        if side.dtype == object:
            side = np.array([missing if v is None else np.asarray(v).item() for v in side])
        if side.size not in (1, size):
            raise ValueError(f"{name}: there are {side.size:,} limits for {size:,} values")
        sides.append(np.broadcast_to(side, size).astype(float))
    lower, upper = sides
    empty = np.flatnonzero(~(lower <= upper) | (lower == np.inf) | (upper == -np.inf))
    if empty.size:
        i = empty[0]
        raise ValueError(f"{name}: no number lies between {lower[i]} and {upper[i]}, at index {i}")
    return Range(lower, upper)
