"""Approximate inverses of a matrix without long rows, by PyAMG.

Each function sets one up, or raises `SingularMatrix`. Their matrices are theirs to keep.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.iterative.krylov import Map
from lifter_runtime.linalg.libraries import pyamg
from lifter_runtime.linalg.patterns import compact_indices, nonzeros, select_entries, with_data

_COARSEST = 100  # unknowns, which are solved for by a dense pseudoinverse
_CYCLE = {
    "presmoother": ("gauss_seidel", {"sweep": "forward"}),
    "postsmoother": ("gauss_seidel", {"sweep": "backward"}),
    "max_coarse": _COARSEST,
}


def gauss_seidel(matrix: csr_array) -> Map:
    """A sweep each way, which is enough where the diagonal dominates."""
    matrix, relax = compact_indices(matrix), pyamg().relaxation.relaxation.gauss_seidel

    def sweep(b: np.ndarray) -> np.ndarray:
        x = np.zeros(b.size)
        relax(matrix, x, b, sweep="symmetric")
        return x

    return sweep


def classical_multigrid(matrix: csr_array, is_flat: bool) -> Map:
    """For meshes: Ruge and Stüben (1987). Only negative entries count as strong couplings.

    Their second pass halves the iterations on triangles, but in 3-D its coarse grids are too dense.
    """
    strength = "classical", {"theta": 0.25, "norm": "min"}
    make, splitting = pyamg().ruge_stuben_solver, ("RS", {"second_pass": is_flat})
    return _v_cycle(make, matrix, strength=strength, CF=splitting, interpolation="direct")


def aggregation_multigrid(matrix: csr_array) -> Map:
    """For networks, on which any interpolation but a constant would fill the coarse matrices."""
    make = pyamg().smoothed_aggregation_solver
    return _v_cycle(make, matrix, smooth=None, improve_candidates=None)


def _v_cycle(make: Any, matrix: csr_array, **options: Any) -> Map:
    diagonal, matrix = matrix.diagonal(), nonzeros(matrix)
    counts, signs = np.diff(matrix.indptr), np.sign(diagonal)
    matrix = with_data(matrix, matrix.data * np.repeat(signs, counts))
    # A row that fixes its unknown has units of its own, so it is kept out of the coarse matrices.
    is_fixed = counts == 1
    fixed, reads = np.flatnonzero(is_fixed), None
    if fixed.size:
        is_read = is_fixed[matrix.indices] & ~np.repeat(is_fixed, counts)
        reads = select_entries(matrix, is_read)[:, fixed].tocsc()
        matrix = select_entries(matrix, ~is_read)
    hierarchy = make(compact_indices(matrix), **_CYCLE, **options)
    coarsest = hierarchy.levels[-1].A
    if not np.isfinite(coarsest.data).all():
        raise SingularMatrix
    if coarsest.shape[0] > _COARSEST:  # nothing is left that couples strongly
        hierarchy.coarse_solver = pyamg().coarse_grid_solver(("gauss_seidel", {"iterations": 2}))

    def cycle(b: np.ndarray) -> np.ndarray:
        right = signs * b
        if reads is not None:
            right -= reads @ (b[fixed] / diagonal[fixed])
        return hierarchy.solve(right, maxiter=1)

    return cycle
