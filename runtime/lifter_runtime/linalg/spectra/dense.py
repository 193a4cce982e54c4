"""All the eigenvalues, by LAPACK."""

import numpy as np
from scipy.linalg import eigvals, eigvalsh

from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.memory import require_memory
from lifter_runtime.linalg.spectra.problem import UNDETERMINED, Eigenproblem, EigenvaluesNotFound
from lifter_runtime.linalg.spectra.search import Spectrum

_NEGLIGIBLE = 1e-14  # of a matrix's norm


def whole_spectrum(problem: Eigenproblem) -> Spectrum:
    """Without the infinite eigenvalues."""
    matrix, bounds = problem.matrix, problem.bounds
    require_memory(problem.size**2)
    J = matrix.times(np.eye(problem.size)) if isinstance(matrix, LiftedMatrix) else matrix.formed()
    if problem.mass is not None:
        M = problem.mass.toarray()
        above, below = eigvals(J / bounds.fastest, M, homogeneous_eigvals=True)
        if (np.maximum(np.abs(above), np.abs(below)) < _NEGLIGIBLE).any():
            raise EigenvaluesNotFound(UNDETERMINED)
        finite = np.abs(above) * bounds.fastest < np.abs(below) * bounds.horizon
        values = bounds.fastest * above[finite] / below[finite]
        pairs = values[values.imag > 0]  # whose members the division has rounded apart
        values = np.concatenate([values[values.imag == 0], pairs, pairs.conj()])
    elif problem.has_real_spectrum:
        values = eigvalsh((J + J.T) / 2) + 0j
    else:
        values = eigvals(J)
    return Spectrum(values, np.zeros(values.size))
