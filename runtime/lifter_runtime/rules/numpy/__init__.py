"""The traced forms of NumPy's functions, one family to a module."""
