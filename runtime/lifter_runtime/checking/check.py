"""What to do about a comparison: accept the trace, trace again, or refuse.

1. Every trace is compared with one plain call at its own point, which is always the last call.
2. A structure that is new for its function is first compared at a point nearby. So is one that may
   hide a cache or a leak, at every call: a lost term is invisible while its coefficient is zero.
3. If they differ, the function is traced again, more carefully. The nearby call has by then evicted
   any cache of the last point, so the second trace sees the real work.
4. If every nearby point is on another branch, the trace of one such point is compared instead. That
   passes at a kink, and fails for bisection, whose branches are all constants.
"""

import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lifter_runtime.checking.comparison import Checkable, Comparison, Passed, Verdict
from lifter_runtime.checking.parameters import around_parameters
from lifter_runtime.errors import SizeChanged, TraceError
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import Supplied
from lifter_runtime.graph.record import Structure, Trace
from lifter_runtime.graph.sites import users_place
from lifter_runtime.tracing.trace import Call
from lifter_runtime.tracing.values.wording import located, remedy_for

_MOST_FUNCTIONS = 64  # that one structure remembers having been checked for
_ELSEWHERE = (1.7, -2.3, 3.9)  # shares of a step, at which no plain call has filled a cache
_BESIDE = 0.4  # the share of a step at which a formula is taken, for a point where it is 0 / 0


@dataclass(frozen=True)
class Care:
    """The ways of tracing that are tried in turn, each slower or less exact than the last."""

    careful: bool = False  # see `trace`
    in_place: bool = False  # see `Lifting`


_CARES = (Care(), Care(), Care(careful=True), Care(careful=True, in_place=True))

_OUR_CLASSES = re.compile(r"\b(Condition|Scalar|TracedArray)\b")  # which mean nothing to users
_OPAQUE = (
    "An opaque function may be reading a variable that this call has changed. Pass what depends "
    "on x in its first argument, and constants as further ones"
)
_TEXT = (
    "A value that depends on x became text at {}, which has no derivative. Keep it a number, and "
    "don't use its text as a key"
)
_LOST = (
    "x reaches the result by a way that tracing can't follow, such as a cache, a generator or "
    "compiled code that holds your objects, or a NumPy option that has no exact rule. Call the "
    "function without its cache, or wrap that step with its Jacobian in lifter.opaque"
)
_AT_X, _NEAR = ("at x", _LOST), ("near x", _LOST)
_BETWEEN = (
    "between the points near x",
    "It changes by taking other branches, as bisection or a search of a table does, so its slopes "
    "don't show the change. Make the searched value an unknown with its own equation, or wrap the "
    "search with its derivative in lifter.elementwise",
)


class Check[Path: Checkable]:
    def __init__(self, call: Call, x: Array, make: Callable[[Array, Care], tuple[Path, Trace]]):
        self.call, self.x, self._record = call, x, make
        self.care = Care()
        self.doubted: frozenset[int] = frozenset()  # see `around_parameters`

    def run(self) -> tuple[Path, Trace]:
        """A trace at x that agrees with the function, and its path."""
        previous: Trace | None = None
        agreed_nearby: Structure | None = None
        for care in _CARES:
            self.care = care
            path, trace = self._traced(self.x)
            passed, key = path.passed, frozenset(map(id, trace.codes))
            known = None if trace.may_leak else passed.get(key)
            here = Comparison(self.call, self.x, trace.value, path, known.noise if known else 0.0)
            is_retry, is_new = previous is not None, trace.structure != agreed_nearby
            if is_new and (is_retry or not known):
                is_repeat = previous is not None and previous.structure == trace.structure
                found, path = self._nearby(here, path, trace, is_repeat)
                if found.differing.any():
                    previous, rows, fault = (
                        trace,
                        found.differing,
                        _NEAR if found.on_its_path else _BETWEEN,
                    )
                    continue
                agreed_nearby, is_complete = trace.structure, found.is_complete
            # A first difference may come from the state that an earlier call left behind.
            rows = self._at_x(here, allows_noise=is_retry)
            if not np.count_nonzero(rows):
                if known or is_complete:
                    if len(passed) >= _MOST_FUNCTIONS:
                        passed.clear()
                    passed[key] = Passed(here.noise, trace.codes)
                return path, trace
            previous, fault = trace, _AT_X
            if path is not here.path:
                agreed_nearby = None  # the next trace needs its limit too
        self.call.plain(self.x)
        raise _refusal(self.call, trace, rows, fault)

    def _nearby(
        self, here: Comparison, path: Path, trace: Trace, is_repeat: bool
    ) -> tuple[Verdict, Path]:
        with np.errstate(all="ignore"):
            found = here.around()
            if found.differing.any() and is_repeat and not found.on_its_path:
                found, path = self._elsewhere(here, found, path, trace)
            if self.call.parameters and path is here.path and not found.differing.any():
                moved, self.doubted = around_parameters(here)
                if moved.differing.any():
                    return moved, path
                found = found._replace(is_complete=found.is_complete and moved.is_complete)
        return found, path

    def _at_x(self, here: Comparison, allows_noise: bool) -> Array:
        plain = self.call.plain(self.x)
        rows = here.at_x(plain)
        if not (allows_noise and rows.any()):
            return rows
        with np.errstate(all="ignore"):
            rows = here.at_x_beyond_noise(plain.copy())
        self.call.plain(self.x)  # to leave the user's objects as they are at x
        return rows

    def _traced(self, x: Array, is_first: bool = True) -> tuple[Path, Trace]:
        try:
            return self._record(x, self.care)
        except TraceError, SizeChanged, MemoryError:
            raise
        except Exception as error:
            failure = error
        self.call.plain(x)  # if this raises too, the error is the function's own
        if is_first:  # that call may have finished a set-up that runs only once, as pint's does
            return self._traced(x, is_first=False)
        frames = list(traceback.walk_tb(failure.__traceback__))[::-1]
        raised, function = located(type(failure).__name__, frames)
        raise TraceError(
            f"the function runs as it is, but tracing it raised {raised}: "
            f"{_OUR_CLASSES.sub('traced value', str(failure))}. {remedy_for(function)}.",
            *users_place(frames) or self.call.place_in_source or (),
        ) from failure

    def _elsewhere(
        self, here: Comparison, found: Verdict, path: Path, trace: Trace
    ) -> tuple[Verdict, Path]:
        """Step 4. If x alone is singled out, as by `if r == 0`, its slopes are those around it."""
        rows, neighbour = found.differing, None
        for share in _ELSEWHERE:
            x = here.shaped(here.point(share))
            try:
                other, its_trace = self._record(x, self.care)
            except TraceError:
                raise
            except Exception:  # the function isn't defined there
                continue
            if its_trace.value.size != rows.size:
                continue
            neighbour = neighbour or other
            rows = (
                Comparison(self.call, x, its_trace.value, other, here.noise).around(rows).differing
            )
            if not rows.any():
                break
        if neighbour is None:
            return Verdict(np.zeros_like(rows), is_complete=False), path
        if rows.any() or not found.is_isolated:
            return Verdict(rows, is_complete=not found.is_isolated), path
        limit = self._limit(here, neighbour, trace)
        return Verdict(rows, is_complete=False), limit or path

    def _limit(self, here: Comparison, neighbour: Path, trace: Trace) -> Path | None:
        """The neighbouring path in x's place, if it is the function on both sides and meets F."""
        change = np.zeros(here.value.size)
        for point in (here.point(1), here.point(-1)):
            mine, plain = neighbour.outputs_at(point)[0], here.plain(point)
            moved = np.abs(plain - here.value)
            if (np.isfinite(plain) & here.differs(mine, plain, moved, 1e-3)).any():
                return None  # a kink or a jump, where the side taken counts
            change = np.fmax(change, moved)
        x = here.x.ravel()
        if not here.differs(neighbour.outputs_at(x)[0], here.value, change, 1e-3).any():
            return neighbour.as_limit(trace, None)
        offset = here.point(_BESIDE) - x
        mean = (neighbour.outputs_at(x + offset)[0] + neighbour.outputs_at(x - offset)[0]) / 2
        meets = not here.differs(mean, here.value, change, 0.5).any()
        return neighbour.as_limit(trace, offset) if meets else None


def _refusal(call: Call, trace: Trace, rows: Array, fault: tuple[str, str]) -> TraceError:
    where, cause = fault
    which, others = "F", int(rows.sum()) - 1
    if trace.value.ndim and rows.size == trace.value.size:
        which += str([int(i) for i in np.unravel_index(rows.argmax(), trace.value.shape)])
        which += f" and {others:,} more" * bool(others)
    if trace.text_places:
        lines = ", ".join(f"{name}:{line}" for name, line in trace.text_places[:3])
        cause = _TEXT.format(lines)
    elif fault is not _BETWEEN and any(
        isinstance(step.kind, Supplied) for step in trace.structure.instructions
    ):
        cause = _OPAQUE
    elif trace.structure.layouts and fault is not _BETWEEN:
        cause += ". If it can be differentiated without @lift, lift another name"
    if call.frozen is not None and fault is not _BETWEEN:
        cause += ". If it stores x in an object that an installed package keeps, freeze it anew"
    return TraceError(
        f"the trace differs from a plain call of the function {where}, in {which}. {cause}.",
        *next(iter(trace.text_places), call.place_in_source) or (),
    )
