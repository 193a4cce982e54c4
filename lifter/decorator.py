"""`@lift`, and the function that it returns."""

import functools
import inspect
import pkgutil
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from types import MethodType
from typing import TYPE_CHECKING, Any

from lifter.live.wrappers import Function, find_definition, rewrap
from lifter.request import Request, make_request
from lifter_runtime.errors import LiftError
from lifter_runtime.lifts import Lifted, Wrt
from lifter_runtime.signatures import signature

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def lift(*names: str | Sequence[str], wrt: Wrt = None) -> Callable[[Any], LiftedCallable]:
    """Make each named variable of a function an unknown with its own equation.

    `wrt` is the parameter that holds x, by name or position, or a tuple of several: the first after
    `self` unless given. The result is called as before, and has `lifted`, `intermediates`,
    `source` and `lifted_jacobian`. Raises `LiftError` if the function's source can't be lifted.
    """
    try:
        request = make_request(names, wrt)
    except ValueError as error:
        raise _error_in_caller(str(error)) from None
    return functools.partial(_apply, request)


def _error_in_caller(message: str) -> LiftError:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    return LiftError(message, frame.f_code.co_filename, frame.f_lineno)


def _apply(request: Request, function: Any) -> LiftedCallable:
    if isinstance(function, MethodType | BoundLifted):
        return BoundLifted(_apply(request, function.__func__), function.__self__)
    if isinstance(function, LiftedFunction):
        return LiftedFunction(function._decorated, request.over(function._request))
    return LiftedFunction(function, request)


class LiftedCallable(Lifted):
    """A function or a method with lifted names."""

    __name__: str
    __qualname__: str

    @property
    @abstractmethod
    def lifted(self) -> Function:
        """The rewritten function: the unknowns follow x, and their equations follow F."""

    @property
    @abstractmethod
    def intermediates(self) -> Callable[..., dict[str, Any]]:
        """A function with the original signature, giving the values that `lifted` takes."""

    @property
    @abstractmethod
    def source(self) -> str:
        """The text of `lifted`, which needs nothing from this package."""

    def lifted_jacobian(self, /, *args: Any, **kwargs: Any) -> csr_array:
        """The sparse Jacobian of the lifted system at (x, u(x))."""
        from lifter_runtime.api.functions import lifted_jacobian

        return lifted_jacobian(self, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> LiftedCallable:
        return self

    def __repr__(self) -> str:
        return f"<function {self.__qualname__} with {', '.join(self.names)} lifted>"


_ATTRIBUTES = ("lifted", "intermediates", "source", "lifted_jacobian")


class LiftedFunction(LiftedCallable):
    # In slots, so that `functools.wraps` doesn't copy them to a decorator's wrapper.
    __slots__ = ("_decorated", "_inner", "_outer", "_request", "_translation")

    def __init__(self, decorated: Any, request: Request) -> None:
        from lifter.live.translation import translate  # loads libcst

        outer = (
            decorated.__func__ if isinstance(decorated, staticmethod | classmethod) else decorated
        )
        inner = find_definition(outer, request.names)
        if inner is None:
            raise _error_in_caller(
                f"lift needs a function written with def, not {decorated!r}; lift the function or"
                " method that it calls. lifter.solve and lifter.freeze(auto=True) take any callable"
            )
        self._decorated, self._outer, self._inner, self._request = decorated, outer, inner, request
        self._translation = translate(inner, request)
        if rewrap(outer, inner, print) is outer:
            raise self._translation.definition.error(
                f"a decorator hides {inner.__name__} from lift; put @lift directly above the def"
            )

        plan = self._translation.plan
        hidden = ("marked", "__signature__", *_ATTRIBUTES)
        vars(self).update(
            (k, v) for k, v in getattr(outer, "__dict__", {}).items() if k not in hidden
        )
        functools.update_wrapper(
            self, outer if inspect.unwrap(outer) is inner else inner, updated=()
        )
        self.names = request.names
        self.repeated = frozenset(planned.key for planned in plan.lifts if planned.repeated)
        self.wrt = plan.wrt if plan.has_receiver or request.wrt is not None else None
        if self._translation.is_decorated_above:
            # A wrapper made with `functools.wraps` gets only what is in `__dict__` by then.
            vars(self).update({name: getattr(self, name) for name in _ATTRIBUTES})

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._outer(*args, **kwargs)

    @property
    def as_written(self) -> Function:
        return self._outer

    @cached_property
    def marked(self) -> Function:
        return self._translation.marked(self._outer, self._inner)

    @cached_property
    def lifted(self) -> Function:
        return self._translation.lifted(self._outer, self._inner)

    @cached_property
    def intermediates(self) -> Callable[..., dict[str, Any]]:
        return self._translation.intermediates(self._outer, self._inner)

    @cached_property
    def source(self) -> str:
        return self._translation.source(is_wrapped=self._outer is not self._inner)

    def __get__(self, instance: object, owner: type | None = None) -> LiftedCallable:
        if isinstance(self._decorated, classmethod):
            return BoundLifted(self, owner or type(instance))
        if instance is None or isinstance(self._decorated, staticmethod):
            return self
        return BoundLifted(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle by name, as a function is; or, if the name is the plain function's, lift anew."""
        path = f"{self.__module__}:{self.__qualname__}"
        try:
            found = pkgutil.resolve_name(path)
        except AttributeError, ImportError, ValueError:
            found = None
        if found is self:
            return self.__qualname__
        if getattr(found, "__func__", None) is self:  # a class method
            return getattr, (_Named(path), "__func__")
        return _apply, (self._request, self._decorated)


class _Named:
    """Unpickles as whatever has this path."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self.path,)


class BoundLifted(LiftedCallable):
    """A lifted method, reached through an instance or, for a class method, through its class."""

    def __init__(self, function: LiftedCallable, receiver: object) -> None:
        self.__func__, self.__self__ = function, receiver
        self.names, self.repeated, self.wrt = function.names, function.repeated, function.wrt
        functools.update_wrapper(self, MethodType(function, receiver), updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        return signature(MethodType(self.__func__, self.__self__))

    @property
    def as_written(self) -> Function:
        return MethodType(self.__func__.as_written, self.__self__)

    @property
    def marked(self) -> Function:
        return MethodType(self.__func__.marked, self.__self__)

    @property
    def lifted(self) -> Function:
        return MethodType(self.__func__.lifted, self.__self__)

    @property
    def intermediates(self) -> Callable[..., dict[str, Any]]:
        return MethodType(self.__func__.intermediates, self.__self__)

    @property
    def source(self) -> str:
        return self.__func__.source

    def __eq__(self, other: object) -> bool:
        is_same = isinstance(other, BoundLifted) and other.__func__ is self.__func__
        return is_same and getattr(other, "__self__", None) is self.__self__

    def __hash__(self) -> int:
        return hash((self.__func__, id(self.__self__)))

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundLifted, (self.__func__, self.__self__)
