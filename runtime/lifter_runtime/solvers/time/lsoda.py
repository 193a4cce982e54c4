"""SciPy's LSODA, which has the least overhead on a small ODE. Another method follows if it fails."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import integrate

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.time.model import DIFFERENCED_SIZE, Model
from lifter_runtime.solvers.time.start import State

# LSODA can stay in its explicit method on a stiff problem. It is given up if, at the pace of the
# last calls, it would need this many more.
_RECENT_CALLS, _MOST_CALLS = 2000, 1e7
_MOST_STEPS = 2**31 - 1


class _Crawling(Exception):
    pass


def lsoda(model: Model, start: State) -> integrate.OdeSolver:
    return (_Stepwise if model.only_at is None else _AtOnce)(model, start)


def _paced(model: Model) -> Callable[[float, Array], Array]:
    dynamics, (last, end), left = model.dynamics.__call__, model.span, _RECENT_CALLS

    def rate(t: float, y: Array) -> Array:
        nonlocal last, left
        if not (left := left - 1):
            if not abs(t - last) * _MOST_CALLS > abs(end - t) * _RECENT_CALLS:
                raise _Crawling
            last, left = t, _RECENT_CALLS
        return dynamics(t, y)

    return rate


def _jacobian(model: Model, start: State) -> Any:
    return None if start.y.size <= DIFFERENCED_SIZE else model.dense_jacobian


class _Stepwise(integrate.LSODA):
    def __init__(self, model: Model, start: State) -> None:
        rtol, atol = model.tolerance
        options = model.first_step, 0.0, model.max_step, rtol, atol, _jacobian(model, start)
        super().__init__(_paced(model), start.t, start.y.copy(), model.span[1], *options)

    def _step_impl(self) -> tuple[bool, str | None]:
        try:
            return super()._step_impl()
        except _Crawling:
            return False, None


class _AtOnce(integrate.OdeSolver):
    """The whole span as one step, which runs no Python but the function."""

    def __init__(self, model: Model, start: State) -> None:
        super().__init__(model.dynamics, start.t, start.y, model.span[1], False)
        self._model, self._jacobian = model, _jacobian(model, start)

    def _step_impl(self) -> tuple[bool, str | None]:
        model, (rtol, atol) = self._model, self._model.tolerance
        times = np.concatenate([[self.t], model.only_at, [self.t_bound]])
        try:
            states, details = integrate.odeint(
                _paced(model),
                self.y,
                times,
                Dfun=self._jacobian,
                full_output=True,
                rtol=rtol,
                atol=atol,
                tcrit=np.full(times.size, self.t_bound),
                h0=self.direction * (model.first_step or 0.0),
                hmax=model.max_step if model.max_step < np.inf else 0.0,
                mxstep=_MOST_STEPS,
                tfirst=True,
            )
        except _Crawling:
            return False, None
        if details["message"] != "Integration successful.":
            return False, None
        self.t, self.y, self._states = self.t_bound, states[-1], states[1:-1]
        self.njev = self.nlu = details["nje"].max()
        return True, None

    def dense_output(self) -> Callable[[Array], Array]:
        return lambda times: self._states.T


@contextmanager
def hiding_failures() -> Iterator[None]:
    """LSODA warns when it fails, which means nothing here."""
    with warnings.catch_warnings(action="ignore", category=integrate.ODEintWarning):
        warnings.filterwarnings("ignore", "lsoda: ")
        yield
