"""Evaluate a graph, with NumPy or with compiled loops."""
