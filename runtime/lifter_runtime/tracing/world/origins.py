"""Whose code something is: the user's, a numerical library's, or Python's own."""

import dis
import sys
import threading
from argparse import Namespace
from collections import ChainMap, UserDict, UserList
from enum import Enum
from functools import cache, lru_cache
from itertools import pairwise
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple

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
        "llvmlite",
        "IPython",
    ]
)
# Python's own classes that only hold what users put in them.
_BAGS = (SimpleNamespace, Namespace, threading.local, UserDict, UserList, ChainMap)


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
    if cls in _BAGS:
        return True
    if not is_users(cls.__module__) or issubclass(cls, Enum):
        return False
    return all(
        base in _BAGS or isinstance(vars(base).get("__new__"), (staticmethod, type(None)))
        for base in cls.__mro__[:-1]
    )


class CodeFacts(NamedTuple):
    names: frozenset[str]  # the global and attribute names that it mentions
    catches: bool  # whether it may catch an exception
    tests_identity: bool  # whether it asks if something `is True`, as `case True` does


@lru_cache(maxsize=1024)
def summarise(code: CodeType) -> CodeFacts:
    """What the tracer must know beforehand about some code, and the code nested in it."""
    names = frozenset(code.co_names)
    catches, tests_identity = "suppress" in names, bool(names & {"True_", "False_"})
    if code.co_exceptiontable or bool in map(type, code.co_consts):
        for a, b in pairwise(dis.get_instructions(code)):
            is_bare_except = (a.opname, b.opname) == ("PUSH_EXC_INFO", "POP_TOP")
            catches |= is_bare_except or a.opname == "CHECK_EXC_MATCH"
            tests_identity |= b.opname == "IS_OP" and type(a.argval) is bool
    inner = [summarise(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return CodeFacts(
        names.union(*[summary.names for summary in inner]),
        catches or any(summary.catches for summary in inner),
        tests_identity or any(summary.tests_identity for summary in inner),
    )
