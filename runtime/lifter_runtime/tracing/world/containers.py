"""Copies of the two kinds of container that the same type can't reproduce."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any


class _InOrder:
    """A set that is iterated in its original's order, which depends on the history of that one."""

    __slots__ = ()
    __order__: list[Any]

    def __iter__(self) -> Iterator[Any]:
        members: Any = self
        kept = [item for item in self.__order__ if item in members]
        return iter(kept + list(members.difference(kept)))


class _OrderedSet(_InOrder, set[Any]):  # type: ignore[misc]
    __stands_for__ = set


class _OrderedFrozenSet(_InOrder, frozenset[Any]):  # type: ignore[misc]
    __stands_for__ = frozenset


SETS = {set: set, _OrderedSet: set, frozenset: frozenset, _OrderedFrozenSet: frozenset}


def set_in_order(kind: type, items: list[Any]) -> Any:
    """A set or a frozenset that gives these items in this order."""
    plain = kind(items)
    if all(a is b for a, b in zip(plain, items, strict=False)):
        return plain
    ordered: Any = (_OrderedSet if kind is set else _OrderedFrozenSet)(items)
    ordered.__order__ = items
    return ordered


class _Keeping(weakref.ref[Any]):
    __slots__ = ("referent",)
    referent: Any


def keeping(referent: Any) -> Callable[[], Any]:
    """A reference that keeps a copy alive, as whatever keeps its original may not be copied."""
    try:
        reference = _Keeping(referent)
    except TypeError:  # a stand-in
        return lambda: referent
    reference.referent = referent
    return reference
