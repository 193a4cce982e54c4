"""`continuation`: its arguments, its first point, and the record of the others."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lifter_runtime.api.arguments import Unknown
from lifter_runtime.api.parameters import counting_as_x, with_parameters
from lifter_runtime.api.system import System
from lifter_runtime.graph.index import Array
from lifter_runtime.lifts import Wrt
from lifter_runtime.linalg.mass import checked_mass
from lifter_runtime.linalg.spectra.rightmost import EigenvaluesNotFound
from lifter_runtime.solvers.continuation.corrector import Corrector, Station
from lifter_runtime.solvers.continuation.diagram import Bifurcation, Diagram
from lifter_runtime.solvers.continuation.equations import ProblemFamily
from lifter_runtime.solvers.continuation.events import Sighting
from lifter_runtime.solvers.continuation.stability import Stability
from lifter_runtime.solvers.continuation.start import first_point
from lifter_runtime.solvers.continuation.stepping import BranchEnds, Stepper
from lifter_runtime.solvers.points import largest
from lifter_runtime.solvers.problem import Problem, problem_of, require_square
from lifter_runtime.solvers.progress import (
    Result,
    adapted_callback,
    checked_count,
    checked_tolerance,
)
from lifter_runtime.tracing.nesting import Form, Nesting, shaped

_TIGHTEST = 1e-13  # a tolerance that rounding still allows


def continuation(
    f: Callable[..., Any] | System,
    x0: Any,
    parameter: str,
    span: tuple[float, float],
    args: tuple[Any, ...] = (),
    *,
    start: float | None = None,
    max_steps: int = 1000,
    stability: bool = True,
    mass: Any = None,
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    verbose: bool = False,
    kwargs: Mapping[str, Any] | None = None,
    wrt: Wrt = None,
) -> Diagram:
    """Follow f = 0 as a parameter moves, round folds, until the parameter leaves its span.

    Args:
        f: gives as many values as x has entries. A `System` with this parameter will do.
        x0: a guess at the first root, in any form that `solve` takes.
        parameter: the name of an argument of f that is one real number.
        span: its first value and its last, which may be the smaller, or infinite.
        args: f's other arguments, without x and the parameter.
        start: the parameter's first value, if the branch is to start inside the span.
        max_steps: the most steps to take.
        stability: also find the unstable eigenvalues of M x′ = f(x), and so the Hopf points.
        mass: that M, a constant matrix, which may be singular.
        tol: the accuracy of points and events, relative to the ranges covered; 1e-8 by default.
        callback: called at each point after the first, as `callback(x)`, `callback(x, parameter)`
            or `callback(intermediate_result)`. It may raise StopIteration.
        verbose: print a line for each point and event.
        kwargs: keyword arguments for f.
        wrt: the name or position of the parameter that holds x, or a tuple of them.

    Returns:
        SciPy's OptimizeResult, with `parameter`, `x` and `unstable` for each point, `events`,
        `success` and `message`. It has the points so far however the branch ended. Its method
        `plot` draws them.

    Raises:
        ValueError: if f has no such parameter, the system is not square, the mass doesn't fit it,
            or F isn't finite at x0.
    """
    span, start = _checked_span(span, start)
    tol, max_steps = max(checked_tolerance(tol), _TIGHTEST), checked_count("max_steps", max_steps)
    with np.errstate(all="ignore"):
        family = _family(f, x0, parameter, start, args, kwargs, wrt)
    mass = None if mass is None else checked_mass(mass, family.start.x.size)
    judge = Stability(mass) if stability else None
    record = _Logbook(parameter, family.form, judge, callback, verbose)
    try:
        with np.errstate(all="ignore"):
            before, station, metric = first_point(family, start, span)
            stepper = Stepper(Corrector(family, metric, tol), judge, station, span)
            record.add(
                station if before is None else Station(before, station.tangent, station.derivative),
                [],
            )
            for _, stride in zip(range(max_steps), stepper.strides(), strict=False):
                record.add(stride.station, stride.events)
                if record.is_stopped() or stride.ending:
                    return record.result(
                        True, stride.ending or "The callback raised StopIteration."
                    )
        message = f"The limit of {max_steps} steps was reached {record.where}. Raise max_steps."
    except BranchEnds as error:
        message = f"The branch ends {record.where}. {error}" if record.points else str(error)
    except EigenvaluesNotFound as error:
        message = (
            f"Stability can't be decided {record.where}: {error}. With stability=False, folds "
            "and branch points are still found."
        )
    return record.result(False, message)


def _checked_span(span: Any, start: float | None) -> tuple[tuple[float, float], float]:
    try:
        first, last = map(float, span)
    except TypeError, ValueError:
        raise ValueError(f"span must be two numbers, (first, last), but is {span!r}") from None
    if not abs(last - first) > 0:
        raise ValueError(f"span must be two different numbers, but is {span!r}")
    start = first if start is None else float(start)
    if not (np.isfinite(start) and min(first, last) <= start <= max(first, last) and start != last):
        raise ValueError(
            f"the branch must start at a finite value within span={span!r}, and before its end, "
            f"but would start at {start}"
        )
    return (first, last), start


def _family(
    f: Callable[..., Any] | System,
    x0: Any,
    name: str,
    value: float,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    wrt: Wrt,
) -> ProblemFamily:
    if not isinstance(name, str):
        raise TypeError(f"parameter must be the name of an argument of f, but is {name!r}")
    if isinstance(f, System):
        problem = problem_of(f.at(**{name: value}), x0, args, kwargs, wrt, None, True)
    else:
        call, x = Unknown(f, wrt).at(x0, *_filled(f, wrt, name, value, args, kwargs), "x0", True)
        with counting_as_x((name,)):
            problem = Problem(with_parameters(call, x, (name,)), x, None, True)
    require_square(problem, "continuation")
    return ProblemFamily(problem.start.system, problem.shaped(problem.start.x), name)


def _filled(
    f: Callable[..., Any],
    wrt: Wrt,
    name: str,
    value: float,
    args: Any,
    kwargs: Mapping[str, Any] | None,
) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
    """The arguments but x, with the parameter among them."""
    (slot,), slots = Unknown(f, name, "parameter").slots, Unknown(f, wrt).slots
    if slot in slots:
        raise ValueError(f"parameter={name!r} holds x. Name another argument of f")
    args, kwargs = args if isinstance(args, tuple) else (args,), dict(kwargs or {})
    if name in kwargs:
        raise TypeError(f"kwargs gives {name!r}, whose values come from span. Leave it out")
    if slot.position is not None:
        place = slot.position - sum(p is not None and p < slot.position for p, _ in slots)
        if place <= len(args):
            return (*args[:place], value, *args[place:]), kwargs
    return args, kwargs | {name: value}


class _Logbook:
    def __init__(
        self,
        name: str,
        form: Form,
        stability: Stability | None,
        callback: Callable[..., Any] | None,
        verbose: bool,
    ) -> None:
        self._name, self._form, self._stability, self._verbose = name, form, stability, verbose
        self.points: list[Array] = []
        self._counts: list[int] = []
        self._events: list[Bifurcation] = []
        self._notify = callback and adapted_callback(
            callback, self._last_x, lambda: float(self.points[-1][-1]), self._state
        )

    @property
    def where(self) -> str:
        return f"at {self._name} = {self.points[-1][-1]:.9g}" if self.points else "at the start"

    def add(self, station: Station, events: list[Sighting]) -> None:
        index, y = len(self.points), station.y
        self._counts += [self._stability.count(station)] if self._stability else []
        self.points.append(y)
        for kind, at, frequency in events:
            self._events.append(Bifurcation(kind, float(at[-1]), self._x(at), index, frequency))
            if self._verbose:
                print(f"{kind:>9}  {self._name} {at[-1]:.9g}")
        if self._verbose:
            counted = f"  unstable {self._counts[-1]}" if self._stability else ""
            size = largest(y[:-1])
            print(f"step {index:4d}  {self._name} {y[-1]:<12.6g}  max|x| {size:.3e}{counted}")

    def is_stopped(self) -> bool:
        try:
            if self._notify:
                self._notify()
        except StopIteration:
            return True
        return False

    def result(self, success: bool, message: str) -> Diagram:
        if isinstance(self._form, Nesting):
            x: Any = [self._x(y) for y in self.points]
            if self._form.tree is None:  # one complex array
                x = np.array(x)
        else:
            x = np.array([y[:-1] for y in self.points]).reshape(len(self.points), *self._form)
        result = Diagram(
            parameter=np.array([y[-1] for y in self.points]),
            x=x,
            unstable=np.array(self._counts, int) if self._stability else None,
            events=self._events,
            success=success,
            message=message,
        )
        result.label(self._name, self._form)
        return result

    def _x(self, y: Array) -> Any:
        return shaped(y[:-1].copy(), self._form)

    def _last_x(self) -> Any:
        return self._x(self.points[-1])

    def _state(self) -> Result:
        return Result(
            x=self._last_x(),
            parameter=float(self.points[-1][-1]),
            unstable=self._counts[-1] if self._stability else None,
            events=list(self._events),
        )
