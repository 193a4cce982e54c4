"""Functions defined in notebook cells. Jupyter's kernel is an IPython shell."""

import subprocess
import sys
from pathlib import Path

import pytest

IPYTHON = r'''
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
cell = """
%precision 3
@lift("s")
def f(x):
    s = {} * np.sum(x)
    return x * s
"""
shell.run_cell("import numpy as np\nfrom lifter import lift").raise_error()
for factor in (5, 2):
    shell.run_cell(cell.format(factor), store_history=True).raise_error()
shell.run_cell("print('equation', f.lifted(np.ones(3), 10.0)[1])").raise_error()
'''

MARIMO = """
import marimo

app = marimo.App()


@app.cell
def _():
    import numpy as _np
    from lifter import lift

    _factor = 2

    @lift("_s")
    def _f(x):
        _s = _factor * _np.cumsum(x)
        return x * _s

    _x = _np.ones(3)
    print("equation", _f.lifted(_x, _np.array([2, 4, 10.0]))[1][-1])
    return


if __name__ == "__main__":
    app.run()
"""


@pytest.mark.parametrize("program", [IPYTHON, MARIMO], ids=["IPython", "marimo"])
def test_cell(program: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    path = tmp_path / "notebook.py"
    path.write_text(program)
    run = subprocess.run([sys.executable, path], capture_output=True, text=True, cwd=tmp_path)
    assert "equation 4.0" in run.stdout, run.stderr
