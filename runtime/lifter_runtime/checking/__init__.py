"""The plain call is the oracle: no trace is used until it has been compared with the function."""
