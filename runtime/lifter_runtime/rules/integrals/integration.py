"""One call of an integrator, apart from the trace, so that it can be made again at any x."""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from lifter_runtime.concurrency import Lock
from lifter_runtime.errors import InnerSolveFailed, TraceError
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.sites import Place
from lifter_runtime.rules.integrals.formulas import BoundFormula, Formula
from lifter_runtime.rules.integrals.jets import Jets
from lifter_runtime.rules.integrals.piecewise import (
    NoDerivative,
    OnJets,
    Piece,
    PiecewiseFunction,
    Untraced,
)

REMEDY = "Move x to where the integration is regular, or smooth the function"
_KEPT_NUMBERS = 1 << 24  # in the integrations that are remembered: about 130 MB
_OVERHEAD = 2000  # the objects of one integration, counted as numbers


class TracedPath(NamedTuple):
    formula: Formula
    reads: Index  # its captured values among the inputs


@dataclass(frozen=True)
class Integral:
    """The structure of a call. Its *inputs* are its limits and the like, and the captured values.

    Its fixed numbers are: the inputs where those are constant, the output times, and the numbers
    of the origin and of each path.
    """

    integrator: type[Integration]
    name: str
    place: Place | None
    settings: dict[str, Any] = field(compare=False)
    pickled_settings: bytes
    shapes: tuple[tuple[str, tuple[int, ...]], ...]  # of the first inputs, by name
    picks: Index  # for each input, its place among the traced values, or -1 if it is constant
    origin: Formula | None  # gives the traced values, unless those are the sources themselves
    num_sources: int
    num_times: int
    functions: tuple[tuple[TracedPath, ...], ...]

    def failure(self, cause: str) -> InnerSolveFailed:
        return InnerSolveFailed.of(self.name, cause, self.place, REMEDY)


class Integration:
    """An integral at one x. A subclass calls the library, and integrates the derivatives."""

    result: Any = None  # the library's
    fault: str | None = None  # why it is no answer
    error: Exception | None = None  # what the library raised
    layout: Hashable = None  # whatever decides the shapes of the results
    values: Array  # the results, end to end

    def __init__(self, integral: Integral, sources: Array, fixed: Array) -> None:
        self.integral, self.settings, self.sources = integral, integral.settings, sources
        take = _reader(fixed)
        self.inputs, self.times = take(integral.picks.size), take(integral.num_times)
        origin, self._picks = integral.origin, integral.picks.array
        self._origin = origin and BoundFormula(origin, take(origin.num_numbers))
        traced = self._origin(sources) if self._origin else sources
        self.inputs[self._picks >= 0] = traced[self._picks[self._picks >= 0]]
        take_places = _reader(np.arange(self.inputs.size))
        self.places = {name: take_places(prod(shape)) for name, shape in integral.shapes}
        self.given = {n: self.inputs[self.places[n]].reshape(s)[()] for n, s in integral.shapes}

        def piece(formula: Formula, reads: Index) -> Piece:
            bound = BoundFormula(formula, take(formula.num_numbers))
            room = formula.structure.input_shape[0] - reads.size
            return Piece(bound, reads.array, np.append(np.zeros(room), self.inputs[reads.array]))

        self.functions = [
            PiecewiseFunction([piece(*path) for path in paths]) for paths in integral.functions
        ]
        self._solutions: dict[int, Any] = {}

    def call_library(self) -> None:
        """Set the result, the layout, the values and any fault."""
        raise NotImplementedError

    def integrate(self, on: OnJets) -> Any:
        """What `jet_of_results` needs, as jets. It may raise `NoDerivative`."""
        raise NotImplementedError

    def jet_of_results(self, solution: Any, reading: Any, times: Array) -> tuple[Jets, Array]:
        """If the reading's times move, each result's own time is one more variable."""
        raise NotImplementedError

    def results(self, reading: Any, times: Array) -> Array:
        return self.values

    def error_of(self, reading: Any, times: Array) -> Array:
        """How far the results may be out."""
        raise NotImplementedError

    @property
    def weight(self) -> int:
        """About how many numbers it holds, once it has its derivatives."""
        return self.inputs.size + self.values.size * (1 + self.sources.size)

    @property
    def misses(self) -> int:
        return sum(len(function.misses) for function in self.functions)

    @cached_property
    def has_run_faithfully(self) -> bool:
        """Run it, and say whether it kept to the traced paths."""
        self.values = np.empty(0)
        try:
            with _quietly():
                self.call_library()
        except Untraced:
            return False
        except (ValueError, ArithmeticError) as error:
            self.error, self.fault = error, f"it raised {type(error).__name__}: {error}"
        if self.fault is None and not np.isfinite(self.values).all():
            self.fault = "its result is not finite"
        return not self.misses

    @cached_property
    def is_faithful(self) -> bool:
        """The same for the slopes too, since only a failed guard can have more paths traced."""
        if self.has_run_faithfully and not self.fault and any(f.is_guarded for f in self.functions):
            self._solved(1)
        return self.has_run_faithfully and not self.misses

    def _solved(self, order: int) -> Any:
        """The solution on jets, or the error that it gave."""
        if order not in self._solutions:
            misses, jets = self.misses, Jets(self.sources.size, order)
            try:
                with _quietly():
                    solution = self.integrate(OnJets(jets, self._jet_of_inputs(jets)))
            except NoDerivative as error:
                solution = self.integral.failure(error.args[0])
            except TraceError as error:
                solution = error
            except Untraced:
                solution = None
            if self.misses > misses:
                solution = self.integral.failure("its derivative meets a branch that it didn't")
            self._solutions[order] = solution
        return self._solutions[order]

    def _jet_of_inputs(self, jets: Jets) -> Array:
        traced, jet = jets.variables(self.sources), jets.constant(self.inputs)
        if self._origin:
            traced = self._origin.pushed(jets, traced)
        jet[1:, self._picks >= 0] = traced[1:, self._picks[self._picks >= 0]]
        return jet

    def derivatives(self, reading: Any, times: Array, order: int) -> Array:
        jets, jet = self.jet(reading, times, order)
        return jets.derivatives(jet).ravel()

    def jet(self, reading: Any, times: Array, order: int) -> tuple[Jets, Array]:
        if not self.is_faithful or self.fault is not None or self.layout != reading.layout:
            raise self.integral.failure(self.fault or "it goes another way than it was traced")
        if isinstance(solution := self._solved(order), Exception):
            raise solution.with_traceback(None)
        try:
            with _quietly():
                return self.jet_of_results(solution, reading, times)
        except NoDerivative as error:
            raise self.integral.failure(error.args[0]) from None


def _reader(values: Array) -> Callable[[int], Array]:
    """Gives copies of one stretch after another."""
    end = 0

    def take(size: int) -> Array:
        nonlocal end
        return values[end : (end := end + size)].copy()

    return take


@contextmanager
def _quietly() -> Iterator[None]:
    """The plain call gives the warnings."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


class _Recent:
    """The latest integrations, since a guard, a residual and a Jacobian each ask for the same."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[Integration, int]] = OrderedDict()
        self._weight, self._lock = 0, Lock()

    def __call__(self, integral: Integral, sources: Array, fixed: Array) -> Integration:
        key = integral, sources.tobytes(), fixed.tobytes()
        with self._lock:
            if (found := self._kept.get(key)) is not None:
                self._kept.move_to_end(key)
                return found[0]
        integration = integral.integrator(integral, sources.copy(), fixed)
        weight = (
            _OVERHEAD + 2 * fixed.size + (integration.has_run_faithfully and integration.weight)
        )
        with self._lock:
            self._weight += weight - self._kept.get(key, (None, 0))[1]
            self._kept[key] = integration, weight
            while self._weight > _KEPT_NUMBERS and len(self._kept) > 1:
                self._weight -= self._kept.popitem(last=False)[1][1]
        return integration


integration_at = _Recent()
