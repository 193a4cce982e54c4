"""Sparse linear algebra on lifted matrices. Knows nothing of tracing."""
