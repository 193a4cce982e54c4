"""One measurement in a process of its own, under caps on time and memory. Linux only."""

import contextlib
import multiprocessing
import os
import re
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

# Figures by name; or "failed", a few words for a table, and for an exception "error", its text.
Result = dict[str, Any]

OUT_OF_TIME, OUT_OF_MEMORY = "over time", "over memory"


def megabytes(field: str = "VmHWM", process: int | str = "self") -> float:
    """A process's peak memory, or with "VmRSS" its present. getrusage would count its parent's."""
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0.0


def environment(**variables: str) -> dict[str, str]:
    """For a new interpreter that a measurement starts, so that it can import the suite."""
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), **variables}


@contextlib.contextmanager
def capped(seconds: float) -> Iterator[None]:
    """End this process if the block takes longer. A Python handler would wait for C code."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def isolated(
    work: Callable[..., Result], args: tuple[Any, ...], seconds: float, gigabytes: float, fork: bool
) -> Result:
    """`work(*args)` in a new interpreter, or with `fork` in a copy of this one."""
    context: Any = multiprocessing.get_context("fork" if fork else "spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_report, args=(work, args, sender))
    child.start()
    sender.close()
    deadline = time.monotonic() + seconds
    try:
        while not receiver.poll(0.1):
            if time.monotonic() > deadline:
                return {"failed": OUT_OF_TIME}
            if megabytes("VmRSS", child.pid) > 1000 * gigabytes:
                return {"failed": OUT_OF_MEMORY}
        return receiver.recv()
    except EOFError:
        child.join()
        if child.exitcode == -signal.SIGALRM:
            return {"failed": OUT_OF_TIME}
        return {"failed": "crashed", "error": f"exit status {child.exitcode}"}
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        child.join()
        receiver.close()


def _report(work: Callable[..., Result], args: tuple[Any, ...], sender: Connection) -> None:
    os.setpgid(0, 0)  # so that its own children end with it
    try:
        sender.send(work(*args))
    except MemoryError:
        sender.send({"failed": OUT_OF_MEMORY})
    except Exception as error:
        sender.send({"failed": type(error).__name__, "error": traceback.format_exc(-3)})
