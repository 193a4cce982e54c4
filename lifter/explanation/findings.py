"""What a report says, apart from how it is shown."""

from dataclasses import dataclass
from enum import Enum, auto

from lifter_runtime.diagnosis.rank import Singularity


@dataclass(frozen=True)
class Summary:
    """A Jacobian in numbers."""

    shape: tuple[int, int]
    entries: int
    colors: int
    entries_are_exact: bool = True  # else estimated from sampled rows and columns
    colors_are_exact: bool = True  # else a lower bound: the longest row seen
    wide_rows: int = 0  # set aside before colouring


@dataclass(frozen=True)
class Quotation:
    """Lines of the user's program. `text` is empty if there is no source."""

    filename: str
    line: int
    function: str
    text: str


class Standing(Enum):
    LIFTED = auto()  # by a decorator that is there already
    SUGGESTED = auto()
    AUTOMATIC = auto()  # no variable of the function's own will do


@dataclass(frozen=True)
class Cause:
    """Values that many rows share, and what lifting them is worth."""

    name: str | None
    status: Standing
    excerpts: tuple[Quotation, ...]  # from the outermost call to the operation
    size: int
    reads: int  # how many other unknowns the values read
    readers: int  # how many other rows read them
    is_recurrence: bool
    saves: int  # entries, when all the other causes are lifted
    saves_is_exact: bool
    advice: str = ""  # what to write, if no suggested name covers it
    solver: str = ""  # the function whose answer the values are, if that is an inner solve


@dataclass(frozen=True)
class Faults:
    """What would keep a solver from working at this x."""

    nan: str  # why F or its Jacobian isn't finite; empty if both are
    excerpts: tuple[Quotation, ...]  # the line to blame for that
    singularity: Singularity | None
    rank_is_known: bool  # else only rows and columns of zeros were looked for, or nothing


@dataclass(frozen=True)
class Findings:
    function: str
    plain: Summary
    lifted: Summary
    causes: tuple[Cause, ...]
    suggested: tuple[str, ...]
    decorator: str  # empty if nothing is suggested
    stays_dense: bool
    busiest: tuple[Quotation, ...]  # where most terms are combined, if it stays dense
    faults: Faults
