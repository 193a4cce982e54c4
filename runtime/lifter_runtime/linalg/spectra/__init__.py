"""The rightmost eigenvalues of J x = λ M x, which decide the stability of M x′ = f(x)."""
