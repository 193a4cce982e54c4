"""`integrate`. SciPy's `solve_ivp` drives the steps, so its options and result are the same."""

from collections.abc import Callable, Sequence
from math import ulp
from time import monotonic
from typing import Any

import numpy as np
from scipy.integrate import DenseOutput, solve_ivp
from scipy.optimize import OptimizeResult

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.libraries import sksundae
from lifter_runtime.solvers.time.dynamics import CompiledDynamics, Dynamics, RightHandSide
from lifter_runtime.solvers.time.lsoda import hiding_failures
from lifter_runtime.solvers.time.mass import Mass, separated
from lifter_runtime.solvers.time.model import DENSE_SIZE, Model
from lifter_runtime.solvers.time.start import State, Stopped, Tolerance
from lifter_runtime.solvers.time.stepper import TimeStepper
from lifter_runtime.solvers.time.sundials import hiding_messages

type Event = Callable[..., Any]

_LEAST_RTOL = 100 * np.finfo(float).eps  # as in SciPy
# From a state of rest, steps grow so fast that they would pass over a later pulse. So the span is
# covered in at least this many, for a small system and for a large one.
_FEWEST_STEPS = 50, 10
_LEAST_LIMIT = 1e4  # on the step, in units of the spacing of floats near t
_SECONDS_PER_LINE = 0.5  # of progress


def integrate(
    rhs: Callable[..., Any],
    t_span: Any,
    y0: Any,
    *,
    args: Any = (),
    mass: Any = None,
    t_eval: Any = None,
    events: Event | Sequence[Event] | None = None,
    dense_output: bool = False,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: float = np.inf,
    first_step: float | None = None,
    vectorized: bool = False,
    verbose: bool = False,
) -> OptimizeResult:
    """Solve M y′ = rhs(t, y, *args) from y0, with the options and the result of `solve_ivp`.

    `mass` is a constant dense or sparse matrix M. A singular one makes a DAE, which must have
    index 1, and whose algebraic unknowns are corrected at the start. `verbose` prints the progress.
    If the solution can't be continued, the result has what was computed, and a message.
    """
    try:
        args = () if args is None else tuple(args)
    except TypeError:
        raise TypeError(f"args must be a tuple, such as args=({args!r},)") from None
    y0 = np.asarray(y0)
    is_complex = np.iscomplexobj(y0)
    if y0.ndim != 1:
        raise ValueError(f"y0 must be a vector, but has shape {y0.shape}. Reshape y inside rhs")
    rtol, atol = _tolerance("rtol", rtol, y0), _tolerance("atol", atol, y0)
    matrix, mixing = separated(mass, y0.size, is_complex)
    dynamics = CompiledDynamics(RightHandSide(rhs, args, bool(vectorized), is_complex, mixing))
    if events is not None:
        listed = [events] if callable(events) else events
        events = [_event(each, args, is_complex) for each in listed]
    result = follow(
        dynamics,
        t_span,
        np.array(y0, complex if is_complex else float).view(float),
        matrix,
        t_eval,
        events,
        dense_output,
        rtol,
        atol,
        max_step,
        first_step,
        verbose,
    )
    return _as_complex(result) if is_complex else result


def follow(
    dynamics: Dynamics,
    t_span: Any,
    y0: Array,
    mass: Mass | None = None,
    t_eval: Any = None,
    events: Sequence[Event] | None = None,
    dense_output: bool = False,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: float = np.inf,
    first_step: float | None = None,
    verbose: bool = False,
) -> OptimizeResult:
    """The same for a real y, and events of t and y alone."""
    span = _checked_span(t_span)
    if not np.isfinite(y0).all():
        raise ValueError(f"y0 is not finite: it holds {y0[~np.isfinite(y0)][0]}")
    if mass is not None and mass.is_singular and not sksundae():
        raise ImportError(
            "mass is singular, which makes a DAE, and that needs SUNDIALS. Install it with: "
            "pip install 'sparse-lifter[ode]'"
        )
    length = abs(span[1] - span[0])
    if not max_step > 0 or not (first_step is None or 0 < first_step <= length):
        raise ValueError("max_step must be positive, and first_step positive and within the span")
    limit = max(length / _FEWEST_STEPS[y0.size > DENSE_SIZE], _LEAST_LIMIT * max(map(ulp, span)))
    tolerance = Tolerance(np.maximum(rtol, _LEAST_RTOL), atol)
    model = Model(dynamics, mass, span, tolerance, min(max_step, limit), first_step, dense_output)
    if not (t_eval is None or events or dense_output or verbose):
        model.only_at = np.asarray(t_eval)
    start: State | Stopped
    try:
        start = model.state(span[0], y0)
        y0 = start.y
    except Stopped as stop:
        start = stop
    line = _ProgressLine(span) if verbose else None
    steppers: set[TimeStepper] = set()

    def after_step(stepper: TimeStepper, t_old: float) -> None:
        steppers.add(stepper)
        if events:
            dynamics.notice_changes()
        if line:
            line(stepper, t_old)

    with hiding_failures(), hiding_messages():
        options = {"model": model, "start": start, "after_step": after_step}
        result = solve_ivp(dynamics, span, y0, TimeStepper, t_eval, dense_output, events, **options)
    for stepper in steppers:
        stepper.release()
    if isinstance(start, Stopped):  # even if the span is empty
        result.update(success=False, status=-1, message=str(start))
    if not len(result.t):
        result.t, result.y = np.empty(0), np.empty((y0.size, 0))
    if verbose:
        print(result.message)
    return result


def _checked_span(t_span: Any) -> tuple[float, float]:
    if np.shape(t_span) != (2,):
        raise ValueError("t_span must be two times, the first and the last. Give others as t_eval")
    start, end = map(float, t_span)
    if not np.isfinite(start) or np.isnan(end):
        raise ValueError(
            f"t_span must start at a finite time and end at a number, but is ({start}, {end})"
        )
    return start, end


def _tolerance(name: str, given: Any, y0: Array) -> Any:
    values = np.asarray(given, float)
    if values.shape not in ((), y0.shape) or not (values >= 0).all():
        raise ValueError(f"{name} must be one number or {y0.size:,} of them, and none negative")
    return values.repeat(1 + np.iscomplexobj(y0)) if values.ndim else float(values)


def _event(function: Event, args: tuple[Any, ...], is_complex: bool) -> Event:
    def event(t: float, y: Array) -> Any:
        return function(t, _paired(y) if is_complex else y, *args)

    marks = {name: getattr(function, name, 0) for name in ("terminal", "direction")}
    vars(event).update(marks)
    return event


class _ProgressLine:
    def __init__(self, span: tuple[float, float]) -> None:
        self._span, self._steps, self._due = span, 0, monotonic()

    def __call__(self, stepper: TimeStepper, t_old: float) -> None:
        (start, end), t = self._span, stepper.t
        self._steps += 1
        if monotonic() >= self._due or t == end:
            self._due = monotonic() + _SECONDS_PER_LINE
            print(
                f"step {self._steps:5d}  t {t:.4e}  {(t - start) / (end - start):4.0%}  "
                f"dt {t - t_old:.2e}  {stepper.nfev} calls  {stepper.njev} Jacobians",
                flush=True,
            )


def _paired(y: Array) -> Array:
    """The complex numbers whose parts alternate along the first axis."""
    return y[0::2] + 1j * y[1::2]


class _ComplexOutput(DenseOutput):
    def __init__(self, real: DenseOutput) -> None:
        super().__init__(real.t_old, real.t)
        self._real = real

    def _call_impl(self, t: Array) -> Array:
        return _paired(self._real(t))


def _as_complex(result: OptimizeResult) -> OptimizeResult:
    result.y = _paired(result.y)
    if result.y_events is not None:
        result.y_events = [_paired(found.T).T for found in result.y_events]
    if result.sol is not None:
        result.sol.interpolants = list(map(_ComplexOutput, result.sol.interpolants))
    return result
