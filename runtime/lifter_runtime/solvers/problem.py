"""The user's function as a solver sees it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.api.system import System
from lifter_runtime.diagnosis.effort import is_quick_to_factor
from lifter_runtime.diagnosis.nans import first_nan
from lifter_runtime.diagnosis.rank import Singularity, singularity, zero_lines
from lifter_runtime.errors import PatternChanged, SizeChanged
from lifter_runtime.graph.index import Array
from lifter_runtime.kernels.rounding import underflows
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.solvers.box import Box
from lifter_runtime.solvers.points import LocalModel, Point
from lifter_runtime.tracing.nesting import Form, entry
from lifter_runtime.tracing.trace import Call

# The two ways in which the math module words a domain error.
_DOMAIN_ERRORS = ("math domain error", "expected a ")
_UNDERFLOW = 1e-295


class Problem:
    """Evaluates f inside its bounds, and freezes it again if a branch changes what is lifted."""

    def __init__(self, call: Call, x: Array, bounds: Any, auto: bool) -> None:
        self.form = call.input_form(x.shape)
        if fault := _not_finite("x0", x.ravel(), self.form):
            raise ValueError(f"x0 is not finite: {fault}")
        self.box = Box.around(x.ravel(), self.form, bounds)
        self._call, self._mode = replace(call, bounds=self.box), Mode(auto=auto)
        self._shape, self._order = x.shape, "C" if x.flags.c_contiguous else "F"
        self._matrix: tuple[System, csr_array] | None = None
        self.start = self._frozen_at(x.ravel())
        if fault := _not_finite("F", self.start.F, self.start.system.output_form):
            cause = first_nan(self._call, x) or "Start elsewhere."
            raise ValueError(f"F is not finite at x0: {fault}. {cause}")

    def at(self, x: Array, near: Point, refreeze: bool = True) -> Point | None:
        """The consistent point at x, or None if F is not defined and finite there."""
        if not np.isfinite(x).all():
            return None
        x = self.box.clip(x) if self.box else x

        def evaluate() -> Point | None:
            try:
                return _consistent_point(near.system, x)
            except SizeChanged:
                return self._frozen_at(x) if refreeze else None

        point = _unless_undefined(evaluate)
        fits = point is not None and point.F.size == near.F.size and np.isfinite(point.norm)
        return point if fits else None

    def at_lifted(self, z: Array, near: Point) -> Point | None:
        """The point at z, whose u is free, or None if G is not defined and finite there."""
        point = _unless_undefined(lambda: Point(near.system, z, near.system.residual(z), False))
        return point if point is not None and np.isfinite(point.G).all() else None

    def beside(self, point: Point, move: Array) -> Point | None:
        """A probe of the same system. An entry that would leave its bounds moves the other way."""
        return self.at(self._call.inside_bounds(point.x, point.x + move), point, refreeze=False)

    def linearize(self, point: Point, reuse: bool = True) -> LocalModel:
        """With `reuse`, it overwrites the matrix of the last model that was made so."""
        system, last = point.system, self._matrix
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
        return self._call.plain(self._shaped(point.x)).copy()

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
        # Freezing checks the trace against plain calls, and knows float32 from a difference.
        fresh = self._frozen_at(point.x)
        return None if (np.abs(fresh.F - point.F) <= allowed).all() else fresh

    def why_not_finite(self, local: LocalModel) -> str:
        cause = first_nan(self._call, self._shaped(local.point.x))
        return f"{local.fault} {cause}" if cause else str(local.fault)

    def singularity(self, local: LocalModel, at_any_cost: bool = False) -> Singularity | None:
        find = singularity if at_any_cost or is_quick_to_factor(local.matrix) else zero_lines
        with suppress(MemoryError):  # which mustn't take the place of a result
            return find(local.jacobian, self.form, local.point.system.output_form)
        return None

    def without_overflowing_lifts(self, point: Point) -> Point | None:
        """The function frozen here, if that drops an automatic lift."""
        if not (self._mode.auto and point.z.size > point.x.size):
            return None
        fresh = _unless_undefined(lambda: self._frozen_at(point.x))
        return fresh if fresh and fresh.z.size < point.z.size else None

    def _shaped(self, x: Array) -> Array:
        order: Any = self._order
        return np.asarray(x.reshape(self._shape), order=order)

    def _frozen_at(self, x: Array) -> Point:
        return _consistent_point(System(self._call, self._shaped(x), self._mode), x)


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
    if (finite := np.isfinite(values)).all():
        return None
    first = int(finite.argmin())
    which = f"entry {first}" if isinstance(form, tuple) else entry(name, first, form)
    return f"{which} is {values[first]}"
