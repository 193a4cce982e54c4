"""Counts the negative eigenvalues of a sparse symmetric matrix."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import splu

from lifter_runtime.linalg.direct.border import take
from lifter_runtime.linalg.patterns import compact_indices

_SMALL = 200  # up to this size, dense eigenvalues are quicker


def negative_eigenvalues(matrix: csr_array) -> int | None:
    """By Sylvester's law of inertia, the negative pivots of LDLᵀ. None if a pivot is zero.

    Pivots stay on the diagonal, which suits a quasi-definite matrix (Vanderbei, 1995). Long rows,
    on which minimum degree takes quadratic time, are left for a dense Schur complement.
    """
    size = matrix.shape[0]
    is_long = np.diff(matrix.indptr) > (10 * size**0.5 if size > _SMALL else -1)
    count, complement = 0, take(matrix, is_long, is_long).toarray()
    if not is_long.all():
        core = compact_indices(take(matrix, ~is_long, ~is_long)).T
        try:
            factors = splu(core, "MMD_AT_PLUS_A", 0.0, 1, 1, {"SymmetricMode": True})
        except RuntimeError:
            return None
        if not np.array_equal(factors.perm_r, factors.perm_c):
            return None
        count = np.count_nonzero(factors.U.diagonal() < 0)
        if is_long.any():
            border = take(matrix, is_long, ~is_long)
            complement -= border @ factors.solve(border.T.toarray())
    if not np.isfinite(complement).all():
        return None
    return int(count + np.count_nonzero(np.linalg.eigvalsh(complement) < 0))
