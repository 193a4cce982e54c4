"""Refuses a matrix that can't fit in memory, before it is allocated."""

import os
from functools import cache
from pathlib import Path

# Values, indices, and the products and scatter maps that are alive while they are computed.
BYTES_PER_ENTRY = 48
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ASSUMED_BYTES = 64 * 10**9  # where the system can't be asked


class FactorsTooLarge(MemoryError):
    """A factorisation does not fit in memory."""


@cache
def machine_bytes() -> int:
    """The physical memory, or the container's share of it."""
    try:
        limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    except (AttributeError, ValueError, OSError):
        limits = [_ASSUMED_BYTES]
    for path in _CONTAINER_LIMITS:
        try:
            limits.append(int(Path(path).read_text()))
        except (OSError, ValueError):
            continue
    return min(limits)


def require_memory(entries: int) -> None:
    """Raise MemoryError unless a Jacobian with this many entries can be computed here."""
    needed = entries * BYTES_PER_ENTRY
    if needed > machine_bytes():
        entries = round(entries, 3 - len(str(entries)))  # it is often an estimate
        raise MemoryError(
            f"this Jacobian has about {entries:,} entries and needs about {needed / 1e9:,.0f} GB, "
            f"but this machine has {machine_bytes() / 1e9:,.0f} GB. Lift the quantities that many "
            "rows share: name them in @lift, or use freeze(auto=True). "
            "lifter.explain shows which lines make it dense."
        )
