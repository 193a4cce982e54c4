"""The sections of benchmarks/run.py, and what they share."""
