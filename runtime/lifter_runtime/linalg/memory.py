"""Refuses a matrix that can't fit in memory, before it is allocated."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from lifter_runtime.concurrency import delaying_forks

if sys.platform != "win32":
    import resource

# Values, indices, and the products and scatter maps that are alive while they are computed.
BYTES_PER_ENTRY = 48
# Python with NumPy and SciPy takes about this much, so less is not worth importing psutil for.
_SURELY_FITS = 10**8
_LIMIT_FILES = {"cgroup2": "memory.max", "cgroup": "memory.limit_in_bytes"}


class FactorsTooLarge(MemoryError):
    """A factorisation does not fit in memory."""


def machine_bytes() -> int:
    """The most memory that this process may have."""
    if sys.platform == "win32":
        return _share_of_machine()
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]  # which the process may change as it runs
    return min(limit, _share_of_machine()) if limit > 0 else _share_of_machine()


@cache
def _share_of_machine() -> int:
    with delaying_forks:
        import psutil

    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/proc/self"))])


def cgroup_limits(process: Path) -> Iterator[int]:
    """Those of a Linux process's control group and its ancestors: a container's, a Slurm job's."""
    try:
        groups, mounts = (
            (process / name).read_text(errors="replace").splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    paths = {}
    for _, controllers, path in (line.split(":", 2) for line in groups):
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in mounts:
        place, _, described = line.partition(" - ")
        kind = described.partition(" ")[0]
        if kind not in paths:
            continue
        # A container sees only the part of the tree below `top`.
        top, folder = place.split()[3:5]
        own = paths[kind].relative_to(top) if paths[kind].is_relative_to(top) else PurePosixPath()
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int(Path(folder, group, _LIMIT_FILES[kind]).read_text())


def require_room_for_factors(unknowns: int, needed: float) -> None:
    """Raise `FactorsTooLarge` unless this many bytes can be had."""
    if needed > _SURELY_FITS and needed > machine_bytes():
        raise FactorsTooLarge(
            f"the sparse factors of a system with {unknowns:,} unknowns need about "
            f"{needed / 1e9:,.3g} GB of memory, but this process may use "
            f"{machine_bytes() / 1e9:,.3g} GB"
        )


def require_memory(entries: int) -> None:
    """Raise MemoryError unless a Jacobian with this many entries can be computed here."""
    needed = entries * BYTES_PER_ENTRY
    if needed > _SURELY_FITS and needed > machine_bytes():
        entries = round(entries, 3 - len(str(entries)))  # it is often an estimate
        raise MemoryError(
            f"this Jacobian has about {entries:,} entries and needs about {needed / 1e9:,.1f} GB, "
            f"but this process may use {machine_bytes() / 1e9:,.1f} GB. Lift the quantities that "
            "many rows share: name them in @lift, or use freeze(auto=True). "
            "lifter.explain shows which lines make it dense."
        )
