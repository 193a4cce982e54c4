"""How a trace reaches the user's functions and objects, and the libraries that they call."""
