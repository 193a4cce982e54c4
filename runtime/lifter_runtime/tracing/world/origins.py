"""Whose code something is: the user's, a package's, a numerical library's or Python's own."""

import sys
from functools import cache
from typing import Any

from lifter_runtime.graph.sites import is_installed_file, is_standard_file

# Libraries that are quicker, or only work, on real arrays. They run as they are on constants.
_ENTERED = {"numpy", "scipy", "sklearn", "statistics"}
_FOREIGN = _ENTERED | {
    *("math", "cmath", "lifter", "lifter_runtime", "pandas", "polars", "matplotlib", "h5py"),
    *("numba", "jax", "jaxlib", "torch", "tensorflow", "casadi", "sympy", "mpmath"),
    *("xarray", "tqdm", "llvmlite", "IPython"),
}
# NumPy's own subclasses of its array are traced like anyone's.
_ARRAY_CLASSES = ("numpy.ma.", "numpy.matrixlib.")
# The derivative of a solver's iteration is not that of its solution.
ITERATIVE = ("scipy.optimize", "scipy.integrate", "scipy.sparse.linalg")
_FIXED_QUADRATURE = "scipy.integrate._quadrature"  # `trapezoid` and others that don't iterate
# The libraries whose objects are data, and so are copied. A figure or a file is not.
_DATA = {"numpy", "scipy", "pandas", "xarray", "polars", "sklearn", "torch"}
# Python's own modules whose objects are no more than what users put in them.
_STANDARD_DATA = {
    *("builtins", "collections", "types", "argparse", "functools", "queue", "_thread"),
    *("random", "itertools", "array", "weakref", "_weakrefset"),
}


def package_of(module: Any) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def _file_of(package: str) -> str | None:
    return getattr(sys.modules.get(package), "__file__", None)


def is_foreign(module: Any) -> bool:
    return package_of(module) in _FOREIGN and not f"{module}.".startswith(_ARRAY_CLASSES)


def may_enter(module: Any) -> bool:
    """Whether a foreign library's Python code may be traced where it has no rule."""
    is_iterative = str(module).startswith(ITERATIVE) and module != _FIXED_QUADRATURE
    return package_of(module) in _ENTERED and not is_iterative


@cache
def is_standard(module: str | None) -> bool:
    """Whether a module is Python's own, and not a user's file with the same name."""
    package = package_of(module)
    if package not in sys.stdlib_module_names or package == "__main__":
        return False
    filename = _file_of(package)
    return filename is None or not filename.endswith(".py") or is_standard_file(filename)


def is_traced(module: Any) -> bool:
    """Whether a trace always runs its own copy of this module's code."""
    return not (is_foreign(module) or is_standard(module))


def is_installed(module: Any) -> bool:
    return is_installed_file(_file_of(package_of(module)) or "")


def holds_data(module: Any) -> bool:
    """Whether the objects of this module's classes are copied."""
    if is_standard(module):
        return package_of(module) in _STANDARD_DATA
    return not is_foreign(module) or package_of(module) in _DATA
