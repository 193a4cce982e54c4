"""An oracle for patterns and values: NumPy's own arrays, filled with dual numbers."""

import functools
import math
from types import SimpleNamespace

import numpy as np


class Dual:
    """A number, its gradient, and as bits the unknowns that it could depend on."""

    def __init__(self, value, gradient=0.0, reads=0):
        self.value, self.gradient, self.reads = float(value), gradient, reads

    def __gt__(self, other):
        return self.value > other

    def __pow__(self, k):
        return Dual(self.value**k, k * self.value ** (k - 1) * self.gradient, self.reads)


def dual(a):
    return a if isinstance(a, Dual) else Dual(a)


def of_one(function, slope):
    def apply(a):
        a = dual(a)
        return Dual(function(a.value), slope(a.value) * a.gradient, a.reads)

    return apply


def of_two(rule):
    def apply(a, b):
        if isinstance(b, np.ndarray) or isinstance(a, np.ndarray):
            return NotImplemented
        a, b = dual(a), dual(b)
        value, by_a, by_b = rule(a.value, b.value)
        return Dual(value, by_a * a.gradient + by_b * b.gradient, a.reads | b.reads)

    return apply


for name, rule in {
    "add": lambda a, b: (a + b, 1, 1),
    "sub": lambda a, b: (a - b, 1, -1),
    "mul": lambda a, b: (a * b, b, a),
    "truediv": lambda a, b: (a / b, 1 / b, -a / b**2),
}.items():
    method = of_two(rule)
    setattr(Dual, f"__{name}__", method)
    setattr(Dual, f"__r{name}__", lambda a, b, method=method: method(b, a))
Dual.__neg__ = of_one(lambda a: -a, lambda a: -1)
Dual.__abs__ = of_one(abs, np.sign)

OF_ONE = {
    "sin": of_one(math.sin, math.cos),
    "cos": of_one(math.cos, lambda a: -math.sin(a)),
    "exp": of_one(math.exp, math.exp),
    "tanh": of_one(math.tanh, lambda a: 1 - math.tanh(a) ** 2),
    "sqrt": of_one(math.sqrt, lambda a: 0.5 / math.sqrt(a)),
    "log": of_one(math.log, lambda a: 1 / a),
}
maximum = of_two(lambda a, b: (max(a, b), a >= b, a < b))
minimum = of_two(lambda a, b: (min(a, b), a <= b, a > b))


def where(condition, a, b):
    return of_two(lambda a, b: (a if condition else b, condition, not condition))(a, b)


def matmul(matrix, vector):
    """The zeros of a constant matrix make no terms."""
    rows = [row[row != 0] @ vector[row != 0] if row.any() else 0.0 for row in matrix]
    return np.array(rows, object)


# What a program calls `np`, `math` and so on.
NAMES = {
    "np": SimpleNamespace(
        **vars(np)
        | {name: np.frompyfunc(function, 1, 1) for name, function in OF_ONE.items()}
        | {
            "maximum": np.frompyfunc(maximum, 2, 1),
            "minimum": np.frompyfunc(minimum, 2, 1),
            "where": np.frompyfunc(where, 3, 1),
            "max": lambda a: functools.reduce(maximum, a),
            "zeros": lambda shape: np.full(shape, 0.0, object),
            "array": lambda items: np.array(items, object),
            "matmul": matmul,
        }
    ),
    "math": SimpleNamespace(**OF_ONE),
    "max": maximum,
}


def evaluate(f, x):
    """The values, the Jacobian and the pattern of a function written on `NAMES`."""
    seeds = [
        Dual(value, seed, 1 << i)
        for i, (value, seed) in enumerate(zip(x, np.eye(x.size), strict=True))
    ]
    results = [dual(result) for result in f(np.array(seeds, object))]
    return (
        np.array([result.value for result in results]),
        np.array([result.gradient + np.zeros(x.size) for result in results]),
        np.array([[result.reads >> i & 1 for i in range(x.size)] for result in results], bool),
    )
