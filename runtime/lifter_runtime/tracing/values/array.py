"""The stand-in for a NumPy array: its real values, and the address of each."""

import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from lifter_runtime import costs
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.tape import Tape
from lifter_runtime.tracing.values import scalar
from lifter_runtime.tracing.values.deferred import deferred_assignment
from lifter_runtime.tracing.values.dispatch import (
    ATOMS,
    NUMBERS,
    StandIn,
    adopt,
    any_depends,
    call,
    current_tape,
    depends,
    is_called_by_name,
    numbers_of,
    real,
    refuse,
    refuse_stale,
    scope,
)
from lifter_runtime.tracing.values.flat import Flat
from lifter_runtime.tracing.values.operators import ArrayOperators
from lifter_runtime.tracing.values.scalar import SCALARS, Scalar, refuse_escape
from lifter_runtime.tracing.values.storage import Storage

_FLOAT = np.dtype(float)
_LAYOUT = ("dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides", "device")


def _conversion(convert: Callable[[Any], Any]) -> Any:
    """A conversion to a Python number, which is the business of the array's one element."""
    return lambda self: convert(self.item() if self.__depends__() else self.__values__)


class TracedArray(ArrayOperators):
    """Every array that traced code sees, constant ones too, as it may store x in them.

    Like a `Scalar`, it has no public attribute that NumPy's lacks, since libraries probe for names
    such as `values` and would take the bare numbers. So its own have double underscores.
    """

    __slots__ = ("__storage__", "__values__", "_addresses", "_listed")
    __shown_as__: ClassVar[type]  # what `np.ndarray` is to traced code
    __class__: Any = property(operator.attrgetter("__shown_as__"))

    def __init__(self, values: Array, storage: Storage) -> None:
        self.__values__, self.__storage__ = values, storage
        self._listed: Any = (
            NotImplemented  # matches no storage's, until the addresses are first read
        )

    @property
    def __addresses__(self) -> Array:
        """The address of each value, or zero for a constant, as a view into the storage."""
        if self._listed is not self.__storage__.listed:
            self._addresses = self.__storage__.addresses(self.__values__)
            self._listed = self.__storage__.listed
        return self._addresses

    def __depends__(self) -> bool:
        storage = self.__storage__
        if storage.tape is None:
            return False
        is_listed = self._listed is storage.listed and self._addresses.size
        return bool(is_listed and self._addresses.item(-1)) or storage.depends(self.__values__)

    def __real__(self) -> Any:
        running = scope.get()
        if running is not None and self.__storage__.tape is not None and not self.__depends__():
            # A library may change these constants, or return a view of them.
            self.__storage__.first = (
                0 if self.__storage__.listed is not None else self.__storage__.first
            )
            running.share(self)
        return self.__values__

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not int:
            if is_traced_mask(key):
                return call(operator.getitem, self, key)
            key = plain_key(key)
        picked, storage = self.__values__[key], self.__storage__
        if type(picked) is np.float64:
            if storage.tape is None:
                return picked
            if self._listed is storage.listed:
                address = self._addresses.item(key)
            else:
                address = self._element_address(key)
            if not address:
                return picked
            element = Scalar()
            element.__value__, element.__address__, element.__tape__ = picked, address, storage.tape
            return element
        if type(picked) is np.ndarray and np.may_share_memory(picked, self.__values__):
            return TracedArray(picked, storage)
        if storage.tape is None:
            return adopt(picked)
        return assemble(picked, self.__addresses__[key], storage.tape)

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is not int:
            if is_traced_mask(key):
                call(operator.setitem, self, key, value)
                return
            key = plain_key(key)
        storage = self.__storage__
        if (
            type(value) is Scalar
            and value.__tape__ is storage.tape
            and self._listed is storage.listed
            and self.__values__.dtype is _FLOAT
        ):
            self.__values__[key], self._addresses[key], storage.first = (
                value.__value__,
                value.__address__,
                0,
            )
        elif storage.tape is None and not depends(value):
            self.__values__[key] = real(value)
        else:
            self._assign(key, value)

    def _element_address(self, key: Any) -> Any:
        storage = self.__storage__
        is_unlisted = storage.listed is None and storage.root.size >= costs.LARGE_ARRAY
        if is_unlisted and storage.touches < costs.MAX_TOUCHES and _is_basic(key):
            storage.touches += 1
            return storage.first + storage.geometry(self._view(key))[0]
        return self.__addresses__.item(key)

    def _view(self, key: Any) -> Array:
        """What a basic index selects, as a view even if it is one element."""
        parts = key if type(key) is tuple else (key,)
        return self.__values__[parts if ... in parts else (*parts, ...)]

    def _assign(self, key: Any, value: Any) -> None:
        values, storage, tape = self.__values__, self.__storage__, current_tape()
        is_traced = depends(value)
        if is_traced or storage.listed is None:
            source = asarray(value)
            if is_traced and values.dtype.kind == "b" and source.dtype.kind != "b":
                source = asarray(source != 0)
            if is_traced and values.dtype.kind in "biu" and source.__values__.dtype.kind in "fc":
                refuse(
                    f"a value that depends on x was stored in an array of {values.dtype}",
                    "Create that array with dtype=float",
                )
            if is_traced and values.dtype.kind in "iu" and source.dtype != values.dtype:
                source = source.astype(values.dtype)  # which may wrap round
                value, is_traced = source, depends(source)
            if not {storage.tape, source.__storage__.tape if is_traced else None} <= {None, tape}:
                refuse_stale()
            if _is_basic(key) and self._assign_unlisted(self._view(key), source, tape):
                return
        incoming = source.__addresses__ if is_traced else np.float64(0)
        values[key] = source.__values__ if is_traced else real(value)
        self.__addresses__[key] = incoming if values.dtype.kind == "c" else incoming.real
        storage.tape, storage.first = tape, 0

    def _assign_unlisted(self, target: Array, source: TracedArray, tape: Tape) -> bool:
        """Assign to a view without listing any address, if that can be done."""
        storage, is_alike = self.__storage__, target.shape == source.__values__.shape
        may_be_itself = is_alike and source.__storage__ is storage
        if may_be_itself and storage.geometry(target) == storage.geometry(source.__values__):
            return True  # the second half of `a[key] += b`
        if is_alike and _covers(target, storage) and (first := source.__first_address__):
            target[...] = source.__values__
            storage.renumber(tape, first, source._pending())
            return True
        if storage.root.size < costs.LARGE_ARRAY or not (target.size and target.flags.writeable):
            return False
        np.broadcast_shapes(source.shape, target.shape)
        if not deferred_assignment((target, storage), (source.__values__, source.__storage__)):
            return False
        target[...] = source.__values__
        return True

    @property
    def __tape__(self) -> Tape:
        """The tape of an array that depends on x."""
        return self.__storage__.running_tape()

    @property
    def __first_address__(self) -> int:
        """The address from which all values run on in C order, or zero if they don't."""
        storage, values = self.__storage__, self.__values__
        if storage.listed is not None or not values.flags.c_contiguous or values.dtype.kind == "c":
            return 0
        return storage.first and storage.first + storage.geometry(values)[0]

    def _pending(self) -> Callable[[], Array] | None:
        """What tells the constants in a copy of this array, if it is all of its memory."""
        return self.__storage__.pending if _covers(self.__values__, self.__storage__) else None

    def copy(self, order: Any = "C") -> TracedArray:
        values = self.__values__.copy(order)
        if not self.__depends__():
            return adopt(values)
        if first := self.__first_address__ if values.flags.c_contiguous else 0:
            storage = Storage(values)
            storage.renumber(self.__tape__, first, self._pending())
            return TracedArray(values, storage)
        return assemble(values, self.__addresses__.copy(order), self.__tape__)

    def __copy__(self, *ignored: Any) -> TracedArray:
        return self.copy("K")

    __deepcopy__ = __copy__

    def item(self, *position: Any) -> Any:
        value = self.__values__.item(*position)
        if self.__storage__.tape is None:
            return value
        return assemble(value, self.__addresses__.item(*position), self.__storage__.tape)

    def tolist(self) -> Any:
        if not self.__depends__():
            return self.__values__.tolist()
        if self.ndim == 0:
            return self.item()
        return [self.item(i) if self.ndim == 1 else self[i].tolist() for i in range(len(self))]

    def __decided__(self) -> Array:
        """The values, on condition that they stay the same."""
        self.__tape__.guard(locate(self, self.shape), self.__values__.astype(float).ravel())
        return self.__values__

    def _attribute(self, name: str) -> Any:
        if name in ("T", "mT", "real") or (name == "imag" and self.dtype.kind == "c"):
            return TracedArray(getattr(self.__values__, name), self.__storage__)
        if name == "flat":
            return Flat(self)
        if name != "imag" and self.__depends__():
            refuse_escape(f"raw memory by `.{name}`")
        return adopt(getattr(self.__values__, name))

    if TYPE_CHECKING:  # the rest of NumPy's members are added below

        def __getattr__(self, name: str) -> Any: ...

    def __len__(self) -> int:
        return len(self.__values__)

    def __iter__(self) -> Iterator[Any]:
        values = self.__values__
        if values.ndim == 1 and self.__storage__.tape is not None and values.dtype is _FLOAT:
            return self._elements()
        return map(self.__getitem__, range(len(values)))

    def _elements(self) -> Iterator[Any]:
        """Each element as it is when the loop reaches it, which may have changed it."""
        storage, addresses = self.__storage__, self.__addresses__.data
        listed, tape = storage.listed, self.__tape__
        for i, value in enumerate(self.__values__):
            if storage.listed is listed and (address := addresses[i]):
                element = Scalar()
                element.__value__, element.__address__, element.__tape__ = value, address, tape
                yield element
            else:
                yield self[i]

    def __contains__(self, value: Any) -> bool:
        return bool(call(np.any, self == value))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if scope.get() and is_called_by_name("__array__", sys._getframe(1)):
            return call(np.array, self, dtype, copy=copy)
        if self.__depends__() and dtype is not None and np.dtype(dtype) == object:
            return as_objects(self)
        if self.__depends__() and self.dtype.kind in "fc":
            refuse_escape("a plain array")
        return np.array(decided(self), dtype, copy=copy)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        array = asarray(array)
        return array[()] if return_scalar and not array.ndim else array

    def __bool__(self) -> bool:
        return bool(self.item() if self.size == 1 else self.__values__)

    __float__, __int__ = _conversion(float), _conversion(int)
    __complex__ = _conversion(complex)

    def __index__(self) -> int:
        operator.index(self.__values__)
        return operator.index(self.item())

    def __format__(self, specification: str) -> str:
        return as_text(self, format(self.__values__, specification))

    def __repr__(self) -> str:
        return as_text(self, repr(self.__values__))

    def __str__(self) -> str:
        return as_text(self, str(self.__values__))


class ComplexScalar(TracedArray):
    """A complex number that depends on x: an array of no dimensions that never changes."""

    __slots__ = ()
    __shown_as__ = object
    _is_mutable = False

    def __real__(self) -> Any:
        return self.__values__[()]

    def __complex__(self) -> complex:
        refuse_escape("a plain complex number")

    real = property(lambda self: TracedArray(self.__values__.real, self.__storage__)[()])
    imag = property(lambda self: TracedArray(self.__values__.imag, self.__storage__)[()])


class Wrapping(StandIn):
    """An object of a subclass of `np.ndarray`, as far as the rules care: it holds an array."""

    __slots__ = ("__bare__",)
    __bare__: Any


def as_objects(array: TracedArray) -> Array:
    """A real array of the traced elements."""
    objects = np.empty(array.shape, object)
    for index in np.ndindex(array.shape):
        objects[index] = array[index]
    return objects


def as_text(value: Any, text: Any) -> Any:
    """Pass on the text of a value, noting it if that depends on x."""
    if depends(value) and (running := scope.get()) is not None:
        running.tape.as_text(str(text))
    return text


def _set_shape(array: TracedArray, shape: Any) -> None:
    TracedArray.__init__(array, array.__values__.reshape(shape), array.__storage__)


def _member(name: str) -> Any:
    """A member of `np.ndarray` as ours. Its methods are rules, keyed by `np.ndarray.<name>`."""
    original = getattr(np.ndarray, name)
    if callable(original):

        def method(array: TracedArray, *args: Any, **kwargs: Any) -> Any:
            return call(original, array, *args, **kwargs)

        method.__name__ = name  # pint picks the result's units by it
        return method
    if name in _LAYOUT:
        setter = _set_shape if name == "shape" else None
        return property(operator.attrgetter(f"__values__.{name}"), setter)
    return property(
        lambda array: array._attribute(name),
        lambda array, value: operator.setitem(array._attribute(name), ..., value),
    )


# These are spelt out because a `__getattr__` would slow the reading of every attribute.
for _name in set(dir(np.ndarray)).difference(dir(TracedArray)):
    if not _name.startswith("_"):
        setattr(TracedArray, _name, _member(_name))


def _is_basic(key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    return all(part is None or part is ... or type(part) in (int, slice, np.intp) for part in parts)


def _covers(view: Array, storage: Storage) -> bool:
    return view.flags.c_contiguous and view.dtype.kind != "c" and view.size == storage.extent[1]


def is_traced_mask(key: Any) -> bool:
    return isinstance(key, TracedArray) and key.dtype.kind == "b" and depends(key)


def plain_key(key: Any) -> Any:
    """An index that NumPy understands. What depends on x in it becomes a guard."""
    if type(key) is tuple:
        for part in key:
            if type(part) not in ATOMS:
                return tuple(map(plain_key, key))
        return key
    return key if type(key) in ATOMS else decided(key)


def decided(value: Any) -> Any:
    """The real value, on condition that it stays the same. Only for step functions of x."""
    if not depends(value):
        return real(value)
    return (value if isinstance(value, Scalar) else asarray(value)).__decided__()


def assemble(values: Any, addresses: Any, tape: Tape) -> Any:
    """The traced form of new values, given their addresses in an array that is also new."""
    if type(values) is not np.ndarray:
        if not addresses:
            return values
        if not isinstance(values, (complex, np.complexfloating)):
            return scalar.make(values, int(addresses.real), tape)
        boxed = assemble(np.array(values), np.array(addresses), tape)
        return ComplexScalar(boxed.__values__, boxed.__storage__)
    if not values.flags.forc:
        values = values.copy("K")
    kind = complex if values.dtype.kind == "c" else float
    alike = values.flags.c_contiguous and addresses.flags.c_contiguous
    if not alike or addresses.dtype != kind:
        laid_out = np.empty_like(values, dtype=kind)
        laid_out[...] = addresses
        addresses = laid_out
    storage = Storage(values, tape)
    array = TracedArray(values, storage)
    listed = addresses.ravel("K")
    storage.listed = array._listed = listed if kind is float else listed.view(float)
    array._addresses = addresses
    return array


def asarray(value: Any) -> TracedArray:
    """Any array-like as a traced array, without a copy if it is one."""
    if isinstance(value, TracedArray):
        return value
    if isinstance(value, Wrapping):
        return asarray(value.__bare__)
    if (numbers := numbers_of(value)) is not value:
        return asarray(numbers)
    if isinstance(value, Flat):
        value = list(value)
    if not depends(value):
        plain = np.asarray(real(value))
        adopted = adopt(plain.astype(float) if plain.dtype == object else plain)
        return adopted if isinstance(adopted, TracedArray) else TracedArray(plain, Storage(plain))
    tape = current_tape()
    values, addresses = _split(value, tape)
    return assemble(np.array(values), np.array(addresses), tape)


def _split(value: Any, tape: Tape) -> tuple[Any, Any]:
    """The values and the addresses of nested sequences."""
    value = numbers_of(value)
    if type(value) is np.ndarray and value.dtype == object:
        value = value.tolist()
    if isinstance(value, Wrapping):
        value = value.__bare__
    if isinstance(value, Scalar):
        return value.__value__, value.__address_on__(tape)
    if isinstance(value, TracedArray) and depends(value):
        return value.__values__, value.__addresses__ if value.__tape__ is tape else refuse_stale()
    if not isinstance(value, (list, tuple)) or not any_depends(value):
        if depends(value):
            refuse(f"a {type(real(value)).__name__} that depends on x can't become an array")
        return real(value), np.zeros(np.shape(real(value)))
    if set(map(type, value)) <= SCALARS:
        return [v if type(v) in NUMBERS else v.__value__ for v in value], [
            0 if type(v) in NUMBERS else v.__address__ if v.__tape__ is tape else refuse_stale()
            for v in value
        ]
    values, addresses = zip(*[_split(item, tape) for item in value], strict=True)
    return values, addresses


def locate(array: TracedArray, shape: tuple[int, ...]) -> Index:
    """The addresses of a real array broadcast to `shape`, as the operand of an instruction."""
    return array.__storage__.locate(array.__values__, shape)
