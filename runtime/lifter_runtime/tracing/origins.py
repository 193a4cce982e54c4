"""Whose code something is: the user's, a numerical library's, or Python's own."""

import dis
import sys
from argparse import Namespace
from enum import Enum
from functools import cache, lru_cache
from itertools import pairwise
from types import CodeType, SimpleNamespace
from typing import Any

# Libraries that compute in compiled code, so that running their Python on stand-ins is no use.
_FOREIGN = frozenset(
    [
        "numpy",
        "scipy",
        "math",
        "cmath",
        "lifter",
        "lifter_runtime",
        "pandas",
        "xarray",
        "polars",
        "matplotlib",
        "h5py",
        "sklearn",
        "numba",
        "jax",
        "jaxlib",
        "torch",
        "tensorflow",
        "casadi",
        "sympy",
        "mpmath",
        "networkx",
        "tqdm",
        "IPython",
    ]
)


def package_of(module: Any) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_foreign(module: Any) -> bool:
    return package_of(module) in _FOREIGN


@cache
def is_standard(module: str | None) -> bool:
    """Whether a module is Python's own, and not a user's file with the same name."""
    package = package_of(module)
    if package not in sys.stdlib_module_names or package == "__main__":
        return False
    filename = getattr(sys.modules.get(package), "__file__", None)
    return filename is None or filename.startswith(sys.base_prefix)


def is_users(module: Any) -> bool:
    return not (is_foreign(module) or is_standard(module))


@lru_cache(maxsize=1024)
def is_plain_python(cls: Any) -> bool:
    """Whether a class is the user's, and its objects are no more than their attributes."""
    if cls in (SimpleNamespace, Namespace):
        return True
    if not is_users(cls.__module__) or issubclass(cls, Enum):
        return False
    return all(
        base is SimpleNamespace or isinstance(vars(base).get("__new__"), (staticmethod, type(None)))
        for base in cls.__mro__[:-1]
    )


@lru_cache(maxsize=1024)
def summarise(code: CodeType) -> tuple[frozenset[str], bool]:
    """The global names that code may read, and whether it may catch an exception."""
    names, catches = set(code.co_names), "suppress" in code.co_names
    if code.co_exceptiontable:
        opnames = [instruction.opname for instruction in dis.get_instructions(code)]
        following = {b for a, b in pairwise(opnames) if a == "PUSH_EXC_INFO"}
        catches |= "CHECK_EXC_MATCH" in opnames or "POP_TOP" in following
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner_names, inner_catches = summarise(constant)
            names |= inner_names
            catches |= inner_catches
    return frozenset(names), catches
