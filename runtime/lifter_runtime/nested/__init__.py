"""Our own derivatives and solvers, when a function that is being traced calls them."""
