"""Lifts a function of a running program: finds its source, and compiles what the pass writes."""
