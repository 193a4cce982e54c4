"""Following a branch of roots as a parameter moves. A vector y is x, and then the parameter."""
