"""The default methods, as PETSc options."""

from collections.abc import Mapping
from typing import NamedTuple

from lifter_runtime.solvers.petsc.library import PETSc

LOCAL_FIELD, WIDE_FIELD = "x", "s"


class Recipe(NamedTuple):
    options: Mapping[str, object]
    is_direct: bool
    trial: int = 0  # if positive, the iterations allowed with the last matrix's preconditioner


def multigrid(has_wide: bool) -> Recipe:
    """Multigrid on the local block, inside a Schur field split if there are wide unknowns."""
    krylov = {"ksp_type": "fgmres", "ksp_rtol": 1e-8, "ksp_max_it": 200, "ksp_gmres_restart": 50}
    # Newton's own test decides what is small, whatever the units of F.
    krylov["ksp_atol"] = 0.0
    if not has_wide:
        return Recipe(krylov | _algebraic_multigrid(), False)
    local = {"ksp_type": "preonly"} | _algebraic_multigrid()
    split = {
        "pc_type": "fieldsplit",
        "pc_fieldsplit_type": "schur",
        # One cycle per iteration, and the lifted sums' equations hold at every iterate.
        "pc_fieldsplit_schur_fact_type": "lower",
        "pc_fieldsplit_schur_precondition": "a11",
        f"fieldsplit_{WIDE_FIELD}_ksp_type": "preonly",
        f"fieldsplit_{WIDE_FIELD}_pc_type": "jacobi",
    }
    return Recipe(
        krylov | split | {f"fieldsplit_{LOCAL_FIELD}_{k}": v for k, v in local.items()}, False
    )


def _algebraic_multigrid() -> dict[str, object]:
    if not PETSc.Sys.hasExternalPackage("hypre"):
        return {"pc_type": "gamg"}
    # PETSc's own defaults for hypre suit two dimensions, and fill the coarse grids in three.
    return {
        "pc_type": "hypre",
        "pc_hypre_boomeramg_coarsen_type": "HMIS",
        "pc_hypre_boomeramg_interp_type": "ext+i",
        "pc_hypre_boomeramg_P_max": 4,
        "pc_hypre_boomeramg_no_CF": True,
    }


def direct(bytes_per_rank: int) -> Recipe:
    """A parallel LU factorisation by MUMPS, or else PETSc's own on every rank."""
    options: dict[str, object] = {"ksp_type": "preonly", "pc_type": "lu"}
    if PETSc.Sys.hasExternalPackage("mumps"):
        options["pc_factor_mat_solver_type"] = "mumps"
        # With this limit MUMPS has room for delayed pivots, and refuses early what can't fit.
        options["mat_mumps_icntl_23"] = max(bytes_per_rank // 10**6, 1)
    elif PETSc.COMM_WORLD.getSize() > 1:  # SuperLU_DIST can end the process at a zero pivot
        options["pc_type"] = "redundant"
    return Recipe(options, True)
