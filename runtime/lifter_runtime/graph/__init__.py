"""The graph of whole-array operations that every later stage works on."""
