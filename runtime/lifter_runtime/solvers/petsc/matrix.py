"""A square matrix of which each rank holds its own rows, and checked solves with it."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.direct.lapack import reciprocal_sizes
from lifter_runtime.linalg.factoring import NotConverged, SingularMatrix
from lifter_runtime.linalg.memory import FactorsTooLarge
from lifter_runtime.linalg.patterns import with_data
from lifter_runtime.solvers.petsc import methods
from lifter_runtime.solvers.petsc.fields import Fields
from lifter_runtime.solvers.petsc.library import PETSc, default_options
from lifter_runtime.solvers.petsc.methods import Recipe
from lifter_runtime.solvers.petsc.ranks import Gatherer, Ranks
from lifter_runtime.solvers.points import EPSILON, largest, norm

_ACCEPTED, _LOOSEST = 1e-6, 0.5  # true residuals, relative to the right-hand side
_PASSES = 3  # one solve, and two to refine it
_DRIFT = 0.05  # the change in the diagonal up to which multigrid keeps its coarse grids
_LARGE = 100_000  # unknowns from which a direct solve that wasn't asked for deserves a warning
_FACTORISATIONS = ("lu", "cholesky", "redundant")
_MUMPS_OUT_OF_MEMORY = (-5, -7, -9, -13, -19)


class DistributedMatrix:
    """For matrices of one pattern. All ranks make the same calls, and get the same answers.

    Without `fields`, only the direct method is tried. `log` gets each solve's method and count.
    """

    def __init__(
        self,
        pattern: csr_array,
        fields: Fields | None,
        ranks: Ranks,
        direct: Recipe,
        log: list[tuple[str, int]],
        prefix: str = "",
    ) -> None:
        self._pattern, self._fields, self._ranks = pattern, fields, ranks
        self._direct, self._log, self._prefix = direct, log, prefix
        self._is_chosen = PETSc.Options(prefix or None).hasName("pc_type")
        self._multigrid: Recipe | None = None
        size = pattern.shape[0]
        if fields is not None and (self._is_chosen or 2 * fields.wide.sum() <= size):
            self._multigrid = methods.multigrid(0 < fields.wide.sum() < size)
        self._solvers: dict[bool, Any] = {}
        self._matrix: Any = None
        # The local diagonal now and when multigrid was set up, and the iterations it took then.
        self._diagonal = self._built_for = np.empty(0)
        self._fresh_iterations = 0
        with ranks.together(("layout", size, pattern.nnz)):
            self._b = PETSc.Vec().createMPI(size)
            self._x, self._gather = self._b.duplicate(), Gatherer(self._b)
        self._owned = slice(*self._b.getOwnershipRange())
        equations = None if fields is None else fields.equations
        self._rows = self._owned if equations is None else equations[self._owned]

    def factor(self, data: np.ndarray) -> DistributedMatrix:
        """Assemble this rank's rows of the matrix with these values. `solve` does the rest."""
        own = self._own = self._own_rows(data)
        self._sizes = with_data(own, np.abs(own.data))
        self._row_sizes = self._sizes @ np.ones(own.shape[1])
        self._weights = self._row_weights()
        self._row_sizes[self._row_sizes == 0] = 1.0
        values = own.data * np.repeat(self._weights, np.diff(own.indptr))
        arrays = [part.astype(PETSc.IntType, copy=False) for part in (own.indptr, own.indices)]
        with self._ranks.together("assemble"):
            if self._matrix is None:
                self._matrix = PETSc.Mat().createAIJ((self._b.sizes,) * 2, csr=(*arrays, values))
            else:
                self._matrix.setValuesCSR(*arrays, values)
            self._matrix.assemble()
            self._matrix.getDiagonal(self._x)
        self._methods, self._multigrid_failed = self._choose_methods(), False
        return self

    def _row_weights(self) -> np.ndarray:
        """Without these, rounding in a long sum can outweigh local rows whose units are small.

        The local rows share one weight, since multigrid does best if they stay symmetric.
        """
        if self._fields is None or self._is_chosen:
            return np.ones(self._row_sizes.size)
        wide = self._fields.wide[self._owned]
        local = max(self._ranks.meet("weights", largest(self._row_sizes[~wide])))
        return reciprocal_sizes(np.where(wide, self._row_sizes, local))

    def _choose_methods(self) -> list[Recipe]:
        """What to try, in order."""
        if self._multigrid is None or self._fields is None:
            return [self._direct]
        if self._is_chosen:
            return [self._multigrid]
        diagonal = self._x.getArray(readonly=True)[~self._fields.wide[self._owned]]
        if not all(self._ranks.meet("diagonal", bool(diagonal.all()))):
            return [self._direct]  # a smoother would divide by zero
        self._diagonal = diagonal
        is_close = False in self._solvers and np.allclose(diagonal, self._built_for, _DRIFT, 0)
        if all(self._ranks.meet("drift", is_close)):
            reused = self._multigrid._replace(trial=2 * self._fresh_iterations + 5)
            return [reused, self._multigrid, self._direct]
        self._discard(self._multigrid)
        return [self._multigrid, self._direct]

    def _own_rows(self, data: np.ndarray) -> csr_array:
        pattern, rows = self._pattern, self._rows
        if not isinstance(rows, slice):
            return with_data(pattern, data)[rows]
        starts = pattern.indptr[rows.start : rows.stop + 1]
        entries = slice(starts[0], starts[-1])
        parts = data[entries], pattern.indices[entries], starts - starts[0]
        return csr_array(parts, shape=(starts.size - 1, pattern.shape[1]))

    def solve(self, b: np.ndarray, *, refine: bool = True) -> np.ndarray:
        """The whole solution, or `SingularMatrix`, `NotConverged` or `FactorsTooLarge`."""
        while True:
            method = self._methods[0]
            try:
                x = self._refined(method, b[self._rows])
            except SingularMatrix, NotConverged:
                self._discard(method)
                if len(self._methods) == 1:
                    raise
                self._multigrid_failed = not self._methods.pop(0).trial
                continue
            if method.is_direct and self._multigrid_failed:
                self._multigrid = None  # it failed on a regular matrix, so it would again
            return x

    def _discard(self, method: Recipe) -> None:
        if method.is_direct in self._solvers:
            with self._ranks.together("discard"):
                self._solvers.pop(method.is_direct).destroy()

    def _refined(self, method: Recipe, b: np.ndarray) -> np.ndarray:
        """PETSc's word is not enough: its norm may be an estimate, or ignore the small rows."""
        x, residual, iterations, error = np.zeros(self._pattern.shape[0]), b, 0, np.inf
        for _ in range(_PASSES):
            ksp, correction = self._run(method, residual)
            x += correction
            iterations += ksp.getIterationNumber()
            residual = b - self._own @ x
            previous, error = error, self._relative_error(x, residual, b)
            asked = 0.0 if ksp.getType() == "preonly" else 10 * ksp.getTolerances()[0]
            if error <= min(max(asked, _ACCEPTED), _LOOSEST):
                self._log.append((ksp.getPC().getType(), iterations))
                if not (method.is_direct or method.trial):
                    self._built_for, self._fresh_iterations = self._diagonal, iterations
                return x
            if not error < previous / 2:
                break
        raise self._failure(ksp, f"it left a relative residual of {error:.2g}")

    def _relative_error(self, x: np.ndarray, residual: np.ndarray, b: np.ndarray) -> float:
        """The part of the residual that rounding can't explain, with all rows on one scale."""
        rounding = (np.diff(self._own.indptr) + 100.0) * EPSILON * (self._sizes @ np.abs(x))
        excess = np.maximum(np.abs(residual) - rounding, 0.0)
        mine = norm(excess / self._row_sizes), norm(b / self._row_sizes), largest(x)
        left, given, size = np.hypot.reduce(self._ranks.meet("check", mine), axis=0)
        if not np.isfinite([left, given, size]).all():
            return np.inf
        return float(left / given) if left else 0.0

    def _run(self, method: Recipe, b: np.ndarray) -> tuple[Any, np.ndarray]:
        if method.is_direct and True not in self._solvers:
            self._warn_if_large()
        b = b * self._weights
        # Krylov methods square their vectors' entries, so keep those near one.
        scale = max(self._ranks.meet("scale", largest(b))) or 1.0
        self._b.setArray(b / scale)
        with self._ranks.together("solve"), default_options(method.options, self._prefix):
            if method.is_direct not in self._solvers:
                self._solvers[method.is_direct] = self._make_solver(method)
            ksp = self._solvers[method.is_direct]
            if method.trial:
                ksp.getPC().setReusePreconditioner(True)
                ksp.setTolerances(max_it=method.trial)
            self._x.zeroEntries()
            ksp.solve(self._b, self._x)
            x = self._gather(self._x)
        reason = ksp.getConvergedReason()
        if reason <= 0:
            names = (k for k, v in vars(PETSc.KSP.ConvergedReason).items() if v == reason)
            raise self._failure(ksp, next(names, f"reason {reason}"))
        return ksp, x * scale

    def _make_solver(self, method: Recipe) -> Any:
        ksp = PETSc.KSP().create()
        ksp.setOptionsPrefix(self._prefix or None)
        ksp.setOperators(self._matrix)
        ksp.setFromOptions()
        if self._fields is not None and ksp.getPC().getType() == "fieldsplit":
            wide = self._fields.wide[self._owned]
            for name, mask in ((methods.LOCAL_FIELD, ~wide), (methods.WIDE_FIELD, wide)):
                rows = (self._owned.start + np.flatnonzero(mask)).astype(PETSc.IntType)
                field = PETSc.IS().createGeneral(rows)
                ksp.getPC().setFieldSplitIS((name, field))
                field.destroy()
        return ksp

    def _warn_if_large(self) -> None:
        size = self._pattern.shape[0]
        if size >= _LARGE and self._ranks.rank == 0 and not self._is_chosen:
            cause = (
                "Newton's step doesn't help, and a Levenberg-Marquardt step"
                if self._fields is None
                else "Multigrid can't solve with this Jacobian, so the Newton step"
            )
            warnings.warn(
                f"{cause} needs a direct solve with {size:,} unknowns, which may be slow. "
                "See docs/clusters.md.",
                RuntimeWarning,
                stacklevel=1,
            )

    def _failure(self, ksp: Any, cause: str) -> Exception:
        pc = ksp.getPC()
        message = f"PETSc's {ksp.getType()} with {pc.getType()} failed: {cause}"
        if pc.getType() not in _FACTORISATIONS:
            return (NotConverged if self._multigrid in self._methods else SingularMatrix)(message)
        if (
            pc.getType() != "redundant"
            and pc.getFactorSolverType() == "mumps"
            and pc.getFactorMatrix().getMumpsInfog(1) in _MUMPS_OUT_OF_MEMORY
        ):
            return FactorsTooLarge(
                f"the factors of a system with {self._pattern.shape[0]:,} unknowns don't fit in "
                "the ranks' memory. Use more machines, or choose a preconditioner that suits it in "
                "PETSC_OPTIONS. See docs/clusters.md"
            )
        return SingularMatrix(f"the matrix is singular; {message}")

    def destroy(self) -> None:
        """Collective. Python's garbage collector would free these at different times."""
        for part in (*self._solvers.values(), self._matrix, self._gather, self._b, self._x):
            if part is not None:
                part.destroy()
