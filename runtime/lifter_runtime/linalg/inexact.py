"""What the errors of inner solves do to a function's value."""

import numpy as np

from lifter_runtime.linalg.lifted import LiftedMatrix

_EPSILON = np.finfo(float).eps
_DRAWS = 3  # of random rounding errors, so that they don't cancel by chance
_MARGIN = 4  # an inner solve's error at the next point may be this much larger
_MOST_INEXACT = 1e-4  # of a row's terms: an inner solve that is rougher than that excuses nothing


def inner_error(jacobian: LiftedMatrix, z: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """How far each entry of F is out because its inner solves are not exact.

    Their equations are left with `residuals`, and with the rounding of their terms. Both go through
    D⁻¹ with signs, as a bound would be far too high where a solve is ill conditioned.
    """
    rows = jacobian.shape[0]
    terms = jacobian.sizes @ np.abs(z)
    signs = np.random.default_rng(0).normal(size=(terms.size - rows, _DRAWS))
    left = np.column_stack([_MARGIN * residuals, _EPSILON * terms[rows:, None] * signs])
    error = np.abs(jacobian.through_lifts(left)).max(axis=1)
    return np.nan_to_num(np.minimum(error, _MOST_INEXACT * terms[:rows]), posinf=0.0)
