"""The state of one path through a function, while its sites are chosen."""

from dataclasses import dataclass, field

import libcst as cst

from lifter.analysis.effects import Write
from lifter.analysis.running_sums import RunningSum
from lifter.analysis.steps import Place


@dataclass(eq=False)
class LiftPoint:
    """A place where a value becomes an unknown."""

    place: Place
    looped: bool
    item: Write | None = None  # the store whose value is lifted, in place of the whole name
    running_sum: RunningSum | None = None
    last_write: cst.CSTNode | None = None  # inside the loop or branch that the site follows


@dataclass(eq=False)
class Pending:
    """The latest write, which becomes a site unless another replaces it."""

    site: LiftPoint
    inherited: bool = False  # stands, at the start of a branch, for a write made before it
    used: bool = False
    # Sites on paths that leave early with this value. They are needed only if it is replaced.
    departures: list[LiftPoint] = field(default_factory=list)


@dataclass(frozen=True)
class Outlook:
    """What lies ahead of a step."""

    looped: bool = False
    rewritten: bool = False  # a later step writes the name
    unfinished: bool = False  # and only that later value is to be lifted


@dataclass(eq=False)
class Path:
    bound: bool
    idle: bool = False  # this pass of a loop has not yet written the name
    start: Pending | None = None
    pending: Pending | None = None
    sites: list[LiftPoint] = field(default_factory=list)
    departed: list[LiftPoint] = field(default_factory=list)  # on paths that left this one for good
    used_start: bool = False
    wrote: bool = False
    ended: bool = False

    def fork(self, start: LiftPoint) -> Path:
        pending = Pending(start, inherited=True) if self.pending else None
        return Path(self.bound, self.idle, start=pending, pending=pending)

    def settle(self) -> None:
        if self.pending is None:
            return
        if self.pending is self.start:
            self.used_start = True
        else:
            self.sites.append(self.pending.site)
        self.pending.departures.clear()
        self.pending = None

    def write(self, site: LiftPoint | None) -> None:
        if self.pending:
            self.departed += self.pending.departures
            self.pending.departures.clear()
        self.pending = Pending(site) if site else None
        self.wrote, self.idle = True, False

    def use(self, outlook: Outlook) -> None:
        if self.pending and outlook.unfinished:
            self.pending.used = True
        else:
            self.settle()

    def all_sites(self) -> list[LiftPoint]:
        """Every site of a path that ends here."""
        self.settle()
        return self.sites + self.departed
