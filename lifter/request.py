"""The arguments of `lift`, checked in the same way for the decorator and the command line."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Request:
    names: tuple[str, ...]
    wrt: str | int | None = None

    def over(self, inner: Request) -> Request:
        """Two stacked `@lift` lines act as one, read from the top."""
        names = tuple(dict.fromkeys(self.names + inner.names))
        return Request(names, inner.wrt if self.wrt is None else self.wrt)


def make_request(names: Sequence[object], wrt: object = None) -> Request:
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
    if isinstance(wrt, bool) or not isinstance(wrt, str | int | None):
        raise ValueError(f"wrt must be a parameter's name or position, not {wrt!r}")
    return Request(tuple(checked), wrt)
