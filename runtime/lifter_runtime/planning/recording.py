"""From a call to the branch that it takes: trace it, find its plan, and check it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lifter_runtime import costs
from lifter_runtime.checking.check import Care, Check
from lifter_runtime.checking.comparison import Comparison
from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.record import Trace
from lifter_runtime.planning.branch import Branch
from lifter_runtime.planning.cache import plans
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.planning.overflow import overflowing_lifts
from lifter_runtime.tracing.trace import Call, trace
from lifter_runtime.tracing.world.marks import Lifting


def record(call: Call, x: Array, mode: Mode, compile: bool | None = None) -> tuple[Branch, Trace]:
    """The checked branch that the function takes at x."""
    if x.size == 0:
        raise ValueError("x is empty")
    return Check(call, x, lambda x, care: _branch(call, x, mode, compile, care)).run()


class Setting(NamedTuple):
    """What may differ between the systems of one frozen call."""

    parameters: Array | None
    bounds: tuple[Array, Array] | None

    def of(self, call: Call) -> Call:
        return replace(call.at(self.parameters), bounds=self.bounds)


class FrozenCall:
    """A function with all that it reads fixed, which can be traced again on another branch."""

    def __init__(self, call: Call, x0: Array, mode: Mode, compile: bool | None) -> None:
        self._mode, self._compile, self._live = mode, compile, call
        self._asked = mode
        self._snapshot: Call | None = None
        self._noise = 0.0
        self._is_faithful = False

        def make(x: Array, care: Care) -> tuple[Branch, Trace]:
            branch, recorded = _branch(call, x, self._mode, compile, care)
            # Only a function with branches is ever run again. The plain calls may yet change it.
            if x is x0:
                self._snapshot = call.snapshot() if branch.is_guarded else None
            return branch, recorded

        def unlifted() -> Branch:
            return record(call, x0, replace(mode, auto=False, curvature=False), False)[0]

        # Plans are shared by all points. So the mode holds what x0 rules out, for each branch.
        while True:
            check = Check(call, x0, make)
            self.first, recorded = check.run()
            self.first.doubted = check.doubted
            barred = self._mode.barred | overflowing_lifts(self.first, recorded, unlifted)
            if barred == self._mode.barred:
                break
            self._mode = replace(mode, barred=barred)
        # The branches that may hold again, for these parameters or others, the latest first.
        self.seen: list[Branch] = []
        self.remember(self.first)
        if self._snapshot is not None:
            self._start: tuple[Array, Array] = (
                x0.copy("K"),
                np.array(recorded.value, dtype=float).ravel(),
            )
            self._noise = max(
                (np.max(each.noise) for each in self.first.passed.values()), default=0.0
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_live": None}

    def call(self, setting: Setting, must_be_frozen: bool) -> Call | None:
        """A copy of the function. Without branches there is none, and it may have changed since."""
        if self._snapshot is not None:
            return setting.of(self._snapshot.snapshot())
        return None if must_be_frozen or self._live is None else setting.of(self._live)

    @property
    def options(self) -> tuple[Mode, bool | None]:
        return self._asked, self._compile

    def record(
        self, x: Array, given: dict[str, Array] | None, setting: Setting
    ) -> tuple[Branch, Array]:
        """The branch at x, and x with its named unknowns. Those are `given`, or else u(x)."""
        assert self._snapshot is not None
        copy, mode, compile = self._snapshot.snapshot(), self._mode, self._compile
        call, untouched = setting.of(copy), setting.of(self._snapshot)
        check = Check(call, x, lambda x, care: _branch(call, x, mode, compile, care))
        if given:
            # No plain call can take these values. The trace at u(x) vouches for the same code.
            branch, recorded = _branch(untouched, x, mode, compile, Care(), given)
            with suppress(ArithmeticError, ValueError):  # u(x) may be outside the domain
                check.run()
            if check.care.careful:
                branch, recorded = _branch(untouched, x, mode, compile, check.care, given)
        else:
            branch, recorded = check.run()
        self._require_unchanged(copy)
        self._require_faithful()
        branch.doubted = check.doubted
        return branch, recorded.point

    def remember(self, branch: Branch) -> None:
        if not branch.is_volatile:
            self.seen = [branch, *self.seen[: costs.MAX_BRANCHES - 1]]

    def _require_unchanged(self, used: Call) -> None:
        """A snapshot can't hold everything: not the environment, a file or a package's settings."""
        assert self._snapshot is not None
        x0, value = self._start
        if np.array_equal(used.plain(x0), value):
            return
        now, again = (self._snapshot.snapshot().plain(x0) for _ in range(2))
        allowed = np.zeros(1)
        if now.size == value.size:
            path = self.first.outputs_at(x0.ravel() * (1 + 1e-4 * np.cos(np.arange(x0.size))))[0]
            allowed = 1e-9 * abs(value) + 1e-5 * abs(path - value) + self._noise
        is_random = not np.array_equal(now, again, equal_nan=True)
        if not is_random and (now.size != value.size or (abs(now - value) > allowed).any()):
            raise TraceError(
                "this point is on a new branch, but the function no longer gives at x0 what it "
                "gave when it was frozen. It reads something that can't be copied, such as a file, "
                "the environment or another package's settings. Freeze it again.",
                *used.place_in_source or (),
            )

    def _require_faithful(self) -> None:
        """What the function assigns to a copy is lost on code that still holds the original.

        At x0 the original has the same value from the plain call, so only a point nearby can tell.
        """
        assert self._snapshot is not None
        if self._is_faithful:
            return
        x0, value = self._start
        with np.errstate(all="ignore"):
            found = Comparison(
                self._snapshot.snapshot(), x0, value, self.first, self._noise
            ).around()
        if found.on_its_path:
            raise TraceError(
                "this point is on a new branch, but a copy of the function doesn't do what it did. "
                "It stores x in an object that an installed package keeps too. Use "
                "lifter.jacobian, which needs no lasting copy, or freeze it again at this point.",
                *self._snapshot.place_in_source or (),
            )
        self._is_faithful = True


def _branch(
    call: Call,
    x: Array,
    mode: Mode,
    compile: bool | None,
    care: Care,
    given: dict[str, Array] | None = None,
) -> tuple[Branch, Trace]:
    lifts = Lifting(mode.named, given, care.in_place, mode.operators)
    recorded = trace(call, x, lifts, locate=mode.auto, careful=care.careful)

    def locate() -> Trace:
        return recorded if mode.auto else trace(call, x, lifts, locate=True, careful=care.careful)

    return Branch(plans.plan(recorded, mode, locate), recorded, compile), recorded
