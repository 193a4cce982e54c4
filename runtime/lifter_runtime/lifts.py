"""What the runtime needs to know about a function that has lifted names."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

type Wrt = str | int | Sequence[str | int] | None  # the parameter that holds x, or several


class Lifted(ABC):
    """A callable with lifted names. The tracer runs `marked` in its place."""

    names: tuple[str, ...]
    repeated: frozenset[str]  # the names whose values form a list
    wrt: Wrt

    @property
    @abstractmethod
    def marked(self) -> Callable[..., Any]:
        """The function, with its own signature and result, calling `unknown` at each lift.

        A name that is not repeated and never reaches `unknown` gets the equation `u - 0`.
        """

    @property
    @abstractmethod
    def as_written(self) -> Callable[..., Any]:
        """The function that its author wrote."""

    @abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the function as its author wrote it."""


class Recorder(Protocol):
    """Receives the lifts of one call of a marked function."""

    def unknown(self, name: str, value: Any) -> Any: ...

    def equation(self, name: str, residual: Any) -> None: ...


recorder: ContextVar[Recorder] = ContextVar("recorder")


def unknown(name: str, value: Any) -> Any:
    """Return a new unknown, equal to `value` here, with the equation `unknown - value`."""
    return recorder.get().unknown(name, value)


def equation(name: str, residual: Any) -> None:
    """Replace the equation of the latest unknown of `name`, as a running sum does."""
    recorder.get().equation(name, residual)
