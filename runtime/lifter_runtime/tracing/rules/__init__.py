"""The traced forms of library functions, one family to a module."""

from lifter_runtime.tracing.dispatch import RULE_MODULES
from lifter_runtime.tracing.rules import (  # noqa: F401
    calculus,
    complex_numbers,
    creation,
    einsum,
    equality,
    filling,
    linear_algebra,
    mapping,
    masks,
    movement,
    ordering,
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
RULE_MODULES.update(
    {
        f"scipy.{part}": f"{__name__}.for_scipy.{part.replace('.', '_')}"
        for part in "ndimage sparse special".split()
    }
)
