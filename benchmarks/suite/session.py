"""Which measurements to make, and the results kept from earlier runs on this machine."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from suite.isolation import Result, isolated
from suite.machine import hardware
from suite.timing import timed

# Imports, building the problem and checking the result come on top of the capped part.
ALLOWANCE = 45
# The limit for a section whose cases all share one process.
WHOLE_SECTION = 600


@dataclass
class Report:
    tables: str
    details: str = ""  # printed, but too long for the docs
    packages: tuple[str, ...] = ()  # whose versions matter, besides lifter's own dependencies
    draw: Callable[[Path], None] | None = None
    page: str = "performance.md"  # in docs/
    headline: dict[str, str] = field(default_factory=dict)  # for the README: what, and its speed


@dataclass
class Session:
    quick: bool
    only: list[set[str]]
    seconds: float
    gigabytes: float
    gaps: int = 0  # results that are absent or faulty, and so keep a section out of the docs
    faults: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        name = "results-quick.json" if self.quick else "results.json"
        self._file = Path(__file__).parents[1] / name

    def measure(
        self,
        key: tuple[str, ...],
        work: Callable[..., Result],
        *args: Any,
        skip: str = "",
        fork: bool = False,
        seconds: float | None = None,
        ours: bool = True,
    ) -> Result:
        """The result of `work(*args)`, new or kept. `skip` is a reason not to try.

        An exception is a fault of the run; a peer's (`ours=False`) is only shown in the tables.
        """
        name = " ".join(key)
        if all(words.intersection(key) for words in self.only):
            limit = seconds or self.seconds + ALLOWANCE
            taken, result = timed(
                lambda: (
                    {"failed": skip} if skip else isolated(work, args, limit, self.gigabytes, fork)
                )
            )
            self._keep(name, result)
            outcome = result.get("error") or result.get("failed", "")
            print(f"{name}: {taken:.1f} s {outcome}", file=sys.stderr)
        elif not (result := self._kept().get(name, {})):
            self.gaps += 1
            return {"failed": "not run"}
        if ours and "error" in result:
            self.reject(key, result["error"].strip().splitlines()[-1])
        return result

    def reject(self, key: tuple[str, ...], why: str) -> Result:
        self.gaps += 1
        self.faults.append(f"{' '.join(key)}: {why}")
        return {"failed": "wrong"}

    def _kept(self) -> dict[str, Result]:
        stored = json.loads(self._file.read_text()) if self._file.exists() else {}
        return stored.get(hardware(), {})

    def _keep(self, name: str, result: Result) -> None:
        draft = self._file.with_suffix(".draft.json")
        draft.write_text(json.dumps({hardware(): self._kept() | {name: result}}))
        draft.replace(self._file)


def reason_to_skip(earlier: dict[int, Result], figure: str, n: int, cap: float) -> str:
    """Why size n is not worth trying: a smaller one failed, or linear growth passes the cap."""
    if not earlier:
        return ""
    *_, (size, last) = earlier.items()
    if "failed" in last:
        return "" if last["failed"] == "not run" else "skipped"
    finished = [(size, result[figure]) for size, result in earlier.items() if figure in result]
    if len(finished) < 2:
        return ""
    smaller, before = finished[-2]
    expected = last[figure] + (last[figure] - before) * (n - size) / (size - smaller)
    return "skipped" if expected > cap else ""
