"""The rules for `scipy.sparse`."""

from lifter_runtime.tracing.rules.for_scipy import sparse_algebra  # noqa: F401
