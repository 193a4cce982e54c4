"""Chooses the library that takes the steps, checks each one, and starts again after a jump."""

from collections.abc import Callable
from math import ulp
from typing import Any

import numpy as np
from scipy import integrate

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.libraries import sksundae
from lifter_runtime.linalg.vectors import all_finite
from lifter_runtime.solvers.points import largest
from lifter_runtime.solvers.time.lsoda import lsoda
from lifter_runtime.solvers.time.model import Model
from lifter_runtime.solvers.time.ode import BDF
from lifter_runtime.solvers.time.start import State, Stopped, not_finite
from lifter_runtime.solvers.time.sundials import Sundials

# In units of the spacing of floats near t: a step that shows a stall, and one that crosses a jump.
_STALLED, _HOP = 8, 256
_NEAR_ZERO = 1e-6  # of the span, or of 1. Before that time, a hop is as long as it is there
_MOST_RESTARTS, _FAR = 8, 1e4  # within so many hops of each other

_STALL = (
    "The steps became too short at t = {:.6g}, where y[{}] is {:.3g} and has the slope {:.3g}. "
    "The solution blows up there, or the equations are singular. Check the model, or stop before "
    "that time with a terminal event."
)
_CHANGED = (
    "The integration had to start again from t = {:.6g}, but the right-hand side has changed "
    "since. Make it a function of t and y alone, or leave out t_eval."
)


class _Jump(integrate.DenseOutput):
    """The state at the nearer end of a hop."""

    def __init__(self, t_old: float, t: float, before: Array, after: Array) -> None:
        super().__init__(t_old, t)
        self._states = np.column_stack([before, after])

    def _call_impl(self, t: Array) -> Array:
        return self._states[:, ((t - self.t_old) / (self.t - self.t_old) > 0.5).astype(int)].copy()


class TimeStepper(integrate.OdeSolver):
    """A solver for `solve_ivp`. `start` is the consistent state, or else why there is none."""

    t: float

    def __init__(
        self,
        fun: Any,
        t0: float,
        y0: Array,
        t_bound: float,
        vectorized: bool = False,
        *,
        model: Model,
        start: State | Stopped,
        after_step: Callable[[TimeStepper, float], None] | None = None,
    ) -> None:
        super().__init__(fun, t0, y0, t_bound, vectorized)
        self._model, self._start, self._after_step = model, start, after_step
        self._library: Any = None  # the solver in use
        self._interpolate: Callable[[], Any] | None = None
        self._is_on_trial = False  # whether it is LSODA, after whose failure another takes over
        self._restarts: list[float] = []  # the times of the latest
        self._not_finite: State | None = None

    def _step_impl(self) -> tuple[bool, str | None]:
        t = self.t
        try:
            self._advance()
        except Stopped as stop:
            return False, str(stop)
        finally:
            dynamics, own = self._model.dynamics, self._library
            self.nfev, self.njev = (
                dynamics.calls,
                max(dynamics.jacobians, int(own.njev) if own else 0),
            )
            self.nlu = max(self._model.pencils.count, self.njev)
        if self._after_step is not None:
            self._after_step(self, t)
        return True, None

    def _advance(self) -> None:
        if self._library is None:
            if isinstance(start := self._start, Stopped):
                raise start
            trial = lsoda(self._model, start)
            self._is_on_trial = trial is not None
            self._library = trial or self._begin(self._model, start, self._model.first_step)
        while not self._has_stepped():
            if self._has_hopped():
                return

    def _has_stepped(self) -> bool:
        library = self._library
        library.step()
        if library.status == "failed" or not all_finite(library.y):
            return False
        if library.status == "running" and abs(library.t - self.t) <= _STALLED * ulp(self.t):
            return False
        self.t, self.y, self._interpolate = library.t, library.y, library.dense_output
        return True

    def _begin(self, model: Model, start: State, first_step: float | None) -> Any:
        if sksundae():
            return Sundials(model, start, first_step)
        options = model.max_step, *model.tolerance
        more: Any = {"first_step": first_step, "mass": model.mass}
        return BDF(model.dynamics, start.t, start.y, self.t_bound, *options, **more)

    def _has_hopped(self) -> bool:
        """After a failed step, start again: here, or if that has been tried, a hop further on."""
        model, t = self._model, self.t
        self._not_finite = getattr(self._library, "not_finite", None) or self._not_finite
        state = model.state(t, self.y)
        if self._is_on_trial:
            assert isinstance(self._start, State)
            if t == self._start.t and not np.allclose(state.slope, self._start.slope, atol=0.0):
                raise Stopped(_CHANGED.format(t))
            self._is_on_trial = False
            self._library = self._begin(model, state, None)
            return False
        length = abs(model.span[1] - model.span[0])
        hop = _HOP * ulp(max(abs(t), _NEAR_ZERO * min(length, 1.0)))
        near = self._restarts = [last for last in self._restarts if abs(t - last) < _FAR * hop]
        if len(near) >= _MOST_RESTARTS:
            raise self._stall(state)
        must_hop = bool(near) and abs(t - near[-1]) < hop
        if must_hop:
            self._hop(state, min(hop, abs(self.t_bound - t)))
            state = model.state(self.t, self.y)
        near.append(t)
        if self.t != self.t_bound:
            self._library = self._begin(model, state, min(hop, abs(self.t_bound - self.t)))
        return must_hop

    def _hop(self, state: State, length: float) -> None:
        """Cross a jump in f, at which algebraic unknowns jump too. A pole must not be crossed."""
        model, (t, y, slope) = self._model, state
        step, units = self.direction * length, model.tolerance.at(y)
        behind = t - step if abs(t - model.span[0]) > length else t
        if model.mass is not None and model.mass.is_singular:
            slope = np.where(model.mass.is_held, slope, 0.0) if model.mass.is_held.any() else slope
        change = np.abs(step * slope) + np.abs(model.state(behind, y).y - y)
        if largest(change / units) > 1:
            raise self._stall(state)
        end = self.t_bound if length == abs(self.t_bound - t) else t + step
        after = model.state(end, y + step * slope).y
        self.t, self.y = end, after
        self._interpolate = lambda: _Jump(t, end, y, after)

    def _stall(self, state: State) -> Stopped:
        t, y, slope = state
        found = self._not_finite
        if found is not None and self.direction * (found.t - t) >= 0:
            return Stopped(not_finite(self._model.dynamics, *found))
        worst = int(np.abs(slope / self._model.tolerance.at(y)).argmax())
        return Stopped(_STALL.format(t, worst, y[worst], slope[worst]))

    def release(self) -> None:
        """Free the factors now. SciPy's solvers are in cycles, which wait for a collection."""
        for solver in filter(None, (self._library, self)):
            solver.__dict__.clear()

    def _dense_output_impl(self) -> Any:
        assert self._interpolate is not None
        return self._interpolate()
