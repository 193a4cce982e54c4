"""The boundary between the user's world and one trace.

A trace runs on its own copy of whatever the function reaches, and changes nothing else. In that
copy, arrays can hold traced values, and the numerical libraries are replaced by stand-ins, which
send each call that depends on x to its rule.
"""

import gc
import inspect
import weakref
from collections.abc import Iterator, MutableMapping
from enum import Enum
from functools import lru_cache
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.tape import Tape
from lifter_runtime.lifts import Lifted
from lifter_runtime.tracing.values.array import TracedArray
from lifter_runtime.tracing.values.dispatch import (
    ATOMS,
    REPLACEMENTS,
    StandIn,
    find_object_rules,
    find_rule,
    real,
)
from lifter_runtime.tracing.values.protocols import Protocols
from lifter_runtime.tracing.values.scalar import Scalar
from lifter_runtime.tracing.values.storage import Storage, root_of, unit_of
from lifter_runtime.tracing.values.subclass import ArraySubclass, Records, bare, wrapped
from lifter_runtime.tracing.world.array_classes import protocol_members
from lifter_runtime.tracing.world.builtin_names import BUILTINS
from lifter_runtime.tracing.world.bytecode import facts_of
from lifter_runtime.tracing.world.conversions import conversions
from lifter_runtime.tracing.world.copier import Copier, Memo, is_bound
from lifter_runtime.tracing.world.foreign import (
    ClassStandIn,
    float_method,
    foreign_class,
    foreign_function,
    foreign_module,
    real_type,
)
from lifter_runtime.tracing.world.foreign_objects import ForeignObject, foreign_object
from lifter_runtime.tracing.world.marks import LiftedStandIn
from lifter_runtime.tracing.world.memory import Memory
from lifter_runtime.tracing.world.origins import (
    is_foreign,
    is_installed,
    is_standard,
    is_traced,
    may_enter,
    package_of,
)
from lifter_runtime.tracing.world.silence import Silent, is_output
from lifter_runtime.tracing.world.twins import compiled_base

_ARRAY_FUNCTION = type(np.sum)
_COMPILED_FUNCTIONS = (BuiltinFunctionType, np.ufunc, _ARRAY_FUNCTION)
_OURS = (StandIn, ClassStandIn, LiftedStandIn, Silent)
_OUR_CODE = ("lifter_runtime.tracing", "lifter_runtime.rules", "lifter_runtime.lifts")
# Python's own modules that hold output, random state or builtins, or that find things by name.
_WRAPPED_MODULES = ("builtins", "importlib", "logging", "pickle", "random", "sys", "warnings")
_NUMERIC_BUILTINS = ("SuperLU", "fortran")  # types of SciPy's that name no module
_NOT_OBJECTS: tuple[type, ...] = (
    *_COMPILED_FUNCTIONS,
    np.ndarray,
    np.generic,
    np.dtype,
    tuple,
    type,
    Enum,
    Lifted,
)
_NOT_OBJECTS += (BaseException, ModuleType, set, frozenset, weakref.ref)
_PLAIN_ARRAYS = (np.ndarray, np.memmap)
_PROTOCOLS = Protocols()
_shared_function = lru_cache(maxsize=4096)(foreign_function)


class Membrane(Copier):
    def __init__(self, tape: Tape, lends: bool, frozen: Memo | None) -> None:
        super().__init__(Memory(lends))
        self.tape, self._frozen = tape, frozen or {}
        self.protocols: Protocols | None = None
        self.codes: dict[int, CodeType] = {}  # by id, of every function that was copied
        self.sees_originals = False  # whether it met code that can read the user's real objects
        self._storages: MutableMapping[int, Storage] = weakref.WeakValueDictionary()
        self._library = _LibraryCopier(self)

    def follows(self, module: Any) -> bool:
        return is_traced(module)

    def adopt(self, value: Any) -> Any:
        """What a library returned, as traced code should see it. It is new, so needs no copy."""
        kind = type(value)
        if kind is np.ndarray:
            return self._traced(value) if value.dtype.kind in "biufc" else self._objects(value)
        if kind in ATOMS or id(value) in self.copies:
            return self.copy(value)
        if kind is tuple or kind is list:
            return kind(map(self.adopt, value))
        if self._is_library_object(value):
            return self.remember(value, foreign_object(value))
        return self.copy(value)

    def share(self, array: TracedArray) -> None:
        """Let views of this array that a library returns find its storage."""
        self._storages[id(root_of(array.__values__))] = array.__storage__

    def original(self, value: Any) -> Any:
        return self.originals.get(id(value), value)

    def enter(self, function: Any) -> Any:
        """A traced copy of a library's function, method or class, if it is written in Python."""
        if type(function) is MethodType and isinstance(function.__self__, type):
            cls = self.enter(function.__self__)
            return cls and getattr(cls, function.__name__)
        if type(function) is _ARRAY_FUNCTION:
            function = inspect.unwrap(function)
        if not may_enter(getattr(function, "__module__", None)):
            return None
        if isinstance(function, type):
            return self.twin(function) if self.can_twin(function) else None
        return self.rebound(function) if type(function) is FunctionType else None

    def entered(self, target: Any) -> Any:
        """A copy of a library's object whose methods are traced, if it is written in Python."""
        cls = self.enter(type(target))
        return None if cls is None else self.as_instance_of(cls, target, remembered=False)

    def fresh(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, _OURS):
            return value
        # A package may still hold what a snapshot copied. If it matters, the check will see that.
        if (frozen := self._frozen.get(id(value))) and frozen[1] is not value:
            return self.copy(frozen[1])
        if kind in _COMPILED_FUNCTIONS or kind is FunctionType or kind is type:
            if (replacement := BUILTINS.get(value)) is not None:
                return replacement
            if kind in _COMPILED_FUNCTIONS and not is_bound(value):
                module = getattr(value, "__module__", None)
                is_pythons = kind is BuiltinFunctionType and _is_pythons(module, value)
                return (
                    value if is_pythons and value not in REPLACEMENTS else _shared_function(value)
                )
        if kind in (WrapperDescriptorType, MethodDescriptorType) and value.__objclass__ is float:
            return float_method(value)
        if self._is_library_object(value):
            return self._library_object(value)
        return super().fresh(value)

    def _is_library_object(self, value: Any) -> bool:
        kind = type(value)
        is_other = issubclass(kind, _NOT_OBJECTS) or issubclass(kind, _OURS)
        if is_other or kind in self.own_classes:
            return False
        if is_foreign(kind.__module__):
            return True
        rules = find_object_rules(*kind.__mro__[1:-1])  # as for a subclass of DataFrame
        return rules is not None and rules.stand_in(value) is not None

    def _library_object(self, value: Any) -> Any:
        target = self._library.copy(value)
        if (known := self.copies.get(id(target))) is not None:
            return known[1]
        return self.remember(target, foreign_object(target))

    def compiled(self, value: Any) -> Any:
        kind = type(value)
        if is_output(value):
            return Silent(value)
        is_numeric = hasattr(value, "cache_info") or kind.__name__ in _NUMERIC_BUILTINS
        self.sees_originals |= not is_numeric and (
            isinstance(value, Iterator | memoryview)
            or package_of(kind.__module__) == "ctypes"
            or is_traced(kind.__module__)
        )
        if is_standard(kind.__module__) and not is_numeric:
            return super().compiled(value)
        return foreign_object(value)

    def array(self, array: Any) -> Any:
        if array.dtype.names and not array.dtype.hasobject and type(array) is np.ndarray:
            return self._objects(self._library.copy(array))
        if self._is_array_class(type(array)):
            plain = self.array(np.asarray(array))
            own = self.remember(array, wrapped(bare(plain), self.twin(type(array))))
            self.copy_attributes(array, own)
            return own
        if array.dtype.kind not in "biufc" or type(array) not in _PLAIN_ARRAYS:
            return super().array(array) if array.dtype == object else self._library.copy(array)
        is_ours = id(root_of(array)) in self._storages and not self.memory.is_lent(array)
        return self._traced(np.asarray(array) if is_ours else self.memory.view(array))

    def _is_array_class(self, cls: type) -> bool:
        """Whether it is a subclass of `np.ndarray` that gets a twin."""
        return compiled_base(cls) is np.ndarray and cls not in _PLAIN_ARRAYS

    def _objects(self, array: Array) -> Any:
        if array.dtype.names and not array.dtype.hasobject:
            self.protocols = _PROTOCOLS
            return wrapped(array, Records)
        return self.copy(array) if array.dtype == object else array

    def _traced(self, array: Array) -> TracedArray:
        root = root_of(array)
        if unit_of(root) != unit_of(array) or root.dtype.kind not in "biufc":
            array = root = array.copy()  # a field of a record array, or bytes seen as numbers
            array.flags.writeable = False  # since a write wouldn't reach the record
        storage = self._storages.get(id(root))
        if storage is None:
            storage = self._storages[id(root)] = Storage(root)
        return TracedArray(array, storage)

    def lifted(self, function: Lifted) -> Any:
        return LiftedStandIn(function, self.copy)

    def module(self, module: ModuleType) -> Any:
        name = module.__name__
        is_wrapped = is_foreign(name) or (name in _WRAPPED_MODULES and is_standard(name))
        return foreign_module(module) if is_wrapped else super().module(module)

    def function(self, function: FunctionType) -> Any:
        module = function.__globals__.get("__name__")
        if str(module).startswith(_OUR_CODE) or self._made(function):
            return function
        if module == "functools" and hasattr(function, "dispatch"):
            return self._by_type(function)
        # `solve_ivp` binds `args` to the user's function in a lambda.
        if is_foreign(module) and _holds_callback(function):
            return self.rebound(function)
        own = super().function(function)
        return _shared_function(function) if own is function and is_foreign(module) else own

    def _made(self, function: FunctionType) -> bool:
        namespace = self.namespaces.get(id(function.__globals__))
        return namespace is not None and namespace.names is function.__globals__

    def rebound(self, function: FunctionType) -> FunctionType:
        facts = facts_of(function.__code__)
        is_new = id(function.__code__) not in self.codes
        self.codes[id(function.__code__)] = function.__code__
        self.tape.decides_at_once |= facts.tests_identity
        self.tape.catches |= facts.catches
        own = super().rebound(function)
        # It may look names up in its caller's frame, as a formula does, and would miss the unread.
        if is_new and "f_globals" in facts.names:
            for namespace in list(self.namespaces.values()):
                if not is_installed(namespace.module.__name__):
                    namespace.read_all()
        return own

    def _by_type(self, generic: Any) -> Any:
        """The stand-in for a `singledispatch` function, which must see a plain call's types."""

        def chosen(first: Any, /, *args: Any, **kwargs: Any) -> Any:
            return dispatch(real_type(first))(first, *args, **kwargs)

        def dispatch(cls: type) -> Any:
            cls = {TracedArray: np.ndarray, Scalar: np.float64}.get(cls) or real(cls)
            return self.copy(generic.dispatch(cls))

        vars(chosen)["dispatch"] = dispatch
        return chosen

    def method(self, method: Any) -> Any:
        owner = method.__self__
        if isinstance(owner, type) and is_foreign(owner.__module__) and not self.is_own(owner):
            return _shared_function(method)
        if type(method) is MethodType and self._is_library_object(owner):
            # An entered object may keep its own bound methods among its attributes.
            twin = getattr(self.copy(owner), "__twin__", None)
            if twin is not None and not hasattr(type(owner), getattr(method, "__name__", "")):
                return MethodType(self.member(method.__func__), twin)
        return method if isinstance(owner, Lifted) else super().method(method)

    def class_(self, cls: Any) -> Any:
        if self._is_array_class(cls):
            return self.twin(cls)
        if cls in (float, complex) or is_foreign(cls.__module__):
            return cls if issubclass(cls, BaseException) else foreign_class(cls)
        return super().class_(cls)

    def base(self, cls: type) -> type:
        if compiled_base(cls) is np.ndarray:
            self.protocols = _PROTOCOLS
            return ArraySubclass if cls is np.ndarray else self.twin(cls)
        is_python = is_traced(cls.__module__) or may_enter(cls.__module__)
        return self.twin(cls) if is_python and self.can_twin(cls) else cls

    def member(self, member: Any) -> Any:
        """A library's method is traced like any other once its object is a twin's."""
        kind = type(member)
        if kind is FunctionType and may_enter(member.__globals__.get("__name__")):
            if (traced := find_rule(member)) is None:
                return self.rebound(member)
            # A method's rule gets every call, since the twin's object may hold x.
            is_method = "." in member.__qualname__
            return _as_function(traced) if is_method else _shared_function(member)
        own = self.copy(member)
        if isinstance(own, ForeignObject) and hasattr(kind, "__get__"):
            # A cache round a method binds as a function does. Any other is a compiled descriptor.
            return _as_function(own) if callable(member) else real(own)
        return own

    def marks(self, cls: type) -> dict[str, Any]:
        converting = conversions(cls, self.member) if is_traced(cls.__module__) else {}
        if protocols := protocol_members(cls, self.member):
            self.protocols = _PROTOCOLS
        return {"__stands_for__": cls, **converting, **protocols}

    def made(self, cls: type) -> None:
        """Traced code has made a class, which needs no twin."""
        self.own_classes.add(cls)
        if protocols := protocol_members(cls, lambda member: member):
            self.protocols = _PROTOCOLS
        for name, member in (conversions(cls, lambda member: member) | protocols).items():
            type.__setattr__(cls, name, member)

    def release(self) -> None:
        super().release()
        self._library.release()
        del self.tape  # a twin is in a cycle, as all classes are, and its members refer to us


def _as_function(function: Any) -> Any:
    """A callable that binds as a function does, also under `staticmethod` or `property`."""
    return lambda *args, **kwargs: function(*args, **kwargs)


def _holds_callback(function: FunctionType) -> bool:
    if function.__name__ != "<lambda>" and "<locals>" not in function.__qualname__:
        return False
    held = [*gc.get_referents(*function.__closure__ or ()), *(function.__defaults__ or ())]
    is_ours = package_of(function.__module__).startswith("lifter")
    return not is_ours and any(
        callable(f) and is_traced(getattr(f, "__module__", "builtins") or "builtins") for f in held
    )


def _is_pythons(module: str | None, function: Any) -> bool:
    owner = function.__self__
    if owner is float or owner is complex:  # as for `float.from_number`
        return False
    module = module or getattr(owner, "__module__", None)
    return is_standard(module) and not is_foreign(module)


class _LibraryCopier(Copier):
    """Copies a library's object for the library's own code, so it keeps real arrays and classes."""

    def __init__(self, membrane: Membrane) -> None:
        super().__init__(membrane.memory)
        self._membrane = weakref.proxy(membrane)

    def follows(self, module: Any) -> bool:
        return False

    def fresh(self, value: Any) -> Any:
        rules = find_object_rules(*type(value).__mro__)
        if rules and (own := rules.own_copy(value, self.array)) is not None:
            return own
        # The library may call the user's function, which must see what the trace has assigned.
        holder = value.__self__ if type(value) is MethodType else value
        is_function = type(holder) is FunctionType
        module = (holder if is_function else type(holder)).__module__ or "builtins"
        is_users = is_traced(module) and (is_function or not is_installed(module))
        if is_users and not isinstance(value, np.ndarray):
            return self._membrane.copy(value)
        return value if isinstance(value, _OURS) else super().fresh(value)

    def compiled(self, value: Any) -> Any:
        """Most can't change, such as a tree of points, and are slow to copy."""
        module = type(value).__module__
        return super().compiled(value) if module.startswith(("numpy.random", "pandas")) else value
