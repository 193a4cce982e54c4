"""Threads that help with large loops.

The caller starts on a loop at once, and helpers claim runs from a shared counter as they wake.
So it never waits for a thread that hasn't started, and a late one finds nothing left to do.
"""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue
from typing import Any

from lifter_runtime.concurrency import thread_count

# `job` is two counters: the next run to claim, and the runs that are finished. Once none is left
# to claim, `share` spins a while for the rest, and returns how many are finished.
SHARE = """
define i64 @share(ptr %loop, ptr %arrays, ptr %job, i64 %runs, i64 %chunk, i64 %spins) nounwind {
entry:
  %finished = getelementptr i64, ptr %job, i64 8
  br label %claim
claim:
  %first = atomicrmw add ptr %job, i64 %chunk monotonic
  %any = icmp slt i64 %first, %runs
  br i1 %any, label %work, label %wait
work:
  %end = add i64 %first, %chunk
  %short = icmp slt i64 %runs, %end
  %last = select i1 %short, i64 %runs, i64 %end
  call void %loop(ptr %arrays, i64 %first, i64 %last)
  %count = sub i64 %last, %first
  %before = atomicrmw add ptr %finished, i64 %count release
  br label %claim
wait:
  %spin = phi i64 [0, %claim], [%next_spin, %wait]
  %next_spin = add i64 %spin, 1
  %so_far = load atomic i64, ptr %finished acquire, align 8
  %all = icmp eq i64 %so_far, %runs
  %tired = icmp sge i64 %spin, %spins
  %stop = or i1 %all, %tired
  br i1 %stop, label %done, label %wait
done:
  ret i64 %so_far
}
"""

_Job = ctypes.c_int64 * 9  # its two counters are a cache line apart
_SPINS = 500_000
_Task = tuple[Callable[..., int], tuple[Any, ...], Any]


def run_shared(share: Callable[..., int], loop: int, runs: int, arrays: int, alive: Any) -> None:
    """Run a loop with the helpers. `alive` owns the code and the memory that they may touch."""
    queues = helpers()
    arguments = loop, arrays, _Job(), runs, runs // (12 * (len(queues) + 1)) + 1
    for queue in queues:
        queue.put((share, (*arguments, 0), alive))
    while share(*arguments, _SPINS) < runs:
        time.sleep(1e-5)  # a helper has lost its core, so let it have this one


@cache
def helpers() -> list[SimpleQueue[_Task]]:
    """A queue for each helper. A task is a function, its arguments and what they point to."""
    queues: list[SimpleQueue[_Task]] = [SimpleQueue() for _ in range(thread_count() - 1)]
    for queue in queues:
        threading.Thread(target=_serve, args=(queue,), name="lifter", daemon=True).start()
    return queues


def _serve(queue: SimpleQueue[_Task]) -> None:
    while True:
        task = queue.get()
        task[0](*task[1])
        del task


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=helpers.cache_clear)
