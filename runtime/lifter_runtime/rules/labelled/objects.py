"""The stand-in for a labelled object, and how values cross to and from its library."""

from collections.abc import Callable, ItemsView, Iterator, ValuesView
from functools import cache, partial, singledispatch
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.labelled.tags import decode, decode_one, encode, has_tags, is_tag, table
from lifter_runtime.tracing.values.array import TracedArray, as_text, decided
from lifter_runtime.tracing.values.dispatch import (
    ATOMS,
    Overriding,
    Rule,
    adopt,
    any_depends,
    call,
    copied,
    depends,
    real,
    refuse,
)
from lifter_runtime.tracing.values.scalar import Scalar, refuse_escape
from lifter_runtime.tracing.world.origins import is_traced

_METHODS: dict[tuple[type, str], Callable[..., Any]] = {}
# Rules that get every call, as what they read isn't among their arguments.
READS_CALLER: set[Any] = set()
# Attributes that are worked out from the values, and so have rules as methods do.
ORDER_PROPERTIES = ("is_monotonic_increasing", "is_monotonic_decreasing", "is_unique", "hasnans")
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor".split()  # noqa: SIM905
_OTHER_OPERATORS = """
lt le gt ge eq ne neg pos abs invert round call getitem setitem delitem iter reversed contains len
bool float int index repr str format copy deepcopy
"""
_OPERATORS = (
    *[f"__{prefix}{name}__" for name in _ARITHMETIC for prefix in ("", "r", "i")],
    *[f"__{name}__" for name in _OTHER_OPERATORS.split()],
)


@singledispatch
def arrays_of(target: Any) -> list[Array]:
    """The arrays in a library's object that could hold tags."""
    return []


@singledispatch
def labels_of(target: Any) -> list[Array]:
    """Likewise those that label it, which must hold none."""
    return []


@singledispatch
def replaced(target: Any, function: Callable[[Array], Array]) -> Any:
    """A copy of the object, with `function` of each array that has tags."""
    return target


class Labelled(Overriding):
    """Its target is a real object, with a tag in the place of each number that depends on x.

    A helper, such as the result of `groupby`, has a *source*: the stand-in that made it, and the
    name and the arguments of the method that did.
    """

    __slots__ = ("__known__", "__source__", "__target__")

    def __init__(self, target: Any, source: Any = None) -> None:
        object.__setattr__(self, "__source__", source)
        retarget(self, target)

    def __depends__(self) -> bool:
        if self.__source__:
            return depends(self.__source__)
        tags = table()
        writes, found = self.__known__
        if tags.size and not found and writes != tags.writes:
            found = any(map(has_tags, arrays_of(self.__target__)))
            object.__setattr__(self, "__known__", (tags.writes, found))
        return bool(found)

    def __real__(self) -> Any:
        if not self.__depends__():
            return self.__target__
        return replaced(self.__target__, lambda array: np.asarray(real(decode(array))))

    def __numbers__(self) -> Any:
        return decode(np.asarray(self.__target__))

    def __override__(self, function: Any, args: Any, kwargs: Any) -> Any:
        return _find(self.__target__.__class__, "__override__")(self, function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if self.__depends__():
            refuse_escape("a plain array")
        return np.array(self.__target__, dtype, copy=copy)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            return call(ufunc, *args, **kwargs)
        return call(getattr(np.ufunc, method), ufunc, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array"):  # NumPy would read the tags through these
            raise AttributeError(name)
        target = self.__target__
        if (member := _subclass_member(target.__class__, name)) is not None:
            return copied(member).__get__(self)
        value = getattr(target, name)
        if getattr(value, "__self__", None) is target and callable(value):
            return partial(invoke, self, name)
        if name in ORDER_PROPERTIES and self.__depends__():
            return _find(target.__class__, name)(self, name)
        if name == "attrs":  # the dict itself, as it may be written to
            value.update({k: decode_one(v) if is_tag(v) else copied(v) for k, v in value.items()})
            return value
        result = untagged(value, (self, name, (), {}))
        if name in ("values", "data") and type(result) is TracedArray and value.flags.writeable:
            return _Contents(result, value)
        return result

    def __setattr__(self, name: str, value: Any) -> None:
        stored(self, "__setattr__", name, value)


@cache
def _subclass_member(cls: type, name: str) -> Any:
    """A method or a property that a subclass adds, which is traced like the user's other code."""
    owner = next((base for base in cls.__mro__ if name in vars(base)), object)
    member = vars(owner).get(name)
    is_new = not any(hasattr(base, name) for base in cls.__mro__ if not is_traced(base.__module__))
    return member if is_new and isinstance(member, FunctionType | property) else None


class _Contents(TracedArray):
    """An object's `.values`, which passes an assignment on to that object."""

    __slots__ = ("_tagged",)

    def __init__(self, array: TracedArray, tagged_array: Array) -> None:
        super().__init__(array.__values__, array.__storage__)
        self._tagged = tagged_array

    def __setitem__(self, key: Any, value: Any) -> None:
        if np.may_share_memory(self.__values__, self._tagged):  # it is about to hold tags
            TracedArray.__init__(self, (own := self.copy()).__values__, own.__storage__)
        super().__setitem__(key, value)
        self._tagged[tagged(key)] = encode(self[key])
        table().writes += 1


def retarget(labelled: Labelled, target: Any) -> None:
    object.__setattr__(labelled, "__target__", target)
    object.__setattr__(labelled, "__known__", (-1, False))


@cache
def _labelled_type(cls: type) -> type[Labelled]:
    """A stand-in type with just the operators that `cls` has, since Python asks which."""

    def forward(name: str) -> Any:
        return lambda self, *args, **kwargs: invoke(self, name, *args, **kwargs)

    names = [n for n in _OPERATORS if any(vars(base).get(n) for base in cls.__mro__[:-1])]
    return type(cls.__name__, (Labelled,), {name: forward(name) for name in names})


def labelled(target: Any, source: Any = None) -> Any:
    return _labelled_type(target.__class__)(target, source)


@singledispatch
def wrapped(target: Any, source: Any = None) -> Any:
    """The stand-in for a library's object, or None if it is one that never holds tags."""
    return None


def register(holders: tuple[type, ...], helpers: tuple[type, ...]) -> None:
    """Name the classes that hold numbers, and those that lead to the numbers of another object."""
    for cls in holders:
        wrapped.register(cls, lambda target, source=None: labelled(target))
    for cls in helpers:
        wrapped.register(cls, labelled)


def tagged(value: Any) -> Any:
    """A traced value as the library should see it."""
    kind = type(value)
    if kind is slice:
        return slice(tagged(value.start), tagged(value.stop), tagged(value.step))
    if kind in ATOMS:
        return value
    if isinstance(value, Labelled):
        return value.__target__
    if isinstance(value, TracedArray | Scalar):
        return encode(value)
    if isinstance(value, dict):
        return {key: tagged(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(kind, "_make", kind)(map(tagged, value))
    if isinstance(value, Iterator | ValuesView | ItemsView):
        return list(map(tagged, value))
    if kind is np.ndarray and depends(value):
        return np.frompyfunc(tagged, 1, 1)(value)
    plain = real(value)
    return bridged(value) if callable(plain) and not isinstance(plain, type) else plain


def untagged(value: Any, source: Any = None) -> Any:
    """What the library returned, as traced code should see it."""
    kind = type(value)
    if is_tag(value):
        return decode_one(value)
    if kind in ATOMS:
        return value
    if kind is np.ndarray:
        return decode(value)
    if (own := wrapped(value, source)) is not None:
        return own
    if kind is dict:
        return {key: untagged(item) for key, item in value.items()}
    if kind is list or kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_make")):
        return getattr(kind, "_make", kind)(map(untagged, value))
    if isinstance(value, Iterator):
        return map(untagged, value)
    if isinstance(value, ValuesView | ItemsView):
        return list(map(untagged, value))
    return adopt(value)


def bridged(function: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    """A traced function as a callback for the library."""

    def callback(*args: Any, **kwargs: Any) -> Any:
        return tagged(function(*untagged(args), **untagged(kwargs)))

    callback.__name__ = name or getattr(function, "__name__", "<lambda>")
    return callback


def method(owners: Any, names: str) -> Callable[[Rule], Rule]:
    """Register the traced form of methods. It gets the stand-in and the method's name first."""

    def add(traced: Rule) -> Rule:
        _METHODS.update({(cls, name): traced for cls in owners for name in names.split()})
        _find.cache_clear()
        return traced

    return add


@cache
def _find(cls: type, name: str) -> Any:
    return next((_METHODS[base, name] for base in cls.__mro__ if (base, name) in _METHODS), None)


def invoke(self: Labelled, name: str, /, *args: Any, **kwargs: Any) -> Any:
    traced = _find(self.__target__.__class__, name)
    # Moving numbers is the same with tags or without, so a large object needn't be searched.
    if traced in (selected, stored, assigned) or traced in READS_CALLER:
        return traced(self, name, *args, **kwargs)
    given = (*args, *kwargs.values())
    if not (self.__depends__() or any_depends(given) or any(map(_may_read_x, given))):
        result = getattr(self.__target__, name)(*real(args), **real(kwargs))
        return _result(self, result, name, args, kwargs)
    if traced is not None:
        try:
            return traced(self, name, *args, **kwargs)
        except TypeError as error:  # with no frame below, the rule lacks one of these options
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise
    if self.__depends__() or any_depends(given):
        no_rule(self, name)
    return selected(self, name, *args, **kwargs)


def _may_read_x(argument: Any) -> bool:
    if type(argument) in (list, tuple, dict):
        return any(map(_may_read_x, argument.values() if type(argument) is dict else argument))
    return callable(argument) and not isinstance(argument, type) and real(argument) is argument


def _result(self: Labelled, result: Any, name: str, args: Any, kwargs: Any) -> Any:
    if result is NotImplemented or result is self.__target__:
        return result if result is NotImplemented else self
    return untagged(result, (self, name, args, kwargs))


def no_rule(self: Labelled, name: str) -> NoReturn:
    refuse(
        f"{type(self).__name__}.{name} has no derivative rule for these arguments",
        "Take the numbers out with .to_numpy(), and compute this with NumPy or SciPy",
    )


def stored(self: Labelled, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A method that only moves numbers, its arguments' included."""
    result = getattr(self.__target__, name)(*tagged(args), **tagged(kwargs))
    if result is None:
        table().writes += 1
    _check_labels(self.__target__ if result is None else result)
    return _result(self, result, name, args, kwargs)


def selected(self: Labelled, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A method that only moves the object's own numbers, as its arguments say."""
    require_constant_label((args, kwargs))
    return stored(self, name, *args, **kwargs)


def assigned(self: Labelled, name: str, key: Any, value: Any) -> Any:
    require_constant_label(key)
    return stored(self, name, key, value)


def in_place(self: Labelled, result: Any, inplace: bool) -> Any:
    if not inplace:
        return result
    retarget(self, result.__target__)
    return None


def moved(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A function that only moves numbers."""
    result = function(*tagged(args), **tagged(kwargs))
    _check_labels(result)
    return untagged(result)


def _check_labels(target: Any) -> None:
    if table().size and any(map(has_tags, labels_of(target))):
        _refuse_label()


def require_constant_label(key: Any) -> None:
    """Truth values and integers pass, as they become guards."""
    if type(key) in (tuple, dict, slice):
        parts = (key.start, key.stop) if type(key) is slice else key
        for part in key.values() if type(key) is dict else parts:
            require_constant_label(part)
    elif depends(key) and depends(untagged(tagged(key))):
        _refuse_label()


def _refuse_label() -> NoReturn:
    refuse(
        "a value that depends on x was used as a label, which would drop its derivative",
        "Keep it among the data, and look values up with np.interp",
    )


def show_nans(value: Any) -> Any:
    """Let the library see the NaNs that tags hide."""
    if not isinstance(value, Labelled):
        return value
    if value.__depends__() and not value.__source__:
        found = []

        def shown(tags: Array) -> Array:
            if tags.dtype == object:
                own, held = tags.copy(), np.vectorize(is_tag, [bool])(tags)
                own[held] = shown(np.array(tags[held].tolist()))
                return own
            missing = decided(call(np.isnan, decode(tags)))
            found.append(missing.any())
            return np.where(missing, np.nan, tags) if found[-1] else tags

        target = replaced(value.__target__, shown)
        if any(found):
            retarget(value, target)
    return value


def skipping_nans(self: Labelled, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A method that only moves numbers, but looks at which are NaN."""
    return stored(show_nans(self), name, *map(show_nans, args), **kwargs)


def as_string(self: Labelled, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return as_text(self, getattr(real(self), name)(*real(args), **real(kwargs)))


def bare(value: Any) -> Any:
    """The value with a traced array in the place of each labelled object."""
    if type(value) in (list, tuple):
        return type(value)(map(bare, value))
    if type(value) is dict:
        return {name: bare(item) for name, item in value.items()}
    return value.__numbers__() if isinstance(value, Labelled) else value
