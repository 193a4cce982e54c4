"""Exact sparse derivatives of NumPy code, kept sparse by lifting shared quantities."""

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

# Each of these waits for its first use, as most need parts of SciPy that are slow to import.
lazy from lifter.explanation.report import explain
lazy from lifter_runtime.api.factors import factors
lazy from lifter_runtime.api.linearization import linearize
lazy from lifter_runtime.derivatives.coloring import color_columns
lazy from lifter_runtime.rules.elementwise import elementwise
lazy from lifter_runtime.rules.opaque import opaque
lazy from lifter_runtime.solvers.fitting.least_squares import least_squares
lazy from lifter_runtime.solvers.optimization.minimize import minimize
lazy from lifter_runtime.solvers.roots.solve import solve
lazy from lifter_runtime.solvers.time.ode import BDF, Radau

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
    "opaque",
    "solve",
]
