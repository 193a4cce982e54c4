"""A deep copy of all that a function can reach: its globals, closure, objects and their classes.

As in `copy.deepcopy`, one memo makes each object's copy once, so two routes to one object still
lead to one, through keys, sets and bound methods too. Unlike it, this copies functions, classes
and modules as well, and runs none of the objects' own hooks.
"""

import contextlib
import copy
import threading
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from enum import Enum
from functools import partial
from string.templatelib import Interpolation, Template
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from lifter_runtime.lifts import Lifted
from lifter_runtime.newer import frozendict, sentinel
from lifter_runtime.tracing.values.dispatch import ATOMS
from lifter_runtime.tracing.world.containers import SETS, keeping, set_in_order
from lifter_runtime.tracing.world.memory import Memory
from lifter_runtime.tracing.world.namespaces import Namespace, names_so_far
from lifter_runtime.tracing.world.origins import holds_data, is_traced
from lifter_runtime.tracing.world.twins import (
    compiled_base,
    has_methods,
    make_shell,
    make_twin,
    slots_of,
)

_MAPPINGS = (dict, OrderedDict, defaultdict)
_SEQUENCES = (list, deque, set)
_FROZEN = (tuple, frozenset, frozendict)
_DESCRIPTORS = (property, staticmethod, classmethod)
# The compiled classes that we know how to copy an object of, whatever Python class derives from it.
KNOWN_BASES = {
    *(object, SimpleNamespace, threading.local, partial, type, np.ndarray),
    *(*_MAPPINGS, *_SEQUENCES, *_FROZEN, *_DESCRIPTORS),
}
_UNCHANGING = (sentinel, Enum, np.generic, np.dtype, BaseException, int, float, complex, str, bytes)
_NUMBERS_AND_TEXT = (int, float, str)
_WEAK_CONTAINERS = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet)
_VIEWS = tuple(type(getattr({}, name)()) for name in ("keys", "values", "items"))
# Objects nested deeper than this are filled later, as a long linked list would exhaust the stack.
_DEEPEST = 40

Memo = dict[int, tuple[Any, Any]]  # by id: each original, and its copy


class _OriginalId(NamedTuple):
    """`id` in copied code, as a table that is keyed on it was filled with the originals'."""

    outer: Any
    originals: dict[int, Any]

    def __call__(self, value: Any) -> int:
        return self.outer(self.originals.get(id(value), value))


class Copier:
    """Subclasses say whose code is copied, and what becomes of arrays and compiled objects."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.copies: Memo = {}
        self.originals: dict[int, Any] = {}  # by the id of a copy
        self.namespaces: dict[int, Namespace] = {}  # by the id of the globals, or of their copy
        self.twins: dict[type, type] = {}
        self._shells: dict[type, type] = {}
        self.own_classes: set[type] = set()  # the twins and their shells
        self.untouched: dict[int, Callable[[], None]] = {}  # what fills each object that is empty
        self._depth = 0
        self._too_deep: list[Callable[[], None]] = []

    def follows(self, module: Any) -> bool:
        """Whether the functions and classes of this module are copied."""
        raise NotImplementedError

    def copy(self, value: Any) -> Any:
        if type(value) in ATOMS:
            return value
        if value is id or type(value) is _OriginalId:
            return _OriginalId(value, self.originals)
        known = self.copies.get(id(value))
        if known is not None:
            return known[1]
        if id(value) in self.originals or type(value) in self.own_classes:
            return value
        kind = type(value)
        if kind is tuple and ATOMS.issuperset(map(type, value)):
            return value
        # A large graph is little else, and these need none of the questions that `fresh` asks.
        result = (
            self.as_instance_of(kind, value) if kind is dict or kind is list else self.fresh(value)
        )
        return value if result is value else self.remember(value, result)

    def remember(self, value: Any, result: Any) -> Any:
        """Note a copy. In a cycle the same value may have got one meanwhile, which then stands."""
        _, result = self.copies.setdefault(id(value), (value, result))
        self.originals[id(result)] = value
        return result

    def fresh(self, value: Any) -> Any:
        """The copy of a value that has none yet."""
        kind: Any = type(value)
        if kind is FunctionType:
            return self.function(value)
        if issubclass(kind, np.ndarray):
            return self.array(value)
        if issubclass(kind, (Enum, *_NUMBERS_AND_TEXT)) and self.class_(kind) in self.own_classes:
            return self.as_instance_of(self.twin(kind), value)
        if issubclass(kind, _UNCHANGING) or kind is object:
            return value
        if kind in weakref.ProxyTypes:
            return self.copy(value.__repr__.__self__)  # the only way to a proxy's referent
        if issubclass(kind, type):
            return self.class_(value)
        if issubclass(kind, ModuleType):
            return self.module(value)
        if kind in (MethodType, BuiltinFunctionType, MethodWrapperType):
            return self.method(value)
        if issubclass(kind, Lifted):
            return self.lifted(value)
        if issubclass(kind, weakref.ref):
            referent = self.copy(value())
            return value if referent is value() else keeping(referent)
        if kind in SETS:
            return set_in_order(SETS[kind], self._copied(value))
        if kind in _WEAK_CONTAINERS:  # the memo keeps the copied members alive
            return kind(self.copy(list(value) if kind is weakref.WeakSet else dict(value)))
        if kind is MappingProxyType:
            return MappingProxyType(self.copy(dict(value)))
        if kind is Template:
            return Template(*self._copied(value))
        if kind is Interpolation:
            written = value.expression, value.conversion, value.format_spec
            return Interpolation(self.copy(value.value), *written)
        if kind in _VIEWS:
            return self.copy(list(value))
        return self.instance(value)

    def array(self, array: Any) -> Any:
        if array.dtype == object:
            own = self.remember(array, np.ndarray.copy(array))
            flat = np.asarray(own).ravel("K")
            for place, item in enumerate(flat.tolist()):
                flat[place] = self.copy(item)
        else:
            own = self.memory.view(array)
        if type(array) not in (np.ndarray, np.memmap):
            self.copies[id(array)] = array, array  # in case `__array_finalize__` reads this array
            own = own.view(self.class_(type(array)))
            del self.copies[id(array)]
            if type(own).__name__ != type(array).__name__:
                return array  # the only object of its class, as `np.ma.masked` is
            self.copy_attributes(array, own := self.remember(array, own))
        return own

    def lifted(self, function: Lifted) -> Any:
        return function

    def compiled(self, value: Any) -> Any:
        """The copy of an object that is more than its attributes, if it can make one itself."""
        # One that can't, such as a lock or a sparse factorisation, is shared.
        with contextlib.suppress(Exception):
            if holds_data(type(value).__module__) and not callable(value):
                return copy.deepcopy(value)
        return value

    # Code

    def namespace(self, source: dict[str, Any]) -> Namespace:
        if id(source) not in self.namespaces:
            namespace = self.namespaces[id(source)] = Namespace(source, self.copy)
            self.namespaces[id(namespace.names)] = namespace
        return self.namespaces[id(source)]

    def module(self, module: ModuleType) -> Any:
        is_followed = self.follows(module.__name__)
        return self.namespace(names_so_far(module)).module if is_followed else module

    def function(self, function: FunctionType) -> Any:
        # A library's decorator, such as np.errstate, holds the user's function in its closure.
        inner = getattr(function, "__wrapped__", function)
        modules = function.__globals__.get("__name__"), getattr(inner, "__module__", None)
        is_followed = self.follows(modules[0]) or (
            inner is not function and self.follows(modules[1])
        )
        return self.rebound(function) if is_followed else function

    def rebound(self, function: FunctionType) -> FunctionType:
        """The same code on copies of its globals, closure and defaults."""
        namespace = self.namespace(function.__globals__)
        if namespace.names is function.__globals__:
            return function
        return self.with_globals(function, namespace.names)

    def with_globals(self, function: FunctionType, names: dict[str, Any]) -> FunctionType:
        key = -id(function)  # apart from what `copy` makes of it, which may be a stand-in
        if key in self.copies:
            return self.copies[key][1]
        cells = function.__closure__ or ()
        empty = [cell for cell in cells if id(cell) not in self.copies]
        closure = tuple([self.remember(cell, CellType()) for cell in cells])
        own = FunctionType(function.__code__, names, function.__name__, None, closure)
        self.copies[key], self.originals[id(own)] = (function, own), function
        own.__qualname__, own.__module__ = function.__qualname__, function.__module__
        own.__defaults__ = self.copy(function.__defaults__)
        own.__kwdefaults__ = self.copy(function.__kwdefaults__)
        if vars(function):
            own.__dict__ = self.copy(vars(function))
        for cell in empty:
            try:
                held = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
            self.copy(cell).cell_contents = self.copy(held)
        return own

    def method(self, method: Any) -> Any:
        owner = method.__self__
        if type(method) is not MethodType and not is_bound(method):
            return method
        own = self.copy(owner)
        if type(method) is MethodType and self.is_own(own):
            return MethodType(self.member(method.__func__), own)
        if own is owner:
            return method
        if type(method) is MethodType and type(own) is type(owner):
            return MethodType(method.__func__, own)
        return getattr(own, method.__name__)

    # Classes and their objects

    def is_own(self, value: Any) -> bool:
        """Whether it is a twin, or an object of one."""
        kind = type(value)
        return (value if issubclass(kind, type) else kind) in self.own_classes

    def class_(self, cls: type) -> Any:
        return self.twin(cls) if self.follows(cls.__module__) and self.can_twin(cls) else cls

    def can_twin(self, cls: type) -> bool:
        base = compiled_base(cls)
        if issubclass(cls, Enum) or base in _NUMBERS_AND_TEXT:
            # Their objects can't hold x, so only their methods are worth a copy.
            return base in (object, *_NUMBERS_AND_TEXT) and has_methods(cls, is_traced)
        return base in KNOWN_BASES and base is not cls

    def base(self, cls: type) -> type:
        """What takes the place of a base class, or of a metaclass, in a twin."""
        return self.class_(cls)

    def member(self, member: Any) -> Any:
        """The copy of something that a twin's class holds."""
        return self.copy(member)

    def marks(self, cls: type) -> dict[str, Any]:
        """Further members for a twin."""
        return {}

    def twin(self, cls: Any) -> type:
        if cls in self.own_classes:
            return cls
        if cls not in self.twins:
            more, originals = self.marks(cls), self.originals
            if cls.__hash__ is object.__hash__:  # so that a set of copies keeps its order
                more["__hash__"] = lambda own: object.__hash__(originals.get(id(own), own))
            elif "__hash__" not in vars(cls):
                more["__hash__"] = self.member(cls.__hash__)
            meta, bases = self.base(type(cls)), tuple(map(self.base, cls.__bases__))
            twin = self.twins.setdefault(cls, make_twin(cls, meta, bases, self.member, more))
            self.own_classes.add(twin)
            self.originals[id(twin)] = cls
        return self.twins[cls]

    def instance(self, value: Any) -> Any:
        kind = type(value)
        if compiled_base(kind) not in KNOWN_BASES or not holds_data(kind.__module__):
            return self.compiled(value)
        if self.follows(kind.__module__):
            return self.as_instance_of(self.twin(kind), value)
        if hasattr(kind, "__del__") or is_marker(value):
            return value
        return self.as_instance_of(kind, value)

    def as_instance_of(self, cls: type, value: Any, remembered: bool = True) -> Any:
        """A copy of `value` whose class is its own or a twin of it."""
        base = compiled_base(cls)
        waits = base is object and cls in self.own_classes and not issubclass(cls, Enum)
        own = object.__new__(self._shell(cls)) if waits else self._blank(cls, base, value)
        if own is value:
            return value
        if remembered and (known := self.remember(value, own)) is not own:
            return known
        fill = partial(self._fill, value, own, cls)
        if waits:
            self.untouched[id(own)] = fill
        elif self._depth > _DEEPEST:
            self._too_deep.append(fill)
        else:
            fill()
        return own

    def _shell(self, twin: type) -> type:
        if twin not in self._shells:
            self._shells[twin] = make_shell(twin, lambda own: self.untouched.pop(id(own))())
            self.own_classes.add(self._shells[twin])
        return self._shells[twin]

    def _blank(self, cls: Any, base: Any, value: Any) -> Any:
        """An object with only the parts that must be given when it is made."""
        if base in _FROZEN:
            parts = list(base.items(value) if base is frozendict else base.__iter__(value))
            items = self._copied(parts)
            same = all(a is b for a, b in zip(items, parts, strict=True))
            return value if same and cls is type(value) else base.__new__(cls, items)
        if base in _NUMBERS_AND_TEXT:
            return base.__new__(cls, *base.__getnewargs__(value))
        if base is partial:
            function, args, keywords = self.copy((value.func, value.args, value.keywords))
            return base.__new__(cls, function, *args, **keywords)
        if base in (staticmethod, classmethod):
            function = self.member(value.__func__)
            own = base.__new__(cls, function)
            base.__init__(own, function)
            return own
        own = base.__new__(cls)
        if base is property:
            base.__init__(own, *map(self.member, (value.fget, value.fset, value.fdel)))
        elif base is deque:
            base.__init__(own, (), value.maxlen)
        elif base is defaultdict:
            base.__init__(own, self.copy(value.default_factory))
        return own

    def _fill(self, value: Any, own: Any, cls: type) -> None:
        base: Any = compiled_base(cls)
        if type(own) is not cls:
            object.__dict__["__class__"].__set__(own, cls)
        self._depth += 1
        try:
            if cls is not base or base in (SimpleNamespace, threading.local, partial):
                self.copy_attributes(value, own)
            if base in _MAPPINGS:
                pairs = zip(*map(self._copied, (base.keys(value), base.values(value))), strict=True)
                if base is OrderedDict:
                    for key, item in pairs:
                        base.__setitem__(own, key, item)
                else:
                    dict.update(own, pairs)
            elif base in _SEQUENCES:
                (base.update if base is set else base.extend)(
                    own, self._copied(base.__iter__(value))
                )
            while self._depth == 1 and self._too_deep:
                self._too_deep.pop()()
        finally:
            self._depth -= 1

    def copy_attributes(self, value: Any, own: Any) -> None:
        """Those in `__dict__` and in slots."""
        base: Any = compiled_base(type(value))
        base = object if base is np.ndarray else base
        for cls in type(value).__mro__[:-1]:
            for name, slot in slots_of(cls).items():
                with contextlib.suppress(AttributeError):  # the slot is empty
                    held = slot.__get__(value)
                    holder = self.twins[cls] if isinstance(own, self.twins.get(cls, ())) else cls
                    vars(holder)[name].__set__(own, self.copy(held))
        try:
            attributes = base.__getattribute__(value, "__dict__")
        except AttributeError:
            return
        if attributes is value:  # a dict whose items are its attributes
            object.__setattr__(own, "__dict__", own)
        else:
            into = base.__getattribute__(own, "__dict__")
            self.remember(attributes, into)
            into.update(zip(attributes, self._copied(attributes.values()), strict=True))

    def _copied(self, items: Iterable[Any]) -> list[Any]:
        items = list(items)
        return items if ATOMS.issuperset(map(type, items)) else list(map(self.copy, items))

    def release(self) -> None:
        """Let go of the copies, whose cycles would keep every array until the next collection."""
        for namespace in self.namespaces.values():
            namespace.release()
        for held in (self.copies, self.originals, self.untouched, self.twins, self._shells):
            held.clear()
        self.memory.release()


def is_bound(compiled: Any) -> bool:
    """Whether a compiled function is a method of an object, and not of a module or a class."""
    owner = getattr(compiled, "__self__", None)
    # pybind11 keeps a record of its own there.
    return not isinstance(owner, type | ModuleType | None) and hasattr(
        type(owner), compiled.__name__
    )


def is_marker(value: Any) -> bool:
    """Whether it is a library's object with nothing in it, which counts only by its identity."""
    kind = type(value)
    is_plain = compiled_base(kind) is object and not is_traced(kind.__module__)
    return is_plain and getattr(value, "__dict__", None) == {} and not slots_of(kind)
