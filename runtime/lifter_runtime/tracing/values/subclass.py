"""What takes the place of `np.ndarray` among the bases of a class, such as `MaskedArray`.

An object of such a class wraps a *bare* array, which is all that the rules ever see. The class's
own Python runs as its author wrote it, and what it inherits from `np.ndarray` is here. Traced code
calls these methods on plain arrays too, as in `np.ndarray.view(a, cls)`.
"""

import builtins
import copy
import operator
import sys
from collections.abc import Callable, Iterator
from types import GenericAlias
from typing import Any

import numpy as np

from lifter_runtime.graph.sites import running_instruction
from lifter_runtime.tracing.values.array import ComplexScalar, TracedArray, Wrapping, asarray
from lifter_runtime.tracing.values.dispatch import (
    Dispatching,
    adopt,
    call,
    depends,
    is_called_by_name,
    real,
    refuse,
    scope,
)
from lifter_runtime.tracing.values.operators import FORMS, ArrayOperators
from lifter_runtime.tracing.values.storage import Storage

_VIEWS = ("T", "mT", "real", "imag")
# Methods that NumPy carries out by a ufunc, and so through a class's `__array_ufunc__`.
_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_REDUCTIONS |= {"any": np.logical_or, "all": np.logical_and}
_RUNNING = {"cumsum": np.add, "cumprod": np.multiply}


class ArraySubclass(Wrapping):
    __slots__ = ()
    __stands_for__ = np.ndarray
    __array_priority__ = 0.0
    __hash__ = None  # type: ignore[assignment]
    __class_getitem__: Any = classmethod(GenericAlias)

    def __new__(
        cls, shape: Any, dtype: Any = float, buffer: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        values = np.ndarray(*real((shape, dtype, buffer, *args)), **real(kwargs))
        if buffer is None and not values.dtype.hasobject:
            values[...] = np.zeros((), values.dtype)  # the same in every trace
        held = asarray(buffer) if depends(buffer) else None
        array = adopt(values) if held is None else TracedArray(values, held.__storage__)
        return viewed(array, cls, None)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __depends__(self) -> bool:
        attributes = getattr(self, "__dict__", {}).values()  # such as a mask
        return depends(self.__bare__) or any(
            isinstance(held, Dispatching) and depends(held) for held in attributes
        )

    def __real__(self) -> Any:
        cls = next(real(base) for base in type(self).__mro__ if real(base) is not base)
        values, running = real(self.__bare__), scope.get()
        if running is not None and running.original(self) is np.ma.masked:
            return np.ma.masked  # which counts by its identity
        array = values.view(cls)
        for name, held in getattr(self, "__dict__", {}).items() if cls is not np.ndarray else ():
            vars(array)[name] = array if held is self else real(held)
        return array

    # NumPy's protocols

    def __array_finalize__(self, parent: Any) -> None:
        pass

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if not isinstance(self, ArraySubclass):
            return TracedArray.__array_wrap__(self, bare(array), context, return_scalar)
        return array if type(array) is type(self) else viewed(array, type(self), self)

    def __array_ufunc__(self, ufunc: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        operands = (*args, *kwargs.get("out", ()))
        if any(overrides(operand, "__array_ufunc__") for operand in operands):
            return NotImplemented
        return Dispatching.__array_ufunc__(self, real(ufunc), method, *args, **kwargs)  # type: ignore[arg-type]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        running: Any = scope.get()
        result = running.protocols.inherited(real(function), tuple(args), kwargs)
        if result is NotImplemented:
            return call(real(function), *map(bare, args), **kwargs)
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if not is_called_by_name("__array__", sys._getframe(1)):
            return np.array(self.__bare__, dtype, copy=copy)
        return call(np.array, bare(self), dtype, copy=copy)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Only for code that asks by name, as NumPy itself would take the bare numbers from it."""
        if running_instruction(sys._getframe(1)).argval != "__array_interface__":
            raise AttributeError("__array_interface__")
        return _values(self).__array_interface__

    # Views and elements

    def view(self, dtype: Any = None, type: Any = None) -> Any:
        if real(dtype) is np.ndarray or is_array_class(dtype):
            dtype, type = None, dtype
        array = bare(self) if dtype is None else call(np.ndarray.view, bare(self), dtype)
        return viewed(array, builtins.type(self) if type is None else type, self)

    def __getitem__(self, key: Any) -> Any:
        picked = bare(self)[bare(key)]
        if type(picked) is np.ndarray:
            picked = _field(picked)
        is_array = isinstance(picked, np.ndarray | Wrapping) or (
            isinstance(picked, TracedArray) and type(picked) is not ComplexScalar
        )
        return viewed(picked, type(self), self) if is_array else picked

    def __setitem__(self, key: Any, value: Any) -> None:
        array, key = bare(self), bare(key)
        if type(array) is np.ndarray and array.dtype.names and depends(value):
            _refuse_records()
        array[key] = bare(value)

    def __len__(self) -> int:
        return len(bare(self))

    if hasattr(np.ndarray, "_set_shape"):  # how the newer NumPys' `matrix` assigns to `shape`

        def _set_shape(self, shape: Any) -> None:
            self.__bare__.shape = shape

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(call(np.any, self == value))

    def __copy__(self) -> Any:
        return viewed(bare(self).copy("K"), type(self), self)

    def __deepcopy__(self, memo: Any) -> Any:
        return viewed(copy.deepcopy(bare(self), memo), type(self), self)

    def __float__(self) -> Any:
        return call(float, bare(self))

    def __complex__(self) -> Any:
        return call(complex, bare(self))

    def __format__(self, specification: str) -> str:
        return format(bare(self), specification)

    def getfield(self, dtype: Any, offset: int = 0) -> Any:
        return viewed(_field(real(bare(self)).getfield(real(dtype), offset)), type(self), self)

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Any:
        raised = self if min is None else call(np.maximum, self, min, **kwargs)
        kwargs |= {} if out is None else {"out": (out,)}
        if max is None:
            return call(np.positive, raised, **kwargs)
        return call(np.minimum, raised, max, **kwargs)


class Records(ArraySubclass):
    """A plain structured array, whose fields are arrays that traced code can work with."""

    __slots__ = ()
    __stands_for__ = np.ndarray


class _FieldStorage(Storage):
    """That of a view into records, which have no addresses and so can hold only constants."""

    __slots__ = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "tape" and value is not None:
            _refuse_records()
        super().__setattr__(name, value)


def _refuse_records() -> None:
    refuse(
        "a value that depends on x was stored in a structured array",
        "Keep that field in an array of its own",
    )


def _field(values: Any) -> Any:
    is_numbers = values.dtype.kind in "biufc"
    return TracedArray(values, _FieldStorage(values)) if is_numbers else adopt(values)


def is_array_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, ArraySubclass)


def overrides(value: Any, protocol: str) -> bool:
    """Whether the value's class has a traced method of its own for one of NumPy's protocols."""
    kind = type(value)
    if issubclass(kind, ArraySubclass):
        return getattr(kind, protocol) is not getattr(ArraySubclass, protocol)
    return hasattr(kind, "__has_protocols__") and getattr(kind, protocol, None) is not None


def bare(value: Any) -> Any:
    """An array without its class. Any other value is left as it is."""
    return _another(value.__bare__) if isinstance(value, Wrapping) else value


def _another(array: Any) -> Any:
    """A second view of the same memory, whose shape can be set apart from the first's."""
    if isinstance(array, TracedArray):
        return TracedArray(array.__values__, array.__storage__)
    return array.view()


def _values(array: Any) -> Any:
    held = array.__bare__ if isinstance(array, Wrapping) else array
    return held.__values__ if isinstance(held, TracedArray) else held


def wrapped(array: Any, cls: type) -> Any:
    """An object of the class round an array, for which none of the class's code has run."""
    own: Any = object.__new__(cls)
    object.__setattr__(own, "__bare__", array)
    return own


def viewed(array: Any, cls: Any, parent: Any) -> Any:
    """An array or a scalar seen as an object of this class, made from `parent`."""
    array = bare(array)
    array = _another(array if isinstance(array, np.ndarray) else asarray(array))
    if not issubclass(cls, ArraySubclass) or real(cls) is np.ndarray:
        return wrapped(array, Records) if array.dtype.names else array
    own = wrapped(array, cls)
    if own.__array_finalize__ is not None:
        own.__array_finalize__(parent)
    return own


def _attribute(name: str) -> property:
    def get(array: Any) -> Any:
        value = getattr(bare(array), name)
        return viewed(value, type(array), array) if name in _VIEWS else value

    return property(get, lambda array, value: setattr(array.__bare__, name, bare(value)))


def _reduction(name: str) -> Callable[..., Any]:
    names: tuple[str, ...] = ("axis", "dtype", "out", "keepdims", "initial", "where")
    names = names if name in ("sum", "prod") else (names[0], *names[2:])

    def method(array: Any, *args: Any, **kwargs: Any) -> Any:
        options = {"axis": None} | dict(zip(names, args, strict=False)) | kwargs
        if name in ("any", "all"):
            options["dtype"] = np.dtype(bool)
        return call(np.ufunc.reduce, _REDUCTIONS[name], array, **options)

    return method


def _running(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(array: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        if axis is None:
            array, axis = call(np.ndarray.ravel, array), 0
        return call(np.ufunc.accumulate, ufunc, array, axis=axis, dtype=dtype, out=out)

    return method


def _operator(name: str, ufunc: np.ufunc, form: str) -> Callable[..., Any]:
    """Python's operators, which call ufuncs unless the other operand has opted out of those."""

    def method(array: Any, *others: Any) -> Any:
        if form == "in_place":
            return call(ufunc, array, *others, out=(array,))
        if form == "reflected":
            return call(ufunc, *others, array)
        if others and _is_left_to(others[0], array):
            return NotImplemented
        if ufunc in (np.equal, np.not_equal) and _values(array).dtype.kind not in "biufc":
            compare = getattr(operator, name)  # records and text have no ufunc for it
            return viewed(adopt(compare(_values(array), real(others[0]))), type(array), array)
        return call(ufunc, array, *others)

    return method


def _is_left_to(other: Any, array: Any) -> bool:
    if hasattr(type(other), "__array_ufunc__"):
        return type(other).__array_ufunc__ is None
    return bool(getattr(other, "__array_priority__", -np.inf) > array.__array_priority__)


def _on_bare(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda array: function(bare(array))


def _inherit() -> None:
    operators = [(name, f) for name, f in vars(ArrayOperators).items() if callable(f)]
    members: dict[str, Any] = {
        name: _operator(name, *FORMS[f]) for name, f in operators if f in FORMS
    }
    members |= {name: _reduction(name) for name in _REDUCTIONS}
    members |= {name: _running(ufunc) for name, ufunc in _RUNNING.items()}
    members |= {f"__{f.__name__}__": _on_bare(f) for f in (bool, int, operator.index, repr, str)}
    for name in set(dir(np.ndarray)).difference(members, vars(ArraySubclass)):
        if not name.startswith("_"):
            original = getattr(np.ndarray, name)
            members[name] = _method(original) if callable(original) else _attribute(name)
    for name, member in members.items():
        if callable(member):
            member.__name__ = name
        setattr(ArraySubclass, name, member)


def _method(original: Any) -> Callable[..., Any]:
    def method(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(array, Wrapping) or original.__name__ in ("item", "tolist"):
            return getattr(bare(array), original.__name__)(*args, **kwargs)
        return call(original, array, *args, **kwargs)

    return method


_inherit()
