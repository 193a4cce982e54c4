"""Every line of the table: its results against NumPy's, and its derivatives against differences."""

import ast
import contextlib
import io
import queue

import numpy as np
import pytest

import lifter
from lifter_runtime.tracing.values.dispatch import RULES, real
from oracles import assert_close, check_derivatives, differences
from rules.numpy_table import CONSTANTS, LINES, function_of

X = np.array([0.31, -0.62, 0.83, 0.14, -0.45, 0.56, -0.27, 0.68, -0.79, 0.43, 0.92, -0.06]) + 1.3e-3
# Other signs and another order, so that a missing guard shows.
ELSEWHERE = 0.93 * X[[4, 9, 6, 10, 0, 8, 2, 1, 3, 11, 7, 5]]
FAMILIES = """
calculus creation einsum equality filling linear_algebra mapping movement ordering padding
piecewise products queries reductions statistics ufunc_methods
"""

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def leaves(result):
    if isinstance(result, (list, tuple)):
        return [leaf for item in result for leaf in leaves(item)]
    return [result]


def flattened(f):
    def flat(x):
        parts = [np.ravel(leaf) for leaf in leaves(f(x))]
        imaginary = [part.imag for part in parts if part.dtype.kind == "c"]
        return np.concatenate([x[:1], *[part.real for part in parts], *imaginary])

    return flat


def assert_same_results(f, x):
    """What the function sees while it is traced is what it sees in a plain call."""
    seen = queue.SimpleQueue()  # which a trace can't copy, and so shares

    def keeping(x):
        seen.put(real(f(x)))
        return x

    lifter.jacobian(keeping)(x)
    for position, (got, want) in enumerate(zip(leaves(seen.get()), leaves(f(x)), strict=True)):
        assert isinstance(got, np.ndarray) == isinstance(want, np.ndarray), position
        got, want = np.asarray(got), np.asarray(want)
        assert (got.shape, got.dtype) == (want.shape, want.dtype), position
        np.testing.assert_allclose(got, want, 1e-11, 1e-13, err_msg=f"result {position}")


@pytest.mark.parametrize("line", LINES, ids=lambda line: line[:60])
@pytest.mark.slow
def test_line(line):
    f = function_of(line)
    assert_same_results(f, X)
    check_derivatives(flattened(f), X, ELSEWHERE)


@pytest.mark.parametrize("line", LINES, ids=lambda line: line[:60])
def test_line_on_a_small_part_of_x(line):
    """Small arrays in a large problem are recorded as scalars, by other code."""
    f, x = function_of(line), np.resize(X, 600)
    assert_same_results(lambda x: f(x[:12]), x)
    flat = flattened(f)
    system = lifter.freeze(lambda x: flat(x[:12]), x, compile=False)
    assert_close(system.jacobian(np.resize(ELSEWHERE, 600))[:, :12], differences(flat, ELSEWHERE))


def test_assertions_and_files_see_the_values():
    checks = "allclose almost_equal approx_equal array_almost_equal array_equal equal"
    savers = np.save, np.savez, np.savez_compressed, np.savetxt
    files = [io.BytesIO() for _ in savers]

    def f(x, first):
        for name in checks.split():
            getattr(np.testing, "assert_" + name)(x[0], first)
        np.testing.assert_array_less(x, 1)
        for save, file in zip(savers, files, strict=True):
            file.seek(0)
            save(file, x)
        return 2 * x

    assert_close(lifter.jacobian(f)(X, X[0]), 2 * np.eye(12))
    assert_close(np.load(io.BytesIO(files[0].getvalue())), X, 0)
    with pytest.raises(AssertionError):
        lifter.jacobian(f)(X, 5.0)


def test_every_rule_has_a_line():
    called = {np.save, np.savez, np.savez_compressed, np.savetxt, np.matmul}
    for node in ast.walk(ast.parse("\n".join(LINES))):
        if isinstance(node, ast.Call):
            name = getattr(node.func, "attr", "")
            try:
                function = eval(ast.unparse(node.func), dict(CONSTANTS))
            except NameError, AttributeError:
                function = getattr(np.ndarray, name, None)
            with contextlib.suppress(AttributeError):
                function = getattr(type(function.__self__), name)
            called.add(function)
    missing = [
        function
        for function, traced in RULES.items()
        if function not in called
        and getattr(traced, "__module__", "").split(".")[-1] in FAMILIES.split()
        and "testing" not in str(getattr(function, "__module__", ""))
    ]
    assert not missing
