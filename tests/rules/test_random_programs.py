"""Random programs, against dual numbers: values, Jacobians and patterns, in every mode."""

import math

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lifter
from oracles import assert_canonical, assert_close, schur_complement, term_sizes
from rules import duals

# A step reads the vectors a and b, all of length n, and makes r or changes a. Results stay near 1.
ELEMENTWISE = [
    "r = a + b",
    "r = c * a - b / 2",
    "r = np.tanh(a * b)",
    "r = np.sin(a) * np.cos(b)",
    "r = a / (2 + b**2)",
    "r = np.exp(-(a**2)) + np.tanh(b) ** 3",
    "r = np.sqrt(1 + a * a) - np.log(2 + abs(b))",
    "r = np.maximum(a, b + 0.0123)",
    "r = np.minimum(np.maximum(a, -0.3141), 0.5926)",
    "r = np.where(a > 0.1234, np.sin(b), -a)",
    "r = np.where(c > 0, a, 1.5)",
    "r = np.polyval(c[:3], np.sin(a))",
]
MOVEMENT = [
    "r = np.roll(a, i)",
    "r = a[p]",
    "r = a[q]",
    "r = np.concatenate([a[i:], [0.5], b[: i + 1]])[:n]",
    "r = np.pad(a, 1)[2:] - np.pad(b, 1, 'edge')[:-2]",
    "r = np.pad(a, (i, 0), 'reflect')[:n]",
    "r = np.repeat(a, 2)[i : i + n]",
    "r = np.tile(a[: i + 1], n)[:n]",
    "r = np.stack([a, b], 1).ravel()[i : i + n]",
    "r = np.append(a[:m].reshape(-1, 3).T, b[m:])",
    "r = np.diff(a, prepend=b[:1])",
    "r = np.zeros(n); r[i::2] = a[i::2]",
    "r = np.zeros(n); r[p[:i]] = np.sin(a[:i])",
]
ASSIGNMENT = [
    "r = a",
    "r = a[::-1]",
    "r = a.copy()",
    "a += np.sin(b)",
    "a *= np.cos(b[i])",
    "a[1:] -= b[:-1] / 2",
    "a[i] = b[j]",
    "a[i:j] = 0.25",
    "a[c > 0] = b[c > 0]",
    "a[q] = np.cos(b)",
    "a[:m].reshape(-1, 3)[:, 1] *= np.sin(b[:m:3])",
    "a[:m].reshape(3, -1).T[0] = b[:3].copy()",
    "np.add(a, b, out=a)",
    "np.add.at(a, q, np.sin(b))",
    "np.add.at(a, [i, j, i], np.sin(b[:3]))",
]
REDUCTIONS = [
    "r = a * np.tanh(b.sum())",
    "r = a - np.mean(np.sin(b))",
    "r = np.sin(a + np.dot(b, c) / n)",
    "r = a / np.sqrt(1 + b @ b)",
    "r = a - np.max(b)",
    "r = a * np.prod(1 + np.sin(b) / n)",
    "r = np.sin(np.cumsum(a) / 4)",
    "r = np.cumsum(np.tanh(a)[::-1])[::-1] * np.cos(b) / 8",
    "r = np.cumprod(1 + np.sin(a) / n)",
    "r = np.resize(np.cumsum(a[:m].reshape(-1, 3), axis=i % 2), n) / 8",
    "r = np.resize(np.sin(a[:m].reshape(3, -1).sum(i % 2)), n) * b",
    "r = np.outer(a, np.sin(b[:2])).sum(1)",
    "r = np.matmul(K, a)",
    "r = np.matmul(U, np.tanh(np.matmul(U.T, a) / n))",
    "r = np.convolve(a, c[:3], 'same')",
]
LOOPS = [
    "r = np.array([math.sin(a[k]) * b[k - 1] for k in range(n)])",
    "r = np.zeros(n)\nfor k in range(1, n - 1): r[k] = a[k - 1] - math.tanh(a[k] * b[k + 1])",
    "r = np.zeros(n)\nfor k in range(n): r[q[k]] += c[k] * math.cos(a[k])",
    "s = 0.0\nfor k in range(n): s += math.sin(a[k]) / n\nr = s * b",
    "r = np.zeros(n); s = 0.1\nfor k in range(n): s = s / 2 + math.sin(s * a[k]); r[k] = s",
    "for k in range(1, n): a[k] = 0.5 * a[k - 1] + math.cos(b[k]) / 4",
    "for k in range(0, m, 3): a[k : k + 3] = np.sin(b[k : k + 3]) * math.cos(a[k])",
    "r = a.copy(); y = b[:2].copy()\nfor k in range(n): y = y / 2 + np.sin(y[::-1] * a[k]) / 3; "
    "r[k] = y[0]",
    "r = np.array([max(v, 0.2718) for v in a])",
    "r = np.array([v / 2 if v > 0.1618 else math.sin(w) for v, w in zip(a, b)])",
    "r = np.sin(a) if b[i] > 0.1414 else a * c",
]

SMALL = st.integers(0, 4)
STEPS = st.tuples(
    st.sampled_from(ELEMENTWISE + MOVEMENT + ASSIGNMENT + REDUCTIONS + LOOPS),
    *[st.integers(1, 3)] * 2,
    *[SMALL] * 2,
)


def source_of(steps):
    lines = ["made = [x.copy(), np.sin(x), np.roll(x, 1)]"]
    for step, first, second, i, j in steps:
        lines += [f"a, b, i, j = made[-{first}], made[-{second}], {i}, {j}", *step.splitlines()]
        lines += ["made.append(r)"] * any(line.startswith("r =") for line in step.splitlines())
    return "\n    ".join(["def f(x):", *lines, "return np.concatenate([made[-1], made[-2][::3]])"])


def constants(n):
    random = np.random.default_rng(n)
    return {
        "n": n,
        "m": n // 3 * 3,
        "c": random.uniform(-1, 1, n),
        "p": random.permutation(n),
        "q": random.integers(0, n, n),
        "K": random.uniform(-1, 1, (n, n)) * (random.random((n, n)) < 2 / n),
        "U": random.uniform(-1, 1, (n, 2)),
    }


def defined(source, names):
    exec(source, names)
    return names["f"]


def check_program(steps, n):
    source = source_of(steps)
    f = defined(source, constants(n) | {"np": np, "math": math, "__name__": __name__})
    on_duals = defined(source, constants(n) | duals.NAMES)
    x, elsewhere = np.random.default_rng(len(steps)).uniform(-1, 1, (2, n))

    _, want, pattern = duals.evaluate(on_duals, x)
    matrix = lifter.jacobian(f)(x)
    assert_canonical(matrix)
    assert_close(matrix, want, 1e-9)
    matrix.data[:] = 1
    np.testing.assert_array_equal(matrix.toarray(), pattern)

    value, want, _ = duals.evaluate(on_duals, elsewhere)
    for compiled in (False, True):
        system = lifter.freeze(f, x, compile=compiled)
        assert_close(system.residual(elsewhere), value, 1e-9, term_sizes(want, elsewhere))
        assert_close(system.jacobian(elsewhere), want, 1e-9)

    # Another branch may need other lifts, so a program with branches is frozen where it is used.
    start = elsewhere if " if " in source else x
    system = lifter.freeze(f, start, auto=True, compile=len(steps) % 2 == 0)
    z = system.expand(elsewhere)
    terms = term_sizes(system.jacobian(z), z)
    assert_close(system.residual(z), np.r_[value, np.zeros(z.size - n)], 1e-9, terms)
    assert_close(schur_complement(system.jacobian(z), value.size, n), want, 1e-8)


@settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(STEPS, min_size=2, max_size=7), st.sampled_from([7, 31, 63, 65, 140]))
def test_random_program(steps, n):
    check_program(steps, n)
