"""An ODE's solution on jets: its forward sensitivity equations, integrated with it.

The error control covers the sensitivities. Newton's matrix leaves out their coupling to the state,
as in Maly and Petzold (1996), "Numerical methods and software for sensitivity analysis of
differential-algebraic systems". So it is one block, repeated.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, sparse
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import splu

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.patterns import entry_rows
from lifter_runtime.rules.integrals.crossings import MARGIN, Crossing, advanced
from lifter_runtime.rules.integrals.jets import change_in
from lifter_runtime.rules.integrals.piecewise import (
    NoDerivative,
    OnJets,
    PiecewiseFunction,
    Regimes,
)

_WIDEST_BAND = 120  # beyond which a sparse LU is quicker than LSODA's banded one
_DENSE_SHARE = 0.2  # of a matrix, from which LAPACK is quicker than a sparse LU
_TIGHTER = 0.1  # than the user's tolerance, since a multistep method's errors add up
_LEAST_TOLERANCE = 1e-13
_STEPS_PER_CALL, _MORE_STEPS = 20, 20_000  # the most, by the library's calls of the function


class StepControl(NamedTuple):
    rtol: Any
    atol: Any
    samples: Array  # the times at which the library called the function
    fallback: Any  # the class of solver to use where LSODA can't be


class _Stalled(NoDerivative):
    """Another method may do better."""


class JetSolution:
    """Over `span`, whose start is a jet. It can be read at the `times`, or without any anywhere."""

    def __init__(
        self,
        on: OnJets,
        function: PiecewiseFunction,
        units: Array,
        control: StepControl,
        span: tuple[Array, float],
        first: Array,
        times: Array | None,
    ) -> None:
        self.on, self.rate, self.function = on, on.wherever(function), function
        (self._start_jet, self.end), self.shape = span, first.shape
        self.start = self._start_jet.item(0)
        self._direction = 1.0 if self.end >= self.start else -1.0
        self._wanted = None if times is None else sorted((self._direction * times).tolist())
        self._control, self.units, self._time = control, units, on.jets.constant(0.0)
        self.rtol = max(_TIGHTER * np.min(control.rtol), _LEAST_TOLERANCE)
        atol = np.where(control.atol > 0, control.atol, 1e-14 * (np.abs(first[0]).max() or 1.0))
        self.atol = np.broadcast_to(_TIGHTER * atol / units[:, np.newaxis], first.shape).ravel()
        # A longer step than the library's could pass over a pulse that it found.
        self.longest = np.diff(np.sort(control.samples)).max(initial=0.0) or np.inf
        self._band, self._last_stretch = self._bandwidth(), self._tiny(self.end)
        self._first = self._beginning(first)
        try:
            self._march(integrate.LSODA if sum(self._band) <= _WIDEST_BAND else control.fallback)
        except _Stalled:
            if sum(self._band) > _WIDEST_BAND:
                raise
            self._march(control.fallback)

    def __call__(self, t: float) -> Array:
        if t == self.start or not self._ends:
            return self._first.copy()
        number = min(bisect_left(self._ends, self._direction * t), len(self._ends) - 1)
        return self._steps[number](t).reshape(self.shape)

    def _beginning(self, given: Array) -> Array:
        """y's jet at a start that stays still, given that at one which may move."""
        start = self._start_jet
        return advanced(self.on.jets, self.rate, start, given, -change_in(start))

    def _flat_rate(self, t: float, flat: Array) -> Array:
        self._time[0, 0] = t
        return self.rate(self._time, flat.reshape(self.shape)).ravel()

    def _bandwidth(self) -> tuple[int, int]:
        size, offsets = self.shape[1], [np.zeros(1, int)]
        for piece in self.function.pieces:
            pattern = piece.formula.bound.plan.jacobian.pattern
            columns = pattern.indices - 1
            offsets.append((entry_rows(pattern) - columns)[(columns >= 0) & (columns < size)])
        every = np.concatenate(offsets)
        return int(every.max()), -int(every.min())

    def _solver(self, method: Any, t: float, y: Array, end: float, first: float | None) -> Any:
        (height, size), (lower, upper) = self.shape, self._band
        options: dict[str, Any] = {"first_step": first and min(first, abs(end - t))}

        def banded(t: float, flat: Array) -> Array:
            rows, columns, values = state_slopes(self.function, t, flat[:size])
            block = np.zeros((lower + upper + 1, size))
            block[upper + rows - columns, columns] = values
            return np.tile(block, height)

        is_implicit = method in (integrate.BDF, integrate.Radau)
        if method is integrate.LSODA:
            options |= {"jac": banded, "lband": lower, "uband": upper}
        elif is_implicit:  # any constant sparse matrix stops SciPy from making a dense one
            options["jac"] = sparse.csc_array((y.size, y.size))
        options |= {"rtol": self.rtol, "atol": self.atol, "max_step": self.longest}
        solver = method(self._flat_rate, t, y.ravel().copy(), end, **options)
        if is_implicit:  # these attributes do all its linear algebra, here on one block
            solver.jac = lambda t, flat, *_: state_jacobian(self.function, t, flat[:size])
            solver.J, solver.I = solver.jac(t, y[0]), sparse.eye_array(size, format="csc")
            solver.lu = _factored
            solver.solve_lu = lambda solve, b: solve(b.reshape(height, size).T).T.ravel()
        return solver

    def _march(self, method: Any) -> None:
        """A step across a jump is taken again to just before it, and the rest is a tiny step."""
        self._ends: list[float] = []
        self._steps: list[Callable[[float], Array]] = []
        regimes, direction = Regimes(self.function), self._direction
        t, y, bound, first = self.start, self._first, self.end, None
        budget = _STEPS_PER_CALL * self._control.samples.size + _MORE_STEPS
        while direction * (self.end - t) > 4 * np.spacing(abs(t)):
            solver, jump = self._solver(method, t, y, bound, first), None
            while solver.status == "running" and jump is None:
                message, budget = solver.step(), budget - 1
                if solver.status == "failed" or budget < 0 or not np.isfinite(solver.y).all():
                    reason = message or "they are not finite, or need too many steps"
                    raise _Stalled(f"its sensitivities stop at {t:.6g}: {reason}")
                if regimes.can_differ and (jump := self._first_jump(regimes, solver, t, y)):
                    break
                self._keep(solver, t, solver.t)
                t, y = solver.t, solver.y.reshape(self.shape)
            if jump is None:
                bound, first = self.end, self._tiny(t)
                continue
            crossing, state, adds_term = jump
            if abs(crossing.before - t) > (tiny := self._tiny(crossing.before)):
                bound, first = crossing.before - direction * tiny / 2, None
            else:
                self._keep(solver, t, crossing.after)
                t, bound, first = crossing.after, self.end, None
                y = crossing.crossed() if adds_term else state(t)

    def _tiny(self, t: float) -> float:
        """A step so short that a jump inside it does no harm."""
        scale = max(abs(t - self.start), 1e-6 * abs(self.end - self.start))
        return max(min(self.rtol, 1e-7) * scale, 20 * MARGIN * max(abs(t), scale))

    def _keep(self, solver: Any, start: float, end: float) -> None:
        wanted, low, high = self._wanted, self._direction * start, self._direction * end
        if wanted is not None and abs(self.end - end) > self._last_stretch:
            number = bisect_left(wanted, low)
            if number == len(wanted) or wanted[number] > high:
                return
        self._ends.append(high)
        self._steps.append(solver.dense_output())

    def _first_jump(self, regimes: Regimes, solver: Any, t: float, y: Array) -> Any:
        """The first crossing in the last step at which the rate's jet jumps, if there is one."""
        start = t
        last = regimes(solver.t, solver.y[: self.shape[1]])
        if regimes(t, y[0]) == last:
            return None
        dense = solver.dense_output()
        # An interpolant may miss its step's first point, and so be back across the last switch.
        miss = y - dense(t).reshape(self.shape)

        def state(time: float) -> Array:
            if time == t or time == solver.t:
                return (y if time == t else solver.y.reshape(self.shape)).copy()
            return dense(time).reshape(self.shape) + miss * ((solver.t - time) / (solver.t - t))

        for _ in range(_MORE_STEPS):
            crossing = Crossing(self.on, regimes, state, start, solver.t)
            jumps, adds_term = crossing.orders_that_jump()
            if jumps:
                return crossing, state, adds_term
            if regimes(start := crossing.after, state(start)[0]) == last:
                return None
        raise NoDerivative(f"its function switches without end at {t:.6g}")


def state_slopes(function: PiecewiseFunction, t: float, y: Array) -> tuple[Array, Array, Array]:
    """The rows, columns and values of the Jacobian in y, for a Newton iteration."""
    piece = function.piece(t, y)
    pattern = piece.formula.bound.plan.jacobian.pattern
    values = piece.formula.bound.local_jacobian(piece.point(t, y), [])
    # An infinite slope would freeze its state, and pass for convergence.
    kept = (pattern.indices > 0) & (pattern.indices <= y.size) & np.isfinite(values)
    return entry_rows(pattern)[kept], pattern.indices[kept] - 1, values[kept]


def state_jacobian(function: PiecewiseFunction, t: float, y: Array) -> Any:
    rows, columns, values = state_slopes(function, t, y)
    matrix = sparse.csc_array((values, (rows, columns)), shape=(y.size, y.size))
    most = max(piece.formula.bound.plan.jacobian.pattern.nnz for piece in function.pieces)
    return matrix.toarray() if most > _DENSE_SHARE * y.size**2 else matrix


def _factored(matrix: Any) -> Callable[[Array], Array]:
    if sparse.issparse(matrix):
        return splu(sparse.csc_array(matrix)).solve
    return partial(lu_solve, lu_factor(matrix, check_finite=False), check_finite=False)
