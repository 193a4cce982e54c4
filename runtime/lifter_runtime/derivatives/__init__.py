"""Sparse forward differentiation, graph to graph."""
