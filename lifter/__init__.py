"""Exact sparse derivatives of NumPy code, kept sparse by lifting shared quantities."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lifter.decorator import lift
from lifter_runtime.derivatives.coloring import color_columns
from lifter_runtime.errors import LiftError, PatternChanged, SizeChanged, TraceError
from lifter_runtime.systems.elementwise import elementwise
from lifter_runtime.systems.functions import gradient, hessian, jacobian
from lifter_runtime.systems.report import rewriter as _rewriter
from lifter_runtime.systems.system import System, freeze

if TYPE_CHECKING:
    from lifter_runtime.solvers.least_squares import least_squares
    from lifter_runtime.solvers.newton import solve
    from lifter_runtime.solvers.ode import BDF, Radau
    from lifter_runtime.solvers.optimization.minimize import minimize
    from lifter_runtime.systems.explanation import explain
    from lifter_runtime.systems.factors import factors
    from lifter_runtime.systems.linearization import linearize

__all__ = [
    "BDF",
    "LiftError",
    "PatternChanged",
    "Radau",
    "SizeChanged",
    "System",
    "TraceError",
    "color_columns",
    "elementwise",
    "explain",
    "factors",
    "freeze",
    "gradient",
    "hessian",
    "jacobian",
    "least_squares",
    "lift",
    "linearize",
    "minimize",
    "solve",
]

_rewriter.lift = lift  # explain tries the names that it suggests

# These need parts of SciPy that are slow to import, so each waits for its first use.
_LAZY = {
    "explain": "systems.explanation",
    "factors": "systems.factors",
    "linearize": "systems.linearization",
    "BDF": "solvers.ode",
    "Radau": "solvers.ode",
    "least_squares": "solvers.least_squares",
    "minimize": "solvers.optimization.minimize",
    "solve": "solvers.newton",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'lifter' has no attribute '{name}'")
    globals()[name] = getattr(import_module(f"lifter_runtime.{_LAZY[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
