"""`solve`: Newton's method."""
