"""What the analysis knows about NumPy, SciPy, `math` and the builtins."""

import builtins

import libcst as cst

from lifter.analysis.definition import Definition


def _names(prefix: str, names: str) -> frozenset[str]:
    return frozenset(prefix + name for name in names.split())


SHAPE_ATTRIBUTES = _names("", "shape size ndim dtype")
SHAPE_FUNCTIONS = _names("builtins.", "len isinstance type") | _names(
    "numpy.", "shape size ndim zeros_like ones_like empty_like"
)
UNINITIALIZED = _names("numpy.", "empty empty_like ndarray")
BUFFERS = UNINITIALIZED | _names("numpy.", "zeros zeros_like ones ones_like full full_like")

# These write into their first argument, as do `np.add.at` and its like.
FILLING_FUNCTIONS = _names("numpy.", "copyto put putmask place fill_diagonal put_along_axis")
CHANGING_METHODS = _names("", "append extend insert pop remove reverse clear sort fill put resize")

VIEW_METHODS = _names("", "reshape ravel view transpose swapaxes squeeze diagonal astype conj")
VIEW_FUNCTIONS = _names(
    "numpy.",
    """asarray asanyarray ascontiguousarray asfortranarray atleast_1d atleast_2d atleast_3d
    reshape ravel transpose swapaxes moveaxis rollaxis squeeze expand_dims flip flipud fliplr rot90
    diag diagonal real imag broadcast_to broadcast_arrays nditer matrix_transpose permute_dims
    lib.stride_tricks.as_strided lib.stride_tricks.sliding_window_view""",
)
SPLITTING_FUNCTIONS = _names("numpy.", "split array_split hsplit vsplit dsplit unstack")
# These give an array for some arguments, and several arrays for others.
SEVERAL_RESULTS = _names("numpy.", "gradient meshgrid linalg.eigh linalg.eig linalg.svd linalg.qr")
COMPUTING_METHODS = _names(
    "", "sum mean prod dot max min std var cumsum cumprod clip round flatten item trace take repeat"
)
NUMERIC_BUILTINS = _names("builtins.", "sum abs float int complex pow round len")


def is_library(function: str) -> bool:
    """Whether this qualified name is code that leaves its arguments alone, unless listed here."""
    package, _, name = function.partition(".")
    if package == "builtins":
        return hasattr(builtins, name)
    return package in ("numpy", "scipy", "math", "cmath")


def fills_first_argument(function: str) -> bool:
    is_scatter = function.startswith("numpy.") and function.endswith(".at")
    return is_scatter or function in FILLING_FUNCTIONS


def method_name(call: cst.Call, definition: Definition) -> str:
    """The `m` of `value.m(...)`; empty for a function, also one reached through its module."""
    if isinstance(call.func, cst.Attribute) and not definition.qualified(call.func):
        return call.func.attr.value
    return ""


def is_opaque(call: cst.Call, definition: Definition) -> bool:
    """Whether the call may do anything at all with its arguments."""
    keywords = [argument.keyword.value for argument in call.args if argument.keyword]
    if any(keyword == "copy" or keyword.startswith("overwrite") for keyword in keywords):
        return True
    method = method_name(call, definition)
    known = COMPUTING_METHODS, VIEW_METHODS, CHANGING_METHODS, ("copy", "tolist")
    if any(method in methods for methods in known):
        return False
    return not is_library(definition.qualified(call.func))
