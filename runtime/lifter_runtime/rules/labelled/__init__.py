"""pandas and xarray: the libraries move tags about, and only arithmetic has rules."""
