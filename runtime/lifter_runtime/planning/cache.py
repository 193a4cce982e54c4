"""The reuse of plans between calls. In time stepping and continuation only numbers change."""

import gc
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import numpy as np

from lifter_runtime import costs
from lifter_runtime.concurrency import Lock
from lifter_runtime.graph.kinds import SCALAR_CONSTANTS
from lifter_runtime.graph.record import Trace
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.planning.plan import Plan


class PlanCache:
    def __init__(self) -> None:
        self._plans: OrderedDict[int, tuple[Mode, Plan]] = OrderedDict()
        self._lock = Lock()
        self.builds = 0

    def plan(self, trace: Trace, mode: Mode, locate: Callable[[], Trace]) -> Plan:
        """A plan for this trace. `locate` gives the same trace with its sites, on demand."""
        samples = trace.numbers[SCALAR_CONSTANTS][np.newaxis]
        mode = _named(mode)
        with self._lock:
            candidates = list(reversed(self._plans.items()))
        for key, (its_mode, plan) in candidates:
            if its_mode == mode and _is_for(plan, trace, mode):
                with self._lock:
                    self._plans.pop(key, None)
                    if plan.accepts(trace):
                        self._plans[key] = mode, plan
                        return plan
                samples = np.vstack([plan.samples[-3:], samples])
                break
        with _without_collection():
            plan = Plan(trace, mode, locate, samples)
        with self._lock:
            self.builds += 1
            self._plans[self.builds] = mode, plan
            while len(self._plans) > costs.MAX_PLANS or (
                len(self._plans) > 1 and self._elements() > costs.MAX_PLAN_ELEMENTS
            ):
                self._plans.popitem(last=False)
        return plan

    def clear(self) -> None:
        with self._lock:
            self._plans.clear()

    def _elements(self) -> int:
        return sum(_elements_of(plan) for _, plan in self._plans.values())


def _elements_of(plan: Plan) -> int:
    matrix = vars(plan).get("whole_jacobian")  # one with operators is seldom formed
    entries = matrix.whole.nnz + matrix.pattern.nnz if matrix else plan.listing.first_scalar
    return entries + 2 * plan.listing.num_scalars


@contextmanager
def _without_collection() -> Iterator[None]:
    """A long program makes many nodes that all stay, and each collection would visit them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _named(mode: Mode) -> Mode:
    """A structure already says which names are lifted, and which maps are operators."""
    return replace(mode, named=True, operators=False)


def _is_for(plan: Plan, trace: Trace, mode: Mode) -> bool:
    # Automatic lifts are named after the source, which two equal structures needn't share.
    return plan.structure == trace.structure and (not mode.auto or plan.sites == trace.sites)


plans = PlanCache()
