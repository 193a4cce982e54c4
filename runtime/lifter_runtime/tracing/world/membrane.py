"""The boundary between the user's world and one trace.

The traced function is a copy whose globals, closure and builtins are rebound. Whatever it can
reach is *adopted*: replaced by a stand-in that can hold traced values. Nothing of the user's, or
of NumPy's, is patched. When the trace ends, its assignments are written back as real values.
"""

from __future__ import annotations

import copy
import weakref
from collections import deque
from collections.abc import Callable, MutableMapping
from enum import Enum
from functools import lru_cache, partial
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np
from scipy.sparse import issparse

from lifter_runtime import lifts
from lifter_runtime.graph.tape import Tape
from lifter_runtime.lifts import Lifted
from lifter_runtime.tracing.values.array import TracedArray
from lifter_runtime.tracing.values.dispatch import ATOMS, REPLACEMENTS, StandIn, depends
from lifter_runtime.tracing.values.storage import Storage, root_of, unit_of
from lifter_runtime.tracing.world.builtin_names import traced_builtins
from lifter_runtime.tracing.world.foreign import (
    ClassStandIn,
    class_stand_in,
    foreign_class,
    foreign_function,
    foreign_module,
    real_type,
)
from lifter_runtime.tracing.world.foreign_objects import foreign_object
from lifter_runtime.tracing.world.marks import LiftedStandIn
from lifter_runtime.tracing.world.objects import (
    MISSING,
    Shadow,
    UserClass,
    UserModule,
    UserObject,
    attributes_of,
    construct,
    set_attribute,
    user_object,
)
from lifter_runtime.tracing.world.origins import (
    is_foreign,
    is_plain_python,
    is_standard,
    is_users,
    summarise,
)
from lifter_runtime.tracing.world.restore import Restorer, cell_contents, replace_items

_ARRAY_FUNCTION = type(np.sum)
_UNTOUCHED = (StandIn, ClassStandIn, Enum, np.generic, np.dtype, BaseException, LiftedStandIn)
_shared_function = lru_cache(maxsize=4096)(foreign_function)


class Membrane:
    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.mentioned: set[str] = set()  # every global or attribute name in the rebound code
        self.adopted: dict[int, tuple[Any, Any]] = {}  # id of the real value: it, its stand-in
        self._originals: dict[int, Any] = {}  # id of a copy: the real value
        self._storages: MutableMapping[int, Storage] = weakref.WeakValueDictionary()
        self._namespaces: dict[int, Shadow] = {}
        self._shadows: list[Shadow] = []
        self._write_backs: list[Callable[[], None]] = []
        self.restorer = Restorer(self._originals, self._namespaces)

    def contents(self, holder: Any, read: Callable[[Any], Any]) -> Any:
        """`read(holder)`. Everything that could change between calls is read through here."""
        return read(holder)

    def memory(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """The array whose memory the trace should use in place of this one's."""
        return array

    def library_object(self, target: Any) -> Any:
        return target

    def adopt(self, value: Any) -> Any:
        kind = type(value)
        if kind in ATOMS:
            return value
        if (kind is np.ndarray or kind is np.memmap) and value.dtype.kind in "biufc":
            return self._adopt_array(np.asarray(value))
        known = self.adopted.get(id(value))
        if known is not None:
            return known[1]
        if kind in weakref.ProxyTypes:
            return self.adopt(value.__repr__.__self__)  # the only way to a proxy's referent
        if kind is weakref.ref and (referent := self.adopt(value())) is not None:
            return lambda: referent
        if issubclass(kind, _UNTOUCHED) or id(value) in self._originals:
            return value
        if isinstance(value, tuple):
            items = [self.adopt(item) for item in value]
            same = all(a is b for a, b in zip(items, value, strict=True))
            traced = kind if kind is tuple or is_foreign(kind.__module__) else self.adopt(kind)
            return value if same and traced is kind else tuple.__new__(traced, items)
        if isinstance(value, (list, deque, dict)) and not issparse(value):
            return self._adopt_container(value)
        if kind is FunctionType:
            return self._adopt_function(value)
        return self._remember(value, self._stand_in(value))

    def _remember(self, value: Any, stand_in: Any) -> Any:
        self.adopted[id(value)] = value, stand_in
        self._originals[id(stand_in)] = value
        return stand_in

    def _stand_in(self, value: Any) -> Any:
        kind: Any = type(value)
        if isinstance(value, Lifted):
            return LiftedStandIn(value, self.adopt(value.marked))
        if (
            kind is MethodType
            and isinstance(cls := value.__self__, type)
            and is_foreign(cls.__module__)
        ):
            return _shared_function(value)
        if kind is MethodType or (kind is BuiltinFunctionType and _is_bound(value)):
            owner = self.adopt(value.__self__)
            if kind is MethodType and isinstance(owner, (UserObject, UserClass)):
                return MethodType(self.adopt(value.__func__), owner)
            return value if owner is value.__self__ else getattr(owner, value.__name__)
        if kind is partial:
            parts = self.adopt((value.func, value.args, value.keywords))
            return partial(parts[0], *parts[1], **parts[2])
        if kind is BuiltinFunctionType and is_standard(value.__module__):
            is_numeric = is_foreign(value.__module__) or value in REPLACEMENTS
            return _shared_function(value) if is_numeric else value
        if kind in (BuiltinFunctionType, np.ufunc, _ARRAY_FUNCTION):
            return _shared_function(value)
        if isinstance(value, ModuleType):
            if is_foreign(value.__name__):
                return foreign_module(value)
            return (
                value
                if is_standard(value.__name__)
                else UserModule(value, self._globals(vars(value)))
            )
        if isinstance(value, type):
            return self._adopt_class(value)
        if isinstance(value, np.ndarray):
            is_objects = value.dtype == object
            return self._adopt_objects(value) if is_objects else self.library_object(value)
        if is_plain_python(kind):
            return user_object(value, self.new_shadow(value, attributes_of, set_attribute))
        is_numeric = hasattr(value, "cache_info") or kind.__name__ == "SuperLU"  # a "builtin"
        if is_standard(kind.__module__) and not is_numeric:
            return self.library_object(value)
        if kind is np.vectorize:
            self.adopt(value.pyfunc)
        return foreign_object(self.library_object(value))

    def _adopt_array(self, array: np.ndarray[Any, Any]) -> Any:
        array = self.memory(array)
        root = root_of(array)
        if unit_of(root) != unit_of(array) or root.dtype.kind not in "biufc":
            array = root = array.copy()  # a field of a record array, or bytes seen as numbers
            array.flags.writeable = False  # since a write wouldn't reach the real one
        storage = self._storages.get(id(root))
        if storage is None:
            storage = self._storages[id(root)] = Storage(root)
        return TracedArray(array, storage)

    def share(self, array: TracedArray) -> None:
        """Let views of this array that a library returns find its storage."""
        self._storages[id(root_of(array.values))] = array.storage

    def _adopt_class(self, cls: Any) -> Any:
        if cls in (float, complex) or (is_foreign(cls.__module__) and cls.__module__ != "builtins"):
            return cls if issubclass(cls, BaseException) else foreign_class(cls)
        if issubclass(cls, (tuple, list, dict)) and is_users(cls.__module__):
            return self._with_rebound_methods(cls)
        if is_standard(cls.__module__) or not is_plain_python(cls):
            return traced_builtins()["type"] if cls is type else cls
        stand_in = class_stand_in(cls, partial(construct, cls), UserClass)
        type.__setattr__(stand_in, "__shadow__", self.new_shadow(cls, _own_members, set_attribute))
        return stand_in

    def _with_rebound_methods(self, cls: type) -> type:
        """A subclass of the user's container class, such as a NamedTuple, with its methods."""
        bases = [base for base in reversed(cls.__mro__) if is_users(base.__module__)]
        methods = {
            name: member
            for base in bases
            for name, member in vars(base).items()
            if type(function := getattr(member, "fget", member)) is FunctionType
            and is_users(function.__globals__.get("__name__"))
        }
        if not methods or "__stands_for__" in vars(cls):
            return cls
        subclass = type(cls.__name__, (cls,), {"__slots__": (), "__stands_for__": cls})
        self._remember(cls, subclass)
        for name, member in methods.items():
            if isinstance(member, property):
                setattr(subclass, name, property(*self.adopt((member.fget, member.fset))))
            else:
                setattr(subclass, name, self.adopt(member))
        return subclass

    def _adopt_function(self, function: FunctionType) -> Any:
        module = function.__globals__.get("__name__")
        if (
            function.__globals__.get("__builtins__") is traced_builtins()
            or module == lifts.__name__
        ):
            return function
        # A library's decorator, such as np.errstate, is traced along with the user's function.
        if is_foreign(module) and is_foreign(getattr(function, "__wrapped__", function).__module__):
            ours = str(module).startswith(("lifter_runtime.tracing", "lifter_runtime.rules"))
            return function if ours else self._remember(function, _shared_function(function))
        if module == "functools" and hasattr(function, "dispatch"):
            self.adopt(tuple(function.registry.values()))  # type: ignore[attr-defined]
            return self._remember(function, partial(self._dispatch_by_type, function))
        # Python's own decorators, such as contextmanager, call the user's function from a closure.
        if is_standard(module) and not hasattr(function, "__wrapped__"):
            return function
        shadow = self._globals(function.__globals__)
        cells = function.__closure__ or ()
        fresh = [cell for cell in cells if id(cell) not in self.adopted]
        closure = tuple(
            self.adopted[id(cell)][1]
            if id(cell) in self.adopted
            else self._remember(cell, CellType())
            for cell in cells
        )
        rebound = FunctionType(function.__code__, shadow.values, function.__name__, None, closure)
        self._remember(function, rebound)
        rebound.__qualname__ = function.__qualname__
        rebound.__defaults__ = self.adopt(function.__defaults__)
        rebound.__kwdefaults__ = self.adopt(function.__kwdefaults__)
        rebound.__dict__ = self.adopt(vars(function))
        for cell in fresh:
            self._fill_cell(cell, self.adopted[id(cell)][1])
        names, catches, tests_identity = summarise(function.__code__)
        self.tape.decides_at_once |= tests_identity
        self.tape.volatile |= catches
        self.mentioned |= names
        for name in shadow.source if names & {"eval", "exec", "globals"} else names:
            shadow.get(name)
        return rebound

    def _dispatch_by_type(self, generic: Any, first: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.adopt(generic.dispatch(real_type(first)))(first, *args, **kwargs)

    def _fill_cell(self, cell: CellType, twin: CellType) -> None:
        held = self.contents(cell, cell_contents)
        if held is not MISSING:
            held = twin.cell_contents = self.adopt(held)

        def write_back() -> None:
            if (now := cell_contents(twin)) is not held and now is not MISSING:
                cell.cell_contents = self.restorer.restore(now)

        self._write_backs.append(write_back)

    def _globals(self, namespace: dict[str, Any]) -> Shadow:
        if id(namespace) not in self._namespaces:
            shadow = self._namespaces[id(namespace)] = self.new_shadow(
                namespace, _itself, _set_item
            )
            for name in ("__name__", "__package__", "__spec__", "__file__"):
                shadow.values[name] = shadow.as_read[name] = namespace.get(name)
            shadow.values["__builtins__"] = shadow.as_read["__builtins__"] = traced_builtins()
        return self._namespaces[id(namespace)]

    def new_shadow(self, holder: Any, read: Callable[[Any], Any], write: Any) -> Shadow:
        shadow = Shadow(self.contents(holder, read), partial(write, holder))
        self._shadows.append(shadow)
        self._write_backs.append(partial(shadow.write_back, self.restorer.restore))
        return shadow

    def _adopt_container(self, container: Any) -> Any:
        source = self.contents(container, _itself)
        twin = self._remember(
            container, source.copy() if type(source) in (list, dict) else copy.copy(source)
        )
        replace_items(twin, self.adopt)
        if type(twin) not in (list, dict) and getattr(container, "__dict__", None):
            attributes = twin if vars(container) is container else self.adopt(vars(container))
            object.__setattr__(twin, "__dict__", attributes)
        if type(twin) not in (list, dict) and is_users(type(twin).__module__):
            object.__setattr__(twin, "__class__", self.adopt(type(twin)))
        before = dict(twin) if isinstance(twin, dict) else list(twin)
        self._write_backs.append(partial(self.restorer.write_container, container, twin, before))
        return twin

    def _adopt_objects(self, array: np.ndarray[Any, Any]) -> Any:
        twin = self.contents(array, _itself).copy()
        replace_items(twin.reshape(-1), self.adopt)

        def write_back() -> None:
            replace_items(twin.reshape(-1), self.restorer.restore)
            array[...] = twin

        self._write_backs.append(write_back)
        return twin

    def count_traced(self) -> int:
        """How many attributes, globals, closure variables and items now hold something traced."""
        held = [value for shadow in self._shadows for value in shadow.values.values()]
        for _, twin in self.adopted.values():
            if type(twin) is CellType:
                held.append(cell_contents(twin))
            elif issubclass(type(twin), (dict, list)):
                held += twin.values() if isinstance(twin, dict) else twin
        # Containers that were there before are counted by their items, and may hold themselves.
        return sum(id(value) not in self._originals and depends(value) for value in held)

    def close(self, keep_changes: bool) -> None:
        """End the trace, and perhaps leave the user's world as a plain call would have."""
        if keep_changes:
            for write_back in self._write_backs:
                write_back()
        # The rebound functions and their globals form cycles that would pin every array. A
        # library may have kept one of them, which goes on working with the real values.
        for shadow in self._namespaces.values():
            for name in shadow.as_read:
                shadow.values[name] = shadow.source.get(name)
            shadow.as_read.clear()
        self._shadows.clear()
        for collection in (self._write_backs, self.adopted, self._originals, self._namespaces):
            collection.clear()


def _itself(holder: Any) -> Any:
    return holder


def _own_members(cls: type) -> dict[str, Any]:
    return {k: v for k, v in vars(cls).items() if not k.startswith(("__dataclass", "__annot"))}


def _set_item(namespace: dict[str, Any], name: str, value: Any) -> None:
    if value is MISSING:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _is_bound(method: Any) -> bool:
    return not isinstance(method.__self__, (ModuleType, type(None), type))
