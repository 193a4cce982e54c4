"""Exact sparse derivatives of NumPy code, kept sparse by lifting shared quantities."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lifter.decorator import lift
from lifter_runtime.api.functions import gradient, hessian, jacobian
from lifter_runtime.api.system import System, freeze
from lifter_runtime.errors import (
    InnerSolveFailed,
    LiftError,
    PatternChanged,
    SingularWarning,
    SizeChanged,
    TraceError,
)

if TYPE_CHECKING:
    from lifter.explanation.report import explain
    from lifter_runtime.api.factors import factors
    from lifter_runtime.api.linearization import linearize
    from lifter_runtime.derivatives.coloring import color_columns
    from lifter_runtime.rules.elementwise import elementwise
    from lifter_runtime.rules.opaque import opaque
    from lifter_runtime.solvers.continuation.follow import continuation
    from lifter_runtime.solvers.fitting.least_squares import least_squares
    from lifter_runtime.solvers.optimization.minimize import minimize
    from lifter_runtime.solvers.roots.solve import solve
    from lifter_runtime.solvers.time.integrate import integrate
    from lifter_runtime.solvers.time.ode import BDF, Radau

# Each of these waits for its first use, as most need parts of SciPy that are slow to import.
_MODULES = {
    "explain": "lifter.explanation.report",
    "factors": "lifter_runtime.api.factors",
    "linearize": "lifter_runtime.api.linearization",
    "color_columns": "lifter_runtime.derivatives.coloring",
    "elementwise": "lifter_runtime.rules.elementwise",
    "opaque": "lifter_runtime.rules.opaque",
    "continuation": "lifter_runtime.solvers.continuation.follow",
    "least_squares": "lifter_runtime.solvers.fitting.least_squares",
    "minimize": "lifter_runtime.solvers.optimization.minimize",
    "solve": "lifter_runtime.solvers.roots.solve",
    "integrate": "lifter_runtime.solvers.time.integrate",
    "BDF": "lifter_runtime.solvers.time.ode",
    "Radau": "lifter_runtime.solvers.time.ode",
}

__all__ = [
    "BDF",
    "InnerSolveFailed",
    "LiftError",
    "PatternChanged",
    "Radau",
    "SingularWarning",
    "SizeChanged",
    "System",
    "TraceError",
    "color_columns",
    "continuation",
    "elementwise",
    "explain",
    "factors",
    "freeze",
    "gradient",
    "hessian",
    "integrate",
    "jacobian",
    "least_squares",
    "lift",
    "linearize",
    "minimize",
    "opaque",
    "solve",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'lifter' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(_MODULES[name]), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
