"""The `LinearSolver` for `linear_solver="petsc"`."""

import platform
import zlib
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult
from scipy.sparse import csr_array

from lifter_runtime.linalg.damped import DampedLeastSquares
from lifter_runtime.linalg.factoring import Factorization
from lifter_runtime.linalg.memory import machine_bytes
from lifter_runtime.solvers.analyses import analysis_for
from lifter_runtime.solvers.linear import Weights
from lifter_runtime.solvers.petsc import methods
from lifter_runtime.solvers.petsc.fields import Fields, find_fields
from lifter_runtime.solvers.petsc.matrix import DistributedMatrix
from lifter_runtime.solvers.petsc.ranks import Ranks, disagreement
from lifter_runtime.solvers.points import LocalModel, Point
from lifter_runtime.tracing.nesting import take_apart


class PetscSolver:
    is_direct = False

    def __init__(self) -> None:
        self._ranks = Ranks()
        self.prints = self._ranks.rank == 0
        self.log: list[tuple[str, int]] = []
        self._structure: object = None
        self._matrices: list[DistributedMatrix] = []
        self._newton: DistributedMatrix | None = None
        self._damped: DampedLeastSquares | None = None

    def begin(self, start: Point) -> None:
        here = platform.node()
        machines, starts = zip(*self._ranks.meet("begin", (here, _digest(start.x))), strict=True)
        if len(set(starts)) > 1:
            raise disagreement("x0 differs")
        shares = self._ranks.meet("memory", machine_bytes() // machines.count(here))
        self._direct = methods.direct(min(shares))

    def factor(self, local: LocalModel, weights: Weights | None) -> Factorization:
        self._follow(local.structure)
        if self._newton is None:
            fields = analysis_for(
                local.structure, "fields", lambda: find_fields(local.matrix, local.columns)
            )
            self._newton = self._distribute(local.matrix, fields)
        return self._newton.factor(local.matrix.data)

    def damped(self, local: LocalModel) -> DampedLeastSquares:
        self._follow(local.structure)
        if self._damped is None:
            self._damped = local.jacobian.pattern.damped_by(
                lambda whole: self._distribute(whole, None)
            )
        return self._damped

    def _distribute(self, pattern: csr_array, fields: Fields | None) -> DistributedMatrix:
        prefix = "damped_" if fields is None else ""
        matrix = DistributedMatrix(pattern, fields, self._ranks, self._direct, self.log, prefix)
        self._matrices.append(matrix)
        return matrix

    def _follow(self, structure: object) -> None:
        """Start afresh when a branch has changed the pattern."""
        if any(self._ranks.meet("pattern", structure is not self._structure)):
            self._structure = structure
            self._destroy()

    def anywhere(self, happened: bool) -> bool:
        return any(self._ranks.meet("step", happened))

    def finish(self, result: OptimizeResult) -> OptimizeResult:
        mine = [_digest(take_apart(result[name])[1]) for name in ("x", "fun")]
        if len(set(self._ranks.meet(("finish", result.status, result.nit), tuple(mine)))) == 1:
            return result
        # Other processors, or kernels compiled on one rank only, round differently.
        return self._ranks.meet("result", result if self.prints else None)[0]

    def __enter__(self) -> PetscSolver:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        self._ranks.leave(error)
        if error is None:  # otherwise petsc4py frees them, once it has done so on every rank
            self._destroy()

    def _destroy(self) -> None:
        for matrix in self._matrices:
            matrix.destroy()
        self._matrices, self._newton, self._damped = [], None, None


def _digest(values: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(values).data)
