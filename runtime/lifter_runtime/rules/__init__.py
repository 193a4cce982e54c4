"""The traced forms of library functions. Importing this package registers them with the tracer."""

from lifter_runtime.rules import python  # noqa: F401
from lifter_runtime.rules.numpy import (  # noqa: F401
    calculus,
    complex_numbers,
    creation,
    delegation,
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
    polynomials,
    products,
    queries,
    reductions,
    spectra,
    statistics,
    ufunc_methods,
    ufuncs,
    vectorized,
)
from lifter_runtime.tracing.values.dispatch import OBJECT_RULES, RULE_MODULES

# These import parts of SciPy that are slow to load, so each waits for its first use.
_SCIPY_PARTS = (
    *("fft", "interpolate", "linalg", "ndimage", "signal", "sparse", "sparse.linalg"),
    *("integrate", "optimize", "special", "stats"),
)
RULE_MODULES.update(
    {
        **{f"scipy.{p}": f"{__name__}.scipy.{p.replace('.', '_')}" for p in _SCIPY_PARTS},
        "scipy.spatial.distance": f"{__name__}.scipy.distance",
        "scipy.spatial.transform": f"{__name__}.scipy.rotation",
        "sklearn.metrics.pairwise": f"{__name__}.sklearn",
        "statistics": f"{__name__}.averages",
        "numpy.fft": f"{__name__}.numpy.fourier",
        "lifter_runtime.api": "lifter_runtime.nested.derivatives",
        "lifter_runtime.solvers": "lifter_runtime.nested.solvers",
        "lifter_runtime.solvers.time": "lifter_runtime.nested.trajectories",
        # These classes misname their modules.
        "uarray": f"{__name__}.scipy.fft",
        "builtins.fortran": f"{__name__}.scipy.blas",
        "builtins.SuperLU": f"{__name__}.scipy.sparse_linalg",
    }
)
for _package in ("pandas", "xarray"):
    RULE_MODULES[_package] = f"{__name__}.labelled.{_package}_methods"
    OBJECT_RULES[_package] = None
