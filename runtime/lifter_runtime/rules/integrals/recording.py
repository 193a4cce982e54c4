"""Putting a call of an integrator on the tape, with each path that its functions take."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np

from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.sites import users_place
from lifter_runtime.rules.integrals.formulas import BoundFormula, Formula, interned
from lifter_runtime.rules.integrals.inputs import origin_of
from lifter_runtime.rules.integrals.integration import (
    REMEDY,
    Integral,
    Integration,
    TracedPath,
    integration_at,
)
from lifter_runtime.rules.integrals.nodes import Integrated, Reading
from lifter_runtime.rules.solves.callbacks import InnerFunction
from lifter_runtime.structure.running import RunningTape
from lifter_runtime.tracing.values.array import asarray, assemble, decided
from lifter_runtime.tracing.values.dispatch import adopt, current_tape, depends, real, refuse
from lifter_runtime.tracing.values.implicit import failure, unsolved
from lifter_runtime.tracing.values.primitives import supplied
from lifter_runtime.tracing.world.marks import forming_matrices

_MOST_PATHS, _MOST_ROUNDS = 2000, 200


class _Listed:
    """Flat values, with their addresses on the tape, which are zero for constants."""

    def __init__(self, values: Array, addresses: Array | None = None) -> None:
        self.values = values
        self.addresses = np.zeros(values.size, np.intp) if addresses is None else addresses

    @staticmethod
    def of(value: Any) -> _Listed:
        array = asarray(value)
        if array.dtype.kind not in "biuf":
            refuse(
                f"an integrator was given {array.dtype} values",
                "Integrate the real and imaginary parts as separate real numbers",
            )
        values = array.__values__.astype(float).ravel()
        if not depends(array):
            return _Listed(values)
        return _Listed(values, array.__addresses__.astype(np.intp).ravel())

    @staticmethod
    def joined(parts: Sequence[_Listed]) -> _Listed:
        values, addresses = [p.values for p in parts], [p.addresses for p in parts]
        return _Listed(np.concatenate(values), np.concatenate(addresses))

    @staticmethod
    def at(addresses: Array) -> _Listed:
        return _Listed(RunningTape.of(current_tape()).values(Index.of(addresses)), addresses)

    def traced(self) -> Any:
        if not self.addresses.any():
            return adopt(self.values.copy())
        return assemble(self.values.copy(), self.addresses.astype(float), current_tape())


class _TracedFunction:
    """One of the user's functions, of t and y end to end, and the paths that it has taken."""

    def __init__(self, name: str, function: Callable[[Any], Any]) -> None:
        self._name, self._inner = name, InnerFunction(forming_matrices()(function))
        self.paths: list[tuple[Formula, Array, _Listed]] = []  # with numbers and captured values
        self._keys: set[Any] = set()
        self._first: Array | None = None  # the point of the first path

    def follow(self, points: Sequence[Array]) -> None:
        """Add the paths at these points."""
        if not points:
            return
        first = self._first = points[0] if self._first is None else self._first
        self._add_paths(points)
        if len(self.paths) == 1:
            return
        again, before = (_values(path, first) for path in (self._path(first), self.paths[0]))
        if not np.allclose(again, before, equal_nan=True):
            refuse(
                f"the function that {self._name} calls remembers its earlier calls",
                "Make it a function of its arguments. To latch a switch, stop at an event",
            )

    def _add_paths(self, points: Sequence[Array]) -> None:
        """The points after the first were reached on a wrong path, so they may be invalid."""
        tape = current_tape()
        added: list[tuple[BoundFormula, Array]] = []
        for point in points:
            if any(formula.bound.holds(np.append(point, values)) for formula, values in added):
                continue
            before = tape.volatile, tape.failure, tape.unsolved
            try:
                formula, numbers, captured = self._path(point)
            except Exception:
                if point is points[0]:
                    raise
                tape.volatile, tape.failure, tape.unsolved = before
                return
            if (
                key := (formula, numbers.tobytes(), captured.addresses.tobytes())
            ) not in self._keys:
                self._keys.add(key)
                self.paths.append((formula, numbers, captured))
            if point is not points[-1]:
                added.append((BoundFormula(formula, numbers), captured.values))

    def _path(self, point: Array) -> tuple[Formula, Array, _Listed]:
        tape = current_tape()
        first_guard, was_volatile, tape.volatile = len(tape.guards), tape.volatile, False
        was_inside, tape.in_integrand = tape.in_integrand, True
        try:
            fragment, captured = self._inner.fragment_at(point)
            if tape.volatile:
                cause = f"its function caught an error, or a solver in it failed, at {point[0]:.6g}"
                raise failure(self._name, cause, "Test for that case with `if` instead")
        finally:
            tape.volatile |= was_volatile
            tape.in_integrand = was_inside
            # They hold at that one point of the integration. The node has its own guard.
            del tape.guards[first_guard:], tape.outcomes[first_guard:]
        listed = _Listed(captured.__values__, fragment.captured)
        return *Formula.of_fragment(fragment, point, listed.values), listed


def _values(path: tuple[Formula, Array, _Listed], point: Array) -> Array:
    formula, numbers, captured = path
    return BoundFormula(formula, numbers)(np.append(point, captured.values))


class RecordedIntegration:
    """Runs an integrator inside a trace, until its functions' paths are all known.

    `inputs` and `times` may depend on x, and `settings` don't. Each function takes t and y end to
    end. `start` is a point at which the library will call the first, if one is known.
    """

    def __init__(
        self,
        integrator: type[Integration],
        name: str,
        functions: Sequence[Callable[[Any], Any]],
        inputs: Mapping[str, Any],
        settings: dict[str, Any],
        times: Any = (),
        start: Array | None = None,
    ) -> None:
        self._head = integrator, name, users_place()
        self._shapes = tuple((key, np.shape(real(value))) for key, value in inputs.items())
        self._given, self._times = list(map(_Listed.of, inputs.values())), _Listed.of(times)
        self._functions = [_TracedFunction(name, function) for function in functions]
        self._settings = settings
        if start is not None:
            self._functions[0].follow([start])
        for _ in range(_MOST_ROUNDS):
            count = self._count_paths()
            self.run = self._attempt()
            if self.run.is_faithful:
                break
            for function, its_run in zip(self._functions, self.run.functions, strict=True):
                function.follow(its_run.misses)
            if not count < self._count_paths() <= _MOST_PATHS:
                break
        if not self.run.is_faithful:
            refuse(
                f"the function that {name} calls takes another path at almost every point",
                "Look values up with np.interp or np.searchsorted, and select with np.where",
            )
        if isinstance(self.run.error, TraceError):
            raise self.run.error
        if self.run.error is not None:
            remedy = "Correct its arguments, or move x to where they are valid"
            raise failure(name, self.run.fault or "", remedy) from self.run.error

    def _count_paths(self) -> int:
        return sum(len(function.paths) for function in self._functions)

    def _attempt(self) -> Integration:
        paths = [path for function in self._functions for path in function.paths]
        inputs = _Listed.joined([*self._given, *[captured for *_, captured in paths]])
        is_traced = inputs.addresses != 0
        # In the order of their first use, which doesn't depend on where they lie on the tape.
        _, firsts, inverse = np.unique(inputs.addresses[is_traced], True, True)
        order, picks = firsts.argsort(), np.full(is_traced.size, -1)
        picks[is_traced] = order.argsort()[inverse]
        chosen = np.flatnonzero(is_traced)[firsts[order]]
        self._sources = _Listed(inputs.values[chosen], inputs.addresses[chosen])
        fixed = [_Listed(np.where(is_traced, 0.0, inputs.values)), self._times]
        if origin := origin_of(current_tape(), self._sources.addresses):
            self._sources = _Listed.at(origin.sources)
            fixed += [_Listed.at(origin.borrowed), _Listed(origin.numbers[origin.borrowed.size :])]
        self._fixed = _Listed.joined(fixed + [_Listed(numbers) for _, numbers, _ in paths])
        end = sum(part.values.size for part in self._given)
        functions = []
        for function in self._functions:
            own = []
            for formula, _, captured in function.paths:
                own.append(TracedPath(formula, Index.range(captured.values.size, end)))
                end += captured.values.size
            functions.append(tuple(own))
        settings = dict(self._settings)  # a function may add to them when it is first traced
        self._integral = interned(
            Integral(
                *self._head,
                settings,
                cloudpickle.dumps(settings),
                self._shapes,
                Index.of(picks),
                origin and origin.formula,
                self._sources.values.size,
                self._times.values.size,
                tuple(functions),
            )
        )
        return integration_at(self._integral, self._sources.values, self._fixed.values)

    def results(self, owners: Array | None = None, dense_at: Any = None) -> Any:
        """The traced values, end to end, or the dense output at some times.

        `owners` says which time each result is at.
        """
        run, is_dense = self.run, dense_at is not None
        times = _Listed.of(dense_at) if is_dense else self._times
        moves = owners is not None and bool(times.addresses.any())
        size = owners.size if is_dense and owners is not None else run.values.size
        reading = Reading(run.layout, size, is_dense, Index.of(owners) if moves else None)
        variables = _Listed.joined([self._sources, times]) if moves else self._sources
        values = run.results(reading, times.values)
        if run.fault is not None:
            return unsolved(self._head[1], run.fault, values, variables.traced(), remedy=REMEDY)
        if not (variables.values.size and size):
            return adopt(values.copy())
        operands = [variables, self._fixed, *[times] * is_dense]
        kind = interned(Integrated(self._integral, reading))
        results = supplied(kind, np.append(values, 1.0), *[each.traced() for each in operands])
        decided(results[-1])
        return results[:-1]
