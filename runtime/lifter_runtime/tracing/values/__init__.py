"""Traced arrays and scalars, and the few primitives that record what is done to them."""
