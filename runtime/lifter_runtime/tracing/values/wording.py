"""How a refusal names a library's function, and what it advises."""

import sys
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np

from lifter_runtime.graph.sites import Running, library_frames

_OPAQUE = "wrap it with its Jacobian in lifter.opaque"
GENERAL_REMEDY = f"Write that step with supported NumPy functions, or {_OPAQUE}"
ELEMENTWISE_REMEDY = "Wrap it with its derivative: lifter.elementwise(function, derivative)"
ESCAPE_REMEDY = (
    "Keep it in NumPy arrays and plain arithmetic. If compiled code needs it, wrap that function "
    "in lifter.opaque, or in lifter.elementwise if it acts on each number alone"
)
STOCK_REMEDIES = (GENERAL_REMEDY, ELEMENTWISE_REMEDY, ESCAPE_REMEDY)
_AS_UNKNOWN = f"Make its solution an unknown with its own equation, or {_OPAQUE}"
# By the start of a function's public name. The first that fits applies.
_REMEDIES = {
    ("scipy.optimize.", "scipy.sparse.linalg.", "numpy.roots"): _AS_UNKNOWN,
    ("scipy.integrate.solve_bvp",): f"Shoot with fsolve over solve_ivp, or {_OPAQUE}",
    ("scipy.integrate.",): f"Use quad, quad_vec, fixed_quad or solve_ivp, or {_OPAQUE}",
    ("numpy.linalg.eig", "scipy.linalg.eig"): f"Use eigh if the matrix is Hermitian, or {_OPAQUE}",
    ("numpy.random.",): "Draw the samples with constant parameters, then shift and scale them",
}


def describe(function: Any) -> str:
    """The name by which users know a function, a method or a class."""
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    module = getattr(function, "__module__", None)
    if module is None and isinstance(function, np.ufunc):  # SciPy's don't say where they are from
        is_special = getattr(sys.modules.get("scipy.special"), str(name), None) is function
        module = "scipy.special" if is_special else None
    return _public_name(module or "", name or type(function).__name__)


def _public_name(module: str, name: str) -> str:
    """Under the outermost package that offers the same object as the module that defines it."""
    head, parts = name.partition(".")[0], module.split(".")

    def found_in(package: str) -> Any:
        return getattr(sys.modules.get(package), "__dict__", {}).get(head)

    if (defined := found_in(module)) is not None:
        packages = accumulate(parts, "{}.{}".format)
        parts = next(package for package in packages if found_in(package) is defined).split(".")
    return ".".join([*[part for part in parts if part and not part.startswith("_")], name])


def library_call(frames: Iterable[Running]) -> tuple[str, str]:
    """The library function that the user's line is running, and words for how far that has got."""
    inside = library_frames(frames)
    if not inside:
        return "", ""
    names = [
        _public_name(f.f_globals.get("__name__") or "", f.f_code.co_qualname) for f, _ in inside
    ]
    # A decorator's wrapper comes before the function itself.
    named = [name.removesuffix(".__init__") for name in reversed(names) if "<" not in name]
    frame, line = inside[0]
    return next(iter(named), ""), f"{frame.f_code.co_filename}:{line}"


def located(cause: str, frames: Iterable[Running]) -> tuple[str, str]:
    """A cause with the library function and line where it arose, and that function's name."""
    function, line = library_call(frames)
    is_named = not function or cause.startswith(function)
    words = "" if not line else f" (in {line})" if is_named else f" (in {function}, at {line})"
    return cause + words, function


def remedy_for(function: str) -> str:
    return next(
        (r for starts, r in _REMEDIES.items() if function.startswith(starts)), GENERAL_REMEDY
    )
