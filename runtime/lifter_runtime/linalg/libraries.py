"""The compiled libraries that some platforms lack. Each is imported when it is first needed."""

import importlib
import sys
from functools import cache
from typing import Any

from lifter_runtime.concurrency import delaying_forks, thread_count


@cache
def rslab() -> Any:
    """The supernodal factorisations, or None."""
    with delaying_forks:
        is_ours = "rslab" not in sys.modules
        library = _optional("rslab")
        # Its settings are global, so a program that uses it too keeps its own. And changing the
        # threads once they run is a fatal error in a forked child.
        if library and is_ours:
            library.set_threads(thread_count())
            library.set_log_level("error")
    return library


@cache
def pyamg() -> Any:
    """Algebraic multigrid, or None."""
    return _optional("pyamg")


@cache
def sksundae() -> Any:
    """SUNDIALS' integrators, or None."""
    return _optional("sksundae")


def _optional(name: str) -> Any:
    try:
        with delaying_forks:
            return importlib.import_module(name)
    except ImportError:
        return None
