"""`opaque`: a function of an array that can't be traced, with the Jacobian that is supplied."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.sites import users_place
from lifter_runtime.linalg.memory import require_memory
from lifter_runtime.rules.opaque_calls import OpaqueCall, constants_of
from lifter_runtime.rules.opaque_kinds import OpaqueValues, PatternGuard
from lifter_runtime.rules.wrappers import Function, Identity, Wrapper
from lifter_runtime.tracing.values.array import asarray, decided
from lifter_runtime.tracing.values.dispatch import (
    ARITHMETIC_ERRORS,
    adopt,
    depends,
    note_error,
    real,
    refuse,
)
from lifter_runtime.tracing.values.primitives import stepwise, supplied

DIFFERENCES = "differences"


def opaque(function: Function, jacobian: Function | str, sparsity: Any = None) -> Opaque:
    """Make a function from one array to an array callable from differentiated code.

    Its further arguments are constants. `jacobian` takes the same arguments and returns a dense or
    sparse matrix, with a row for each result and a column for each element, both in C order. Or it
    is "differences", for central differences.

    `sparsity` marks every entry that can be nonzero. Differences are then coloured, so a banded
    function takes the same number of calls at any size. Hessians trace `jacobian`.
    """
    if not callable(function):
        raise TypeError(f"opaque takes a function, not {type(function).__name__}")
    if isinstance(jacobian, str):
        if jacobian != DIFFERENCES:
            raise ValueError(f"jacobian must be a function or 'differences', not {jacobian!r}")
        jacobian = DIFFERENCES
    elif not callable(jacobian):
        raise TypeError(
            f"jacobian must be a function or 'differences', not {type(jacobian).__name__}. "
            "For a constant matrix A, pass `lambda v: A`"
        )
    return Opaque(function, jacobian, None if sparsity is None else _as_sparsity(sparsity))


def _as_sparsity(sparsity: Any) -> csr_array:
    given = sparsity if issparse(sparsity) else np.asarray(sparsity)
    if given.dtype.kind not in "biuf":
        raise TypeError(f"sparsity must be a sparse or dense matrix, not {type(sparsity).__name__}")
    if given.ndim != 2:
        raise ValueError(f"sparsity must have two dimensions, but its shape is {given.shape}")
    return _stored(given if issparse(given) else given != 0)


def _stored(matrix: Any) -> csr_array:
    """The pattern of a matrix, with the zeros that a sparse one stores."""
    pattern = csr_array(matrix, copy=True)
    pattern.data = np.ones(pattern.data.size, bool)
    pattern.sum_duplicates()
    return pattern


class Opaque(Wrapper):
    maker = "opaque"

    def traced(self, /, *args: Any, **kwargs: Any) -> Any:
        if not args:
            refuse(f"{self!r} got no positional argument", "Pass its array first, by position")
        operands, arguments = constants_of(self, args[1:], kwargs)
        if not depends(args[0]):
            given = _fresh(real(args[0]))
            result = self.function(given, *arguments.positional(), **arguments.keywords())
            return adopt(_fresh(result))
        if np.ma.isMaskedArray(real(args[0])):
            refuse(f"{self!r} got a masked array", "Pass its .compressed() or .filled(value)")
        array = asarray(args[0])
        if array.dtype.kind == "c":
            refuse(f"{self!r} takes real values only", "Stack the real and imaginary parts")
        point = array.__values__.astype(float).ravel()
        place = users_place()
        call = OpaqueCall(Identity(self), array.shape, array.dtype, arguments, place)
        try:
            values = call.values(point, *operands)
        except ARITHMETIC_ERRORS:
            note_error()
            raise
        if values.size == 0:
            return adopt(values)
        pattern, is_fixed = self._pattern(call, values.shape, point, operands)
        kind = OpaqueValues(call, values.shape, values.dtype, pattern)
        if not is_fixed:
            decided(stepwise(PatternGuard(kind), array, *operands))
        return supplied(kind, values, array, *operands)

    def _pattern(
        self, call: OpaqueCall, shape: tuple[int, ...], point: Array, operands: list[Array]
    ) -> tuple[csr_array, bool]:
        """The entries to keep, and whether they are sure to be enough at every other point."""
        jacobian, sparsity = self.derivatives
        size = int(np.prod(shape)), point.size
        if sparsity is not None:
            if sparsity.shape != size:
                call.refuse(
                    f"the sparsity of {self!r} has the shape {sparsity.shape}, but the function "
                    f"takes {size[1]:,} values and gives {size[0]:,}",
                    f"Give it the shape {size}",
                )
            return sparsity, True
        if callable(jacobian) and issparse(matrix := call.matrix(shape, point, *operands)):
            # SciPy drops the entries that happen to be zero, as many are at x = 0.
            pattern, uneven = _stored(matrix), 1.5 + np.cos(np.arange(point.size))
            nearby = point * (1 - 1e-4 * uneven) + 1e-4 * uneven * (point == 0)
            with suppress(Exception), np.errstate(all="ignore"):
                pattern = _stored(pattern + _stored(call.matrix(shape, nearby, *operands)))
            return pattern, False
        require_memory(size[0] * size[1])
        return csr_array(np.ones(size, bool)), True


def _fresh(value: Any) -> Any:
    """Compiled code may write into its argument, and return the same buffer each time."""
    return value.copy() if isinstance(value, np.ndarray) else value
