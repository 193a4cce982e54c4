"""Lifts the functions of a file, without running it."""
