"""A trace prints, logs and saves nothing. The plain call beside it does."""

import builtins
import io
import logging
import warnings
from typing import Any

from lifter_runtime.tracing.values.dispatch import scope

_LEVELS = ("debug", "info", "warning", "error", "exception", "critical", "log")


def discard(*args: Any, **kwargs: Any) -> None:
    """Take text that is only shown, so that the numbers in it are known to go no further."""
    running = scope.get()
    if running is not None:
        running.tape.shown(" ".join(arg for arg in args if isinstance(arg, str)))


class Silent:
    """A logger or an open file, whose output goes nowhere."""

    def __init__(self, target: Any) -> None:
        self.__target__ = target

    def __getattr__(self, name: str) -> Any:
        is_output = name in (*_LEVELS, "write", "writelines", "flush", "close")
        return discard if is_output else getattr(self.__target__, name)

    def __enter__(self) -> Silent:
        return self

    __exit__ = staticmethod(discard)


def is_output(value: Any) -> bool:
    if isinstance(value, io.IOBase):
        return not value.closed and value.writable() and not isinstance(value, io.BytesIO)
    return isinstance(value, (logging.Logger, logging.LoggerAdapter))


def _open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if set(mode) & set("wax"):
        return Silent(io.BytesIO() if "b" in mode else io.StringIO())
    return open(file, mode, *args, **kwargs)


SILENCED = {
    builtins.print: discard,
    builtins.open: _open,
    warnings.warn: discard,
    logging.getLogger: lambda name=None: Silent(logging.getLogger(name)),
    **{getattr(logging, level): discard for level in _LEVELS},
}
