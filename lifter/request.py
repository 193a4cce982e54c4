"""The arguments of `lift`, checked in the same way for the decorator and the command line."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lifter_runtime.lifts import Wrt


@dataclass(frozen=True)
class Request:
    names: tuple[str, ...]
    wrt: Wrt = None

    def over(self, inner: Request) -> Request:
        """Two stacked `@lift` lines act as one, read from the top."""
        names = tuple(dict.fromkeys(self.names + inner.names))
        return Request(names, inner.wrt if self.wrt is None else self.wrt)


def make_request(names: Sequence[object], wrt: Any = None) -> Request:
    """Raises `ValueError`, for the caller to locate."""
    if len(names) == 1 and isinstance(names[0], list | tuple):
        names = names[0]
    if not names or callable(names[0]):
        raise ValueError('lift needs the names of the variables to lift, as in @lift("s")')
    checked: list[str] = []
    for name in names:
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(
                f"{name!r} is not the name of a variable; give each name as a string of its own,"
                ' as in @lift("s", "t")'
            )
        if name in checked:
            raise ValueError(f"{name!r} is given to lift twice; name it once")
        checked.append(name)
    several = tuple(wrt) if isinstance(wrt, list | tuple) else ()
    if wrt is not None and not all(
        isinstance(each, str | int) and not isinstance(each, bool) for each in several or [wrt]
    ):
        raise ValueError(f"wrt must be a parameter's name or position, or a tuple, not {wrt!r}")
    return Request(tuple(checked), several or wrt)
