"""The nodes of an integration: its results, their slopes, and their second derivatives."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import Inexact, Supplied, values_only
from lifter_runtime.rules.integrals.integration import Integral, Integration, integration_at


class Reading(NamedTuple):
    """Which results a node gives."""

    layout: Hashable  # that of the traced integration
    size: int
    is_dense: bool = False  # whether they are the dense output, at times of their own
    owners: Index | None = None  # if the times depend on x, which one each result is at


@dataclass(frozen=True)
class Integrated(Inexact):
    """The operands are the sources with any moving times, the fixed numbers, and any own times.

    After the results comes a flag for a guard: whether the integration went as it was traced.
    """

    integral: Integral
    reading: Reading
    order: int = 0

    def _run(self, variables: Array, fixed: Array, *times: Array) -> tuple[Integration, Array]:
        run = integration_at(self.integral, variables[: self.integral.num_sources], fixed)
        return run, times[0] if times else run.times

    def evaluate(self, *operands: Array) -> Array:
        (run, times), reading = self._run(*operands), self.reading
        if self.order:
            return run.derivatives(reading, times, self.order)
        values = run.results(reading, times) if run.values.size else run.values
        if values.size != reading.size:
            return np.append(np.full(reading.size, np.nan), 0.0)
        is_faithful = run.has_run_faithfully if values_only.get() else run.is_faithful
        holds = is_faithful and run.fault is None and run.layout == reading.layout
        return np.append(values, holds)

    def error(self, *operands: Array) -> Array | float:
        if self.order or not self.evaluate(*operands)[-1]:
            return 0.0
        run, times = self._run(*operands)
        return np.append(run.error_of(self.reading, times), 0.0)

    @cached_property
    def _variables(self) -> Array:
        """A row for each result, or for each of their slopes, of the variables that it reads."""
        count, (_, size, _, owners) = self.integral.num_sources, self.reading
        variables = np.tile(np.arange(count), (size, 1))
        if owners is not None:
            variables = np.column_stack([variables, count + owners.array])
        return variables.repeat(variables.shape[1], axis=0) if self.order else variables

    @cached_property
    def rows(self) -> Index:
        if self.order == 2:
            raise TraceError(
                f"{self} has no third derivatives. Use a method that needs no Hessian.",
                *self.integral.place or (),
            )
        return Index.strided(0, self._variables.shape, (1, 0))

    @cached_property
    def columns(self) -> Index:
        return Index.of(self._variables.ravel()[: self.rows.size])

    @cached_property
    def slopes(self) -> Supplied:
        return replace(self, order=self.order + 1)

    def __str__(self) -> str:
        return self.integral.name
