"""The numerical half of lifter: tracing, sparse derivatives, kernels and solvers."""
