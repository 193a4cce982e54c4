"""How many threads to use, and locks that are safe across `fork`.

A forked child has only the thread that forked, so a lock that another thread held would stay shut.
"""

import logging  # noqa: F401
import os
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

MAX_THREADS = 8  # our loops are bound by memory long before they run out of cores
_LOCAL_RANKS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")

# A fork waits for whoever holds this. It is for work that takes other people's locks, which a child
# can't open: an import, or a call into LLVM. An import may in turn need the lock that `logging`
# takes before a fork. Hooks run last to first, so importing `logging` above makes it wait its turn.
delaying_forks = threading.RLock()


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdigit() and int(asked):
        return min(cores or 1, int(asked))
    # MPI's ranks on this machine share its cores.
    ranks = max(int(os.environ.get(name, 1)) for name in _LOCAL_RANKS)
    return max(1, min((cores or 1) // ranks, MAX_THREADS))


class Lock:
    """A reentrant lock that is open in a forked child. Its work must be safe to start again."""

    # These hold the real lock's own methods, so that `with` runs no Python code.
    __slots__ = ("__enter__", "__exit__", "__weakref__")
    __enter__: Callable[..., Any]
    __exit__: Callable[..., None]

    def __init__(self) -> None:
        self.renew()
        _locks.add(self)

    def renew(self) -> None:
        lock = threading.RLock()
        self.__enter__, self.__exit__ = lock.__enter__, lock.__exit__


def lock_of(owner: object) -> Lock:
    """An object's own lock, made on first use: most short-lived objects never need theirs."""
    attributes = vars(owner)
    lock: Lock = attributes.get("_lock") or attributes.setdefault("_lock", Lock())
    return lock


_locks: WeakSet[Lock] = WeakSet()


def _open_all() -> None:
    delaying_forks.release()
    for lock in _locks:
        lock.renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=delaying_forks.acquire,
        after_in_parent=delaying_forks.release,
        after_in_child=_open_all,
    )
