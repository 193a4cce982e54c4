"""Analyses of a pattern, kept for as long as the plan that has that pattern."""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

from lifter_runtime.concurrency import Lock

_analyses: WeakKeyDictionary[Any, dict[Hashable, Any]] = WeakKeyDictionary()
_lock = Lock()


def analysis_for[Analysis](
    structure: Any, key: Hashable, analyse: Callable[[], Analysis]
) -> Analysis:
    """What `analyse` gave for this structure and key. It must not refer to the structure."""
    with _lock:
        known = _analyses.setdefault(structure, {})
    if key not in known:
        known[key] = analyse()
    return known[key]
