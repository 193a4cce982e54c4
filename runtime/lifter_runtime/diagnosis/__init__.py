"""What is wrong with a model: where a NaN starts, and why a Jacobian is singular."""
