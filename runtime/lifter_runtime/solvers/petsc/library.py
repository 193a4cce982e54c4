"""Imports PETSc, which starts MPI, and mpi4py for several ranks. Gives PETSc default options."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

_INSTALL = (
    'Install it with `conda install -c conda-forge petsc4py mpi4py "petsc=*=real*" mpich`, or with '
    "`apt install python3-petsc4py python3-mpi4py` for Debian's own Python. See docs/clusters.md."
)

try:
    from petsc4py import PETSc as _PETSc
except ImportError as error:
    raise ImportError(
        f'linear_solver="petsc" needs petsc4py, which can\'t be imported ({error}). {_INSTALL}'
    ) from error

PETSc: Any = _PETSc

if np.dtype(PETSc.ScalarType) != np.float64:
    raise ImportError(
        f'linear_solver="petsc" needs a PETSc built for float64, but this one is for '
        f"{np.dtype(PETSc.ScalarType)}. {_INSTALL}"
    )

# Imported after PETSc, mpi4py finds MPI running, and leaves it to PETSc to finalise.
if PETSc.COMM_WORLD.getSize() > 1:
    try:
        from mpi4py import MPI  # noqa: F401
    except ImportError as error:
        raise ImportError(
            f'linear_solver="petsc" on several ranks needs mpi4py, which can\'t be imported '
            f"({error}). Install one built for PETSc's MPI: `conda install -c conda-forge mpi4py`, "
            "or `apt install python3-mpi4py` for Debian's own Python. See docs/clusters.md."
        ) from error


@contextmanager
def default_options(defaults: Mapping[str, object], prefix: str) -> Iterator[None]:
    """Set the options that the user hasn't, and leave none behind for other users of PETSc."""
    options = PETSc.Options(prefix or None)
    added = [name for name in defaults if not options.hasName(name)]
    for name in added:
        options.setValue(name, defaults[name])
    try:
        yield
    finally:
        for name in added:
            options.delValue(name)
