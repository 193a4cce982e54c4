"""The derivatives that users call, and the reuse of structure between calls."""
