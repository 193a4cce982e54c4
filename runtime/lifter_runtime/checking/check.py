"""What to do about a comparison: accept the trace, trace again, or refuse.

1. Every trace is compared with one plain call at its own point, which is always the last call.
2. A structure that is new for its function is first compared at a point nearby.
3. If they differ, the function is traced again, more carefully. The nearby call has by then evicted
   any cache of the last point, so the second trace sees the real work.
4. If every nearby point is on another branch, the trace of one such point is compared instead. That
   passes at a kink, and fails for bisection, whose branches are all constants.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, Protocol, TypeVar

import numpy as np

from lifter_runtime.checking.comparison import Comparison, Evaluator, Findings
from lifter_runtime.errors import SizeChanged, TraceError
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.record import Trace
from lifter_runtime.graph.sites import caller_and_library
from lifter_runtime.tracing.trace import Call

_MOST_FUNCTIONS = 64  # that one structure remembers having been checked for
_ELSEWHERE = (1.7, -2.3, 3.9)  # shares of a step, at which no plain call has filled a cache
_BESIDE = 0.4  # the share of a step at which a formula is taken, for a point where it is 0 / 0


@dataclass(frozen=True)
class Care:
    """The ways of tracing that are tried in turn, each slower or less exact than the last."""

    careful: bool = False  # see `trace`
    in_place: bool = False  # see `Lifting`


class Checkable(Evaluator, Protocol):
    @property
    def passed(self) -> dict[Any, Any]:
        """Kept with the structure: the noise of each function that it has been checked for."""

    def as_limit(self, trace: Trace, offset: Array | None) -> Any:
        """This path, to stand for another trace's at its point, as the mean at x ± offset."""


Path = TypeVar("Path", bound=Checkable)


class Check(Generic[Path]):
    def __init__(self, call: Call, x: Array, make: Callable[[Array, Care], tuple[Path, Trace]]):
        self.call, self.x, self._make = call, x, make
        self.care = Care()
        self._noise: Any = 0.0

    def run(self) -> tuple[Path, Trace]:
        """A trace at x that agrees with the function, and its path."""
        previous: Trace | None = None
        agreed: list[Any] = []  # the structures that have agreed near x
        cares = [Care(), Care(), Care(careful=True), Care(careful=True, in_place=True)]
        for self.care in cares:
            path, trace = self._traced(self.x)
            key = frozenset(map(id, trace.codes))
            known = None if trace.text_places else path.passed.get(key)
            self._noise = self._noise if known is None else np.maximum(known[0], 0.0)
            comparison = self._comparison(self.x, path, trace)
            found = None
            if trace.structure not in agreed and (known is None or previous is not None):
                with np.errstate(all="ignore"):
                    found = comparison.around()
                    is_again = previous is not None and previous.structure == trace.structure
                    if found.differing.any() and is_again and not found.on_its_path:
                        found, path = self._elsewhere(comparison, found, path, trace)
            if found is not None and found.differing.any():
                previous, rows, where = trace, found.differing, "near x"
                if not found.on_its_path:
                    where = "between the points near x"
                continue
            agreed.append(trace.structure)
            plain = self.call.plain(self.x)
            with np.errstate(all="ignore"):
                rows = comparison.at_x(plain)
                # The first difference may be the state that the nearby call left behind.
                if rows.any() and previous is not None:
                    rows = comparison.at_x_beyond_noise(plain.copy())
                    self.call.plain(self.x)
            if not rows.any():
                if known is not None or (found is not None and found.is_complete):
                    self._remember(comparison, key, trace)
                return path, trace
            previous, where = trace, "at x"
            if known is not None:
                agreed.pop()
        self._refuse(trace, rows, where)

    def _traced(self, x: Array) -> tuple[Path, Trace]:
        try:
            return self._make(x, self.care)
        except (TraceError, SizeChanged, MemoryError):
            raise
        except Exception as error:
            failure = error
        self.call.plain(x)  # if this raises too, the error is the function's own
        frames = [(f.f_code.co_filename, n) for f, n in traceback.walk_tb(failure.__traceback__)]
        place, inside = caller_and_library(frames[::-1])
        raise TraceError(
            f"the function runs as it is, but tracing it raised {type(failure).__name__}"
            f"{inside}: {failure}. Write that step with supported NumPy functions, or wrap it "
            "with its Jacobian in lifter.opaque.",
            *place or self.call.place_in_source or (),
        ) from failure

    def _comparison(self, x: Array, path: Path, trace: Trace) -> Comparison:
        fits = np.size(self._noise) in (1, trace.value.size)
        return Comparison(self.call, x, trace, path, self._noise if fits else 0.0)

    def _remember(self, comparison: Comparison, key: Any, trace: Trace) -> None:
        passed = comparison.path.passed  # type: ignore[attr-defined]
        if len(passed) >= _MOST_FUNCTIONS:
            passed.clear()
        passed[key] = comparison.noise, trace.codes  # which keep their ids from being used again

    def _elsewhere(
        self, here: Comparison, found: Findings, path: Path, trace: Trace
    ) -> tuple[Findings, Path]:
        """Step 4. If x alone is singled out, as by `if r == 0`, its slopes are those around it."""
        rows, neighbour = found.differing, None
        for share in _ELSEWHERE:
            x = here.shaped(here.point(share))
            try:
                other, its_trace = self._make(x, self.care)
            except TraceError:
                raise
            except Exception:  # the function isn't defined there
                continue
            if its_trace.value.size != rows.size:
                continue
            neighbour = neighbour or other
            rows = self._comparison(x, other, its_trace).around(rows).differing
            if not rows.any():
                break
        if neighbour is None:
            return Findings(np.zeros_like(rows), is_complete=False), path
        if rows.any() or not found.is_isolated:
            return Findings(rows, is_complete=not found.is_isolated), path
        limit = self._limit(here, neighbour, trace)
        return Findings(rows, is_complete=False), limit or path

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

    def _refuse(self, trace: Trace, rows: Array, where: str) -> NoReturn:
        self.call.plain(self.x)
        row, count = int(rows.argmax()), int(rows.sum())
        index = (
            ", ".join(map(str, np.unravel_index(row, trace.value.shape)))
            if rows.size == trace.value.size
            else ""
        )
        which = (f"F[{index}]" if index else "F") + f" and {count - 1:,} more" * (count > 1)
        if trace.text_places:
            lines = ", ".join(f"{name}:{line}" for name, line in trace.text_places[:3])
            cause = (
                f"A value that depends on x became text at {lines}, which has no derivative. "
                "Keep it a number, and don't use its text as a key"
            )
        elif where.startswith("between"):
            cause = (
                "It changes by taking other branches, as bisection or a search of a table does, "
                "so its slopes don't show the change. Make the searched value an unknown with "
                "its own equation, or wrap the search with its derivative in lifter.elementwise"
            )
        else:
            cause = (
                "x reaches the result by a way that tracing can't follow, such as a cache, "
                "another thread, compiled code that holds your objects, or a NumPy option that "
                "has no exact rule. Call the function without its cache, or wrap that step with "
                "its Jacobian in lifter.opaque"
            )
            if trace.structure.layouts:
                cause += ". If it can be differentiated without @lift, lift another name"
        place = next(iter(trace.text_places), self.call.place_in_source)
        raise TraceError(
            f"the trace differs from a plain call of the function {where}, in {which}. {cause}.",
            *place or (),
        )
