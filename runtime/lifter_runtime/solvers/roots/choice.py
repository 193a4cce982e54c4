"""The linear solvers that `solve` can be asked for by name."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from lifter_runtime.solvers.linear import DirectSolver, IterativeSolver, LinearSolver

LINEAR_SOLVERS = "auto", "direct", "iterative", "petsc"


def linear_solver_named(name: str, preconditioner: Any) -> AbstractContextManager[LinearSolver]:
    if name in ("auto", "iterative"):
        return nullcontext(IterativeSolver(name == "auto", preconditioner))
    if preconditioner is not None:
        raise ValueError(
            f"linear_solver={name!r} has no use for a preconditioner. Choose 'auto' or 'iterative'"
        )
    if name == "direct":
        return nullcontext(DirectSolver())
    from lifter_runtime.solvers.petsc.solver import PetscSolver

    return PetscSolver()
