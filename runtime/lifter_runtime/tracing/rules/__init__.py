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
    polynomial_objects,
    products,
    python,
    queries,
    reductions,
    statistics,
    ufunc_methods,
    ufuncs,
    vectorized,
)

# These import parts of SciPy that are slow to load, so each waits for its first use.
_SCIPY_PARTS = (
    *("fft", "integrate", "interpolate", "linalg", "ndimage", "signal", "sparse", "sparse.linalg"),
    *("optimize", "special", "stats"),
)
RULE_MODULES.update(
    {
        **{f"scipy.{p}": f"{__name__}.for_scipy.{p.replace('.', '_')}" for p in _SCIPY_PARTS},
        "numpy.fft": f"{__name__}.fourier",
        # These two classes misname their modules.
        "uarray": f"{__name__}.for_scipy.fft",
        "builtins.SuperLU": f"{__name__}.for_scipy.sparse_linalg",
    }
)
