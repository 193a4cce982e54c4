"""Pickling a snapshot by value.

Pickle would save its functions, classes and modules by name, and so find whatever those names hold
in the process that loads them.
"""

import pkgutil
import re
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import partial
from importlib import import_module
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.newer import LazyImportType, sentinel
from lifter_runtime.tracing.values.dispatch import ATOMS
from lifter_runtime.tracing.values.storage import pointer, root_of
from lifter_runtime.tracing.world.copier import Copier, is_marker
from lifter_runtime.tracing.world.namespaces import CopiedModule, Namespace, names_so_far
from lifter_runtime.tracing.world.snapshot import reachable
from lifter_runtime.tracing.world.twins import compiled_base, quiet_subclass, slots_of

_FUNCTION_PARTS = ("__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__")
# Python makes these for a new class, or they belong to this process.
_NOT_SAVED = {"__dict__", "__weakref__", "__slots__", "_abc_impl", "__annotations__"}
_NOT_SAVED |= {"__builtins__", "__spec__", "__loader__"}
_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
_CODE = (FunctionType, property, staticmethod, classmethod)


class _Made:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.function, self.args = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.args


class PickledWorld:
    """What to pickle in place of a snapshot's `roots`, and how to pickle its parts.

    Modules, classes and cells are made empty and filled later, code before data. So cycles are no
    trouble, and an object's `__hash__` works by the time that it becomes a key.
    """

    def __init__(self, roots: tuple[Any, ...]) -> None:
        copier, roots = reachable(roots)
        self._copier = copier
        modules: dict[str, ModuleType] = {}  # for the imports inside functions
        importer = partial(_imported, modules)
        self._namespaces: dict[int, _Made] = {}  # by the id of their names
        members: list[tuple[Callable[..., Any], Any, str, Any]] = []
        for namespace in {id(n): n for n in copier.namespaces.values()}.values():
            name = namespace.module.__name__
            if not copier.follows(name) and name in sys.modules:  # a library's decorator
                self._namespaces[id(namespace.names)] = _Made(_library, name, importer)
                continue
            self._namespaces[id(namespace.names)] = _Made(Namespace, {"__name__": name}, importer)
            members.append((dict.__setitem__, modules, name, namespace.module))
            # Numbers cost nothing, and may be read by a computed name.
            atoms = {k: v for k, v in namespace.source.items() if type(v) in ATOMS}
            members += [
                (setattr, namespace.module, k, v) for k, v in (atoms | namespace.names).items()
            ]
        for twin in copier.twins.values():
            own = {k: v for k, v in vars(twin).items() if k not in slots_of(twin)}
            if getattr(own.get("__hash__"), "__module__", None) == Copier.__module__:
                own["__hash__"] = object.__hash__  # the hash of its original, which stays behind
            members += [(type.__setattr__, twin, k, v) for k, v in own.items()]
        for _, cell in copier.copies.values():
            if type(cell) is CellType:
                with suppress(ValueError):  # not assigned yet
                    members.append((setattr, cell, "cell_contents", cell.cell_contents))
        members.sort(key=lambda m: _turn(*m[2:]))
        steps = [_Made(*member) for member in members if member[2] not in _NOT_SAVED]
        self.roots = _Made(_after, steps, roots)
        arrays = [own for _, own in copier.copies.values() if type(own) is np.ndarray]
        self._memory = {
            id(root): root.ravel("K")
            for array in arrays
            if (root := root_of(array)) is not array and array.size and not array.dtype.hasobject
        }
        self._viewing = {id(array) for array in arrays if id(root_of(array)) in self._memory}

    def reduce(self, value: Any) -> tuple[Any, ...] | None:
        """As `__reduce__` would, if the value is a part that needs it."""
        kind = type(value)
        if kind is FunctionType and id(value.__globals__) in self._namespaces:
            made = self._namespaces[id(value.__globals__)]
            cells = value.__closure__ or ()
            state = None, {name: getattr(value, name) for name in _FUNCTION_PARTS}
            return _function, (value.__code__, made, value.__name__, cells), state
        if kind is CellType and id(value) in self._copier.originals:
            return _cell, ()
        if kind is CopiedModule and id(names_so_far(value)) in self._namespaces:
            return getattr, (self._namespaces[id(names_so_far(value))], "module")
        if issubclass(kind, type) and value in self._copier.own_classes:
            first = {k: vars(value)[k] for k in ("__module__", "__slots__") if k in vars(value)}
            first["__qualname__"] = value.__qualname__
            return quiet_subclass, (kind, value.__name__, value.__bases__, first)
        if is_marker(value) and kind.__module__ in sys.modules:
            for name, held in vars(sys.modules[kind.__module__]).items():
                if held is value:
                    return pkgutil.resolve_name, (f"{kind.__module__}:{name}",)
        if kind is sentinel and self._copier.follows(value.__module__):
            return sentinel, (value.__name__,)
        if kind is LazyImportType:  # the snapshot has resolved all but those that fail
            return _failing_import, (repr(value),)
        if kind in _LOCKS:
            return _LOCKS[kind], ()
        if kind is weakref.ref and isinstance(value(), type):  # as in a cache by class
            return weakref.ref, (value(),)
        if issubclass(kind, Enum) and kind in self._copier.own_classes:
            base: Any = compiled_base(kind)  # the class itself would look among its members
            given = () if base is object else base.__getnewargs__(value)
            return _blank_member, (base, kind, *given), vars(value)
        if kind in self._copier.own_classes and _is_only_its_dict(kind):
            # Pickle would copy the attributes out of a dict that may be shared, or be the object.
            make, args, _, *items = value.__reduce_ex__(4)
            return make, args, vars(value), *items, _set_attributes
        if id(value) in self._viewing:  # so that views go on overlapping
            memory = self._memory[id(root_of(value))]
            place = pointer(value) - pointer(memory), value.strides
            return _view, (value.flags.writeable, value.shape, value.dtype, memory, *place)
        return None


def _turn(name: str, value: Any) -> int:
    """Members that hold no objects come first, and then the code that making an object may run."""
    if type(value) in ATOMS or issubclass(type(value), (ModuleType, type, BuiltinFunctionType)):
        return 0
    if name in ("__hash__", "__eq__"):
        return 1
    return 2 if issubclass(type(value), _CODE) else 3


def _after(steps: list[None], result: Any) -> Any:
    return result


def _is_only_its_dict(cls: type) -> bool:
    """Whether its objects have attributes, but no slots and no say in how they are pickled."""
    hooks = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
    has_say = any(getattr(cls, name, None) is not getattr(object, name, None) for name in hooks)
    return bool(cls.__dictoffset__) and not has_say and not any(map(slots_of, cls.__mro__))


def _set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    object.__setattr__(value, "__dict__", attributes)


def _blank_member(base: Any, *args: Any) -> Any:
    return base.__new__(*args)


def _failing_import(description: str) -> Any:
    """No module has this name, so the code that uses it gets an ImportError, as it did before."""
    names: dict[str, Any] = {}
    exec(f"lazy import failed{re.sub(r'\W+', '_', description)} as module", names)
    return names["module"]


def _cell() -> CellType:
    return CellType()


def _function(code: CodeType, namespace: Namespace, name: str, cells: Any) -> FunctionType:
    return FunctionType(code, namespace.names, name, None, cells)


def _library(name: str, importer: Callable[[Any], Any]) -> Namespace:
    return Namespace(vars(import_module(name)), importer)


def _imported(modules: dict[str, ModuleType], value: Any) -> Any:
    return modules.get(value.__name__, value) if isinstance(value, ModuleType) else value


def _view(is_writeable: bool, *layout: Any) -> Array:
    view: Array = np.ndarray(*layout)
    view.flags.writeable = is_writeable
    return view
