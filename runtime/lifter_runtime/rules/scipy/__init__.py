"""The rules for SciPy. Each module is loaded when a call into its part first depends on x."""
