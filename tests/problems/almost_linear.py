"""The almost-linear test system: x_i + sum(x) = n + 1 for i < n and prod(x) = 1; the last row has
no local part.

Idioms: builtin sum, np.prod, np.empty with element assignment in a loop.
"""

import numpy as np

LIFT = ("total", "product")
SQUARE = True
LOOPS = True


def problem(n):
    # close to 1, or the product underflows for large n
    rng = np.random.default_rng(4)
    return 1.0 + rng.uniform(-0.2, 0.6, n) / n, ()


def residual(x):
    n = len(x)
    total = sum(x)
    product = np.prod(x)
    f = np.empty(n)
    for i in range(n - 1):
        f[i] = x[i] + total - (n + 1)
    f[n - 1] = product - 1
    return f
