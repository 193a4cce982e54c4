"""The hardware and versions that a figure was measured with."""

import os
import platform
import re
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path


@cache
def hardware() -> str:
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    vectors = " with AVX-512" if "avx512f" in info else ""
    cores = len(os.sched_getaffinity(0))
    return f"{model[1] if model else platform.machine()}, {cores} cores{vectors}, {memory:.0f} GB"


def versions(packages: Iterable[str]) -> str:
    installed = {d.name.lower(): d.version for d in metadata.distributions()}
    names = [
        name for name in ("NumPy", "SciPy", "llvmlite", *packages) if name.lower() in installed
    ]
    listed = [f"{name} {installed[name.lower()]}" for name in names]
    return ", ".join([f"Python {platform.python_version()}", *listed])
