"""Dicts, named tuples, dataclasses, ragged tuples and complex arrays, as one real vector.

Such a value is a tree whose *leaves* are numbers and arrays. The vector holds the leaves end to
end, with each complex number as its two parts side by side. So `{"c": [1, 2], "z": 3 + 4j}` is
`[1, 2, 3, 4]`. All that is here works alike on plain and on traced values.
"""

import dataclasses
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from itertools import accumulate, pairwise, starmap
from math import prod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from lifter_runtime.newer import frozendict
from lifter_runtime.tracing.values.array import TracedArray, asarray, decided
from lifter_runtime.tracing.values.dispatch import real, scope
from lifter_runtime.tracing.values.scalar import SCALARS

# A tree is None for a leaf, or (kind, class, keys, subtrees). It is made of plain tuples, so that
# it is copied along with the function, whose classes and keys it names.
type Tree = Any
type Form = tuple[int, ...] | Nesting  # how a vector is shown: by a shape if it is one real array

_KEYED, _RECORD, _OBJECT, _SEQUENCE = "keyed", "record", "object", "sequence"
_BUILT = "built"  # a dataclass that computes more from its fields, and so must be constructed
_FIXED = "fixed"  # a field that is no number, such as a name; the tuple holds it for a class


class Leaf(NamedTuple):
    path: str  # such as `["flow"].p`
    shape: tuple[int, ...]
    is_complex: bool = False
    is_fortran: bool = False  # which `ravel` and `reshape` can tell
    is_python: bool = False  # whether it stays a Python number, and not one of NumPy's
    is_count: bool = False  # whether it stays an integer, for a function that needs one

    @property
    def size(self) -> int:
        return prod(self.shape) * (1 + self.is_complex)


class NotNumbers(TypeError):
    """A leaf that holds something else."""

    def __init__(self, path: str, held: str) -> None:
        super().__init__(path, held)
        self.path, self.held = path, held

    def __str__(self) -> str:
        return f"{self.path} must be numbers, not {self.held}"


class Nesting:
    """Where each leaf of a tree lies in its vector. It has `names` if it is several arguments."""

    def __init__(self, tree: Tree, leaves: Iterable[Leaf], names: Sequence[str] = ()) -> None:
        self.tree, self.leaves, self.names = tree, tuple(leaves), names
        self.starts = (0, *accumulate(leaf.size for leaf in self.leaves))
        self.size = self.starts[-1]

    def on(self, tree: Tree) -> Nesting:
        """The same layout for a copy of the tree."""
        return Nesting(tree, self.leaves, self.names)

    @property
    def root_class(self) -> Any:
        return self.tree and self.tree[1]

    @property
    def shape_as_array(self) -> tuple[int, ...] | None:
        """The shape of the one array that it is, or that NumPy makes of its lists and tuples."""
        return _shape_of(self.tree, iter(self.leaves))

    def items(self) -> Iterator[tuple[Nesting, slice]]:
        """Each of its root's subtrees, and where that lies in the vector."""
        first = 0
        for subtree in self.tree[3]:
            last = first + _count_leaves(subtree)
            span = slice(self.starts[first], self.starts[last])
            yield Nesting(subtree, self.leaves[first:last], self.names), span
            first = last

    def spans(self) -> Iterator[tuple[Leaf, slice]]:
        return zip(self.leaves, starmap(slice, pairwise(self.starts)), strict=True)

    def unravel(self, vector: Any, copy: Callable[[Any], Any] = lambda value: value) -> Any:
        """The value as its author would make it. `copy` gives the trace's own classes and keys."""
        parts = (_leaf_from(vector[span], leaf) for leaf, span in self.spans())
        return _assembled(copy(self.tree), parts, constructs=True)

    def holding(self, parts: Iterable[Any]) -> Any:
        """The tree with anything for its leaves, such as slopes, which no class gets to check."""
        return _assembled(self.tree, iter(parts), constructs=False)

    def parts(self, value: Any, name: str, is_loose: bool = False) -> list[Any]:
        """What a value that is nested alike has for each leaf.

        If `is_loose`, one item may stand for a whole subtree, and a missing field gives None.
        """
        return list(_parts(self.tree, value, name, is_loose))

    def ravel(self, value: Any, name: str) -> Any:
        """The vector of a value that is nested alike."""
        prefix, arrays = "" if self.names else name, []
        for leaf, part in zip(self.leaves, self.parts(value, name), strict=True):
            array = _numbers(part, prefix + leaf.path)
            if array.shape != leaf.shape:
                raise ValueError(
                    f"{prefix}{leaf.path} has the shape {array.shape}, but must have {leaf.shape}"
                )
            if array.dtype.kind == "c" and not leaf.is_complex:
                raise ValueError(f"{prefix}{leaf.path} is complex, but must be real")
            arrays.append(array)
        return _joined(arrays, self.leaves)

    def entry(self, name: str, position: int) -> str:
        """Such as `x["c"][3]`."""
        number = bisect_right(self.starts, position) - 1
        leaf, offset = self.leaves[number], position - self.starts[number]
        offset, part = divmod(offset, 2) if leaf.is_complex else (offset, 2)
        whole = entry(("" if self.names else name) + leaf.path, offset, leaf.shape)
        return whole + (".real", ".imag", "")[part]


def entry(name: str, position: int, form: Form) -> str:
    """A position in the vector, as its author would index it: `x[3, 0]`."""
    if isinstance(form, Nesting):
        return form.entry(name, position)
    index = ", ".join(str(i) for i in np.unravel_index(position, form))
    return f"{name}[{index}]" if form else name


def shaped(vector: Any, form: Form) -> Any:
    """A value of x, from its vector."""
    return form.unravel(vector) if isinstance(form, Nesting) else vector.reshape(form)


def laid_out(vector: Any, form: Form) -> Any:
    """Any other vector in that form, such as F or a gradient."""
    if not isinstance(form, Nesting):
        return vector.reshape(form)
    return form.holding(_leaf_from(vector[span], leaf) for leaf, span in form.spans())


def has_complex(form: Form) -> bool:
    return isinstance(form, Nesting) and any(leaf.is_complex for leaf in form.leaves)


def take_apart(
    value: Any, names: Sequence[str] | None = None, is_exact: bool = False
) -> tuple[Nesting | None, Any]:
    """A value's nesting and its vector; or None and the array, if it is one real array.

    With `names`, the value is a sequence of that many arguments. If `is_exact`, lists stay lists
    and Python's numbers stay Python's.
    """
    walk = _Dissection(is_exact, is_result=False)
    if names is None:
        tree = walk.tree(value, "")
    else:
        subtrees = tuple(walk.tree(item, name) for item, name in zip(value, names, strict=True))
        tree = _SEQUENCE, tuple, tuple(range(len(names))), subtrees
    if tree is None and not walk.leaves[0].is_complex:
        return None, walk.arrays[0]
    vector = _joined(walk.arrays, walk.leaves)
    return Nesting(tree, walk.leaves, names or ()), vector


def take_result_apart(value: Any, first: Nesting | None) -> tuple[Nesting | None, Any]:
    """The same for F. A dict's order, and which leaves are complex, follow an earlier result."""
    walk = _Dissection(is_exact=False, is_result=True)
    tree, leaves, arrays = walk.tree(value, ""), walk.leaves, walk.arrays
    if first is not None:
        by_path = {leaf.path: array for leaf, array in zip(leaves, arrays, strict=True)}
        if len(by_path) == len(leaves) and by_path.keys() == {a.path for a in first.leaves}:
            arrays = [by_path[leaf.path] for leaf in first.leaves]
            leaves = [
                leaf._replace(shape=a.shape, is_complex=leaf.is_complex or a.dtype.kind == "c")
                for leaf, a in zip(first.leaves, arrays, strict=True)
            ]
            tree = first.tree
    if tree is None and not leaves[0].is_complex:
        return None, arrays[0]
    return Nesting(tree, leaves), _joined(arrays, leaves)


def is_named(value: Any) -> bool:
    """Whether it is a dict, a named tuple or a dataclass."""
    return _kind_of(value) not in (None, _SEQUENCE)


def duplicate(value: Any, largest: float = np.inf, memo: dict[int, Any] | None = None) -> Any:
    """A copy of the containers in a value, and of its arrays up to a size. The rest is shared."""
    if type(value) in SCALARS:
        return value
    memo = {} if memo is None else memo
    if id(value) not in memo:
        memo[id(value)] = value, _duplicated(value, largest, memo)
    return memo[id(value)][1]


def _duplicated(value: Any, largest: float, memo: dict[int, Any]) -> Any:
    cls = type(value)
    if cls is TracedArray or cls is np.ndarray:
        return value.copy(order="K") if value.size <= largest else value
    if (cls is list or cls is tuple) and SCALARS.issuperset(map(type, value)):
        return cls(value)
    kind = _kind_of(value)
    if kind in (_OBJECT, _BUILT):
        names = [*_keys(kind, value, every=True), *getattr(value, "__dict__", ())]
        held = {name: duplicate(getattr(value, name), largest, memo) for name in names}
        return _with_attributes(type(value), held.items())
    if kind is None or not issubclass(cls, (list, tuple, dict, frozendict)):
        return value
    keys = _keys(kind, value)
    items = [duplicate(_item(kind, value, key), largest, memo) for key in keys]
    made = _made(kind, cls, keys, items)
    if cls is defaultdict:
        made.default_factory = value.default_factory
    return made


class _Dissection:
    def __init__(self, is_exact: bool, is_result: bool) -> None:
        self._is_exact, self._is_result = is_exact, is_result
        self.leaves: list[Leaf] = []
        self.arrays: list[Any] = []

    def tree(self, value: Any, path: str, is_field: bool = False) -> Tree:
        kind = _kind_of(value)
        if kind == _SEQUENCE and not (self._is_exact or _holds_fields(value)):
            try:
                return self._leaf(value, path)
            except ValueError:  # it is ragged
                pass
        if kind is None:
            if is_field and self._is_fixed(value):
                return _FIXED, _original(value), (), ()
            return self._leaf(value, path)
        keys = _keys(kind, value)
        subtrees = tuple(
            self.tree(_item(kind, value, key), path + _step(kind, key), kind != _SEQUENCE)
            for key in keys
        )
        if kind == _BUILT and (self._is_result or not _can_be_constructed(value, keys, path)):
            kind = _OBJECT
        # A trace's copy of an object has its own class only now that it has been read.
        return kind, _original(type(value)), tuple(map(_original, keys)), subtrees

    def _is_fixed(self, value: Any) -> bool:
        is_flag = isinstance(value, (bool, np.bool_)) and not self._is_result
        return is_flag or value is None or isinstance(value, (str, Enum)) or callable(value)

    def _leaf(self, value: Any, path: str) -> None:
        array = _numbers(value, path)
        is_python = self._is_exact and type(value) in (int, float, complex)
        is_fortran = array.flags.fnc and not self._is_result
        self.leaves.append(Leaf(path, array.shape, array.dtype.kind == "c", is_fortran, is_python))
        self.arrays.append(array)


def _kind_of(value: Any) -> str | None:
    cls = type(value)
    if cls is list or cls is tuple:
        return _SEQUENCE
    if cls in SCALARS or hasattr(cls, "__array__") or hasattr(cls, "__float__"):
        return None
    if hasattr(cls, "__dataclass_fields__"):
        return _BUILT if hasattr(cls, "__post_init__") else _OBJECT
    if issubclass(cls, (list, tuple)):
        return _RECORD if hasattr(cls, "_fields") else _SEQUENCE
    return _KEYED if issubclass(cls, Mapping) else _OBJECT if cls is SimpleNamespace else None


def _holds_fields(sequence: Any) -> bool:
    if SCALARS.issuperset(map(type, sequence)):
        return False
    return any(
        kind is not None and (kind != _SEQUENCE or _holds_fields(item))
        for item in sequence
        for kind in [_kind_of(item)]
    )


def _keys(kind: str, value: Any, every: bool = False) -> Sequence[Any]:
    if kind == _SEQUENCE:
        return range(len(value))
    if kind in (_KEYED, _RECORD):
        return list(value if kind == _KEYED else value._asdict())
    if type(value) is SimpleNamespace:
        return list(vars(value))
    fields = [f for f in dataclasses.fields(value) if f.init or kind == _OBJECT or every]
    return [field.name for field in fields if hasattr(value, field.name)]


def _item(kind: str, value: Any, key: Any) -> Any:
    return value[key] if kind in (_KEYED, _SEQUENCE) else getattr(value, key)


def _step(kind: str, key: Any) -> str:
    if kind in (_KEYED, _SEQUENCE):
        return f'["{key}"]' if type(key) is str else f"[{_original(key)!r}]"
    return f".{key}"


def _original(value: Any) -> Any:
    running = scope.get()
    return value if running is None else running.original(value)


def _can_be_constructed(value: Any, keys: Sequence[str], path: str) -> bool:
    """Whether a dataclass is made again from its fields. If not, they must be all that it has."""
    fields = {key: getattr(value, key) for key in keys}
    try:
        again = type(value)(**duplicate(fields))
        before, after = (
            take_result_apart({key: getattr(each, key) for key in keys}, None)[1]
            for each in (value, again)
        )
        if np.allclose(real(before), real(after), rtol=1e-12, atol=0, equal_nan=True):
            return True
    except TypeError, ValueError:
        pass
    if derived := {*_keys(_BUILT, value, True), *getattr(value, "__dict__", ())} - set(keys):
        raise TypeError(
            f"{type(value).__name__}{f' at {path}' if path else ''} can't be made again from its "
            f"fields, so its {min(derived)!r} wouldn't follow them. Make that a property"
        )
    return False


def _numbers(value: Any, path: str) -> Any:
    """A leaf as an array, which is a traced one inside a trace."""
    if value is None:
        raise NotNumbers(path, "None")
    if scope.get() is None:
        array = np.asarray(value)
        if array.dtype != object:
            return _if_numeric(array, path)
    try:
        array = asarray(value)
    except (TypeError, ValueError) as error:
        if isinstance(error, ValueError) and _kind_of(value) == _SEQUENCE:
            raise  # it is ragged
        raise NotNumbers(path, f"a {type(real(value)).__name__}") from None
    return _if_numeric(array if scope.get() else array.__values__, path)


def _if_numeric(array: Any, path: str) -> Any:
    if array.dtype.kind not in "biufc":
        raise NotNumbers(path, f"{array.dtype} values")
    return array


def _vector_of(array: Any, leaf: Leaf) -> Any:
    vector = array.ravel()
    return np.stack([vector.real, vector.imag], axis=1).ravel() if leaf.is_complex else vector


def _joined(arrays: list[Any], leaves: Sequence[Leaf]) -> Any:
    return np.concatenate([np.empty(0), *map(_vector_of, arrays, leaves, strict=True)])


def _leaf_from(vector: Any, leaf: Leaf) -> Any:
    if leaf.is_count:
        vector = decided(vector)
        vector = vector.astype(int) if (vector % 1 == 0).all() else vector
        vector = vector if scope.get() is None else asarray(vector)
    if leaf.is_complex:
        vector = vector.copy().view(complex)
    if leaf.shape:
        return vector.reshape(leaf.shape).copy("F" if leaf.is_fortran else "C")
    return vector.item(0) if leaf.is_python else vector[0]


def _assembled(tree: Tree, parts: Iterator[Any], constructs: bool) -> Any:
    if tree is None:
        return next(parts)
    kind, cls, keys, subtrees = tree
    if kind == _FIXED:
        return cls
    items = [_assembled(subtree, parts, constructs) for subtree in subtrees]
    if kind == _BUILT and constructs:
        return cls(**dict(zip(keys, items, strict=True)))
    return _made(kind, cls, keys, items)


def _made(kind: str, cls: Any, keys: Sequence[Any], items: list[Any]) -> Any:
    if kind in (_SEQUENCE, _RECORD):
        return cls(items) if kind == _SEQUENCE else cls._make(items)
    held = dict(zip(keys, items, strict=True))
    if kind == _KEYED:
        return cls(None, held) if cls is defaultdict else cls(held)
    unset = (
        dict.fromkeys(f.name for f in dataclasses.fields(cls)) if cls is not SimpleNamespace else {}
    )
    return _with_attributes(cls, (unset | held).items())


def _with_attributes(cls: Any, attributes: Iterable[tuple[str, Any]]) -> Any:
    made = cls() if cls is SimpleNamespace else object.__new__(cls)
    for name, item in attributes:
        object.__setattr__(made, name, item)
    return made


def _parts(tree: Tree, value: Any, path: str, is_loose: bool) -> Iterator[Any]:
    if tree is None:
        yield value
        return
    kind, held, keys, subtrees = tree
    if kind == _FIXED:
        if not (is_loose or value is held or np.array_equal(value, held)):
            raise ValueError(f"{path} is {value!r}, but must stay {held!r}, as it is no number")
        return
    given: dict[Any, Any] | None = None
    if is_named(value) and (kind != _SEQUENCE or isinstance(value, tuple)):
        its_kind = _SEQUENCE if kind == _SEQUENCE else _kind_of(value) or ""
        given = {key: _item(its_kind, value, key) for key in _keys(its_kind, value)}
    elif kind == _SEQUENCE and (_kind_of(value) or np.ndim(value)):
        given = dict(enumerate(value))
    elif is_loose:
        given = dict.fromkeys(keys, value)
    may_lack = is_loose and kind != _SEQUENCE
    if given is None or given.keys() - keys or not (may_lack or len(given) == len(keys)):
        wanted = f"{len(keys)} items" if kind == _SEQUENCE else f"the fields {_listed(keys)}"
        found = "" if not given else len(given) if kind == _SEQUENCE else _listed(given)
        raise ValueError(f"{path} must have {wanted}" + (f", but has {found}" if found else ""))
    for key, subtree in zip(keys, subtrees, strict=True):
        yield from _parts(subtree, given.get(key), path + _step(kind, key), is_loose)


def _count_leaves(tree: Tree) -> int:
    return 1 if tree is None else sum(map(_count_leaves, tree[3]))


def _shape_of(tree: Tree, leaves: Iterator[Leaf]) -> tuple[int, ...] | None:
    if tree is None:
        return next(leaves).shape
    shapes = {_shape_of(subtree, leaves) for subtree in tree[3]} if tree[0] == _SEQUENCE else set()
    inner = shapes.pop() if len(shapes) == 1 else None
    return None if inner is None else (len(tree[3]), *inner)


def _listed(keys: Iterable[Any]) -> str:
    return ", ".join(map(repr, keys))
