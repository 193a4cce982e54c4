"""Write the tables at the end of supported.md from the rules: `python docs/list_supported.py`."""

import operator
import sys
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import scipy

import lifter  # noqa: F401 (it registers the rules)
from lifter_runtime.tracing.values.dispatch import METHOD_RULES, REPLACEMENTS, RULE_MODULES, RULES
from lifter_runtime.tracing.world.foreign_objects import STORAGE_IS_READ

PAGE = Path(__file__).with_name("supported.md")
MARK = "<!-- What follows is written by list_supported.py. -->\n"
VERSIONS = "Python {}.{}, NumPy {}.{} and SciPy {}.{}".format(
    *sys.version_info[:2], *np.__version__.split(".")[:2], *scipy.__version__.split(".")[:2]
)
BASES = "polynomial", "chebyshev", "legendre", "laguerre", "hermite", "hermite_e"
NAMESPACES = (
    *(
        "builtins",
        "math",
        "cmath",
        "statistics",
        "numpy",
        "numpy.ndarray",
        "numpy.ufunc",
        "numpy.linalg",
    ),
    *("scipy.optimize.elementwise", "numpy.fft", "numpy.emath", "numpy.lib.stride_tricks"),
    *(f"numpy.polynomial.{basis}" for basis in BASES),
)


def is_public(library: str) -> bool:
    return library.startswith(("numpy", "scipy", "statistics"))


def resolve(namespace: str) -> Any:
    try:
        return import_module(namespace)
    except ModuleNotFoundError:
        return operator.attrgetter(namespace.removeprefix("numpy."))(np)


def functions() -> dict[str, list[str]]:
    """The public names that have a rule, in each namespace."""
    for library in filter(is_public, RULE_MODULES):
        import_module(RULE_MODULES[library])
    known = {id(function) for function in (*RULES, *REPLACEMENTS)}
    found = {}
    with warnings.catch_warnings(action="ignore"):
        for namespace in dict.fromkeys((*NAMESPACES, *sorted(filter(is_public, RULE_MODULES)))):
            owner = resolve(namespace)
            public = [name for name in dir(owner) if not name.startswith("_")]
            if namespace.startswith(("scipy", "statistics")):  # these also show what they import
                public = [name for name in public if name in owner.__all__]
            found[namespace] = [name for name in public if id(getattr(owner, name, None)) in known]
    return {namespace: names for namespace, names in found.items() if names}


def methods() -> dict[str, list[str]]:
    """The methods that have a rule, for each library class."""
    found: dict[str, set[str]] = {}
    for name, owners in METHOD_RULES.items():
        if name == STORAGE_IS_READ:
            continue
        for owner in [owner for owner, _ in owners if is_public(owner.__module__)]:
            public = [part for part in owner.__module__.split(".") if not part.startswith("_")]
            if owner.__name__.startswith("_"):
                owner = owner.__subclasses__()[0]
            label = {type(np.r_): "numpy.r_", type(np.c_): "numpy.c_"}.get(owner)
            found.setdefault(label or ".".join([*public, owner.__name__]), set()).add(name)
    return {owner: sorted(found[owner]) for owner in sorted(found)}


def table(heading: str, rows: dict[str, list[str]]) -> str:
    lines = [
        f"| `{owner}` | {', '.join(f'`{n}`' for n in names)} |" for owner, names in rows.items()
    ]
    return "\n".join([heading, "|---|---|", *lines, ""])


def tables() -> str:
    return "\n".join(
        [
            f"As of {VERSIONS}. After adding a rule, run `python docs/list_supported.py`.\n",
            table("| In | Functions |", functions()),
            table("| Object | Methods |", methods()),
        ]
    )


if __name__ == "__main__":
    prose = PAGE.read_text("utf-8").partition(MARK)[0]
    PAGE.write_text(prose + MARK + tables(), "utf-8")
