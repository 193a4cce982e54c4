"""The traced forms of library functions, one family to a module."""

from lifter_runtime.tracing.dispatch import RULE_MODULES
from lifter_runtime.tracing.rules import (  # noqa: F401
    calculus,
    creation,
    einsum,
    masks,
    movement,
    padding,
    piecewise,
    polynomial_functions,
    products,
    python,
    queries,
    reductions,
    statistics,
    ufunc_methods,
    ufuncs,
)

# These import parts of SciPy that are slow to load, so each waits for its first use.
RULE_MODULES.update({})
