"""The user's function as a solver sees it."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.api.arguments import Unknown, as_vector
from lifter_runtime.api.system import System
from lifter_runtime.diagnosis.effort import is_quick_to_factor
from lifter_runtime.diagnosis.nans import first_nan
from lifter_runtime.diagnosis.rank import Singularity, singularity, zero_lines
from lifter_runtime.errors import PatternChanged, SizeChanged
from lifter_runtime.graph.index import Array
from lifter_runtime.kernels.rounding import underflows
from lifter_runtime.lifts import Wrt
from lifter_runtime.linalg.vectors import all_finite
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.solvers.box import Box
from lifter_runtime.solvers.operators import OperatorModel, is_applied, suits_products
from lifter_runtime.solvers.points import LocalModel, Point
from lifter_runtime.tracing.nesting import Form, entry, has_complex
from lifter_runtime.tracing.trace import Call, inside_bounds

if TYPE_CHECKING:
    from lifter_runtime.planning.following import RootFollower

# The two ways in which the math module words a domain error.
_DOMAIN_ERRORS = ("math domain error", "expected a ")
_UNDERFLOW = 1e-295
# An inner solver's error is a smaller share of F's change than this, and another root a larger one.
_SAME_ROOT = 1e-3


class Astray(Exception):
    """Following the inner roots has led to others than the function itself finds."""


class Problem:
    """Evaluates f inside its bounds, and freezes it again if a branch changes what is lifted."""

    _follower: RootFollower | None = None
    may_apply = True  # whether a Jacobian with operators needn't be formed
    _applied: OperatorModel | None = None
    _with_names: System | None = None

    def __init__(self, call: Call, x: Array, bounds: Any, auto: bool) -> None:
        from lifter_runtime.planning.following import RootFollower

        self._prepare(call.input_form(x.shape), x, bounds)
        self.model: Any = replace(call, bounds=self.box)
        self.auto = auto
        self._begin(x)
        self._follower = RootFollower() if self.start.system.has_inner_solves else None

    def _prepare(self, form: Form, x: Array, bounds: Any) -> None:
        if fault := _not_finite("x0", x.ravel(), form):
            raise ValueError(f"x0 is not finite: {fault}")
        self.form, self.box = form, Box.around(x.ravel(), form, bounds)
        self._shape, self._order = x.shape, "C" if x.flags.c_contiguous else "F"
        self._matrix: tuple[System, csr_array] | None = None

    def _begin(self, x: Array) -> None:
        self.start = self._first_point(x.ravel())
        if fault := _not_finite("F", self.start.F, self.start.system.output_form):
            cause = self.nan_cause(x) or "Start elsewhere."
            raise ValueError(f"F is not finite at x0: {fault}. {cause}")

    def at(self, x: Array, near: Point, refreeze: bool = True) -> Point | None:
        """The consistent point at x, or None if F is not defined and finite there."""
        if not all_finite(x):
            return None
        x = self.box.clip(x) if self.box else x

        def evaluate() -> Point | None:
            try:
                if self._follower is not None and near.consistent:
                    near.system.follow(self._follower, near.z, x)
                return _consistent_point(near.system, x)
            except SizeChanged:
                return self._frozen_at(x) if refreeze else None

        point = _unless_undefined(evaluate)
        fits = point is not None and point.F.size == near.F.size and math.isfinite(point.norm)
        return point if fits else None

    def at_lifted(self, z: Array, near: Point) -> Point | None:
        """The point at z, whose u is free, or None if G is not defined and finite there."""
        point = _unless_undefined(lambda: Point(near.system, z, near.system.residual(z), False))
        return point if point is not None and all_finite(point.G) else None

    def beside(self, point: Point, move: Array) -> Point | None:
        """A probe of the same system. An entry that would leave its bounds moves the other way."""
        return self.at(inside_bounds(self.box, point.x, point.x + move), point, refreeze=False)

    def linearize(self, point: Point, reuse: bool = True) -> LocalModel:
        """With `reuse`, it overwrites the matrix of the last model that was made so."""
        system, last = point.system, self._matrix
        if is_applied(system) and self.may_apply:
            self._applied = OperatorModel(point, self._applied)
            return self._applied
        if not reuse:
            return LocalModel(point, system.jacobian(point.z))
        try:
            matrix = system.jacobian(point.z, out=last[1] if last and last[0] is system else None)
        except PatternChanged:
            matrix = system.jacobian(point.z)
        self._matrix = system, matrix
        return LocalModel(point, matrix)

    def plain(self, point: Point) -> Array:
        """F by the user's function itself."""
        if not self.has_followed:
            return self.model.plain(self.shaped(point.x)).copy()
        plain = np.full(point.F.size, np.nan)
        with suppress(ArithmeticError, ValueError, RuntimeError):
            plain = self.model.plain(self.shaped(point.x)).copy()
        allowed = _SAME_ROOT * np.abs(self.start.F - point.F).max()
        if plain.size != point.F.size or not np.abs(plain - point.F).max() <= allowed:
            raise Astray
        return plain

    @property
    def has_followed(self) -> bool:
        """Whether inner roots have been followed, and not found by the user's own solver."""
        return self._follower is not None and self._follower.has_moved

    def stop_following(self, point: Point) -> None:
        self._follower = None
        for system in (self.start.system, point.system):
            system.forget_followed()

    def has_underflowed(self, point: Point) -> bool:
        """Whether a row has become zero, with its slope, only because floats can't be smaller."""
        vanished = (np.abs(point.F) < _UNDERFLOW) & (np.abs(self.start.F) >= _UNDERFLOW)
        if vanished.any():
            local = self.linearize(point)
            vanished &= (local.sizes @ np.ones(point.z.size))[: local.rows] < _UNDERFLOW
        return bool(vanished.any()) and point.system.examine(point.z, underflows)

    def contradiction(self, point: Point, plain: Array, local: LocalModel) -> Point | None:
        """The function frozen anew, if it has changed. `local` is from beside the point."""
        if np.array_equal(plain, point.F):
            return None
        allowed = 2 * local.floor + 1e-9 * np.abs(point.F)
        if (np.abs(plain - point.F) <= allowed).all():
            return None
        if self.has_followed:  # the user's solver is less exact, and its answers are what count
            self.stop_following(point)
            if exact := self.at(point.x, point):
                return exact
        # Freezing checks the trace against plain calls, and knows float32 from a difference.
        fresh = self._frozen_at(point.x)
        return None if (np.abs(fresh.F - point.F) <= allowed).all() else fresh

    def why_not_finite(self, local: LocalModel) -> str:
        cause = self.nan_cause(self.shaped(local.point.x))
        return f"{local.fault} {cause}" if cause else str(local.fault)

    def singularity(self, local: LocalModel, at_any_cost: bool = False) -> Singularity | None:
        if isinstance(local, OperatorModel):
            return None
        find = singularity if at_any_cost or is_quick_to_factor(local.matrix) else zero_lines
        with suppress(MemoryError):  # which mustn't take the place of a result
            return find(local.jacobian, self.form, local.point.system.output_form)
        return None

    def without_overflowing_lifts(self, point: Point) -> Point | None:
        """The function frozen here, if that drops an automatic lift."""
        if not (self.auto and point.z.size > point.x.size):
            return None
        fresh = _unless_undefined(lambda: self._frozen_at(point.x))
        return fresh if fresh and fresh.z.size < point.z.size else None

    def shaped(self, x: Array) -> Array:
        order: Any = self._order
        return np.asarray(x.reshape(self._shape), order=order)

    def _frozen_at(self, x: Array) -> Point:
        system = System(self.model, self.shaped(x), Mode(auto=self.auto, operators=True))
        if suits_products(system) and not is_applied(system):
            self._with_names = system
            system = System(self.model, self.shaped(x), Mode(named=False, operators=True))
        return _consistent_point(system, x)

    def lifted(self, point: Point) -> dict[str, Any]:
        """The value of each lifted name."""
        if self._with_names is None or not is_applied(point.system):
            return point.system.split(point.z)[1]
        return self._with_names.split(self._with_names.expand(point.x))[1]

    _first_point = _frozen_at

    def nan_cause(self, x: Array) -> str | None:
        return first_nan(self.model, x)


class SystemProblem(Problem):
    """A `System` in place of the function. It was checked when frozen, and can't change since."""

    def __init__(self, system: System, x: Array, bounds: Any) -> None:
        self._prepare(system.input_form, x, bounds)
        self.model, self.auto = system.within(self.box), system.shape[1] > system.num_inputs
        self._begin(x)

    def plain(self, point: Point) -> Array:
        return point.F.copy()

    def _first_point(self, x: Array) -> Point:
        try:
            return _consistent_point(self.model, x)
        except SizeChanged:
            return self._frozen_at(x)

    def _frozen_at(self, x: Array) -> Point:
        return _consistent_point(self.model.frozen_at(self.shaped(x)), x)

    def nan_cause(self, x: Array) -> str | None:
        call = self.model.as_call()
        return call and first_nan(call, x)


def problem_of(
    f: Callable[..., Any] | System,
    x0: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    wrt: Wrt,
    bounds: Any,
    auto: bool,
) -> Problem:
    """From the arguments of `solve` or `least_squares`."""
    if not isinstance(f, System):
        return Problem(*Unknown(f, wrt).at(x0, args, kwargs, "x0", True), bounds, auto)
    if not (isinstance(args, tuple) and not args) or kwargs or wrt is not None:
        raise TypeError(
            "a System takes no args, kwargs or wrt. Give those to freeze, and new values of its "
            "parameters to System.at"
        )
    x = as_vector(x0, f.input_form, "x0")
    if x.size != f.num_inputs:
        raise ValueError(f"x0 has {x.size:,} values, but the system needs {f.num_inputs:,}")
    return SystemProblem(f, np.asarray(x.reshape(f.input_shape), order=f.input_order), bounds)


def require_square(problem: Problem, caller: str) -> None:
    unknowns, equations = problem.start.x.size, problem.start.F.size
    if equations != unknowns:
        advice = ". For a best fit, use least_squares" if equations > unknowns else ""
        if has_complex(problem.start.system.output_form) != has_complex(problem.form):
            advice = ". A complex number counts as two: make x0 and F both complex, or neither"
        raise ValueError(
            f"{caller} needs a square system, but f gives {equations} equations "
            f"for {unknowns} unknowns{advice}"
        )


def _consistent_point(system: System, x: Array) -> Point:
    z = system.expand(x)
    G = system.residual(z)
    G[system.num_outputs :] = 0.0
    return Point(system, z, G, True)


def _unless_undefined(evaluate: Callable[[], Point | None]) -> Point | None:
    """A trial point may lie outside f's domain. Any other exception is for the user to see."""
    try:
        return evaluate()
    except ArithmeticError, np.linalg.LinAlgError, SizeChanged:
        return None
    except ValueError as error:
        if str(error).startswith(_DOMAIN_ERRORS):
            return None
        raise


def _not_finite(name: str, values: Array, form: Form) -> str | None:
    if all_finite(values):
        return None
    first = int(np.isfinite(values).argmin())
    which = f"entry {first}" if isinstance(form, tuple) else entry(name, first, form)
    return f"{which} is {values[first]}"
