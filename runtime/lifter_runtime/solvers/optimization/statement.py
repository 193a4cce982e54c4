"""The user's objective, bounds and constraints, in any of SciPy's forms, as one function."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from scipy.sparse import csr_array

from lifter_runtime.api.arguments import Unknown
from lifter_runtime.api.system import System
from lifter_runtime.errors import SizeChanged
from lifter_runtime.graph.index import Array
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.tracing.adapters import product, stacked
from lifter_runtime.tracing.trace import Call

# How far inside its bounds a start is moved. Interior-point solvers go as far themselves.
_MARGIN = 1e-2


@dataclass(frozen=True)
class Range:
    """lower <= values <= upper."""

    lower: Array
    upper: Array

    def violation(self, values: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return np.maximum(np.maximum(self.lower - values, values - self.upper), 0.0)

    def room(self, values: Array, direction: Array) -> Array:
        """How far each value is from the limit in its direction."""
        with np.errstate(invalid="ignore"):
            return np.maximum(np.where(direction > 0, self.upper - values, values - self.lower), 0)

    def extended(self, count: int, width: float) -> Range:
        """With `count` more values, each within `width` of zero."""
        more = np.full(count, width)
        return Range(np.concatenate([self.lower, 0.0 - more]), np.concatenate([self.upper, more]))


class Statement:
    """Minimise F[0] for x in `bounds` and F[1:] in `limits`. F is first traced at `start`."""

    def __init__(
        self, objective: Call, x0: Array, bounds: Any, constraints: Any, auto: bool
    ) -> None:
        if not np.isfinite(x0).all():
            raise ValueError("x0 must be finite")
        self.shape, self.bounds = x0.shape, _bounds(bounds, x0.shape)
        self.start = _inside(x0.ravel(), self.bounds)
        if isinstance(constraints, Mapping) or not isinstance(constraints, Iterable):
            constraints = [] if constraints is None else [constraints]
        given = [_constraint(each, x0.size) for each in constraints]
        calls = [objective, *[call for call, _, _ in given]]
        fields = tuple((c.function, c.args, dict(c.kwargs), c.place) for c in calls)
        sizes: list[int] = []
        self._call = Call(stacked, (fields, sizes), {}, 0, (self.bounds.lower, self.bounds.upper))
        self._mode = Mode(auto=auto, curvature=auto)
        self.system = self._freeze(self.start)
        if sizes[0] != 1:
            raise ValueError(f"the objective must be a scalar, but it has {sizes[0]:,} values")
        ranges = [
            _range(lower, upper, size, f"constraint {number}")
            for number, ((_, lower, upper), size) in enumerate(zip(given, sizes[1:], strict=True))
        ]
        self.limits = Range(
            np.concatenate([[], *[each.lower for each in ranges]]),
            np.concatenate([[], *[each.upper for each in ranges]]),
        )

    def lift(self, system: System, x: Array) -> tuple[System, Array]:
        """A system and its z at x: the given system, unless the unknowns are others there."""
        try:
            return system, system.expand(x)
        except SizeChanged:
            system = self._freeze(x)
            return system, system.expand(x)

    def _freeze(self, x: Array) -> System:
        return System(self._call, x.reshape(self.shape), self._mode)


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


def _bounds(given: Any, shape: tuple[int, ...]) -> Range:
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


def _inside(x: Array, bounds: Range) -> Array:
    """Functions are often undefined on their bounds, as log(x) is."""
    x = np.clip(x, bounds.lower, bounds.upper)
    margin = _MARGIN * np.minimum(np.maximum(abs(x), 1.0), bounds.upper - bounds.lower)
    return x + margin * (x == bounds.lower) - margin * (x == bounds.upper)
