"""SciPy's LSODA, which has the least overhead on a small or banded ODE, but may fail."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.patterns import entry_rows
from lifter_runtime.solvers.time.dynamics import Jacobian
from lifter_runtime.solvers.time.model import DENSE_SIZE, DIFFERENCED_SIZE, Model
from lifter_runtime.solvers.time.start import State
from lifter_runtime.solvers.time.steepness import Collapse

# LSODA can stay in its explicit method on a stiff problem. It is given up if, at the pace of the
# last calls, it would need this many more.
_RECENT_CALLS, _MOST_CALLS = 2000, 1e7
_MOST_STEPS = 2**31 - 1
# It takes more steps than CVODE, so on a band it is quicker only while steps are mostly overhead.
_BANDED_SIZE, _WIDEST = 3000, 20
_PROBES = 25  # over the span
_BURST = 50  # fewer calls than LSODA spends on entering a stiff spell, however brief


class _GivenUp(Exception):
    pass


def lsoda(model: Model, start: State) -> integrate.OdeSolver | None:
    """None, unless it suits the problem."""
    size = start.y.size
    if model.mass is not None or size > _BANDED_SIZE:
        return None
    if size <= DENSE_SIZE:
        jacobian = _GivenJacobian(None if size <= DIFFERENCED_SIZE else model.dense_jacobian)
    elif (band := _band(model.dynamics.jacobian(start.t, start.y))) and sum(band) <= _WIDEST:
        jacobian = _GivenJacobian(partial(_banded, model, *band), *band)
    else:
        return None
    return (_StepByStep if model.only_at is None else _AtOnce)(model, start, jacobian)


class _GivenJacobian(NamedTuple):
    """The Jacobian, and how many diagonals it has below and above the main one."""

    function: Callable[[float, Array], Array] | None
    below: int | None = None
    above: int | None = None


def _band(jacobian: Jacobian) -> tuple[int, int] | None:
    if not isinstance(jacobian, LiftedMatrix) or jacobian.pattern.num_lifted:
        return None
    offsets = entry_rows(jacobian.whole) - jacobian.whole.indices
    return int(offsets.max(initial=0)), -int(offsets.min(initial=0))


def _banded(model: Model, below: int, above: int, t: float, y: Array) -> Array:
    jacobian: Any = model.jacobian(t, y)
    if (band := _band(jacobian)) is None or band[0] > below or band[1] > above:
        raise _GivenUp  # another branch couples other unknowns
    packed, columns = np.zeros((below + above + 1, y.size)), jacobian.whole.indices
    packed[above + entry_rows(jacobian.whole) - columns, columns] = jacobian.data
    return packed


def _watched(model: Model, start: State, each_step: bool) -> Callable[[float, Array], Array]:
    """The function, which gives LSODA up if it crawls or if its Jacobian may be too steep.

    Where its steps are kept as they come, each is probed first. Otherwise all are thrown away, so
    a late discovery does no harm.
    """
    dynamics, (last, end), left = model.dynamics.__call__, model.span, _RECENT_CALLS
    interval = min(abs(end - last) / _PROBES, 2 * model.max_step) or np.inf
    gradual, sudden = (Collapse(model.dynamics, start.y, model.tolerance, interval) for _ in "12")
    probed = latest = np.inf

    def rate(t: float, y: Array) -> Array:
        nonlocal last, left, probed, latest
        if not (left := left - 1):
            if not abs(t - last) * _MOST_CALLS > abs(end - t) * _RECENT_CALLS:
                raise _GivenUp
            last, left = t, _RECENT_CALLS
        if abs(t - probed) < interval and (t == latest if each_step else left % _BURST):
            return dynamics(t, y)
        latest, f = t, dynamics(t, y).copy()
        if sudden.has_happened(t, y, f):
            raise _GivenUp
        if abs(t - probed) >= interval:
            probed = t
            if gradual.has_happened(t, y, f):
                raise _GivenUp
        return f

    return rate


class _StepByStep(integrate.LSODA):
    def __init__(self, model: Model, start: State, jacobian: _GivenJacobian) -> None:
        rtol, atol = model.tolerance
        options = model.first_step, 0.0, model.max_step, rtol, atol, *jacobian
        rate = _watched(model, start, each_step=True)
        super().__init__(rate, start.t, start.y.copy(), model.span[1], *options)

    def _step_impl(self) -> tuple[bool, str | None]:
        try:
            return super()._step_impl()
        except _GivenUp:
            return False, None


class _AtOnce(integrate.OdeSolver):
    """The whole span as one step, which runs no Python but the function."""

    t: float
    y: Array

    def __init__(self, model: Model, start: State, jacobian: _GivenJacobian) -> None:
        super().__init__(model.dynamics, start.t, start.y, model.span[1], False)
        self._rate = _watched(model, start, each_step=False)
        self._model, self._jacobian = model, jacobian

    def _step_impl(self) -> tuple[bool, str | None]:
        model, (rtol, atol) = self._model, self._model.tolerance
        times = np.concatenate([[self.t], model.only_at, [self.t_bound]])
        try:
            states, details = integrate.odeint(
                self._rate,
                self.y,
                times,
                Dfun=self._jacobian.function,
                ml=self._jacobian.below,
                mu=self._jacobian.above,
                full_output=True,
                rtol=rtol,
                atol=atol,
                tcrit=np.full(times.size, self.t_bound),
                h0=self.direction * (model.first_step or 0.0),
                hmax=model.max_step if model.max_step < np.inf else 0.0,
                mxstep=_MOST_STEPS,
                tfirst=True,
            )
        except _GivenUp:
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
