"""Exact sparse derivatives of NumPy code, kept sparse by lifting shared quantities."""

from lifter_runtime.errors import LiftError, PatternChanged, SizeChanged, TraceError

__all__ = ["LiftError", "PatternChanged", "SizeChanged", "TraceError"]
