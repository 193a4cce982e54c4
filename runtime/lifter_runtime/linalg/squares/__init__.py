"""Ways to solve damped linear least squares, behind the one interface in `solver`."""
