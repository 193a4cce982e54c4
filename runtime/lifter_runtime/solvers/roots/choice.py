"""The linear solvers that `solve` can be asked for by name."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from lifter_runtime.solvers.linear import DirectSolver, LinearSolver


def _petsc() -> AbstractContextManager[LinearSolver]:
    from lifter_runtime.solvers.petsc.solver import PetscSolver

    return PetscSolver()


LINEAR_SOLVERS: dict[str, Callable[[], AbstractContextManager[LinearSolver]]] = {
    "direct": lambda: nullcontext(DirectSolver()),
    "petsc": _petsc,
}
