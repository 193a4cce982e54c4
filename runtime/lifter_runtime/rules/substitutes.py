"""The base of our own stand-ins for library objects that were made from values of x."""

from collections.abc import Callable
from typing import Any, NoReturn

from lifter_runtime.tracing.values.dispatch import StandIn, refuse
from lifter_runtime.tracing.values.wording import describe


class Substitute(StandIn):
    """Has what a subclass defines, and refuses the rest. `build` makes the real object."""

    __array_ufunc__ = None
    remedy = "Write that step with supported NumPy functions"

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build = build

    def __depends__(self) -> bool:
        return True

    def __real__(self) -> Any:
        return self._build()

    def __refuse__(self, action: str) -> NoReturn:
        what = describe(type(self.__real__()))
        refuse(f"a {what} that depends on x has no derivative rule for {action}", self.remedy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__real__(), name):
            raise AttributeError(name)
        self.__refuse__(f".{name}")

    def _operator(self, *operands: Any, **options: Any) -> NoReturn:
        self.__refuse__("this operation")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __pow__ = _operator
    __truediv__ = __rtruediv__ = __matmul__ = __rmatmul__ = __array__ = __getitem__ = _operator
