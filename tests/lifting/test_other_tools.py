"""The rewriter's output needs nothing from this package, so another tool can differentiate it."""

import subprocess
import sys
from pathlib import Path

from lifter.cli import main

PROGRAM = """
import sys

import autograd.numpy as np
from autograd import jacobian

from lifter import lift


@lift("s", "depth", "state")
def f(x):
    s = np.sum(np.exp(-x))
    depth = np.cumsum(x**2) / 4
    state, states = 0.1, []
    for v in x:
        state = np.sin(state) + v
        states.append(state)
    return x / s**2 + np.exp(-depth) * np.array(states)


def system(z):
    value, s, depth, states = f_lifted(z[:n], z[n], z[n + 1 : -n], z[-n:])
    return np.concatenate([value, np.array([s]), depth, np.array(states)])


n = 5
x = np.linspace(-1, 1, n)
z = np.hstack([x, *f_intermediates(x).values()])
a = jacobian(system)(z)
schur = a[:n, :n] - a[:n, n:] @ np.linalg.solve(a[n:, n:], a[n:, :n])
assert np.allclose(system(z), np.hstack([f(x), np.zeros(2 * n + 1)]), rtol=0, atol=1e-14)
assert np.allclose(schur, jacobian(f)(x), rtol=0, atol=1e-13)
print(np.count_nonzero(a), [name for name in sys.modules if name.startswith("lifter")])
"""


def test_autograd_differentiates_the_output(tmp_path: Path) -> None:
    source, output = tmp_path / "model.py", tmp_path / "model_lifted.py"
    source.write_text(PROGRAM)
    assert main([str(source), "-o", str(output)]) == 0
    run = subprocess.run([sys.executable, output], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    entries, modules = run.stdout.split(maxsplit=1)
    assert int(entries) <= 11 * 5 and modules.strip() == "[]"
