"""Keeps the MPI processes (ranks) in step, so that none waits forever for one that has failed.

Every rank runs the whole Newton loop. A collective call, one that all ranks must make, hangs if a
rank has raised and skips it. So before each one the ranks "meet": each tells all the others what it
is about to do. A rank that has raised sends its exception instead, and then all of them raise it.
"""

import atexit
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from lifter_runtime.solvers.petsc.library import PETSc

_PATIENCE = 10  # seconds that a failed rank waits for the others before it ends the job
_FAILED = "failed"  # the purpose with which a rank that has raised comes to a meeting


class _Abandoned(Exception):
    """Wraps the exception that ends the solve on all ranks, until `Ranks.leave` unwraps it.

    Unwrapped, the Newton loop could take another rank's LinAlgError for its own, and carry on.
    """


class Ranks:
    """This process's link to all the ranks, for one solve."""

    def __init__(self) -> None:
        self.rank, self.size = PETSc.COMM_WORLD.getRank(), PETSc.COMM_WORLD.getSize()

    def meet(self, purpose: object, value: Any = None) -> list[Any]:
        """Wait for all ranks, and return their values in order of rank.

        `purpose` names the place in the algorithm. If the ranks name different ones, or one rank
        has failed, all of them raise.
        """
        mine = purpose, value
        reports = _communicator().allgather(mine) if self.size > 1 else [mine]
        for rank, (theirs, report) in enumerate(reports):
            if theirs == _FAILED:
                raise _Abandoned(_unpacked(report, rank))
        if any(theirs != purpose for theirs, _ in reports):
            raise _Abandoned(disagreement("they took different steps"))
        return [report for _, report in reports]

    @contextmanager
    def together(self, purpose: object) -> Iterator[None]:
        """Guard a block of collective PETSc calls: all ranks enter it, and all must come out."""
        if self.size == 1:
            yield
            return
        self.meet(purpose)
        try:
            yield
        except BaseException as error:
            self._abort_unless_all_come_out(error)
            raise
        _communicator().Ibarrier().Wait()  # a plain Barrier would not match a failed rank's

    def _abort_unless_all_come_out(self, error: BaseException) -> None:
        """The others may be stuck in a PETSc call that this rank skipped, where no message helps.

        They may also have raised as well, as on a misspelt option, and then the job can go on.
        """
        # Abort doesn't flush Python's streams, and the launcher needs time to pass their text on.
        _flush_output()
        print(f"rank {self.rank}: {_describe(error)}", file=sys.stderr, flush=True)
        all_out, deadline = _communicator().Ibarrier(), time.monotonic() + _PATIENCE
        while not all_out.Test():
            if time.monotonic() > deadline:
                _communicator().Abort(1)
            time.sleep(0.001)

    def leave(self, error: BaseException | None) -> None:
        """End the solve. This rank's own exception goes to the others, at their next meeting."""
        if isinstance(error, _Abandoned):
            raise error.args[0] from None
        if error is not None and self.size > 1:
            _communicator().allgather((_FAILED, _packed(error)))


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
def _communicator() -> Any:
    """A private mpi4py communicator, so that our messages can't match PETSc's or the user's."""
    atexit.register(_end_job_after_uncaught_exception)
    return PETSc.COMM_WORLD.tompi4py().Dup()


def _describe(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def _packed(error: BaseException) -> tuple[str, bytes]:
    """The error's text, and its pickle if it survives one. Not every exception does."""
    with suppress(Exception):
        pickled = pickle.dumps(error)
        if str(pickle.loads(pickled)) == str(error):
            return _describe(error), pickled
    return _describe(error), b""


def _unpacked(report: tuple[str, bytes], rank: int) -> BaseException:
    """The error that `rank` packed, or a RuntimeError with its text if it can't be rebuilt."""
    description, pickled = report
    try:
        error = pickle.loads(pickled)
    except Exception:
        error = RuntimeError(description)
    error.add_note(f"Raised on rank {rank}.")
    return error


def _flush_output() -> None:
    with suppress(AttributeError, OSError, ValueError):  # the stream may be None, broken or closed
        sys.stdout.flush()


def _end_job_after_uncaught_exception() -> None:
    """At exit, PETSc's clean-up waits for all ranks, which may be waiting for this one in a solve.

    No Python code runs during that wait, to call Abort. Calling it now would skip exit handlers,
    and kill ranks that are about to finish. So set an alarm, which kills this process only if it is
    still there. The launcher then ends the other ranks.
    """
    reported = getattr(sys, "last_traceback", None)  # set when Python prints an uncaught exception
    # pytest and debuggers set it for handled ones too, but those don't reach the outermost frame.
    # An interactive session, which has sys.ps1, outlives its exceptions.
    if reported is not None and reported.tb_frame.f_back is None and not hasattr(sys, "ps1"):
        _flush_output()
        with suppress(ValueError):  # only the main thread may set a handler
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_PATIENCE)
