"""`least_squares`: the Levenberg-Marquardt method."""
