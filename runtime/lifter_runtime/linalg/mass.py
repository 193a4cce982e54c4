"""The constant matrix M of M x′ = f(x), as a user gives it."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from lifter_runtime.linalg.patterns import compact_indices, nonzeros


def checked_mass(mass: Any, size: int) -> csr_array | None:
    """A sorted copy without stored zeros, for `size` unknowns. None stands for the identity."""
    if mass is None:
        return None
    if callable(mass):
        raise TypeError(
            f"mass must be a constant dense or sparse matrix, not a {type(mass).__name__}. For a "
            "mass M that varies, add unknowns v with the equations x′ = v and 0 = f - M v"
        )
    try:
        given = mass if issparse(mass) else np.asarray(mass)
    except ValueError:
        raise ValueError("mass must be a matrix, but its rows differ in length") from None
    if given.dtype.kind not in "biuf":
        raise TypeError(f"mass must be a matrix of real numbers, but it holds {given.dtype}")
    if given.shape != (size, size):
        hint = ". For a diagonal one, pass scipy.sparse.diags_array(mass)"
        raise ValueError(
            f"mass has shape {given.shape}, but must be ({size}, {size}): a row for each equation "
            f"and a column for each unknown{hint if given.shape == (size,) else ''}"
        )
    matrix = csr_array(given.astype(float), copy=True)
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        row = matrix.indptr.searchsorted(np.isfinite(matrix.data).argmin(), "right") - 1
        raise ValueError(f"mass must be finite, but row {row} has an infinite or NaN entry")
    return compact_indices(nonzeros(matrix))
