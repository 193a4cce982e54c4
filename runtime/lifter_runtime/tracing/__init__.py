"""Run the user's function on real values and record it on a tape."""
