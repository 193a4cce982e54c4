"""Factorisations of sparse matrices, which `direct_solver` chooses among."""
