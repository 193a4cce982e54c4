"""Keeps the ranks in step, so that none waits for one that has failed.

Every rank runs the whole Newton loop. Before each collective call they meet, and say what they
are about to do. A rank that has raised comes to the same meeting with its exception.
"""

import atexit
import pickle
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from lifter_runtime.solvers.petsc.library import PETSc

_PATIENCE = 10  # seconds that a failed rank waits for others that may never come
_FAILED = "failed"


class _Abandoned(Exception):
    """Carries an exception past the Newton loop, which would handle some kinds itself."""


class Ranks:
    """All processes, for the length of one solve."""

    def __init__(self) -> None:
        self.rank, self.size = PETSc.COMM_WORLD.getRank(), PETSc.COMM_WORLD.getSize()
        self.in_step = True  # false if some rank may be stuck inside PETSc

    def meet(self, purpose: object, value: Any = None) -> list[Any]:
        """Every rank's value. If one has failed, or has another purpose, all of them raise."""
        reports = _exchange((purpose, value)) if self.size > 1 else [(purpose, value)]
        for rank, (theirs, report) in enumerate(reports):
            if theirs == _FAILED:
                raise _Abandoned(_unpacked(report, rank))
        if any(theirs != purpose for theirs, _ in reports):
            raise _Abandoned(disagreement("they took different steps"))
        return [report for _, report in reports]

    @contextmanager
    def together(self, purpose: object) -> Iterator[None]:
        """For collective calls of PETSc."""
        self.meet(purpose)
        self.in_step = False
        yield
        self.in_step = True

    def leave(self, error: BaseException | None) -> None:
        """End the solve, and pass on this rank's exception or raise another's."""
        if isinstance(error, _Abandoned):
            raise error.args[0] from None
        if error is None or self.size == 1:
            return
        if not self.in_step:
            print(f"rank {self.rank}: {_describe(error)}", file=sys.stderr, flush=True)
            _end_process_soon()
        _exchange((_FAILED, _packed(error)))
        if not self.in_step:
            signal.alarm(0)


def disagreement(how: str) -> RuntimeError:
    return RuntimeError(
        f"The ranks are not solving the same problem: {how}. Every rank must call solve with the "
        "same function, start, arguments and options. Give random numbers a seed."
    )


class Gatherer:
    """Gives every rank the whole of a distributed vector."""

    def __init__(self, like: Any) -> None:
        self._scatter, self._whole = PETSc.Scatter.toAll(like)

    def __call__(self, vector: Any) -> np.ndarray:
        self._scatter.scatter(vector, self._whole)
        return self._whole.getArray(readonly=True).copy()

    def destroy(self) -> None:
        self._scatter.destroy()
        self._whole.destroy()


@cache
def _meeting_place() -> Any:
    """A communicator that can't be confused with an unfinished call of PETSc."""
    atexit.register(_end_all_after_uncaught_exception)
    return PETSc.COMM_WORLD.duplicate()


def _exchange(value: Any) -> list[Any]:
    """An all-gather of Python values, as a PETSc vector so that mpi4py is not needed."""
    message = pickle.dumps(value)
    words = np.frombuffer(message + bytes(-len(message) % 4), np.uint32).astype(float)
    mine = PETSc.Vec().createWithArray(words, (words.size, None), comm=_meeting_place())
    gather = Gatherer(mine)
    parts = np.split(gather(mine).astype(np.uint32), mine.getOwnershipRanges()[1:-1])
    gather.destroy()
    mine.destroy()
    return [pickle.loads(part.tobytes()) for part in parts]


def _describe(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def _packed(error: BaseException) -> tuple[str, bytes]:
    with suppress(Exception):
        pickled = pickle.dumps(error)
        if str(pickle.loads(pickled)) == str(error):
            return _describe(error), pickled
    return _describe(error), b""


def _unpacked(report: tuple[str, bytes], rank: int) -> BaseException:
    description, pickled = report
    try:
        error = pickle.loads(pickled)
    except Exception:
        error = RuntimeError(description)
    error.add_note(f"Raised on rank {rank}.")
    return error


def _end_process_soon() -> None:
    """The launcher ends all ranks when one is killed. An alarm works even inside a call of MPI."""
    with suppress(ValueError):  # not the main thread
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_PATIENCE)


def _end_all_after_uncaught_exception() -> None:
    """Python is about to wait in MPI_Finalize, while the others may wait in their next solve."""
    reported = getattr(sys, "last_traceback", None)
    # pytest and debuggers record handled exceptions there too, but not from the outermost frame.
    if reported is not None and reported.tb_frame.f_back is None and not hasattr(sys, "ps1"):
        sys.stdout.flush()
        _end_process_soon()
