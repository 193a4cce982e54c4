"""Where in the user's program something happens, found without its source."""

import dis
import linecache
import os
import sys
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import islice
from types import CodeType, FrameType

import numpy
import scipy

Place = tuple[str, int]  # a file and a line
Running = tuple[FrameType, int]  # a frame and its line
SiteKey = tuple[tuple[CodeType, int], ...]

_RUNTIME = os.path.dirname(os.path.dirname(__file__))
_LIBRARIES = (_RUNTIME, os.path.dirname(numpy.__file__), os.path.dirname(scipy.__file__))
_STANDARD = os.path.dirname(os.__file__)
_STORES = ("STORE_FAST", "STORE_DEREF", "STORE_NAME", "STORE_GLOBAL", "STORE_FAST_LOAD_FAST")
_MOST_LINES = 4  # of one quotation
_PASS_THROUGH = ("PRECALL", "CALL", "EXTENDED_ARG", "COPY", "NOP")

# The code of the function that calls the user's; frames outside it are not part of a trace.
entry_points: set[int] = set()


def is_installed_file(filename: str) -> bool:
    return "-packages" in filename


def is_standard_file(filename: str) -> bool:
    return filename.startswith((_STANDARD + os.sep, "<frozen ")) and not is_installed_file(filename)


@cache
def is_users_file(filename: str) -> bool:
    is_library = filename.startswith(tuple(folder + os.sep for folder in _LIBRARIES))
    return not (is_library or is_standard_file(filename))


def caller_among(filenames: Iterable[str]) -> int | None:
    """Of some frames' files, innermost first: which is the user's own, or else nearest to it."""
    candidates = {i: f for i, f in enumerate(filenames) if is_users_file(f) and "<string>" not in f}
    own = (i for i, filename in candidates.items() if not is_installed_file(filename))
    return next(own, max(candidates, default=None))


def users_place(frames: Iterable[Running] | None = None) -> Place | None:
    """The user's line among these frames, or else in the running trace."""
    places = [
        (f.f_code.co_filename, n) for f, n in (running_frames() if frames is None else frames)
    ]
    caller = caller_among(filename for filename, _ in places)
    return None if caller is None else places[caller]


def library_frames(frames: Iterable[Running]) -> list[Running]:
    """Those of the libraries that the user's line has called, innermost first."""
    listed = list(frames)
    filenames = [frame.f_code.co_filename for frame, _ in listed]
    return [
        each
        for each, filename in zip(listed[: caller_among(filenames)], filenames, strict=False)
        if not (filename.startswith((_RUNTIME, "<string>")) or is_standard_file(filename))
    ]


def running_frames() -> Iterator[Running]:
    """Those of the running trace, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and id(frame.f_code) not in entry_points:
        yield frame, frame.f_lineno
        frame = frame.f_back


def user_frames() -> list[FrameType]:
    """The user's frames in the running trace, innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if is_users_file(code.co_filename):
            frames.append(frame)
        elif id(code) in entry_points:
            break
        frame = frame.f_back
    return frames


@lru_cache(maxsize=256)
def instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def running_instruction(frame: FrameType) -> dis.Instruction:
    return [i for i in instructions(frame.f_code) if i.offset <= frame.f_lasti][-1]


@dataclass(frozen=True)
class Frame:
    """One frame of a site."""

    code: CodeType
    offset: int
    filename: str
    line: int

    @property
    def span(self) -> tuple[int | None, ...]:
        """The running expression's first and last line, and its first and last column."""
        return next(islice(self.code.co_positions(), self.offset // 2, None))

    @property
    def text(self) -> str:
        """The lines of that expression. It is empty if there is no source."""
        last = max(self.span[1] or 0, self.line)
        numbers = range(self.line, min(last + 1, self.line + _MOST_LINES))
        lines = [linecache.getline(self.filename, number) for number in numbers]
        return textwrap.dedent("".join(lines)).rstrip()

    @property
    def _following(self) -> list[dis.Instruction]:
        return [i for i in instructions(self.code) if i.offset > self.offset]

    @cached_property
    def stored_as(self) -> str | None:
        """The variable that receives this very value; "" if it is returned."""
        for instruction in self._following:
            if instruction.opname not in _PASS_THROUGH:
                return "" if instruction.opname == "RETURN_VALUE" else _stored_name(instruction)
        return None

    @cached_property
    def statement_target(self) -> str | None:
        """The variable that this statement assigns, or assigns into."""
        loaded: list[str] = []
        for instruction in self._following:
            name = instruction.opname
            if name in ("RETURN_VALUE", "POP_TOP", "STORE_ATTR", "YIELD_VALUE"):
                return None
            if name in ("STORE_SUBSCR", "STORE_SLICE"):
                return loaded[0] if loaded else None
            if name.startswith(("LOAD_FAST", "LOAD_DEREF")):
                loaded.append(_first(instruction.argval))
            elif name.startswith("STORE_"):
                return _stored_name(instruction)
        return None


def _first(names: str | tuple[str, ...]) -> str:
    return names if isinstance(names, str) else names[0]


def _stored_name(instruction: dis.Instruction) -> str | None:
    return _first(instruction.argval) if instruction.opname in _STORES else None


@dataclass(frozen=True)
class Site:
    """The user's call stack at one operation, outermost frame first."""

    frames: tuple[Frame, ...]

    @property
    def key(self) -> SiteKey:
        """The same for a function and its pickled copy, whose file names differ."""
        return tuple((frame.code, frame.offset) for frame in self.frames)

    @property
    def holder(self) -> Frame | None:
        """The frame in which a variable holds exactly the operation's result."""
        for frame in reversed(self.frames):
            if frame.stored_as != "":
                return frame if frame.stored_as else None
        return None

    @property
    def name(self) -> str | None:
        return self.holder.stored_as if self.holder else None

    @property
    def place(self) -> str:
        if not self.frames:
            return "<unknown>"
        frame = self.holder or self.frames[-1]
        return f"{frame.filename}:{frame.line}"


class SiteTable:
    """Numbers the sites of one trace, from 1."""

    def __init__(self) -> None:
        self.sites = [Site(())]
        self._numbers: dict[tuple[tuple[int, int], ...], int] = {}

    def here(self) -> int:
        frames = user_frames()
        key = tuple([(id(frame.f_code), frame.f_lasti) for frame in frames])
        number = self._numbers.get(key)
        if number is None:
            number = self._numbers[key] = len(self.sites)
            stack = [Frame(f.f_code, f.f_lasti, f.f_code.co_filename, f.f_lineno) for f in frames]
            self.sites.append(Site(tuple(reversed(stack))))
        return number
