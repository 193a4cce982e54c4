"""The one point where a library call is intercepted.

A call that doesn't depend on x runs in the library itself. Any other goes to its rule or, if it has
none and is written in Python, is *entered*: traced like the user's own code.
"""

from collections import UserList, deque
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cache, partial
from importlib import import_module
from numbers import Rational
from types import FrameType, FunctionType
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

import numpy as np

from lifter_runtime.errors import TraceError
from lifter_runtime.graph.sites import running_frames, users_place
from lifter_runtime.graph.tape import Tape
from lifter_runtime.newer import frozendict
from lifter_runtime.tracing.values.wording import (
    ELEMENTWISE_REMEDY,
    GENERAL_REMEDY,
    STOCK_REMEDIES,
    describe,
    library_call,
    located,
    remedy_for,
)

Rule = TypeVar("Rule", bound=Callable[..., Any])

NUMBERS = frozenset(
    {bool, int, float} | {np.dtype(c).type for c in "?" + np.typecodes["AllInteger"] + "efd"}
)
ATOMS = NUMBERS | {complex, np.complex128, str, bytes, type(None), slice, range, type(...)}
DICTS = (dict, frozendict)

ARITHMETIC_ERRORS = (ArithmeticError, ValueError, Warning)

# Keywords that say how to compute, and not what. A rule need not take them.
_WITHOUT_EFFECT = ("casting", "check_finite", "device", "like", "overwrite_", "plan", "subok")

RULES: dict[Any, Callable[..., Any]] = {}
# For a ufunc of two operands, a form that skips the general dispatch, or returns None if it can't.
QUICK_FORMS: dict[Any, Callable[[Any, Any], Any]] = {}
# For a function of one scalar, likewise.
SCALAR_FORMS: dict[Any, Callable[[Any], Any]] = {}
# Rules that get every call, as when a search for x would use up an iterator among the arguments.
REPLACEMENTS: dict[Any, Callable[..., Any]] = {}
# Rules for methods of library objects, by name: the first whose class matches applies.
METHOD_RULES: dict[str, list[tuple[type, Callable[..., Any]]]] = {}
# Modules of rules, loaded when a call into their library first depends on x.
RULE_MODULES: dict[str, str] = {}


class Scope(Protocol):
    """The running trace, as its values see it."""

    tape: Tape
    protocols: Any  # see `Protocols`; None until the trace meets a class that needs them

    def adopt(self, value: Any) -> Any: ...

    def copy(self, value: Any) -> Any: ...

    def original(self, value: Any) -> Any: ...

    def enter(self, function: Any) -> Any: ...

    def entered(self, target: Any) -> Any: ...

    def share(self, array: Any) -> None: ...


scope: ContextVar[Scope | None] = ContextVar("scope", default=None)


class StandIn:
    """Takes the place of a real value while the user's function is traced.

    `depends` and `real` call these two methods. Their names can't clash with a user's attribute.
    """

    __slots__ = ()

    def __depends__(self) -> bool:
        """Whether it holds anything that depends on x."""
        raise NotImplementedError

    def __real__(self) -> Any:
        """The value that a plain call would have in its place."""
        raise NotImplementedError


class Overriding(StandIn):
    """An array with a meaning of its own, such as labels, which NumPy's rules would lose."""

    __slots__ = ()

    def __override__(self, function: Any, args: Any, kwargs: Any) -> Any:
        """A library call that depends on x and has it as an argument."""
        raise NotImplementedError


class ObjectRules(NamedTuple):
    """How a package's objects enter a trace. Each function returns None for those it leaves."""

    stand_in: Callable[[Any], Any]
    # A cheap copy, given a function that protects an array from the trace.
    own_copy: Callable[[Any, Callable[[Any], Any]], Any]


# By package. Each is None until its module of rules is loaded.
OBJECT_RULES: dict[str, ObjectRules | None] = {}


def find_object_rules(*sources: Any) -> ObjectRules | None:
    """Those of the first package with any that one of these classes or functions is from."""
    for source in sources:
        package = str(getattr(source, "__module__", "")).partition(".")[0]
        if package in OBJECT_RULES:
            if OBJECT_RULES[package] is None:
                load_rules(package)
            return OBJECT_RULES[package]
    return None


def rule(*functions: Any) -> Callable[[Rule], Rule]:
    """Register the decorated function as the traced form of library functions."""

    def register(traced: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, traced))
        return traced

    return register


def method_rule(owner: type, *names: str) -> Callable[[Rule], Rule]:
    """Register the traced form of a library class's methods. It gets the real object first."""

    def register(traced: Rule) -> Rule:
        for name in names:
            METHOD_RULES.setdefault(name, []).append((owner, traced))
        return traced

    return register


def refuse(
    cause: str, remedy: str = GENERAL_REMEDY, place: tuple[str, int] | None = None
) -> NoReturn:
    """Raise a `TraceError` at the user's running line, unless another place is given."""
    cause, function = located(cause, () if place else running_frames())
    if function and remedy in STOCK_REMEDIES:  # the user can change the call, but not its insides
        remedy = remedy_for(function)
    error = TraceError(f"{cause}. {remedy}.", *place or users_place() or ())
    running = scope.get()
    if running is not None:
        running.tape.failure = error
    raise error


def refuse_without_rule(name: str, is_elementwise: bool = False) -> NoReturn:
    """Refuse a function, by the name of the one that the user called."""
    if called := library_call(running_frames())[0]:
        refuse(f"{called} has no derivative rule for its step {name.rpartition('.')[2]}")
    remedy = ELEMENTWISE_REMEDY if is_elementwise else remedy_for(name)
    refuse(f"{name} has no derivative rule", remedy)


def current_tape() -> Tape:
    running = scope.get()
    if running is None:
        refuse_stale()
    return running.tape


def refuse_stale() -> NoReturn:
    refuse(
        "a traced value was used outside the call, or the thread, that made it",
        "Don't keep values that depend on x between calls, or hand them to other threads, or to "
        "lifter's minimize, freeze or explain",
    )


def depends(value: Any) -> bool:
    """Whether a value, or anything in a list, tuple or dict of them, depends on x."""
    if isinstance(value, StandIn):
        return value.__depends__()
    if isinstance(value, (list, tuple)):
        return any_depends(value)
    if type(value) is np.ndarray and value.dtype == object:
        return any_depends(value.ravel().tolist())
    if type(value) in DICTS:
        return any_depends(value.values())
    numbers = numbers_of(value)
    return numbers is not value and depends(numbers)


def numbers_of(value: Any) -> Any:
    """What NumPy would convert a user's object to, or else the value itself."""
    kind = type(value)
    convert = list if kind is deque or kind is UserList else getattr(kind, "__numbers__", None)
    try:
        return value if convert is None else convert(value)
    except TraceError:
        raise
    except Exception:  # nobody has asked for the conversion yet, and this object has none
        return value


def is_called_by_name(method: str, caller: FrameType) -> bool:
    """Whether Python code wrote `a.method()`, and so can take a stand-in, unlike compiled code."""
    return method in caller.f_code.co_names


def any_depends(values: Iterable[Any]) -> bool:
    for value in values:  # noqa: SIM110 (a generator costs more than the test)
        if type(value) not in ATOMS and depends(value):
            return True
    return False


def real(value: Any) -> Any:
    """The value without its stand-ins, and so without its derivative."""
    if isinstance(value, StandIn):
        return value.__real__()
    kind = type(value)
    if kind is list or kind is tuple:
        return kind([item if type(item) in ATOMS else real(item) for item in value])
    if kind in DICTS:
        return kind({key: real(item) for key, item in value.items()})
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return kind._make(map(real, value))
    if kind is FunctionType or isinstance(value, type):
        return vars(value).get("__stands_for__", value)
    numbers = numbers_of(value)
    return real(numbers) if numbers is not value and depends(numbers) else value


def adopt(value: Any) -> Any:
    """A new value, such as a library's result, as traced code should see it."""
    running = scope.get()
    return value if running is None or type(value) in ATOMS else running.adopt(value)


def copied(value: Any) -> Any:
    """The trace's own copy of a value that outlives it."""
    running = scope.get()
    return value if running is None else running.copy(value)


def find_rule(function: Any) -> Callable[..., Any] | None:
    found = RULES.get(function)
    if found is None:
        # SciPy's ufuncs don't say where they are from.
        is_ufunc = isinstance(function, np.ufunc)
        load_rules("scipy.special" if is_ufunc else getattr(function, "__module__", None) or "")
        found = RULES.get(function)
        if found is None and is_ufunc and set("".join(function.types)) <= set("O->"):
            return partial(RULES[np.ufunc], function)  # made by np.frompyfunc
    return found


def find_method_rule(owner: Any, name: str) -> Callable[..., Any] | None:
    for base in type(owner).__mro__:
        load_rules(f"{base.__module__}.{base.__name__}")
    return next((r for cls, r in METHOD_RULES.get(name, ()) if isinstance(owner, cls)), None)


@cache
def load_rules(library: str) -> None:
    for prefix, module in RULE_MODULES.items():
        if library.startswith(prefix):
            import_module(module)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a library function from traced code."""
    if (running := scope.get()) is not None and running.protocols is not None:
        result = running.protocols.call(function, args, kwargs)
        if result is not NotImplemented:
            return result
    if not (any_depends(args) or (kwargs and any_depends(kwargs.values()))):
        try:
            return adopt(function(*real(args), **real(kwargs)))
        except Exception as error:  # it may have met x through an object or a callback
            has_twin = any(map(is_twins, (*args, *kwargs.values())))
            is_ours = has_twin or isinstance(error, TraceError)
            if not is_ours or (entered := _entered(function)) is None:
                raise
        current_tape().failure = None
        return entered(*args, **kwargs)
    for value in (*args, *kwargs.values()) if kwargs else args:
        if isinstance(value, Overriding):
            return value.__override__(function, args, kwargs)
    traced = find_rule(function)
    if traced is None:
        return (_entered(function) or partial(_on_integers, function))(*args, **kwargs)
    # A ufunc's `out` interacts with its `where`, so its rule sees both.
    options = kwargs if isinstance(function, np.ufunc) or "out" not in kwargs else dict(kwargs)
    out = None if options is kwargs else options.pop("out")
    try:
        result = traced(*args, **options)
    except ARITHMETIC_ERRORS:
        note_error()
        raise
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        if (
            needed := {k: v for k, v in kwargs.items() if not k.startswith(_WITHOUT_EFFECT)}
        ).keys() < kwargs.keys():
            return call(function, *args, **needed)
        given = ", ".join(kwargs) or f"{len(args)} positional arguments"
        cause = f"{describe(function)} can't be differentiated with {given}"
        return (_entered(function) or refuse(cause, "Leave it out"))(*args, **kwargs)
    return result if out is None else store(out, result)


def _on_integers(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A compiled function needs no rule if only integers depend on x, as they have no slope."""
    for value in filter(depends, (*args, *kwargs.values())):
        is_numbers = hasattr(type(value), "__decided__") and value is not kwargs.get("out")
        if not is_numbers or np.result_type(real(value)).kind not in "biu":
            is_elementwise = isinstance(function, np.ufunc) and function.signature is None
            refuse_without_rule(describe(function), is_elementwise and function.nout == 1)
        value.__decided__()
    return adopt(function(*real(args), **real(kwargs)))


def is_twins(value: Any) -> bool:
    """Whether it is an object of a class that the trace has copied."""
    return "__stands_for__" in vars(type(value))


def _entered(function: Any) -> Any:
    running = scope.get()
    return running and running.enter(function)


def note_error() -> None:
    """Arithmetic on x has raised. If that is caught, no guard can tell where else it would be."""
    if (running := scope.get()) is not None:
        running.tape.volatile = True


def operate(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """A Python operator on two operands, of which one is a stand-in."""
    quick = QUICK_FORMS.get(ufunc)
    result = None if quick is None else quick(a, b)
    if result is not None:
        return result
    if not isinstance(a, _OPERANDS):
        a = _operand(a, b)
    elif not isinstance(b, _OPERANDS):
        b = _operand(b, a)
    if isinstance(a, _OPERANDS) and isinstance(b, _OPERANDS):
        return call(ufunc, a, b)
    if (running := scope.get()) is not None and running.protocols is not None:
        return running.protocols.operate(ufunc, a, b)
    return NotImplemented  # any other operand, such as a sparse matrix, has its own operator


def _operand(other: Any, ours: Any) -> Any:
    """What the operator of a plain number or array would make of an object, unless it defers."""
    kind = type(other)
    if isinstance(other, Rational):
        return float(other)
    defers = hasattr(kind, "__array_priority__") or hasattr(kind, "__array_ufunc__")
    if defers or not (hasattr(kind, "__array__") or isinstance(other, Sequence)):
        return other
    return other if type(real(ours)) in (bool, int, float) else numbers_of(other)


def store(out: Any, result: Any) -> Any:
    """Write a result to the `out` of a NumPy call."""
    if isinstance(out, tuple):
        return (
            store(out[0], result) if len(out) == 1 else tuple(map(store, out, result, strict=False))
        )
    if out is None:
        return result
    out[...] = result
    return out


class Dispatching(StandIn):
    """A stand-in that NumPy's own functions hand over to the rules."""

    __slots__ = ()
    __array_priority__ = 1000

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return copied(np.empty(0).__array_namespace__(api_version=api_version))  # type: ignore[arg-type]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            return call(ufunc, *args, **kwargs)
        return call(getattr(np.ufunc, method), ufunc, *args, **kwargs)


_OPERANDS = (Dispatching, int, float, complex, np.generic, np.ndarray, list, tuple, range)
