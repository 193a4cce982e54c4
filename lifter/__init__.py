"""Exact sparse derivatives of NumPy code, kept sparse by lifting shared quantities."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lifter_runtime.derivatives.coloring import color_columns
from lifter.decorator import lift
from lifter_runtime.errors import LiftError, PatternChanged, SizeChanged, TraceError
from lifter_runtime.systems.functions import gradient, hessian, jacobian
from lifter_runtime.systems.system import System, freeze

if TYPE_CHECKING:
    from lifter_runtime.solvers.least_squares import least_squares
    from lifter_runtime.solvers.newton import solve

__all__ = [
    "LiftError",
    "PatternChanged",
    "SizeChanged",
    "System",
    "TraceError",
    "color_columns",
    "freeze",
    "gradient",
    "hessian",
    "jacobian",
    "least_squares",
    "solve",
]

# These need parts of SciPy that are slow to import, so each waits for its first use.
_LAZY = {
    "least_squares": "solvers.least_squares",
    "solve": "solvers.newton",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'lifter' has no attribute '{name}'")
    globals()[name] = getattr(import_module(f"lifter_runtime.{_LAZY[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
