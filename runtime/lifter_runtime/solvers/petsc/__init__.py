"""Newton's linear solves on PETSc. Only `library` imports petsc4py."""
